"""PyTorch's element types and conversions, on the single elements that the body of a linalg op sees."""

from collections.abc import Sequence

import torch
from mlir import ir

from mlsysc.passes.kit import V, constant, convert, index_type, int_type
from mlsysc.torch.aten.table import Declined

TYPE_NAMES = {
    torch.float64: "f64",
    torch.float32: "f32",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float8_e4m3fn: "f8E4M3FN",
    torch.float8_e5m2: "f8E5M2",
    torch.bool: "i1",
    torch.uint8: "i8",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
}
_EXACT_IN_F64 = ("absf", "sqrt", "rsqrt", "floor", "ceil", "trunc", "roundeven", "copysign", "fma")


def type_of(dtype: torch.dtype) -> ir.Type:
    if dtype not in TYPE_NAMES:
        raise Declined(f"kernels have no type for {dtype}")
    return ir.Type.parse(TYPE_NAMES[dtype])


def widened(dtype: torch.dtype) -> torch.dtype:
    """The type that arithmetic on `dtype` is done in. It holds every value, and its integers are signed."""
    if dtype.itemsize >= 4:
        return dtype
    return torch.float32 if dtype.is_floating_point else torch.int32


def is_float(value: V) -> bool:
    return isinstance(value.type, ir.FloatType)


def literal(number: float, dtype: torch.dtype) -> V:
    """A Python number as an element. An integer that does not fit wraps around."""
    if isinstance(number, complex):
        raise Declined("kernels have no complex numbers")
    if dtype == torch.bool:
        number = bool(number)
    elif not dtype.is_floating_point:
        half = 1 << (8 * dtype.itemsize - 1)
        number = (int(number) + half) % (2 * half) - half
    return constant(number, type_of(dtype))


def cast(value: V, source: torch.dtype, target: torch.dtype) -> V:
    """As `Tensor.to` converts."""
    if source == target:
        return value
    if source == torch.uint8:
        value = apply("arith.extui", value, type=int_type())
    if target == torch.bool:
        return convert(value, type_of(widened(source))).differs(0)
    if target.is_floating_point and target.itemsize < 4:
        value = convert(value, type_of(torch.float32))
    elif source.is_floating_point and not target.is_floating_point:
        value = convert(convert(value, type_of(widened(source))), type_of(widened(target)))
    return convert(value, type_of(target))


def as_index(value: V) -> V:
    return convert(value, index_type())


def apply(name: str, *operands: V, type: ir.Type | None = None) -> V:
    """The op of this name. Its result has the type of its first operand, or `type`."""
    return V(ir.Operation.create(name, [type or operands[0].type], list(operands)).result)


def math(name: str, *operands: V) -> V:
    """An op of the `math` dialect."""
    if str(operands[0].type) == "f64" and name not in _EXACT_IN_F64:
        raise Declined(f"kernels compute {name} in float32 only")
    return apply(f"math.{name}", *operands)


def like(value: V, number: float) -> V:
    """A constant of the type of `value`."""
    return constant(number, value.type)


def all_of(conditions: Sequence[V]) -> V:
    result = conditions[0] if conditions else constant(1, int_type(1))
    for condition in conditions[1:]:
        result = result & condition
    return result
