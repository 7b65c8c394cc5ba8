"""The time of one launch: survey some CTAs, replay a typical one's SM for a while, and scale up."""

import heapq
import itertools
import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial

from mlsysc.compiler.estimate import units as u
from mlsysc.compiler.estimate.cards import Card
from mlsysc.compiler.estimate.code import Code
from mlsysc.compiler.estimate.instructions import Kind
from mlsysc.compiler.estimate.memory import UNSEEN, Call
from mlsysc.compiler.estimate.replay import Member, Replay
from mlsysc.compiler.estimate.results import KernelEstimate
from mlsysc.compiler.estimate.script import Detail, Script
from mlsysc.compiler.estimate.spans import longest_waits, remaining, track_of
from mlsysc.compiler.estimate.tracing import TRAFFIC, Survey, Use
from mlsysc.dialects.target import WARP_SIZE, WARPGROUP_WARPS
from mlsysc.runtime.manifest import Launch
from mlsysc.runtime.plan import PlannedLaunch
from mlsysc.runtime.sim.special import Seat

SAMPLED_CTAS = 8
REPLAYED_WAVES = 6
MOST_SCHEDULED = 20_000
IDLE = 0.2
"""A warp with less than this share of the busiest one's events is not shown."""
L2_PARTITIONS = 2
"""Each keeps its own copy of what its SMs read."""
_GOLDEN = (5**0.5 - 1) / 2


