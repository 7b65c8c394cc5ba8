"""Skips multiplying an accumulator by factors that are all 1, as FlashAttention-4 does.

    %scaled = arith.mulf %accumulator, (tile.broadcast %factors)
becomes, in each thread,
    if any of my factors is not 1: multiply

The result is the same. It pays when the kernel keeps its factors at exactly 1 most of the time.
"""

from dataclasses import dataclass
from functools import reduce
from operator import mul, or_
from typing import Any

from mlir import ir
from mlir.dialects import arith, scf

from mlsysc.dialects import pipe, tile
from mlsysc.passes.kit import (
    Op,
    enclosing,
    if_else,
    int_type,
    parent,
    producer,
    register_pass,
    schedule_of,
    users,
    walk,
)
from mlsysc.passes.threads.thread import ELEMENTWISE, RULES, Thread, flat_types, lowers

SKIP_ONES = "pipe.skip_ones"
"""On a multiplication: which operand holds the factors."""


@register_pass("lazy-rescale")
@dataclass(frozen=True)
class LazyRescale:
    """Mark the multiplications of an accumulator by a factor for each row."""

    def run(self, module: ir.Module) -> None:
        for op in walk(module, arith.MulFOp):
            if not enclosing(op, pipe.RoleOp) or not schedule_of(op).get("lazy_rescale", True):
                continue
            factors = [n for n, operand in enumerate(op.operands) if producer(operand, tile.BroadcastOp)]
            carried_on = any(
                isinstance(user, pipe.MmaOp | tile.DotOp | scf.YieldOp) for user in users(op.result)
            )
            if len(factors) == 1 and carried_on and isinstance(parent(op), scf.ForOp):
                op.attributes[SKIP_ONES] = ir.IntegerAttr.get(int_type(64), factors[0])


@lowers(arith.MulFOp)
def _multiply(thread: Thread, op: Op) -> Any:
    if SKIP_ONES not in op.attributes:
        return RULES[ELEMENTWISE](thread, op)
    position = op.attributes[SKIP_ONES].value
    factors, kept = thread.flatten([op.operands[position]]), thread.flatten([op.operands[1 - position]])
    matters = reduce(or_, (factor.differs(1) for factor in dict.fromkeys(factors)))
    scalars = if_else(matters, flat_types(op.results), lambda: list(map(mul, kept, factors)), lambda: kept)
    return thread.regroup(op.results, scalars)
