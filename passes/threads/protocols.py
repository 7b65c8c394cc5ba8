"""What acquire, commit, wait and release mean in barriers: all positions, phases and counts."""

import functools
import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

from mlir import ir
from mlir.dialects import builtin, llvm, nvgpu, nvvm, scf

from mlsysc.dialects import pipe
from mlsysc.dialects.pipe.attributes import BARRIERS, BUFFERS, SCRATCH, TO_PEERS
from mlsysc.dialects.target import WARP_SIZE
from mlsysc.passes.analysis.rings import (
    Fill,
    RingUse,
    buffer_bytes,
    cluster_shape,
    engine_of,
    exchange_axis,
    ops_on,
    padded_bytes,
)
from mlsysc.passes.analysis.shared_map import BARRIER_BYTES
from mlsysc.passes.kit import (
    Op,
    V,
    constant,
    convert,
    enclosing,
    erase,
    error,
    index_type,
    int_type,
    move,
    parent,
    producer,
    select,
    target_of,
    when,
)
from mlsysc.passes.threads.ptx import CLUSTER_SPACE, SHARED_SPACE, arrive_if, pointer_type
from mlsysc.passes.threads.team import Team, elected, i32, sync_warp
from mlsysc.passes.work.lower_work import cluster_mask, cluster_position

SUSPEND_TICKS = 10_000_000
"""How long the hardware may suspend a waiting warp before it tests the barrier again."""


class Cursor:
    """A thread's position in a ring. It lives in variables that LLVM turns into registers."""

    def __init__(self, depth: int) -> None:
        self.depth = depth
        self._slot, self._lap = (llvm.alloca(pointer_type(), i32(1), int_type()) for _ in range(2))
        llvm.store(i32(0), self._slot)
        llvm.store(i32(0), self._lap)

    def slot(self) -> V:
        return V(llvm.load(int_type(), self._slot))

    def parity(self) -> V:
        """Whether the cursor has gone round an odd number of times."""
        return V(llvm.load(int_type(), self._lap))

    def advance(self) -> None:
        following = self.slot() + 1
        wraps = following.equals(self.depth)
        llvm.store(select(wraps, 0, following) if self.depth > 1 else i32(0), self._slot)
        llvm.store(
            self.parity() ^ convert(wraps, int_type()) if self.depth > 1 else self.parity() ^ 1, self._lap
        )


class Protocol(ABC):
    """The lowering of one ring. Build it at the top of the kernel."""

    def __init__(self, use: RingUse) -> None:
        self.use, self.depth, self.engines = use, use.type.depth, use.engines
        self.producing, self.waiting, self.releasing = (Cursor(self.depth) for _ in range(3))
        self.has_async_readers = not use.in_tensor_memory and use.is_read_by(
            pipe.MmaOp, pipe.MmaIntoOp, pipe.StoreAsyncOp, pipe.StolenOp
        )
        self.is_stored = use.is_read_by(pipe.StoreAsyncOp)
        self.stores_by_warp = self.is_stored and all(
            getattr(op, "warp_rows", None) is not None for op in use.readers
        )

    def buffers(self, cursor: Cursor, team: Team) -> list[ir.Value]:
        slot = convert(cursor.slot(), index_type())
        places = zip(self.use.type.buffers, self.use.ring.attributes[BUFFERS], strict=True)
        return [pipe.buffer(type, slot * padded_bytes(type) + start) for type, start in places]

    def fence_writes(self) -> None:
        """wgmma and TMA read through the async proxy, which does not see plain stores without this."""
        if self.has_async_readers:
            fence_proxies()

    @abstractmethod
    def acquire(self, team: Team, op: Op) -> None: ...

    @abstractmethod
    def commit(self, team: Team, fill: Fill) -> None: ...

    @abstractmethod
    def wait(self, team: Team, op: Op) -> None: ...

    @abstractmethod
    def release(self, team: Team) -> None: ...


