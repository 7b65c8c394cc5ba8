"""A few schedules that between them suit a contraction at every batch size, which is its dynamic M or K."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from mlsysc.passes.heuristic.gemm import times_of
from mlsysc.passes.heuristic.gemm_traffic import Numbers, Sizes
from mlsysc.passes.kit import Schedule, Target

SIZES: tuple[int, ...] = (1, 2, 4, *range(8, 512, 8), *range(512, 2048, 32), *range(2048, 8192, 128))
SIZES += (*range(8192, 16385, 1024), 2**20)
"""The batch sizes that a portfolio must serve. The last is too large for any split."""
TOLERANCE = 1.03
"""How much slower than the best schedule, by the model, a portfolio may be at one of those."""
DECODING_SIZE, DECODING_TOLERANCE = 128, 1.005
"""Small batches wait for DRAM under any schedule, so the model sees only small differences there."""
MOST_PROGRAMS = 32
DEVIATIONS = (-2, -1, 0, 1, 2)
"""The sizes of groups that are planned for, in standard deviations of tokens that choose at random."""


def pick(timed: Callable[[Numbers], tuple[Sequence[Schedule], Numbers]]) -> list[Schedule]:
    """Greedily, by the loss that each saves. `timed` gives options, and their times at a column of sizes."""
    sizes = np.array(SIZES)[:, None]
    options, times = timed(sizes)
    tolerance = np.where(sizes <= DECODING_SIZE, DECODING_TOLERANCE, TOLERANCE)
    loss = np.maximum(times / times.min(1, keepdims=True) - tolerance, 0) ** 2 / (tolerance - 1)
    chosen = [int(loss.sum(0).argmin())]
    while (left := loss[:, chosen].min(1, keepdims=True)).any() and len(chosen) < MOST_PROGRAMS:
        chosen.append(int(np.minimum(loss, left).sum(0).argmin()))
    return [options[n] for n in chosen]


def times_of_groups(sizes: Sizes, options: Sequence[Schedule], target: Target, request: Schedule) -> Numbers:
    """As `times_of`, where M is only the mean of groups whose sizes vary."""
    rows = (np.maximum(sizes.m + deviation * np.sqrt(sizes.m), 1).astype(int) for deviation in DEVIATIONS)
    return np.asarray(np.mean([times_of(replace(sizes, m=m), options, target, request) for m in rows], 0))
