"""The scheduler: which warp runs next, and when an asynchronous operation finishes.

Every choice comes from one seeded generator. Only a few clusters run at a time, which bounds the
memory; more start, up to what the device would hold, when those are all waiting on global memory.
"""

from __future__ import annotations

import heapq
import itertools
import math
import random
from collections.abc import Callable
from typing import Any

from . import deadlock
from .config import Config
from .counters import Counters
from .grid import Cluster
from .hazards import Place, Violation
from .memory import Region
from .program import Program
from .races import AGENT_STRIDE
from .warp import Wait, Warp

_ACTIVE_CLUSTERS = 2
_QUANTA = (4, 32, 128, 512)  # Instructions that a warp may run before another gets a turn.
_SOON, _LATE = 64, 1 << 14  # Turns until an operation finishes, unless every warp waits before then.
# It is a deadlock once each sleeper has retried in vain this often, or all together have.
_FRUITLESS_ROUNDS, _FRUITLESS_POLLS = 200, 20_000
_GRACE = 100_000  # Instructions between a symptom and its report.
_TURNS_BETWEEN_REPORTS = 64


class Machine:
    def __init__(self, program: Program, config: Config, parameters: Region, regions: list[Region]) -> None:
        self.program = program
        self.config: Config = config
        self.parameters = parameters
        self.regions = regions
        self.counters = Counters()
        self.executed = [0] * len(program.ops)
        self.random = random.Random(config.seed)
        self.units: dict[type, Any] = {}
        self.changes = 0  # Counts the events that could end a polling loop.

        # Seed 0 mixes early and late; the next two seeds take each extreme.
        self._eagerness = (0.5, 0.0, 1.0, self.random.random())[config.seed % 4]
        self._agents = itertools.count(AGENT_STRIDE, AGENT_STRIDE)
        self._ready: list[Warp] = []
        self._pollers: dict[Wait, bool] = {}  # Whether each watches memory and not an mbarrier.
        self._turn = 0
        self._time = 0
        self._timeline: list[tuple[int, int, Callable[[], None], Place]] = []
        self._tickets = itertools.count()
        self._headway_at = 0
        self._fruitless = (0, 0)
        self._suspicion: tuple[int, Violation] | None = None

        self.total_clusters = math.prod(config.clusters)
        self.finished_clusters = 0
        self.running: list[Cluster] = []
        self._capacity = config.resident_clusters(program)
        self._unseen = iter(range(self.total_clusters))
        self._wave: list[int] = []

    def new_agent(self) -> int:
        return next(self._agents)

    def tick(self) -> int:
        """The time for a kernel's timers: a count of instructions that never repeats."""
        self._time = max(self._time + 1, self.counters.instructions)
        return self._time

    def note_headway(self) -> None:
        self._headway_at = self.counters.instructions
        self.changes += 1

    def suspect(self, violation: Violation) -> None:
        """Report a symptom a little later, in case its cause shows: a write that comes too late."""
        self._suspicion = self._suspicion or (self.counters.instructions + _GRACE, violation)

    # Asynchronous operations.

    def early(self) -> bool:
        """Decide whether an operation finishes as it is issued."""
        return self.random.random() < self._eagerness

    def later(self, finish: Callable[[], None], place: Place) -> None:
        """Finish an operation now, soon, or only when nothing else can happen."""
        if self.early():
            finish()
            return
        delay = self.random.randrange(_SOON) + (0 if self.early() else _LATE)
        heapq.heappush(self._timeline, (self._turn + delay, next(self._tickets), finish, place))

    def _finish_next(self) -> None:
        *_, finish, place = heapq.heappop(self._timeline)
        try:
            finish()
        except Violation as violation:
            violation.place = violation.place or place
            raise

    # Sleeping and waking.

    def wake(self, warp: Warp) -> None:
        if not warp.queued:
            warp.queued = True
            self._ready.append(warp)

    def poll(self, warp: Warp, describe: Callable[[], str], memory: bool) -> Wait:
        """Put lanes whose poll has failed to sleep until a retry may succeed, or all else is idle."""
        wait = Wait(warp, describe)
        self._pollers[wait] = memory
        return wait

    def end_poll(self, wait: Wait) -> None:
        self._pollers.pop(wait, None)
        wait.end()

    def wake_memory_pollers(self) -> None:
        for wait in [wait for wait, memory in self._pollers.items() if memory]:
            self.end_poll(wait)

    # Clusters.

    def take_cluster(self) -> int | None:
        """Remove a cluster from those yet to start. Each wave starts in a random order."""
        if not self._wave:
            self._wave = list(itertools.islice(self._unseen, self._capacity))
            self.random.shuffle(self._wave)
        return self._wave.pop() if self._wave else None

    def _start_cluster(self) -> bool:
        if len(self.running) >= self._capacity or (index := self.take_cluster()) is None:
            return False
        self.running.append(Cluster(self, index))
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
            raise deadlock.endless_loop(self, warp)

    def _retry_polls(self) -> None:
        changes, rounds = self._fruitless
        rounds = rounds + 1 if changes == self.changes else 0
        self._fruitless = (self.changes, rounds)
        if not self._pollers or rounds > min(_FRUITLESS_ROUNDS, 2 + _FRUITLESS_POLLS // len(self._pollers)):
            raise deadlock.deadlock(self, full=len(self.running) >= self._capacity)
        for wait in list(self._pollers):
            self.end_poll(wait)
