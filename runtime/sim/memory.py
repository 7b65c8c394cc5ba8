"""Memories, and the address map that finds them.

The top bits of a generic address pick a region of global memory or the window of another state
space. As on the hardware, a shared address has its CTA's rank in the cluster above bit 24.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from .hazards import Violation
from .races import FENCED_GLOBAL, FENCED_SHARED, Access, Clock, Shadow
from .values import POISON_BYTE, Array, lane_indices

if TYPE_CHECKING:
    from .warp import Warp

REGION_SHIFT = 40
REGION_MIDDLE = 1 << (REGION_SHIFT - 1)  # Data starts here, so that an underrun still names its array.
RANK_SHIFT = 24
SHARED_OFFSET_MASK = (1 << RANK_SHIFT) - 1
WINDOWS = {"shared": 0x7F01 << REGION_SHIFT, "local": 0x7F02 << REGION_SHIFT, "param": 0x7F03 << REGION_SHIFT}
MAX_ACCESS_BYTES = 16

_WINDOW_SPACES = {base >> REGION_SHIFT: space for space, base in WINDOWS.items()}
# Unordered reads remembered for each granule. A whole grid may read one word of global memory.
_MAX_READS = {"shared": 64, "global": 2}
_EVERY = slice(None)


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def global_base(index: int) -> int:
    return (index + 1) << REGION_SHIFT | REGION_MIDDLE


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

    def record(
        self,
        warp: Warp,
        offsets: Array,
        size: int,
        access: Access,
        clock: Clock | None = None,
        unchanged: Callable[[], Array] | None = None,
    ) -> None:
        """Count and check an access to `size` bytes at each offset. The caller moves the data."""
        counters, total = warp.machine.counters, offsets.size * size
        if access.writes and self.writable is not True:
            self._require_writable(offsets, size, access)
        if self.space == "shared":
            counters.shared_written_bytes += total * access.writes
            counters.shared_read_bytes += total * (not access.writes)
            if self is not warp.cta.shared:
                warp.cta.cluster.owner(self).visit(access)
        elif self.space == "global":
            counters.global_written_bytes += total * access.writes
            counters.global_read_bytes += total * (not access.writes)
            warp.cta.touch((self, offsets.item(0), access.writes))
        if self.shadow:
            self.shadow.record(offsets, size, access, warp.clock if clock is None else clock, unchanged)

    def _require_writable(self, offsets: Array, size: int, access: Access) -> None:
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
        self.data.reshape(-1, size)[rows] = data
        if self.defined is not None:
            self.defined.reshape(-1, size)[rows] = 1 if defined is None else defined

    def origin(self, offset: int) -> str:
        """Say where the poison at an offset came from."""
        if self.shadow and self.poison_origin and self.shadow.last_write(offset):
            return self.poison_origin
        return f"{self.describe(offset)}, which nothing wrote"


def find(warp: Warp, space: str, address: int) -> tuple[Region, int]:
    """The region that holds an address, and the address of the region's byte 0."""
    base = 0
    if space == "generic":
        space = _WINDOW_SPACES.get(address >> REGION_SHIFT, "global")
        base = WINDOWS.get(space, 0)
    if space == "shared":
        rank, ctas = (address - base) >> RANK_SHIFT, warp.cta.cluster.ctas
        if 0 <= rank < len(ctas):
            return ctas[rank].shared, base + (rank << RANK_SHIFT)
    elif space == "param":
        return warp.machine.parameters, base
    elif space == "local":
        return warp.local, base
    elif 0 < (number := address >> REGION_SHIFT) <= len(warp.machine.regions):
        return warp.machine.regions[number - 1], global_base(number - 1)
    what = "a null pointer" if 0 <= address < 1 << 32 and space == "global" else f"no {space} memory"
    raise Violation("out-of-bounds", f"{warp.name} uses address {address % 2**64:#x}, which is {what}")


def require_aligned(warp: Warp, address: int, alignment: int, what: str) -> None:
    if address % alignment:
        raise Violation(
            "misaligned",
            f"{warp.name} uses {what} at {address % alignment} bytes past a multiple of {alignment}",
        )


def locate(warp: Warp, space: str, address: int, size: int, writes: bool) -> tuple[Region, int]:
    """The region and offset of one checked range."""
    region, base = find(warp, space, address)
    region.require(address - base, address - base + size, warp.name, writes)
    return region, address - base


def scatter(
    warp: Warp, space: str, addresses: Array, lanes: int, size: int, writes: bool, extent: int = 0
) -> Iterator[tuple[Region, Array, Array | slice]]:
    """Check the addresses of `lanes`, and yield each region with its offsets and their positions.

    `extent` is how many bytes are used at each address, if fewer than the aligned `size`.
    """
    listed = addresses.tolist()
    low, high = min(listed), max(listed)
    region, base = find(warp, space, low)
    if high - base >= region.stop and find(warp, space, high)[0] is not region:
        owners = [find(warp, space, address)[0] for address in listed]
        for owner in dict.fromkeys(owners):
            which = np.flatnonzero([other is owner for other in owners])
            some = sum(1 << int(lane) for lane in lane_indices(lanes)[which])
            yield owner, next(scatter(warp, space, addresses[which], some, size, writes, extent))[1], which
        return
    offsets = addresses - base
    if size > 1 and np.bitwise_or.reduce(offsets) % size:
        bad = int(offsets[(offsets % size).argmax()])
        require_aligned(warp, bad, size, f"a {size}-byte access to {region.describe(bad)}")
    if region.space == "local":
        frame = warp.machine.program.local_bytes
        if low < base or high - base + size > frame:
            raise Violation("out-of-bounds", f"{warp.name} goes outside its {frame} bytes of local memory")
        offsets += lane_indices(lanes) * frame
    else:
        region.require(low - base, high - base + (extent or size), warp.name, writes)
    yield region, offsets, _EVERY
