"""The book's ladder of nine GEMMs, as nine schedules. Each changes one idea in the one before."""

from itertools import accumulate

from mlsysc.dialects.schedule import Schedule
from mlsysc.dialects.target import Target

_STEPS = {
    "One CTA, one MMA deep": "tile=128x128x16,stages=1,copy=sync,persistent=1,ctas=1,raster=1,"
    "warp_specialize=0,consumers=1,cluster=1x1,epilogue=direct",
    "A K loop over swizzled slices": "tile=128x128x64",
    "One CTA for each tile": "persistent=0",
    "TMA loads and stores": "copy=tma,epilogue=tma",
    "A two-stage pipeline": "stages=2",
    "Persistent CTAs in an L2-friendly order": "persistent=1,raster=8",
    "Warp specialisation": "warp_specialize=1,occupancy=2",
    "Clusters with multicast, four stages": "cluster=2x1,stages=4,occupancy=1",
    "Two consumers on a wider tile": "tile=128x256x64,consumers=2",
}
# With tensor memory the last three are the book's own: roles for loads, MMAs and write-back around a single
# accumulator; a pair of CTAs on 256x256; and two consumers, each with an MMA warp, on 512x256.
_WITH_TENSOR_MEMORY = {
    7: "accumulators=1,occupancy=1",
    8: "accumulators=1,tile=128x256x64,pair=1",
    9: "accumulators=1,tile=256x256x64,pair=1",
}


def _climb(below: Schedule, step: Schedule) -> Schedule:
    return below | step | ({} if step.get("persistent", True) else {"ctas": None})


RUNGS: dict[int, Schedule] = dict(
    enumerate(accumulate(map(Schedule.parse, _STEPS.values()), _climb), start=1)
)
TITLES: dict[int, str] = dict(enumerate(_STEPS, start=1))


def rung(number: int, target: Target) -> Schedule:
    """A rung in the form that suits what the target can do."""
    return RUNGS[number] | Schedule.parse(
        _WITH_TENSOR_MEMORY.get(number, "") if target.tensor_columns else ""
    )
