"""Runs a warp's instructions, along the paths that its lanes have diverged into."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .counters import Counters
from .lanes import LaneHistory
from .program import Op, Program, Signal
from .races import Clock
from .registers import Registers
from .special import Seat
from .values import PRED, U32, first_lane, lanes_of


class Wait:
    """Lanes sleep on one of these after the instruction that returned it."""

    __slots__ = ("describe", "over", "warp")

    def __init__(self, warp: Executor, describe: Callable[[], str]) -> None:
        self.warp = warp
        self.describe = describe  # Completes "warp 0 waits ...".
        self.over = False

    def end(self) -> None:
        if not self.over:
            self.over = True
            self.warp.wake()


@dataclass(slots=True, eq=False)
class Path:
    """Lanes that are at the same instruction."""

    pc: int
    lanes: int
    wait: Wait | None = None
    missing: int = 0  # Lanes that must join it before its instruction can run.


class Executor(Registers, ABC):
    def __init__(
        self, program: Program, seat: Seat, name: str, counters: Counters, executed: list[int]
    ) -> None:
        super().__init__(program, seat, name)
        self.ops, self.counters, self.executed = program.ops, counters, executed
        self.paths = [Path(0, self.live)]
        self.queued = False
        self.op: Op = self.ops[0]  # The instruction that is running.
        self.clock: Clock = {}
        self.unmet: LaneHistory | None = None  # None when its lanes have just met.

    @abstractmethod
    def wake(self) -> None:
        """Some of its lanes can go on."""

    @abstractmethod
    def retire(self) -> None:
        """Its last lane has exited."""

    def run(self, budget: int) -> bool:
        """Execute about `budget` instructions, and say whether the warp could go on."""
        counters = self.counters
        stop = counters.instructions + budget
        while path := self._next_path():
            if counters.instructions >= stop:
                return True
            counters.instructions += self._follow(path, stop - counters.instructions)
        return False

    def _next_path(self) -> Path | None:
        awake: dict[int, Path] = {}
        for path in self.paths.copy():
            if path.wait and not path.wait.over:
                continue
            path.wait = None
            twin = awake.setdefault(path.pc, path)
            if twin is not path:
                twin.lanes |= path.lanes
                twin.missing = 0
                self.paths.remove(path)
        ops, best = self.ops, None
        for path in awake.values():
            if not path.missing & self.live and (not best or ops[path.pc].rank < ops[best.pc].rank):
                best = path
        if not best and len(awake) > 1 and self._meet(list(awake.values())):
            return self._next_path()
        return best

    def _meet(self, paths: list[Path]) -> bool:
        """Run a barrier that lanes have reached at different instructions, as sm_70 and later allow."""
        ops = self.ops
        for path in paths:
            self.op = ops[path.pc]
            party = [other for other in paths if self.op.meets and ops[other.pc].meets == self.op.meets]
            if party and not path.missing & self.live & ~sum(other.lanes for other in party):
                self.unmet = None
                wait = self.op.run(self, path.lanes)
                for other in party:
                    other.pc, other.missing = other.pc + 1, 0
                    other.wait = wait if isinstance(wait, Wait) else None
                return True
        return False

    def _follow(self, path: Path, budget: int) -> int:
        """Run one path until it splits, sleeps or may meet another. Returns the instructions run."""
        ops, executed, regs = self.ops, self.executed, self.regs
        pc, active, path.missing = path.pc, path.lanes, 0
        others = {other.pc for other in self.paths if other is not path}
        for step in range(1, budget + 1):
            self.op = op = ops[pc]
            lanes = active
            if op.guard is not None:
                flags = regs[op.guard]
                holds = lanes_of(flags if type(flags) is np.ndarray else self.get(op.guard, PRED.dtype))
                lanes &= ~holds if op.negated else holds
            if op.members is not None and lanes:
                if missing := self._missing(op.members, lanes):
                    path.pc = pc
                    self._split(path, lanes)
                    path.missing = missing
                    return step
                self.unmet = None
            outcome = None
            if lanes:
                executed[pc] += 1
                outcome = op.run(self, lanes)
            if outcome is None:
                pc += 1
            elif type(outcome) is int and lanes == active:
                pc = outcome
            else:
                path.pc = pc
                self._split(path, lanes)
                self._redirect(path, outcome)
                return step
            if others and (pc in others or ops[pc].is_target):
                break
        path.pc = pc
        return step

    def _missing(self, members: int, lanes: int) -> int:
        absent = self.live & ~lanes
        return absent and absent & self.get(members, U32.dtype).item(first_lane(lanes))

    def _split(self, path: Path, lanes: int) -> None:
        """Send the lanes whose guard was false on to the next instruction."""
        if lanes != path.lanes:
            self.paths.append(Path(path.pc + 1, path.lanes & ~lanes))
            path.lanes = lanes

    def _redirect(self, path: Path, outcome: int | dict[int, int] | Wait | Signal) -> None:
        if isinstance(outcome, int):
            path.pc = outcome
        elif isinstance(outcome, Wait):
            path.pc, path.wait = path.pc + 1, outcome
        elif isinstance(outcome, dict):
            self.paths.remove(path)
            self.paths += [Path(pc, lanes) for pc, lanes in outcome.items()]
        else:
            self.paths.remove(path)
            self.live &= ~path.lanes
            if not self.live:
                self.retire()
