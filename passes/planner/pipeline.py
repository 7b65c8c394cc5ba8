"""Overlaps the iterations of each loop that copies through rings.

    for k: acquire, copy(k), commit; wait; mma; mma_wait; release
becomes, with three stages,
    copy(0); copy(1)
    for k: wait; mma(k); release after mma(k - 1); if k + 2 < n: copy(k + 2)

The rings get `stages` slots. `search.py` decides when each op runs, `graph.py` checks that plan or the user's
own, and `expand.py` rewrites the loop. Where a producer role will take the copies, they stay in place: that
role runs ahead by itself.
"""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import scf

from mlsysc.dialects import pipe
from mlsysc.dialects.schedule import record
from mlsysc.passes.analysis.rings import Fill, fills_in, ops_on, set_depth
from mlsysc.passes.analysis.shared_map import place_rings
from mlsysc.passes.heuristic.choose_schedule import RESERVED_BYTES, STAGING_BYTES, added_bytes
from mlsysc.passes.kit import (
    Op,
    erase_dead_ops,
    parent,
    register_pass,
    schedule_of,
    target_of,
    users,
    walk,
)
from mlsysc.passes.planner.costs import Costs
from mlsysc.passes.planner.expand import expand, never_runs
from mlsysc.passes.planner.graph import Graph
from mlsysc.passes.planner.plan import Plan, has_plan
from mlsysc.passes.planner.search import plan_loop
from mlsysc.passes.planner.sharing import merge, rings_in_turns
from mlsysc.passes.planner.tokens import carry_tokens, chain_mmas


@register_pass("pipeline", after="map-work", before="assign-layouts")
@dataclass(frozen=True)
class Pipeline:
    """Start each loop's copies some iterations before their use, and keep its MMAs running."""

    stages: int = 0
    """Slots in each ring. The default is the schedule's `stages`, or 3."""
    expand: bool = True
    """With false, only plan: leave the stages and the order as attributes."""

    def run(self, module: ir.Module) -> None:
        for kernel in walk(module, pipe.KernelOp):
            schedule = schedule_of(kernel)
            depth = self.stages or schedule.get("stages", 3)
            in_turns = rings_in_turns(kernel) if self.expand else []
            for loop in reversed(walk(kernel, scf.ForOp)):  # Inner loops first: expanding a loop clones them.
                fills = _single_slot_fills(loop) if depth > 1 and not never_runs(loop) else []
                for fill in fills:
                    record(kernel, stages=depth)
                    set_depth(fill.acquire.ring, depth)
                if fills and not has_plan(loop):
                    chain_mmas(loop)
                    carry_tokens(loop, [fill.acquire.ring for fill in fills])
                    plan_loop(loop, fills, self.plan).attach()
                if self.expand and (plan := Plan.take(loop)):
                    Graph(loop).check(plan)
                    expand(loop, plan)
            merge(in_turns)
            if schedule.warp_specialize and schedule.persistent and depth > 1:
                _prefetch_next_item(kernel)
            erase_dead_ops(kernel)

    def plan(self, graph: Graph, costs: Costs) -> Plan | None:
        """A plugin's subclass gives its own plan for a loop here. None leaves that to the search."""
        return None


def _single_slot_fills(loop: Op) -> list[Fill]:
    """The copies whose rings have one slot, which each iteration of this loop fills and drains once."""
    return [
        fill
        for fill in fills_in(loop)
        if pipe.RingType.of(fill.acquire.ring).depth == 1
        and [parent(op) for op in users(fill.acquire.ring)] == [loop] * 4
        and len(ops_on(fill.acquire.ring, pipe.WaitOp)) == len(ops_on(fill.acquire.ring, pipe.ReleaseOp)) == 1
        and fill.is_independent()
    ]


def _prefetch_next_item(kernel: Op) -> None:
    """If it fits, a second slot for what an item copies once lets the producer go on into the next item."""
    room = target_of(kernel).shared_bytes // schedule_of(kernel).occupancy - STAGING_BYTES - RESERVED_BYTES
    room -= added_bytes(kernel)
    for fill in fills_in(kernel):
        ring = fill.acquire.ring
        if (
            isinstance(parent(fill.acquire), pipe.WorkOp)
            and pipe.RingType.of(ring).depth == 1
            and fill.is_independent()
        ):
            set_depth(ring, 2)
            if place_rings(kernel).size > room:
                set_depth(ring, 1)
