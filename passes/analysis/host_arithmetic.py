"""What each integer op means as a formula. Formulas have no width, and no operators on bits.

A sum or a product is left exact until an op looks at its high bits, and is then wrapped to its type.
Arithmetic in `index` or `i64` on sizes alone stays exact: the runtime refuses a size that is too large.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from mlir import ir
from mlir.dialects import arith, math

from mlsysc.passes.analysis.expr import INDEX_BITS, Expr, apply, choose, is_natural, product, total
from mlsysc.passes.kit import Op, producer

WIDEST_WRAPPED = 32
"""A formula's numbers have 64 bits in exported C, so it cannot hold the modulus of a wider type."""
_OVERFLOWING = (arith.AddIOp, arith.SubIOp, arith.MulIOp, arith.ShLIOp, arith.TruncIOp, math.AbsIOp)

add, sub, mul, floordiv, mod = (partial(apply, name) for name in ("add", "sub", "mul", "floordiv", "mod"))


@dataclass(frozen=True)
class Number:
    """An operand. Its formula is right modulo 2 to the `bits`, and is the signed value unless `may_wrap`."""

    formula: Expr
    bits: int
    may_wrap: bool = False

    @staticmethod
    def of(value: ir.Value, formula: Expr, is_size: bool) -> "Number":
        """`is_size` says that no scalar argument goes into the value."""
        bits, is_index = bits_of(value), isinstance(value.type, ir.IndexType)
        op = producer(value)
        is_narrowed = isinstance(op, arith.IndexCastOp | arith.IndexCastUIOp) and bits_of(op.in_) > bits
        may_wrap = (isinstance(op, _OVERFLOWING) or is_narrowed) and not (is_size and is_index)
        return Number(formula, bits, may_wrap and 1 < bits <= WIDEST_WRAPPED)

    @property
    def signed(self) -> Expr:
        if self.bits == 1:
            return sub(0, self.formula)
        return self.wrapped(self.formula) if self.may_wrap else self.formula

    @property
    def unsigned(self) -> Expr:
        if self.may_wrap:
            return mod(self.formula, 1 << self.bits)
        if self.bits == 1 or is_natural(self.formula):
            return self.formula
        if self.bits > WIDEST_WRAPPED:
            # Dividing by zero refuses the call, since a formula has no room for the number.
            return floordiv(self.formula, apply("le", 0, self.formula))
        return choose(apply("lt", self.formula, 0), add(self.formula, 1 << self.bits), self.formula)

    def wrapped(self, formula: Expr) -> Expr:
        """The signed number of this width that has the low bits of `formula`."""
        half = 1 << self.bits - 1
        return sub(mod(add(formula, half), 2 * half), half)


def bits_of(value: ir.Value) -> int:
    return getattr(value.type, "width", INDEX_BITS)


def _unsigned(name: str) -> Callable[[Number, Number], Expr]:
    def rule(a: Number, b: Number) -> Expr:
        result = apply(name, a.unsigned, b.unsigned)
        is_small = isinstance(b.formula, int) and b.formula > 1 and name != "max"
        are_natural = all(is_natural(x.formula) and not x.may_wrap for x in (a, b))
        return result if is_small or are_natural or a.bits > WIDEST_WRAPPED else a.wrapped(result)

    return rule


def _signed(name: str) -> Callable[[Number, Number], Expr]:
    return lambda a, b: apply(name, a.signed, b.signed)


def _truncated_quotient(a: Number, b: Number) -> Expr:
    left, right = a.signed, b.signed
    if is_natural(left) and is_natural(right):
        return floordiv(left, right)
    is_negative = apply("ne", apply("lt", left, 0), apply("lt", right, 0))
    return choose(is_negative, apply("ceildiv", left, right), floordiv(left, right))


def _bit(number: Expr, position: int) -> Expr:
    return mod(floordiv(number, 1 << position), 2)


def _power(exponent: Number) -> Expr:
    """2 to a power below the type's width, or at most 2 to the 62."""
    count = apply("min", exponent.unsigned, min(exponent.bits - 1, 62))
    steps = range((exponent.bits - 1).bit_length())
    return product(choose(_bit(count, n), 1 << (1 << n), 1) for n in steps)


