"""The protocol of rings that tensor memory's MMAs fill or read (PTX ISA, "Memory Consistency Model for 5th
generation of TensorCore operations").

An MMA's side of a ring is one thread, whose `tcgen05.commit` arrives when its MMAs have finished. In a pair
of CTAs that thread is in the first, so both CTAs signal the first's barriers, and its commits reach both.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from mlir import ir
from mlir.dialects import llvm, nvgpu, nvvm

from mlsysc.dialects import pipe
from mlsysc.dialects.pipe.attributes import BARRIERS, BUFFERS, SHARED_BYTES, TENSOR_ADDRESS, TENSOR_COLUMNS
from mlsysc.dialects.target import WARP_SIZE, WARPGROUP_WARPS
from mlsysc.passes.analysis.rings import (
    Fill,
    RingUse,
    cluster_shape,
    guest_of,
    host_of,
    is_paired,
    issuers,
    role_of,
)
from mlsysc.passes.analysis.shared_map import BARRIER_BYTES
from mlsysc.passes.analysis.tensor_memory import block_columns, buffer_columns
from mlsysc.passes.kit import Op, V, constant, convert, index_type, int_type, parent, target_of, when
from mlsysc.passes.threads.protocols import BarrierProtocol, Cursor, barrier_group, barrier_pointer
from mlsysc.passes.threads.ptx import CLUSTER_SPACE, TENSOR_SPACE, pointer_type
from mlsysc.passes.threads.team import Team, elected, i32, sync_warp, thread_in_cta
from mlsysc.passes.work.lower_work import cluster_position

PAIR_SIZE = 2
RESERVED_BYTES = 1024
"""The shared memory that the system takes for each CTA."""


def cta_group(paired: bool) -> nvvm.CTAGroupKind:
    return nvvm.CTAGroupKind.CTA_2 if paired else nvvm.CTAGroupKind.CTA_1


def fence_before_signal() -> None:
    nvvm.tcgen05_fence(nvvm.Tcgen05FenceKind.BEFORE_THREAD_SYNC)


def fence_after_wait() -> None:
    nvvm.tcgen05_fence(nvvm.Tcgen05FenceKind.AFTER_THREAD_SYNC)


def _is_leader(paired: bool) -> V | None:
    return cluster_position((PAIR_SIZE, 1), 0).equals(0) if paired else None


@contextmanager
def issuing(team: Team, paired: bool, whole_warp: bool = False) -> Iterator[None]:
    """Build ops for the threads that start MMAs: one of the first warp of each block's first warpgroup."""
    with when(_is_leader(paired)):
        if team.is_solo:
            yield
            return
        is_first = (team.warp % WARPGROUP_WARPS).equals(0) & (team.warp < team.issuers * WARPGROUP_WARPS)
        with when(is_first), when(None if whole_warp else elected()):
            yield


def _reserve_its_share(kernel: Op, columns: int) -> None:
    """Take as large a share of shared memory as of tensor memory, so that no CTA waits for its columns.

    The hardware places CTAs without regard to tensor memory. Two clusters on the same two SMs could each get
    the last columns of one, and wait for ever for the other's.
    """
    target = target_of(kernel)
    share = (target.shared_bytes + RESERVED_BYTES) * columns // target.tensor_columns - RESERVED_BYTES
    size = max(kernel.attributes[SHARED_BYTES].value, share)
    kernel.attributes[SHARED_BYTES] = ir.IntegerAttr.get(int_type(64), size)


class Allocation:
    """A kernel's columns of tensor memory, which the first warp of each CTA allocates and frees."""

    def __init__(self, kernel: Op) -> None:
        self.columns, self.group = kernel.attributes[TENSOR_COLUMNS].value, cta_group(is_paired(kernel))
        if math.prod(cluster_shape(kernel)) > 1:
            _reserve_its_share(kernel, self.columns)
        # At this level, only nvgpu's barriers have addresses.
        self._word = barrier_pointer(barrier_group(kernel.attributes[TENSOR_ADDRESS].value, 1), constant(0))

    def request(self) -> None:
        """Before the barrier that ends the kernel's set-up."""
        with when(thread_in_cta() < WARP_SIZE):
            sync_warp()
            nvvm.tcgen05_alloc(self._word, i32(self.columns), group=self.group)
            nvvm.tcgen05_relinquish_alloc_permit(group=self.group)
        fence_before_signal()

    def receive(self) -> None:
        """After that barrier."""
        fence_after_wait()
        self.address = V(llvm.load(int_type(), self._word))

    def free(self) -> None:
        """After the barrier that ends the kernel."""
        with when(thread_in_cta() < WARP_SIZE):
            fence_after_wait()
            pointer = llvm.inttoptr(pointer_type(TENSOR_SPACE), self.address)
            nvvm.tcgen05_dealloc(pointer, i32(self.columns), group=self.group)


