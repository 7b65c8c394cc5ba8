"""How the values of each element type are held and rounded. Types go by their MLIR names."""

from typing import Any

import ml_dtypes
import numpy as np
from mlir import ir

from mlsysc.errors import CompileError

FLOATS: dict[str, Any] = {
    "f64": np.float64,
    "f32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
    "f8E5M2": ml_dtypes.float8_e5m2,
    "f8E8M0FNU": ml_dtypes.float8_e8m0fnu,
}
INTEGERS: dict[str, Any] = {
    "i1": np.bool_,
    "i8": np.int8,
    "i16": np.int16,
    "i32": np.int32,
    "i64": np.int64,
    "index": np.int64,
}


def element_of(type: ir.Type) -> str:
    """The name of a scalar type, or of a shaped type's elements."""
    name = str(type.element_type if isinstance(type, ir.ShapedType) else type)
    if name not in FLOATS and name not in INTEGERS:
        raise CompileError(f"error: cannot evaluate values of type {type}")
    return name


def held_as(type: str) -> Any:
    """The NumPy type that stands for an element type."""
    return np.float64 if type in FLOATS else INTEGERS[type]


def rounded(value: Any, type: str) -> Any:
    """The nearest values of `type`. Conversions to fp8 saturate, as they do on the GPU."""
    if type not in FLOATS or type == "f64":
        return value
    if type.startswith("f8"):
        largest = float(ml_dtypes.finfo(FLOATS[type]).max)
        value = np.clip(value, -largest, largest)
    value = np.asarray(value, np.float64)
    return (value if type in ("f32", "f16") else _to_odd(value)).astype(FLOATS[type]).astype(np.float64)


def _to_odd(value: Any) -> Any:
    """ml_dtypes rounds by way of f32. That is harmless if an inexact f32 has its last bit set."""
    near = value.astype(np.float32)
    bits = near.view(np.int32) - (np.abs(near) > np.abs(value))
    return np.asarray(bits | (np.abs(near - value) > 0), np.int32).view(np.float32)


def spacing(type: str) -> float:
    """The gap between neighbouring floats, relative to their size and at its widest."""
    return float(ml_dtypes.finfo(FLOATS[type]).eps)


def unsigned(value: Any) -> Any:
    """The same bits as an unsigned integer."""
    value = np.asarray(value)
    return value.astype(f"u{value.itemsize}")


def signed(value: Any) -> Any:
    """An integer as a signed one: a true `i1` is -1."""
    value = np.asarray(value)
    return -value.astype(np.int8) if value.dtype == np.bool_ else value


def wrapped(value: Any, type: str) -> Any:
    """The low bits of an integer that `type` has room for."""
    value = np.asarray(value)
    return (value & 1 if type == "i1" and value.dtype != np.bool_ else value).astype(
        INTEGERS[type], copy=False
    )
