"""Element types, and the types of a kernel's array arguments."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from mlir import ir

from mlsysc.lang.tracing import Mistake

MAX_EXTENT = 2**31 - 1


@dataclass(frozen=True, repr=False)
class DType:
    """An element type. `name` is the manifest's, and `alias` is NumPy's and PyTorch's."""

    name: str
    bits: int
    alias: str

    @property
    def is_float(self) -> bool:
        return not self.name.startswith(("i", "u"))

    @property
    def is_unsigned(self) -> bool:
        return self.name.startswith("u")

    @property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest value of an integer type."""
        low = 0 if self.is_unsigned or self.bits == 1 else -(1 << self.bits - 1)
        return low, low + (1 << self.bits) - 1

    def __repr__(self) -> str:
        return self.name


f64 = DType("f64", 64, "float64")
f32 = DType("f32", 32, "float32")
f16 = DType("f16", 16, "float16")
bf16 = DType("bf16", 16, "bfloat16")
f8e4m3 = DType("f8E4M3FN", 8, "float8_e4m3fn")
f8e5m2 = DType("f8E5M2", 8, "float8_e5m2")
i1 = DType("i1", 1, "bool")
i8 = DType("i8", 8, "int8")
i16 = DType("i16", 16, "int16")
i32 = DType("i32", 32, "int32")
i64 = DType("i64", 64, "int64")
u8 = DType("u8", 8, "uint8")
u16 = DType("u16", 16, "uint16")
u32 = DType("u32", 32, "uint32")
u64 = DType("u64", 64, "uint64")
index = DType("index", 32, "index")
_ALL = (f64, f32, f16, bf16, f8e4m3, f8e5m2, i1, i8, i16, i32, i64, u8, u16, u32, u64, index)
SIGNED = {8: i8, 16: i16, 32: i32, 64: i64}
UNSIGNED = {8: u8, 16: u16, 32: u32, 64: u64}


def dtype(like: Any) -> DType:
    """The element type for a name such as "bf16", or for a type of NumPy or PyTorch."""
    name = getattr(like, "__name__", str(like)).removeprefix("torch.")
    for type in _ALL:
        if name in (type.name, type.alias):
            return type
    raise Mistake(f"{like!r} is not an element type", f"the types are {', '.join(map(str, _ALL))}")


def type_of(element: DType, shape: Sequence[int] = ()) -> ir.Type:
    """The MLIR type of a scalar or a tile. There, ops have a sign and integers do not."""
    scalar = ir.Type.parse(f"i{element.bits}" if element.is_unsigned else element.name)
    return ir.RankedTensorType.get(list(shape), scalar) if shape else scalar


def promoted(left: DType, right: DType) -> DType:
    """The type in which two are combined. Two 16-bit or 8-bit float types meet in f32."""
    if left != right and left.is_float and right.is_float and left.bits == right.bits:
        return f32
    if left.is_unsigned != right.is_unsigned and not (left.is_float or right.is_float or i1 in (left, right)):
        signed, unsigned = (right, left) if left.is_unsigned else (left, right)
        if unsigned == u64:
            raise Mistake(f"no integer type holds both {left} and {right}", "convert one with .to(...)")
        return signed if signed.bits > unsigned.bits else SIGNED[2 * unsigned.bits]
    return max(left, right, key=lambda type: (type.is_float, type.bits, type == index))


@dataclass(frozen=True)
class ArrayType:
    """The type of an array argument. Make one with `array`."""

    dtype: DType
    shape: tuple[int | str | None, ...]


def array(element: Any, *shape: int | str | None) -> ArrayType:
    """An array argument's type. A size is a number, None for any, or a name that sizes must agree under."""
    for size in shape:
        if not (
            size is None or isinstance(size, str) or (isinstance(size, Integral) and 0 <= size <= MAX_EXTENT)
        ):
            raise Mistake(f"a size is a name, None or a whole number up to {MAX_EXTENT}, not {size!r}")
    return ArrayType(
        dtype(element), tuple(int(size) if isinstance(size, Integral) else size for size in shape)
    )
