"""Python's operators on values, with NumPy's meaning."""

from typing import Any

from mlsysc.lang import spans
from mlsysc.lang.conversions import as_value, is_number, loses_precision, result_type, unified
from mlsysc.lang.debugging import check
from mlsysc.lang.shapes import broadcast_shapes
from mlsysc.lang.tracing import Mistake, current, integer_attribute
from mlsysc.lang.types import f32, f64, i1, i32, index
from mlsysc.lang.values import Value, elementwise

_ON_FLOATS = {
    "+": "arith.addf",
    "-": "arith.subf",
    "*": "arith.mulf",
    "/": "arith.divf",
    "**": "math.powf",
    "max": "arith.maximumf",
    "min": "arith.minimumf",
    "fmax": "arith.maxnumf",
    "fmin": "arith.minnumf",
}
_ON_INTEGERS = {
    "+": ("addi", "addi"),
    "-": ("subi", "subi"),
    "*": ("muli", "muli"),
    "&": ("andi", "andi"),
    "|": ("ori", "ori"),
    "^": ("xori", "xori"),
    "<<": ("shli", "shli"),
    ">>": ("shrsi", "shrui"),
    "//": ("floordivsi", "divui"),
    "cdiv": ("ceildivsi", "ceildivui"),
    "%": (None, "remui"),
    "max": ("maxsi", "maxui"),
    "min": ("minsi", "minui"),
}
"""The ops of `arith` for integers with a sign and without."""
_KEEP_BOOLEANS = ("&", "|", "^", "max", "min")
_PREDICATES = {
    "==": (0, 0, 1),
    "!=": (1, 1, 13),
    "<": (2, 6, 4),
    "<=": (3, 7, 5),
    ">": (4, 8, 2),
    ">=": (5, 9, 3),
}
"""arith's numbers for signed integers, unsigned ones and floats. NaN differs from everything."""
_MOST_FACTORS = 16
"""A float to a whole power up to this is a product, which is faster and more exact than `math.powf`."""


def binary(symbol: str, left: Any, right: Any) -> Value:
    """An arithmetic operator, "cdiv", "max" or "min"; or "fmax" or "fmin", which skip NaN."""
    as_float = symbol == "/" or (symbol == "**" and _is_negative(right))
    element, (a, b) = result_type(left, right, as_float=as_float), unified(left, right, as_float=as_float)
    if element.is_float:
        if symbol not in _ON_FLOATS:
            rounds = symbol in ("//", "%", "cdiv")
            note = "convert them with .to(...), or " + (
                "use lang.floor(a / b)" if rounds else ".bitcast(...)"
            )
            raise Mistake(f"{symbol} takes integers, not {a} and {b}", note)
        if symbol == "**" and is_number(right) and right in range(1, _MOST_FACTORS + 1):
            return _product(a if right == 2 or element == f64 else a.to(f32), int(right)).to(element)
        return elementwise(_ON_FLOATS[symbol], [a, b]).to(element)
    symbol = symbol.removeprefix("f")
    if element == i1 and symbol not in _KEEP_BOOLEANS:
        a, b = a.to(i32), b.to(i32)
    if symbol == "**":
        return _integer_power(a, b)
    if symbol in ("//", "%", "cdiv"):
        return _divided(symbol, a, b)
    return _on_integers(symbol, a, b, a.dtype.is_unsigned or a.dtype == i1)


def _on_integers(symbol: str, a: Value, b: Value, unsigned: bool) -> Value:
    span = spans.combined(symbol, a.span, b.span)
    return elementwise(f"arith.{_ON_INTEGERS[symbol][unsigned]}", [a, b], span=span)


def _divided(symbol: str, a: Value, b: Value) -> Value:
    """`//` rounds down and `%` has the sign of the divisor. As in NumPy, a zero divisor gives zero."""
    if b.span == (0, 0):
        raise Mistake("division by zero")
    divisor, least, natural = b, a.dtype.limits[0], min(a.span[0], b.span[0]) >= 0
    # LLVM takes it that neither case occurs. The host divides sizes itself, and refuses a zero among them.
    if current().in_grid or b.dtype != index or b.span[0] < 0 or a.shape or b.shape:
        if spans.within((0, 0), b.span):
            divisor = where(b == 0, 1, divisor)
        if a.span[0] == least and spans.within((-1, -1), b.span):
            divisor = where((a == least) & (b == -1), 1, divisor)
    if symbol == "%" and not natural:
        remainder = a - _on_integers("//", a, divisor, False) * divisor
        remainder.span = spans.fitted(spans.combined("%", a.span, b.span), a.dtype)
        return remainder
    result = _on_integers(symbol, a, divisor, natural)
    is_guarded = symbol != "%" and divisor is not b and spans.within((0, 0), b.span)
    return where(b == 0, 0, result) if is_guarded else result  # type: ignore[no-any-return]


def _is_negative(exponent: Any) -> bool:
    """Whether an exponent is known to make a fraction of an integer, as it does in Python."""
    low, high = exponent.span if isinstance(exponent, Value) else (exponent, exponent)
    return is_number(low) and bool(low < 0 and high <= 0)


def _product(base: Value, count: int) -> Value:
    if count == 1:
        return base
    half = _product(base * base, count // 2)
    return half * base if count % 2 else half


def _integer_power(base: Value, exponent: Value) -> Value:
    (low, high), one = exponent.span, as_value(1, base.dtype)
    if low == high and not exponent.shape:
        return _product(base, low) if low else one.broadcast_to(base.shape)
    if low < 0:
        check(exponent >= 0, "an integer cannot be raised to a negative power: convert it with .to(lang.f32)")
    result = one
    for bit in range(max(high.bit_length(), 1)):
        result, base = result * where(exponent >> bit & 1, base, one), base * base
    return result


def compare(symbol: str, left: Any, right: Any) -> Value:
    """A comparison. False lies below True."""
    a, b = unified(left, right)
    if a.dtype.is_float:
        return elementwise("arith.cmpf", [a, b], i1, predicate=integer_attribute(_PREDICATES[symbol][2]))
    if a.dtype == i1:
        a, b = a.to(i32), b.to(i32)
    if symbol.startswith(">"):
        symbol, a, b = symbol.replace(">", "<"), b, a
    predicate = integer_attribute(_PREDICATES[symbol][a.dtype.is_unsigned])
    return elementwise("arith.cmpi", [a, b], i1, predicate=predicate)


def where(condition: Any, when_true: Any, when_false: Any) -> Any:
    """For each element, one of two values."""
    if is_number(condition):
        return _known_choice(*((when_true, when_false) if condition else (when_false, when_true)))
    mask, element = as_value(condition, i1), result_type(when_true, when_false)
    a, b = as_value(when_true, element), as_value(when_false, element)
    chosen = elementwise("arith.select", [mask, a, b], span=spans.union(a.span, b.span))
    if loses_precision(when_true, when_false):
        chosen.precise = where(mask, as_value(when_true, f64), as_value(when_false, f64))
    return chosen


def _known_choice(chosen: Any, other: Any) -> Any:
    """The side that is left out still counts for the shape and the type. A size stays a Python number."""
    is_number_alone = is_number(chosen) and not getattr(other, "shape", ())
    if is_number_alone or not all(is_number(side) or isinstance(side, Value) for side in (chosen, other)):
        return chosen
    value = as_value(chosen, result_type(chosen, other))
    shape = broadcast_shapes(value.shape, getattr(other, "shape", ()))
    return value if shape == value.shape else value.broadcast_to(shape)
