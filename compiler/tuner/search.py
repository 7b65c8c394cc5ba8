"""Tries the heuristic's favourites, then steps from the fastest so far, then holds a final.

Compilers run ahead in other processes while the GPU times what is ready. A card's speed drifts with its
temperature, so every heat includes the default schedule, and a candidate's score is its speed over that.
"""

import contextlib
import itertools
import math
import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mlsysc.compiler.options import Options
from mlsysc.compiler.parallel import Compilers
from mlsysc.compiler.source import Source
from mlsysc.compiler.tuner.neighbours import neighbours
from mlsysc.compiler.tuner.trials import TrialFailed, Trials
from mlsysc.dialects.schedule import Schedule
from mlsysc.errors import Error
from mlsysc.runtime import Program

FAVOURITES = 32
"""How many of the heuristic's schedules are tried before any step is taken."""
MOST_COMBINATIONS = 4096
HEAT_SIZE = 8
HEAT_SECONDS_EACH = 0.06
FINALISTS = 6
FINAL_SHARE, MOST_FINAL_SECONDS = 0.1, 4.0
FINAL_ROOM = 1.5
"""The final takes up to this many times its GPU time."""
PROMISING = 0.9
"""Steps are taken only from candidates with at least this share of the best speed."""
LEAST_GAIN = 1.003
"""A smaller gain than this is noise, and the default is kept."""


@dataclass
class Candidate:
    """A schedule that was tried. `outcome` is timed, refused, wrong, failed or duplicate."""

    schedule: str
    outcome: str
    detail: str = ""
    speedup: float | None = None
    constants: dict[str, str] = field(default_factory=dict)
    """Those of a kernel that were varied, as `--set` spells them."""

    @property
    def name(self) -> str:
        return " ".join(filter(None, [*map("=".join, self.constants.items()), self.schedule]))


@dataclass
class Tuning:
    """What a search found. With no `schedule` and no `constants`, nothing beat the default."""

    schedule: str
    microseconds: float
    default_microseconds: float
    candidates: list[Candidate]
    program: Program = field(repr=False)
    record: Path | None = None
    constants: dict[str, str] = field(default_factory=dict)

    @property
    def speedup(self) -> float:
        return self.default_microseconds / self.microseconds


@dataclass(frozen=True)
class Space:
    job: Callable[..., tuple[Source, Options]]
    """How to compile a candidate, given its schedule and, as keywords, its constants."""
    favourites: Sequence[Schedule]
    """Best first by the heuristic's model."""
    fixed: frozenset[str]
    """The keys that the user or the source has chosen."""
    start: Schedule = field(default_factory=Schedule)
    """Keys that give the default. Steps from it start with these."""
    constants: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The values to try for constants of a kernel."""
    keys: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The values to try for schedule keys, in place of the usual steps."""


Point = tuple[Mapping[str, str], Schedule]
"""A candidate's constants and schedule."""


def _first_points(space: Space) -> Iterator[Point]:
    """Each combination of the listed values, in an order that spreads a small budget over all of them."""
    axes = [*space.constants.items(), *space.keys.items()]
    count = math.prod(len(values) for _, values in axes)
    numbers = random.Random(0).sample(range(count), min(count, MOST_COMBINATIONS))
    for schedule, number in itertools.product(space.favourites or [Schedule()], numbers):
        chosen = {}
        for name, values in axes:
            number, at = divmod(number, len(values))
            chosen[name] = values[at]
        keys = Schedule.parse(",".join(f"{name}={chosen.pop(name)}" for name in space.keys))
        yield chosen, schedule | keys


def _steps(space: Space, origin: "Candidate", got: Schedule) -> Iterator[Point]:
    asked = Schedule.parse(origin.schedule) or space.start
    for name, values in space.constants.items() if origin.constants else ():
        yield from ((origin.constants | {name: value}, asked) for value in values)
    for name, values in space.keys.items():
        yield from ((origin.constants, asked | Schedule.parse(f"{name}={value}")) for value in values)
    yield from ((origin.constants, step) for step in neighbours(asked, got, {*space.fixed, *space.keys}))


Progress = Callable[[int, float], object]
"""Told the number of candidates so far, and the best speedup."""


def _schedule_of(program: Program) -> Schedule:
    """That of the kernel with the most shared memory, which does most of the work."""
    launches = program.manifest["variants"][0]["launches"]
    main: dict[str, Any] = max(launches, key=lambda launch: launch["shared_bytes"], default={})
    keys = main.get("schedule", "")
    with contextlib.suppress(Error):
        return Schedule.parse(keys)
    return Schedule()


def _identity(program: Program) -> str:
    variants = program.manifest["variants"]
    return str(
        [
            program.manifest["ptx"],
            [(each["grid"], each.get("overlap")) for v in variants for each in v["launches"]],
        ]
    )


