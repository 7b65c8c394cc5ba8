"""Logic, shifts and bit fields (PTX ISA 9.7.8, and parts of 9.7.1 and 9.7.9)."""

import numpy as np

from ..decoder import Decoder, instruction
from ..grid import Run
from ..values import B32, U32, UNSIGNED, Array
from .pure import compute, from_all, simple

_BITS = "b16 b32 b64"
_LOGIC = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
_REVERSED_BYTE = np.array([int(f"{byte:08b}"[::-1], 2) for byte in range(256)], np.uint8)
_NIBBLES = np.arange(0, 16, 4, dtype=np.uint32)


@instruction(*_LOGIC)
def logic(d: Decoder) -> Run:
    type = d.type(f"pred {_BITS}")
    return simple(d, _LOGIC[d.name], type, type, type, spread=from_all)


@instruction("not")
def invert(d: Decoder) -> Run:
    type = d.type(f"pred {_BITS}")
    return simple(d, np.invert, type, type)


@instruction("cnot")
def logical_not(d: Decoder) -> Run:
    type = d.type(_BITS)
    return simple(d, lambda a: (a == 0).astype(type.dtype), type, type)


@instruction("lop3")
def lookup(d: Decoder) -> Run:
    type = d.type("b32")
    dest, *sources, last = d.operands(5)
    table = d.immediate(last, range(-128, 256))

    def function(a: Array, b: Array, c: Array) -> Array:
        result = np.zeros_like(a)
        for row in range(8):
            if table >> row & 1:
                result |= (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
        return result

    return compute(function, d.dest(dest, type), [(d.source(s, type), type) for s in sources], from_all)


@instruction("shl", "shr")
def shift(d: Decoder) -> Run:
    type = d.type(_BITS if d.name == "shl" else f"{_BITS} u16 u32 u64 s16 s32 s64")
    # NumPy, like PTX, shifts every bit out when the count reaches the width.
    function = np.left_shift if d.name == "shl" else np.right_shift
    if type.dtype in (UNSIGNED[4], UNSIGNED[8]):
        return simple(d, function, type, type, U32)
    return simple(d, lambda a, n: function(a, np.minimum(n, type.bits).astype(type.dtype)), type, type, U32)


@instruction("shf")
def funnel_shift(d: Decoder) -> Run:
    left, clamp, type = d.choice("l", "r") == "l", d.choice("clamp", "wrap") == "clamp", d.type("b32")

    def function(low: Array, high: Array, count: Array) -> Array:
        count = np.minimum(count, 32) if clamp else count & 31
        return high << count | low >> 32 - count if left else high << 32 - count | low >> count

    return simple(d, function, type, type, type, U32, spread=from_all)


def _ones(count: Array, dtype: np.dtype) -> Array:
    return ~(~np.zeros(1, dtype) << count.astype(dtype))


@instruction("bfe")
def extract(d: Decoder) -> Run:
    type = d.type("u32 u64 s32 s64")

    def function(a: Array, position: Array, length: Array) -> Array:
        position, length = (position & 0xFF).astype(type.dtype), (length & 0xFF).astype(type.dtype)
        mask = _ones(length, type.dtype)
        field = a >> position & mask
        if type.kind == "u":
            return field
        return np.where((length > 0) & (a >> position + length - 1 & 1 == 1), field | ~mask, field)

    return simple(d, function, type, type, U32, U32)


@instruction("bfi")
def insert(d: Decoder) -> Run:
    type = d.type("b32 b64")

    def function(field: Array, into: Array, position: Array, length: Array) -> Array:
        mask = _ones(length & 0xFF, type.dtype) << (position & 0xFF)
        return into & ~mask | field << (position & 0xFF) & mask

    return simple(d, function, type, type, type, U32, U32, spread=lambda poison, _: poison[0] & poison[1])


@instruction("bmsk")
def bit_mask(d: Decoder) -> Run:
    limit, type = 31 if d.choice("clamp", "wrap") == "wrap" else 0xFFFFFFFF, d.type("b32")
    return simple(d, lambda start, width: _ones(width & limit, type.dtype) << (start & limit), type, U32, U32)


@instruction("szext")
def extend(d: Decoder) -> Run:
    clamp, type = d.choice("clamp", "wrap") == "clamp", d.type("u32 s32")

    def function(a: Array, width: Array) -> Array:
        width = np.minimum(width, 32) if clamp else width & 31
        unused = (32 - width).astype(type.dtype)
        return a << unused >> unused

    return simple(d, function, type, type, U32)


@instruction("prmt")
def permute(d: Decoder) -> Run:
    def function(low: Array, high: Array, selector: Array) -> Array:
        pool = low.astype(np.uint64) | high.astype(np.uint64) << 32
        nibbles = selector[:, None] >> _NIBBLES
        picked = (pool[:, None] >> (nibbles & 7) * 8).astype(np.int8)
        return np.where(nibbles & 8, picked >> 7, picked).ravel()

    return simple(d, function, d.type("b32"), B32, B32, B32, spread=lambda poison, _: poison[0] & poison[1])


def _bit_length(a: Array) -> Array:
    for step in (1, 2, 4, 8, 16, 32):
        a = a | a >> step
    return np.bitwise_count(a).astype(np.uint32)


@instruction("popc")
def population(d: Decoder) -> Run:
    return simple(d, lambda a: np.bitwise_count(a).astype(np.uint32), U32, d.type("b32 b64"))


@instruction("clz")
def leading_zeros(d: Decoder) -> Run:
    type = d.type("b32 b64")
    return simple(d, lambda a: type.bits - _bit_length(a), U32, type)


@instruction("bfind")
def find_bit(d: Decoder) -> Run:
    as_shift, type = d.flag("shiftamt"), d.type("u32 u64 s32 s64")

    def function(a: Array) -> Array:
        length = _bit_length(np.where(a < 0, ~a, a))
        return np.where(length > 0, type.bits - length, length - 1) if as_shift else length - 1

    return simple(d, function, U32, type)


@instruction("brev")
def reverse(d: Decoder) -> Run:
    type = d.type("b32 b64")
    return simple(d, lambda a: _REVERSED_BYTE[a.byteswap().view(np.uint8)], type, type)
