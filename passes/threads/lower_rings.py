"""Turns rings into barriers, and slots into addresses.

    %a = pipe.wait %ring
becomes
    nvgpu.mbarrier.try_wait.parity %full[%slot], %parity
    %a = pipe.buffer at %slot * 16384
    ... advance %slot, and flip %parity when it wraps ...

The positions carry on from one work item to the next. `protocols.py` has what each ring op becomes.
"""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

from mlir import ir
from mlir.dialects import nvvm

from mlsysc.dialects import pipe
from mlsysc.dialects.pipe.attributes import ALL_PROXIES, BARRIERS, BUFFERS, SHARED_MAP
from mlsysc.passes.analysis.rings import (
    Fill,
    RingUse,
    cluster_shape,
    fills_in,
    is_paired,
    issuers,
    only_issues,
    padded_bytes,
    rings_of,
    roles_of,
)
from mlsysc.passes.analysis.shared_map import BARRIER_BYTES
from mlsysc.passes.kit import (
    Op,
    ancestor_in,
    before,
    body,
    clone,
    convert,
    erase,
    error,
    index_type,
    move,
    parent,
    register_pass,
    replace,
    target_of,
    walk,
    when,
)
from mlsysc.passes.manifest import to_attribute
from mlsysc.passes.threads.copy_groups import GroupProtocol
from mlsysc.passes.threads.protocols import (
    AnswerProtocol,
    BarrierProtocol,
    CounterProtocol,
    ExchangeProtocol,
    LocalProtocol,
    Protocol,
    fence_proxies,
)
from mlsysc.passes.threads.team import Team, elected, thread_in_cta
from mlsysc.passes.threads.tensor_protocol import Allocation, TensorProtocol, fence_before_signal, issuing
from mlsysc.passes.work.launch_control import is_counted

_RING_OPS = (pipe.AcquireOp, pipe.CommitOp, pipe.WaitOp, pipe.ReleaseOp, pipe.SkipOp)


@register_pass("lower-rings", after="allocate-shared", before="lower-to-threads")
@dataclass(frozen=True)
class LowerRings:
    """Derive positions, parities, arrival counts and byte counts from each ring's producers and consumers."""

    def run(self, module: ir.Module) -> None:
        for kernel in walk(module, pipe.KernelOp):
            if rings := rings_of(kernel):
                _lower_kernel(kernel, rings)


def _lower_kernel(kernel: Op, rings: list[Op]) -> None:
    for ring in rings:
        if BUFFERS not in ring.attributes:
            raise error(
                ring,
                "this ring has no place in memory",
                "run allocate-tensor-memory and allocate-shared first",
            )
    roles, uses = roles_of(kernel), [RingUse.of(ring) for ring in rings]
    solo = {role: issuers(role) or 1 for role in roles if only_issues(role)}
    kernel.attributes[SHARED_MAP] = to_attribute([region for use in uses for region in _regions(use)])
    has_peers = math.prod(cluster_shape(kernel)) > 1 and (
        is_paired(kernel) or any(u.is_multicast for u in uses)
    )
    # No CTA may exit while a peer can still reach it. A barrier of the cluster costs about a microsecond, so
    # where peers only release slots, each producer waits for those releases instead.
    ends_together = has_peers and any(use.in_tensor_memory or use.is_read_by(pipe.StolenOp) for use in uses)
    grouped: list[GroupProtocol] = []

    def protocol_for(use: RingUse) -> Protocol:
        if allocation is not None and use.meets_tensor_cores:
            return TensorProtocol(use, solo, allocation)
        if use.is_exchange:
            return ExchangeProtocol(use, solo)
        if use.is_read_by(pipe.StolenOp):
            return (CounterProtocol if is_counted(kernel) else AnswerProtocol)(use, solo)
        if use.has_barriers:
            return BarrierProtocol(use, solo)
        return GroupProtocol(use, grouped) if use.is_grouped else LocalProtocol(use)

    with before(roles[0]):
        allocation = Allocation(kernel) if any(use.in_tensor_memory for use in uses) else None
        protocols = {use.ring.result: protocol_for(use) for use in uses}
        _set_up([p for p in protocols.values() if isinstance(p, BarrierProtocol)], allocation, has_peers)
    for sync in walk(kernel, pipe.SyncOp) if target_of(kernel).tma else []:
        if ALL_PROXIES in sync.attributes:
            with before(sync):
                fence_proxies()
    for role in roles:
        _lower_role(role, protocols, solo.get(role, 0), ends_together)
    with ir.InsertionPoint(body(kernel)), kernel.location:
        _tear_down(allocation, ends_together)
    for ring in rings:
        erase(ring)


