"""Gives each ring its place in shared memory, and checks that they all fit.

    %ring = pipe.ring "operands" : !pipe.ring<4, ...>
becomes
    %ring = pipe.ring "operands" {pipe.buffers = array<i64: 0, 65536>, pipe.barriers = 196608}

If they do not, the rings that a role keeps to itself take turns in the same bytes, with a `pipe.sync`
between.
"""

from dataclasses import dataclass

from mlir import ir

from mlsysc.dialects import pipe
from mlsysc.dialects.pipe.attributes import (
    ALL_PROXIES,
    BARRIERS,
    BUFFERS,
    SCRATCH,
    SHARED_BYTES,
    TENSOR_ADDRESS,
)
from mlsysc.dialects.target import KIB
from mlsysc.passes.analysis.rings import RingUse, padded_bytes, rings_of, set_depth
from mlsysc.passes.analysis.shared_map import SharedMap, place_rings
from mlsysc.passes.kit import Op, before, int_type, register_pass, schedule_of, target_of, walk
from mlsysc.passes.planner.fallback import SHARED_MEMORY, NoRoom, no_room
from mlsysc.passes.planner.plan import check_nothing_is_left

SMALL_SCRATCH_BYTES = KIB
MOST_DOUBLED = 16


@register_pass("allocate-shared", after="map-work", before="lower-rings")
@dataclass(frozen=True)
class AllocateShared:
    """Place buffers and barriers in shared memory."""

    def run(self, module: ir.Module) -> None:
        for kernel in walk(module, pipe.KernelOp):
            if SHARED_BYTES in kernel.attributes and not rings_of(kernel):
                continue
            check_nothing_is_left(kernel)
            placed = _fitted(kernel)
            for ring in rings_of(kernel):
                if ring in placed.buffers:
                    ring.attributes[BUFFERS] = ir.DenseI64ArrayAttr.get(placed.buffers[ring])
                if ring in placed.barriers:
                    ring.attributes[BARRIERS] = ir.IntegerAttr.get(int_type(64), placed.barriers[ring])
            if placed.tensor_address is not None:
                kernel.attributes[TENSOR_ADDRESS] = ir.IntegerAttr.get(int_type(64), placed.tensor_address)
            kernel.attributes[SHARED_BYTES] = ir.IntegerAttr.get(int_type(64), placed.size)


def _fitted(kernel: Op) -> SharedMap:
    limit = target_of(kernel).shared_bytes
    small = [ring.result for ring in rings_of(kernel) if _is_small_scratch(RingUse.of(ring))][:MOST_DOUBLED]
    for depth in (2, 1):
        for ring in small:
            set_depth(ring, depth)
        if (placed := place_rings(kernel)).size <= limit:
            return placed
    if (placed := place_rings(kernel, reuse=True)).size > limit:
        raise _too_much(kernel, placed.size, limit)
    for op in dict.fromkeys(placed.takeovers):
        with before(op):
            pipe.SyncOp().attributes[ALL_PROXIES] = ir.UnitAttr.get()
    return placed


def _is_small_scratch(use: RingUse) -> bool:
    """With two slots, an exchange such as that of a reduction needs one barrier and not two."""
    is_plain = SCRATCH in use.ring.attributes and all(isinstance(op, pipe.ReadOp) for op in use.readers)
    return is_plain and use.is_local and sum(map(padded_bytes, use.type.buffers)) <= SMALL_SCRATCH_BYTES


def _too_much(kernel: Op, needed: int, limit: int) -> NoRoom:
    stages = schedule_of(kernel).stages
    staged = [
        use
        for use in map(RingUse.of, rings_of(kernel))
        if use.type.depth == stages and not use.in_tensor_memory
    ]
    each = sum(padded_bytes(buffer) for use in staged for buffer in use.type.buffers)
    fitting = stages - -(-(needed - limit) // each) if each else 0
    amount = needed // KIB if needed // KIB > limit // KIB else round(needed / KIB, 1)
    subject = f"{stages} stages need" if stages > 1 else "the kernel needs"
    return no_room(
        staged[0].ring if staged else kernel,
        SHARED_MEMORY,
        f"{subject} {amount} KiB of shared memory; {target_of(kernel).name} has {limit // KIB} KiB.",
        f"use stages={fitting} or a smaller tile" if fitting >= 1 else "use a smaller tile",
        stages=fitting,
    )
