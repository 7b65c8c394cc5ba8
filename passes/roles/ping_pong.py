"""Makes consumers take turns at the tensor cores, so that one's vector work hides under another's MMAs.

Where the vector work is inside a loop, the warpgroups of a role take turns in each iteration:

    for ...: pipe.take_turn; mma; mma; pipe.pass_turn; mma_wait; vector work

Where it is all in the epilogue, the role becomes two, which take alternate work items:

    if item is mine: loop; pipe.pass_turn; epilogue
    else:            pipe.skip each of its slots; pipe.take_turn
"""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import scf

from mlsysc.dialects import pipe
from mlsysc.dialects.schedule import record
from mlsysc.dialects.target import WARPGROUP_WARPS
from mlsysc.passes.analysis.dependence import controls, sources
from mlsysc.passes.analysis.rings import fills_in, roles_of
from mlsysc.passes.kit import (
    Op,
    V,
    after,
    before,
    body,
    clone,
    defined_in,
    erase,
    erase_dead_ops,
    error,
    index_type,
    int_type,
    move,
    register_pass,
    request_of,
    schedule_of,
    users,
    walk,
)
from mlsysc.passes.roles.slicing import copy_slice

PLAYERS = 2


@register_pass("ping-pong", after="map-work", before="assign-layouts")
@dataclass(frozen=True)
class PingPong:
    """Alternate the consumers' MMAs, within a work item or between work items."""

    def run(self, module: ir.Module) -> None:
        for kernel in walk(module, pipe.KernelOp):
            roles = [role for role in roles_of(kernel) if walk(role, pipe.MmaOp)]
            if (
                len(roles) != 1
                or walk(kernel, pipe.PassTurnOp)
                or not schedule_of(kernel).get("ping_pong", True)
            ):
                continue
            (role,), warpgroups = roles, roles[0].warps.value // WARPGROUP_WARPS
            loops = [loop for loop in walk(role, scf.ForOp) if _has_vector_work(loop)]
            if loops and warpgroups > 1:
                _alternate_iterations(role, loops, warpgroups)
            elif warpgroups == PLAYERS and _only_consumes(role):
                _alternate_items(role)
            elif request_of(kernel).ping_pong:
                raise error(
                    kernel,
                    "ping_pong=1 needs two consumers and a producer",
                    "use consumers=2,warp_specialize=1",
                )
            record(kernel, ping_pong=bool(walk(kernel, pipe.PassTurnOp)))
            erase_dead_ops(kernel)


def _has_vector_work(loop: Op) -> bool:
    return any(isinstance(op, pipe.MmaWaitOp) and users(op.result) for op in loop.body.operations)


def _alternate_iterations(role: Op, loops: list[Op], warpgroups: int) -> None:
    """A warpgroup must not keep its turn while it waits for an operand that the others write."""
    written = {fill.acquire.ring for fill in fills_in(role) if not fill.is_copy}
    for loop in loops:
        burst: list[Op] = []
        for op in list(loop.body.operations):
            needs_others = isinstance(op, pipe.AcquireOp | pipe.WaitOp) and op.ring in written
            if isinstance(op, pipe.MmaOp):
                burst.append(op)
            elif burst and (isinstance(op, pipe.MmaWaitOp) or needs_others):
                with before(burst[0]):
                    pipe.take_turn()
                with after(burst[-1]):
                    pipe.pass_turn()
                burst = []
    with ir.InsertionPoint.at_block_begin(body(role)), role.location:
        pipe.pass_turn(warpgroup=warpgroups - 1)
    with ir.InsertionPoint(body(role)), role.location:
        pipe.take_turn(warpgroup=0)


def _only_consumes(role: Op) -> bool:
    schedulers = walk(role, pipe.WorkOp)
    if len(schedulers) != 1 or walk(role, pipe.AcquireOp):
        return False
    return len(walk(role, pipe.WaitOp)) == len(walk(schedulers[0], pipe.WaitOp))


def _alternate_items(role: Op) -> None:
    role.attributes["warps"] = ir.IntegerAttr.get(int_type(64), WARPGROUP_WARPS)
    for player in range(PLAYERS):
        with before(role):
            copy = clone(role, {})
        copy.attributes["label"] = ir.StringAttr.get(f"{role.label.value}{player}")
        _take_every_other(walk(copy, pipe.WorkOp)[0], player)
    erase(role)


def _take_every_other(work: Op, player: int) -> None:
    ops, waits = list(body(work).operations), walk(work, pipe.WaitOp)
    needed = [value for value in sources(v for op in waits for v in controls(op)) if defined_in(value, work)]
    last = [
        op for op in ops if isinstance(op, pipe.MmaOp | pipe.WaitOp) or walk(op, pipe.MmaOp, pipe.WaitOp)
    ][-1]
    with after(last):
        passing = pipe.PassTurnOp()
    ops.insert(ops.index(last) + 1, passing)
    with ir.InsertionPoint(body(work)), work.location:
        is_mine = (V(pipe.item_number(index_type())) % PLAYERS).equals(player)
        branch = scf.IfOp(is_mine, [], has_else=True)  # type: ignore[call-arg]
        with ir.InsertionPoint(branch.then_block):
            move(ops)
            scf.YieldOp([])
        with ir.InsertionPoint(branch.else_block):
            copy_slice(branch.then_block, waits, needed)
            pipe.take_turn()
            scf.YieldOp([])
    for wait in walk(branch.else_block, pipe.WaitOp):
        with before(wait):
            pipe.skip(wait.ring)
        erase(wait)
