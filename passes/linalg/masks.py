"""Finds the keys that the masks of a softmax hide from a whole tile of rows, so that its loop skips them."""

import math

from mlsysc.passes.kit import V
from mlsysc.passes.linalg.expressions import Expr, apply, number, predicate_of
from mlsysc.passes.linalg.indices import sum_of, terms_of
from mlsysc.passes.linalg.tiles import TileBuilder, start_of


def _conditions(scores: Expr) -> list[Expr]:
    """What must hold for `scores` not to be masked."""
    conditions = []
    while scores.op == "arith.select" and scores.operands[2].number == -math.inf:
        condition, scores, _ = scores.operands
        conditions.append(condition)
    return conditions


def visible_range(tiles: TileBuilder, scores: Expr, along: Expr) -> tuple[V | None, V | None]:
    """Where the loop starts and stops, if masks hide the rest from all of this tile's rows."""
    start, stop = number(0), along.extent
    for condition in _conditions(scores):
        predicate = predicate_of(condition)
        if predicate not in ("sle", "sge") or condition.operands[0] is not along:
            continue
        bound = _extreme(tiles, condition.operands[1], along, highest=predicate == "sle")
        if bound is not None and predicate == "sle":
            stop = apply("arith.minsi", stop, bound + 1)
        elif bound is not None:
            step = tiles.tiling.tiles[along]
            start = apply("arith.maxsi", start, bound) // step * step
    first = None if start.number == 0 else tiles.value(start)
    return first, None if stop is along.extent else tiles.value(stop)


def _extreme(tiles: TileBuilder, bound: Expr, along: Expr, highest: bool) -> Expr | None:
    """The highest or lowest value that `bound` has within the current tile, if it is linear there."""
    terms = {}
    for term, slope in terms_of(bound).items():
        if tiles.tiled(term.axes) and (term.op != "axis" or term is along):
            return None
        if tiles.tiled(term.axes):
            term = start_of(term) + (tiles.tiling.tiles[term] - 1 if highest == (slope > 0) else 0)
        terms[term] = slope
    return sum_of(terms)