class TensorProtocol(BarrierProtocol):
    """A ring in tensor memory has barriers for each block of rows."""

    def __init__(self, use: RingUse, solo: dict[Op, int], allocation: Allocation) -> None:
        super().__init__(use, solo)
        self.allocation, self.paired = allocation, is_paired(parent(use.ring))
        self.in_tensor_memory, self.is_accumulator = use.in_tensor_memory, use.is_accumulator
        self.multiplying = {role_of(op) for op in use.readers if isinstance(op, pipe.MmaIntoOp)}
        others = {role_of(op) for op in use.readers if not isinstance(op, pipe.MmaIntoOp)}
        self.reading = {role for role in use.consumers if role in others or role not in self.multiplying}
        """The roles whose own threads read the slots."""
        self.guest_empty = None
        if (guest := guest_of(use.ring)) is not None:
            start = guest.attributes[BARRIERS].value + self.count * BARRIER_BYTES
            self.guest_empty = barrier_group(start, self.count)

    def arrivals(self) -> tuple[int, int]:
        filled = 1 if self.is_accumulator else super().arrivals()[0] // self.blocks
        warps = sum(role.warps.value for role in self.reading) * (PAIR_SIZE if self.paired else 1)
        return filled, (warps + sum(map(issuers, self.multiplying))) // self.blocks * self.peers

    def must_drain(self, ends_together: bool) -> bool:
        return bool(self.multiplying)

    def buffers(self, cursor: Cursor, team: Team) -> list[ir.Value]:
        if not self.in_tensor_memory:
            return super().buffers(cursor, team)
        places = zip(self.use.type.buffers, self.use.ring.attributes[BUFFERS], strict=True)
        addresses = [
            (type, self.allocation.address + start + self._offset(type, cursor, team))
            for type, start in places
        ]
        return [pipe.buffer(type, convert(address, index_type())) for type, address in addresses]

    def _offset(self, buffer: ir.MemRefType, cursor: Cursor, team: Team) -> V:
        if (host := host_of(self.use.ring)) is None:
            return cursor.slot() * buffer_columns(buffer)
        # A thread reaches only its own block, so the gaps before that can be part of the buffer's address.
        sums = pipe.RingType.of(host.result).buffers[0]
        gap = block_columns(sums) - block_columns(buffer)
        return cursor.slot() * buffer_columns(sums) + team.block(self.blocks) * gap

    def barrier(self, cursor: Cursor, team: Team) -> V:
        slot = super().barrier(cursor, team)
        return slot + convert(team.block(self.blocks), index_type()) * self.depth if self.blocks > 1 else slot

    def _arrive_after_mmas(self, group: ir.Value, cursor: Cursor, team: Team) -> None:
        with issuing(team, self.paired):
            mask = i32((1 << PAIR_SIZE) - 1) if self.paired else self.peer_mask() if self.ctas > 1 else None
            nvvm.tcgen05_commit(
                barrier_pointer(group, self.barrier(cursor, team)),
                multicast_mask=None if mask is None else convert(mask, int_type(16)),
                group=cta_group(self.paired),
            )

    def acquire(self, team: Team, op: Op) -> None:
        if self.is_accumulator:
            with issuing(team, self.paired, whole_warp=True):
                super().acquire(team, op)
                if self.guest_empty is not None:  # MMAs into different accumulators may overtake each other.
                    self._await(self.guest_empty, self.producing, team, self.producing.parity() ^ 1)
                fence_after_wait()
            return
        super().acquire(team, op)
        if self.in_tensor_memory:
            fence_after_wait()

    def commit(self, team: Team, fill: Fill) -> None:
        if self.is_accumulator:
            self._arrive_after_mmas(self.full, self.producing, team)
            return
        if self.in_tensor_memory:
            fence_before_signal()
        super().commit(team, fill)

    def expect(self, size: int, barrier: V) -> None:
        with when(_is_leader(self.paired)):
            super().expect(size * (PAIR_SIZE if self.paired else 1), barrier)

    def wait(self, team: Team, op: Op) -> None:
        if team.role in self.reading:
            super().wait(team, op)
            fence_after_wait()
            return
        # Nothing holds a slot back for the other warps, so they could miss a phase.
        with issuing(team, self.paired, whole_warp=True):
            super().wait(team, op)
            fence_after_wait()

    def release(self, team: Team) -> None:
        if team.role in self.multiplying:
            self._arrive_after_mmas(self.empty, self.releasing, team)
        if team.role not in self.reading:
            return
        if not self.in_tensor_memory:
            super().release(team)
            return
        fence_before_signal()
        sync_warp()
        with when(team.lane.equals(0)):
            barrier = self.barrier(self.releasing, team)
            if self.paired:
                first = nvvm.mapa(pointer_type(CLUSTER_SPACE), barrier_pointer(self.empty, barrier), i32(0))
                nvvm.mbarrier_arrive(None, first, scope=nvvm.MemScopeKind.CLUSTER)
            else:
                nvgpu.mbarrier_arrive(self.empty, barrier)
