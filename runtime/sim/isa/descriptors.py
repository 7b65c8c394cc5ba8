"""Matrices in shared memory, as a descriptor lays them out (PTX ISA 9.7.15.5.1.2)."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ..memory import Region
from ..values import Array, DType, Type
from . import fragments
from .boxes import CHUNK, swizzle

K_BYTES = 32  # What one instruction takes of each row.
_HOPPER_SWIZZLES = (0, 128, 64, 32)
_FIELD = (1 << 14) - 1


@dataclass(frozen=True, eq=False)
class Tile:
    """`rows` along M or N by 32 bytes along K."""

    chunks: Array  # Offsets by (row, half of K), or if MN-major by (k, group of rows).
    low: int
    high: int
    swizzle: int | None  # None where the data is copied as it lies.
    mn_major: bool

    def rows(self, start: int, stop: int, type: Type) -> Array:
        per_chunk = CHUNK // type.size
        return (
            self.chunks[:, start // per_chunk : stop // per_chunk]
            if self.mn_major
            else self.chunks[start:stop]
        )

    def read(self, region: Region, type: Type, working: DType) -> tuple[Array, Array | None, str]:
        """The numbers by (row, k), which rows have poison if any do, and why."""
        data, defined = region.read(self.chunks.ravel(), CHUNK)
        values = fragments.numbers(data.reshape(len(self.chunks), -1), type, working)
        values = values.T if self.mn_major else values
        if defined is None:
            return values, None, ""
        if type.name == "e2m1":
            defined[:, CHUNK // 2 :] = 1  # Padding.
        poisoned = defined.reshape(len(self.chunks), -1, type.size).max(2) == 0
        origin = region.origin(self.chunks.item(defined.argmin() // CHUNK))
        return values, poisoned.any(0 if self.mn_major else 1), origin


@lru_cache(maxsize=4096)
def tile(descriptor: int, width: int, rows: int, size: int, mn_major: bool) -> Tile:
    """Decode the fields that Hopper's and Blackwell's descriptors share. `size` is an element's."""
    start, leading, stride = ((descriptor >> shift & _FIELD) * CHUNK for shift in (0, 16, 32))
    pitch = width or CHUNK  # From one row of an atom to the next.
    if mn_major:
        k, group = np.arange(K_BYTES // size)[:, None], np.arange(rows * size // CHUNK)
        along_rows, along_k = (leading, stride) if width else (stride, leading)
        atom, within = divmod(group, pitch // CHUNK)
        offsets = start + atom * along_rows + within * CHUNK + k // 8 * along_k + k % 8 * pitch
    else:
        row, half = np.arange(rows)[:, None], np.arange(K_BYTES // CHUNK)
        offsets = start + row // 8 * stride + row % 8 * pitch + half * (CHUNK if width else leading)
    chunks = swizzle(offsets, width, base_offset=descriptor >> 49 & 7)
    return Tile(chunks, int(chunks.min()), int(chunks.max()) + CHUNK, width, mn_major)


def hopper_tile(descriptor: int, rows: int, type: Type, mn_major: bool) -> Tile:
    return tile(descriptor, _HOPPER_SWIZZLES[descriptor >> 62], rows, type.size, mn_major)
