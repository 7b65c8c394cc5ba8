"""Builds a kernel's grid, and the loops of its reductions and dots."""

from collections.abc import Sequence

from mlir import ir

from mlsysc.dialects import tile
from mlsysc.passes.kit import V, constant, grid
from mlsysc.passes.linalg.expressions import FOLDED_OPERANDS, Expr, apply, find, number
from mlsysc.passes.linalg.fusion import Kernel
from mlsysc.passes.linalg.host import Host
from mlsysc.passes.linalg.reductions import identity_of
from mlsysc.passes.linalg.softmax_loop import softmax_dot
from mlsysc.passes.linalg.tiles import Axes, Tile, Tiles, reduced, start_of
from mlsysc.passes.linalg.tiling import Tiling


def build_kernel(host: Host, kernel: Kernel, tiling: Tiling) -> None:
    """Append the grid of `kernel` to the function."""
    folded = [axis for fold in find(kernel.value, *FOLDED_OPERANDS) for axis in fold.bound]
    for axis in (*tiling.grid, *folded):
        host.require_index(axis.extent)
    counts = [apply("arith.ceildivui", axis.extent, tiling.tiles.get(axis, 1)) for axis in tiling.grid]
    extents = [host.value(count) for count in counts or [number(1)]]
    end = host.point
    with end, grid(extents) as (op, item):
        if tiling.schedule:
            tiling.schedule.attach(op)
        host.point = ir.InsertionPoint(op)
        tiles = Tiles(host, tiling, _build_folds)
        for axis, coordinate in zip(tiling.grid, item, strict=False):
            tiles.known[start_of(axis)] = Tile(coordinate * tiling.tiles.get(axis, 1))

        def store(_: Sequence[V]) -> Sequence[V]:
            window = tiles.window(kernel.axes)
            assert window is not None
            value, offsets = tiles.value(kernel.value, window.axes), list(map(tiles.value, window.offsets))
            tile.store(value, host.buffer(kernel.target, window.order), offsets, [])
            return []

        tiles.build(tiles.invariants([kernel.value], tiling.loops))
        tiles.loop(tiling.loops, [], store)
    host.point = end


def _build_folds(tiles: Tiles, folds: list[Expr]) -> None:
    tiles.build([needed for fold in folds for needed in tiles.needs(fold)])
    results = {"reduce": _reduce, "dot": _dot, "softmax_dot": softmax_dot}[folds[0].op](tiles, folds)
    tiles.known.update(zip(folds, results, strict=True))


def _reduce(tiles: Tiles, folds: list[Expr]) -> list[Tile]:
    """Combine whole tiles along the loop, and fold across a tile only once, at the end."""
    over = folds[0].bound
    shapes = [tiles.tiled([*fold.axes, over[-1]]) for fold in folds]
    identities = [identity_of(fold.data, fold.type) for fold in folds]
    values = [
        tiles.masked(fold.operands[0], over[-1], identity)
        for fold, identity in zip(folds, identities, strict=True)
    ]

    def step(carried: Sequence[V]) -> Sequence[V]:
        new = list(map(tiles.value, values, shapes))
        return [
            V(ir.Operation.create(fold.data, [total.type], [total, part]).result)
            for fold, total, part in zip(folds, carried, new, strict=True)
        ]

    if set(over) <= set(tiles.tiling.whole):
        totals: Sequence[V] = list(map(tiles.value, values, shapes))
    else:
        totals = tiles.loop(over, list(map(tiles.value, identities, shapes)), step)
    return [
        Tile(reduced(total, shape.index(over[-1]), fold.data), tiles.tiled(fold.axes))
        for fold, total, shape in zip(folds, totals, shapes, strict=True)
    ]


def _dot(tiles: Tiles, folds: list[Expr]) -> list[Tile]:
    over, shape = folds[0].bound, tiles.tiled(folds[0].axes)
    row, column = shape
    pairs = [sorted(fold.operands[:2], key=lambda operand: row not in operand.axes) for fold in folds]
    operands: list[tuple[Expr, Axes]] = [
        (tiles.masked(operand, over[-1], number(0, operand.type)), axes)
        for pair in pairs
        for operand, axes in zip(pair, ((row, over[-1]), (over[-1], column)), strict=True)
    ]

    def step(carried: Sequence[V]) -> Sequence[V]:
        tiles.build([operand for operand, _ in operands])
        values = {operand: tiles.value(*operand) for operand in dict.fromkeys(operands)}
        return [
            V(tile.dot(total.type, values[a], values[b], total))
            for a, b, total in zip(operands[::2], operands[1::2], carried, strict=True)
        ]

    zeros = [constant(0, tiles.type_of(shape, fold.type)) for fold in folds]
    return [Tile(total, shape) for total in tiles.loop(over, zeros, step)]
