"""Orders the ops of a loop whose stages are given, by list scheduling.

Of the ops whose dependences are met, the most urgent goes next. Urgency is an op's place in the loop as it
was written, except for these:

    a release          at once, so that its slot is refilled
    a copy             at once; likewise the load of a scalar, such as the page that a copy reads
    an MMA             at once, if the style says so; likewise the write of an operand to shared memory
    an MMA's wait      just before what needs it or, if the style says so, when nothing else is left to do
    a ring's wait      a read and scalar arithmetic: only when something needs them
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from mlir.dialects import arith

from mlsysc.dialects import pipe, tile
from mlsysc.passes.analysis.layouts import is_tile
from mlsysc.passes.analysis.rings import slot_users
from mlsysc.passes.kit import Op, closure, is_pure, producer
from mlsysc.passes.planner.graph import Graph
from mlsysc.passes.planner.plan import Plan


@dataclass(frozen=True)
class Style:
    """How far an order departs from the written one. Each departure hides more, and takes more registers."""

    early_mmas: bool = False
    late_waits: bool = False
    late_sums: bool = False
    """This one saves registers: an MMA that nothing in the iteration needs goes last, with its rounding."""


def _is_lazy(op: Op, style: Style) -> bool:
    if isinstance(op, pipe.WaitOp | tile.BroadcastOp | tile.TransposeOp | arith.ConstantOp):
        return True
    if isinstance(op, pipe.AcquireOp):
        return any(isinstance(user, pipe.WriteOp) for user in slot_users(op))
    if isinstance(op, pipe.ReadOp) or (isinstance(op, arith.NegFOp) and producer(op.operand, pipe.ReadOp)):
        return not style.late_waits
    return is_pure(op) and not op.regions and not any(map(is_tile, (*op.operands, *op.results)))


def ordered(graph: Graph, stages: dict[Op, int], style: Style) -> Plan | None:
    """The plan with these stages; None if no order keeps the graph's dependences."""
    plan, place = Plan([], stages), {op: position for position, op in enumerate(graph.ops)}
    needs: dict[Op, list[Op]] = defaultdict(list)
    needed_by: dict[Op, list[Op]] = defaultdict(list)
    for edge in graph.edges:
        if edge.steps(plan) < 0:
            return None
        if edge.steps(plan) == 0:
            needs[edge.after].append(edge.before)
            needed_by[edge.before].append(edge.after)
    lazy = {op for op in graph.ops if _is_lazy(op, style)}

    sums = {op for op in graph.ops if style.late_sums and _only_accumulates(op, needed_by)}
    lazy |= {need for op in sums for need in needs[op] if isinstance(need, arith.TruncFOp)}

    def urgency(op: Op) -> tuple[float, int, int]:
        position: float = place[op]
        if isinstance(op, pipe.ReleaseOp):
            position = math.inf if op.after else -2
        elif op in sums:
            position = len(place)
        elif isinstance(op, pipe.MmaOp) and style.early_mmas:
            position = -1
        elif style.early_mmas and isinstance(op, pipe.WriteOp):
            position = -1.2  # Other warpgroups may be waiting for it.
        elif isinstance(op, pipe.MmaWaitOp):
            followers = closure(needed_by[op], lambda user: needed_by[user] if user in lazy else [])
            waiting = [place[u] for u in followers if u not in lazy and not isinstance(u, pipe.ReleaseOp)]
            position = min(waiting) - 0.5 if waiting and not style.late_waits else math.inf
        elif style.early_mmas and not stages and graph.reads_sums(op) and not needs[op]:
            position = -1.5
        elif _is_fill(op) or (isinstance(op, tile.LoadOp) and not is_tile(op.result)):
            position = -3
        return position, plan.stage(op), place[op]

    missing = {op: len(needs[op]) for op in graph.ops}
    ready: list[tuple[tuple[float, int, int], Op]] = []
    placed: dict[Op, None] = {}

    def unblock(ops: Iterable[Op]) -> None:
        """A lazy op that could run counts as done."""
        pending = list(ops)
        while pending:
            op = pending.pop()
            if op in lazy:
                pending += _freed_by(op, needed_by, missing)
            else:
                heapq.heappush(ready, (urgency(op), op))

    def put(op: Op) -> None:
        wanted, pending = {op}, [op]
        while pending:
            unplaced = [need for need in needs[pending.pop()] if need not in placed and need not in wanted]
            wanted.update(unplaced)
            pending += unplaced
        placed.update(
            dict.fromkeys(sorted(wanted, key=lambda op: (op not in lazy, -plan.stage(op), place[op])))
        )

    unblock([op for op in graph.ops if not needs[op]])
    while ready:
        put(op := heapq.heappop(ready)[1])
        unblock(_freed_by(op, needed_by, missing))
    if any(missing.values()):
        return None
    for op in graph.ops:  # What only the next iteration needs.
        if op not in placed:
            put(op)
    plan.order = list(placed)
    return plan


def _only_accumulates(op: Op, needed_by: dict[Op, list[Op]]) -> bool:
    following = closure([op], needed_by.__getitem__) if isinstance(op, pipe.MmaOp) and is_tile(op.a) else []
    return bool(following) and all(isinstance(f, pipe.MmaWaitOp | pipe.ReleaseOp) for f in following[1:])


def _is_fill(op: Op) -> bool:
    """Whether it is a step of a copy, which should start as soon as it can."""
    if isinstance(op, pipe.AcquireOp):
        return all(isinstance(use.owner.opview, pipe.CopyAsyncOp) for slot in op.results for use in slot.uses)
    return isinstance(op, pipe.CopyAsyncOp | pipe.CommitOp)


def _freed_by(op: Op, needed_by: dict[Op, list[Op]], missing: dict[Op, int]) -> Iterator[Op]:
    for user in needed_by[op]:
        missing[user] -= 1
        if missing[user] == 0:
            yield user
