"""Computes a share of the exponentials on the FMA units, as FlashAttention-4 does.

    %p = math.exp2 %x : tensor<128x128xf32>
becomes, for that share of each thread's elements,
    2^floor(x) * cubic(x - floor(x))

The special-function unit has an eighth of their rate. The cubic is good to about 1e-4, which is less than
the rounding of a 16-bit result.
"""

from dataclasses import dataclass
from typing import Any

from mlir import ir
from mlir.dialects import arith, math

from mlsysc.dialects.pipe.attributes import PERCENT
from mlsysc.passes.analysis.layouts import is_tile
from mlsysc.passes.kit import Op, V, constant, int_type, register_pass, schedule_of, walk
from mlsysc.passes.threads import ptx
from mlsysc.passes.threads.arithmetic import lowering_of
from mlsysc.passes.threads.thread import ELEMENTWISE, RULES, Thread, lowers
from mlsysc.passes.threads.words import bitcast

# From Modern GPU Programming for MLSys, for 2^f with f from 0 to 1.
_CUBIC = (1.0, 0.695146, 0.227564, 0.077119)
_MANTISSA_BITS = 23
_ROUNDER = 1.5 * 2**_MANTISSA_BITS + 127
"""Adding this leaves a number's integer part in the low bits, biased as an exponent is."""
_LEAST, _GREATEST = -127.0, 128.0


@register_pass("polynomial-exp2", after="check-tile", before="lower-to-threads")
@dataclass(frozen=True)
class PolynomialExp2:
    """Mark the exponentials of matrices."""

    percent: int = 0
    """The default is the schedule's `polynomial_exp2`."""

    def run(self, module: ir.Module) -> None:
        for op in walk(module, math.Exp2Op):
            percent, type = self.percent or schedule_of(op).polynomial_exp2, op.result.type
            if percent and is_tile(op.result) and type.rank > 1 and str(type.element_type) == "f32":
                op.attributes[PERCENT] = ir.IntegerAttr.get(int_type(64), percent)


@lowers(math.Exp2Op)
def _exp2(thread: Thread, op: Op) -> Any:
    if PERCENT not in op.attributes:
        return RULES[ELEMENTWISE](thread, op)
    percent, exact = op.attributes[PERCENT].value, lowering_of(op)
    scalars = [
        _by_cubic(x) if n * percent % 100 < percent else exact([x])[0]
        for n, x in enumerate(thread.flatten(op.operands))
    ]
    return thread.regroup(op.results, scalars)


def _by_cubic(x: V) -> V:
    x = V(arith.minimumf(arith.maximumf(x, constant(_LEAST, x.type)), constant(_GREATEST, x.type)))
    shifted = ptx.compute("add.rm.f32", x.type, x, constant(_ROUNDER, x.type))
    fraction, power = x - (shifted - _ROUNDER), constant(_CUBIC[-1], x.type)
    for term in reversed(_CUBIC[:-1]):
        power = ptx.compute("fma.rn.f32", x.type, power, fraction, constant(term, x.type))
    return power * bitcast(bitcast(shifted, int_type()) << _MANTISSA_BITS, x.type)
