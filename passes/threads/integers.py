"""Arithmetic on one integer, where LLVM's own is slow or leaves a case undefined."""

import operator
from collections.abc import Callable
from typing import Any

from mlir import ir
from mlir.dialects import arith

from mlsysc.passes.kit import V, constant, constant_value, int_type, producer, select
from mlsysc.passes.threads import ptx
from mlsysc.passes.threads.words import intrinsic

_TRUTH_TABLES = 0xF0, 0xCC, 0xAA
"""Of the operands of `lop3`."""


def _width(x: V) -> int:
    return ir.IntegerType(x.type).width


def _shift(build: Callable[[V, V], ir.Value], keeps_sign: bool = False) -> Callable[[V, V], V]:
    """As in NumPy and PTX, a count that is negative, or the width or more, shifts every bit out."""

    def compute(x: V, count: V) -> V:
        if constant_value(count) in range(_width(x)):
            return V(build(x, count))
        if keeps_sign:
            return V(build(x, V(arith.minui(count, constant(_width(x) - 1, x.type)))))
        # Without the mask LLVM drops the select, and PTX then looks at only the low 32 bits of the count.
        return select(count.below(_width(x)), build(x, count & 63 if _width(x) == 64 else count), 0)

    return compute


def _floor_divide(x: V, y: V) -> V:
    """For a positive divisor, `~(~x // y)` is the quotient of a negative `x`."""
    divisor = constant_value(y) or 0
    if divisor <= 0 or _width(x) == 1:
        return V(arith.floordivsi(x, y))
    if divisor.bit_count() == 1:
        return V(arith.shrsi(x, constant(divisor.bit_length() - 1, x.type)))
    sign = V(arith.shrsi(x, constant(_width(x) - 1, x.type)))
    return (x ^ sign) // y ^ sign


def _after_mask(combine: Callable[[Any, Any], Any]) -> Callable[[V, V], V]:
    """ptxas makes two instructions of a mask and a pattern that are both constants, as in unpacking."""

    def compute(x: V, y: V) -> V:
        masked = producer(x, arith.AndIOp)
        if masked is None or _width(x) != 32 or None in (constant_value(masked.rhs), constant_value(y)):
            return V(combine(x, y))
        a, b, c = _TRUTH_TABLES
        return ptx.compute("lop3.b32", x.type, masked.lhs, masked.rhs, y, table=combine(a & b, c))

    return compute


def _zeros(name: str) -> Callable[[V], V]:
    return lambda x: intrinsic(name, x, constant(0, int_type(1)))  # Zero is no special case.


ON_INTEGERS: dict[str, Callable[..., V]] = {
    "arith.shli": _shift(arith.shli),
    "arith.shrui": _shift(arith.shrui),
    "arith.shrsi": _shift(arith.shrsi, keeps_sign=True),
    "arith.ori": _after_mask(operator.or_),
    "arith.xori": _after_mask(operator.xor),
    "arith.floordivsi": _floor_divide,
    "math.absi": lambda x: select(x < 0, -x, x),
    "math.ctpop": lambda x: intrinsic("ctpop", x),
    "math.ctlz": _zeros("ctlz"),
    "math.cttz": _zeros("cttz"),
}
