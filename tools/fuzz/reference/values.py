"""Scalars and tiles in NumPy. A float is the interval of all the results that a right compiler may give.

Small whole numbers stay exact, so most intervals are a single number. One widens where an op rounds, since
the compiler may fuse that op with the next, and where a sum rounds, since its order is open.
Where the result is NaN, so are both ends. One that may or may not be NaN makes the program invalid.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from mlsysc.tools.fuzz.reference.numbers import (
    FLOATS,
    FP8,
    FP8_SUM_BITS,
    SUM_BITS,
    TYPES,
    Invalid,
    Numbers,
    granule,
    rounded,
    sum_error,
    summed_type,
)

DIVISION_ERROR = 2.0**-21


def _operator(apply: Callable[[Value, Value], Value]) -> tuple[Any, Any]:
    return (lambda a, b: apply(*unified(a, b))), (lambda b, a: apply(*unified(a, b)))


def _check_infinities(a: Value, b: Value) -> None:
    """Infinity times an interval around zero may be anything."""
    for x, y in ((a, b), (b, a)):
        if not y.is_exact and (np.isinf(x.magnitude()) & (y.low < 0) & (y.high > 0)).any():
            raise Invalid("NaN depends on rounding")


def _arithmetic(function: Callable[[Any, Any], Any]) -> Callable[[Value, Value], Value]:
    """An op whose extremes are at the ends of its operands' intervals."""

    def apply(a: Value, b: Value) -> Value:
        if a.dtype == "i1":
            raise Invalid("arithmetic on booleans")
        if not a.is_float:
            return Value(a.dtype, function(a.low, b.low))
        _check_infinities(a, b)
        ends = [function(x, y) for x in a.ends for y in b.ends]
        if any((np.isnan(end) != np.isnan(ends[0])).any() for end in ends):
            raise Invalid("NaN depends on rounding")
        return computed(a.dtype, reduce(np.minimum, ends), reduce(np.maximum, ends))

    return apply


def _on_integers(function: Callable[[Any, Any], Any], lowest: int | None = None) -> tuple[Any, Any]:
    def apply(a: Value, b: Value) -> Value:
        if a.is_float or (lowest is not None and (b.low < lowest).any()):
            raise Invalid(f"{function.__name__} does not take these operands")
        return Value(a.dtype, function(a.low, b.low))

    return _operator(apply)


def _comparison(function: Callable[[Any, Any], Any]) -> Any:
    def apply(a: Value, b: Value) -> Value:
        apart = (a.high < b.low) | (b.high < a.low) | np.isnan(a.low) | np.isnan(b.low)
        if not (apart | ((a.low == a.high) & (b.low == b.high))).all():
            raise Invalid("a comparison depends on rounding")
        return Value("i1", function(a.low, b.low))

    return _operator(apply)[0]


def _add(a: Value, b: Value) -> Value:
    for product, addend in ((b, a), (a, b)):
        if product.factors and product.shape == addend.shape:  # The tensor cores may do this addition.
            return dot(*product.factors, addend)
    return _arithmetic(operator.add)(a, b)


def _divide(a: Value, b: Value) -> Value:
    if not a.is_float or ((b.low <= 0) & (b.high >= 0)).any():
        raise Invalid("a division of integers, or by zero")
    return _arithmetic(operator.truediv)(a, b).widened(DIVISION_ERROR)


