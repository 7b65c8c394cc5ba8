"""Skips arithmetic on a whole tile when its other operand is, for the moment, the identity.

    %factors = arith.select %changed, %decay, 1.0
    %scaled = arith.mulf %accumulator, (tile.broadcast %factors)
becomes, in each thread,
    if any of my factors is not 1: multiply

and likewise for adding or subtracting 0. A kernel asks for this by writing the select, as
FlashAttention-4's conditional rescaling does. The result is the same, but for the sign of a zero.
"""

import operator
from dataclasses import dataclass
from functools import reduce
from typing import Any

from mlir import ir
from mlir.dialects import arith

from mlsysc.dialects import tile
from mlsysc.dialects.pipe.attributes import SKIPPED
from mlsysc.passes.kit import Op, constant_value, if_else, producer, register_pass, walk
from mlsysc.passes.threads import ptx
from mlsysc.passes.threads.rules.pairs import arithmetic
from mlsysc.passes.threads.thread import Thread, flat_types, lowers

_OPERATIONS = {
    arith.MulFOp: (operator.mul, 1),
    arith.AddFOp: (operator.add, 0),
    arith.SubFOp: (operator.sub, 0),
}


@register_pass("skip-identities", after="check-tile", before="lower-to-threads")
@dataclass(frozen=True)
class SkipIdentities:
    """Mark the arithmetic whose right operand is a broadcast of a select with the identity."""

    def run(self, module: ir.Module) -> None:
        for op in walk(module, *_OPERATIONS):
            spread = producer(op.rhs, tile.BroadcastOp)
            choice = spread and producer(spread.input, arith.SelectOp)
            if choice and str(op.result.type.element_type) == "f32":
                options = constant_value(choice.true_value), constant_value(choice.false_value)
                if _OPERATIONS[type(op)][1] in options:
                    op.attributes[SKIPPED] = ir.UnitAttr.get()


@lowers(*_OPERATIONS)
def _unless_identity(thread: Thread, op: Op) -> Any:
    if SKIPPED not in op.attributes:
        return arithmetic(thread, op)
    compute, identity = _OPERATIONS[type(op)]
    left, right = thread.flatten([op.lhs]), thread.flatten([op.rhs])
    matters = reduce(operator.or_, (value.differs(identity) for value in dict.fromkeys(right)))

    def computed() -> list[ir.Value]:
        # Pinned, or LLVM would notice that the branch changes nothing and remove it.
        return [ptx.pin(result) for result in map(compute, left, right)]

    return thread.regroup(op.results, if_else(matters, flat_types(op.results), computed, lambda: left))
