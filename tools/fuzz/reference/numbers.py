"""Element types, their rounding, and how far a sum of floats may be from the true one."""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from mlsysc.errors import Error

Numbers: TypeAlias = Any
"""A NumPy array or scalar."""

FLOATS: dict[str, Any] = {
    "f8e4m3": ml_dtypes.float8_e4m3fn,
    "f8e5m2": ml_dtypes.float8_e5m2,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "f64": np.float64,
}
INTEGERS: dict[str, Any] = {
    "i1": np.bool_,
    "i8": np.int8,
    "i16": np.int16,
    "i32": np.int32,
    "i64": np.int64,
    "index": np.int32,
}
UNSIGNED: dict[str, Any] = {"u8": np.uint8, "u16": np.uint16, "u32": np.uint32, "u64": np.uint64}
TYPES = FLOATS | INTEGERS | UNSIGNED
FP8 = ("f8e4m3", "f8e5m2")

SUM_BITS = 22
"""What every f32 sum keeps, also on the tensor cores, which cut off where an addition would round."""
FP8_SUM_BITS = 12
"""What the tensor cores keep of a sum of fp8 products."""


class Invalid(Error):
    """The program has no single right result, so it cannot test the compiler."""


def size_of(dtype: str) -> int:
    return int(np.dtype(TYPES[dtype]).itemsize)


def summed_type(dtype: str) -> str:
    """Sums have at least 32 bits."""
    return (
        dtype if size_of(dtype) >= 4 else "f32" if dtype in FLOATS else "u32" if dtype in UNSIGNED else "i32"
    )


def rounded(numbers: Numbers, dtype: str) -> Numbers:
    """The nearest values of a float type, in float64. fp8 saturates."""
    if dtype in FP8:
        largest = float(ml_dtypes.finfo(FLOATS[dtype]).max)
        numbers = np.clip(numbers, -largest, largest)
    nearest = np.asarray(numbers, np.float64).astype(FLOATS[dtype]).astype(np.float64)
    if (np.isinf(nearest) != np.isinf(numbers)).any():
        raise Invalid(f"a value is too large for {dtype}")
    return nearest


def granule(numbers: Numbers) -> float:
    """The largest power of two that all these floats are multiples of."""
    fractions, exponents = np.frexp(numbers[numbers != 0])
    digits = np.ldexp(fractions, 53).astype(np.int64)
    return float(np.ldexp(digits & -digits, exponents - 53).min(initial=2.0**64))


def sum_error(magnitude: Numbers, terms: int, unit: float, bits: int = SUM_BITS) -> Numbers:
    """A bound for any order of adding. The terms are multiples of `unit`, or else that is 0."""
    return np.where(magnitude < unit * 2**bits, 0, magnitude * terms * 2.0**-bits)
