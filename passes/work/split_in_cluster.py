"""Cuts each work item's sum among the CTAs of a cluster, which add the parts in their shared memory.

    pipe.work: %sum = for k in 0..K { ... }; epilogue(%sum)
becomes, in a cluster of 4,
    pipe.work:
      %part = for k in this CTA's quarter of 0..K { ... }
      pipe.write (%part as 4 bands of rows) to %slot {pipe.to_peers}
      this CTA's band of epilogue(sum of the 4 bands in %slot)

Unlike `split-k`, this takes neither a second kernel nor workspace. The order of the sum is fixed too.
"""

import math
from dataclasses import dataclass

from mlir import ir

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.layout import CHUNK_BYTES, REG, Digit, Layout, coalesced
from mlsysc.dialects.pipe.attributes import TO_PEERS
from mlsysc.passes.analysis.rings import acquire, buffer_for, declare_ring, role_of, wait
from mlsysc.passes.kit import (
    Op,
    V,
    before,
    ceil_div,
    constant_value,
    element_bytes,
    element_type,
    index_type,
    int_type,
    register_pass,
    replace,
    schedule_of,
    shape_of,
    walk,
)
from mlsysc.passes.kit.control import trips_between
from mlsysc.passes.tile.partial_sums import Sum
from mlsysc.passes.tile.subdivide import band_axes, cut_stores
from mlsysc.passes.work.cluster import group_items


@register_pass("split-in-cluster", after="map-work", before="cluster")
@dataclass(frozen=True)
class SplitInCluster:
    """Give each part of a `split_k` to one CTA of a cluster, where the schedule has `cluster_sum`."""

    def run(self, module: ir.Module) -> None:
        for kernel in walk(module, pipe.KernelOp):
            schedule, schedulers = schedule_of(kernel), walk(kernel, pipe.WorkOp)
            if not schedule.cluster_sum or schedule.split_k == 1 or kernel.cluster is not None:
                continue
            whole = Sum.of(schedulers[0]) if len(schedulers) == 1 else None
            if whole is None or whole.why_not_in_cluster(schedule.split_k):
                continue
            shape = list(schedule.cluster if len(whole.grid.extents) >= 2 else (1, 1))
            axis = int(shape[1] == 1)
            _split(whole, schedule.split_k, axis)
            group_items(kernel, whole.grid, tuple(shape))
            if len(whole.grid.extents) >= 2 and (rows := schedule.raster // shape[0]) > 1:
                whole.grid.attributes["group"] = ir.IntegerAttr.get(int_type(64), rows)
            shape[axis] = schedule.split_k
            kernel.attributes["cluster"] = ir.DenseI64ArrayAttr.get(shape)


def _split(whole: Sum, parts: int, axis: int) -> None:
    loop, axes = whole.loop, band_axes(whole.grid, list(whole.loop.results))
    assert axes is not None
    store = next(iter(axes))
    with before(loop):
        rank = V(pipe.cluster_id(index_type(), axis))
        each = ceil_div(trips_between(*whole.bounds({})), parts)
        sums = whole.part({}, rank * each, rank * each + each)
        bands = [
            _added(stack, CHUNK_BYTES // element_bytes(store.value.type), axes[store], role_of(loop))
            for stack in _exchanged(loop, sums, parts, axis)
        ]
        totals = [
            own if constant_value(initial) == 0 else V(own) + initial
            for own, initial in zip(sums, loop.initArgs, strict=True)
        ]
    replace(loop, totals)
    cut_stores(whole.grid, axes, rank, parts, dict(zip(sums, bands, strict=True)))


def _exchanged(near: Op, sums: list[ir.Value], parts: int, axis: int) -> list[ir.Value]:
    """Build, for each sum, a tile whose first axis has this CTA's band as each of the CTAs computed it."""
    types = [
        ir.RankedTensorType.get([parts, rows // parts, columns], element_type(value.type))
        for value, (rows, columns) in zip(sums, map(shape_of, sums), strict=True)
    ]
    ring = declare_ring(near, "parts", [buffer_for(type) for type in types])
    for value, type, buffer in zip(sums, types, acquire(ring), strict=True):
        write = pipe.WriteOp(tile.reshape(type, value), buffer)
        write.attributes[TO_PEERS] = ir.IntegerAttr.get(int_type(64), axis)
    pipe.commit(ring)
    stacks = [pipe.read(type, buffer) for type, buffer in zip(types, wait(ring), strict=True)]
    pipe.release(ring, [])
    return stacks


def _added(stack: ir.Value, run: int, stored_axis: int, role: Op) -> ir.Value:
    """Each thread adds all the parts of its elements, which lie along the rows that it will store."""
    (parts, *shape), element = shape_of(stack), element_type(stack.type)
    band = coalesced(shape[::-1] if stored_axis else shape, run, role.warps.value)
    band = band.transposed() if stored_axis else band
    layout = Layout.build([[Digit(REG, parts, math.prod(shape))], *band.dims], band.replica)
    stack.set_type(layout.tensor(element))
    fold = tile.ReduceOp([ir.RankedTensorType.get(shape, element)], [stack], 0)
    with ir.InsertionPoint(block := fold.regions[0].blocks.append(element, element)):
        tile.yield_([V(block.arguments[0]) + block.arguments[1]])
    return V(fold.results[0])