class LocalProtocol(Protocol):
    """One role writes the ring with plain stores and reads it itself, so its own barrier is enough."""

    def __init__(self, use: RingUse) -> None:
        super().__init__(use)
        if _is_guarded(use):  # It can stay in its first slot, which saves the registers of its cursors.
            self.producing, self.waiting, self.releasing = (Cursor(1) for _ in range(3))

    def _sync(self, team: Team) -> None:
        if self.stores_by_warp:
            sync_warp()
        else:
            team.sync()

    def acquire(self, team: Team, op: Op) -> None:
        if self.is_stored:
            nvvm.cp_async_bulk_wait_group(self.depth - 1, read=True)
        # Scratch is drained at once, so the last wait's barrier came after the reads of the slot before.
        if self.depth == 1 or SCRATCH not in self.use.ring.attributes:
            self._sync(team)

    def commit(self, team: Team, fill: Fill) -> None:
        self.fence_writes()

    def wait(self, team: Team, op: Op) -> None:
        self._sync(team)

    def release(self, team: Team) -> None:
        if self.is_stored:
            nvvm.cp_async_bulk_commit_group()


class BarrierProtocol(Protocol):
    """Each slot has a `full` mbarrier that the consumers wait on, and an `empty` one for the producer."""

    def __init__(self, use: RingUse, solo: dict[Op, int]) -> None:
        super().__init__(use)
        self.solo = solo
        """How many single threads run each of the roles that need no more."""
        self.blocks = use.blocks
        # Threads and cp.async use the generic proxy, and TMA and the MMAs the async one. Only a fence orders
        # an access through one with an access through the other (PTX ISA, "Proxies").
        self.fences_copies = not all(isinstance(op, pipe.ReadOp) for op in use.readers_of(pipe.Engine.ASYNC))
        self.fences_reads = any(isinstance(op, pipe.ReadOp) for op in use.readers_of(pipe.Engine.TMA))
        self.count = self.depth * self.blocks
        """How many `full` barriers there are, and how many `empty` ones."""
        self.cluster = cluster_shape(parent(use.ring))
        self.ctas = math.prod(self.cluster) if use.is_multicast else 1
        writers = [op for fill in use.fills for op in fill.writers]
        self.axes = {op.attributes["multicast"].value for op in writers if "multicast" in op.attributes}
        self.axes |= {exchange_axis(op) for op in writers if TO_PEERS in op.attributes}
        self.peers = 1 + sum(self.cluster[axis] - 1 for axis in self.axes) if self.axes else self.ctas
        """How many CTAs fill this one's slots, itself included. They are also those whose slots it fills."""
        self.start = use.ring.attributes[BARRIERS].value
        self.full, self.empty = (
            barrier_group(self.start + n * self.count * BARRIER_BYTES, self.count) for n in range(2)
        )

    def arrivals(self) -> tuple[int, int]:
        """On `full` and `empty`: one for TMA's bytes, a thread's cp.async, or a warp's stores or reads."""
        warps = self.use.producer.warps.value
        arrivals = {pipe.Engine.TMA: 1, pipe.Engine.ASYNC: warps * WARP_SIZE, pipe.Engine.SYNC: warps}
        filled = sum(arrivals[engine] for engine in self.engines or {pipe.Engine.SYNC})
        readers = self.use.consumers[:1] if ops_on(self.use.ring.result, pipe.SkipOp) else self.use.consumers
        return filled, sum(self.solo.get(role, role.warps.value) for role in readers) * self.peers

    def initialize(self) -> None:
        filled, drained = self.arrivals()
        for slot in map(constant, range(self.count)):
            nvgpu.mbarrier_init(self.full, constant(filled), slot)
            nvgpu.mbarrier_init(self.empty, constant(drained), slot)

    def peer_mask(self) -> V:
        """A bit for each of those CTAs."""
        if self.peers == self.ctas:
            return i32((1 << self.ctas) - 1)
        return functools.reduce(
            operator.or_, (cluster_mask(self.cluster, axis) for axis in sorted(self.axes))
        )

    def must_drain(self, ends_together: bool) -> bool:
        """Whether a release could still be on its way when the CTA exits."""
        return self.ctas > 1 and not ends_together

    def drain(self, team: Team) -> None:
        """Wait until every slot has been released."""
        for _ in range(self.depth):
            self.acquire(team, self.use.ring)
            self.producing.advance()

    def barrier(self, cursor: Cursor, team: Team) -> V:
        """Which barrier of a group this thread uses next."""
        return convert(cursor.slot(), index_type())

    def _await(self, group: ir.Value, cursor: Cursor, team: Team, parity: V) -> None:
        slot = self.barrier(cursor, team)
        if target_of(self.use.ring).suspends_on_barrier:
            nvgpu.mbarrier_try_wait_parity(group, convert(parity, int_type(1)), constant(SUSPEND_TICKS), slot)
            return
        spin = scf.WhileOp([], [])
        with ir.InsertionPoint(spin.regions[0].blocks.append()):
            scf.condition(~V(nvvm.mbarrier_test_wait(int_type(1), barrier_pointer(group, slot), parity)), [])
        with ir.InsertionPoint(spin.regions[1].blocks.append()):
            scf.yield_([])

    def acquire(self, team: Team, op: Op) -> None:
        # A fresh barrier passes a wait for parity 1, so the first lap does not block.
        with when(team.warp.equals(0) if self.engines == {pipe.Engine.TMA} and not team.is_solo else None):
            self._await(self.empty, self.producing, team, self.producing.parity() ^ 1)

    def expect(self, size: int, barrier: V) -> None:
        """Arrive for copies that will bring this many bytes."""
        nvgpu.mbarrier_arrive_expect_tx(self.full, constant(size), barrier)

    def commit(self, team: Team, fill: Fill) -> None:
        slot = self.barrier(self.producing, team)
        if pipe.Engine.TMA in self.engines:
            copies = [op for op in fill.writers if engine_of(op) == pipe.Engine.TMA]
            with _one_thread(team):
                self.expect(sum(buffer_bytes(copy.buffer.type) for copy in copies), slot)
                for copy in copies:
                    _start_copy(copy, slot * BARRIER_BYTES + self.start)
        if pipe.Engine.ASYNC in self.engines:
            nvvm.cp_async_mbarrier_arrive(barrier_pointer(self.full, slot), noinc=True)
        if pipe.Engine.SYNC in self.engines or not self.engines:
            self.fence_writes()
            sync_warp()
            arrive_if(team.lane.equals(0), barrier_pointer(self.full, slot))

    def wait(self, team: Team, op: Op) -> None:
        self._await(self.full, self.waiting, team, self.waiting.parity())
        if self.fences_copies:
            self.fence_writes()

    def release(self, team: Team) -> None:
        slot = self.barrier(self.releasing, team)
        if self.is_stored:
            nvvm.cp_async_bulk_commit_group()
            nvvm.cp_async_bulk_wait_group(0, read=True)

        def is_peer(rank: V) -> V:
            return rank < self.ctas if self.peers == self.ctas else (self.peer_mask() >> rank & 1).differs(0)

        if team.is_solo:
            for rank in map(i32, range(self.ctas)):
                with when(is_peer(rank)):
                    self.arrive_on_empty(slot, rank)
            return
        if self.fences_reads:
            fence_proxies()
        if self.use.is_read_by(pipe.ReadOp, pipe.StoreAsyncOp, pipe.StolenOp):
            sync_warp()
        if self.ctas == 1:
            arrive_if(team.lane.equals(0), barrier_pointer(self.empty, slot))
            return
        with when(is_peer(team.lane)):  # Lane N tells CTA N, whose multicast will overwrite this slot.
            self.arrive_on_empty(slot, team.lane)

    def arrive_on_empty(self, slot: V, rank: V) -> None:
        if self.ctas == 1:
            nvgpu.mbarrier_arrive(self.empty, slot)
        else:
            remote = nvvm.mapa(pointer_type(CLUSTER_SPACE), barrier_pointer(self.empty, slot), rank)
            nvvm.mbarrier_arrive(None, remote)


