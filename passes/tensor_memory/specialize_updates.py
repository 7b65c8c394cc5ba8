"""Gives an accumulator that is updated in place to a role of its own, which also stores it.

    pipe.role "consumer" { for ...: %f = ...; wait %sums, write(read * broadcast %f), release; ...; store }
becomes
    pipe.role "correction" { for ...: wait %sums, write(read * broadcast (read %mail)), release; ...; store }
    pipe.role "consumer" { for ...: %f = ...; write %f to %mail; ... }

The consumer then neither waits for the accumulator's MMAs nor holds it in registers. This is done where all
that the new role needs of the old one is vectors, which go through small rings in shared memory.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from mlir import ir

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.pipe.attributes import ORDERED
from mlsysc.passes.analysis.accesses import READS, WRITES, buffer_of, changing_reads
from mlsysc.passes.analysis.dependence import controls, sources
from mlsysc.passes.analysis.layouts import is_tile
from mlsysc.passes.analysis.registers import share_registers
from mlsysc.passes.analysis.rings import (
    RingUse,
    acquire,
    buffer_for,
    declare_ring,
    is_repeatable,
    ops_on,
    rings_of,
    roles_of,
    wait,
)
from mlsysc.passes.kit import (
    Op,
    before,
    body,
    closure,
    defined_in,
    erase,
    erase_dead_ops,
    inputs,
    is_pure,
    producer,
    register_pass,
    users,
    walk,
)
from mlsysc.passes.roles.slicing import copy_slice

MAIL_SLOTS = 2
MAX_WARPS = 20
"""With more, the roles have too few registers."""


@register_pass("specialize-updates", after="map-work", before="assign-layouts")
@dataclass(frozen=True)
class SpecializeUpdates:
    """Move the rescaling and the store of an accumulator in tensor memory to warpgroups of their own."""

    def run(self, module: ir.Module) -> None:
        for kernel in walk(module, pipe.KernelOp):
            uses = [use for use in map(RingUse.of, rings_of(kernel)) if use.is_updated]
            if len(uses) != 1 or uses[0].producer in uses[0].consumers or len(uses[0].consumers) != 1:
                continue
            (role,), warps = uses[0].consumers, sum(other.warps.value for other in roles_of(kernel))
            has_other_work = len({op.ring for op in walk(role, pipe.WaitOp, pipe.AcquireOp)}) > 1
            if has_other_work and role.label.value != "correction" and warps + role.warps.value <= MAX_WARPS:
                _split_off(kernel, role, uses[0])


def _reached(ops: Iterable[Op]) -> list[Op]:
    """Some ops, and all that use their results in turn."""
    return closure(ops, lambda op: [user for result in op.results for user in users(result)])


def _sinks(kernel: Op, use: RingUse) -> list[Op] | None:
    """The writes and stores that the accumulator's values end in; None if they go anywhere else."""
    reached = [op for op in _reached(use.readers) if op not in use.readers]
    stores = [op for op in reached if isinstance(op, tile.StoreOp)]
    if not all(op in stores or _can_move(op) for op in reached):
        return None
    # Nothing orders the accesses of the two roles.
    others = [op for op in walk(kernel, *READS, *WRITES) if op not in stores]
    if any(buffer_of(op) in map(buffer_of, stores) or ORDERED in op.attributes for op in others):
        return None
    return None if changing_reads(kernel) else [*(op for op in use.readers if not op.results), *stores]


def _mail(sinks: list[Op], use: RingUse) -> list[tuple[Op, int]] | None:
    """The operands that must come from the old role; None if one is not a vector."""

    def is_foreign(value: ir.Value) -> bool:
        """Whether the old role alone can compute it."""
        makers = [op for op in map(producer, sources([value])) if op is not None and op not in use.readers]
        return any(
            isinstance(op, pipe.ReadOp) or (op.regions and any(map(is_tile, op.results))) for op in makers
        )

    def is_own(value: ir.Value) -> bool:
        return any(producer(source) in use.readers for source in sources([value]) if producer(source))

    mail, pending = [], list(sinks)
    for op in pending:
        scalars = [x for x in (*inputs(op), *controls(op)) if not is_tile(x) and not pipe.is_buffer(x.type)]
        if not all(map(_is_known, sources(scalars))):
            return None
        for position, value in enumerate(op.operands):
            maker = producer(value)
            if not is_tile(value):
                continue
            if value.type.rank == 1 and is_foreign(value) and not is_own(value):
                mail.append((op, position))
            elif maker is None or not (maker in use.readers or _can_move(maker)):
                return None
            elif maker not in pending:
                pending.append(maker)
    # An op that gets mail moves, so the old role must have no use for it.
    return mail if all(op in pending for op in _reached(op for op, _ in mail)) else None


def _can_move(op: Op) -> bool:
    return isinstance(op, tile.LoadOp | tile.ReduceOp) or (is_pure(op) and not op.regions)


def _is_known(value: ir.Value) -> bool:
    return isinstance(value.type, ir.MemRefType) or is_repeatable(value)


def _split_off(kernel: Op, role: Op, use: RingUse) -> None:
    sinks = _sinks(kernel, use)
    if sinks is None or (mail := _mail(sinks, use)) is None:
        return
    ring_ops = [*ops_on(use.ring.result, pipe.WaitOp), *ops_on(use.ring.result, pipe.ReleaseOp)]
    for op, position in mail:
        value = op.operands[position]
        ring = declare_ring(op, "mail", [buffer_for(value.type)], MAIL_SLOTS)
        with before(op):
            pipe.write(value, acquire(ring)[0])
            pipe.commit(ring)
            op.operands[position] = pipe.read(value.type, wait(ring)[0])
            pipe.release(ring, [])
        ring_ops += [*ops_on(ring, pipe.WaitOp), *ops_on(ring, pipe.ReleaseOp)]
    direct = [value for op in (*sinks, *ring_ops) for value in (*op.operands, *controls(op))]
    with before(role):
        corrector = pipe.RoleOp("correction", role.warps.value)
        with ir.InsertionPoint(corrector.regions[0].blocks.append()):
            copy_slice(body(role), [*sinks, *ring_ops], (v for v in sources(direct) if defined_in(v, role)))
    for op in sinks:
        erase(op)
    erase_dead_ops(role)
    for op in ring_ops:
        erase(op)
    erase_dead_ops(kernel)
    share_registers(kernel)
