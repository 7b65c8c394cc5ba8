"""Rounds a tile of f32 to 16 or 8 bits two elements at a time.

The instruction for one element runs on the slow conversion unit, and ptxas hoists it above the wait for an
MMA and then serialises the MMAs.
"""

from typing import Any

import numpy as np
from mlir.dialects import arith

from mlsysc.dialects.layout import REG
from mlsysc.passes.analysis.layouts import is_tile, layout_of
from mlsysc.passes.analysis.mma import ptx_type
from mlsysc.passes.kit import Op, V, element_bytes, int_type
from mlsysc.passes.threads import ptx
from mlsysc.passes.threads.thread import ELEMENTWISE, RULES, Thread, fragment, lowers
from mlsysc.passes.threads.words import is_fp8, scalar_type, unpack


def _axis_of_pairs(op: Op) -> int | None:
    """The axis along which neighbouring registers lie, if they come in pairs."""
    if (
        not is_tile(op.result)
        or str(op.operands[0].type.element_type) != "f32"
        or "roundingmode" in op.attributes
    ):
        return None
    fastest = [
        (digit, axis)
        for axis, dim in enumerate(layout_of(op.result).dims)
        for digit in dim
        if digit.axis == REG
    ]
    return next((axis for digit, axis in fastest if digit.stride == 1 and digit.extent % 2 == 0), None)


@lowers(arith.TruncFOp)
def _truncate(thread: Thread, op: Op) -> Any:
    axis = _axis_of_pairs(op)
    if axis is None:
        return RULES[ELEMENTWISE](thread, op)
    element, wide = op.result.type.element_type, np.moveaxis(thread[op.operands[0]], axis, -1)

    def narrow(low: V, high: V) -> list[V]:
        rounding = "rn.satfinite" if is_fp8(element) else "rn"
        pair = ptx.compute(
            f"cvt.{rounding}.{ptx_type(element)}x2.f32", int_type(16 * element_bytes(element)), high, low
        )
        return unpack([pair], scalar_type(element), 2)

    scalars = (scalar for low, high in wide.reshape(-1, 2) for scalar in narrow(low, high))
    return [np.moveaxis(fragment(scalars, wide.shape), -1, axis)]
