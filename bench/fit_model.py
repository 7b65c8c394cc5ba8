"""Fit the rates of the GEMM model to timings from `sample_schedules.py`, and say how well it then chooses.

    python bench/fit_model.py [timings.csv ...]

It prints the rates for `passes/heuristic/gemm_model.py`. Without a file, it fits `gemm_timings.csv`, which
those there now were fitted to. It needs SciPy, and no GPU.
"""

import argparse
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gemm_timings import COMMITTED, read

from mlsysc.dialects.target import find_target
from mlsysc.passes.heuristic.gemm_model import RATES, FittedRates, time_of
from mlsysc.passes.heuristic.gemm_traffic import Numbers, Sizes, Tiling

TOLERANCE = 0.15
"""Relative errors beyond this count less than their square."""
INERTIA = 0.3
"""Keeps a rate that the timings say little about near its start."""
DRAM_BESIDE_H100 = {"H200": 4.8 / 3.35}
LEVEL_WEIGHT = 0.3
"""An error that all of a shape's schedules share does not change which is chosen."""


@dataclass(frozen=True)
class Timings:
    """An entry for each schedule of each shape."""

    tiling: Tiling
    measured: Numbers
    peer: Numbers
    dram: Any
    """The bandwidth of its card, where an H100's is 1."""
    shape: Numbers
    """The number of its shape."""

    @staticmethod
    def read(paths: Sequence[Path]) -> "Timings":
        entries = [
            (number, each.shape, schedule, time, each.peer, DRAM_BESIDE_H100.get(each.card, 1))
            for number, each in enumerate(race for path in paths for race in read(path))
            for schedule, time in each.times.items()
        ]
        numbers, shapes, schedules, *columns = zip(*entries, strict=True)
        m, n, k = np.array(shapes).T
        sizes = Sizes(1, m, n, k, 2, 2).with_rows_along((True, True))
        measured, peer, dram, shape = map(np.array, (*columns, numbers))
        return Timings(Tiling.of(sizes, schedules, find_target("sm_90a")), measured, peer, dram, shape)

    def predicted(self, rates: FittedRates) -> Numbers:
        return time_of(self.tiling, dataclasses.replace(rates, dram=rates.dram * self.dram))

    def each_shape(self) -> list[Numbers]:
        return np.split(np.arange(len(self.shape)), np.flatnonzero(np.diff(self.shape)) + 1)


def fit(timings: Timings, start: FittedRates = RATES) -> FittedRates:
    """Least squares on logarithms. Schedules far slower than their shape's best matter little."""
    from scipy.optimize import least_squares

    best = np.concatenate([np.full(len(own), timings.measured[own].min()) for own in timings.each_shape()])
    weights = (best / timings.measured) ** 2

    def errors(logarithms: Numbers) -> Numbers:
        error = np.log(timings.predicted(FittedRates(*np.exp(logarithms))) / timings.measured)
        levels = np.bincount(timings.shape, weights * error) / np.bincount(timings.shape, weights)
        error -= (1 - LEVEL_WEIGHT) * levels[timings.shape]
        # A slow schedule that looks fast gets chosen; a fast one that looks slow only leaves another.
        return np.concatenate([np.where(error < 0, 1, weights) * error, INERTIA * (logarithms - first)])

    first = np.log(dataclasses.astuple(start))
    return FittedRates(*np.exp(least_squares(errors, first, loss="soft_l1", f_scale=TOLERANCE).x))


def report(timings: Timings, rates: FittedRates) -> str:
    predicted, measured = timings.predicted(rates), timings.measured
    shapes = timings.each_shape()
    chosen = [own[predicted[own].argmin()] for own in shapes]
    ratios = {
        "the best timed": np.array([measured[own].min() for own in shapes]) / measured[chosen],
        "cuBLAS": timings.peer[chosen] / measured[chosen],
    }
    return f"median error {np.median(abs(predicted / measured - 1)):.1%}; its choices reach " + ", ".join(
        f"{np.exp(np.log(each).mean()):.3f} of {name} (least {each.min():.3f})"
        for name, each in ratios.items()
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("timings", type=Path, nargs="*", default=[COMMITTED])
    timings = Timings.read(parser.parse_args().timings)
    rates = fit(timings)
    print(*(f"{name}: float = {value:.3g}" for name, value in dataclasses.asdict(rates).items()), sep="\n")
    print("before:", report(timings, RATES))
    print("after:", report(timings, rates))


if __name__ == "__main__":
    main()
