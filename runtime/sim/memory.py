"""Memories, and where they are in the address space.

The top bits of a generic address pick a region of global memory or the window of another state
space. As on the hardware, a shared address has its CTA's rank in the cluster above bit 24.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .hazards import Violation
from .races import FENCED_GLOBAL, FENCED_SHARED, Access, Clock, Shadow
from .values import POISON_BYTE, UNSIGNED, Array

REGION_SHIFT = 40
REGION_MIDDLE = 1 << (REGION_SHIFT - 1)  # Data starts here, so that an underrun still names its array.
RANK_SHIFT = 24
SHARED_OFFSET_MASK = (1 << RANK_SHIFT) - 1
WINDOWS = {"shared": 0x7F01 << REGION_SHIFT, "local": 0x7F02 << REGION_SHIFT, "param": 0x7F03 << REGION_SHIFT}
MAX_ACCESS_BYTES = 16

# Unordered reads remembered for each granule. A whole grid may read one word of global memory.
_MAX_READS = {"shared": 64, "global": 2}
_ONES = np.ones((1, MAX_ACCESS_BYTES), np.uint8)


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def global_base(index: int) -> int:
    return (index + 1) << REGION_SHIFT | REGION_MIDDLE


def _put_rows(memory: Array, rows: Array, data: Array) -> None:
    """Moving each row as one element is several times quicker than indexing a matrix."""
    whole = UNSIGNED[data.shape[1]]
    memory.view(whole).put(rows, np.ascontiguousarray(data, np.uint8).view(whole))


class Region:
    """A run of bytes in one state space, of which `start` to `stop` may be used."""

    def __init__(
        self, space: str, data: Array, start: int, stop: int, describe: Callable[[int], str], name: str
    ) -> None:
        self.space = space
        self.data = data
        self.start = start
        self.stop = stop
        self.describe = describe
        self.name = name
        self.defined: Array | None = None  # 0 for each byte that holds poison, if any can.
        self.writable: Array | bool = True  # By byte, if only some are.
        self.shadow: Shadow | None = None
        self.released: dict[int, dict[int, Clock]] = {}  # What acquiring from an offset can learn.
        self.poison_origin = ""  # Where the last poison that was stored here came from.

    @classmethod
    def poisoned(cls, space: str, start: int, stop: int, describe: Callable[[int], str], name: str) -> Region:
        data = np.full(round_up(stop, MAX_ACCESS_BYTES), POISON_BYTE, np.uint8)
        return cls(space, data, start, stop, describe, name)

    def track_races(self) -> None:
        fenced = FENCED_SHARED if self.space == "shared" else FENCED_GLOBAL
        self.shadow = Shadow(self.data.size, self.describe, fenced, _MAX_READS[self.space])

    def require(self, low: int, high: int, who: str, writes: bool) -> None:
        if low < self.start or high > self.stop:
            byte = (low if low < self.start else high - 1) - self.start
            raise Violation(
                "out-of-bounds",
                f"{who} {'writes' if writes else 'reads'} byte {byte} of {self.name}, "
                f"which has {self.stop - self.start} bytes",
            )

    def require_writable(self, offsets: Array, size: int, access: Access) -> None:
        if isinstance(self.writable, bool):
            raise Violation("read-only", f"the {access} writes {self.name}, which is read-only")
        touched = (offsets.reshape(-1, 1) + np.arange(size)).ravel()
        allowed = self.writable[touched]
        if not allowed.all():
            where = self.describe(int(touched[allowed.argmin()]))
            raise Violation(
                "out-of-bounds", f"the {access} writes {where}, which is no writable element of it"
            )

    def read(self, offsets: Array, size: int) -> tuple[Array, Array | None]:
        """A row of bytes for each aligned offset, and which bytes are defined unless all are."""
        rows = offsets // size
        data = self.data.reshape(-1, size).take(rows, 0)
        if self.defined is None:
            return data, None
        defined = self.defined.reshape(-1, size).take(rows, 0)
        return data, defined if b"\0" in defined.tobytes() else None

    def write(self, offsets: Array, data: Array, defined: Array | None = None) -> None:
        """Write a row of bytes at each aligned offset."""
        size = data.shape[1]
        rows = offsets // size
        _put_rows(self.data, rows, data)
        if self.defined is not None:
            _put_rows(self.defined, rows, _ONES[:, :size] if defined is None else defined)

    def origin(self, offset: int) -> str:
        """Say where the poison at an offset came from."""
        if self.shadow and self.poison_origin and self.shadow.last_write(offset):
            return self.poison_origin
        return f"{self.describe(offset)}, which nothing wrote"
