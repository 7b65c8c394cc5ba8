"""Replays the traces of a few CTAs on one SM, whose units serve requests in the order in which they come."""

import heapq
import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mlsysc.compiler.estimate.events import BULK_STORES, CLUSTER_BARRIER, COPIES, MMAS, Action
from mlsysc.compiler.estimate.tracing import Trace
from mlsysc.compiler.estimate.units import SCHEDULERS, Demand, Units
from mlsysc.dialects.target import WARP_SIZE

_STORES = "its stores"


@dataclass(frozen=True)
class Member:
    """A warp that stands for `weight` warps of its CTA, which do the same."""

    name: str
    index: int
    weight: int
    trace: Trace
    demands: Callable[[int], Sequence[Demand]]
    """Those of the block at a position."""


class Span(NamedTuple):
    """What one warp did for some cycles. `waits_for` is empty while it works."""

    start: float
    end: float
    position: int
    waits_for: str


@dataclass
class _Barrier:
    count: int
    pending: int
    bytes: int = 0
    phase: int = 0
    last: float = 0
    """When the latest arrival or byte of this phase comes."""
    finished: float = 0
    waiters: list["Runner"] = field(default_factory=list)


@dataclass(eq=False)
class _Cta:
    start: float
    live: int
    slot: int
    """Which of the CTAs that run at once it is. Those of few warps take different schedulers."""
    barriers: dict[int, _Barrier] = field(default_factory=dict)
    meetings: dict[int, list[tuple["Runner", float, bool]]] = field(default_factory=lambda: defaultdict(list))
    end: float = 0


@dataclass(eq=False)
class Runner:
    member: Member
    cta: _Cta
    time: float
    done: int = 0
    """How many of its events."""
    loads: dict[int, float] = field(default_factory=dict)
    open: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    """When the work ends that each queue has been given."""
    groups: dict[str, deque[float]] = field(default_factory=lambda: defaultdict(deque))
    phases: deque[Demand] = field(default_factory=deque)
    earlier_loads: dict[int, float] = field(default_factory=dict)
    spans: list[Span] = field(default_factory=list)
    position: int = 0
    stalled_until: float = 0
    is_finished: bool = False

    def spend(self, until: float, waits_for: str = "") -> None:
        if until > self.time:
            self.spans.append(Span(self.time, until, self.position, waits_for))
            self.time = until


