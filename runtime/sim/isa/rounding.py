"""Rounding to a float format in each of PTX's modes."""

from functools import cache

import ml_dtypes
import numpy as np

from ..values import SIGNED, Array, DType

MODES = ("rn", "rz", "rm", "rp")
FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


def _step_down(rounded: Array, exact: Array) -> Array:
    """Undo the rounding wherever it went away from zero. Float bits count up from zero."""
    beyond = np.abs(rounded.astype(exact.dtype)) > np.abs(exact)
    return (rounded.view(SIGNED[rounded.itemsize]) - beyond).view(rounded.dtype)


def _to_odd(exact: Array) -> Array:
    """A float32 whose further rounding to a narrower format equals one rounding of `exact`."""
    truncated = _step_down(exact.astype(FLOAT32), exact)
    inexact = (truncated != exact) & ~np.isnan(exact)
    return (truncated.view(np.int32) | inexact).view(FLOAT32)


def round_to(exact: Array, dtype: DType, mode: str = "rn") -> Array:
    # ml_dtypes goes from float64 by way of float32, which would round twice.
    nearest = (_to_odd(exact) if exact.dtype == FLOAT64 and dtype.itemsize < 4 else exact).astype(dtype)
    if mode in ("rn", ""):
        return nearest
    truncated = _step_down(nearest, exact)
    if mode == "rz":
        return truncated
    outwards = (exact > 0 if mode == "rp" else exact < 0) & (truncated.astype(exact.dtype) != exact)
    return (truncated.view(SIGNED[dtype.itemsize]) + outwards).view(dtype)


def sticky_sum(a: Array, b: Array) -> Array:
    """The float64 sum rounded to odd, so that rounding it again to fewer bits is exact."""
    total = a + b
    part = total - a
    error = (a - (total - part)) + (b - part)
    if not error.any():
        return total
    inexact = (error != 0) & np.isfinite(total)
    too_far = inexact & (np.signbit(error) != np.signbit(total))
    return (total.view(np.int64) - too_far | inexact).view(FLOAT64)


@cache
def _smallest_normal(dtype: DType) -> Array:
    return np.array(ml_dtypes.finfo(dtype).smallest_normal)


def flush(values: Array) -> Array:
    """Replace subnormals with zero of the same sign."""
    tiny = np.abs(values) < _smallest_normal(values.dtype)
    return np.where(tiny, values * values.dtype.type(0), values) if 1 in tiny.tobytes() else values


def clamp(values: Array, high: float) -> Array:
    """`.relu` and `.sat`. The first keeps a NaN, and the second makes it zero."""
    zero = values.dtype.type(0)
    if high == np.inf:
        return np.where(values <= zero, zero, values)
    return np.where(values > zero, np.minimum(values, values.dtype.type(high)), zero)
