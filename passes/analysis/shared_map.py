"""Places a kernel's rings in shared memory. Rings that are never live together can share their bytes."""

from dataclasses import dataclass, field

from mlsysc.dialects import pipe
from mlsysc.dialects.pipe.attributes import SCRATCH
from mlsysc.passes.analysis.rings import RingUse, buffer_alignment, host_of, padded_bytes, rings_of
from mlsysc.passes.analysis.tensor_memory import buffer_columns
from mlsysc.passes.kit import Op, ancestor_in, ancestors, users, walk

BARRIER_BYTES = 8


@dataclass
class SharedMap:
    """Byte offsets: of each buffer's first slot, and of a ring's `full` and then `empty` barriers."""

    buffers: dict[Op, list[int]] = field(default_factory=dict)
    barriers: dict[Op, int] = field(default_factory=dict)
    tensor_address: int | None = None
    """Of the word in which the hardware says where it has allocated tensor memory."""
    takeovers: list[Op] = field(default_factory=list)
    """The ops before which a role must be done with whatever had the bytes before."""
    size: int = 0

    def take(self, size: int, alignment: int) -> int:
        start = -(-self.size // alignment) * alignment
        self.size = start + size
        return start


@dataclass(frozen=True)
class _Life:
    """From one op of a role to another, numbered in the order of the source. The ring is empty outside."""

    role: Op
    first: Op
    start: int
    end: int

    def is_apart(self, other: "_Life | None") -> bool:
        return (
            other is not None
            and self.role == other.role
            and (self.end < other.start or other.end < self.start)
        )


def place_rings(kernel: Op, reuse: bool = False) -> SharedMap:
    """Buffers first, the most aligned at the front so that there are no gaps, and then barriers.

    A role's scratch rings always share their bytes. With `reuse`, so do all that one role keeps to itself.
    """
    placed = SharedMap()
    uses = [RingUse.of(ring) for ring in rings_of(kernel)]
    in_shared = [use for use in uses if not use.in_tensor_memory]
    numbers = {op: number for number, op in enumerate(walk(kernel))} if reuse else {}
    lives = {use.ring: _life(use, numbers) if reuse else None for use in in_shared}
    placed.takeovers = [life.first for life in lives.values() if life is not None]
    scratch = {use.ring: use.producer for use in in_shared if _is_scratch(use)}

    def may_share(one: Op, other: Op) -> bool:
        is_scratch = one in scratch and other in scratch and scratch[one] == scratch[other]
        return is_scratch or ((life := lives[one]) is not None and life.is_apart(lives[other]))

    placed.buffers = {use.ring: [0] * len(use.type.buffers) for use in in_shared}
    parts = [(use, n, buffer) for use in in_shared for n, buffer in enumerate(use.type.buffers)]
    parts.sort(
        key=lambda part: (-buffer_alignment(part[2]), -padded_bytes(part[2]) * (part[0].ring in scratch))
    )
    taken: list[tuple[int, int, Op]] = []
    for use, position, buffer in parts:
        size, alignment, start = use.type.depth * padded_bytes(buffer), buffer_alignment(buffer), 0
        for low, high, other in sorted(taken, key=lambda span: span[:2]):
            if low < start + size and start < high and not may_share(use.ring, other):
                start = -(-high // alignment) * alignment
        taken.append((start, start + size, use.ring))
        placed.buffers[use.ring][position], placed.size = start, max(placed.size, start + size)
    for use in uses:
        if use.has_barriers:
            placed.barriers[use.ring] = placed.take(
                2 * use.blocks * use.type.depth * BARRIER_BYTES, BARRIER_BYTES
            )
    if any(use.in_tensor_memory for use in uses):
        placed.tensor_address = placed.take(BARRIER_BYTES, BARRIER_BYTES)
    return placed


def _is_scratch(use: RingUse) -> bool:
    return SCRATCH in use.ring.attributes and use.is_local and use.type.depth == len(use.type.buffers) == 1


def _life(use: RingUse, numbers: dict[Op, int]) -> _Life | None:
    """None if another role or CTA reaches the ring, or something may still read it after its last release."""
    is_private = use.consumers == (use.producer,) and not use.is_multicast
    ops = sorted(users(use.ring.result), key=numbers.__getitem__)
    is_drained = isinstance(ops[0], pipe.AcquireOp) and isinstance(ops[-1], pipe.ReleaseOp)
    if (
        not is_private
        or not is_drained
        or not all(isinstance(op, pipe.ReadOp | pipe.MmaOp) for op in use.readers)
    ):
        return None
    blocks = (op.operation.block for op in (ops[0], *ancestors(ops[0])))
    block = next(block for block in blocks if ancestor_in(block, ops[-1]) is not None)
    first, last = ancestor_in(block, ops[0]), ancestor_in(block, ops[-1])
    return _Life(use.producer, first, numbers[first], numbers[last] + len(walk(last)))


def tensor_columns(kernel: Op) -> int:
    """What a kernel's rings take of tensor memory."""
    types = [pipe.RingType.of(ring.result) for ring in rings_of(kernel) if host_of(ring) is None]
    return sum(t.depth * buffer_columns(b) for t in types for b in t.buffers if pipe.in_tensor_memory(b))
