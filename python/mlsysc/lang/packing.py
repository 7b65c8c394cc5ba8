"""Numbers of 4 bits, which lie side by side in integers, the first in the lowest bits."""

from dataclasses import dataclass
from typing import Any

from mlsysc.lang import types
from mlsysc.lang.conversions import as_integer, as_value
from mlsysc.lang.shaping import stack
from mlsysc.lang.tracing import Mistake
from mlsysc.lang.types import SIGNED, UNSIGNED, DType, bf16, f16, f32, i8, i32, u8, u16
from mlsysc.lang.values import Value

BITS = 4
_MASK, _SIGN = 15, 8
_UNIT_STEP = {f16: (0x6400, 2**10), bf16: (0x4300, 2**7), f32: (0x4B000000, 2**23)}
"""The bits and the value of the least float whose last bit counts ones."""
_E2M1_MIDPOINTS = (0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0)


@dataclass(frozen=True, repr=False)
class PackedType:
    """A type of 4 bits. No array or tile has one: `unpack` and `pack` convert."""

    name: str
    unpacked: DType

    def __repr__(self) -> str:
        return self.name


u4, i4, f4e2m1 = PackedType("u4", u8), PackedType("i4", i8), PackedType("f4e2m1", f16)


def _check(kind: Any, tile: Value) -> None:
    if not isinstance(kind, PackedType):
        raise Mistake(f"the packed types are lang.u4, lang.i4 and lang.f4e2m1, not {kind!r}")
    if not tile.shape:
        raise Mistake(f"packed numbers lie along the last axis of a tile, and this is a {tile}")


def unpack(words: Value, kind: PackedType, dtype: Any = None) -> Value:
    """The numbers in a tile of integers, as `dtype`. The last axis grows by the count in each integer."""
    words = as_integer(words, "what is unpacked")
    _check(kind, words)
    element = kind.unpacked if dtype is None else types.dtype(dtype)
    wide = words.to(i32) if words.dtype.bits < 32 else words
    parts = [_decoded(wide >> at & _MASK, kind, element) for at in range(0, words.dtype.bits, BITS)]
    return stack(parts, -1).reshape(*words.shape[:-1], -1)


def _decoded(code: Value, kind: PackedType, element: DType) -> Value:
    if kind == f4e2m1:  # Its exponent and fraction, put in those of an f16, are 2^14 times too small.
        return (((code & _SIGN) << 12 | (code & _SIGN - 1) << 9).to(u16).bitcast(f16) * 2.0**14).to(element)
    bias = _SIGN if kind == i4 else 0
    biased = code ^ bias if bias else code
    if element not in _UNIT_STEP:
        return (biased.to(i32) - bias).to(element)
    bits, value = _UNIT_STEP[element]  # An `or` and a subtraction are much faster than a conversion.
    return (biased | bits).to(UNSIGNED[element.bits]).bitcast(element) - float(value + bias)


def pack(x: Value, kind: PackedType, dtype: Any = u8) -> Value:
    """The inverse of `unpack`. Integers keep their low bits; floats round to f4e2m1, and saturate."""
    x, element = as_value(x), types.dtype(dtype)
    _check(kind, x)
    count = element.bits // BITS
    if element.is_float or not count or x.shape[-1] % count:
        raise Mistake(
            f"cannot pack a {x} into {element}", "the last axis must fill a whole number of integers"
        )
    codes = (
        _e2m1_codes(x.to(f32))
        if kind == f4e2m1
        else as_integer(x, f"what is packed as {kind}").to(i32) & _MASK
    )
    wide = codes.to(SIGNED[max(element.bits, 32)])
    words = wide[..., ::count]
    for at in range(1, count):
        words |= wide[..., at::count] << at * BITS
    return words.to(element)


def _e2m1_codes(x: Value) -> Value:
    """A tie goes to the even code."""
    codes, size = x.bitcast(i32) >> 28 & _SIGN, abs(x)
    for below, midpoint in enumerate(_E2M1_MIDPOINTS):
        codes += size >= midpoint if below % 2 else size > midpoint
    return codes