class ExchangeProtocol(BarrierProtocol):
    """Every CTA of the cluster stores its part of the one slot to all of them, by `st.async`.

    Unlike a barrier of the cluster, that needs no fence, which would wait for all of a thread's stores.
    """

    def __init__(self, use: RingUse, solo: dict[Op, int]) -> None:
        super().__init__(use, solo)
        if self.depth > 1 or use.consumers != (use.producer,):
            raise error(use.ring, "a ring that is written to peers has one slot and one role")
        self.is_reused = len(use.fills) > 1 or _is_in_loop(use.fills[0].acquire)

    def arrivals(self) -> tuple[int, int]:
        return 1, super().arrivals()[1]

    def must_drain(self, ends_together: bool) -> bool:
        return self.is_reused and super().must_drain(ends_together)

    def acquire(self, team: Team, op: Op) -> None:
        if self.is_reused:
            super().acquire(team, op)

    def commit(self, team: Team, fill: Fill) -> None:
        for write in fill.writers:
            write.attributes[BARRIERS] = self.use.ring.attributes[BARRIERS]
        with when(team.warp.equals(0) & team.lane.equals(0)):
            self.expect(sum(map(buffer_bytes, self.use.type.buffers)), constant(0))

    def release(self, team: Team) -> None:
        if self.is_reused:
            super().release(team)