def _warp_classes(launch: Launch) -> list[tuple[str, int, int]]:
    """A name, a warp and how many it stands for. In a role's warpgroup, only the first warp has duties."""
    warps = -(-math.prod(launch.block) // WARP_SIZE)
    if not launch.roles:
        return [(f"warp {index}", index, 1) for index in range(warps)]
    classes = []
    for role in launch.roles:
        members = range(role["first_warp"], role["first_warp"] + role["warps"])
        for _, group in itertools.groupby(members, lambda index: index // WARPGROUP_WARPS):
            first, *others = group
            classes.append((f"{role['name']} warp {first}", first, 1))
            classes += [(f"{role['name']} warp {index}", index, len(others)) for index in others[:1]]
    return classes


def _makespan(durations: Sequence[float], count: int, slots: int) -> float:
    """Of `count` CTAs that take these durations in turn, each starting when a slot is free."""
    if count > MOST_SCHEDULED:
        return sum(durations) / len(durations) * math.ceil(count / slots)
    ends = [0.0] * slots
    for duration in itertools.islice(itertools.cycle(durations), count):
        heapq.heapreplace(ends, ends[0] + duration)
    return max(ends)


class LaunchModel:
    """All that is known of a launch before any rate is applied."""

    def __init__(self, code: Code, call: Call, launch: PlannedLaunch, resident: int, card: Card) -> None:
        self.code, self.call, self.spec, self.resident = code, call, launch.spec, resident
        self.ctas, spec = math.prod(launch.grid), launch.spec
        counting, control, traffic = (Script(code, call, launch, detail) for detail in Detail)
        self.loads = sorted(each.position for each in traffic.kept if each.kind is Kind.LOAD)
        """The positions of the loads that branches or addresses depend on."""
        classes = _warp_classes(spec)
        seat = Seat(launch.grid, spec.block, spec.cluster, spec.shared_bytes, card.sms, 0, 0)
        self.sizes, chosen = self._sample(counting, seat, [index for _, index, _ in classes], card)
        """The work of some CTAs, beside that of the one that is replayed."""
        seats = [replace(chosen, warp=n) for _, n, _ in classes]
        self.surveys = [traffic.survey(each) for each in seats]
        self.members = [
            Member(*kind, control.trace(each), cache(partial(self._demands, survey)))
            for kind, each, survey in zip(classes, seats, self.surveys, strict=True)
        ]

    def _work(self, survey: Survey) -> float:
        runs = ((start, count) for start, count in survey.counts.items() if isinstance(start, int))
        return 1 + sum(count * len(self.code.blocks[start]) for start, count in runs)

    def _sample(self, script: Script, seat: Seat, warps: list[int], card: Card) -> tuple[list[float], Seat]:
        """In one wave the longest CTA decides the time, and in several a typical one."""
        clusters = math.prod(seat.clusters)
        if clusters == 1:
            return [1.0], seat
        busiest = max(warps, key=lambda index: self._work(script.survey(replace(seat, warp=index))))
        spread = [0, clusters - 1, *(int(n * _GOLDEN % 1 * clusters) for n in range(1, SAMPLED_CTAS - 1))]
        seats = [replace(seat, cluster_number=number) for number in dict.fromkeys(spread)]
        works = [self._work(script.survey(replace(each, warp=busiest))) for each in seats]
        wanted = max(works) if self.ctas <= card.sms * self.resident else sum(works) / len(works)
        best = min(range(len(works)), key=lambda n: abs(works[n] - wanted))
        return [work / works[best] for work in works], seats[best]

    def _demands(self, survey: Survey, start: int) -> list[u.Demand]:
        runs, demands = max(survey.counts[start], 1), []
        for phase in self.code.phases(start):
            uses = [
                (use, n / runs)
                for use, n in survey.counts.items()
                if isinstance(use, Use) and use.site is phase
            ]
            loads = [each.position for each in phase.accesses if each.kind in (Kind.LOAD, Kind.ATOMIC)]
            traffic = [(use.what, use.array, size) for use, size in uses if use.what in TRAFFIC and size]
            wavefronts, lines = (sum(n for use, n in uses if use.what == x) for x in ("wavefronts", "lines"))
            demands.append(u.Demand(phase, wavefronts, lines, traffic, loads))
        return demands

    @property
    def requested(self) -> Counter[tuple[int, bool]]:
        """The bytes that the whole launch reads and writes of each array."""
        total, scale = Counter[tuple[int, bool]](), self.ctas * sum(self.sizes) / len(self.sizes)
        for member, survey in zip(self.members, self.surveys, strict=True):
            for use, size in survey.counts.items():
                if isinstance(use, Use) and use.what in TRAFFIC:
                    total[use.array, use.what == "store"] += round(size * member.weight * scale)
        return +total

    @cached_property
    def _moved(self) -> int:
        """The bytes that one CTA reads and writes."""
        return sum(
            each.moved * member.weight for each, member in zip(self.surveys, self.members, strict=True)
        )

    def _times_read(self, array: int, card: Card) -> float:
        """From DRAM. Between two passes of one CTA, all the running CTAs fill L2 with rows of their own."""
        survey = max(self.surveys, key=lambda each: len(each.passes.get(array, ())))
        scale = self._moved / max(survey.moved, 1) * min(self.ctas, card.sms * self.resident)
        gaps = (later - earlier for earlier, later in itertools.pairwise(survey.passes.get(array, ())))
        room = card.l2_capacity / L2_PARTITIONS
        return 1 + sum(1 - room / max(gap * scale, room) for gap in gaps)

    def misses(self, card: Card, cached: Collection[int]) -> dict[tuple[int, bool], float]:
        """DRAM serves each byte of an array once, unless the array is in L2 or leaves it between passes."""
        requested, values = self.requested, self.call.manifest.values
        seen = {array for array, _ in requested}
        sizes = {value.index: self.call.size(value.index) for value in values if value.index not in cached}
        sizes[UNSEEN] = sum(
            size for index, size in sizes.items() if index not in seen and values[index].is_argument
        )
        return {
            (array, is_store): min(
                sizes.get(array, 0) * (is_store or self._times_read(array, card)) / size, 1.0
            )
            for (array, is_store), size in requested.items()
        }

    def estimate(self, card: Card, cached: Collection[int], budget: int) -> KernelEstimate:
        """The load on the card sets its clock and its latencies, so a first replay finds the load."""
        misses = self.misses(card, cached)
        loads = self._replay(card, card.megahertz, misses, 0.0, budget // 3)[1]
        power = card.tensor_power * loads[u.TENSOR] + card.issue_power * loads[u.ISSUE]
        power *= min(self.ctas / card.sms, 1)
        power += card.l2_power * loads[u.L2] + card.dram_power * loads[u.DRAM]
        megahertz = card.megahertz / (1 + max(power - card.spare_power, 0))
        cycles, loads, replay = self._replay(card, megahertz, misses, max(loads[u.L2], loads[u.DRAM]), budget)
        most = max(runner.done for runner in replay.runners[: len(self.members)])
        first = [runner for runner in replay.runners[: len(self.members)] if runner.done > most * IDLE]
        return KernelEstimate(
            kernel=self.spec.kernel,
            microseconds=cycles / megahertz + card.launch_microseconds,
            ctas=self.ctas,
            resident=self.resident,
            megahertz=megahertz,
            loads=dict(sorted(loads.items(), key=lambda pair: -pair[1])),
            waits=longest_waits(self.code, first),
            tracks=[track_of(self.code, runner, megahertz) for runner in first],
        )

    def _replay(
        self, card: Card, megahertz: float, misses: dict[tuple[int, bool], float], load: float, budget: int
    ) -> tuple[float, dict[str, float], Replay]:
        own = math.ceil(self.ctas / card.sms)
        resident, mean = min(self.resident, own), sum(self.sizes) / len(self.sizes)
        replayed = (
            own if own <= REPLAYED_WAVES * resident else (REPLAYED_WAVES - 1) * resident + own % resident
        )
        slots = card.sms * resident
        unevenness = _makespan(self.sizes, self.ctas, slots) / _makespan([1.0], self.ctas, slots)
        units = u.Units(card, megahertz, min(own * unevenness / (self.ctas * mean), 1), misses, load)
        replay = Replay(self.members, units, self._barrier_name, resident, replayed)
        replay.run(budget)
        cycles = self._scaled(replay, own, resident) * unevenness
        elapsed = max(runner.time for runner in replay.runners) or 1
        loads = dict.fromkeys((u.TENSOR, u.ISSUE, u.INTEGER, u.SPECIAL, u.SHARED, u.PORT, u.L2, u.DRAM), 0.0)
        for (unit, number), busy in units.busy.items():
            loads[unit] = max(loads[unit], min(busy / max(elapsed, units.free[unit, number]), 1))
        return cycles, loads, replay

    def _scaled(self, replay: Replay, own: int, resident: int) -> float:
        """The cycles for an SM's `own` CTAs. The first wave starts in step, so later ones are scaled."""
        gap, started = replay.card.cta_latency, replay.ctas
        if not replay.unstarted and not any(cta.live for cta in started):
            steady = started[resident:-resident] or started
            each = sum(cta.end - cta.start for cta in steady) / len(steady) + gap
            return max(cta.end for cta in started) + (own - len(started)) / resident * each
        if waves := max(len(started) // resident - 2, 0):
            earlier, later = (
                sum(cta.start for cta in started[n * resident : (n + 1) * resident]) / resident
                for n in (1, 1 + waves)
            )
            return earlier + (later - earlier) / waves * (own / resident - 1) - gap
        each = sum(map(partial(self._duration, replay), started[:resident])) / resident
        return each * own / resident + gap * (math.ceil(own / resident) - 1)

    def _duration(self, replay: Replay, cta: object) -> float:
        """Of a CTA that the replay may have left unfinished."""
        runners = [runner for runner in replay.runners if runner.cta is cta]
        pairs = zip(runners, self.surveys, strict=True)
        return max(runner.time + remaining(runner, survey, replay.units) for runner, survey in pairs)

    def _barrier_name(self, offset: int) -> str:
        start = self.members[0].trace.shared_start
        parts = (part for part in self.spec.shared if 0 <= offset - start - part["offset"] < part["bytes"])
        return next((str(part["name"]) for part in parts), "an mbarrier")
