"""Computes sigmoids, and so SiLU, with one special-function instruction in place of two.

    a / (1 + exp(y))
becomes
    a * (0.5 - 0.5 * tanh(0.5 * y))
"""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, math

import mlsysc
from mlsysc.dialects.schedule import switch
from mlsysc.passes import kit

kit.register_key("fast_sigmoid", switch, True, "Compute sigmoids with the hardware's approximate tanh.")


def exponent_in(denominator: ir.Value) -> ir.Value | None:
    """`y`, if this is `1 + exp(y)` in either order."""
    if add := kit.producer(denominator, arith.AddFOp):
        for one, other in ((add.lhs, add.rhs), (add.rhs, add.lhs)):
            if kit.constant_value(one) == 1 and (exp := kit.producer(other, math.ExpOp)):
                return exp.operand
    return None


@mlsysc.register_pass("fast-sigmoid")
@dataclass(frozen=True)
class FastSigmoid:
    """Replace a sigmoid's exp and division by an approximate tanh."""

    def run(self, module: ir.Module) -> None:
        for division in kit.walk(module, arith.DivFOp):
            y = exponent_in(division.rhs)
            if y is None or not kit.schedule_of(division).fast_sigmoid:
                continue
            if isinstance(kit.element_type(y.type), ir.F64Type):  # Whoever asks for f64 wants its digits.
                continue
            with kit.before(division):
                tanh = math.tanh(0.5 * kit.V(y), fastmath=arith.FastMathFlags.afn)
                kit.replace(division, [division.lhs * (0.5 - 0.5 * kit.V(tanh))])
        kit.erase_dead_ops(module)
