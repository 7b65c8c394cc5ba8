"""Counts the groups that may stay in flight at each wait on a ring that a role fills itself by cp.async.

    pipe.wait %ring
becomes
    pipe.wait %ring {pipe.later_groups = 1}

Each commit on such a ring closes a cp.async group. The count is only a hint: where there are fewer younger
groups, as at the end of a loop, the wait drains them all.
"""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import scf

from mlsysc.dialects import pipe
from mlsysc.dialects.pipe.attributes import LATER_GROUPS
from mlsysc.passes.analysis.rings import RingUse, rings_of, roles_of
from mlsysc.passes.kit import blocks_of, body, int_type, register_pass, walk

MOST_LATER_GROUPS = 30
"""A thread keeps one bit of a word for each group in flight."""


@register_pass("group-copies", after="map-work", before="allocate-shared")
@dataclass(frozen=True)
class GroupCopies:
    """Let a wait for a role's own cp.async copies leave the younger ones in flight."""

    def run(self, module: ir.Module) -> None:
        for kernel in walk(module, pipe.KernelOp):
            rings = [ring.result for ring in rings_of(kernel) if RingUse.of(ring).is_grouped]
            for role in roles_of(kernel) if rings else []:
                _count(body(role), rings, [])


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
