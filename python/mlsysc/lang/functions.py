"""Functions that make tiles, and elementwise mathematics."""

from collections.abc import Callable, Sequence
from typing import Any

from mlir import ir

from mlsysc.lang import types
from mlsysc.lang.shapes import tile_shape
from mlsysc.lang.tracing import Mistake, emit, integer_attribute
from mlsysc.lang.types import f32, i1, index, type_of
from mlsysc.lang.values import Value, as_value, elementwise, extreme, unified


def full(shape: Sequence[int] | int, value: Any, dtype: Any = None) -> Value:
    """A tile of one value, or a scalar if `shape` is `()`."""
    return as_value(value, None if dtype is None else types.dtype(dtype)).broadcast_to(tile_shape(shape))


def zeros(shape: Sequence[int] | int, dtype: Any = f32) -> Value:
    """A tile of zeros."""
    return full(shape, 0, dtype)


def arange(size: int) -> Value:
    """The indices 0, 1, ..., size - 1."""
    op = emit("tile.iota", [], [type_of(index, tile_shape([size]))], {"axis": integer_attribute(0)})
    return Value(op.result, natural=True)


def where(condition: Any, when_true: Any, when_false: Any) -> Any:
    """For each element, one of two values."""
    if isinstance(condition, bool):
        return when_true if condition else when_false
    return elementwise("arith.select", [as_value(condition, i1), *unified(when_true, when_false)])


def _are_numbers(*items: Any) -> bool:
    return not any(isinstance(item, Value) for item in items)


def maximum(left: Any, right: Any, skip_nan: bool = False) -> Any:
    """The larger of two. NaN wins, unless it is skipped."""
    return max(left, right) if _are_numbers(left, right) else extreme("max", left, right, skip_nan)


def minimum(left: Any, right: Any, skip_nan: bool = False) -> Any:
    """The smaller of two. NaN wins, unless it is skipped."""
    return min(left, right) if _are_numbers(left, right) else extreme("min", left, right, skip_nan)


def cdiv(size: Any, step: Any) -> Any:
    """`size / step`, rounded up."""
    if _are_numbers(size, step):
        return -(-size // step)
    a, b = unified(size, step)
    if a.dtype.is_float:
        raise Mistake(f"cdiv takes integers, not {a} and {b}")
    natural = a.natural and b.natural
    result = elementwise("arith.ceildivui" if natural else "arith.ceildivsi", [a, b])
    result.natural = natural
    return result


def fma(a: Any, b: Any, c: Any) -> Value:
    """`a * b + c`, rounded once."""
    return elementwise("math.fma", unified(a, b, c, as_float=True))


def dequantize(values: Value, scales: Value) -> Value:
    """Block-scaled fp8, or pairs of fp4 in i8, as bf16. docs/targets.md has the formats."""
    if not all(isinstance(x, Value) for x in (values, scales)) or len(values.shape) != 2 or not scales.shape:
        raise Mistake(f"dequantize takes a matrix and a tile of scales, not {values!r} and {scales!r}")
    rows, columns = values.shape
    result = ir.RankedTensorType.get([rows, columns * (1 if values.dtype.is_float else 2)], ir.BF16Type.get())
    return Value(emit("tile.dequantize", [x.spread(x.shape) for x in (values, scales)], [result]).result)


def _approximation(wanted: bool) -> dict[str, Any]:
    return {"fastmath": ir.Attribute.parse("#arith.fastmath<afn>")} if wanted else {}


def tanh(x: Any, approximate: bool = False) -> Value:
    """The hyperbolic tangent. The approximation is one instruction, and good to about 11 bits."""
    return elementwise("math.tanh", unified(x, as_float=True), **_approximation(approximate))


def divide(a: Any, b: Any, approximate: bool = False) -> Value:
    """`a / b`. The approximation multiplies by a reciprocal, which is zero for the very largest `b`."""
    return elementwise("arith.divf", unified(a, b, as_float=True), **_approximation(approximate))


def _math(name: str, doc: str) -> Callable[[Any], Value]:
    def apply(x: Any) -> Value:
        return elementwise(f"math.{name}", unified(x, as_float=True))

    apply.__name__, apply.__doc__ = name, doc
    return apply


exp = _math("exp", "e to the power of each element.")
exp2 = _math("exp2", "2 to the power of each element: one instruction, where `exp` takes two.")
log = _math("log", "The natural logarithm.")
log2 = _math("log2", "The logarithm to base 2.")
sqrt = _math("sqrt", "The square root.")
rsqrt = _math("rsqrt", "The reciprocal of the square root.")
erf = _math("erf", "The error function.")
sin = _math("sin", "The sine.")
cos = _math("cos", "The cosine.")
floor = _math("floor", "Each element rounded down.")
ceil = _math("ceil", "Each element rounded up.")
