"""The `tile` dialect. Work items run one after another."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mlir import ir

from mlsysc.compiler.reference.arrays import gathered, within
from mlsysc.compiler.reference.interpreter import Interpreter, Op, Run, evaluates, one_or_all
from mlsysc.compiler.reference.numbers import FLOATS, element_of, held_as, wrapped
from mlsysc.compiler.reference.structured import matmul

ATOMICS: tuple[Run, ...] = (np.add, np.maximum, np.minimum, lambda old, new: new)
_E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def _shape(value: ir.Value) -> tuple[int, ...]:
    return tuple(value.type.shape) if isinstance(value.type, ir.ShapedType) else ()


def _overlap(
    memory: Any, offsets: Sequence[Any], bounds: Sequence[Any], shape: tuple[int, ...]
) -> tuple[tuple[Any, ...], tuple[Any, ...], tuple[int, ...]]:
    """Where a tile and the memory below `bounds` overlap, as an index of each; and the tile's full shape."""
    shape = (1,) * (memory.ndim - len(shape)) + shape
    in_memory, in_tile = [], []
    for offset, extent, size, bound in zip(
        map(int, offsets), shape, memory.shape, bounds or memory.shape, strict=True
    ):
        start = max(offset, 0)
        stop = max(start, min(offset + extent, size, int(bound)))
        in_memory.append(slice(start, stop))
        in_tile.append(slice(start - offset, stop - offset))
    return (*in_memory, ...), (*in_tile, ...), shape


@evaluates("tile.grid")
def _grid(interpreter: Interpreter, op: Op) -> Run:
    body = interpreter.region(op)

    def run(*extents: Any) -> None:
        for item in np.ndindex(*(max(int(extent), 0) for extent in extents)):
            body(*map(np.int64, item))

    return run


@evaluates("tile.load")
def _load(interpreter: Interpreter, op: Op) -> Run:
    shape, (_, offsets, bounds, filled) = _shape(op.results[0]), op.attributes["operandSegmentSizes"]

    def run(memory: Any, *rest: Any) -> Any:
        in_memory, in_tile, full = _overlap(memory, rest[:offsets], rest[offsets : offsets + bounds], shape)
        part = memory[in_memory]
        if part.shape == full:
            return part.reshape(shape).copy()
        tile = np.full(full, rest[-1] if filled else 0, memory.dtype)
        tile[in_tile] = part
        return tile.reshape(shape)

    return run


@evaluates("tile.store")
def _store(interpreter: Interpreter, op: Op) -> Run:
    def run(tile: Any, memory: Any, *rest: Any) -> None:
        in_memory, in_tile, full = _overlap(memory, rest[: memory.ndim], rest[memory.ndim :], np.shape(tile))
        memory[in_memory] = np.reshape(tile, full)[in_tile]
        interpreter.note_write(memory)

    return run


@evaluates("tile.gather")
def _gather(interpreter: Interpreter, op: Op) -> Run:
    shape = _shape(op.results[0])
    return lambda memory, *rest: gathered(memory, rest[: memory.ndim], (*rest, 0)[memory.ndim], shape)


@evaluates("tile.scatter")
def _scatter(interpreter: Interpreter, op: Op) -> Run:
    def run(tile: Any, memory: Any, *index: Any) -> None:
        inside, places = within(memory, index, tile.shape)
        memory[places] = tile[inside]
        interpreter.note_write(memory)

    return run


@evaluates("tile.atomic")
def _atomic(interpreter: Interpreter, op: Op) -> Run:
    combine = ATOMICS[op.attributes["kind"].value]

    def run(tile: Any, memory: Any, *index: Any) -> Any:
        inside, places = within(memory, index, np.shape(tile))
        before = []
        for value, *place in zip(np.asarray(tile)[inside], *places, strict=True):
            before.append(memory[tuple(place)])
            memory[tuple(place)] = combine(before[-1], value)
        old = np.zeros(inside.shape, memory.dtype)
        old[inside] = before
        interpreter.note_write(memory)
        return old

    return run


@evaluates("tile.dot")
def _dot(interpreter: Interpreter, op: Op) -> Run:
    type, precision = element_of(op.results[0].type), interpreter.precision
    precision.factors.add(element_of(op.operands[0].type))

    def run(a: Any, b: Any, total: Any) -> Any:
        precision.longest_sum = max(precision.longest_sum, a.shape[1] * interpreter.trips)
        total = total + matmul(a, b)
        return total if type in FLOATS else wrapped(total, type)

    return run


@evaluates("tile.dequantize")
def _dequantize(interpreter: Interpreter, op: Op) -> Run:
    def run(values: Any, scales: Any) -> Any:
        if values.dtype == np.int8:
            nibbles = np.stack([values & 15, values >> 4 & 15], -1)
            values = _E2M1[nibbles.reshape(len(values), -1)]
        if scales.dtype == np.int8:
            scales = np.where(scales == -1, np.nan, np.exp2(scales.astype(np.uint8) - 127.0))
        by_row = scales.reshape(*scales.shape[:3], 4, 4).transpose(0, 3, 2, 1, 4).reshape(len(values), -1)
        return values * by_row.repeat(values.shape[1] // by_row.shape[1], 1)

    return run


@evaluates("tile.reduce")
def _reduce(interpreter: Interpreter, op: Op) -> Run:
    body, axis, results = interpreter.region(op), op.attributes["axis"].value, one_or_all(op)

    def run(*inputs: Any) -> Any:
        tiles = [np.moveaxis(tile, axis, 0) for tile in inputs]
        precision = interpreter.precision
        precision.longest_sum = max(precision.longest_sum, len(tiles[0]) * interpreter.trips)
        while (half := len(tiles[0]) // 2) > 0:
            combined = body(*(tile[:half] for tile in tiles), *(tile[half : 2 * half] for tile in tiles))
            tiles = [
                np.concatenate([np.broadcast_to(both, tile[:half].shape), tile[2 * half :]])
                for both, tile in zip(combined, tiles, strict=True)
            ]
        return results([tile[0] for tile in tiles])

    return run


@evaluates("tile.broadcast")
def _broadcast(interpreter: Interpreter, op: Op) -> Run:
    axes, shape = tuple(op.attributes["axes"]), _shape(op.results[0])
    return lambda tile: np.broadcast_to(np.expand_dims(tile, axes), shape)


@evaluates("tile.iota")
def _iota(interpreter: Interpreter, op: Op) -> Run:
    result = op.results[0]
    positions = np.indices(_shape(result), held_as(element_of(result.type)))[op.attributes["axis"].value]
    return lambda: positions


@evaluates("tile.transpose")
def _transpose(interpreter: Interpreter, op: Op) -> Run:
    return np.transpose


@evaluates("tile.reshape", "tile.convert_layout")
def _reshape(interpreter: Interpreter, op: Op) -> Run:
    shape = _shape(op.results[0])
    return lambda tile: tile.reshape(shape)
