"""Builds the loops of reductions, dots, recurrences and scans."""

import math
from collections.abc import Callable, Sequence

from mlir import ir

from mlsysc.dialects import tile
from mlsysc.passes.kit import V, constant, convert, select
from mlsysc.passes.linalg.expressions import Expr, axes_of, compare, make, number
from mlsysc.passes.linalg.masks import visible_range
from mlsysc.passes.linalg.reductions import identity_of
from mlsysc.passes.linalg.running_softmax import LOG2_E, RunningSoftmax, reduced
from mlsysc.passes.linalg.tiles import Axes, TileBuilder, TileValue, start_of


def build_folds(tiles: TileBuilder, folds: list[Expr]) -> None:
    """Build folds of one kind over the same axes, in one loop."""
    tiles.build([needed for fold in folds for needed in tiles.needs(fold)])
    results = {"reduce": _reduce, "dot": _dot, "softmax_dot": _softmax_dot, "recurrence": _recurrence}[
        folds[0].op
    ](tiles, folds)
    tiles.known.update(zip(folds, results, strict=True))


def _reduce(tiles: TileBuilder, folds: list[Expr]) -> list[TileValue]:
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
    if over[-1] not in tiles.tiling.tiles:
        return list(map(TileValue, totals, shapes))
    return [
        TileValue(reduced(total, shape.index(over[-1]), fold.data), tiles.tiled(fold.axes))
        for fold, total, shape in zip(folds, totals, shapes, strict=True)
    ]


def _dot(tiles: TileBuilder, folds: list[Expr]) -> list[TileValue]:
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
    return [TileValue(total, shape) for total in tiles.loop(over, zeros, step)]


def _softmax_dot(tiles: TileBuilder, folds: list[Expr]) -> list[TileValue]:
    (fold,) = folds
    (scores, values, along), (row, column) = fold.operands, tiles.tiled(fold.axes)
    start, stop = visible_range(tiles, scores, along)
    scores = tiles.masked(scores, along, number(-math.inf, fold.type))
    values = tiles.masked(values, along, number(0, values.type))

    def step(carried: Sequence[V]) -> Sequence[V]:
        weights, state = RunningSoftmax(*carried).weigh(tiles.value(scores, (row, along)), fold.data * LOG2_E)
        operands = convert(weights, values.type), tiles.value(values, (along, column))
        return state._replace(total=V(tile.dot(state.total.type, *operands, state.total)))

    initial = RunningSoftmax.start(*(tiles.tiling.tiles[axis] for axis in (row, column, along)))
    return [
        TileValue(RunningSoftmax(*tiles.loop([along], initial, step, start, stop)).average(), (row, column))
    ]


def _recurrence(tiles: TileBuilder, folds: list[Expr]) -> list[TileValue]:
    """One position at a time, for a whole tile of results."""
    results: dict[tuple[Expr, ...], Sequence[V]] = {}
    for updates, initial, *over in dict.fromkeys(fold.operands for fold in folds):
        results[updates, initial, *over] = _in_order(tiles, updates.operands, initial.operands, over)
    return [TileValue(results[fold.operands][fold.data], tiles.tiled(fold.axes)) for fold in folds]


def _in_order(tiles: TileBuilder, updates: Axes, initial: Axes, over: Sequence[Expr]) -> Sequence[V]:
    shape = tiles.tiled(axes_of([*updates, *initial]))

    def step(carried: Sequence[V]) -> Sequence[V]:
        for place, (value, first) in enumerate(zip(carried, initial, strict=True)):
            tiles.known[make("carried", over, first.type, place)] = TileValue(value, shape)
        return [tiles.value(update, shape) for update in updates]

    return tiles.loop(over, [tiles.value(first, shape) for first in initial], step)


def scan_along(tiles: TileBuilder, scan: Expr, finish: Callable[[], object]) -> None:
    """Build the loop along the axis of `scan`, calling `finish` at each tile once the scan is known there."""
    value, along = scan.operands
    shape, rows = tiles.tiled([*scan.axes]), tiles.tiled(scan.axes - {along})
    axis, type = shape.index(along), tiles.type_of(shape, scan.type)

    def combined(earlier: TileValue, later: TileValue) -> V:
        outside = tiles.known
        tiles.known = outside | {
            make("carried", (), scan.type, at): x for at, x in enumerate((earlier, later))
        }
        result = tiles.value(scan.data, later.axes)
        tiles.known = outside
        return result

    def step(carried: Sequence[V]) -> Sequence[V]:
        op = tile.ScanOp([type], [tiles.value(value, shape)], axis)
        block = op.regions[0].blocks.append(scan.type, scan.type)
        with ir.InsertionPoint(block):
            tile.YieldOp([combined(*(TileValue(V(argument)) for argument in block.arguments))])
        running = V(op.results[0])
        for before in carried:
            is_first = tiles.value(compare("eq", start_of(along), number(0)), shape)
            running = select(is_first, running, combined(TileValue(before, rows), TileValue(running, shape)))
        tiles.known[scan] = TileValue(running, shape)
        finish()
        if not carried:
            return []
        sizes = [1 if at == axis else size for at, size in enumerate(type.shape)]
        last = tile.slice(ir.RankedTensorType.get(sizes, scan.type), running, axis, type.shape[axis] - 1, 1)
        return [reduced(last, axis, "arith.addf" if isinstance(scan.type, ir.FloatType) else "arith.addi")]

    is_whole = along in tiles.tiling.whole
    tiles.loop([along], [] if is_whole else [constant(0, tiles.type_of(rows, scan.type))], step)