class Value:
    """Elements between `low` and `high`, which are float64 for floats, and one array for integers."""

    def __init__(self, dtype: str, low: Numbers, high: Numbers = None) -> None:
        self.dtype, self.is_float = dtype, dtype in FLOATS
        self.low = np.asarray(low).astype(np.float64 if self.is_float else TYPES[dtype], copy=False)
        self.is_exact = high is None or np.array_equal(self.low, high, equal_nan=self.is_float)
        self.high = self.low if self.is_exact else np.asarray(high)
        self.ends = [self.low] if self.is_exact else [self.low, self.high]
        self.shape: tuple[int, ...] = self.low.shape
        self.factors: tuple[Value, Value] | None = None
        if not self.is_exact and (np.isnan(self.low) != np.isnan(self.high)).any():
            raise Invalid("NaN depends on rounding")

    def exactly(self) -> Numbers:
        if not self.is_exact:
            raise Invalid("a choice depends on rounding")
        return self.low

    def mapped(self, function: Callable[[Numbers], Numbers], dtype: str | None = None) -> Value:
        """The result of a function that moves elements, or that never falls as they grow."""
        return Value(dtype or self.dtype, *map(function, self.ends))

    def widened(self, relative: Numbers, absolute: float = 0) -> Value:
        low, high = (np.nan_to_num(abs(end) * relative, posinf=0) + absolute for end in (self.low, self.high))
        return computed(self.dtype, self.low - low, self.high + high)

    def to(self, dtype: str) -> Value:
        if dtype == "i1":
            return self != 0
        if dtype in FLOATS:
            return self.mapped(lambda end: rounded(end, dtype), dtype)
        if not self.is_float:
            return Value(dtype, self.low)
        whole, limits = self.mapped(np.trunc).exactly(), np.iinfo(TYPES[dtype])
        inside = np.where((limits.min <= whole) & (whole < limits.max), whole, 0).astype(limits.dtype)
        least, most = np.array([limits.min, limits.max], limits.dtype)
        return Value(dtype, np.select([whole < limits.min, whole >= limits.max], [least, most], inside))

    def bitcast(self, dtype: str) -> Value:
        if np.isnan(self.low).any():
            raise Invalid("NaN has no fixed bits")
        return Value(dtype, self.exactly().astype(TYPES[self.dtype]).view(TYPES[dtype]))

    def __getitem__(self, key: Any) -> Value:
        return self.mapped(lambda end: end[key.low if isinstance(key, Value) else key])

    @property
    def T(self) -> Value:
        return self.transpose(1, 0)

    def transpose(self, *order: int) -> Value:
        return self.mapped(lambda end: end.transpose(order))

    def reshape(self, *shape: Any) -> Value:
        return self.mapped(lambda end: end.reshape(tuple(map(int, shape))))

    def broadcast_to(self, shape: Any) -> Value:
        return self.mapped(lambda end: np.broadcast_to(end, shape))

    def _summed(self, add: Callable[[Numbers], Numbers], terms: int) -> Value:
        wide = self.to(summed_type(self.dtype))
        if not wide.is_float:
            return wide.mapped(add)
        error = sum_error(add(wide.finite().magnitude()), terms, wide.finite().unit())
        return Value(wide.dtype, add(wide.low) - error, add(wide.high) + error)

    def sum(self, axis: int | None = None, keepdims: bool = False) -> Value:
        terms = self.low.size if axis is None else self.shape[axis]
        return self._summed(lambda end: end.sum(axis, keepdims=keepdims), terms)

    def cumsum(self, axis: int) -> Value:
        return self._summed(lambda end: end.cumsum(axis), self.shape[axis])

    def argmax(self, axis: int) -> Value:
        return Value("index", self.exactly().argmax(axis))

    def argmin(self, axis: int) -> Value:
        return Value("index", self.exactly().argmin(axis))

    def max(self, axis: int | None = None, keepdims: bool = False) -> Value:
        return unified(self)[0].mapped(lambda end: end.max(axis, keepdims=keepdims))

    def min(self, axis: int | None = None, keepdims: bool = False) -> Value:
        return unified(self)[0].mapped(lambda end: end.min(axis, keepdims=keepdims))

    def magnitude(self) -> Numbers:
        return reduce(np.maximum, map(abs, self.ends))

    def finite(self) -> Value:
        """With zero for NaN and infinity, which decide a sum whatever its order."""
        is_finite = np.isfinite(self.low)
        if (is_finite != np.isfinite(self.high)).any():
            raise Invalid("infinity depends on rounding")
        return self if is_finite.all() else self.mapped(lambda end: np.where(is_finite, end, 0))

    def unit(self) -> float:
        """What all elements are multiples of, or 0 if they are not exact."""
        return granule(self.low) if self.is_exact else 0

    __add__, __radd__ = _operator(_add)
    __sub__, __rsub__ = _operator(_arithmetic(operator.sub))
    __mul__, __rmul__ = _operator(_arithmetic(operator.mul))
    __truediv__, __rtruediv__ = _operator(_divide)
    __floordiv__, __rfloordiv__ = _on_integers(operator.floordiv, lowest=1)
    __mod__, __rmod__ = _on_integers(operator.mod, lowest=1)
    __lshift__, __rlshift__ = _on_integers(operator.lshift, lowest=0)
    __rshift__, __rrshift__ = _on_integers(operator.rshift, lowest=0)
    __and__, __rand__ = _on_integers(operator.and_)
    __or__, __ror__ = _on_integers(operator.or_)
    __xor__, __rxor__ = _on_integers(operator.xor)
    __lt__, __le__, __gt__, __ge__ = map(_comparison, (operator.lt, operator.le, operator.gt, operator.ge))
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __hash__ = object.__hash__

    def __matmul__(self, other: Value) -> Value:
        product = dot(self, other)
        product.factors = self, other
        return product

    def __neg__(self) -> Value:
        return Value(self.dtype, *(-end for end in reversed(self.ends)))

    def __abs__(self) -> Value:
        if self.is_exact:
            return Value(self.dtype, abs(self.low))
        return Value(self.dtype, np.maximum(np.maximum(self.low, -self.high), 0), self.magnitude())

    def __invert__(self) -> Value:
        return self.mapped(operator.invert)

    def __bool__(self) -> bool:
        if self.shape:
            raise Invalid("a branch on a tile")
        return bool(self.exactly())

    def __index__(self) -> int:
        if self.shape or self.is_float or self.dtype == "i1":
            raise Invalid("an offset or a bound is not an integer scalar")
        return int(self.low)


