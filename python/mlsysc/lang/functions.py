"""Functions that make tiles, and elementwise mathematics."""

import builtins
import math
from collections.abc import Callable, Sequence
from typing import Any

from mlir import ir

from mlsysc.lang import spans, types
from mlsysc.lang.conversions import as_integer, as_value, default_type, is_number, result_type, unified
from mlsysc.lang.operators import binary
from mlsysc.lang.reductions import positions
from mlsysc.lang.shapes import tile_shape
from mlsysc.lang.tracing import Mistake
from mlsysc.lang.types import f32, i1, i32, i64, index
from mlsysc.lang.values import Value, elementwise


def full(shape: Sequence[int] | int, value: Any, dtype: Any = None) -> Value:
    """A tile of one value, or a scalar if `shape` is `()`."""
    return as_value(value, None if dtype is None else types.dtype(dtype)).broadcast_to(tile_shape(shape))


def zeros(shape: Sequence[int] | int, dtype: Any = f32) -> Value:
    """A tile of zeros."""
    return full(shape, 0, dtype)


def ones(shape: Sequence[int] | int, dtype: Any = f32) -> Value:
    """A tile of ones."""
    return full(shape, 1, dtype)


def arange(size: int, stop: int | None = None, step: int = 1) -> Value:
    """The indices 0, 1, ..., size - 1. With more arguments, those of `range`."""
    if any(isinstance(item, Value) for item in (size, stop, step)):
        raise Mistake("arange takes constants", "write start + step * lang.arange(size)")
    numbers = range(0, size, step) if stop is None else range(size, stop, step)
    counted = positions(tile_shape([len(numbers)]), 0)
    if not spans.within(
        (min(numbers[0], numbers[-1], step), max(numbers[0], numbers[-1], step)), index.limits
    ):
        counted = counted.to(i64)
    counted = counted if step == 1 else counted * step
    return counted + numbers.start if numbers.start else counted


def _extreme(which: str, left: Any, right: Any, skip_nan: bool) -> Any:
    if not (is_number(left) and is_number(right)):
        return binary("f" * skip_nan + which, left, right)
    if math.isnan(left) or math.isnan(right):
        return left if math.isnan(left) != skip_nan else right
    return getattr(builtins, which)(left, right)


def maximum(left: Any, right: Any, skip_nan: bool = False) -> Any:
    """The larger of two. NaN wins, unless it is skipped."""
    return _extreme("max", left, right, skip_nan)


def minimum(left: Any, right: Any, skip_nan: bool = False) -> Any:
    """The smaller of two. NaN wins, unless it is skipped."""
    return _extreme("min", left, right, skip_nan)


def clip(x: Any, low: Any, high: Any) -> Any:
    """`x`, but at least `low` and at most `high`. Either may be None."""
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def cdiv(size: Any, step: Any) -> Any:
    """`size / step`, rounded up."""
    return -(-size // step) if is_number(size) and is_number(step) else binary("cdiv", size, step)


def pow(base: Any, exponent: Any) -> Any:
    """`base ** exponent`."""
    return base**exponent


def _on_floats(name: str, *items: Any, approximate: bool = False) -> Value:
    flags: dict[str, Any] = {"fastmath": ir.Attribute.parse("#arith.fastmath<afn>")} if approximate else {}
    return elementwise(name, unified(*items, as_float=True), **flags).to(result_type(*items, as_float=True))


def fma(a: Any, b: Any, c: Any) -> Value:
    """`a * b + c`, rounded once."""
    return _on_floats("math.fma", a, b, c)


def copysign(size: Any, sign: Any) -> Value:
    """The magnitude of the first with the sign of the second."""
    return _on_floats("math.copysign", size, sign)


def tanh(x: Any, approximate: bool = False) -> Value:
    """The hyperbolic tangent. The approximation is one instruction, and good to about 11 bits."""
    return _on_floats("math.tanh", x, approximate=approximate)


def divide(a: Any, b: Any, approximate: bool = False) -> Value:
    """`a / b`. The approximation multiplies by a reciprocal, which is zero for the very largest `b`."""
    return _on_floats("arith.divf", a, b, approximate=approximate)


def sigmoid(x: Any) -> Value:
    """`1 / (1 + exp(-x))`."""
    (value,) = unified(x, as_float=True)
    return (1 / (1 + exp(-value.to(f32 if value.dtype.bits < 32 else value.dtype)))).to(value.dtype)


def _named(function: Callable[[Any], Value], name: str, doc: str) -> Callable[[Any], Value]:
    function.__name__, function.__doc__ = name, doc
    return function


def _math(name: str, doc: str) -> Callable[[Any], Value]:
    return _named(lambda x: _on_floats(f"math.{name}", x), name, doc)


def _rounding(name: str, op: str, doc: str) -> Callable[[Any], Value]:
    """An integer stays as it is, since f32 may not hold it."""
    return _named(lambda x: _on_floats(op, x) if default_type(x).is_float else as_value(x), name, doc)


def _test(name: str, doc: str) -> Callable[[Any], Value]:
    return _named(lambda x: elementwise(f"math.{name}", unified(x, as_float=True), i1), name, doc)


def _count(name: str, x: Any) -> Value:
    if not isinstance(x, Value):
        raise Mistake(f"counting bits takes a scalar or a tile, whose type has a width, not {x!r}")
    value = as_integer(x, "a number whose bits are counted")
    value = value.to(i32) if value.dtype == index else value
    return elementwise(f"math.{name}", [value], span=(0, value.dtype.bits)).to(i32)


def popcount(x: Value) -> Value:
    """How many bits are set, as i32. A negative number has its sign bits too."""
    return _count("ctpop", x)


def bitwise_count(x: Value) -> Value:
    """How many bits of the absolute value are set, as in NumPy."""
    return popcount(abs(x))


def leading_zeros(x: Value) -> Value:
    """How many bits lie above the highest that is set, as i32."""
    return _count("ctlz", x)


def trailing_zeros(x: Value) -> Value:
    """How many bits lie below the lowest that is set, as i32."""
    return _count("cttz", x)


exp = _math("exp", "e to the power of each element.")
exp2 = _math("exp2", "2 to the power of each element: one instruction, where `exp` takes two.")
expm1 = _math("expm1", "`exp(x) - 1`, also for small `x`.")
log = _math("log", "The natural logarithm.")
log2 = _math("log2", "The logarithm to base 2.")
log10 = _math("log10", "The logarithm to base 10.")
log1p = _math("log1p", "`log(1 + x)`, also for small `x`.")
sqrt = _math("sqrt", "The square root.")
rsqrt = _math("rsqrt", "The reciprocal of the square root.")
erf = _math("erf", "The error function.")
sin = _math("sin", "The sine.")
cos = _math("cos", "The cosine.")
floor = _rounding("floor", "math.floor", "Each element rounded down.")
ceil = _rounding("ceil", "math.ceil", "Each element rounded up.")
trunc = _rounding("trunc", "math.trunc", "Each element rounded towards zero.")
round = _rounding("round", "math.roundeven", "The nearest whole number, and of two the even one.")
isnan = _test("isnan", "Whether each element is NaN.")
isinf = _test("isinf", "Whether each element is infinite.")
isfinite = _test("isfinite", "Whether each element is neither infinite nor NaN.")
power = pow
