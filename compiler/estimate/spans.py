"""What the spans of replayed warps say: the longest waits, a timeline, and the time that is still to come."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence

from mlsysc.compiler.estimate.code import Code
from mlsysc.compiler.estimate.replay import Runner
from mlsysc.compiler.estimate.results import Track, Wait
from mlsysc.compiler.estimate.tracing import Survey
from mlsysc.compiler.estimate.units import Units

MOST_WAITS, LEAST_WAIT, MOST_SPANS = 5, 0.01, 4000


def longest_waits(code: Code, runners: Sequence[Runner]) -> list[Wait]:
    longest: dict[tuple[str, str, str], float] = defaultdict(float)
    for runner in runners:
        role = runner.member.name.partition(" warp ")[0]
        shares: dict[tuple[str, str, str], float] = defaultdict(float)
        for span in runner.spans:
            if span.waits_for:
                shares[code.place(span.position).line, role, span.waits_for] += (
                    span.end - span.start
                ) / runner.time
        for key, share in shares.items():
            longest[key] = max(longest[key], share)
    waits = [Wait(*key, share) for key, share in longest.items() if share >= LEAST_WAIT]
    return sorted(waits, key=lambda wait: -wait.share)[:MOST_WAITS]


def track_of(code: Code, runner: Runner, megahertz: float) -> Track:
    spans = []
    for waits_for, group in itertools.groupby(runner.spans[:MOST_SPANS], lambda span: span.waits_for):
        run = list(group)
        line = code.place(max(run, key=lambda span: span.end - span.start).position).line
        spans.append((run[0].start / megahertz, run[-1].end / megahertz, waits_for, line))
    return Track(runner.member.name, spans)


def remaining(runner: Runner, survey: Survey, units: Units) -> float:
    """The cycles of what a replay left undone, if each block and wait goes on taking what it has taken."""
    if runner.is_finished:
        return 0
    positions = (event.position for event in runner.member.trace.events[: runner.done])
    runs = Counter(position for position, _ in itertools.groupby(positions))
    spent: dict[int, float] = defaultdict(float)
    at_first: dict[int, float] = {}
    for position, spans in itertools.groupby(runner.spans, lambda span: span.position):
        cycles = sum(span.end - span.start for span in spans)
        spent[position] += cycles
        at_first.setdefault(position, cycles)
    total = 0.0
    for position, count in survey.counts.items():
        if not isinstance(position, int) or count <= runs[position]:
            continue
        if runs[position] > 2 and at_first.get(position, 0) < spent[position]:  # The first fills a pipeline.
            each = (spent[position] - at_first[position]) / (runs[position] - 1)
        elif runs[position]:
            each = spent[position] / runs[position]
        else:
            each = sum(units.cost(demand.phase)[0] for demand in runner.member.demands(position))
        total += each * (count - runs[position])
    return total
