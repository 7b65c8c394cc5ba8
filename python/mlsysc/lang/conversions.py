"""How Python numbers become values, and how values change their type. docs/lang.md states the rules."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np

from mlsysc.lang import spans
from mlsysc.lang.tracing import Mistake, current, here
from mlsysc.lang.types import (
    DType,
    bf16,
    f8e4m3,
    f8e5m2,
    f16,
    f32,
    f64,
    i1,
    i32,
    i64,
    index,
    promoted,
    type_of,
)
from mlsysc.lang.values import Value, elementwise
from mlsysc.passes import kit

_LARGEST_FP8 = {f8e4m3: 448.0, f8e5m2: 57344.0}
_WHOLE_NUMBERS = {f16: 2**11, bf16: 2**8, f32: 2**24}
"""Up to where a type holds every integer."""
_F16_RANGE = 2.0**-24, 65504.0


def is_number(item: Any) -> bool:
    """Whether `item` is known at compile time, and can become a value."""
    return isinstance(item, Real | np.bool_)


def default_type(item: Any) -> DType:
    """The type of a value, or the one that a Python number has when nothing else decides."""
    if isinstance(item, Value):
        return item.dtype
    if not is_number(item):
        raise Mistake(
            f"expected a number, a scalar or a tile, not {item!r}",
            "pass a table as an argument and load it; lang.arange and lang.stack build small ones",
        )
    if isinstance(item, bool | np.bool_):
        return i1
    if isinstance(item, Integral):
        return index if spans.within((int(item), int(item)), index.limits) else i64
    return f32


def as_value(item: Any, element: DType | None = None) -> Value:
    """A value or a Python number as a value, of type `element` if one is given."""
    own = default_type(item)
    element = element or own
    if isinstance(item, Value):
        return converted(item, element)
    if element.is_float:
        largest = _LARGEST_FP8.get(element, math.inf)
        with here():
            return Value(kit.constant(min(max(float(item), -largest), largest), type_of(element)))
    low, high = element.limits
    if not (math.isfinite(item) and item == int(item) and low <= int(item) <= high):
        raise Mistake(
            f"{item} does not fit in {element}",
            f"{element} holds the whole numbers from {low} to {high}; convert with .to(...) first",
        )
    number = int(item)
    wraps = element.is_unsigned and number >> element.bits - 1
    with here():
        ssa = kit.constant(number - (1 << element.bits) if wraps else number, type_of(element))
    return Value(ssa, dtype=element, span=(number, number))


def converted(value: Value, element: DType) -> Value:
    """`value.to(element)`."""
    source = value.dtype
    if source == element:
        return value
    if element == i1:
        return value != 0  # type: ignore[no-any-return]
    if element == f64 and value.precise is not None:
        return value.precise
    if source.is_float and element.is_unsigned:
        return elementwise("arith.fptoui", [value], element)
    if source.is_unsigned and element.is_float:
        return elementwise("arith.uitofp", [value], element)
    is_rounded = element == bf16 and not source.is_float and source.bits >= 32 and not _holds(bf16, value)
    if is_rounded and _holds(f32, value):
        return converted(converted(value, f32), element)  # Exact so far, and faster than the general way.
    span = None if source.is_float or not spans.within(value.span, element.limits) else value.span
    if source.is_unsigned and source.bits < element.bits:
        wide = elementwise("arith.extui", [value], i32 if element == index else element, span)
        return converted(wide, element)
    with here():
        ssa = kit.convert(value.ssa, type_of(element))
    return Value(ssa, value.shape, value.axes, dtype=element, span=span)


def reinterpreted(value: Value, element: DType) -> Value:
    """`value.bitcast(element)`."""
    if value.dtype.bits != element.bits:
        raise Mistake(
            f"cannot bitcast {value} to {element}: they have {value.dtype.bits} and {element.bits} bits",
            ".to(...) converts the values, and lang.unpack splits integers",
        )
    if not value.dtype.is_float and not element.is_float:
        return converted(value, element)
    source = converted(value, i32) if value.dtype == index else value
    return converted(elementwise("arith.bitcast", [source], i32 if element == index else element), element)


def common_type(*items: Any) -> DType:
    """The type that holds all items. A Python number takes that of the values beside it, if it can."""
    kinds = [item.dtype for item in items if isinstance(item, Value)] or list(map(default_type, items))
    element = next((kind for kind in kinds if kind.is_float), kinds[0])
    for kind in kinds:
        element = promoted(element, kind)
    if not element.is_float and any(default_type(item).is_float for item in items):
        return f32
    return i32 if element == i1 and any(default_type(item) != i1 for item in items) else element


def result_type(*items: Any, as_float: bool = False) -> DType:
    """The type of arithmetic on the items, which rules out fp8."""
    element = common_type(*items)
    return f32 if (element.bits == 8 if element.is_float else as_float) else element


def unified(*items: Any, as_float: bool = False) -> list[Value]:
    """Operands in one type: their `result_type`, or f32 if one would lose its value in 16 bits."""
    element = result_type(*items, as_float=as_float)
    if element in (f16, bf16) and not all(_holds(element, item) for item in items):
        element = f32
    return [as_value(item, element) for item in items]


def _holds(element: DType, item: Any) -> bool:
    """Whether an integer is exact in a float type, or a float at least neither vanishes nor overflows."""
    if not default_type(item).is_float:
        span = item.span if isinstance(item, Value) else (int(item), int(item))
        return spans.within(span, (-_WHOLE_NUMBERS[element], _WHOLE_NUMBERS[element]))
    if isinstance(item, Value) or element != f16 or item == 0 or not math.isfinite(item):
        return True
    return bool(_F16_RANGE[0] <= abs(item) <= _F16_RANGE[1])


def loses_precision(*items: Any) -> bool:
    """Whether the items are Python numbers, or choices between such, that f32 does not hold exactly."""
    if any(isinstance(item, Value) and item.precise is None for item in items) or common_type(*items) != f32:
        return False
    with np.errstate(over="ignore"):
        return any(isinstance(item, Value) or abs(float(np.float32(item)) - item) > 0 for item in items)


def as_integer(item: Any, what: str) -> Value:
    """An integer or a tile of them. `what` names it in an error."""
    if default_type(item) == i1:
        raise Mistake(f"{what} must be an integer, not {item!r}", "a mask chooses by lang.where or mask=")
    if default_type(item).is_float:
        raise Mistake(
            f"{what} must be an integer, not {item!r}", "// divides integers, and .to(lang.index) converts"
        )
    return as_value(item)


def as_index(item: Any, what: str = "an index", is_limit: bool = False) -> Value:
    """Integers as indices. One that 32 bits do not hold is outside every array; a limit saturates."""
    value, (low, high) = as_integer(item, what), index.limits
    if value.shape and value.dtype == i32:
        return value
    if not current().in_grid:
        return converted(as_value(item, value.dtype if isinstance(item, Value) else index), index)
    narrow = converted(value, index)
    if value.span[1] > high:
        narrow = elementwise("arith.select", [value > high, as_value(high if is_limit else low), narrow])
    if value.span[0] < low:
        narrow = elementwise("arith.select", [value < low, as_value(low), narrow])
    return narrow


def scalar_index(item: Any, what: str, is_limit: bool = False) -> Value:
    """Like `as_index`, for a scalar."""
    value = as_index(item, what, is_limit)
    if value.shape:
        raise Mistake(f"{what} must be a scalar, not {value}", "array[rows, columns] takes tiles of indices")
    return value
