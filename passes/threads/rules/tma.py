"""Copies by TMA: their tensor maps, boxes and coordinates."""

import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from mlir.dialects import llvm, nvvm

from mlsysc.dialects import pipe
from mlsysc.dialects.layout import ATOM_ROWS, CHUNK_BYTES
from mlsysc.dialects.pipe.attributes import EVICT_FIRST, IM2COL
from mlsysc.passes.analysis.accesses import memory_of
from mlsysc.passes.analysis.alignment import may_assume, tma_conditions
from mlsysc.passes.analysis.expr import apply
from mlsysc.passes.analysis.host import View
from mlsysc.passes.analysis.im2col import upper_corner
from mlsysc.passes.analysis.limits import MAX_EXTENT, limits_of
from mlsysc.passes.analysis.operands import (
    MAX_BOX_EXTENT,
    fits_tma,
    tma_keeps_bounds,
)
from mlsysc.passes.analysis.rings import buffer_layout, cluster_shape
from mlsysc.passes.kit import (
    Op,
    V,
    convert,
    each,
    element_bytes,
    error,
    int_type,
    maximum,
    minimum,
    select,
    when,
)
from mlsysc.passes.manifest import as_formula, to_json
from mlsysc.passes.tensor_memory.pair_mmas import PAIRED
from mlsysc.passes.threads import ptx
from mlsysc.passes.threads.ptx import CLUSTER_SPACE, SHARED_SPACE, pointer_type
from mlsysc.passes.threads.team import i32
from mlsysc.passes.threads.thread import Thread, lowers
from mlsysc.passes.tile.widen_gathers import assumed_by, run_of
from mlsysc.passes.work.lower_work import cluster_mask, cluster_position

_LONG = 2**30


class _Pixels:
    """The geometry of a copy in im2col mode (PTX ISA 5.5.4)."""

    def __init__(self, thread: Thread, op: Op) -> None:
        self.thread, self.first = thread, thread[op.offsets[0]]
        given = to_json(op.attributes[IM2COL], op.operation)
        try:
            self.axes = list(zip(as_formula(given["outputs"]), given["strides"], given["lower"], strict=True))
        except (KeyError, TypeError, ValueError):
            self.axes = []
        if not self.axes or len(self.axes) != len(op.offsets) - 2 or op.buffer.type.rank != 2:
            raise error(
                op, f"{IM2COL} needs a matrix, and outputs, strides and lower for each axis of the image"
            )

    def mode(self, view: View) -> dict[str, Any]:
        """What the tensor map has beside a tiled one's keys."""
        _, strides, lower = zip(*self.axes, strict=True)
        upper = [upper_corner(size, *axis) for size, axis in zip(view.shape[1:-1], self.axes, strict=True)]
        return {"im2col": {"lower": lower, "upper": upper, "steps": strides}}

    def corner(self, row: V | int) -> list[V]:
        """Where a row starts to read, innermost axis first, and then its image."""
        rest, places = self.first + row, []
        for outputs, stride, lower in reversed(self.axes):
            count = self.thread.parameters.integer(outputs)
            places.append(rest % count * stride + lower)
            rest //= count
        return [*places, rest]


