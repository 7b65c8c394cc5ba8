"""Divides by a size of the host's by multiplying with its reciprocal, which the host computes.

A GPU has no instruction that divides integers. ptxas goes through floats, in some twenty instructions, and
then no longer knows that all the threads of a warp have the same quotient. A role that is short of registers
still does that, since the reciprocal would take two.
"""

from typing import Any

from mlir.dialects import arith, tensor

from mlsysc.dialects import tile
from mlsysc.passes.analysis.expr import apply, is_natural
from mlsysc.passes.analysis.layouts import is_tile
from mlsysc.passes.kit import Op, V, convert, element_type, index_type, int_type, producer
from mlsysc.passes.threads.thread import ELEMENTWISE, RULES, Thread, fragment, lowers

_ONE = 2**63 - 1
"""Rounded down like this, the reciprocal gives the exact quotient of any 32-bit number, taken one greater."""


@lowers(arith.DivUIOp, arith.RemUIOp)
def _divide(thread: Thread, op: Op) -> Any:
    divisor = op.rhs
    while spread := producer(divisor, tensor.SplatOp, tile.BroadcastOp):
        divisor = spread.input
    size = thread.host.formula(divisor) if element_type(op.result.type) == index_type() else None
    if size is None or isinstance(size, int) or not is_natural(size) or thread.is_crowded:
        return RULES[ELEMENTWISE](thread, op)
    reciprocal = thread.parameters.integer(apply("floordiv", _ONE, apply("max", size, 1)), 64)
    low, high = reciprocal & 0xFFFFFFFF, reciprocal >> 32

    def divided(number: V) -> V:
        wide = V(arith.extui(int_type(64), number))
        quotient = convert((wide * high + high + (wide * low + low >> 32)) >> 31, int_type())
        return quotient if isinstance(op, arith.DivUIOp) else number - quotient * thread[divisor]

    if not is_tile(op.result):
        return [divided(thread[op.lhs])]
    numbers = thread[op.lhs]
    results = {number: divided(number) for number in dict.fromkeys(numbers.flat)}
    return [fragment(map(results.get, numbers.flat), numbers.shape)]
