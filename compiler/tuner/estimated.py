"""Lets the tuner search by estimates, where there is no GPU."""

from collections.abc import Mapping
from typing import Any

from mlsysc.compiler.check import Size
from mlsysc.compiler.estimate import estimate
from mlsysc.compiler.estimate.examples import example_arguments
from mlsysc.runtime import Program


class EstimatedTrack:
    """Nothing runs, so no results are compared."""

    def __init__(self, default: Program, size: Size, card: str) -> None:
        self._arguments, self._card = example_arguments(default, size), card
        self._seconds: dict[str, float] = {}

    def outputs(self, program: Program) -> list[Any]:
        return []

    def seconds(self, programs: Mapping[str, Program], budget: float) -> dict[str, float]:
        for name in programs.keys() - self._seconds.keys():
            self._seconds[name] = estimate(programs[name], self._arguments, self._card).microseconds / 1e6
        return {name: self._seconds[name] for name in programs}
