"""Turns rings into barriers, and slots into addresses.

    %a = pipe.wait %ring
becomes
    nvgpu.mbarrier.try_wait.parity %full[%slot], %parity
    %a = pipe.buffer at %slot * 16384
    ... advance %slot, and flip %parity when it wraps ...

The positions carry on from one work item to the next. `protocols.py` has what each ring op becomes.
"""

import math
from dataclasses import dataclass
from typing import Any

from mlir import ir
from mlir.dialects import nvvm

from mlsysc.dialects import pipe, tile
from mlsysc.passes.analysis.layouts import is_tile
from mlsysc.passes.analysis.rings import (
    Fill,
    RingUse,
    cluster_shape,
    engine_of,
    fills_in,
    padded_bytes,
    rings_of,
    roles_of,
)
from mlsysc.passes.analysis.shared_map import BARRIER_BYTES
from mlsysc.passes.kit import Op, before, body, clone, erase, error, move, register_pass, replace, walk, when
from mlsysc.passes.manifest import to_attribute
from mlsysc.passes.pipe.allocate_shared import BARRIERS, BUFFERS
from mlsysc.passes.threads.copy_groups import GroupProtocol
from mlsysc.passes.threads.protocols import BarrierProtocol, LocalProtocol, Protocol
from mlsysc.passes.threads.team import Team, elected, thread_in_cta

SHARED_MAP = "pipe.shared_map"
_RING_OPS = (pipe.AcquireOp, pipe.CommitOp, pipe.WaitOp, pipe.ReleaseOp, pipe.SkipOp)


@register_pass("lower-rings")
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
            raise error(ring, "this ring has no place in shared memory", "run allocate-shared first")
    roles, uses = roles_of(kernel), [RingUse.of(ring) for ring in rings]
    solo = [role for role in roles if _only_issues_tma(role)]
    kernel.attributes[SHARED_MAP] = to_attribute([region for use in uses for region in _regions(use)])
    protocols: dict[ir.Value, Protocol] = {}
    grouped: list[GroupProtocol] = []
    with before(roles[0]):
        for use in uses:
            if use.has_barriers:
                protocols[use.ring.result] = BarrierProtocol(use, use.producer in solo)
            else:
                protocols[use.ring.result] = (
                    GroupProtocol(use, grouped) if use.is_grouped else LocalProtocol(use)
                )
        has_peers = any(use.is_multicast for use in uses) and math.prod(cluster_shape(kernel)) > 1
        _initialize([p for p in protocols.values() if isinstance(p, BarrierProtocol)], has_peers)
    for role in roles:
        _lower_role(role, protocols, role in solo)
    if has_peers:  # No CTA may exit while a peer can still arrive on its barriers.
        with ir.InsertionPoint(body(kernel)), kernel.location:
            nvvm.cluster_arrive()
            nvvm.cluster_wait()
    for ring in rings:
        erase(ring)


def _only_issues_tma(role: Op) -> bool:
    """Such a role needs just one thread."""
    ops = walk(role)
    copies = [op for op in ops if isinstance(op, pipe.CopyAsyncOp)]
    needs_all = (pipe.WaitOp, pipe.ReleaseOp, pipe.SyncOp, tile.StoreOp)
    if any(isinstance(op, needs_all) or any(map(is_tile, op.results)) for op in ops):
        return False
    return bool(copies) and all(engine_of(copy) == pipe.Engine.TMA for copy in copies)


def _regions(use: RingUse) -> list[dict[str, Any]]:
    """What the ring takes of shared memory, with names for the simulator's reports."""
    label, depth = use.ring.label.value, use.type.depth
    places = enumerate(zip(use.type.buffers, use.ring.attributes[BUFFERS], strict=True))
    parts = [(f"buffer{n}", "buffer", start, padded_bytes(buffer)) for n, (buffer, start) in places]
    for n, name in enumerate(["full", "empty"] if use.has_barriers else []):
        parts.append(
            (name, "barrier", use.ring.attributes[BARRIERS].value + n * depth * BARRIER_BYTES, BARRIER_BYTES)
        )
    return [
        {"name": f"{label}.{name}", "kind": kind, "offset": start, "bytes": size * depth, "slots": depth}
        for name, kind, start, size in parts
    ]


def _initialize(protocols: list[BarrierProtocol], has_peers: bool) -> None:
    if not protocols:
        return
    with when(thread_in_cta().equals(0)):
        for protocol in protocols:
            protocol.initialize()
        if has_peers:
            nvvm.fence_mbarrier_init()
    if has_peers:
        nvvm.cluster_arrive_relaxed()
        nvvm.cluster_wait()
    nvvm.barrier(None)


def _lower_role(role: Op, protocols: dict[ir.Value, Protocol], is_solo: bool) -> None:
    length = len(body(role).operations)
    ops = walk(role, *_RING_OPS, pipe.StoreAsyncOp)
    fills = {fill.commit: fill for fill in fills_in(role)}
    with ir.InsertionPoint.at_block_begin(body(role)), role.location:
        team = Team.of(role)
    first = len(body(role).operations) - length
    for op in ops:
        with before(op):
            if isinstance(op, pipe.StoreAsyncOp):
                with when(team.warp.equals(0) if op.warp_rows is None else None), when(elected()):
                    clone(op, {})
                results = []
            else:
                results = _lower_op(op, protocols[op.ring], team, fills.get(op))
        replace(op, results)
    with ir.InsertionPoint(body(role)), role.location:
        if any(protocol.is_stored and role in protocol.use.consumers for protocol in protocols.values()):
            nvvm.cp_async_bulk_wait_group(0, read=True)  # Shared memory must outlive the stores that read it.
        if is_solo:
            work = list(body(role).operations)[first:]
            with when(team.warp.equals(0)), when(elected()):
                move(work)


def _lower_op(op: Op, protocol: Protocol, team: Team, fill: Fill | None) -> list[ir.Value]:
    if isinstance(op, pipe.AcquireOp):
        protocol.acquire(team, op)
        return protocol.buffers(protocol.producing)
    if fill is not None:
        protocol.commit(team, fill)
        protocol.producing.advance()
    elif isinstance(op, pipe.WaitOp):
        protocol.wait(team, op)
        buffers = protocol.buffers(protocol.waiting)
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
