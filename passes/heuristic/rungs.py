"""The book's ladder of nine GEMMs, as nine schedules. Each changes one idea in the one before."""

from itertools import accumulate

from mlsysc.dialects.schedule import Schedule

_STEPS = {
    "One CTA, one MMA deep": "tile=128x128x16,stages=1,copy=sync,persistent=1,ctas=1,raster=1,warp_specialize=0,"
    "consumers=1,cluster=1x1,epilogue=direct",
    "A K loop over swizzled slices": "tile=128x128x64",
    "One CTA for each tile": "persistent=0",
    "TMA loads and stores": "copy=tma,epilogue=tma",
    "A two-stage pipeline": "stages=2",
    "Persistent CTAs in an L2-friendly order": "persistent=1,raster=8",
    "Warp specialisation": "warp_specialize=1",
    "Clusters with multicast, four stages": "cluster=2x1,stages=4",
    "Two consumers on a wider tile": "tile=128x256x64,consumers=2",
}


def _climb(below: Schedule, step: Schedule) -> Schedule:
    return below | step | ({} if step.get("persistent", True) else {"ctas": None})


RUNGS: dict[int, Schedule] = dict(
    enumerate(accumulate(map(Schedule.parse, _STEPS.values()), _climb), start=1)
)
TITLES: dict[int, str] = dict(enumerate(_STEPS, start=1))
