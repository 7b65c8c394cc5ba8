"""Fits a grid whose tiles the user wrote to the card: fewer and wider items if it is large, more if small.

Sizes are often known only at launch, so each answer is a value that the host computes.
"""

import math

from mlir import ir
from mlir.dialects import scf

from mlsysc.dialects import tile
from mlsysc.passes.analysis.host import Host
from mlsysc.passes.analysis.mma import MAX_WGMMA_COLUMNS, WGMMA_ROWS, on_tensor_cores
from mlsysc.passes.kit import (
    Op,
    V,
    as_value,
    ceil_div,
    clone,
    defined_in,
    enclosing,
    inputs,
    maximum,
    minimum,
    postorder,
    producer,
    schedule_of,
    shape_of,
    target_of,
    walk,
)
from mlsysc.passes.tile.partial_sums import Sum, steps_between
from mlsysc.passes.tile.widening import Widening
from mlsysc.passes.work.map_work import item_count

WIDE_ROWS = 2 * WGMMA_ROWS
MOST_WIDE_COLUMNS = MAX_WGMMA_COLUMNS + 32
"""Of all the accumulators together, which two warpgroups hold."""
WIDE_PERCENT = 175
"""The time of a wide item, against one of the two that it replaces."""
LEAST_STEPS = 8
"""A part of a sum must be long enough to pay for its trip through memory."""
MOST_PARTS = 32
CTAS_WITHOUT_DOTS = 4
"""How many it takes on each SM to keep memory busy."""


def _is_left_open(grid: Op, *keys: str) -> bool:
    """Where a schedule names the tile, someone has fitted it to the sizes already."""
    return not schedule_of(grid).keys() & {"tile", "split_k", "stream_k", "ctas", "cluster", *keys}


def widening_for(grid: Op) -> Widening | None:
    """The one that takes a loop's wgmmas to their full width, if there is one."""
    schedule, target, dots = schedule_of(grid), target_of(grid), walk(grid, tile.DotOp)
    if not (
        schedule.widen and target.wgmma and _is_left_open(grid, "consumers", "stages", "mma", "ping_pong")
    ):
        return None
    if not any(enclosing(dot, scf.ForOp) for dot in dots) or not all(
        dot.result.type.shape[0] == WIDE_ROWS
        and on_tensor_cores(dot.a.type.element_type, target, schedule.tf32)
        for dot in dots
    ):
        return None
    # A product that is not simply added to its loop's accumulator would need registers beside that.
    if any(
        enclosing(dot, scf.ForOp) and producer(dot.acc) and not producer(dot.acc, tile.DotOp) for dot in dots
    ):
        return None
    carried = [result for loop in walk(grid, scf.ForOp) for result in loop.results]
    for found in filter(None, (Widening.of(grid, n) for n in reversed(range(len(grid.extents))))):
        held = sum(math.prod(shape_of(value)) * (1 + (value in found.axes)) for value in carried)
        widths = {dot.result.type.shape[1] * 2 for dot in dots if found.axes.get(dot.result) == 1}
        is_by_columns = all(found.axes.get(dot.result) != 0 for dot in dots)
        if (
            is_by_columns
            and 0 < max(widths, default=0) <= MAX_WGMMA_COLUMNS
            and held <= WIDE_ROWS * MOST_WIDE_COLUMNS
        ):
            return found
    return None


def gains_by(widening: Widening) -> V:
    """Build whether the items pair up, and their waves then take less time."""
    grid, sms = widening.grid, target_of(widening.grid).sms
    items = item_count(list(grid.extents))
    is_quicker = ceil_div(items, 2 * sms) * WIDE_PERCENT < ceil_div(items, sms) * 100
    return (V(grid.extents[widening.position]) % 2).equals(0) & is_quicker


def sum_to_spread(grid: Op) -> Sum | None:
    """The grid as a sum, if the host can tell how long that is."""
    whole = Sum.of(grid, needs_dots=False) if _is_left_open(grid) else None
    is_known = whole is not None and None not in map(Host(grid).formula, list(whole.loop.operands)[:3])
    return whole if is_known else None


def parts_for(whole: Sum) -> V:
    """Build into how many parts each item's sum should be cut, so that the parts fill the card."""
    grid, mapping = whole.grid, dict[ir.Value, ir.Value]()

    def makers(op: Op) -> list[Op]:
        needed = list(op.operands)[:3] if op == whole.loop else inputs(op)
        return [producer(value) for value in needed if defined_in(value, grid)]

    for op in postorder(whole.loop, makers)[:-1]:
        clone(op, mapping)
    slots = target_of(grid).sms * (1 if walk(grid, tile.DotOp) else CTAS_WITHOUT_DOTS)
    idle = as_value(slots) // maximum(item_count(list(grid.extents)), 1)
    longest = steps_between(*whole.bounds(mapping)) // LEAST_STEPS
    return maximum(minimum(minimum(idle, longest), MOST_PARTS), 1)
