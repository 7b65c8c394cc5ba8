"""Chooses a loop's plan: the quickest by `costs.py` of those whose tiles fit the registers.

The plans form a ladder. At its foot is the loop as it was written, which is always legal. Above that, MMAs
start as early as they can, and are waited for as late. At the top, an MMA whose operand needs vector work
starts an iteration late, so that it runs under the next iteration's:

    first MMA (i), last MMA (i - 1), vector work (i), and only then the wait for the last
"""

from collections.abc import Callable
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, scf

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.pipe.attributes import AFTER_WORK, CROWDED, LOOSE, ROLE
from mlsysc.dialects.target import WARPGROUP_WARPS
from mlsysc.passes.analysis.layouts import is_tile
from mlsysc.passes.analysis.operands import origin
from mlsysc.passes.analysis.registers import tile_registers
from mlsysc.passes.analysis.rings import Fill, RingUse, ops_on, role_of, slot_users
from mlsysc.passes.kit import (
    Op,
    closure,
    constant_value,
    defined_in,
    element_type,
    enclosing,
    error,
    is_elementwise,
    parent,
    producer,
    schedule_of,
    terminator,
    users,
    walk,
)
from mlsysc.passes.planner.costs import Costs
from mlsysc.passes.planner.graph import Graph
from mlsysc.passes.planner.liveness import loaded_in_branches, most_live
from mlsysc.passes.planner.order import Style, ordered
from mlsysc.passes.planner.plan import PRODUCER, Plan
from mlsysc.passes.remarks import remark

WORTHWHILE = 0.97
"""A plan higher on the ladder must bring the interval below this share of the one before."""
FEW_REGISTERS = 20
"""With no more than this left of that share, a role computes addresses again that it would otherwise keep."""
LAST_MMAS = 2
"""Only so many are tried an iteration late, which keeps planning linear."""
HIDDEN_CYCLES = 48
"""Less vector work is not worth holding ahead of a wait."""
_STYLES = (
    Style(),
    Style(late_waits=True),
    Style(early_mmas=True, late_sums=True),
    Style(early_mmas=True),
    Style(early_mmas=True, late_waits=True),
)


def plan_loop(loop: Op, fills: list[Fill], choose: Callable[[Graph, Costs], Plan | None]) -> Plan:
    """Plan a loop. Its `fills` have rings of several slots, and can run ahead. `choose` is asked first."""
    graph, schedule = Graph(loop), schedule_of(loop)
    costs = Costs(graph)
    if (plan := choose(graph, costs)) is None:
        plan = _Search(graph, costs, fills).best() if costs.tensor else Plan(list(graph.ops))
    elif not isinstance(plan, Plan) or len(plan.order) != len(graph.ops) or set(plan.order) != set(graph.ops):
        raise error(loop, "a planner must give a Plan whose order has each op of this loop once")
    _hold_work_in_place(plan, costs)
    _loosen_rings(plan, loop)
    if schedule.warp_specialize:
        for fill in fills:
            fill.acquire.attributes[ROLE] = ir.StringAttr.get(PRODUCER)
    else:
        _run_fills_ahead(plan, graph, fills)
    return plan


@dataclass(frozen=True)
class _Search:
    graph: Graph
    costs: Costs
    fills: list[Fill]

    def best(self) -> Plan:
        loop = self.graph.loop
        warpgroups = role_of(loop).warps.value // WARPGROUP_WARPS
        room = tile_registers(enclosing(loop, pipe.KernelOp), warpgroups)
        best, quickest, given_up = Plan(list(self.graph.ops)), float("inf"), None
        ladder = [(plan, most_live(plan, self.costs)) for plan in self._ladder()]
        least = min((needed for _, needed in ladder), default=0)
        for plan, needed in ladder:
            interval = self.costs.interval(plan, [fill.acquire.ring for fill in self.fills])
            if interval < quickest * WORTHWHILE:
                if needed <= max(room, least):
                    best, quickest, given_up = plan, interval, None
                else:
                    given_up = f"overlapping them more would take {needed} registers for tiles, of {room}"
        if most_live(best, self.costs) + loaded_in_branches(loop) > room - FEW_REGISTERS:
            role_of(loop).attributes[CROWDED] = ir.UnitAttr.get()
        if given_up:
            remark(loop, f"this loop's MMAs and vector work partly take turns: {given_up}")
        return best

    def _ladder(self) -> list[Plan]:
        # A release that waits for an MMA goes behind the next iteration's, so that one is always running.
        delayed = {op: 1 for op in self.graph.ops if isinstance(op, pipe.ReleaseOp) and op.after}
        overlaps = schedule_of(self.graph.loop).overlap and not delayed
        plans = [ordered(self.graph, delayed, style) for style in (_STYLES if overlaps else _STYLES[:1])]
        fed_by_work = [mma for mma in self.costs.tensor if is_tile(mma.a) and self._can_wait(mma)]
        # Around a single MMA, several warpgroups fall into taking turns by themselves.
        has_gaps = len(self.costs.tensor) > 1 or role_of(self.graph.loop).warps.value == WARPGROUP_WARPS
        for mma in reversed(fed_by_work[-LAST_MMAS:]) if overlaps and has_gaps else []:
            stages = dict.fromkeys(self._late_with(mma), 1)
            plans.append(ordered(self.graph, stages, _STYLES[-1]))
        legal = [plan for plan in plans if plan is not None and self._can_expand(plan)]
        return [plan for plan in legal if self._stays_asynchronous(plan)] or legal[:1]

    def _stays_asynchronous(self, plan: Plan) -> bool:
        """ptxas waits for all MMAs where any sum is read, if one has started since the last wait (C7517)."""
        has_started = False
        for op in plan.order:
            if has_started and self.graph.reads_sums(op):
                return False
            has_started = isinstance(op, pipe.MmaOp) or (has_started and not isinstance(op, pipe.MmaWaitOp))
        return True

    def _can_wait(self, mma: Op) -> bool:
        maker = producer(origin(mma.a)[0])
        return maker in self.costs.issue and is_elementwise(maker) and not walk(self.graph.loop, scf.ForOp)

    def _late_with(self, mma: Op) -> set[Op]:
        """What follows from an MMA, and the steps of the rings that only those ops read."""
        late = set(self.graph.following([mma]))
        for fill in map(Fill.of, (op for op in self.graph.ops if isinstance(op, pipe.AcquireOp))):
            if late.intersection(fill.ops):
                late.update(self.graph.following([fill.acquire]))
        for fill in self.fills:
            (wait,) = ops_on(fill.acquire.ring, pipe.WaitOp)
            if late.issuperset(slot_users(wait)):
                late.update(fill.ops, [wait])
        return late

    def _can_expand(self, plan: Plan) -> bool:
        """`expand.py` passes a carried value on to another only if stage 0 makes it."""
        loop = self.graph.loop
        passed_on = [value for value in terminator(loop.body).operands if value in list(loop.inner_iter_args)]
        sources = filter(None, map(self.graph.source_of, passed_on))
        return all(plan.stage(producer(value)) == 0 for value, _ in sources)


