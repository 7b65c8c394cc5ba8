"""Moves MMAs on tensor memory into a role of their own: one warp for each block of 128 rows.

    pipe.role "consumer" warps 4 { acquire %sums; for ...: wait, mma_into, release; commit; wait, ... }
becomes
    pipe.role "mma" warps 1 { acquire %sums; for ...: wait, mma_into, release; commit }
    pipe.role "consumer" warps 4 { wait, read, store }

The rings between the two get a second slot where tensor memory has room, so that the next MMAs run while the
consumer works. In a loop, MMAs that need the consumer's results are started an iteration late.
"""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import scf

from mlsysc.dialects import pipe
from mlsysc.dialects.schedule import record
from mlsysc.dialects.target import WARPGROUP_WARPS
from mlsysc.passes.analysis.dependence import controls, merged_from, sources
from mlsysc.passes.analysis.registers import share_registers
from mlsysc.passes.analysis.rings import (
    RingUse,
    host_of,
    is_repeatable,
    only_issues,
    ops_on,
    rings_of,
    role_of,
    roles_of,
    set_depth,
)
from mlsysc.passes.analysis.shared_map import tensor_columns
from mlsysc.passes.analysis.tensor_memory import blocks_of
from mlsysc.passes.kit import (
    Op,
    before,
    body,
    closure,
    defined_in,
    erase,
    erase_dead_ops,
    int_type,
    parent,
    producer,
    register_pass,
    request_of,
    schedule_of,
    target_of,
    users,
    walk,
)
from mlsysc.passes.planner.expand import expand
from mlsysc.passes.planner.plan import Plan, loop_ops
from mlsysc.passes.roles.slicing import copy_slice

DOUBLE = 2


@register_pass("specialize-mma", after="map-work", before="assign-layouts")
@dataclass(frozen=True)
class SpecializeMma:
    """Give the MMAs on tensor memory to warps of their own, beside the producer's."""

    def run(self, module: ir.Module) -> None:
        for kernel in walk(module, pipe.KernelOp):
            roles = [role for role in roles_of(kernel) if walk(role, pipe.MmaIntoOp)]
            # A role that runs its own copies ahead has an order of waits that must stay as it is.
            if len(roles) != 1 or only_issues(roles[0]) or len(roles_of(kernel)) == 1:
                continue
            if (issuer := _split_off(kernel, roles[0])) is not None:
                _share_a_warpgroup(kernel, issuer)
                _add_slots(kernel)
                schedule = schedule_of(kernel)
                for loop in (
                    reversed(walk(issuer, scf.ForOp)) if schedule.overlap and schedule.stages > 1 else []
                ):
                    _start_late(loop)
                erase_dead_ops(kernel)
                share_registers(kernel)


def _rings_of(mma: Op) -> list[ir.Value]:
    buffers = closure([value for value in mma.operands if pipe.is_buffer(value.type)], merged_from)
    return [
        slot.ring for slot in (producer(buffer, pipe.AcquireOp, pipe.WaitOp) for buffer in buffers) if slot
    ]


def _split_off(kernel: Op, role: Op) -> Op:
    mmas, moved, shared = walk(role, pipe.MmaIntoOp), list[Op](), list[Op]()
    for use in map(RingUse.of, rings_of(kernel)):
        if use.is_accumulator:
            moved += [op for fill in use.fills for op in (fill.acquire, fill.commit)]
        elif use.is_read_by(pipe.MmaIntoOp):
            ops = [op for op in users(use.ring.result) if isinstance(op, pipe.WaitOp | pipe.ReleaseOp)]
            (shared if use.is_read_by(pipe.ReadOp) else moved).extend(op for op in ops if role_of(op) == role)
    ops = [*mmas, *moved, *shared]
    direct = [value for op in ops for value in (*op.operands, *controls(op))]
    values = [value for value in sources(direct) if defined_in(value, role)]
    if not all(is_repeatable(value) for value in values if not pipe.is_buffer(value.type)):
        return None
    with before(role):
        issuer = pipe.RoleOp("mma", blocks_of(mmas[0].acc.type))
        with ir.InsertionPoint(issuer.regions[0].blocks.append()):
            copy_slice(body(role), ops, values)
    for op in (*mmas, *moved):
        erase(op)
    erase_dead_ops(role)
    return issuer


def _share_a_warpgroup(kernel: Op, issuer: Op) -> None:
    """The roles before the consumer must fill whole warpgroups, and one thread is all that TMA needs."""
    roles = roles_of(kernel)
    neighbour, blocks = roles[roles.index(issuer) - 1], issuer.warps.value
    shrinks = only_issues(neighbour) and neighbour.warps.value > blocks
    role, warps = (neighbour, neighbour.warps.value - blocks) if shrinks else (issuer, WARPGROUP_WARPS)
    role.attributes["warps"] = ir.IntegerAttr.get(int_type(64), warps)


def _add_slots(kernel: Op) -> None:
    uses = [use for use in map(RingUse.of, rings_of(kernel)) if use.in_tensor_memory and not use.is_updated]
    asked, depths = request_of(kernel).get("accumulators"), []
    for use in uses:
        set_depth(
            use.ring.result,
            asked if asked and use.is_accumulator else schedule_of(kernel).get("accumulators", DOUBLE),
        )
        if tensor_columns(kernel) > target_of(kernel).tensor_columns and not (asked and use.is_accumulator):
            set_depth(use.ring.result, 1)
        if (host := host_of(use.ring)) is not None:
            set_depth(use.ring.result, pipe.RingType.of(host.result).depth)
        depths += [use.type.depth] if use.is_accumulator else []
    record(kernel, accumulators=max(depths, default=1))


def _start_late(loop: Op) -> None:
    """The MMAs before those that wait for the consumer then run under the consumer's work."""

    def waits_for_consumer(mma: Op) -> bool:
        rings = [ring for ring in _rings_of(mma) if any(parent(op) == loop for op in users(ring))]
        uses = [RingUse.of(producer(ring)) for ring in rings]
        return any(use.is_updated or not (use.is_accumulator or use.fills[0].is_copy) for use in uses)

    ops = loop_ops(loop)
    mmas = [op for op in ops if isinstance(op, pipe.MmaIntoOp)]
    first = next((n for n, mma in enumerate(mmas) if waits_for_consumer(mma)), 0)
    if first == 0 or any(op.regions for op in ops):
        return
    early, late = ({ring for mma in part for ring in _rings_of(mma)} for part in (mmas[:first], mmas[first:]))
    held = [ring for ring in early & late if any(op in ops for op in ops_on(ring, pipe.ReleaseOp))]
    held += [ring for ring in late if host_of(producer(ring)) is not None]
    if any(pipe.RingType.of(ring).depth == 1 for ring in held) or {m.acc for m in mmas[:first]} & {
        m.acc for m in mmas[first:]
    }:
        return
    behind = [
        op
        for op in ops
        if op in mmas[first:]
        or (getattr(op, "ring", None) in late and (op.ring not in early or isinstance(op, pipe.ReleaseOp)))
    ]
    expand(loop, Plan([op for op in ops if op not in behind] + behind, dict.fromkeys(behind, 1)))
