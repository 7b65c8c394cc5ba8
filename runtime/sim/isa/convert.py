"""Conversions between number formats (PTX ISA 9.7.9.21)."""

from typing import Any

import ml_dtypes
import numpy as np

from ..decoder import Decoder, instruction
from ..grid import Run
from ..values import F32, TYPES, Array, Type
from .pure import Function, compute, from_all
from .rounding import FLOAT32, FLOAT64, MODES, clamp, flush, round_to

_INTEGERS = "u8 u16 u32 u64 s8 s16 s32 s64"
_FORMATS = f"{_INTEGERS} f16 bf16 f32 f64 f16x2 bf16x2 e4m3x2 e5m2x2"
_TO_INTEGRAL: dict[str, Function] = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}
_TF32_DROPPED_BITS = 13


def _between_integers(d: Decoder, to: Type, source: Type) -> Function:
    if not d.flag("sat"):
        return lambda a: a.astype(to.dtype)
    limits = np.iinfo(to.dtype), np.iinfo(source.dtype)
    low, high = max(limit.min for limit in limits), min(limit.max for limit in limits)
    return lambda a: np.clip(a, low, high).astype(to.dtype)


def _to_integer(d: Decoder, to: Type, source: Type) -> Function:
    integral, limits = _TO_INTEGRAL[d.choice(*_TO_INTEGRAL)], np.iinfo(to.dtype)
    d.ignore("sat")  # It always saturates.
    from_nan = np.array(1 << to.bits - 1 if 64 in (to.bits, source.bits) else 0).astype(to.dtype)

    def function(a: Array) -> Array:
        whole = integral(a.astype(FLOAT64))
        inside = np.maximum(whole, limits.min).astype(to.dtype)
        return np.where(np.isnan(whole), from_nan, np.where(whole >= limits.max, limits.max, inside))

    return function


def _to_tf32(d: Decoder) -> Function:
    mode = d.choice("rna", "rn", "rz")
    half = 1 << _TF32_DROPPED_BITS - 1

    def function(a: Array) -> Array:
        bits = a.view(np.uint32)
        bias: Any = {"rna": half, "rz": 0, "rn": half - 1 + (bits >> _TF32_DROPPED_BITS & 1)}[mode]
        rounded = (bits + bias >> _TF32_DROPPED_BITS << _TF32_DROPPED_BITS).view(FLOAT32)
        return np.where(np.isnan(a), np.float32(np.nan), rounded)

    return function


def _to_float(d: Decoder, to: Type, source: Type) -> Function:
    mode = d.option(*MODES, *_TO_INTEGRAL)
    if mode in _TO_INTEGRAL:
        return lambda a: _TO_INTEGRAL[mode](a.astype(FLOAT64)).astype(to.dtype)
    if source.kind != "f" and to.dtype in (FLOAT32, FLOAT64) and mode == "rn":
        return lambda a: a.astype(to.dtype)
    exact = FLOAT32 if source.kind == "f" and source.dtype != FLOAT64 else FLOAT64
    if d.flag("satfinite"):
        limit = float(ml_dtypes.finfo(to.dtype).max)
        return lambda a: round_to(np.clip(a.astype(exact), -limit, limit), to.dtype, mode)
    return lambda a: round_to(a.astype(exact, copy=False), to.dtype, mode)


def _interleave(high: Array, low: Array) -> Array:
    both = np.empty(2 * low.size, low.dtype)
    both[::2], both[1::2] = low, high
    return both


@instruction("cvt")
def convert(d: Decoder) -> Run:
    to, source = d.type(f"{_FORMATS} tf32"), d.type(_FORMATS)
    packs = to.name.endswith("x2") and source is F32
    if to.name.endswith("x2") != source.name.endswith("x2") and not packs:
        raise d.unsupported()
    if to.name == "tf32":
        if source is not F32:
            raise d.unsupported()
        core = _to_tf32(d)
    elif to.kind == "f":
        core = _to_float(d, to, source)
    else:
        core = _to_integer(d, to, source) if source.kind == "f" else _between_integers(d, to, source)
    ftz = d.flag("ftz")
    ceiling = {"sat": 1.0, "relu": np.inf}.get(d.option("sat", "relu")) if to.kind == "f" else None

    dest, *operands = d.operands(3 if packs else 2)
    held = d.held_type(operands[0], source) if not source.name.endswith("x2") and not packs else source
    stored = d.held_type(dest, to) if to.kind != "f" else to
    narrow = TYPES[f"b{source.bits}"].dtype

    def function(a: Array, *low: Array) -> Array:
        if low:
            a = _interleave(a, *low)
        elif held is not source:
            a = a.astype(narrow).view(source.dtype)
        result: Array = core(flush(a) if ftz and source is F32 else a)
        if ftz and to is F32:
            result = flush(result)
        if ceiling:
            result = clamp(result, ceiling)
        return result if stored is to else result.astype(stored.dtype)

    sources = [(d.source(operand, held), held) for operand in operands]
    return compute(function, d.dest(dest, stored), sources, from_all)
