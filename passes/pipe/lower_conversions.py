"""Sends through shared memory whatever must move between warps or lanes.

    %y = tile.convert_layout %x
becomes
    pipe.write %x to (pipe.acquire %scratch); pipe.commit %scratch
    %y = pipe.read (pipe.wait %scratch); pipe.release %scratch

A reduction across warps first becomes one inside each warp, a conversion of the partial results, and a
reduction inside each thread. The scratch rings of a role share their memory.
"""

import math
from dataclasses import dataclass

from mlir import ir

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.layout import REG, WARP, Digit, Layout
from mlsysc.passes.analysis.layouts import layout_of, tile_of
from mlsysc.passes.analysis.rings import SCRATCH, acquire, buffer_for, declare_ring, wait
from mlsysc.passes.kit import Op, after, before, body, clone, producer, register_pass, replace, users, walk


@register_pass("lower-conversions")
@dataclass(frozen=True)
class LowerConversions:
    """Exchange tiles between threads through shared memory."""

    def run(self, module: ir.Module) -> None:
        for role in walk(module, pipe.RoleOp):
            for op in walk(role, tile.ReduceOp):
                if any(digit.axis == WARP for digit in layout_of(op.inputs[0]).dims[op.axis.value]):
                    _split_reduction(op)
            for op in walk(role, tile.ConvertLayoutOp, tile.ReshapeOp):
                held = layout_of(op.input).reshaped(op.result.type.shape)
                if held is None or not held.places_like(layout_of(op.result), role.warps.value):
                    with before(op):
                        exchanged = _exchange(op, op.input, op.result.type)
                    replace(op, [exchanged])
            for op in walk(role, tile.AtomicOp):
                _share_old_values(op)


def _exchange(near: Op, value: ir.Value, type: ir.RankedTensorType) -> ir.Value:
    ring = declare_ring(near, "scratch", [buffer_for(tile_of(value))])
    producer(ring).attributes[SCRATCH] = ir.UnitAttr.get()
    pipe.write(value, acquire(ring)[0])
    pipe.commit(ring)
    result: ir.Value = pipe.read(type, wait(ring)[0])
    pipe.release(ring, [])
    return result


def _share_old_values(atomic: Op) -> None:
    """Of the threads that hold copies of an element, only one performs the atomic and learns its result."""
    uses = [(use.owner, use.operand_number) for use in atomic.result.uses]
    if layout_of(atomic.result).replica and not all(
        isinstance(op, pipe.WriteOp) for op in users(atomic.result)
    ):
        with after(atomic):
            shared = _exchange(atomic, atomic.result, atomic.result.type)
        for user, position in uses:
            user.operands[position] = shared


def _split_reduction(op: Op) -> None:
    axis, layout = op.axis.value, layout_of(op.inputs[0])
    digits = layout.dims[axis]
    with before(op):
        # One axis for each digit, so that those inside a warp can be folded on their own.
        layout = Layout.build(
            [*layout.dims[:axis], *([d] for d in digits), *layout.dims[axis + 1 :]], layout.replica
        )
        values = [tile.reshape(layout.tensor(value.type.element_type), value) for value in op.inputs]
        for position in reversed([axis + n for n, digit in enumerate(digits) if digit.axis != WARP]):
            values, layout = _reduce_like(op, values, position), layout.without([position])
        warps = [digit for digit in digits if digit.axis == WARP]
        rest = layout.without(range(axis, axis + len(warps)))
        partials = [Digit(REG, math.prod(digit.extent for digit in warps))]
        gathered = Layout.build([*rest.dims[:axis], partials, *rest.dims[axis:]], rest.replica)
        values = [_exchange(op, value, gathered.tensor(value.type.element_type)) for value in values]
        results = _reduce_like(op, values, axis, [result.type for result in op.results])
    replace(op, results)


def _reduce_like(
    op: Op, values: list[ir.Value], axis: int, types: list[ir.Type] | None = None
) -> list[ir.Value]:
    types = types or [
        layout_of(value).without([axis]).tensor(tile_of(value).element_type) for value in values
    ]
    reduce = tile.ReduceOp(types, values, axis)
    block = reduce.regions[0].blocks.append(*(argument.type for argument in body(op).arguments))
    mapping = dict(zip(body(op).arguments, block.arguments, strict=True))
    with ir.InsertionPoint(block):
        for inner in body(op).operations:
            clone(inner, mapping)
    return list(reduce.results)
