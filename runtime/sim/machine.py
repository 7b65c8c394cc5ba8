"""The scheduler: which warp runs next, and when an asynchronous operation finishes.

Every choice comes from one seeded generator. Only a few clusters run at a time, which bounds the
memory; more start, up to what the device would hold, when those are all waiting on global memory.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable

from . import deadlock
from .config import Config
from .counters import Counters
from .device import Device
from .grid import Cluster
from .hazards import Violation
from .memory import Region
from .program import Program

_ACTIVE_CLUSTERS = 2
_QUANTA = (4, 32, 128, 512)  # Instructions that a warp may run before another gets a turn.
# It is a deadlock once each sleeper has retried in vain this often, or all together have.
_FRUITLESS_ROUNDS, _FRUITLESS_POLLS = 200, 20_000
_TURNS_BETWEEN_REPORTS = 64


class Machine(Device):
    def __init__(self, program: Program, config: Config, parameters: Region, regions: list[Region]) -> None:
        super().__init__(program, config, parameters, regions)
        self.running: list[Cluster] = []
        self._fruitless = (0, 0)

    def _finish_next(self) -> None:
        *_, finish, place = heapq.heappop(self._timeline)
        try:
            finish()
        except Violation as violation:
            violation.place = violation.place or place
            raise

    def _start_cluster(self) -> bool:
        if len(self.running) >= self._capacity or (index := self.take_cluster()) is None:
            return False
        self.running.append(Cluster(self, index, self.retire))
        for cta in self.running[-1].ctas:
            for warp in cta.warps:
                self.wake(warp)
        return True

    def retire(self, cluster: Cluster) -> None:
        self.running.remove(cluster)
        self.finished_clusters += 1

    # The main loop.

    def run(self, report: Callable[[Machine], None]) -> Counters:
        while self.finished_clusters < self.total_clusters:
            self._turn += 1
            if len(self.running) < _ACTIVE_CLUSTERS:
                self._start_cluster()
            if self._timeline and (not self._ready or self._timeline[0][0] <= self._turn):
                self._finish_next()
            elif self._ready:
                self._give_turn()
            elif not (any(self._pollers.values()) and self._start_cluster()):
                self._retry_polls()
            if not self._turn % _TURNS_BETWEEN_REPORTS:
                report(self)
                if self._suspicion and self.counters.instructions > self._suspicion[0]:
                    raise self._suspicion[1]
        while self._timeline:
            self._finish_next()
        if self._suspicion:
            raise self._suspicion[1]
        self.counters.instructions = sum(self.executed)
        for op, count in zip(self.program.ops, self.executed, strict=True):
            if count:
                self.counters.opcodes[op.place.opcode] += count
        return self.counters

    def _give_turn(self) -> None:
        # The better of two draws lets some warps run far ahead, and starves none.
        ready, draw = self._ready, self.random.random
        first, second = int(draw() * len(ready)), int(draw() * len(ready))
        index = first if ready[first].priority > ready[second].priority else second
        warp = ready[index]
        try:
            runnable = warp.run(_QUANTA[int(draw() * len(_QUANTA))])
        except Violation as violation:
            violation.place = violation.place or warp.op.place
            raise
        if not runnable:
            warp.queued = False
            del ready[index]
        if self.counters.instructions - self._headway_at > self.config.patience:
            raise deadlock.endless_loop(warp)

    def _retry_polls(self) -> None:
        changes, rounds = self._fruitless
        rounds = rounds + 1 if changes == self.changes else 0
        self._fruitless = (self.changes, rounds)
        if not self._pollers or rounds > min(_FRUITLESS_ROUNDS, 2 + _FRUITLESS_POLLS // len(self._pollers)):
            unstarted = self.total_clusters - self.finished_clusters - len(self.running)
            raise deadlock.deadlock(self.running, unstarted * (len(self.running) >= self._capacity))
        for wait in list(self._pollers):
            self.end_poll(wait)
