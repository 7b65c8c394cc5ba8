"""Gives each ring in tensor memory its columns, and checks that they all fit.

    %sums = pipe.ring "sums" : !pipe.ring<2, memref<128x256xf32, #pipe.tensor>>
becomes
    %sums = pipe.ring "sums" {pipe.buffers = array<i64: 0>} : ...

and the kernel gets `pipe.tensor_columns = 512`, which each of its CTAs allocates when it starts. A ring that
overwrites another lies in the last columns of each of that one's blocks.
"""

from dataclasses import dataclass

from mlir import ir

from mlsysc.dialects import pipe
from mlsysc.dialects.pipe.attributes import BUFFERS, OVERWRITES, TENSOR_COLUMNS
from mlsysc.dialects.target import targets_with
from mlsysc.passes.analysis.rings import RingUse, cluster_shape, guest_of, host_of, is_paired, rings_of
from mlsysc.passes.analysis.shared_map import tensor_columns
from mlsysc.passes.analysis.tensor_memory import block_columns, buffer_columns, can_overwrite
from mlsysc.passes.kit import Op, error, int_type, register_pass, target_of, walk
from mlsysc.passes.planner.fallback import TENSOR_MEMORY, no_room
from mlsysc.passes.tensor_memory.pair_mmas import PAIR

LEAST_COLUMNS = 32
"""An allocation is a power of two of columns, from this many."""


@register_pass("allocate-tensor-memory", after="map-work", before="lower-rings")
@dataclass(frozen=True)
class AllocateTensorMemory:
    """Place the buffers of rings in tensor memory."""

    def run(self, module: ir.Module) -> None:
        for kernel in walk(module, pipe.KernelOp):
            uses = [use for use in map(RingUse.of, rings_of(kernel)) if use.in_tensor_memory]
            if not uses:
                continue
            _check(kernel, uses)
            used = 0
            for use in [use for use in uses if host_of(use.ring) is None]:
                starts = []
                for buffer in use.type.buffers:
                    starts.append(used)
                    used += use.type.depth * buffer_columns(buffer)
                use.ring.attributes[BUFFERS] = ir.DenseI64ArrayAttr.get(starts)
                if (guest := guest_of(use.ring)) is not None:
                    (operand,) = pipe.RingType.of(guest.result).buffers
                    last = starts[0] + block_columns(use.type.buffers[0]) - block_columns(operand)
                    guest.attributes[BUFFERS] = ir.DenseI64ArrayAttr.get([last])
            allocated = max(1 << (used - 1).bit_length(), LEAST_COLUMNS)
            kernel.attributes[TENSOR_COLUMNS] = ir.IntegerAttr.get(int_type(64), allocated)


def _suits_its_host(use: RingUse) -> bool:
    ring = host_of(use.ring)
    if ring is None or guest_of(ring) != use.ring or use.is_accumulator or len(use.type.buffers) != 1:
        return False
    host = RingUse.of(ring)
    return (
        host.is_accumulator
        and not host.is_updated
        and (host.type.depth, host.consumers) == (use.type.depth, (use.producer,))
        and can_overwrite(host.type.buffers[0], use.type.buffers[0], use.producer.warps.value)
    )


def _check(kernel: Op, uses: list[RingUse]) -> None:
    target, needed = target_of(kernel), tensor_columns(kernel)
    if not target.tensor_columns:
        raise error(
            uses[0].ring,
            f"{target.name} has no tensor memory",
            f"it needs one of {targets_with('tensor_columns')}",
        )
    mmas = walk(kernel, pipe.MmaIntoOp)
    if is_paired(kernel) and (cluster_shape(kernel) != PAIR or not all(mma.paired for mma in mmas)):
        raise error(mmas[0], "paired MMAs need a cluster of [2, 1], and no other kind of MMA beside them")
    for use in uses:
        first = use.type.buffers[0]
        if not all(pipe.in_tensor_memory(b) and b.shape[0] == first.shape[0] for b in use.type.buffers):
            raise error(
                use.ring, "the buffers of a ring in tensor memory must all be there, with the same rows"
            )
        if OVERWRITES in use.ring.attributes and not _suits_its_host(use):
            raise error(
                use.ring,
                f"this ring cannot overwrite {use.ring.attributes[OVERWRITES]}",
                "it needs a ring of accumulators to itself, with the same depth and rows and no fewer bytes, "
                "that only its producer reads",
            )
    if needed > target.tensor_columns:
        deepest = max(uses, key=lambda use: use.type.depth)
        raise no_room(
            deepest.ring,
            TENSOR_MEMORY,
            f"the accumulators need {needed} columns of tensor memory; "
            f"{target.name} has {target.tensor_columns}",
            f"use accumulators={deepest.type.depth - 1} or a smaller tile"
            if deepest.type.depth > 1
            else "use a smaller tile",
        )
