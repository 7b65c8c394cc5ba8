"""Who fills and who reads each ring."""

import builtins
import math
from dataclasses import dataclass

from mlir import ir

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.layout import ATOM_ROWS, BANK_ROW_BYTES, CHUNK_BYTES, Layout, panels, widest_panel
from mlsysc.dialects.pipe.attributes import LOOSE, OVERWRITES, TO_PEERS
from mlsysc.passes.analysis.dependence import controls, merged_into, sources
from mlsysc.passes.analysis.running_ahead import Ahead
from mlsysc.passes.analysis.tensor_memory import blocks_of
from mlsysc.passes.kit import (
    Op,
    ancestor_in,
    before,
    body,
    closure,
    defined_in,
    element_bytes,
    element_type,
    enclosing,
    error,
    owner,
    parent,
    producer,
    users,
    walk,
)

_WRITERS = (pipe.CopyAsyncOp, pipe.WriteOp, pipe.StealOp)
_FOR_ALL_THREADS = (
    pipe.SyncOp,
    pipe.StoreAsyncOp,
    pipe.WriteOp,
    pipe.TakeTurnOp,
    pipe.PassTurnOp,
    tile.StoreOp,
)


def buffer_for(tile_type: ir.ShapedType) -> ir.MemRefType:
    """A buffer for a tile, with the widest swizzle that its shape allows."""
    width = widest_panel(tile_type.shape, element_bytes(tile_type))
    return pipe.buffer_type(tile_type.shape, tile_type.element_type, width)


def buffer_layout(buffer: ir.MemRefType) -> Layout:
    """Where a buffer's elements are, in bytes from its start."""
    return panels(buffer.shape, element_bytes(buffer), pipe.panel_width(buffer))


def buffer_bytes(buffer: ir.ShapedType) -> int:
    return math.prod(buffer.shape) * element_bytes(buffer)


def buffer_alignment(buffer: ir.MemRefType) -> int:
    """A swizzle pattern follows the address, and TMA needs 128 bytes for whatever it can copy."""
    width, is_small = pipe.panel_width(buffer), buffer_bytes(buffer) <= CHUNK_BYTES
    return max(ATOM_ROWS * width, BANK_ROW_BYTES) if width or not is_small else CHUNK_BYTES


