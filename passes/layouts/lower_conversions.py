"""Sends through shared memory whatever must move between warps, or between lanes in no simple way.

    %y = tile.convert_layout %x
becomes
    pipe.write %x to (pipe.acquire %scratch); pipe.commit %scratch
    %y = pipe.read (pipe.wait %scratch); pipe.release %scratch

A reduction, a scan or a sort across warps is first split into steps inside each warp. A slice or a join that
no shuffle can do becomes a `tile.take`, which reads the buffer by `pipe.pick`. The scratch rings of a role
share their memory.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from mlir import ir

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.layout import ATOM_ROWS, LANE, REG, Layout
from mlsysc.dialects.pipe.attributes import OVER_CLUSTER
from mlsysc.passes.analysis.accesses import ATOMICS
from mlsysc.passes.analysis.axes import crosses_warps
from mlsysc.passes.analysis.layouts import layout_of
from mlsysc.passes.analysis.mma import is_fragment
from mlsysc.passes.analysis.routes import routes_of, takes_in_warp, trades_between
from mlsysc.passes.kit import (
    Op,
    V,
    after,
    before,
    convert,
    element_type,
    int_type,
    register_pass,
    replace,
    select,
    users,
    walk,
)
from mlsysc.passes.layouts.across_warps import (
    in_scratch,
    iota,
    split_reduction,
    split_scan,
    split_sort,
    taken,
)

_SPLITS = {tile.ReduceOp: split_reduction, tile.ScanOp: split_scan, tile.SortOp: split_sort}


@register_pass("lower-conversions", after="assign-layouts", before="allocate-shared")
@dataclass(frozen=True)
class LowerConversions:
    """Exchange tiles between threads through shared memory."""

    def run(self, module: ir.Module) -> None:
        for role in walk(module, pipe.RoleOp):
            warps = role.warps.value
            for op in walk(role, *_SPLITS):
                if crosses_warps(layout_of(op.inputs[0]), op.axis.value) or OVER_CLUSTER in op.attributes:
                    _rebuild(op, _SPLITS[type(op)])
            for op in walk(role, tile.SliceOp, tile.ConcatenateOp):
                if routes_of(op, warps) is None:
                    _rebuild(op, _as_takes)
            for op in walk(role, tile.TakeOp):
                if not takes_in_warp(op, warps):
                    _rebuild(op, _picked)
            for op in walk(role, tile.ConvertLayoutOp, tile.ReshapeOp):
                if trades_between(layout_of(op.input), layout_of(op.result), warps) is None:
                    _rebuild(op, lambda op: [_exchange(op, op.input, op.result.type)])
            for op in walk(role, *ATOMICS):
                _share_old_values(op)


def _rebuild(op: Op, build: Callable[[Op], list[ir.Value]]) -> None:
    with before(op):
        results = build(op)
    replace(op, results)


def _exchange(near: Op, value: ir.Value, type: ir.RankedTensorType) -> ir.Value:
    with in_scratch(near, [_folded(value, Layout.of(type))]) as (buffer,):
        result: ir.Value = pipe.read(type, buffer)
    return result


def _folded(value: ir.Value, wanted: Layout | None) -> ir.Value:
    """A swizzle spreads neighbouring rows over the banks. Where each lane has several rows, join those."""
    held = layout_of(value)
    for layout in (held, wanted) if wanted and wanted.shape == held.shape else ():
        is_matrices = len(layout.dims) == 2 and is_fragment(layout.transposed())
        for axis, digits in enumerate(() if is_matrices else layout.dims[:-1]):
            if [digit.axis for digit in digits[-2:]] == [LANE, REG] and layout.run_length == 1:
                rows = math.prod(layout.shape[: axis + 1]) // digits[-1].extent
                joined = held.reshaped([rows, math.prod(layout.shape) // rows])
                if joined is not None and rows % ATOM_ROWS == 0:
                    return V(tile.reshape(joined.tensor(element_type(value.type)), value))
    return value


def _as_takes(op: Op) -> list[ir.Value]:
    axis = op.axis.value
    places = iota(layout_of(op.result), axis)
    if isinstance(op, tile.SliceOp):
        return taken([op.input], places * op.step.value + op.start.value, axis)
    (joined,) = taken([op.inputs[0]], places, axis)
    for earlier, part in zip(op.inputs, list(op.inputs)[1:], strict=False):
        places -= earlier.type.shape[axis]
        joined = select(places < 0, joined, taken([part], places, axis)[0])
    return [joined]


def _picked(op: Op) -> list[ir.Value]:
    axis, shape, layout = op.axis.value, op.input.type.shape, layout_of(op.result)
    places = convert(op.places, int_type())
    inside = places.below(shape[axis])
    along = [select(inside, places, 0) if dim == axis else iota(layout, dim) for dim in range(len(shape))]
    positions = sum(at * math.prod(shape[dim + 1 :]) for dim, at in enumerate(along))
    with in_scratch(op, [op.input]) as (buffer,):
        picked = pipe.pick(op.result.type, buffer, positions)
    return [select(inside, V(picked), 0)]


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