def computed(dtype: str, low: Numbers, high: Numbers) -> Value:
    """The result of arithmetic, which may be rounded or go on unrounded into the next op."""
    return Value(dtype, np.minimum(low, rounded(low, dtype)), np.maximum(high, rounded(high, dtype)))


def as_value(item: Any, dtype: str | None = None) -> Value:
    if isinstance(item, Value):
        return item.to(dtype) if dtype and dtype != item.dtype else item
    dtype = dtype or {bool: "i1", int: "index", float: "f32"}[type(item)]
    value = Value(dtype, rounded(item, dtype) if dtype in FLOATS else item)
    if value.low != np.asarray(item):
        raise Invalid(f"{item} is not a value of {dtype}")
    return value


def unified(*items: Any) -> list[Value]:
    """Operands in one type. Programs are drawn with every conversion written out, but for i32 and index."""
    types = {item.dtype for item in items if isinstance(item, Value)} or {as_value(items[0]).dtype}
    if len(types) > 1 and types != {"i32", "index"}:
        raise Invalid(f"{' meets '.join(sorted(types))}")
    dtype = max(types)
    return [as_value(item, "f32" if dtype in FP8 else dtype) for item in items]


def dot(a: Value, b: Value, acc: Value | None = None) -> Value:
    if min(len(a.shape), len(b.shape)) < 2 or a.dtype != b.dtype:
        raise Invalid("a dot takes two matrices of one type")
    acc = as_value(0 if acc is None else acc, "f32" if a.is_float else "i32")
    if not a.is_float:
        return Value("i32", (a.low.astype(float) @ b.low).astype(np.int64) + acc.low)
    special = np.zeros(())
    if a.finite() is not a or b.finite() is not b:
        special = np.einsum("...ik,...kj", a.exactly(), b.exactly())  # BLAS may skip a zero.
        special, a, b = np.where(np.isfinite(special), 0, special), a.finite(), b.finite()
    unit, magnitude = min(a.unit() * b.unit(), acc.finite().unit()), a.magnitude() @ b.magnitude()
    bits = FP8_SUM_BITS if a.dtype in FP8 else SUM_BITS
    error = sum_error(magnitude + acc.finite().magnitude(), a.shape[-1], unit, bits)
    if not (a.is_exact and b.is_exact):
        error = error + ((a.high - a.low) @ b.magnitude() + a.magnitude() @ (b.high - b.low)) / 2
    middle = (a.low + a.high) @ (b.low + b.high) / 4 + special
    return Value("f32", acc.low + middle - error, acc.high + middle + error)
