"""The programs that serve one product at every batch size."""

from typing import TYPE_CHECKING

from mlsysc.compiler import driver
from mlsysc.ops.gemm.plans import Planner
from mlsysc.ops.programs import Programs
from mlsysc.runtime import Program

if TYPE_CHECKING:
    from mlsysc.dialects.schedule import Schedule


class Family:
    """A program for each schedule of the planner's portfolio, and for each tuning record."""

    def __init__(self, planner: Planner, gpu: int | None) -> None:
        self._planner, self._gpu, self._programs = planner, gpu, Programs(planner.job, gpu)
        self._tuned: dict[int, Schedule | None] = {}
        with driver.collector_paused():  # This imports the compiler.
            self._portfolio = planner.portfolio()

    def program(self, size: int) -> tuple[Program, bool]:
        """The best program that is ready, and whether that is the best of all."""
        planner, own = self._planner, self._planner.bucket_of(size)
        for bucket in [own] if self._gpu is None else planner.buckets:
            if bucket not in self._tuned:
                self._tuned[bucket] = planner.tuned(bucket)
        choices = [*filter(None, [self._tuned[own]]), *planner.fastest_first(size, self._portfolio)]
        # The schedule for the largest sizes serves any, so it is the first stand-in to have.
        general = planner.fastest_first(planner.buckets[-1], self._portfolio)[:1]
        return self._programs.best(choices, [*general, *self._portfolio, *filter(None, self._tuned.values())])
