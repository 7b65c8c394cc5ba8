"""Finds the memory that a warp's addresses name, and checks their bounds and alignment."""

import math
from collections.abc import Iterator

import numpy as np

from .grid import Warp
from .hazards import Violation
from .memory import RANK_SHIFT, REGION_SHIFT, WINDOWS, Region, global_base
from .values import Array, lane_indices

_WINDOW_SPACES = {base >> REGION_SHIFT: space for space, base in WINDOWS.items()}
_EVERY = slice(None)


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
    if size > 1 and math.gcd(size, *listed) != size:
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