class _Bounded:
    """The geometry of a copy whose rows end at a bound, which a tensor map cannot hold.

    The map has two axes with the stride of a row. A box starts so near the end of the inner one that it runs
    over that end at the bound, and reads zeros from there on. The outer one leads to the bound, and a further
    axis takes the inner one's length off the address again, by wrapping round 2^64. The array's other axes
    become one, since a map has only five.
    """

    def __init__(self, thread: Thread, op: Op) -> None:
        self.thread, self.view, self.size = thread, thread.host.view(op.source), element_bytes(op.source.type)
        (*self.outer, self.top, _), bounds = thread.all(op.offsets), thread.all(op.bounds)
        extents, axis = list(map(thread.parameters.integer, self.view.shape[:-1])), len(self.outer)
        self.end = minimum(extents[axis], maximum(bounds[axis], 0))
        for other, offset in enumerate(self.outer):
            self.end = select(offset.below(extents[other]) & (offset < bounds[other]), self.end, 0)

    def long_view(self) -> View:
        (*outer, rows, columns), (*strides, row, _) = self.view.shape, self.view.strides
        if len(outer) > 1:
            outer, strides = [MAX_EXTENT], [CHUNK_BYTES // self.size]
        return replace(
            self.view,
            shape=(_LONG + 1, *outer, apply("add", rows, 1), _LONG, columns),
            strides=(apply("sub", 2**64 // _LONG // self.size, row), *strides, row, row, 1),
        )

    def corner(self, row: V | int, height: int) -> list[V]:
        """Of a box that does not start before the array, innermost axis first."""
        first, outer = minimum(self.top, MAX_EXTENT) + row, self.outer
        inside = minimum(maximum(self.end - first, 0), height)
        if len(outer) > 1:
            chunks = (apply("floordiv", stride, CHUNK_BYTES // self.size) for stride in self.view.strides)
            steps = (
                at * self.thread.parameters.integer(each) for at, each in zip(outer, chunks, strict=False)
            )
            outer = [reduce(operator.add, steps)]
        return [i32(_LONG) - inside, first + inside, *outer, i32(_LONG)]

    def single(self, row: V | int) -> list[V]:
        """Of one row, in the array's own map."""
        return [select((self.top + row).below(self.end), self.top + row, -1), *reversed(self.outer)]


def _boxes(thread: Thread, op: Op, first_row: V | int, rows: int) -> Iterator[tuple[V, V, list[V]]]:
    """The tensor map, shared offset and coordinates of each box that covers some rows of a buffer."""
    buffer, memory = op.buffer.type, memory_of(op)
    is_aligned = run_of(op) * element_bytes(buffer) == CHUNK_BYTES
    conditions = tma_conditions(thread.host, op, memory, [i32(0)] if is_aligned else op.offsets)
    is_possible = thread.target.tma and fits_tma(buffer)
    is_possible = is_possible and tma_keeps_bounds(thread.host, thread.target, op, buffer)
    if not is_possible or not may_assume(thread.host, conditions):
        raise error(
            op,
            f"TMA on {thread.target.name} cannot copy between {memory.type} and {buffer}",
            "it needs 16-byte aligned rows and offsets, a buffer with panels, and bounds only on the rows",
        )
    thread.parameters.assume([*conditions, *assumed_by(op)])
    width, columns = pipe.panel_width(buffer), buffer.shape[-1]
    if not width:
        tensor_map = thread.parameters.tensor_map(thread.host.view(memory), buffer.shape, 0)
        yield tensor_map, thread[op.buffer], thread.all(op.offsets)[::-1]
        return
    heights = (n for n in range(ATOM_ROWS, MAX_BOX_EXTENT + 1, ATOM_ROWS) if rows % n == 0)
    height = rows if buffer.rank > 2 else max(heights, default=1)
    box = [*(buffer.shape[:-1] if buffer.rank > 2 else [height]), width // element_bytes(buffer)]
    view, mode, (*outer, top, left) = thread.host.view(memory), {}, thread.all(op.offsets)
    corner: Callable[[V | int], list[V]] = lambda row: [top + row, *reversed(outer)]  # noqa: E731
    if IM2COL in op.attributes:
        pixels = _Pixels(thread, op)
        mode, corner = pixels.mode(view), pixels.corner
    elif getattr(op, "bounds", None):
        bounded = _Bounded(thread, op)
        view = view if height == 1 else bounded.long_view()
        corner = bounded.single if height == 1 else partial(bounded.corner, height=height)
    tensor_map = thread.parameters.tensor_map(view, box, width if width > CHUNK_BYTES else 0, **mode)
    start = thread[op.buffer] + first_row * width
    for column in range(0, columns, box[-1]):
        for row in range(0, rows, height):
            offset = start + buffer_layout(buffer).address(row * columns + column)
            yield tensor_map, offset, [left + column, *corner(first_row + row)]


def copy_by_tma(thread: Thread, op: Op) -> None:
    if op.barrier is None:
        raise error(op, "this copy has no barrier", "copy into an acquired slot, and run lower-rings first")
    rows, first_row, mask = math.prod(op.buffer.type.shape[:-1]), i32(0), None
    if op.multicast is not None:
        shape, axis = cluster_shape(thread.kernel), op.multicast.value
        if op.buffer.type.rank != 2 or rows % (shape[axis] * ATOM_ROWS):
            raise error(
                op, f"{shape[axis]} CTAs cannot share {op.buffer.type} by multiples of {ATOM_ROWS} rows"
            )
        rows //= shape[axis]
        first_row = cluster_position(shape, axis) * rows
        mask = convert(cluster_mask(shape, axis), int_type(16))
    barrier = thread.shared_pointer(thread[op.barrier])
    group = None
    if PAIRED in op.attributes:  # The bytes count on the barrier of the pair's first CTA.
        first = nvvm.mapa(pointer_type(CLUSTER_SPACE), barrier, i32(0))
        barrier, group = (
            V(llvm.inttoptr(barrier.type, llvm.ptrtoint(int_type(), first))),
            nvvm.CTAGroupKind.CTA_2,
        )
    policy = ptx.evict_first_policy() if EVICT_FIRST in op.attributes else None
    # Without clusters, ptxas makes a copy to a cluster's address a call, and spills around it.
    space = CLUSTER_SPACE if thread.target.clusters else SHARED_SPACE
    is_im2col = IM2COL in op.attributes
    taps = [convert(tap, int_type(16)) for tap in thread.all(op.offsets)[-2:0:-1]] if is_im2col else []

    def copy(first_row: V, rows: int) -> None:
        for tensor_map, offset, coordinates in _boxes(thread, op, first_row, rows):
            destination = llvm.inttoptr(pointer_type(space), thread.shared_address + offset)
            nvvm.cp_async_bulk_tensor_shared_cluster_global(
                destination,
                tensor_map,
                coordinates,
                barrier,
                taps,
                multicast_mask=mask,
                mode=nvvm.TMALoadMode.IM2COL if is_im2col else None,
                l2_cache_hint=policy,
                group=group,
                is_cta_only=not thread.target.clusters,
            )

    if not op.bounds or limits_of(op.offsets[len(op.offsets) - 2]).low >= 0:
        copy(first_row, rows)
        return
    starts_before = thread.all(op.offsets)[-2] < 0  # Such a tile may need zeros at both its ends.
    with when(~starts_before):
        copy(first_row, rows)
    with when(starts_before), each(first_row, first_row + rows, rolled=True) as row:
        copy(row, 1)


@lowers(pipe.StoreAsyncOp)
def _store_async(thread: Thread, op: Op) -> None:
    rows = math.prod(op.buffer.type.shape[:-1])
    if op.warp_rows is not None and (
        op.warp_rows.value * thread.team.warps != rows or op.warp_rows.value % ATOM_ROWS
    ):
        raise error(op, f"{thread.team.warps} warps cannot store {rows} rows by {op.warp_rows.value} each")
    part = (0, rows) if op.warp_rows is None else (thread.team.warp * op.warp_rows.value, op.warp_rows.value)
    for tensor_map, offset, coordinates in _boxes(thread, op, *part):
        source = thread.shared_pointer(offset)
        if op.add:
            nvvm.cp_async_bulk_tensor_reduce(tensor_map, source, nvvm.TMAReduxKind.ADD, coordinates)
        else:
            nvvm.cp_async_bulk_tensor_global_shared_cta(tensor_map, source, coordinates)
