"""Time contenders against each other on one GPU. Internal: `mlsysc bench` and bench/ use it.

Each contender's calls are captured in a CUDA graph, so that the host is out of the picture. Replays are
timed with events, in rounds whose order keeps changing, and a contender's time is its median. All rounds
are queued at once: the card never idles, and everyone meets the same sustained power limit.
"""

import math
import statistics
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeAlias

from mlsysc.runtime.cuda.driver import active, api, call, gpu_numbered, wait

ROUNDS = 9
# A graph this long hides the few microseconds between one replay and the next.
_GRAPH_SECONDS = 0.002
_MOST_CALLS = 512
# Clocks settle under load during the rounds that come first, and those are not counted.
_WARM_ROUNDS = 2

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
) -> Comparison:
    """Spend about `seconds` of GPU time. The contender named `peer` runs twice in every round."""
    names = [*contenders, *([peer] if peer else [])]
    turn_seconds = seconds / (len(names) * (_WARM_ROUNDS + ROUNDS))
    with active(gpu_numbered(ordinal)):
        turns = {name: _turn(entry, turn_seconds, ordinal, timeout) for name, entry in contenders.items()}
        order = [
            entry for number in range(_WARM_ROUNDS + ROUNDS) for entry in round_order(len(names), number)
        ]
        times = _time([turns[names[entry]][0] for entry in order], ordinal, timeout + seconds, progress)
    samples: list[list[float]] = [[] for _ in names]
    for entry, time in list(zip(order, times, strict=True))[_WARM_ROUNDS * len(names) :]:
        samples[entry].append(time / turns[names[entry]][1])
    medians = [statistics.median(sample) for sample in samples]
    result, noise = dict(zip(contenders, medians, strict=False)), None
    if peer:
        first, second = result[peer], medians[-1]
        result[peer], noise = (first + second) / 2, abs(first - second) / min(first, second)
    return Comparison(result, peer, noise)


def round_order(count: int, number: int) -> list[int]:
    """Rotate every round and reverse every other, so that nobody keeps a place or a predecessor."""
    order = [(position + number // 2) % count for position in range(count)]
    return order[::-1] if number % 2 else order


def _turn(contender: Contender, seconds: float, ordinal: int, timeout: float) -> tuple[Replay, int]:
    """Work that lasts about `seconds`, and the number of calls in it."""
    replay = contender.capture(contender.sets)
    cycle = max(_time([replay, replay], ordinal, timeout)[1], 1e-6)
    cycles = min(math.ceil(_GRAPH_SECONDS / cycle), max(1, _MOST_CALLS // contender.sets))
    if cycles > 1:
        replay = contender.capture(cycles * contender.sets)
    replays = max(1, round(seconds / (cycles * cycle)))
    return lambda: [replay() for _ in range(replays)], replays * cycles * contender.sets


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
    cuda = api()
    stream = call("cuStreamCreate", int(cuda.CUstream_flags.CU_STREAM_NON_BLOCKING))
    call("cuStreamBeginCapture", stream, cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
    try:
        enqueue(int(stream))
    finally:
        graph = call("cuStreamEndCapture", stream)
        call("cuStreamDestroy", stream)
    executable = call("cuGraphInstantiate", graph, 0)
    call("cuGraphDestroy", graph)

    def replay() -> None:
        call("cuGraphLaunch", executable, 0)

    weakref.finalize(replay, cuda.cuGraphExecDestroy, executable).atexit = False
    return replay
