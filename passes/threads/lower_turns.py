"""Turns become named barriers: each warpgroup waits on its own, and arrives on that of the next.

pipe.take_turn      ->  bar.sync   mine, 256
pipe.pass_turn      ->  bar.arrive next, 256
"""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import nvvm

from mlsysc.dialects import pipe
from mlsysc.dialects.target import WARP_SIZE, WARPGROUP_WARPS
from mlsysc.passes.analysis.rings import roles_of
from mlsysc.passes.kit import Op, before, body, erase, error, register_pass, select, walk, when
from mlsysc.passes.threads.team import Team, i32

NAMED_BARRIERS = 16
PAIR_THREADS = 2 * WARPGROUP_WARPS * WARP_SIZE


@register_pass("lower-turns", after="map-work", before="lower-rings")
@dataclass(frozen=True)
class LowerTurns:
    """Lower `pipe.take_turn` and `pipe.pass_turn` to named barriers."""

    def run(self, module: ir.Module) -> None:
        for kernel in walk(module, pipe.KernelOp):
            roles = roles_of(kernel)
            players = [role for role in roles if walk(role, pipe.TakeTurnOp, pipe.PassTurnOp)]
            counts = [role.warps.value // WARPGROUP_WARPS for role in players]
            first = 1 + len(roles)  # After the barriers of the CTA and of each role.
            if any(role.warps.value % WARPGROUP_WARPS for role in players) or sum(counts) == 1:
                raise error(kernel, "turns need two or more whole warpgroups")
            if first + sum(counts) > NAMED_BARRIERS:
                raise error(
                    kernel,
                    f"the turns need {first + sum(counts)} named barriers; there are {NAMED_BARRIERS}",
                )
            for position, role in enumerate(players):
                _lower(role, range(first, first + sum(counts)), sum(counts[:position]))


def _lower(role: Op, barriers: range, earlier: int) -> None:
    with ir.InsertionPoint.at_block_begin(body(role)), role.location:
        warpgroup = Team.of(role).warp // WARPGROUP_WARPS if role.warps.value > WARPGROUP_WARPS else i32(0)
        mine = warpgroup + barriers[earlier]
        following = select(mine.equals(barriers[-1]), i32(barriers[0]), mine + 1)
    for op in walk(role, pipe.TakeTurnOp, pipe.PassTurnOp):
        with before(op), when(None if op.warpgroup is None else warpgroup.equals(op.warpgroup.value)):
            if isinstance(op, pipe.TakeTurnOp):
                nvvm.barrier(None, barrier_id=mine, number_of_threads=i32(PAIR_THREADS))
            else:
                nvvm.barrier_arrive(i32(PAIR_THREADS), barrier_id=following)
        erase(op)
