"""Changes of shape and layout, slices, joins and takes: in registers, by shuffles, or from a buffer."""

import numpy as np
from mlir import ir
from mlir.dialects import llvm

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.layout import LANE, REG
from mlsysc.dialects.target import WARP_SIZE
from mlsysc.passes.analysis.layouts import layout_of
from mlsysc.passes.analysis.rings import buffer_layout
from mlsysc.passes.analysis.routes import Route, routes_of, takes_in_warp, trades_between
from mlsysc.passes.kit import Op, V, constant, element_bytes, error, int_type, select
from mlsysc.passes.threads.shuffles import from_lane, from_partner
from mlsysc.passes.threads.team import i32
from mlsysc.passes.threads.thread import Fragment, Thread, fragment, lowers, one_of
from mlsysc.passes.threads.trades import traded
from mlsysc.passes.threads.words import scalar_type, unpack


@lowers(tile.PermuteOp)
def _permute(thread: Thread, op: Op) -> list[Fragment]:
    return [thread[op.input].transpose(list(op.order))]


@lowers(tile.ReshapeOp, tile.ConvertLayoutOp)
def _convert(thread: Thread, op: Op) -> list[Fragment]:
    layouts = layout_of(op.input), layout_of(op.result)
    if (trades := trades_between(*layouts, thread.team.warps)) is None:
        raise error(op, "this tile must move between threads", "run lower-conversions first")
    return [traded(thread[op.input], thread.team.lane, layouts, trades)]


@lowers(tile.SliceOp, tile.ConcatenateOp)
def _route(thread: Thread, op: Op) -> list[Fragment]:
    routes = routes_of(op, thread.team.warps)
    held = [scalar for value in op.operands for scalar in thread[value].flat]
    if routes is None:
        raise error(op, "this tile must move between warps", "run lower-conversions first")

    def fetch(route: Route) -> V:
        if route.keep == WARP_SIZE - 1:
            return from_partner(held[route.register], route.flip)
        return from_lane(held[route.register], thread.team.lane & route.keep ^ route.flip)

    return [fragment(map(fetch, routes), layout_of(op.result).local_shape)]


@lowers(tile.TakeOp)
def _take(thread: Thread, op: Op) -> list[Fragment]:
    """The lane that has an element does not know which is wanted, so it sends each that it has."""
    if not takes_in_warp(op, thread.team.warps):
        raise error(op, "this tile must move between warps", "run lower-conversions first")
    axis, layout, lane = op.axis.value, layout_of(op.input), thread.team.lane
    rows, places = (np.moveaxis(thread[value], axis, -1) for value in (op.input, op.places))

    def fetch(row: Fragment, place: V) -> V:
        register, source = i32(0), lane
        for digit, step in layout.steps(axis):
            if digit.axis == REG:
                register = register * digit.extent + place // step % digit.extent
            elif digit.axis == LANE:
                source = (
                    source & ~((digit.extent - 1) * digit.stride)
                    | place // step % digit.extent * digit.stride
                )
        found = one_of([value if source is lane else from_lane(value, source) for value in row], register)
        return select(place.below(layout.shape[axis]), found, constant(0, found.type))

    taken = fragment((fetch(rows[at[:-1]], places[at]) for at in np.ndindex(places.shape)), places.shape)
    return [np.moveaxis(taken, -1, axis)]


def _load(pointer: ir.Value, tile_type: ir.Type) -> V:
    """One element of a tile of this type, from shared memory."""
    size = element_bytes(tile_type)
    return unpack([llvm.load(int_type(8 * size), pointer, alignment=size)], scalar_type(tile_type), 1)[0]


@lowers(pipe.PickOp)
def _pick(thread: Thread, op: Op) -> list[Fragment]:
    memory, positions = buffer_layout(op.buffer.type), thread[op.positions]
    pointers = (thread.shared_pointer(thread[op.buffer] + memory.address(at)) for at in positions.flat)
    return [fragment((_load(pointer, op.result.type) for pointer in pointers), positions.shape)]
