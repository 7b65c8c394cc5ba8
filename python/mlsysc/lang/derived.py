"""NumPy's and Triton's functions that are a few lines of the language's own."""

import functools
import math
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

from mlsysc.lang.arrays import Array, empty
from mlsysc.lang.conversions import as_value, result_type, unified
from mlsysc.lang.functions import arange, copysign, cos, exp, expm1, full, log, log1p, maximum, sin, sqrt
from mlsysc.lang.operators import where
from mlsysc.lang.shapes import axis_of, resized
from mlsysc.lang.shaping import concatenate, stack
from mlsysc.lang.tracing import Mistake
from mlsysc.lang.types import f32, f64
from mlsysc.lang.values import Axes, Value

# Abramowitz and Stegun, Handbook of Mathematical Functions, 4.4.49: arctan(x) / x on [0, 1], to 2e-8.
_ARCTAN = (
    *(1, -0.3333314528, 0.1999355085, -0.1420889944, 0.1065626393),
    *(-0.07528964, 0.0429096138, -0.0161657367, 0.0028662257),
)


def full_like(x: Value, value: Any, dtype: Any = None) -> Value:
    """A tile of one value, with the shape and the type of `x`."""
    return full(as_value(x).shape, value, dtype or x.dtype)


def zeros_like(x: Value, dtype: Any = None) -> Value:
    """Likewise of zeros."""
    return full_like(x, 0, dtype)


def ones_like(x: Value, dtype: Any = None) -> Value:
    """Likewise of ones."""
    return full_like(x, 1, dtype)


def empty_like(x: Array, dtype: Any = None, **options: Any) -> Array:
    """`empty` with the shape and the type of an array."""
    return empty(x.shape, dtype or x.dtype, **options)


def eye(size: int, dtype: Any = f32) -> Value:
    """The identity matrix."""
    return (arange(size)[:, None] == arange(size)).to(dtype)  # type: ignore[no-any-return]


def _above_diagonal(x: Value) -> Value:
    return arange(x.shape[axis_of(x, -1)]) - arange(x.shape[axis_of(x, -2)])[:, None]


def tril(x: Value, k: Any = 0) -> Value:
    """A matrix with zeros above its diagonal, or above the one `k` places to the right of that."""
    return where(_above_diagonal(x) <= k, x, zeros_like(x))


def triu(x: Value, k: Any = 0) -> Value:
    """Likewise with zeros below."""
    return where(_above_diagonal(x) >= k, x, zeros_like(x))


def _along(x: Value, axis: int, item: Any) -> Value:
    return x[(*[slice(None)] * axis, item)]


def _constant(number: Any, what: str) -> int:
    if not isinstance(number, Integral):
        raise Mistake(
            f"{what} must be a constant integer, not {number!r}", "x[:, places] takes run-time places"
        )
    return int(number)


def expand_dims(x: Value, axis: int) -> Value:
    """The tile with a new axis of one element."""
    return _along(x, axis_of(x, axis, x.ndim + 1), None)


def split(x: Value, parts: int, axis: int = 0) -> list[Value]:
    """The tile cut into equal parts along an axis."""
    axis = axis_of(x, axis)
    if _constant(parts, "the number of parts") < 1 or x.shape[axis] % parts:
        raise Mistake(f"axis {axis} of a {x} cannot be cut into {parts} equal parts")
    size = x.shape[axis] // parts
    return [_along(x, axis, slice(at, at + size)) for at in range(0, x.shape[axis], size)]


def repeat(x: Value, count: int, axis: int) -> Value:
    """Each element `count` times in a row along an axis."""
    axis = axis_of(x, axis)
    return stack([x] * _constant(count, "the count"), axis + 1).reshape(resized(x.shape, axis, -1))


def roll(x: Value, shift: int, axis: int) -> Value:
    """The elements moved along an axis. Those that pass its end come in at its start."""
    axis = axis_of(x, axis)
    cut = -_constant(shift, "the shift") % x.shape[axis]
    return concatenate([_along(x, axis, slice(cut, None)), _along(x, axis, slice(cut))], axis) if cut else x


