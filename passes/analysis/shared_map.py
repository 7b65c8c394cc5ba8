"""Places a kernel's rings in shared memory."""

from dataclasses import dataclass, field

from mlsysc.dialects import pipe
from mlsysc.passes.analysis.rings import SCRATCH, RingUse, buffer_alignment, host_of, padded_bytes, rings_of
from mlsysc.passes.analysis.tensor_memory import buffer_columns
from mlsysc.passes.kit import Op

BARRIER_BYTES = 8


@dataclass
class SharedMap:
    """Byte offsets: of each buffer's first slot, and of a ring's `full` and then `empty` barriers."""

    buffers: dict[Op, list[int]] = field(default_factory=dict)
    barriers: dict[Op, int] = field(default_factory=dict)
    tensor_address: int | None = None
    """Of the word in which the hardware says where it has allocated tensor memory."""
    size: int = 0

    def take(self, size: int, alignment: int) -> int:
        start = -(-self.size // alignment) * alignment
        self.size = start + size
        return start


def place_rings(kernel: Op) -> SharedMap:
    """Buffers first, the most aligned at the front so that there are no gaps, and then barriers."""
    placed = SharedMap()
    uses = [RingUse.of(ring) for ring in rings_of(kernel)]
    spaces: dict[object, list[tuple[RingUse, int]]] = {}
    for use in [use for use in uses if not use.in_tensor_memory]:
        placed.buffers[use.ring] = [0] * len(use.type.buffers)
        for position in range(len(use.type.buffers)):
            spaces.setdefault(use.producer if _is_scratch(use) else (use.ring, position), []).append(
                (use, position)
            )

    def alignment(sharing: list[tuple[RingUse, int]]) -> int:
        return max(buffer_alignment(use.type.buffers[position]) for use, position in sharing)

    for sharing in sorted(spaces.values(), key=alignment, reverse=True):
        size = max(use.type.depth * padded_bytes(use.type.buffers[position]) for use, position in sharing)
        start = placed.take(size, alignment(sharing))
        for use, position in sharing:
            placed.buffers[use.ring][position] = start
    for use in uses:
        if use.has_barriers:
            placed.barriers[use.ring] = placed.take(
                2 * use.blocks * use.type.depth * BARRIER_BYTES, BARRIER_BYTES
            )
    if any(use.in_tensor_memory for use in uses):
        placed.tensor_address = placed.take(BARRIER_BYTES, BARRIER_BYTES)
    return placed


def _is_scratch(use: RingUse) -> bool:
    """A role's scratch rings share one space."""
    return SCRATCH in use.ring.attributes and use.is_local and use.type.depth == len(use.type.buffers) == 1


def tensor_columns(kernel: Op) -> int:
    """What a kernel's rings take of tensor memory."""
    types = [pipe.RingType.of(ring.result) for ring in rings_of(kernel) if host_of(ring) is None]
    return sum(t.depth * buffer_columns(b) for t in types for b in t.buffers if pipe.in_tensor_memory(b))
