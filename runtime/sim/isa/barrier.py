"""Named barriers, the cluster barrier and `setmaxnreg` (PTX ISA 9.7.13.1, 9.7.13.3, 9.7.19.5)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ..deadlock import listing
from ..decoder import Decoder, instruction
from ..grid import Cluster, Cta, Run, Warp
from ..hazards import Violation
from ..paths import Wait
from ..races import Access, Clock, join
from ..values import PRED, U32, WARP_SIZE, first_lane
from .ordering import SCOPES, Fences

NAMED_BARRIERS = 16


@dataclass
class _Round:
    """One use of a named barrier."""

    threads: int | None  # None for every thread of the CTA that has not exited.
    arrivals: list[tuple[Warp, Access]] = field(default_factory=list)
    clock: Clock = field(default_factory=dict)
    waits: list[Wait] = field(default_factory=list)
    on_completion: list[Callable[[], None]] = field(default_factory=list)
    ayes: int = 0  # For bar.red.
    voters: int = 0


class NamedBarriers:
    def __init__(self, cta: Cta) -> None:
        self.cta = cta
        self.open: dict[int, _Round] = {}
        self.previous: dict[int, _Round] = {}
        cta.on_warp_exit.append(self._warp_exited)

    def _expected(self, current: _Round) -> int:
        return WARP_SIZE * self.cta.live_warps if current.threads is None else current.threads

    def arrive(self, warp: Warp, number: int, threads: int | None) -> _Round:
        if number >= NAMED_BARRIERS or (threads is not None and (threads % WARP_SIZE or not threads)):
            raise Violation(
                "named-barrier",
                f"{warp.name} uses barrier {number} for {threads or 'all'} threads; "
                f"barriers are 0 to {NAMED_BARRIERS - 1}, and counts are positive multiples of {WARP_SIZE}",
            )
        current = self.open.setdefault(number, _Round(threads))
        everyone = WARP_SIZE * len(self.cta.warps)
        if (threads or everyone) != (current.threads or everyone):
            other = current.arrivals[0][1]
            raise Violation(
                "named-barrier",
                f"{warp.name} expects {threads or everyone} threads at barrier {number}",
                other.place.note(f"{other.who} expects {current.threads or everyone} there"),
            )
        if warp.machine.config.check and number in self.previous:
            self._require_after(warp, number, self.previous[number])
        current.arrivals.append((warp, warp.access("arrival")))
        join(current.clock, warp.clock)
        warp.clock[warp.agent] += 1
        return current

    def _require_after(self, warp: Warp, number: int, previous: _Round) -> None:
        for other, arrival in previous.arrivals:
            if not arrival.precedes(warp.clock):
                raise Violation(
                    "named-barrier",
                    f"{warp.name} arrives at barrier {number} with no order after its previous use, "
                    "so it could be counted in that one",
                    arrival.place.note(f"{other.name} arrived for the previous use"),
                    "give groups of warps that run side by side different barriers",
                )

    def settle(self, number: int) -> None:
        current = self.open[number]
        if WARP_SIZE * len(current.arrivals) < self._expected(current):
            return
        self.previous[number] = self.open.pop(number)
        for wait in current.waits:
            join(wait.warp.clock, current.clock)
            wait.end()
        for action in current.on_completion:
            action()

    def _warp_exited(self, warp: Warp) -> None:
        for number in list(self.open):
            self.settle(number)

    def describe(self, number: int, current: _Round) -> str:
        came = listing("warp", (warp.index for warp, _ in current.arrivals))
        count = WARP_SIZE * len(current.arrivals)
        expected = self._expected(current)
        return f"at named barrier {number}, where {count} of {expected} threads have arrived ({came})"


@instruction("bar", "barrier")
def named_barrier(d: Decoder) -> Run:
    d.ignore("cta")
    mode = d.choice("sync", "arrive", "red")
    d.together(meets="" if mode == "red" else mode)
    operands = d.operands(3, 4) if mode == "red" else d.operands(2 if mode == "arrive" else 1, 2)
    vote = _reduction(d) if mode == "red" else None
    number_slot, *count_slot = (d.source(operand, U32) for operand in (operands[1:-1] if vote else operands))

    def run(warp: Warp, lanes: int) -> Wait | None:
        barriers, lane = warp.cta.unit(NamedBarriers), first_lane(lanes)
        number = warp.get(number_slot, U32.dtype).item(lane)
        threads = warp.get(count_slot[0], U32.dtype).item(lane) if count_slot else None
        current, wait = barriers.arrive(warp, number, threads), None
        if vote:
            vote(warp, lanes, current)
        if mode != "arrive":
            current.waits.append(wait := Wait(warp, lambda: barriers.describe(number, current)))
        barriers.settle(number)
        return wait

    return run


def _reduction(d: Decoder) -> Callable[[Warp, int, _Round], None]:
    operation = d.choice("popc", "and", "or")
    type = d.type(U32.name if operation == "popc" else PRED.name)
    dest, *_, source = d.instruction.operands
    result, condition = d.dest(dest, type), d.condition(source)

    def vote(warp: Warp, lanes: int, current: _Round) -> None:
        current.ayes += (condition(warp) & lanes).bit_count()
        current.voters += lanes.bit_count()

        def deliver() -> None:
            outcome = current.ayes == current.voters if operation == "and" else current.ayes
            warp.put(result, np.full(WARP_SIZE, outcome, type.dtype), lanes)

        current.on_completion.append(deliver)

    return vote


@dataclass
class _ClusterRound:
    arrived: set[Warp] = field(default_factory=set)
    clock: Clock = field(default_factory=dict)
    waits: list[Wait] = field(default_factory=list)


class ClusterBarrier:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.current = _ClusterRound()
        self.joined: dict[Warp, _ClusterRound] = {}  # For warps between their arrive and their wait.
        cluster.on_warp_exit.append(lambda warp: self._settle())

    def _absent(self) -> list[Warp]:
        return [w for cta in self.cluster.ctas for w in cta.warps if w.live and w not in self.current.arrived]

    def arrive(self, warp: Warp, relaxed: bool) -> None:
        if warp in self.joined:
            raise Violation(
                "cluster-barrier", f"{warp.name} arrives at the cluster barrier twice without a wait"
            )
        self.joined[warp] = self.current
        self.current.arrived.add(warp)
        join(
            self.current.clock,
            warp.unit(Fences).released[SCOPES["cluster"] - 1] if relaxed else warp.release(),
        )
        self._settle()

    def _settle(self) -> None:
        if self.current.arrived and not self._absent():
            finished, self.current = self.current, _ClusterRound()
            for wait in finished.waits:
                join(wait.warp.clock, finished.clock)
                wait.end()

    def wait(self, warp: Warp) -> Wait | None:
        joined = self.joined.pop(warp, None)
        if joined is None:
            raise Violation(
                "cluster-barrier", f"{warp.name} waits at the cluster barrier without having arrived"
            )
        if joined is not self.current:
            join(warp.clock, joined.clock)
            return None
        joined.waits.append(Wait(warp, self._describe))
        return joined.waits[-1]

    def _describe(self) -> str:
        absent = self._absent()
        ctas = dict.fromkeys(warp.cta for warp in absent)
        parts = (
            f"{listing('warp', (w.index for w in absent if w.cta is cta))} of {cta.name}" for cta in ctas
        )
        return f"at the cluster barrier for {' and '.join(parts)}"


@instruction("barrier.cluster")
def cluster_barrier(d: Decoder) -> Run:
    mode, relaxed = d.choice("arrive", "wait"), d.option("release", "acquire", "relaxed") == "relaxed"
    d.operands(0)
    d.together(meets=f"cluster.{mode}")
    if mode == "arrive":
        return lambda warp, lanes: warp.cta.cluster.unit(ClusterBarrier).arrive(warp, relaxed)
    return lambda warp, lanes: warp.cta.cluster.unit(ClusterBarrier).wait(warp)


@dataclass
class _RegisterLimit:
    count: int | None = None


@instruction("setmaxnreg")
def set_register_limit(d: Decoder) -> Run:
    """Without `.maxnreg`, only ptxas knows how many registers a kernel starts with."""
    grows = d.choice("inc", "dec") == "inc"
    d.type("u32")
    d.together()
    count = d.immediate(d.operands(1)[0], range(24, 257, 8))
    at_launch = next(iter(d.program.kernel.directives.get("maxnreg", ())), None)

    def run(warp: Warp, lanes: int) -> None:
        limit = warp.unit(_RegisterLimit)
        held, limit.count = limit.count or at_launch, count
        if held is not None and count != held and grows != (count > held):
            change = "raises" if grows else "lowers"
            raise Violation("trap", f"{warp.name} {change} its limit of {held} registers to {count}")

    return run