def _regions(use: RingUse) -> list[dict[str, Any]]:
    """What the ring takes of shared memory, with names for the simulator's reports."""
    label, depth = use.ring.label.value, use.type.depth
    places = enumerate(zip(use.type.buffers, use.ring.attributes[BUFFERS], strict=True))
    buffers = [(f"buffer{n}", "buffer", start, padded_bytes(buffer), depth) for n, (buffer, start) in places]
    parts = [] if use.in_tensor_memory else buffers
    for n, name in enumerate(["full", "empty"] if use.has_barriers else []):
        start = use.ring.attributes[BARRIERS].value + n * use.blocks * depth * BARRIER_BYTES
        parts.append((name, "barrier", start, BARRIER_BYTES, use.blocks * depth))
    return [
        {"name": f"{label}.{name}", "kind": kind, "offset": start, "bytes": size * slots, "slots": slots}
        for name, kind, start, size, slots in parts
    ]


def _set_up(protocols: list[BarrierProtocol], allocation: Allocation | None, has_peers: bool) -> None:
    if not protocols:
        return
    with when(thread_in_cta().equals(0)):
        for protocol in protocols:
            protocol.initialize()
        if has_peers:
            nvvm.fence_mbarrier_init()
    if has_peers:
        nvvm.cluster_arrive_relaxed()
        if (first := _first_exchange(protocols)) is not None:
            with before(first):
                nvvm.cluster_wait()
            return
        nvvm.cluster_wait()
    if allocation is not None:
        allocation.request()
    if allocation is not None and has_peers:  # The first CTA's MMAs write to the other's allocation too.
        nvvm.cluster_arrive()
        nvvm.cluster_wait()
    else:
        nvvm.barrier(None)
    if allocation is not None:
        allocation.receive()


def _first_exchange(protocols: list[BarrierProtocol]) -> Op | None:
    """If only a lone role's exchanges use barriers, it can start its loads while the peers set theirs up."""
    role = protocols[0].use.producer
    if roles_of(parent(role)) != [role] or not all(protocol.use.is_exchange for protocol in protocols):
        return None
    around = {ancestor_in(body(role), fill.acquire) for each in protocols for fill in each.use.fills}
    return next(op for op in body(role).operations if op in around)


def _tear_down(allocation: Allocation | None, ends_together: bool) -> None:
    if allocation is not None:
        fence_before_signal()
    if ends_together:
        nvvm.cluster_arrive()
        nvvm.cluster_wait()
    elif allocation is not None:
        nvvm.barrier(None)
    if allocation is not None:
        allocation.free()


def _lower_role(
    role: Op, protocols: dict[ir.Value, Protocol], solo_threads: int, ends_together: bool
) -> None:
    length = len(body(role).operations)
    ops = walk(role, *_RING_OPS, pipe.StoreAsyncOp, pipe.MmaIntoOp)
    fills = {fill.commit: fill for fill in fills_in(role)}
    with ir.InsertionPoint.at_block_begin(body(role)), role.location:
        team = dataclasses.replace(Team.of(role), is_solo=solo_threads > 0, issuers=issuers(role))
    first = len(body(role).operations) - length
    for op in ops:
        with before(op):
            results = []
            if isinstance(op, pipe.StoreAsyncOp):
                with when(team.warp.equals(0) if op.warp_rows is None else None), when(elected()):
                    clone(op, {})
            elif isinstance(op, pipe.MmaIntoOp):
                _issue(op, team)
            else:
                results = _lower_op(op, protocols[op.ring], team, fills.get(op))
        replace(op, results)
    with ir.InsertionPoint(body(role)), role.location:
        if any(protocol.is_stored and role in protocol.use.consumers for protocol in protocols.values()):
            nvvm.cp_async_bulk_wait_group(0, read=True)  # Shared memory must outlive the stores that read it.
        for protocol in protocols.values():
            is_mine = protocol.use.producer == role
            if is_mine and isinstance(protocol, BarrierProtocol) and protocol.must_drain(ends_together):
                protocol.drain(team)
        if team.is_solo:
            work = list(body(role).operations)[first:]
            with (
                when(team.warp.equals(0) if solo_threads == 1 else team.warp < solo_threads),
                when(elected()),
            ):
                move(work)


def _issue(mma: Op, team: Team) -> None:
    flags = {name: bool(getattr(mma, name)) for name in ("transpose_a", "transpose_b", "paired")}
    with issuing(team, flags["paired"]):
        block = convert(team.block(team.issuers), index_type())
        pipe.mma_into(mma.acc, mma.accumulate, mma.a, mma.b, mma.scales, block=block, **flags)


def _lower_op(op: Op, protocol: Protocol, team: Team, fill: Fill | None) -> list[ir.Value]:
    if isinstance(op, pipe.AcquireOp):
        protocol.acquire(team, op)
        return protocol.buffers(protocol.producing, team)
    if fill is not None:
        protocol.commit(team, fill)
        protocol.producing.advance()
    elif isinstance(op, pipe.WaitOp):
        protocol.wait(team, op)
        buffers = protocol.buffers(protocol.waiting, team)
        protocol.waiting.advance()
        return buffers
    elif isinstance(op, pipe.ReleaseOp):
        protocol.release(team)
        protocol.releasing.advance()
    elif isinstance(op, pipe.SkipOp):
        protocol.waiting.advance()
        protocol.releasing.advance()
    else:
        raise error(op, "this commit has no acquire before it in its block")
    return []