class AnswerProtocol(BarrierProtocol):
    """The ring of `pipe.steal`. The cluster's first CTA asks for all of them, so it gets all the releases."""

    def acquire(self, team: Team, op: Op) -> None:
        with when(cluster_position((self.ctas,), 0).equals(0) if self.ctas > 1 else None):
            super().acquire(team, op)

    def release(self, team: Team) -> None:
        self.fence_writes()  # The next answer comes through the async proxy.
        if not team.is_solo:
            sync_warp()
        with when(None if team.is_solo else team.lane.equals(0)):
            self.arrive_on_empty(self.barrier(self.releasing, team), i32(0))


class CounterProtocol(BarrierProtocol):
    """The ring of a `pipe.steal` by a counter. One thread stores the answer, and then arrives."""

    def commit(self, team: Team, fill: Fill) -> None:
        with _one_thread(team):
            move(fill.writers)
            nvgpu.mbarrier_arrive(self.full, self.barrier(self.producing, team))


@contextmanager
def _one_thread(team: Team) -> Iterator[None]:
    with when(None if team.is_solo else team.warp.equals(0)), when(None if team.is_solo else elected()):
        yield


def _is_in_loop(op: Op) -> bool:
    return enclosing(op, scf.ForOp, scf.WhileOp) is not None


def _is_guarded(use: RingUse) -> bool:
    """Whether a scratch ring has its bytes to itself, and its role meets elsewhere between any two uses."""
    if SCRATCH not in use.ring.attributes or use.type.depth == 1 or len(use.fills) > 1:
        return False
    first, (last,) = use.fills[0].acquire, ops_on(use.ring.result, pipe.ReleaseOp)
    ops = list(first.operation.block.operations)
    others = [*ops[: ops.index(first)], *ops[ops.index(last) :]] if last in ops else []
    rings = [producer(op.ring) for op in others if isinstance(op, pipe.WaitOp)]
    return any(SCRATCH in ring.attributes and RingUse.of(ring).is_local for ring in rings)


def fence_proxies() -> None:
    """Order this thread's own accesses to shared memory with those of TMA and the MMAs."""
    nvvm.fence_proxy(nvvm.ProxyKind.async_shared, space=nvvm.SharedSpace.shared_cta)


def barrier_group(offset: int, count: int) -> V:
    memory = pipe.buffer(pipe.buffer_type([count], int_type(64), 0), constant(offset))
    space = "memorySpace = #gpu.address_space<workgroup>"
    type = ir.Type.parse(f"!nvgpu.mbarrier.group<{space}, num_barriers = {count}>")
    return V(builtin.UnrealizedConversionCastOp([type], [memory]).result)


def barrier_pointer(group: ir.Value, slot: V) -> V:
    return V(llvm.inttoptr(pointer_type(SHARED_SPACE), nvgpu.mbarrier_get(int_type(), group, slot)))


def _start_copy(copy: Op, barrier: V) -> None:
    with copy.location:
        if isinstance(copy, pipe.StealOp):
            started = pipe.StealOp(copy.buffer, barrier=barrier)
        else:
            started = pipe.CopyAsyncOp(
                copy.engine, copy.source, copy.offsets, copy.bounds, copy.buffer, [], barrier=barrier
            )
    for name in copy.attributes:
        if name not in started.attributes:
            started.attributes[name] = copy.attributes[name]
    erase(copy)
