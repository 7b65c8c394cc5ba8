"""Compares a tile's positions with a limit, as masks do, without holding the positions in registers.

A thread's positions are its first one plus constants. Moving that first one to the other side leaves one
subtraction for each limit, and comparisons with immediates.
"""

from typing import Any

import numpy as np
from mlir import ir
from mlir.dialects import arith

from mlsysc.dialects import tile
from mlsysc.passes.analysis.layouts import is_tile, layout_of
from mlsysc.passes.kit import Op, V, as_value, int_type, maximum, producer
from mlsysc.passes.threads.team import i32
from mlsysc.passes.threads.thread import ELEMENTWISE, RULES, Thread, fragment, lowers


def _axis_of_positions(op: Op, operand: ir.Value) -> int | None:
    """The axis along which an operand counts, if it is an iota or a broadcast of one."""
    spread = producer(operand, tile.BroadcastOp)
    iota = producer(operand if spread is None else spread.input, tile.IotaOp)
    if iota is None or arith.CmpIPredicate(op.predicate.value).name.startswith("u"):
        return None
    added = [] if spread is None else list(spread.axes)
    return [axis for axis in range(op.lhs.type.rank) if axis not in added][int(iota.axis.value)]


@lowers(arith.CmpIOp)
def _compare(thread: Thread, op: Op) -> Any:
    axes = [_axis_of_positions(op, operand) if is_tile(op.result) else None for operand in op.operands]
    side = int(axes[0] is None)
    if (axis := axes[side]) is None:
        return RULES[ELEMENTWISE](thread, op)
    layout, limits = layout_of(op.result), thread[op.operands[1 - side]]
    first = as_value(layout.thread_offset(axis, thread.team.lane, thread.team.warp), int_type())
    # No position is below 0, so clamping changes no answer, and the subtraction cannot overflow.
    moved = {limit: maximum(limit, -1) - first for limit in dict.fromkeys(limits.flat)}
    steps = [i32(step) for step in layout.register_offsets(axis)]
    pairs = ((steps[at[axis]], moved[limits[at]]) for at in np.ndindex(limits.shape))
    answers = (V(arith.cmpi(op.predicate, pair[side], pair[1 - side])) for pair in pairs)
    return [fragment(answers, limits.shape)]