def _common_bits(a: Number, b: Number) -> Expr:
    left, right = a.signed, b.signed
    if isinstance(left, int):
        left, right = right, left
    if isinstance(right, int):
        return sub(left, _masked(left, ~right)) if right < 0 else _masked(left, right)
    both = [mul(mul(_bit(left, n), _bit(right, n)), 1 << n) for n in range(a.bits - 1)]
    sign = mul(mul(apply("lt", left, 0), apply("lt", right, 0)), -(1 << a.bits - 1))
    return total([*both, sign])


def _masked(number: Expr, mask: int) -> Expr:
    """Each run of ones in a mask that is not negative keeps a difference of two remainders."""
    edges = [n for n in range(mask.bit_length() + 1) if (mask ^ mask << 1) >> n & 1]
    runs = zip(edges[::2], edges[1::2], strict=True)
    return total([mul(mod(floordiv(number, 1 << low), 1 << high - low), 1 << low) for low, high in runs])


def _shift_right(a: Number, b: Number) -> Expr:
    power = _power(b)
    return _unsigned("floordiv")(a, Number(power, b.bits))


_BINARY: dict[type, Callable[[Number, Number], Expr]] = {
    arith.AddIOp: lambda a, b: add(a.formula, b.formula),
    arith.SubIOp: lambda a, b: sub(a.formula, b.formula),
    arith.MulIOp: lambda a, b: mul(a.formula, b.formula),
    arith.DivUIOp: _unsigned("floordiv"),
    arith.CeilDivUIOp: _unsigned("ceildiv"),
    arith.RemUIOp: _unsigned("mod"),
    arith.MinUIOp: _unsigned("min"),
    arith.MaxUIOp: _unsigned("max"),
    arith.FloorDivSIOp: _signed("floordiv"),
    arith.CeilDivSIOp: _signed("ceildiv"),
    arith.MinSIOp: _signed("min"),
    arith.MaxSIOp: _signed("max"),
    arith.DivSIOp: _truncated_quotient,
    arith.RemSIOp: lambda a, b: sub(a.signed, mul(_truncated_quotient(a, b), b.signed)),
    arith.ShLIOp: lambda a, b: mul(a.formula, _power(b)),
    arith.ShRSIOp: lambda a, b: floordiv(a.signed, _power(b)),
    arith.ShRUIOp: _shift_right,
    arith.AndIOp: _common_bits,
    arith.OrIOp: lambda a, b: sub(add(a.signed, b.signed), _common_bits(a, b)),
    arith.XOrIOp: lambda a, b: sub(add(a.signed, b.signed), mul(_common_bits(a, b), 2)),
}
_LOGICAL: dict[type, str] = {arith.AndIOp: "and", arith.OrIOp: "or", arith.XOrIOp: "ne"}


def formula_of(op: Op, operands: Sequence[Number]) -> Expr | None:
    """The result of an elementwise op on integers, if it has a formula. A truth value is 0 or 1."""
    first, is_truth = operands[0], bits_of(op.results[0]) == 1
    if isinstance(op, arith.CmpIOp):
        return _compare(arith.CmpIPredicate(op.predicate.value).name, *operands)
    if isinstance(op, arith.SelectOp):
        return choose(first.formula, *(x.formula if is_truth else x.signed for x in operands[1:]))
    if is_truth and type(op) in _LOGICAL:
        return apply(_LOGICAL[type(op)], first.formula, operands[1].formula)
    if type(op) in _BINARY:
        result = _BINARY[type(op)](*operands)
    elif isinstance(op, arith.ExtUIOp) or (
        isinstance(op, arith.IndexCastUIOp) and first.bits < bits_of(op.result)
    ):
        result = first.unsigned
    elif isinstance(op, arith.ExtSIOp | arith.TruncIOp | arith.IndexCastOp | arith.IndexCastUIOp):
        result = first.signed
    elif isinstance(op, math.AbsIOp):
        result = apply("max", apply("max", first.signed, sub(0, first.signed)), 0)
    else:
        return None
    return mod(result, 2) if is_truth else result


def _compare(predicate: str, a: Number, b: Number) -> Expr:
    name, left, right = predicate[-2:], a.signed, b.signed
    swapped = {"gt": "lt", "ge": "le"}
    signed = apply(swapped[name], right, left) if name in swapped else apply(name, left, right)
    if not predicate.startswith("u") or (is_natural(left) and is_natural(right)):
        return signed
    # Without a sign, a negative number is above all others: opposite signs turn the answer round.
    return apply("ne", signed, apply("ne", apply("lt", left, 0), apply("lt", right, 0)))