def padded_bytes(buffer: ir.MemRefType) -> int:
    """The distance between the slots of a buffer in shared memory."""
    if pipe.in_tensor_memory(buffer):
        return 0
    return -(-buffer_bytes(buffer) // buffer_alignment(buffer)) * buffer_alignment(buffer)


def declare_ring(near: Op, label: str, buffers: list[ir.MemRefType], depth: int = 1) -> ir.Value:
    """Add a ring to the kernel around `near`, numbering the label if it is taken."""
    kernel = enclosing(near, pipe.KernelOp)
    taken = {ring.label.value for ring in rings_of(kernel)}
    name = next(
        name for name in (label, *(f"{label}{n + 1}" for n in range(len(taken)))) if name not in taken
    )
    with before(roles_of(kernel)[0]), near.location:
        ring: ir.Value = pipe.ring(pipe.RingType(depth, tuple(buffers)).type(), name)
    return ring


def acquire(ring: ir.Value) -> list[ir.Value]:
    """Build a `pipe.acquire` and give its buffers."""
    return list(pipe.AcquireOp(list(pipe.RingType.of(ring).buffers), ring).results)


def wait(ring: ir.Value) -> list[ir.Value]:
    """Build a `pipe.wait` and give its buffers."""
    return list(pipe.WaitOp(list(pipe.RingType.of(ring).buffers), ring).results)


def only_element(single: ir.Value) -> ir.Value:
    """Build the element of a tile that has just one, which is how a scalar goes through a ring."""
    element = element_type(single.type)
    fold = tile.ReduceOp([element], [single], 0)
    block = fold.regions[0].blocks.append(element, element)
    with ir.InsertionPoint(block):
        tile.yield_([block.arguments[0]])
    only: ir.Value = fold.results[0]
    return only


def rings_of(kernel: Op) -> list[Op]:
    return [op for op in body(kernel).operations if isinstance(op, pipe.RingOp)]


def host_of(ring: Op) -> Op | None:
    """The ring whose columns this one uses, if it has none of its own."""
    others = rings_of(parent(ring)) if OVERWRITES in ring.attributes else []
    return next((other for other in others if other.label == ring.attributes[OVERWRITES]), None)


def guest_of(ring: Op) -> Op | None:
    """The ring that uses this one's columns."""
    guests = [other for other in rings_of(parent(ring)) if OVERWRITES in other.attributes]
    return next((guest for guest in guests if guest.attributes[OVERWRITES] == ring.label), None)


def roles_of(kernel: Op) -> list[Op]:
    return walk(kernel, pipe.RoleOp)


def role_of(op: Op) -> Op:
    """The role that `op` is in."""
    role = enclosing(op, pipe.RoleOp)
    if role is None:
        raise error(op, f"{op.operation.name} must be inside a pipe.role")
    return role


def cluster_shape(kernel: Op) -> tuple[int, ...]:
    return (1, 1) if kernel.cluster is None else tuple(kernel.cluster)


def is_paired(kernel: Op) -> bool:
    """Whether the two CTAs of each cluster run their MMAs together."""
    return any(mma.paired for mma in walk(kernel, pipe.MmaIntoOp))


def only_issues(role: Op) -> bool:
    """Whether a role only starts TMA copies, or only MMAs on tensor memory. That takes single threads."""
    ops = walk(role)
    if any(isinstance(op, _FOR_ALL_THREADS) or any(pipe.tile_type(r.type) for r in op.results) for op in ops):
        return False
    started = [op for op in ops if isinstance(op, pipe.CopyAsyncOp | pipe.MmaIntoOp)]
    if len({type(op) for op in started}) != 1:
        return False
    return all(isinstance(op, pipe.MmaIntoOp) or engine_of(op) == pipe.Engine.TMA for op in started)


def issuers(role: Op) -> int:
    """How many threads start a role's MMAs on tensor memory: one for each block of rows."""
    blocks = {blocks_of(mma.acc.type): mma for mma in walk(role, pipe.MmaIntoOp)}
    if len(blocks) > 1:
        raise error(blocks[max(blocks)], "the MMAs of a role must have the same number of rows")
    return next(iter(blocks), 0)


def is_repeatable(value: ir.Value) -> bool:
    """Whether it is a scalar that a single thread of another role can compute too."""
    kernel, is_scalar = enclosing(owner(value), pipe.KernelOp), not isinstance(value.type, ir.ShapedType)
    return is_scalar and (kernel is None or Ahead(kernel).is_repeatable(value))


def ops_on(ring: ir.Value, kind: type) -> list[Op]:
    """The acquires, commits, waits or releases of a ring."""
    return [user for user in users(ring) if isinstance(user, kind)]


def slot_users(slot: Op) -> list[Op]:
    """The ops that use the buffers of an acquire or a wait, in later iterations too."""
    return list(
        dict.fromkeys(user for buffer in closure(slot.results, merged_into) for user in users(buffer))
    )


def is_released_between(read: Op, user: Op) -> bool:
    """Whether the buffer of a `pipe.read` may have been given back by the end of a later op."""
    slot, block = producer(read.buffer, pipe.WaitOp), read.operation.block
    if slot is None:
        return True
    ops, end = list(block.operations), ancestor_in(block, user)
    spanned = [inner for op in ops[ops.index(read) : ops.index(end) + 1] for inner in (op, *walk(op))]
    return any(isinstance(op, pipe.ReleaseOp) and op.ring == slot.ring for op in spanned)


@dataclass(frozen=True)
class Fill:
    """One acquire, the copies and writes into its slot, and its commit."""

    acquire: Op
    writers: tuple[Op, ...]
    commit: Op

    @staticmethod
    def of(acquire: Op) -> "Fill":
        ops = list(acquire.operation.block.operations)
        later = ops[ops.index(acquire) + 1 :]
        end = next(
            (
                op
                for op in later
                if isinstance(op, pipe.CommitOp | pipe.AcquireOp) and op.ring == acquire.ring
            ),
            None,
        )
        if not isinstance(end, pipe.CommitOp):
            raise error(
                acquire,
                "this slot is never committed",
                "commit it in the same block, before the next acquire",
            )
        between, writers = later[: later.index(end)], slot_users(acquire)
        mmas = [op for op in writers if isinstance(op, pipe.MmaIntoOp) and op.acc in acquire.results]
        for writer in writers:
            place = ancestor_in(acquire.operation.block, writer) if writer in mmas else writer
            if place not in between or not (writer in mmas or isinstance(writer, _WRITERS)):
                raise error(
                    writer,
                    "an acquired buffer can only be filled, directly between its acquire and its commit",
                )
        return Fill(acquire, (*(op for op in between if op in writers and op not in mmas), *mmas), end)

    @property
    def ops(self) -> list[Op]:
        return [self.acquire, *self.writers, self.commit]

    @property
    def is_copy(self) -> bool:
        return bool(self.writers) and all(isinstance(op, pipe.CopyAsyncOp) for op in self.writers)

    def needs(self) -> list[ir.Value]:
        """The values inside the role that say what is copied, and when."""
        direct = [v for op in self.writers for v in op.operands if not pipe.is_buffer(v.type)]
        role = role_of(self.acquire)
        return [value for value in sources([*direct, *controls(self.acquire)]) if defined_in(value, role)]

    def is_independent(self) -> bool:
        """Whether these copies can run ahead of the role: they need nothing that it computes or writes."""
        ahead = Ahead(enclosing(self.acquire, pipe.KernelOp))
        reads_constants = self.is_copy and all(map(ahead.reads_the_same, self.writers))
        return reads_constants and ahead.can_repeat(self.needs(), self.acquire)


def fills_in(root: Op) -> list[Fill]:
    return [Fill.of(op) for op in walk(root, pipe.AcquireOp)]


@dataclass(frozen=True)
class RingUse:
    """All that a kernel does with one ring."""

    ring: Op
    fills: tuple[Fill, ...]
    readers: tuple[Op, ...]
    producer: Op
    consumers: tuple[Op, ...]

    @staticmethod
    def of(ring: Op) -> "RingUse":
        fills = tuple(map(Fill.of, ops_on(ring.result, pipe.AcquireOp)))
        waits = ops_on(ring.result, pipe.WaitOp)
        producers = {role_of(fill.acquire) for fill in fills}
        if len(producers) != 1 or not waits:
            raise error(
                ring,
                f'the ring "{ring.label.value}" needs one role that acquires it '
                "and at least one that waits on it",
            )
        readers = tuple(reader for op in waits for reader in slot_users(op))
        return RingUse(ring, fills, readers, producers.pop(), tuple(dict.fromkeys(map(role_of, waits))))

    @property
    def type(self) -> pipe.RingType:
        return pipe.RingType.of(self.ring.result)

    @property
    def engines(self) -> set[pipe.Engine]:
        """What fills the ring. A write from registers counts as a synchronous copy."""
        return {engine_of(writer) for fill in self.fills for writer in fill.writers}

    @property
    def is_local(self) -> bool:
        """Whether one role fills the ring by plain stores and reads it itself: that needs no mbarrier."""
        by_stores = self.engines <= {pipe.Engine.SYNC} and not self.meets_tensor_cores
        meets = LOOSE not in self.ring.attributes and not self.is_exchange
        return self.consumers == (self.producer,) and by_stores and meets

    @property
    def is_exchange(self) -> bool:
        """Whether every CTA of the cluster writes a part of each slot."""
        return any(TO_PEERS in writer.attributes for fill in self.fills for writer in fill.writers)

    @property
    def in_tensor_memory(self) -> bool:
        return any(map(pipe.in_tensor_memory, self.type.buffers))

    @property
    def blocks(self) -> int:
        """Into how many parts, each with its own barriers, a slot is cut."""
        return blocks_of(self.type.buffers[0]) if self.in_tensor_memory else 1

    @property
    def is_accumulator(self) -> bool:
        """Whether MMAs fill the ring."""
        return any(isinstance(writer, pipe.MmaIntoOp) for fill in self.fills for writer in fill.writers)

    @property
    def is_updated(self) -> bool:
        """Whether MMAs go on from what the consumer leaves in the slot, so that there can be only one."""
        return self.is_accumulator and any(not fill.writers for fill in self.fills)

    @property
    def meets_tensor_cores(self) -> bool:
        """Whether the ring is in tensor memory, or is read by MMAs that accumulate there."""
        return self.in_tensor_memory or self.is_read_by(pipe.MmaIntoOp)

    @property
    def is_grouped(self) -> bool:
        """Whether one role fills the ring by cp.async and reads it into registers: it waits by groups."""
        by_groups = pipe.Engine.ASYNC in self.engines and pipe.Engine.TMA not in self.engines
        return (
            self.consumers == (self.producer,)
            and by_groups
            and not self.is_read_by(pipe.MmaOp, pipe.MmaIntoOp, pipe.StoreAsyncOp)
        )

    @property
    def has_barriers(self) -> bool:
        """Whether each slot has a `full` and an `empty` mbarrier."""
        return not self.is_local and not self.is_grouped

    @property
    def is_multicast(self) -> bool:
        writers = [writer for fill in self.fills for writer in fill.writers]
        return self.is_exchange or any(
            "multicast" in op.attributes or isinstance(op, pipe.StealOp) for op in writers
        )

    def readers_of(self, engine: pipe.Engine) -> list[Op]:
        """The ops that read the buffers which this engine fills."""
        copied = {
            ir.OpResult(op.buffer).result_number
            for fill in self.fills
            for op in fill.writers
            if engine_of(op) == engine
        }
        buffers = [slot.results[n] for slot in ops_on(self.ring.result, pipe.WaitOp) for n in copied]
        return [user for buffer in closure(buffers, merged_into) for user in users(buffer)]

    def is_read_by(self, *kinds: builtins.type) -> bool:
        return any(isinstance(reader, kinds) for reader in self.readers)


def engine_of(writer: Op) -> pipe.Engine:
    """The answer to a `pipe.steal` arrives as a TMA copy does."""
    if isinstance(writer, pipe.StealOp):
        return pipe.Engine.TMA
    return pipe.Engine(writer.engine.value) if isinstance(writer, pipe.CopyAsyncOp) else pipe.Engine.SYNC


def exchange_axis(write: Op) -> int:
    """The axis of the cluster along which a write goes to peers."""
    return int(getattr(write.attributes[TO_PEERS], "value", 0))


def set_depth(ring: ir.Value, depth: int) -> None:
    """Change the number of slots in a ring."""
    ring.set_type(pipe.RingType(depth, pipe.RingType.of(ring).buffers).type())
