"""The `tile` dialect. Work items run one after another."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mlir import ir

from mlsysc.compiler.reference.arrays import gathered, within
from mlsysc.compiler.reference.interpreter import Interpreter, Op, Run, evaluates, failure, one_or_all
from mlsysc.compiler.reference.numbers import FLOATS, element_of, held_as, signed, unsigned, wrapped
from mlsysc.compiler.reference.structured import matmul
from mlsysc.errors import LaunchError

ATOMICS: tuple[Run, ...] = (
    *(np.add, np.maximum, np.minimum, lambda old, new: new, np.bitwise_and, np.bitwise_or, np.bitwise_xor),
    lambda old, new: np.where(unsigned(old) > unsigned(new), old, new),
    lambda old, new: np.where(unsigned(old) < unsigned(new), old, new),
)
_PHILOX_FACTORS, _PHILOX_STEPS, _WORD = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85), 2**32 - 1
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


def _update(
    interpreter: Interpreter, combine: Run, tiles: Sequence[Any], memory: Any, index: Sequence[Any]
) -> Any:
    """Apply `combine` to one element of memory after the other. Gives the old values."""
    inside, places = within(memory, index, np.shape(tiles[0]))
    values, before = [np.asarray(tile)[inside] for tile in tiles], []
    for n in range(len(values[0])):
        place = tuple(along[n] for along in places)
        before.append(memory[place])
        memory[place] = combine(before[-1], *(column[n] for column in values))
    old = np.zeros(inside.shape, memory.dtype)
    old[inside] = before
    interpreter.note_write(memory)
    return old


@evaluates("tile.atomic")
def _atomic(interpreter: Interpreter, op: Op) -> Run:
    combine = ATOMICS[op.attributes["kind"].value]
    return lambda tile, memory, *index: _update(interpreter, combine, [tile], memory, index)


@evaluates("tile.compare_exchange")
def _compare_exchange(interpreter: Interpreter, op: Op) -> Run:
    stored = FLOATS.get(element_of(op.results[0].type), np.int64)

    def combine(old: Any, new: Any, expected: Any) -> Any:
        return new if old.astype(stored).tobytes() == expected.astype(stored).tobytes() else old

    return lambda new, expected, memory, *index: _update(interpreter, combine, [new, expected], memory, index)


@evaluates("tile.accumulate")
def _accumulate(interpreter: Interpreter, op: Op) -> Run:
    combine, type = ATOMICS[op.attributes["kind"].value], element_of(op.operands[0].type)

    def run(tile: Any, memory: Any, *rest: Any) -> None:
        in_memory, in_tile, full = _overlap(memory, rest[: memory.ndim], rest[memory.ndim :], tile.shape)
        memory[in_memory] = combine(memory[in_memory], tile.reshape(full)[in_tile])
        interpreter.note_write(memory)

    interpreter.precision.roundings[type] += type in FLOATS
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


@evaluates("tile.scan")
def _scan(interpreter: Interpreter, op: Op) -> Run:
    body, axis, results = interpreter.region(op), op.attributes["axis"].value, one_or_all(op)

    def run(*inputs: Any) -> Any:
        tiles = [np.moveaxis(tile, axis, 0).copy() for tile in inputs]
        precision, length = interpreter.precision, len(tiles[0])
        precision.longest_sum = max(precision.longest_sum, length * interpreter.trips)
        for distance in (1 << n for n in range((length - 1).bit_length())):
            combined = body(
                *(tile[:-distance].copy() for tile in tiles), *(tile[distance:].copy() for tile in tiles)
            )
            for tile, both in zip(tiles, combined, strict=True):
                tile[distance:] = both
        return results([np.moveaxis(tile, 0, axis) for tile in tiles])

    return run


@evaluates("tile.sort")
def _sort(interpreter: Interpreter, op: Op) -> Run:
    axis, results = op.attributes["axis"].value, one_or_all(op)
    kept = range(_shape(op.results[0])[axis])

    def run(*keys: Any) -> Any:
        order = np.lexsort([signed(key) for key in reversed(keys)], axis).take(kept, axis)
        return results([np.take_along_axis(key, order, axis) for key in keys])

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


@evaluates("tile.permute")
def _permute(interpreter: Interpreter, op: Op) -> Run:
    order = list(op.attributes["order"])
    return lambda tile: tile.transpose(order)


@evaluates("tile.slice")
def _slice(interpreter: Interpreter, op: Op) -> Run:
    axis, start, step = (op.attributes[name].value for name in ("axis", "start", "step"))
    places = start + step * np.arange(_shape(op.results[0])[axis])
    return lambda tile: tile.take(places, axis)


@evaluates("tile.concatenate")
def _concatenate(interpreter: Interpreter, op: Op) -> Run:
    axis = op.attributes["axis"].value
    return lambda *tiles: np.concatenate(tiles, axis)


@evaluates("tile.take")
def _take(interpreter: Interpreter, op: Op) -> Run:
    axis = op.attributes["axis"].value

    def run(tile: Any, places: Any) -> Any:
        inside = (places >= 0) & (places < tile.shape[axis])
        return np.where(inside, np.take_along_axis(tile, places * inside, axis), tile.dtype.type(0))

    return run


@evaluates("tile.random")
def _random(interpreter: Interpreter, op: Op) -> Run:
    def run(seed: Any, offset: Any) -> Any:
        seed, offset = unsigned(seed), unsigned(offset)
        keys, words = [seed & _WORD, seed >> 32], [offset >> 2 & _WORD, offset >> 34, offset * 0, offset * 0]
        for _ in range(10):
            first, third = words[0] * _PHILOX_FACTORS[0], words[2] * _PHILOX_FACTORS[1]
            words = [
                third >> 32 ^ words[1] ^ keys[0],
                third & _WORD,
                first >> 32 ^ words[3] ^ keys[1],
                first & _WORD,
            ]
            keys = [key + step & _WORD for key, step in zip(keys, _PHILOX_STEPS, strict=True)]
        return wrapped(np.choose((offset & 3).astype(int), words), "i32")

    return run


@evaluates("tile.print")
def _print(interpreter: Interpreter, op: Op) -> Run:
    """The kernel that is being checked has printed already."""
    return lambda *values: None


@evaluates("tile.assert")
def _assert(interpreter: Interpreter, op: Op) -> Run:
    text = op.attributes["text"].value.replace("{u}", "{}")

    def run(*operands: Any) -> None:
        if not np.all(operands[0]):
            holds, *values = np.broadcast_arrays(*operands)
            line = text.format(*(value.flat[holds.argmin()] for value in values))
            raise failure(op, f"assertion failed in {line}", LaunchError)

    return run
