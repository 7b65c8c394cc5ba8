"""Builds the loop of a `softmax_dot`. It keeps each row's largest score, its weights' sum and its result."""

import math
from collections.abc import Sequence

from mlir import ir
from mlir.dialects import arith
from mlir.dialects import math as math_ops

from mlsysc.dialects import tile
from mlsysc.passes.kit import V, constant, convert, select
from mlsysc.passes.linalg.expressions import Expr, apply, number, predicate_of
from mlsysc.passes.linalg.indices import sum_of, terms_of
from mlsysc.passes.linalg.tiles import Tile, Tiles, reduced, start_of

PARTIAL_SUMS = 8
"""A row's weights are summed in this many parts, which lie in different threads and meet only at the end."""


def softmax_dot(tiles: Tiles, folds: list[Expr]) -> list[Tile]:
    """The result of the one fold in `folds`."""
    (fold,) = folds
    scores, values, along = fold.operands
    row, column = tiles.tiled(fold.axes)
    f32, rate = fold.type, fold.data * math.log2(math.e)
    start, stop = _visible_range(tiles, scores, along)
    # One fma for each score rounds the peak on its own, which a bias such as -1e30 would not survive.
    is_plain = _masks(scores)[1].op == "dot"
    scores = tiles.masked(scores, along, number(-math.inf, f32))
    values = tiles.masked(values, along, number(0, values.type))

    height, length, width = (tiles.tiling.tiles[axis] for axis in (row, along, column))
    parts = math.gcd(length, PARTIAL_SUMS)

    def floats(*shape: int) -> ir.Type:
        return ir.RankedTensorType.get(list(shape), f32)

    def across(per_row: V, columns: int) -> V:
        return V(tile.broadcast(floats(height, columns), per_row, [1]))

    def step(carried: Sequence[V]) -> Sequence[V]:
        peak, weight, total = carried
        s = tiles.value(scores, (row, along))
        # A NaN that the maximum ignores still reaches the result through its weight.
        new_peak = V(arith.maxnumf(peak, reduced(s, 1, "arith.maxnumf")))
        shift = select(new_peak.equals(-math.inf), 0, new_peak)  # -inf - -inf would be NaN.
        if is_plain:
            exponent = math_ops.fma(s, constant(rate, s.type), across(shift * -rate, length))
        else:
            exponent = (s - across(shift, length)) * rate
        p, decay = V(math_ops.exp2(exponent)), V(math_ops.exp2((peak - shift) * rate))
        grouped = tile.reshape(floats(height, length // parts, parts), p)
        weight = weight * across(decay, parts) + reduced(grouped, 1, "arith.addf")
        operands = convert(p, values.type), tiles.value(values, (along, column))
        return new_peak, weight, V(tile.dot(total.type, *operands, total * across(decay, width)))

    initial = [constant(-math.inf, floats(height)), *(constant(0, floats(height, n)) for n in (parts, width))]
    _, weights, total = tiles.loop([along], initial, step, start, stop)
    weight = reduced(weights, 1, "arith.addf")
    return [Tile(total * across(select(weight.equals(0), 0, 1 / weight), width), (row, column))]


def _masks(scores: Expr) -> tuple[list[Expr], Expr]:
    """The conditions under which `scores` are not masked, and what they then are."""
    conditions = []
    while scores.op == "arith.select" and scores.operands[2].number == -math.inf:
        condition, scores, _ = scores.operands
        conditions.append(condition)
    return conditions, scores


def _visible_range(tiles: Tiles, scores: Expr, along: Expr) -> tuple[V | None, V | None]:
    """Where the loop starts and stops, if masks hide the rest from all of this tile's rows."""
    start, stop = number(0), along.extent
    for condition in _masks(scores)[0]:
        predicate = predicate_of(condition)
        if predicate not in ("sle", "sge") or condition.operands[0] is not along:
            continue
        bound = _extreme(tiles, condition.operands[1], along, highest=predicate == "sle")
        if bound is not None and predicate == "sle":
            stop = apply("arith.minsi", stop, bound + 1)
        elif bound is not None:
            step = tiles.tiling.tiles[along]
            start = apply("arith.maxsi", start, bound) // step * step
    return None if start.number == 0 else tiles.value(start), None if stop is along.extent else tiles.value(
        stop
    )


def _extreme(tiles: Tiles, bound: Expr, along: Expr, highest: bool) -> Expr | None:
    """The highest or lowest value that `bound` has within the current tile, if it is linear there."""
    terms = {}
    for term, slope in terms_of(bound).items():
        if tiles.tiled(term.axes) and (term.op != "axis" or term is along):
            return None
        if tiles.tiled(term.axes):
            term = start_of(term) + (tiles.tiling.tiles[term] - 1 if highest == (slope > 0) else 0)
        terms[term] = slope
    return sum_of(terms)
