"""The dependences of a loop: which op needs which, through what, and how many iterations apart.

An op with a region counts as one, with all that is inside it.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from mlir import ir

from mlsysc.dialects import pipe, tile
from mlsysc.passes.analysis.accesses import READS, WRITES, buffer_of, changing_buffers, storage_of
from mlsysc.passes.analysis.dependence import merged_into
from mlsysc.passes.analysis.layouts import is_tile
from mlsysc.passes.analysis.operands import origin
from mlsysc.passes.analysis.overlap import may_meet_later
from mlsysc.passes.analysis.rings import Fill, slot_users
from mlsysc.passes.kit import (
    Op,
    ancestor_in,
    closure,
    comes_before,
    defined_in,
    enclosing,
    error,
    inputs,
    is_pure,
    parent,
    producer,
    terminator,
    users,
    walk,
)
from mlsysc.passes.planner.plan import Plan, loop_ops
from mlsysc.passes.remarks import place_of

VALUE, RING, MEMORY, REGISTERS = "a value", "a slot of a ring", "memory", "an MMA's operand registers"
_RING_STEPS = (pipe.AcquireOp, pipe.CommitOp, pipe.WaitOp, pipe.ReleaseOp)
_LOADS = (tile.LoadOp, tile.GatherOp)
_ON_SLOTS = (pipe.ReadOp, pipe.WriteOp, pipe.MmaOp, pipe.MmaWaitOp, pipe.MmaIntoOp)


@dataclass(frozen=True)
class Edge:
    """`after` needs what `before` did, `distance` iterations earlier."""

    before: Op
    after: Op
    distance: int
    through: str

    def steps(self, plan: Plan) -> int:
        """How many passes through the planned loop lie between the two."""
        return self.distance + plan.stage(self.after) - plan.stage(self.before)


class Graph:
    """The ops directly in a loop, and the edges between them."""

    def __init__(self, loop: Op) -> None:
        self.loop, self.ops = loop, loop_ops(loop)
        self._yielded = dict(zip(loop.inner_iter_args, terminator(loop.body).operands, strict=True))
        found = (
            *self._through_values(),
            *self._through_rings(),
            *self._through_memory(),
            *self._through_registers(),
        )
        self.edges = [edge for edge in dict.fromkeys(found) if edge.before != edge.after]
        self.into: dict[Op, list[Edge]] = defaultdict(list)
        self.out_of: dict[Op, list[Edge]] = defaultdict(list)
        for edge in self.edges:
            self.into[edge.after].append(edge)
            self.out_of[edge.before].append(edge)

    def source_of(self, value: ir.Value) -> tuple[ir.Value, int] | None:
        """The result in the loop that a value is, and how many iterations ago it was made."""
        distance = 0
        while value in self._yielded and distance <= len(self._yielded):
            value, distance = self._yielded[value], distance + 1
        return (value, distance) if producer(value) is not None and defined_in(value, self.loop) else None

    def reads_sums(self, op: Op) -> bool:
        """Whether an op's own instructions read registers that an MMA wrote."""
        if isinstance(op, pipe.MmaOp | pipe.MmaWaitOp | pipe.ReleaseOp | tile.TransposeOp):
            return False
        waits = closure(
            [op], lambda op: (e.before for e in self.into[op] if isinstance(e.before, tile.TransposeOp))
        )
        return any(
            isinstance(e.before, pipe.MmaWaitOp) and e.through == VALUE for op in waits for e in self.into[op]
        )

    def following(self, ops: Iterable[Op]) -> list[Op]:
        """These ops, and all that depend on them in the same iteration."""
        return closure(ops, lambda op: (edge.after for edge in self.out_of[op] if edge.distance == 0))

    def broken_by(self, plan: Plan) -> Edge | None:
        """A dependence that the plan does not keep."""
        place = {op: position for position, op in enumerate(plan.order)}
        repeatable = self._repeatable()
        for edge in self.edges:
            # An op of a negative stage gets its own copy of the arithmetic that it needs.
            is_repeated = edge.through == VALUE and plan.stage(edge.after) < 0 and edge.before in repeatable
            is_in_time = (edge.steps(plan), place[edge.after]) > (0, place[edge.before])
            if not is_in_time and not (is_repeated and edge.distance == 0):
                return edge
        return None

    def _repeatable(self) -> set[Op]:
        """The ops that follow from the loop's counter alone, and change nothing."""
        changing, found = changing_buffers(enclosing(self.loop, pipe.KernelOp)), set[Op]()
        for op in self.ops:
            is_harmless = all(
                is_pure(inner)
                or inner.regions
                or (isinstance(inner, _LOADS) and buffer_of(inner) not in changing)
                for inner in (op, *walk(op))
            )
            if is_harmless and all(edge.distance == 0 and edge.before in found for edge in self.into[op]):
                found.add(op)
        return found

    def check(self, plan: Plan) -> None:
        """Refuse a plan that would change what the loop computes, or make it wait for ever."""
        for fill in (Fill.of(op) for op in self.ops if isinstance(op, pipe.AcquireOp)):
            if len({plan.stage(ancestor_in(self.loop.body, op)) for op in fill.ops}) > 1:
                raise error(fill.acquire, "the plan must give a slot's acquire, copies and commit one stage")
        if (edge := self.broken_by(plan)) is not None:
            before, after = (
                f"{op.operation.name} (stage {plan.stage(op)})" for op in (edge.before, edge.after)
            )
            apart = f", {edge.distance} iteration(s) earlier" if edge.distance else ""
            raise error(
                edge.after,
                f"the plan breaks a dependence through {edge.through}: this {after} would run before "
                f"the {before} at {place_of(edge.before) or 'an unknown place'}{apart}",
                "give it a later stage, or a later order",
            )

    def _edge(self, before: Op, after: Op, distance: int, through: str) -> Iterator[Edge]:
        first, second = (ancestor_in(self.loop.body, op) for op in (before, after))
        if first is not None and second is not None and second != terminator(self.loop.body):
            yield Edge(first, second, distance, through)

    def _through_values(self) -> Iterator[Edge]:
        for op in self.ops:
            for value, distance in filter(None, map(self.source_of, inputs(op))):
                yield Edge(producer(value), op, distance, VALUE)

    def _through_registers(self) -> Iterator[Edge]:
        """An MMA's next operand takes the same registers, so the op that makes it comes after the wait."""
        for mma in (op for op in self.ops if isinstance(op, pipe.MmaOp) and is_tile(op.a)):
            maker = producer(origin(mma.a)[0])
            for end in closure([mma], _continuing) if maker is not None else ():
                if isinstance(end, pipe.MmaWaitOp):
                    yield from self._edge(end, maker, 1, REGISTERS)

    def _through_rings(self) -> Iterator[Edge]:
        by_ring: dict[ir.Value, list[Op]] = defaultdict(list)
        for op in walk(self.loop, *_RING_STEPS, pipe.SkipOp):
            by_ring[op.ring].append(op)
        for ring, steps in by_ring.items():
            # Iterations can overlap only where each takes exactly one slot round the ring.
            is_plain = tuple(map(type, steps)) == _RING_STEPS and all(parent(op) == self.loop for op in steps)
            yield from self._edge(steps[-1], steps[0], pipe.RingType.of(ring).depth if is_plain else 1, RING)
            for step, following in itertools.pairwise(steps):
                yield from self._edge(step, following, 0, RING)
            for step in steps:
                for user in closure(slot_users(step), _continuing):
                    yield from self._until_handed_on(step, user, steps)

    def _until_handed_on(self, step: Op, user: Op, steps: list[Op]) -> Iterator[Edge]:
        """Where an iteration takes several slots, any release after the use of one may be that slot's."""
        if isinstance(step, pipe.AcquireOp):
            ends = [Fill.of(step).commit]
        else:
            ends = [op for op in steps if isinstance(op, pipe.ReleaseOp) and comes_before(user, op)]
        for end in ends[:1]:
            yield from self._edge(user, end, 0, RING)

    def _through_memory(self) -> Iterator[Edge]:
        """The accesses to a buffer that changes keep their order. So does any op with other effects."""
        changing = changing_buffers(enclosing(self.loop, pipe.KernelOp))
        touching: dict[Op, set[ir.Value | None]] = {}
        for op in walk(self.loop):
            if isinstance(op, WRITES) or (isinstance(op, READS) and buffer_of(op) in changing):
                touching[op] = set(storage_of(op))
            elif not (isinstance(op, (*READS, *_RING_STEPS, *_ON_SLOTS)) or op.regions or is_pure(op)):
                touching[op] = {None, *changing}
        for buffer in {buffer for buffers in touching.values() for buffer in buffers}:
            chain = [op for op in touching if buffer in touching[op]]
            copies = [op for op in chain if isinstance(op, pipe.CopyAsyncOp)]
            others = [op for op in chain if op not in copies]
            for before, after in itertools.pairwise(others):
                yield from self._edge(before, after, 0, MEMORY)
            yield from self._edge(others[-1], others[0], 1, MEMORY) if others else ()
            for copy, write in itertools.product(copies, (op for op in others if isinstance(op, WRITES))):
                yield from self._copy_and_write(copy, write, chain.index(write) < chain.index(copy))

    def _copy_and_write(self, copy: Op, write: Op, is_written_first: bool) -> Iterator[Edge]:
        """A copy may still be reading until its slot has been waited for."""
        if is_written_first or may_meet_later(write, copy, self.loop):
            yield from self._edge(write, copy, int(not is_written_first), MEMORY)
        slot = producer(copy.buffer, pipe.AcquireOp)
        for wait in (op for op in users(slot.ring) if isinstance(op, pipe.WaitOp)) if slot else ():
            yield from self._edge(wait, write, int(is_written_first), MEMORY)


def _continuing(op: Op) -> list[Op]:
    """What takes a running MMA's token, also from an inner loop: the next of its chain, or its wait."""
    tokens = closure([op.result], merged_into) if isinstance(op, pipe.MmaOp) else []
    return [
        user for token in tokens for user in users(token) if isinstance(user, pipe.MmaOp | pipe.MmaWaitOp)
    ]
