"""Time contenders against each other on one GPU. Internal: `mlsysc bench` and bench/ use it.

Each contender's calls are captured in a CUDA graph, so that the host is out of the picture. Replays are
timed with events, in rounds whose order keeps changing, and a contender's time is its median. All rounds
are queued at once: the card never idles, and everyone meets the same sustained power limit.
"""

import math
import random
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeAlias

from mlsysc.runtime.cuda.driver import active, call, gpu_numbered, wait
from mlsysc.runtime.cuda.graphs import Graph

LEAST_ROUNDS = 7
# With long turns, a contender meets one phase of the card's power controller again and again.
_TURN_SECONDS = 0.005
# Turns get shorter still if that is what it takes to have this many rounds.
_WANTED_ROUNDS = 25
# A graph this long hides the few microseconds between one replay and the next.
_GRAPH_SECONDS = 0.002
_MOST_CALLS = 512
# A program that launches nothing must not get endless replays.
_LEAST_CYCLE_SECONDS = 1e-6
# Clocks settle under load during the first rounds, which are not counted.
_WARM_SHARE = 0.15

Replay: TypeAlias = Callable[[], object]
"""Queues a captured graph on the default stream."""


@dataclass(frozen=True)
class Contender:
    capture: Callable[[int], Replay]
    """Captures that many calls, which take the sets of inputs in turn."""
    sets: int


@dataclass(frozen=True)
class Comparison:
    seconds: dict[str, float]
    """The median time of one call, by contender."""
    peer: str | None
    noise: float | None
    """The relative difference between the two timings of the peer."""

    def ratio(self, name: str) -> float | None:
        """The peer's time over this contender's: above 1, the contender is faster."""
        return None if self.peer is None else self.seconds[self.peer] / self.seconds[name]


def compare(
    contenders: Mapping[str, Contender],
    *,
    peer: str | None = None,
    seconds: float = 1.0,
    ordinal: int = 0,
    timeout: float = 60.0,
    progress: Callable[[float], object] = lambda fraction: None,
    graph_seconds: float = _GRAPH_SECONDS,
) -> Comparison:
    """Spend about `seconds` of GPU time. The contender named `peer` runs twice in every round."""
    names = [*contenders, *([peer] if peer else [])]
    turn_seconds = min(_TURN_SECONDS, seconds / (len(names) * _WANTED_ROUNDS))
    with active(gpu_numbered(ordinal)):
        turns = {
            name: _turn(entry, turn_seconds, graph_seconds, ordinal, timeout)
            for name, entry in contenders.items()
        }
        affordable = seconds / sum(turns[name].seconds for name in names)
        warm = math.ceil(_WARM_SHARE * affordable)
        rounds = warm + max(LEAST_ROUNDS, round(affordable) - warm)
        order = [entry for number in range(rounds) for entry in round_order(len(names), number)]
        times = _time([turns[names[entry]].replay for entry in order], ordinal, timeout + seconds, progress)
    samples: list[list[float]] = [[] for _ in names]
    for entry, time in list(zip(order, times, strict=True))[warm * len(names) :]:
        samples[entry].append(time / turns[names[entry]].calls)
    medians = [statistics.median(sample) for sample in samples]
    result, noise = dict(zip(contenders, medians, strict=False)), None
    if peer:
        first, second = result[peer], medians[-1]
        result[peer], noise = (first + second) / 2, abs(first - second) / min(first, second)
    return Comparison(result, peer, noise)


def round_order(count: int, number: int) -> list[int]:
    """A seeded shuffle, and then its reverse, so that nobody keeps a place or a neighbour."""
    order = random.Random(number // 2).sample(range(count), count)
    return order[::-1] if number % 2 else order


@dataclass(frozen=True)
class _Turn:
    replay: Replay
    calls: int
    seconds: float


def _turn(contender: Contender, seconds: float, graph_seconds: float, ordinal: int, timeout: float) -> _Turn:
    """Work that lasts about `seconds`, or as long as it takes to use each set of inputs once."""
    replay = contender.capture(contender.sets)
    cycle = max(_time([replay, replay], ordinal, timeout)[1], _LEAST_CYCLE_SECONDS)
    cycles = min(math.ceil(graph_seconds / cycle), max(1, _MOST_CALLS // contender.sets))
    if cycles > 1:
        replay = contender.capture(cycles * contender.sets)
    replays = max(1, round(seconds / (cycles * cycle)))
    cycles *= replays
    return _Turn(lambda: [replay() for _ in range(replays)], cycles * contender.sets, cycles * cycle)


def _time(
    work: Sequence[Replay], ordinal: int, timeout: float, progress: Callable[[float], object] = lambda _: None
) -> list[float]:
    events = [call("cuEventCreate", 0) for _ in range(len(work) + 1)]
    call("cuEventRecord", events[0], 0)
    for replay, event in zip(work, events[1:], strict=True):
        replay()
        call("cuEventRecord", event, 0)
    for done, event in enumerate(events, 1):
        wait(timeout, ordinal, event=event)
        progress(done / len(events))
    times = [call("cuEventElapsedTime", start, end) / 1000 for start, end in pairwise(events)]
    for event in events:
        call("cuEventDestroy", event)
    return times


def capture(enqueue: Callable[[int], object]) -> Replay:
    """Capture what `enqueue` puts on the stream that it is given."""
    return Graph(enqueue).replay
