"""Integer arithmetic (PTX ISA 9.7.1). Opcodes that floats share are sent on to `floating`."""

import numpy as np

from ..decoder import Decoder, instruction
from ..grid import Run
from ..values import S32, TYPES, U32, Array, Type
from . import floating
from .pure import Function, simple

INTEGERS = "u16 u32 u64 s16 s32 s64"
_INT32 = np.iinfo(np.int32)


def _wide(type: Type) -> Type:
    return TYPES[f"{type.kind}{2 * type.bits}"]


def _high_product(type: Type) -> Function:
    exact = object if type.bits == 64 else _wide(type).dtype
    return lambda a, b: (a.astype(exact) * b.astype(exact) >> type.bits).astype(type.dtype)


def _product(d: Decoder, type: Type) -> tuple[Function, Type]:
    mode = d.choice("lo", "hi", "wide") if type.bits < 64 else d.choice("lo", "hi")
    if mode == "wide":
        wide = _wide(type)
        return lambda a, b: np.multiply(a, b, dtype=wide.dtype), wide
    return np.multiply if mode == "lo" else _high_product(type), type


def _quotient(a: Array, b: Array) -> Array:
    """Rounded towards zero. The hardware gives all ones for a zero divisor."""
    return np.where(b == 0, ~b, (a - np.fmod(a, b)) // b)


def _remainder(a: Array, b: Array) -> Array:
    return np.where(b == 0, ~b, np.fmod(a, b))


_BINARY: dict[str, Function] = {
    "add": np.add,
    "sub": np.subtract,
    "min": np.minimum,
    "max": np.maximum,
    "div": _quotient,
    "rem": _remainder,
}


@instruction(*_BINARY, "mul", "mad", "abs", "neg")
def arithmetic(d: Decoder) -> Run:
    if d.name != "rem" and any(TYPES[word].kind == "f" for word in d.modifiers if word in TYPES):
        return floating.arithmetic(d)
    type = d.type(f"{INTEGERS} u16x2 s16x2" if d.name in ("add", "min", "max") else INTEGERS)
    if d.name in ("abs", "neg"):
        return simple(d, np.abs if d.name == "abs" else np.negative, type, type)
    if d.name in ("mul", "mad"):
        product, result = _product(d, type)
        if d.name == "mul":
            return simple(d, product, result, type, type)
        return simple(d, lambda a, b, c: product(a, b) + c, result, type, type, result)
    function = _BINARY[d.name]
    if d.name in ("add", "sub") and type is S32 and d.flag("sat"):
        return simple(d, lambda a, b: saturate(function(a, b, dtype=np.int64)), type, type, type)
    if d.name in ("min", "max") and d.flag("relu"):
        return simple(d, lambda a, b: np.maximum(function(a, b), 0), type, type, type)
    return simple(d, function, type, type, type)


def saturate(values: Array) -> Array:
    return np.clip(values, _INT32.min, _INT32.max).astype(np.int32)


@instruction("mul24.lo", "mad24.lo")
def product24(d: Decoder) -> Run:
    type = d.type("u32 s32")
    types = [type] * (2 if d.name == "mul24.lo" else 3)
    return simple(d, lambda a, b, c=0: (a << 8 >> 8) * (b << 8 >> 8) + c, type, *types)


@instruction("sad")
def absolute_difference(d: Decoder) -> Run:
    type = d.type(INTEGERS)
    return simple(d, lambda a, b, c: np.maximum(a, b) - np.minimum(a, b) + c, type, type, type, type)


@instruction("dp4a")
def dot_product(d: Decoder) -> Run:
    left, right = (TYPES[f"{d.type('u32 s32').kind}8"].dtype for _ in range(2))

    def function(a: Array, b: Array, c: Array) -> Array:
        products = a.view(left).astype(np.int32) * b.view(right)
        return c + products.reshape(-1, 4).sum(1).astype(np.int32)

    return simple(d, function, S32, U32, U32, S32)