class Replay:
    """`total` CTAs, of which `resident` run at once. It stops early after `budget` steps."""

    def __init__(
        self, members: Sequence[Member], units: Units, names: Callable[[int], str], resident: int, total: int
    ) -> None:
        self.members, self.units, self.card, self.names = members, units, units.card, names
        self.unstarted, self.ctas, self.runners = total, list[_Cta](), list[Runner]()
        self._ready: list[tuple[float, int, Runner]] = []
        self._tickets = itertools.count()
        self._handlers: dict[Action, Callable[..., Any]] = {
            action: getattr(self, f"_{action.name.lower()}") for action in Action
        }
        self._warps = sum(member.weight for member in members)
        for slot in range(min(resident, total)):
            self._start_cta(0, slot)

    def _start_cta(self, time: float, slot: int) -> None:
        self.unstarted -= 1
        self.ctas.append(cta := _Cta(time, self._warps, slot))
        for member in self.members:
            self.runners.append(runner := Runner(member, cta, time))
            self._wake(runner)

    def _wake(self, runner: Runner) -> None:
        heapq.heappush(self._ready, (runner.time, next(self._tickets), runner))

    def run(self, budget: int) -> None:
        ready = self._ready
        while ready and budget > 0:
            runner = heapq.heappop(ready)[2]
            while budget > 0:
                budget -= 1
                if not self._step(runner):
                    break
                if ready and ready[0][0] < runner.time:
                    self._wake(runner)
                    break

    def _step(self, runner: Runner) -> bool:
        """Take one phase or event, and say whether the warp can go on."""
        if runner.phases:
            self._work(runner)
            return True
        if not runner.member.trace.reaches(runner.done):
            self._exit(runner)
            return False
        runner.position, action, details = runner.member.trace.events[runner.done]
        runner.done += 1
        if action is not Action.RUN:
            runner.spend(runner.time + self.card.event_cycles)
        return not self._handlers[action](runner, *details)

    def _exit(self, runner: Runner) -> None:
        cta, runner.is_finished = runner.cta, True
        runner.spend(max(runner.open[BULK_STORES], runner.open[_STORES]), _STORES)
        cta.live, cta.end = cta.live - runner.member.weight, max(cta.end, runner.time)
        if not cta.live and self.unstarted:
            self._start_cta(cta.end + self.card.cta_latency, cta.slot)

    def _run(self, runner: Runner) -> None:
        runner.phases.extend(runner.member.demands(runner.position))
        runner.earlier_loads = runner.loads.copy()
        if runner.phases:
            self._work(runner)

    def _work(self, runner: Runner) -> None:
        demand, member = runner.phases[0], runner.member
        phase = demand.phase
        if phase.earlier_loads or phase.own_loads:
            earlier = (runner.earlier_loads.get(load, 0) for load in phase.earlier_loads)
            loaded = max([*earlier, *(runner.loads.get(load, 0) for load in phase.own_loads)])
            if loaded > runner.time:
                runner.spend(loaded, "global memory")
                return
        runner.phases.popleft()
        start, scheduler = runner.time, (runner.cta.slot * self._warps + member.index) % SCHEDULERS
        end = self.units.compute(demand, scheduler, member.weight, start)
        if phase.async_flops:
            runner.open[MMAS] = self.units.multiply(phase, scheduler, member.weight, start)
            runner.stalled_until = runner.open[MMAS] - self.card.mma_queue
        for what, array, size in demand.traffic:
            last = end if what == "store" else (start + end) / 2
            done = self.units.transfer(array, size * member.weight, what == "store", start, last=last)
            if what == "load":
                runner.loads.update(dict.fromkeys(demand.loads, done))
            elif what == "copy":
                runner.open[COPIES] = max(runner.open[COPIES], done)
            else:
                runner.open[_STORES], end = done, max(end, done - self.units.store_slack)
        runner.spend(end)
        runner.spend(runner.stalled_until, MMAS)

    def _initialize(self, runner: Runner, offset: int, count: int) -> None:
        runner.cta.barriers[offset] = _Barrier(count, count)

    def _signal(self, runner: Runner, offset: int, time: float, count: int, size: int) -> None:
        barrier, weight = runner.cta.barriers.get(offset), runner.member.weight
        if barrier is None:
            return
        barrier.pending, barrier.bytes = barrier.pending - count * weight, barrier.bytes + size * weight
        barrier.last = max(barrier.last, time)
        if barrier.pending <= 0 and barrier.bytes == 0:
            barrier.phase, barrier.pending = barrier.phase + 1, barrier.count
            barrier.finished = barrier.last + self.card.rates.barrier_latency
            for waiter in barrier.waiters:
                waiter.spend(barrier.finished, self.names(offset))
                self._wake(waiter)
            barrier.waiters.clear()

    def _arrive(self, runner: Runner, offset: int, count: int, size: int) -> None:
        self._signal(runner, offset, runner.time, count, size)

    def _arrive_after_copies(self, runner: Runner, offset: int, count: int) -> None:
        self._signal(runner, offset, max(runner.time, runner.open[COPIES]), count, 0)

    def _deliver(self, runner: Runner, offset: int, size: int) -> None:
        self._signal(runner, offset, runner.time + self.card.cluster_latency, 0, -size)

    def _wait(self, runner: Runner, offset: int, parity: int) -> bool:
        barrier = runner.cta.barriers.get(offset)
        if barrier is not None and barrier.phase % 2 == parity:
            barrier.waiters.append(runner)
            return True
        runner.spend(barrier.finished if barrier else 0, self.names(offset))
        return False

    def _meet(self, runner: Runner, number: int, threads: int, waits: bool) -> bool:
        party = runner.cta.meetings[number]
        party.append((runner, runner.time, waits))
        if sum(each.member.weight for each, _, _ in party) >= (threads // WARP_SIZE or runner.cta.live):
            is_cluster = number == CLUSTER_BARRIER
            latency = self.card.cluster_latency if is_cluster else self.card.rates.barrier_latency / 2
            end = max(time for _, time, _ in party) + latency
            for each in [each for each, _, is_waiting in party if is_waiting]:
                each.spend(end, "the cluster" if is_cluster else "other warps")
                self._wake(each)
            party.clear()
        return waits

    def _fetch(self, runner: Runner, array: int, size: int, delivered: int, offset: int) -> None:
        done = self.units.bulk(array, size, delivered, False, runner.member.weight, runner.time)
        self._signal(runner, offset, done, 0, -delivered)

    def _send(self, runner: Runner, array: int, size: int, taken: int) -> None:
        runner.open[BULK_STORES] = self.units.bulk(
            array, size, taken, True, runner.member.weight, runner.time
        )

    def _commit(self, runner: Runner, queue: str) -> None:
        runner.groups[queue].append(runner.open[queue])

    def _drain(self, runner: Runner, queue: str, pending: int) -> None:
        groups = runner.groups[queue]
        while len(groups) > pending:
            runner.spend(groups.popleft(), queue)
