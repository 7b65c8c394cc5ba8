"""The programs that serve one product at every batch size."""

import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING

from mlsysc.compiler.parallel import build_all
from mlsysc.errors import CompileError
from mlsysc.ops.gemm.plans import Planner
from mlsysc.runtime import Program

if TYPE_CHECKING:
    from mlsysc.dialects.schedule import Schedule


class Family:
    """A program for each schedule of the planner's portfolio, and for each tuning record."""

    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._portfolio: list[Schedule] = []
        self._tuned: dict[int, Schedule | None] = {}
        self._programs: dict[Schedule, Program | CompileError] = {}
        self._loaded_on: set[int] = set()
        self._lock = threading.Lock()

    def program(self, size: int, gpu: int | None) -> Program:
        """With a `gpu`, the first call readies every program, since even loading a module may synchronise."""
        planner, own = self._planner, self._planner.bucket_of(size)
        with self._lock:
            self._portfolio = self._portfolio or planner.portfolio()
            for bucket in [own] if gpu is None else planner.buckets:
                if bucket not in self._tuned:
                    self._tuned[bucket] = planner.tuned(bucket)
            if gpu is not None and gpu not in self._loaded_on:
                self._compile([*self._portfolio, *filter(None, self._tuned.values())])
                for program in self._programs.values():
                    if isinstance(program, Program):
                        program.preload(gpu)
                self._loaded_on.add(gpu)
            tuned = self._tuned[own]
            return self._first_of([tuned] if tuned else planner.fastest_first(size, self._portfolio))

    def _first_of(self, schedules: "list[Schedule]") -> Program:
        """A request may suit only some of the tiles."""
        for schedule in schedules:
            self._compile([schedule])
            if isinstance(program := self._programs[schedule], Program):
                return program
        raise CompileError(str(self._programs[schedules[0]]))

    def _compile(self, schedules: "Iterable[Schedule]") -> None:
        if new := [schedule for schedule in dict.fromkeys(schedules) if schedule not in self._programs]:
            self._programs.update(zip(new, build_all(list(map(self._planner.job, new))), strict=True))
