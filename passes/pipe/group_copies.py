"""Arranges a loop that copies its own operands by cp.async so that it needs one barrier an iteration.

    for k: if k + 2 < n: acquire, copy, commit; wait; read; dot; release
becomes
    for k: wait {pipe.later_groups = 1}; read; dot; if k + 2 < n: acquire, copy, commit; release

Each commit on such a ring closes a cp.async group, and a wait ends in a barrier of the role. That barrier
also shows that everyone has released the slot before, so a copy that follows it needs none of its own.
The copy goes after the dot, so that the MMAs start at once, unless it is for the very next iteration.
`pipe.later_groups` is how many younger groups the wait expects to leave in flight. It is only a hint: where
there are fewer, as at the end of the loop, the wait drains them all.
"""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import scf

from mlsysc.dialects import pipe
from mlsysc.passes.analysis.rings import RingUse, rings_of, roles_of
from mlsysc.passes.kit import Op, blocks_of, body, int_type, register_pass, schedule_of, walk

LATER_GROUPS = "pipe.later_groups"
MOST_LATER_GROUPS = 30
"""A thread keeps one bit of a word for each group in flight."""


@register_pass("group-copies")
@dataclass(frozen=True)
class GroupCopies:
    """Start a role's own cp.async copies behind the barrier of its wait, and count the groups in flight."""

    def run(self, module: ir.Module) -> None:
        for kernel in walk(module, pipe.KernelOp):
            rings = [ring.result for ring in rings_of(kernel) if RingUse.of(ring).is_grouped]
            pipelined = [
                ring for ring in rings if 1 < pipe.RingType.of(ring).depth == schedule_of(kernel).stages
            ]
            for loop in walk(kernel, scf.ForOp) if pipelined else []:
                _sink_copies(loop, pipelined)
            for role in roles_of(kernel) if rings else []:
                _count(body(role), rings, [])


def _sink_copies(loop: Op, rings: list[ir.Value]) -> None:
    """Copies that `pipeline` has run ahead are guarded, and are for a later iteration than the wait."""
    ops = list(loop.body.operations)
    wait = next((op for op in ops if isinstance(op, pipe.WaitOp) and op.ring in rings), None)
    if wait is None or not _is_primed(loop, wait.ring):
        return
    earlier, later = ops[: ops.index(wait)], ops[ops.index(wait) + 1 :]
    has_slack = pipe.RingType.of(wait.ring).depth > 2
    place = next((op for op in later if has_slack and isinstance(op, pipe.ReleaseOp)), later[0])
    for op in earlier:
        filled = [acquire.ring for acquire in walk(op, pipe.AcquireOp)]
        is_ahead = isinstance(op, scf.IfOp) and not op.results and filled and all(r in rings for r in filled)
        if is_ahead and not walk(op, pipe.WaitOp):
            op.move_before(place)


def _is_primed(loop: Op, ring: ir.Value) -> bool:
    """Whether a slot is filled just before the loop, for its first wait."""
    ops = list(loop.operation.block.operations)
    earlier = [inner for op in ops[: ops.index(loop)] for inner in (op, *walk(op))]
    on_ring = [op for op in earlier if isinstance(op, pipe.CommitOp | pipe.WaitOp) and op.ring == ring]
    return bool(on_ring) and isinstance(on_ring[-1], pipe.CommitOp)


def _count(block: ir.Block, rings: list[ir.Value], groups: list[ir.Value | None]) -> None:
    """Follow the groups as if every condition held. One that has been waited for becomes None."""
    for op in block.operations:
        if isinstance(op, pipe.CommitOp) and op.ring in rings:
            groups.append(op.ring)
        elif isinstance(op, pipe.WaitOp) and op.ring in rings:
            oldest = next((n for n, ring in enumerate(groups) if ring is not None and ring == op.ring), None)
            later = 0 if oldest is None else min(len(groups) - 1 - oldest, MOST_LATER_GROUPS)
            op.attributes[LATER_GROUPS] = ir.IntegerAttr.get(int_type(64), later)
            if oldest is not None:
                groups[oldest] = None
        elif op.regions:
            _count(blocks_of(op)[0], rings, groups)
            if isinstance(op, scf.ForOp) and walk(op, pipe.WaitOp):
                groups.clear()  # The guards of its last iterations fail, so a loop drains its rings.
