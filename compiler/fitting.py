"""Runs passes so that a kernel which does not fit is planned again, by the steps of `planner/fallback.py`."""

from collections.abc import Callable

from mlir import ir

from mlsysc.compiler.pipeline import Call
from mlsysc.dialects import pipe, tile
from mlsysc.dialects.schedule import Schedule, record, recorded_on
from mlsysc.passes.heuristic.reasons import add_reasons
from mlsysc.passes.kit import Op, body, move, walk
from mlsysc.passes.planner.fallback import NoRoom
from mlsysc.passes.remarks import remark

FIRST, LAST = "choose-schedule", "allocate-shared"


class Fitter:
    """Keeps the module as it was before its schedules were chosen, until all its kernels are known to fit."""

    def __init__(self, module: ir.Module, run: Callable[[Call], float]) -> None:
        self.module, self._run = module, run
        self._kept: Op = None
        self._calls: list[Call] = []
        self._tried: dict[int, list[Schedule]] = {}
        """The schedules that each kernel has failed with."""
        self._first: dict[int, NoRoom] = {}
        """The error to show if a kernel never fits: later ones are about schedules that nobody chose."""

    def run(self, call: Call) -> float:
        """Run a pass, and if need be those before it again. Gives the seconds that it took."""
        if call.name == FIRST:
            self._kept, self._calls = self.module.operation.clone(ip=False), []
        self._calls.append(call)
        pending = [call]
        while True:
            try:
                seconds = sum(map(self._run, pending))
                break
            except NoRoom as failure:
                place = walk(self.module, pipe.KernelOp).index(failure.kernel)
                first = self._first.setdefault(place, failure)
                if self._kept is None or not self._step_down(place, failure):
                    raise first from None
                pending = self._calls
        if call.name == LAST and self._kept is not None:
            self._kept.erase()
            self._kept = None
        return seconds

    def _step_down(self, place: int, failure: NoRoom) -> bool:
        grid = walk(self._kept, tile.GridOp, pipe.KernelOp)[place]
        if not isinstance(grid, tile.GridOp):
            return False
        tried = self._tried.setdefault(place, [])
        tried.append(recorded_on(grid))
        step = next((step for step in failure.steps if recorded_on(grid) | step not in tried), None)
        if step is None:
            return False
        record(grid, **step)
        add_reasons(grid, dict.fromkeys(step, f"{failure.resource} would not suffice otherwise"))
        remark(grid, f"this kernel steps down to {step}, for want of {failure.resource}")
        for op in reversed(list(self.module.body.operations)):
            op.operation.erase()
        copy = self._kept.operation.clone(ip=False)
        with ir.InsertionPoint(self.module.body):
            move(body(copy).operations)
        copy.erase()
        return True