def square(x: Any) -> Any:
    """`x * x`."""
    return x * x


def sign(x: Any) -> Value:
    """-1, 0 or 1, and NaN for NaN."""
    value = as_value(x)
    return where(value > 0, 1, where(value < 0, -ones_like(value), value)).to(value.dtype)


def _in_f32(function: Callable[..., Value]) -> Callable[..., Value]:
    """Compute in f32 and round once, as the other mathematical functions do."""
    count = sum(kind is Value for name, kind in function.__annotations__.items() if name != "return")

    @functools.wraps(function)
    def computed(*items: Any, **options: Any) -> Value:
        element = result_type(*items[:count], as_float=True)
        if element == f64:
            raise Mistake(f"{function.__name__} of f64 is not supported", "compute it in f32")
        wide = [value.to(f32) for value in unified(*items[:count], as_float=True)]
        return function(*wide, *items[count:], **options).to(element)

    return computed


@_in_f32
def softmax(x: Value, axis: Axes = -1) -> Value:
    """`exp(x)` over its sum along an axis."""
    powers = exp(x - x.max(axis, skip_nan=True, keepdims=True))
    return powers * (1 / powers.sum(axis, keepdims=True))


@_in_f32
def logsumexp(x: Value, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """`log(exp(x).sum(axis))`, with no overflow."""
    peak = x.max(axis, skip_nan=True, keepdims=True)
    peak = where(abs(peak) == math.inf, 0.0, peak)
    total = exp(x - peak).sum(axis, keepdims=keepdims)
    return log(total) + peak.reshape(total.shape)


@_in_f32
def logaddexp(x: Value, y: Value) -> Value:
    """`log(exp(x) + exp(y))`, with no overflow. With `y = 0` it is softplus."""
    return maximum(x, y) + log1p(exp(where(x == y, 0.0, -abs(x - y))))  # type: ignore[no-any-return]


@_in_f32
def tan(x: Value) -> Value:
    """The tangent. It loses accuracy near its poles."""
    return sin(x) / cos(x)


@_in_f32
def sinh(x: Value) -> Value:
    """The hyperbolic sine."""
    half = exp(abs(x) * 0.5)  # The whole would overflow before the result does.
    return where(abs(x) < 1, (expm1(x) - expm1(-x)) * 0.5, copysign(half * 0.5 * half - 0.5 / half / half, x))


@_in_f32
def cosh(x: Value) -> Value:
    """The hyperbolic cosine."""
    half = exp(abs(x) * 0.5)
    return half * 0.5 * half + 0.5 / half / half


@_in_f32
def arctan2(y: Value, x: Value) -> Value:
    """The angle of the point (x, y), from -pi to pi."""
    height, width = abs(y), abs(x)
    is_steep = height > width
    ratio = where(is_steep, width, height) / where(is_steep, height, width)
    ratio = where(height == width, where(height == 0, 0.0, 1.0), ratio)
    angle = ratio * _polynomial(ratio * ratio, _ARCTAN)
    angle = where(is_steep, math.pi / 2 - angle, angle)
    return copysign(where(copysign(1, x) < 0, math.pi - angle, angle), y)


def _polynomial(x: Value, terms: Sequence[float]) -> Any:
    return functools.reduce(lambda total, term: total * x + term, reversed(terms))  # type: ignore[arg-type,return-value]


@_in_f32
def arctan(x: Value) -> Value:
    """The inverse of the tangent."""
    return arctan2(x, 1)


@_in_f32
def arcsin(x: Value) -> Value:
    """The inverse of the sine."""
    return arctan2(x, sqrt((1 - x) * (1 + x)))


@_in_f32
def arccos(x: Value) -> Value:
    """The inverse of the cosine."""
    return arctan2(sqrt((1 - x) * (1 + x)), x)
