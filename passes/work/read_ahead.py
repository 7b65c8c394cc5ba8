"""Has each work item bring to L2 what a later one will load, so that DRAM is busy while the SM computes.

    pipe.work (%row) in (%rows) { %x = tile.load %a[%row, 0] ... }
becomes
    pipe.work (%row) in (%rows) { %x = tile.load %a[%row, 0]
                                  if %row + 128 < %rows { tile.load %a[%row + 128, 0] {pipe.to_l2} } ... }

A CTA that shares a long row loads, waits for the rest of its cluster, and stores. Only two or three of them
fit in an SM, so at times none has a load in flight. L2 has room for the rows that the registers lack.
"""

import math
from dataclasses import dataclass

from mlir import ir

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.pipe.attributes import TO_L2, TO_PEERS
from mlsysc.passes.analysis.dependence import sources
from mlsysc.passes.analysis.layouts import is_tile
from mlsysc.passes.analysis.rings import buffer_bytes, cluster_shape
from mlsysc.passes.kit import (
    Op,
    V,
    ValueMap,
    after,
    body,
    clone,
    defined_in,
    enclosing,
    is_pure,
    producer,
    register_pass,
    schedule_of,
    walk,
    when,
)
from mlsysc.passes.work.lower_work import item_at
from mlsysc.passes.work.map_work import item_count

AHEAD_BYTES = 8 * 2**20
"""What the work items in between load and store. Much more pushes the rows out of L2 before their turn."""
LEAST_ROW_BYTES = 1024


@register_pass("read-ahead", after="lower-conversions", before="lower-work")
@dataclass(frozen=True)
class ReadAhead:
    """Where a cluster shares a row, prefetch the tiles of a later work item to L2."""

    def run(self, module: ir.Module) -> None:
        for work in walk(module, pipe.WorkOp):
            is_spread = any(TO_PEERS in op.attributes for op in walk(work, pipe.WriteOp))
            is_wanted = schedule_of(work).l2_hints and not walk(work, tile.DotOp, pipe.MmaOp)
            if not (is_spread and is_wanted) or any(TO_L2 in op.attributes for op in walk(work, tile.LoadOp)):
                continue
            if loads := [op for op in body(work).operations if _is_own_tile(op, work)]:
                size = sum(_bytes(op.result) for op in loads)
                stored = sum(_bytes(op.value) for op in walk(work, tile.StoreOp) if is_tile(op.value))
                ctas = math.prod(cluster_shape(enclosing(work, pipe.KernelOp)))
                _read_ahead(work, loads, -(-AHEAD_BYTES // ((size + stored) * ctas)))


def _bytes(value: ir.Value) -> int:
    return buffer_bytes(ir.ShapedType(value.type))


def _arithmetic_behind(load: Op, work: Op) -> list[Op]:
    made = {producer(x) for x in sources([*load.offsets, *load.bounds]) if defined_in(x, work)}
    return [op for op in body(work).operations if op in made]


def _is_own_tile(op: Op, work: Op) -> bool:
    """Whether it loads long rows, at a place that follows from all the item's coordinates by arithmetic."""
    if not isinstance(op, tile.LoadOp) or not is_tile(op.result):
        return False
    return (
        _bytes(op.result) // math.prod(op.result.type.shape[:-1]) >= LEAST_ROW_BYTES
        and set(body(work).arguments) <= set(sources(op.offsets))
        and all(is_pure(maker) and not maker.regions for maker in _arithmetic_behind(op, work))
    )


def _read_ahead(work: Op, loads: list[Op], distance: int) -> None:
    coordinates, extents = list(body(work).arguments), list(work.extents)
    with after(loads[0]):
        number = V(coordinates[0])
        for coordinate, extent in zip(coordinates[1:], extents[1:], strict=True):
            number = number * extent + coordinate
        with when(number < item_count(extents) - distance):
            later: ValueMap = dict(zip(coordinates, item_at(number + distance, extents, 1), strict=True))
            for load in loads:
                for op in _arithmetic_behind(load, work):
                    clone(op, later)
                hint = tile.LoadOp(
                    load.result.type,
                    load.source,
                    *([later.get(x, x) for x in part] for part in (load.offsets, load.bounds)),
                )
                hint.attributes[TO_L2] = ir.UnitAttr.get()
