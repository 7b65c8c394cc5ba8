"""Which lane and register hold each element of a tensor-core operand (PTX ISA 9.7.14.5, 9.7.15.5.1).

In every layout here, lane `4g + t` holds pieces of row `g` (and of `g + 8`), and `t` picks the piece.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ..grid import Warp
from ..values import F32, U32, WARP_SIZE, Array, DType, Poisoned, Type, lane_flags

_TF32_MASK = 0xFFFFE000  # The tensor cores ignore an f32's other bits.


def working_dtype(accumulator: Type) -> DType:
    """Integer products are summed in float64, where they are exact and BLAS is fast."""
    return F32.dtype if accumulator.kind == "f" else np.dtype(np.float64)


@lru_cache
def _table(dtype: DType, working: DType) -> Array:
    return np.arange(1 << 8 * dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype).astype(working)


def numbers(raw: Array, type: Type, working: DType) -> Array:
    """Decode the bytes along the last axis."""
    if type.name == "tf32":
        return (raw.view(np.uint32) & _TF32_MASK).view(np.float32)
    if type.name.startswith("e2m1"):
        if type.name == "e2m1":  # Only the first half of each 16 bytes is used.
            raw = raw.reshape(len(raw), -1, 2, 8)[:, :, 0].reshape(len(raw), -1)
        raw = np.stack([raw & 0xF, raw >> 4], axis=-1).reshape(len(raw), -1)
    return _table(type.dtype, working).take(raw.view(f"u{type.size}"))


def registers(warp: Warp, slots: Sequence[int]) -> tuple[Array, Array | None, str]:
    """Words by register and lane, which of them are poisoned if any are, and why."""
    values = [warp.regs[slot] for slot in slots]
    if all(type(value) is np.ndarray for value in values):
        return np.frombuffer(b"".join(values), np.uint32).reshape(-1, WARP_SIZE), None, ""
    values = [warp.value(slot) for slot in slots]
    words = np.array([warp.get(slot, U32.dtype) for slot in slots])
    origin = next((value.origin for value in values if isinstance(value, Poisoned)), "")
    if not origin:
        return words, None, ""
    return words, np.array([lane_flags(v.lanes if isinstance(v, Poisoned) else 0) for v in values]), origin


def left_rows(words: Array) -> Array:
    """The 16 rows of A, in words. Registers alternate between the upper and lower eight."""
    return np.ascontiguousarray(words.reshape(-1, 2, 8, 4).transpose(1, 2, 0, 3)).reshape(16, -1)


def right_rows(words: Array) -> Array:
    """The 8 columns of B, in words along K."""
    return np.ascontiguousarray(words.reshape(-1, 8, 4).transpose(1, 0, 2)).reshape(8, -1)


def accumulator_matrix(values: Array, packed: bool) -> Array:
    """16 rows from a value for each register and lane. A packed register holds two neighbours."""
    if packed:
        return values.reshape(-1, 2, 8, 4, 2).transpose(1, 2, 0, 3, 4).reshape(16, -1)
    return values.reshape(-1, 2, 2, 8, 4).transpose(1, 3, 0, 4, 2).reshape(16, -1)


def accumulator_registers(matrix: Array, packed: bool) -> Array:
    """The inverse of `accumulator_matrix`, with a row for each register."""
    split = matrix.reshape(2, 8, -1, 4, 2)
    ordered = split.transpose(2, 0, 1, 3, 4) if packed else split.transpose(2, 0, 4, 1, 3)
    return np.ascontiguousarray(ordered).reshape(-1, WARP_SIZE * (1 + packed))


def accumulate(product: Array, previous: Array | None, type: Type, saturates: bool) -> Array:
    total = product if previous is None else product + previous
    if type.kind == "f":
        return total.astype(type.dtype, copy=False)
    limits = np.iinfo(np.int32)
    return (np.clip(total, limits.min, limits.max) if saturates else total).astype(np.int64).astype(np.int32)


def product_poison(
    left: Array | None, right: Array | None, previous: Array | None, shape: tuple[int, int]
) -> Array | None:
    """Poison in a row of A or a column of B reaches that row or column of the result."""
    if left is None and right is None:
        return previous
    result = np.zeros(shape, bool) if previous is None else previous.copy()
    if left is not None:
        result |= left[:, None]
    if right is not None:
        result |= right
    return result
