"""Brings the operands of an MMA on tensor memory to where it can read them."""

from mlir import ir
from mlir.dialects import scf

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.layout import CHUNK_BYTES
from mlsysc.dialects.pipe.attributes import OVERWRITES
from mlsysc.passes.analysis.dependence import sources
from mlsysc.passes.analysis.operands import origin
from mlsysc.passes.analysis.rings import (
    acquire,
    buffer_for,
    declare_ring,
    guest_of,
    is_released_between,
    role_of,
    wait,
)
from mlsysc.passes.analysis.scales import scaled_operands
from mlsysc.passes.analysis.shared_map import tensor_columns
from mlsysc.passes.analysis.tensor_memory import buffer_columns, can_overwrite, row_layout
from mlsysc.passes.kit import (
    Op,
    after,
    ancestors,
    before,
    defined_in,
    element_bytes,
    enclosing,
    producer,
    target_of,
    users,
)


def start_mma(dot: Op, slot: list[ir.Value], accumulate: ir.Value) -> None:
    """Build the MMA for a dot. `slot` has its accumulator, and room for the scales if there are any."""
    (sums, *room), scales = slot, []
    if (operands := scaled_operands(dot)) is not None:
        a, b = (_as_it_is(dot, op.input) for op in operands)
        transpose_a, transpose_b, scales = (
            False,
            True,
            [*(_as_it_is(dot, op.scales) for op in operands), *room],
        )
    else:
        a, transpose_a = _in_shared_memory(dot, dot.a, False) or (_computed_left(dot), False)
        b, transpose_b = _in_shared_memory(dot, dot.b, True) or (_staged(dot, dot.b, None), True)
    with before(dot):
        pipe.mma_into(sums, accumulate, a, b, scales, transpose_a=transpose_a, transpose_b=transpose_b)


def _as_it_is(dot: Op, value: ir.Value) -> ir.Value:
    """A buffer in shared memory that holds a tile."""
    read, buffer = producer(value, pipe.ReadOp), buffer_for(ir.ShapedType(value.type))
    is_there = read is not None and read.buffer.type == buffer and not is_released_between(read, dot)
    return read.buffer if is_there else _staged(dot, value, buffer)


def _in_shared_memory(dot: Op, operand: ir.Value, is_right: bool) -> tuple[ir.Value, bool] | None:
    """The buffer that an operand was read from, and whether it is transposed, if the MMA can use it there."""
    source, transposed = origin(operand)
    read = producer(source, pipe.ReadOp)
    if read is None or pipe.panel_width(read.buffer.type) <= CHUNK_BYTES or is_released_between(read, dot):
        return None
    is_legible = transposed == is_right or element_bytes(operand.type) == 2
    return (
        (read.buffer, transposed)
        if is_legible and read.buffer.type.shape[-1] == read.result.type.shape[-1]
        else None
    )


def _computed_left(dot: Op) -> ir.Value:
    """Tensor memory spares a left operand the way through shared memory, if there are columns for it."""
    type = dot.a.type
    buffer = pipe.tensor_buffer_type(type.shape, type.element_type)
    fits = (
        tensor_columns(enclosing(dot, pipe.KernelOp)) + buffer_columns(buffer)
        <= target_of(dot).tensor_columns
    )
    if fits and row_layout(type.shape[0], type.shape[1], role_of(dot).warps.value):
        return _staged(dot, dot.a, buffer)
    if (host := _spent_accumulator(dot)) is None:
        return _staged(dot, dot.a, buffer_for(type))
    full = _staged(dot, dot.a, buffer)
    producer(producer(full).ring).attributes[OVERWRITES] = host.label
    return full


def _spent_accumulator(dot: Op) -> Op | None:
    """The ring of a product that the left operand is computed from, and that is in registers by then."""
    for read in filter(None, (producer(value, pipe.ReadOp) for value in sources([dot.a]))):
        slot = producer(read.buffer, pipe.WaitOp)
        if slot is None or not pipe.in_tensor_memory(read.buffer.type) or guest_of(producer(slot.ring)):
            continue
        ops = users(slot.ring)
        is_over = all(op.operation.block == dot.operation.block and op.is_before_in_block(dot) for op in ops)
        if is_over and can_overwrite(read.buffer.type, dot.a.type, role_of(dot).warps.value):
            return producer(slot.ring)
    return None


def _staged(dot: Op, operand: ir.Value, buffer: ir.MemRefType | None) -> ir.Value:
    """Write an operand to a ring, outside the loops that leave it alone; transposed, without `buffer`."""
    loops = [op for op in ancestors(dot) if isinstance(op, scf.ForOp) and not defined_in(operand, op)]
    user = loops[-1] if loops else dot
    with before(user):
        if buffer is None:
            type = ir.ShapedType(operand.type)
            flipped = ir.RankedTensorType.get(type.shape[::-1], type.element_type)
            operand, buffer = tile.transpose(flipped, operand), buffer_for(flipped)
        ring = declare_ring(dot, "computed", [buffer])
        pipe.write(operand, acquire(ring)[0])
        pipe.commit(ring)
        (full,) = wait(ring)
    with after(user):
        pipe.release(ring, [])
    return full
