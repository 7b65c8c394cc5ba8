"""Races between the lanes of one warp, which the warps' clocks cannot see.

Since sm_70 the lanes of a warp may run apart, so passing data between them through shared memory
takes a `bar.warp.sync`. Any instruction that gathers the lanes or can acquire counts as one here.
"""

from __future__ import annotations

from collections import deque

from .hazards import Violation
from .memory import Region
from .races import Access
from .values import Array, lane_indices

_REMEMBERED = 8  # Loads, and stores. It bounds the cost of a long run of each.

_Entry = tuple[Region, Array, int, int, Access]  # With offsets, their size, and their lanes.


class LaneHistory:
    """A warp's latest loads and stores of shared memory since its lanes last met."""

    def __init__(self) -> None:
        self.by_kind: tuple[deque[_Entry], ...] = deque(maxlen=_REMEMBERED), deque(maxlen=_REMEMBERED)

    def record(self, region: Region, offsets: Array, size: int, lanes: int, access: Access) -> None:
        """`lanes` has one lane for each offset, or one for all."""
        for other_region, others, other_size, other_lanes, earlier in self.by_kind[not access.writes]:
            if other_region is not region:
                continue
            gap = offsets[:, None] - others
            overlaps = (gap < other_size) & (gap > -size)
            same_lane = lane_indices(lanes)[:, None] == lane_indices(other_lanes)
            conflicts = overlaps & ~same_lane
            if not access.writes and size == other_size:  # Lanes may all store one value, and read it back.
                conflicts[(overlaps & same_lane).any(1)] = False
            if conflicts.any():
                mine, theirs = divmod(int(conflicts.argmax()), others.size)
                where = region.describe(max(offsets.item(mine), others.item(theirs)))
                lane = lane_indices(other_lanes).item(theirs)
                raise Violation(
                    "race",
                    f"the {access} uses {where}, racing with a {earlier.what} by another of its lanes",
                    earlier.place.note(f"lane {lane} {'writes' if earlier.writes else 'reads'} it here"),
                    "put a bar.warp.sync between the two",
                )
        if access.ends:
            self.by_kind[access.writes].append((region, offsets, size, lanes, access))