def _hold_work_in_place(plan: Plan, costs: Costs) -> None:
    """Mark where ptxas would undo the plan, by starting an MMA from zero or by waiting too soon."""
    work, has_waited = 0.0, False
    hidden: dict[Op, float] = {}  # The work since each MMA, or since the last wait.
    for op in plan.order:
        is_needed = False
        if isinstance(op, pipe.MmaWaitOp):
            is_needed = hidden.get(producer(op.token), 0) >= HIDDEN_CYCLES or _is_selected_from(op.result)
            work, has_waited, hidden = 0, True, dict.fromkeys(hidden, 0)
        elif isinstance(op, pipe.MmaOp):
            is_needed, hidden[op] = constant_value(op.acc) == 0 and has_waited and work > 0, 0
        if any(isinstance(element_type(result.type), ir.FloatType) for result in op.results):
            work += costs.issue[op]
            hidden = {mma: cycles + costs.issue[op] * is_elementwise(op) for mma, cycles in hidden.items()}
        if is_needed:
            op.attributes[AFTER_WORK] = ir.UnitAttr.get()


def _loosen_rings(plan: Plan, loop: Op) -> None:
    """Warpgroups that start an MMA between writing an operand and needing each other's parts need not meet.

    One can then run ahead, and do its vector work under the other's MMAs.
    """
    if role_of(loop).warps.value <= WARPGROUP_WARPS:
        return
    for fill in (Fill.of(op) for op in plan.order if isinstance(op, pipe.AcquireOp)):
        ring, later = fill.acquire.ring, plan.order[plan.order.index(fill.commit) :]
        end = next((n for n, op in enumerate(later) if isinstance(op, pipe.WaitOp) and op.ring == ring), 0)
        is_written = all(isinstance(op, pipe.WriteOp) for op in fill.writers)
        if is_written and any(isinstance(op, pipe.MmaOp) for op in later[:end]):
            producer(ring).attributes[LOOSE] = ir.UnitAttr.get()


def _is_selected_from(result: ir.Value) -> bool:
    """ptxas moves a select above the wait in its basic block, and then waits for every MMA before it."""
    forms = closure(
        [result], lambda form: [op.result for op in users(form) if isinstance(op, tile.TransposeOp)]
    )
    selects = [op for form in forms for op in users(form) if isinstance(op, arith.SelectOp)]
    return any(parent(op) == parent(producer(result)) for op in selects)


def _run_fills_ahead(plan: Plan, graph: Graph, fills: list[Fill]) -> None:
    """With no producer, the loop starts the copies of later iterations, as far ahead as there are slots."""
    is_staged = any(plan.stages.values())
    ahead = [fill for fill in fills if _follows_counter(fill, graph.loop)]
    for fill in fills:
        if fill not in ahead:
            remark(
                fill.writers[0],
                "this load is not pipelined: its address is carried from one iteration to the next",
            )
    moved = [op for fill in ahead for op in fill.ops]
    plan.order = [op for op in plan.order if op not in set(moved)]
    for fill in ahead:
        plan.stages |= dict.fromkeys(fill.ops, 1 - pipe.RingType.of(fill.acquire.ring).depth)
    # A copy reuses the slot of the iteration before, so it must come after that slot's release.
    place = len(plan.order) if is_staged else _behind_barrier(plan, ahead)
    plan.order[place:place] = moved


def _behind_barrier(plan: Plan, fills: list[Fill]) -> int:
    """Where threads read what they copy, a wait is a barrier, and the copies behind it need none.

    They go after the dots too, so that those start at once, unless they are for the very next iteration.
    """
    rings = [fill.acquire.ring for fill in fills if RingUse.of(producer(fill.acquire.ring)).is_grouped]
    steps = [
        n
        for n, op in enumerate(plan.order)
        if isinstance(op, pipe.WaitOp | pipe.ReleaseOp) and op.ring in rings
    ]
    if not steps:
        return 0
    has_slack = pipe.RingType.of(rings[0]).depth > 2 and any(isinstance(op, tile.DotOp) for op in plan.order)
    return next(n for n in steps if isinstance(plan.order[n], pipe.ReleaseOp)) if has_slack else steps[0] + 1


def _follows_counter(fill: Fill, loop: Op) -> bool:
    """Whether the copies of a later iteration can be found from its counter alone."""
    inside = [value for value in fill.needs() if defined_in(value, loop)]
    return not any(value in list(loop.inner_iter_args) for value in inside)
