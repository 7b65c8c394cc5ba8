"""Follows one warp through a kernel by itself, as if every wait passed at once.

A `Trace` lists what the warp does, for the replay. A `Survey` only counts, and so can jump over the middle of
a long loop, which keeps its time independent of the sizes.
"""

from collections import Counter
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from mlsysc.compiler.estimate import memory
from mlsysc.compiler.estimate.events import Action, Event
from mlsysc.compiler.estimate.phases import Phase
from mlsysc.runtime.sim.counters import Counters
from mlsysc.runtime.sim.paths import Executor
from mlsysc.runtime.sim.program import Program
from mlsysc.runtime.sim.special import Seat
from mlsysc.runtime.sim.values import (
    first_lane,
)

TRAFFIC = ("load", "copy", "store")
LEAST_JUMP = 3
JUMP_ABOVE_STEPS = 1500
"""The rounds of an outer loop may differ, so it is followed to its end if that takes fewer steps."""
MOST_SURVEY_STEPS = 60_000
_SOME_STEPS = 256


class Use(NamedTuple):
    """What a survey counts beside the runs of each block."""

    site: Phase | int
    """A phase, or the position of a bulk copy."""
    what: str
    """`wavefronts`, the `lines` that it stores to, or the bytes of one kind of `TRAFFIC`."""
    array: int = memory.UNSEEN


class Follower(Executor):
    def __init__(self, program: Program, seat: Seat) -> None:
        super().__init__(program, seat, "", Counters(), [0] * len(program.ops))
        self.guessed: set[int] = set()
        """The branches that depend on data."""

    def wake(self) -> None:
        """It never sleeps."""

    def retire(self) -> None:
        """It has no CTA to tell."""

    def note(self, events: list[Event]) -> None:
        raise NotImplementedError

    def go_round(self, branch: int, compared: list[tuple[Any, ...]], staying: int) -> None:
        """Called at each test of a loop, with the lanes that stay in it."""


class Trace(Follower):
    def __init__(self, program: Program, seat: Seat) -> None:
        super().__init__(program, seat)
        self.events: list[Event] = []
        self.shared_start = program.dynamic_shared_start

    def note(self, events: list[Event]) -> None:
        self.events += events

    def reaches(self, index: int) -> bool:
        """Whether the warp has an event of this number. It is followed only as far as it is asked for."""
        while index >= len(self.events) and self.live and self.counters.instructions < 10 * MOST_SURVEY_STEPS:
            self.run(_SOME_STEPS)
        return index < len(self.events)


class _Round(NamedTuple):
    gaps: list[int]
    registers: list[Any]
    counts: Counter[Any]
    steps: int


class Survey(Follower):
    def __init__(self, program: Program, seat: Seat, innermost: Collection[int]) -> None:
        super().__init__(program, seat)
        self.counts: Counter[int | Use] = Counter()
        """The runs of each block or event, by position, and what they use."""
        self.cached: set[int] = set()
        self.passes: dict[int, list[int]] = {}
        """For each array, the bytes that the warp had moved each time that it read its first sector."""
        self._first_sectors: dict[int, int] = {}
        self.innermost = innermost
        self._rounds: dict[int, list[_Round]] = {}
        while self.live and self.counters.instructions < MOST_SURVEY_STEPS:
            self.run(_SOME_STEPS)

    def note(self, events: list[Event]) -> None:
        self.cached.clear()
        self.counts[events[0].position] += 1
        for position, action, details in events:
            if action in (Action.FETCH, Action.SEND):
                self.counts[Use(position, "copy" if action is Action.FETCH else "store", details[0])] += (
                    details[1]
                )

    @property
    def moved(self) -> int:
        return sum(size for use, size in self.counts.items() if isinstance(use, Use) and use.what in TRAFFIC)

    def begin_reading(self, array: int, sector: int) -> None:
        """Called when a load first runs. One that starts where an earlier one did begins another pass."""
        if self._first_sectors.setdefault(array, sector) == sector:
            self.passes.setdefault(array, []).append(self.moved)

    def go_round(self, branch: int, compared: list[tuple[Any, ...]], staying: int) -> None:
        if not staying:
            self._rounds.pop(branch, None)
            return
        lane, rounds = first_lane(staying), self._rounds.setdefault(branch, [])
        gaps = [self.get(a, dtype).item(lane) - self.get(b, dtype).item(lane) for a, b, dtype in compared]
        rounds[:] = [
            *rounds[-2:],
            _Round(gaps, self.regs.copy(), self.counts.copy(), self.counters.instructions),
        ]
        if len(rounds) < 3:
            return
        columns = zip(*(each.gaps for each in rounds), strict=True)
        left = (
            min((c // (b - c) for a, b, c in columns if a - b == b - c != 0 and c * (b - c) > 0), default=0)
            - 2
        )
        if left >= LEAST_JUMP and (
            branch in self.innermost or left * (rounds[2].steps - rounds[1].steps) > JUMP_ABOVE_STEPS
        ):
            self._jump(rounds, left)
            rounds.clear()

    def _jump(self, rounds: list[_Round], count: int) -> None:
        """Add what `count` more rounds would to the counts, and to each register that grows steadily."""
        for key, number in (rounds[2].counts - rounds[1].counts).items():
            self.counts[key] += number * count
        for slot, values in enumerate(zip(*(each.registers for each in rounds), strict=True)):
            if values[1] is values[2] or self.dtypes[slot].itemsize not in (2, 4, 8):
                continue
            if all(type(value) is np.ndarray for value in values):
                a, b, c = (value.view(self.dtypes[slot]) for value in values)
                if np.array_equal(b - a, c - b):
                    self.regs[slot] = c + (c - b) * np.array(count).astype(c.dtype)
