"""Gives each ring its place in shared memory, and checks that they all fit.

    %ring = pipe.ring "operands" : !pipe.ring<4, ...>
becomes
    %ring = pipe.ring "operands" {pipe.buffers = array<i64: 0, 65536>, pipe.barriers = 196608}
"""

from dataclasses import dataclass

from mlir import ir

from mlsysc.dialects import pipe
from mlsysc.dialects.schedule import record
from mlsysc.dialects.target import KIB
from mlsysc.passes.analysis.rings import RingUse, padded_bytes, rings_of, set_depth
from mlsysc.passes.analysis.shared_map import place_rings
from mlsysc.passes.kit import Op, error, int_type, register_pass, request_of, schedule_of, target_of, walk

BUFFERS, BARRIERS, SHARED_BYTES = "pipe.buffers", "pipe.barriers", "pipe.shared_bytes"
TENSOR_ADDRESS = "pipe.tensor_address"


@register_pass("allocate-shared")
@dataclass(frozen=True)
class AllocateShared:
    """Place buffers and barriers in shared memory."""

    def run(self, module: ir.Module) -> None:
        for kernel in walk(module, pipe.KernelOp):
            if SHARED_BYTES in kernel.attributes and not rings_of(kernel):
                continue
            limit = target_of(kernel).shared_bytes
            while (placed := place_rings(kernel)).size > limit:
                _drop_a_stage(kernel, placed.size, limit)
            for ring in rings_of(kernel):
                if ring in placed.buffers:
                    ring.attributes[BUFFERS] = ir.DenseI64ArrayAttr.get(placed.buffers[ring])
                if ring in placed.barriers:
                    ring.attributes[BARRIERS] = ir.IntegerAttr.get(int_type(64), placed.barriers[ring])
            if placed.tensor_address is not None:
                kernel.attributes[TENSOR_ADDRESS] = ir.IntegerAttr.get(int_type(64), placed.tensor_address)
            kernel.attributes[SHARED_BYTES] = ir.IntegerAttr.get(int_type(64), placed.size)


def _drop_a_stage(kernel: Op, needed: int, limit: int) -> None:
    """Take back a stage that the heuristic chose: a ring between roles works at any depth from 2."""
    stages = schedule_of(kernel).stages
    uses = map(RingUse.of, rings_of(kernel))
    staged = [use for use in uses if use.type.depth == stages and not use.in_tensor_memory]
    if (
        "stages" not in request_of(kernel)
        and stages > 2
        and staged
        and all(u.producer not in u.consumers for u in staged)
    ):
        for use in staged:
            set_depth(use.ring.result, stages - 1)
        record(kernel, stages=stages - 1)
        return
    each = sum(padded_bytes(buffer) for use in staged for buffer in use.type.buffers)
    fitting = stages - -(-(needed - limit) // each) if each else 0
    amount = needed // KIB if needed // KIB > limit // KIB else round(needed / KIB, 1)
    subject = f"{stages} stages need" if stages > 1 else "the kernel needs"
    raise error(
        staged[0].ring if staged else kernel,
        f"{subject} {amount} KiB of shared memory; {target_of(kernel).name} has {limit // KIB} KiB.",
        f"use stages={fitting} or a smaller tile" if fitting >= 1 else "use a smaller tile",
    )
