"""Lets the two CTAs of a 2x1 cluster run each MMA together, each with half of the right operand.

    pipe.copy_async tma %B[%column, %k] to %b {multicast = 0} : ..., memref<256x64xf16>
    pipe.mma_into %sums ..., %a, %b transposed
becomes
    pipe.copy_async tma %B[%column + 128 * pipe.cluster_id 0, %k] to %b : ..., memref<128x64xf16>
    pipe.mma_into %sums ..., %a, %b transposed {paired}

A multicast saves the same traffic from L2. A pair also saves shared memory, but keeps the CTAs in step.
"""

from dataclasses import dataclass

from mlir import ir

from mlsysc.dialects import pipe
from mlsysc.dialects.layout import ATOM_ROWS, CHUNK_BYTES
from mlsysc.dialects.schedule import record
from mlsysc.passes.analysis.dependence import controls
from mlsysc.passes.analysis.rings import RingUse, buffer_for, cluster_shape, is_paired, slot_users
from mlsysc.passes.copies.multicast import varying_axes
from mlsysc.passes.kit import (
    Op,
    V,
    before,
    error,
    index_type,
    producer,
    register_pass,
    request_of,
    schedule_of,
    users,
    walk,
)

PAIR = (2, 1)
PAIRED = "paired"
"""Marks the MMAs of a pair, and the copies that they wait for."""
COLUMN_STEP = 32


@register_pass("pair-mmas", after="map-work", before="assign-layouts")
@dataclass(frozen=True)
class PairMmas:
    """Split the right operand of each MMA between the two CTAs of a cluster."""

    def run(self, module: ir.Module) -> None:
        for kernel in walk(module, pipe.KernelOp):
            mmas = walk(kernel, pipe.MmaIntoOp)
            if not mmas or is_paired(kernel) or not schedule_of(kernel).get("pair", True):
                continue
            # One kernel cannot mix the two kinds of MMA.
            can_pair = cluster_shape(kernel) == PAIR and all(map(_can_pair, mmas))
            if not can_pair and request_of(kernel).pair and schedule_of(kernel).copy != "sync":
                raise error(
                    mmas[0],
                    "pair=1 needs cluster=2x1, operands that TMA copies, and right operands that two rows of "
                    f"work items share, in multiples of {COLUMN_STEP} columns",
                    "leave the key out",
                )
            record(kernel, pair=can_pair)
            if can_pair:
                for right, transposed in {mma.b: bool(mma.transpose_b) for mma in mmas}.items():
                    _halve(right, transposed)
                for mma in mmas:
                    mma.attributes[PAIRED] = ir.UnitAttr.get()
                    for copy in [copy for operand in _operands(mma) for copy in _copies_to(operand)]:
                        copy.attributes[PAIRED] = ir.UnitAttr.get()
                        if copy.multicast is not None:
                            del copy.attributes["multicast"]


def _operands(mma: Op) -> list[ir.Value]:
    """Each CTA keeps all the scales of the right operand."""
    return [mma.a, mma.b, *list(mma.scales)[:2]]


def _use_of(buffer: ir.Value) -> RingUse:
    return RingUse.of(producer(producer(buffer).ring))


def _copies_to(buffer: ir.Value) -> list[Op]:
    """What fills a buffer of a `pipe.wait`."""
    position = ir.OpResult(buffer).result_number
    return [op for fill in _use_of(buffer).fills for op in users(fill.acquire.results[position])]


def _halved(mma_operand: ir.Value, transposed: bool) -> ir.MemRefType:
    type = ir.ShapedType(mma_operand.type)
    rows, columns = type.shape
    shape = [rows // 2, columns] if transposed else [rows, columns // 2]
    return buffer_for(ir.RankedTensorType.get(shape, type.element_type))


def _can_pair(mma: Op) -> bool:
    slots = [producer(operand, pipe.WaitOp) for operand in _operands(mma)]
    if not all(slots) or varying_axes(controls(mma)) or mma.acc.type.shape[1] % COLUMN_STEP:
        return False
    # Only the first CTA learns that a slot is full, so nothing but MMAs may read it.
    for slot in slots:
        use = RingUse.of(producer(slot.ring))
        if use.engines != {pipe.Engine.TMA} or not all(
            isinstance(op, pipe.MmaIntoOp) for op in slot_users(slot)
        ):
            return False
        if len(users(slot.ring)) != 4 or not all(users(buffer) for buffer in slot.results):
            return False
    if mma.b.type.rank != 2 or any(op.a == mma.b or op.transpose_b != mma.transpose_b for op in users(mma.b)):
        return False
    half = _halved(mma.b, bool(mma.transpose_b))
    right = [mma.b, *list(mma.scales)[1:2]]
    is_shared = not any(varying_axes(list(copy.offsets)) for buffer in right for copy in _copies_to(buffer))
    return is_shared and pipe.panel_width(half) > CHUNK_BYTES and half.shape[0] % ATOM_ROWS == 0


def _halve(right: ir.Value, transposed: bool) -> None:
    half, ring = _halved(right, transposed), producer(right).ring
    axis = -2 if transposed else -1
    for copy in _copies_to(right):
        with before(copy):
            moved = V(pipe.cluster_id(index_type(), 0)) * half.shape[axis] + copy.offsets[axis]
        copy.operands[1 + len(copy.offsets) + axis] = moved
        copy.buffer.set_type(half)
    right.set_type(half)
    buffers = tuple(buffer.type for buffer in producer(right).results)
    ring.set_type(pipe.RingType(pipe.RingType.of(ring).depth, buffers).type())
