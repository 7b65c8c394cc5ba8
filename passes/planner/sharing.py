"""Lets loops that run one after another use the same rings, so that each has all of the shared memory.

    for k in the blocks below the diagonal: copy through ring 1 ...
    for k in the blocks on it:              copy through ring 2 ...

A ring is empty when its loop ends, so the next loop can go on in it if it fills and reads it in the same way.
A producer then even starts on the second loop while the first is being finished.
"""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from mlir import ir
from mlir.dialects import scf

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.pipe.attributes import ROLE
from mlsysc.passes.analysis.rings import RingUse, buffer_bytes, engine_of, rings_of, roles_of
from mlsysc.passes.kit import Op, ancestors, erase, parent, producer, target_of, users, walk
from mlsysc.passes.planner.loads import Copy, rings_for

T = TypeVar("T")


def is_apart(one: Op, other: Op) -> bool:
    """Whether two loops, or other ops with a body, never run at the same time."""
    return one != other and one not in ancestors(other) and other not in ancestors(one)


def _may_share(kernel: Op) -> bool:
    """Not if other roles will read some of the rings. Without dots, `allocate-shared` can overlay them."""
    is_marked = any(ROLE in op.attributes and not isinstance(op, pipe.AcquireOp) for op in walk(kernel))
    return (
        bool(walk(kernel, tile.DotOp, pipe.MmaOp)) and not is_marked and not target_of(kernel).tensor_columns
    )


def _in_turns(
    rings: Iterable[T], loop_of: Callable[[T], Op], kind_of: Callable[[T], Hashable]
) -> list[list[T]]:
    """Groups of rings of one kind, no two of whose loops run at the same time."""
    by_kind: dict[Hashable, list[list[T]]] = {}
    for ring in rings:
        groups = by_kind.setdefault(kind_of(ring), [])
        free = (group for group in groups if all(is_apart(loop_of(ring), loop_of(other)) for other in group))
        if (group := next(free, None)) is None:
            groups.append(group := [])
        group.append(ring)
    return [group for groups in by_kind.values() for group in groups]


def stage_bytes(grid: Op, copies: list[Copy]) -> int:
    """What one more slot in each ring will take, for the copies of a grid's loops."""

    def kind_of(ring: list[Copy]) -> Hashable:
        may_share = is_shared and isinstance(parent(ring[0].load), scf.ForOp)
        return tuple((copy.buffer, copy.engine, copy.is_operand) for copy in ring) if may_share else id(ring)

    is_shared = len({parent(copy.load) for copy in copies}) > 1 and _may_share(grid)
    groups = _in_turns(rings_for(copies), lambda ring: parent(ring[0].load), kind_of)
    return sum(buffer_bytes(copy.buffer) for group in groups for copy in group[0])


def rings_in_turns(kernel: Op) -> list[list[ir.Value]]:
    """The groups of rings that can become one. Ask before their loops are expanded."""

    def loop_of(ring: ir.Value) -> Op:
        return parent(users(ring)[0])

    def kind_of(ring: ir.Value) -> Hashable:
        use = RingUse.of(producer(ring))
        (fill,) = use.fills
        writers = tuple((engine_of(op), "multicast" in op.attributes) for op in fill.writers)
        role = ROLE in fill.acquire.attributes and fill.acquire.attributes[ROLE]
        return ring.type, writers, role, fill.is_independent(), frozenset(map(type, use.readers))

    rings = [ring.result for ring in rings_of(kernel) if _goes_round_in_one_loop(ring.result)]
    if len(set(map(loop_of, rings))) < 2 or len(roles_of(kernel)) > 1 or not _may_share(kernel):
        return []
    return _in_turns(rings, loop_of, kind_of)


def _goes_round_in_one_loop(ring: ir.Value) -> bool:
    ops = users(ring)
    steps = {pipe.AcquireOp, pipe.CommitOp, pipe.WaitOp, pipe.ReleaseOp}
    is_once = len(ops) == len(steps) and set(map(type, ops)) == steps
    return is_once and isinstance(loop := parent(ops[0]), scf.ForOp) and all(parent(op) == loop for op in ops)


def merge(groups: list[list[ir.Value]]) -> None:
    """Make one ring of those in each group that have been given the same number of slots."""
    for group in groups:
        kept: dict[ir.Type, ir.Value] = {}
        for ring in group:
            if kept.setdefault(ring.type, ring) != ring:
                ring.replace_all_uses_with(kept[ring.type])
                erase(producer(ring))
