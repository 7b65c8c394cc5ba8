"""The programs that serve one product at every batch size."""

import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING

from mlsysc.compiler.parallel import build_all
from mlsysc.errors import CompileError
from mlsysc.ops.gemm_plans import Plan, Planner
from mlsysc.runtime import Program

if TYPE_CHECKING:
    from mlsysc.dialects.schedule import Schedule


class Family:
    """Each bucket of batch sizes has a plan, and plans with equal schedules share a program."""

    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._plans: dict[int, Plan] = {}
        self._programs: dict[Schedule, Program | CompileError] = {}
        self._loaded_on: set[int] = set()
        self._lock = threading.Lock()

    def program(self, size: int, gpu: int | None) -> Program:
        """With a `gpu`, the first call readies every bucket, since even loading a module may synchronise."""
        planner, own = self._planner, self._planner.bucket_of(size)
        with self._lock:
            self._compile([own] if gpu is None else planner.buckets)
            usable = {
                schedule: each for schedule, each in self._programs.items() if isinstance(each, Program)
            }
            if gpu is not None and gpu not in self._loaded_on:
                for program in usable.values():
                    program.preload(gpu)
                self._loaded_on.add(gpu)
            others = [plan for plan in self._plans.values() if gpu is not None and plan.schedule in usable]
            found = self._programs[planner.choose(size, self._plans[own], others)]
        if isinstance(found, CompileError):
            raise CompileError(str(found))
        return found

    def _compile(self, buckets: Iterable[int]) -> None:
        """A request that suits only some sizes is refused when one of the others comes."""
        plans = {bucket: self._planner.plan(bucket) for bucket in buckets if bucket not in self._plans}
        schedules = dict.fromkeys(plan.schedule for plan in plans.values())
        if new := [schedule for schedule in schedules if schedule not in self._programs]:
            self._programs.update(zip(new, build_all(list(map(self._planner.job, new))), strict=True))
        self._plans |= plans
