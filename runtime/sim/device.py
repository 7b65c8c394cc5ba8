"""What the warps of a launch share: memory, counters, chance, and the queues that the scheduler serves."""

from __future__ import annotations

import heapq
import itertools
import math
import random
from collections.abc import Callable
from typing import Any

from .config import Config
from .counters import Counters
from .hazards import Place, Violation
from .memory import Region
from .paths import Executor, Wait
from .program import Program
from .races import AGENT_STRIDE

_SOON, _LATE = 64, 1 << 14  # Turns until an operation finishes, unless every warp waits before then.
_GRACE = 100_000  # Instructions between a symptom and its report.


class Device:
    def __init__(self, program: Program, config: Config, parameters: Region, regions: list[Region]) -> None:
        self.program = program
        self.config: Config = config
        self.parameters = parameters
        self.regions = regions
        self.counters = Counters()
        self.executed = [0] * len(program.ops)
        self.random = random.Random(config.seed)
        self.changes = 0  # Counts the events that could end a polling loop.

        # Seed 0 mixes early and late; the next two seeds take each extreme.
        self._eagerness = (0.5, 0.0, 1.0, self.random.random())[config.seed % 4]
        self._agents = itertools.count(AGENT_STRIDE, AGENT_STRIDE)
        self._ready: list[Any] = []
        self._pollers: dict[Wait, bool] = {}  # Whether each watches memory and not an mbarrier.
        self._turn = 0
        self._time = 0
        self._timeline: list[tuple[int, int, Callable[[], None], Place]] = []
        self._tickets = itertools.count()
        self._headway_at = 0
        self._suspicion: tuple[int, Violation] | None = None

        self.total_clusters = math.prod(config.clusters)
        self.finished_clusters = 0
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

    # Sleeping and waking.

    def wake(self, warp: Executor) -> None:
        if not warp.queued:
            warp.queued = True
            self._ready.append(warp)

    def poll(self, warp: Executor, describe: Callable[[], str], memory: bool) -> Wait:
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
