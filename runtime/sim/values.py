"""PTX's types, sets of lanes, and what a register can hold.

A register holds a NumPy array of 32 lanes that is never changed in place, so `mov` only shares it.
Its dtype is whatever made it; a reader takes the view that it needs. The two rare kinds of content
refuse that view, which keeps them off the path that ordinary arithmetic takes.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NoReturn

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
DType = np.dtype[Any]

WARP_SIZE = 32
ALL_LANES = (1 << WARP_SIZE) - 1
LANE = np.arange(WARP_SIZE)
POISON_BYTE = 0xFF  # Repeated, it is a NaN in every float format.
UNSIGNED: dict[int, DType] = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)} | {16: np.dtype("V16")}
SIGNED: dict[int, DType] = {size: np.dtype(f"i{size}") for size in (1, 2, 4, 8)}


@dataclass(frozen=True)
class Type:
    name: str
    kind: str  # b, u, s, f or p.
    size: int  # Bytes in a lane: twice the dtype's for a packed type such as f16x2.
    dtype: DType

    @property
    def bits(self) -> int:
        return 8 * self.size


_FLOATS = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "tf32": np.float32,
    "f64": np.float64,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
}
TYPES = {"pred": Type("pred", "p", 1, np.dtype(bool)), "b128": Type("b128", "b", 16, UNSIGNED[16])}
for _size in SIGNED:
    for _kind, _dtypes in (("b", UNSIGNED), ("u", UNSIGNED), ("s", SIGNED)):
        TYPES[f"{_kind}{8 * _size}"] = Type(f"{_kind}{8 * _size}", _kind, _size, _dtypes[_size])
for _name, _scalar in _FLOATS.items():
    TYPES[_name] = Type(_name, "f", np.dtype(_scalar).itemsize, np.dtype(_scalar))
for _name in ("f16", "bf16", "f32", "e4m3", "e5m2"):
    TYPES[f"{_name}x2"] = Type(f"{_name}x2", "f", 2 * TYPES[_name].size, TYPES[_name].dtype)
for _name in ("u16", "s16"):
    TYPES[f"{_name}x2"] = Type(f"{_name}x2", _name[0], 4, TYPES[_name].dtype)

PRED, B16, B32, B64, U32, S32, F32 = (TYPES[n] for n in ("pred", "b16", "b32", "b64", "u32", "s32", "f32"))


@lru_cache(maxsize=4096)
def lane_flags(lanes: int) -> Array:
    """A set of lanes, which is a bit mask everywhere else, as 32 booleans."""
    return (lanes >> LANE & 1).astype(bool)


@lru_cache(maxsize=4096)
def lane_indices(lanes: int) -> Array:
    return np.flatnonzero(lane_flags(lanes))


@lru_cache(maxsize=4096)
def _pack(flags: bytes) -> int:
    return sum(1 << lane for lane, flag in enumerate(flags) if flag)


def lanes_of(flags: Array) -> int:
    return _pack(flags.tobytes())


def first_lane(lanes: int) -> int:
    return (lanes & -lanes).bit_length() - 1


class PoisonedRead(Exception):
    """Sends an instruction down the path that tracks poison."""


@dataclass(frozen=True, eq=False)
class Poisoned:
    """A register whose `lanes` hold nothing but what unwritten memory happened to contain."""

    values: Array
    lanes: int
    origin: str
    dtype = None  # Equal to no type, so that every reader asks for a view.

    def view(self, dtype: DType) -> NoReturn:
        raise PoisonedRead


class Deferred(ABC):
    """A register that an asynchronous instruction writes."""

    __slots__ = ()
    dtype = None

    @abstractmethod
    def resolve(self) -> Array | Poisoned:
        """The value, or a `Violation` if the program has not waited for it."""

    def view(self, dtype: DType) -> Array:
        return self.resolve().view(dtype)


Value = Array | Poisoned | Deferred

NEVER_WRITTEN = "a register that nothing wrote"


@lru_cache
def unwritten_register(size: int) -> Poisoned:
    filler = POISON_BYTE if size > 1 else 1  # A one-byte register may be a predicate.
    return Poisoned(np.full(WARP_SIZE * size, filler, np.uint8), ALL_LANES, NEVER_WRITTEN)