class Search:
    def __init__(self, space: Space, default: Program, compilers: Compilers, trials: Trials) -> None:
        self._space, self._compilers, self._trials = space, compilers, trials
        self._candidates = {"": Candidate("", "timed", speedup=1.0)}
        self._programs, self._seen = {"": default}, {_identity(default)}
        self._compiling: dict[Future[Program], str] = {}
        self._favourites = _first_points(space)
        self._steps: dict[str, Iterator[Point]] = {}
        self._proposed = dict(self._candidates)

    def run(self, seconds: float, deadline: float, progress: Progress) -> Tuning:
        """`deadline` is when the budget of `seconds` ends, by `time.monotonic`."""
        final = min(FINAL_SHARE * seconds, MOST_FINAL_SECONDS)
        end = deadline - FINAL_ROOM * final
        self._refill()
        self._trials.open()
        while self._compiling and (left := end - time.monotonic()) > 0:
            done, _ = wait(self._compiling, min(left, 0.5), FIRST_COMPLETED)
            ready = [future for future in self._compiling if future in done][:HEAT_SIZE]
            compiled = {self._compiling.pop(future): future for future in ready}
            self._refill()
            heat = [
                name
                for name, future in compiled.items()
                if time.monotonic() < end and self._admit(name, future)
            ]
            self._race(heat, HEAT_SECONDS_EACH * (len(heat) + 1))
            self._refill()
            progress(len(self._candidates), self._ranking()[0].speedup or 1.0)
        for future in self._compiling:
            future.cancel()
        return self._final(max(min(final, (deadline - time.monotonic()) / FINAL_ROOM), HEAT_SECONDS_EACH))

    def _ranking(self) -> list[Candidate]:
        timed = (each for each in self._candidates.values() if each.outcome == "timed" and each.speedup)
        return sorted(timed, key=lambda each: -(each.speedup or 0))

    def _proposals(self) -> Iterator[Point]:
        # Not `yield from` a generator itself, which would close it when this one is dropped.
        if len(self._proposed) <= FAVOURITES:
            yield from itertools.chain(self._favourites)
        ranking = self._ranking()
        for each in ranking:
            if (each.speedup or 0) < PROMISING * (ranking[0].speedup or 0):
                break
            if each.name not in self._steps:
                self._steps[each.name] = _steps(self._space, each, _schedule_of(self._programs[each.name]))
            yield from itertools.chain(self._steps[each.name])
        yield from itertools.chain(self._favourites)

    def _refill(self) -> None:
        """Keep every compiler busy, but no further ahead: later proposals know more."""
        while len(self._compiling) < self._compilers.count + 2:
            for constants, schedule in self._proposals():
                candidate = Candidate(str(schedule), "", constants=dict(constants))
                if candidate.name not in self._proposed:
                    break
            else:
                return
            self._proposed[name := candidate.name] = candidate
            try:
                self._compiling[self._compilers.submit(*self._space.job(schedule, **constants))] = name
            except Error as error:
                self._reject(name, "refused", str(error))

    def _reject(self, name: str, outcome: str, detail: str = "") -> bool:
        self._candidates[name] = replace(self._proposed[name], outcome=outcome, detail=detail)
        return False

    def _admit(self, name: str, compiled: Future[Program]) -> bool:
        try:
            program = compiled.result()
        except Error as error:
            return self._reject(name, "refused", str(error))
        if (identity := _identity(program)) in self._seen:
            return self._reject(name, "duplicate")
        self._seen.add(identity)
        try:
            if problem := self._trials.check(name, program):
                return self._reject(name, "wrong", problem)
        except TrialFailed as error:
            return self._reject(name, "failed", str(error))
        self._programs[name] = program
        return True

    def _race(self, names: Sequence[str], budget: float) -> dict[str, float]:
        """If a heat fails, its candidates run one by one, which finds the one to blame."""
        if not names:
            return {}
        try:
            seconds = self._trials.time(["", *names], budget)
        except TrialFailed as error:
            if len(names) == 1:
                self._reject(names[0], "failed", str(error))
                return {}
            alone = (self._race([name], budget / len(names)) for name in names)
            return {name: time for each in alone for name, time in each.items()}
        for name in names:
            self._candidates[name] = replace(
                self._proposed[name], outcome="timed", speedup=seconds[""] / seconds[name]
            )
        return seconds

    def _final(self, budget: float) -> Tuning:
        """The best of many noisy timings is partly luck, so the leaders are timed again for longer."""
        finalists = [each.name for each in self._ranking() if each.name][:FINALISTS]
        seconds = self._race(finalists, budget) or self._trials.time([""], budget)
        best = min(seconds, key=seconds.__getitem__)
        best = best if seconds[""] / seconds[best] >= LEAST_GAIN else ""
        tried = list(self._candidates.values())
        winner, times = self._proposed[best], (1e6 * seconds[best], 1e6 * seconds[""])
        return Tuning(winner.schedule, *times, tried, self._programs[best], constants=winner.constants)
