"""Turns the scheduler into a loop that computes each work item from its number.

    pipe.work (%i, %j) in (%m, %n) { ... }
becomes
    scf.for %number = this worker to %m * %n step all workers {
      %i = %number / %n
      %j = %number % %n
      ...
    }

Where each worker has one item, there is no loop. With a `pipe.next_item`, the loop goes where that says.
"""

import math
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import nvvm, scf

from mlsysc.dialects import pipe
from mlsysc.passes.analysis.host import Host
from mlsysc.passes.analysis.rings import cluster_shape
from mlsysc.passes.kit import (
    Op,
    V,
    before,
    body,
    constant,
    convert,
    erase,
    error,
    for_loop,
    index_type,
    int_type,
    maximum,
    minimum,
    move,
    register_pass,
    replace,
    select,
    walk,
)
from mlsysc.passes.work.map_work import item_count


@register_pass("lower-work", after="map-work", before="lower-rings")
@dataclass(frozen=True)
class LowerWork:
    """Compute work items and positions in the cluster from the CTA's number."""

    def run(self, module: ir.Module) -> None:
        for kernel in walk(module, pipe.KernelOp):
            shape = cluster_shape(kernel)
            for work in walk(kernel, pipe.WorkOp):
                _lower(kernel, work, math.prod(shape))
            for op in walk(kernel, pipe.ClusterIdOp):
                with before(op):
                    position = convert(cluster_position(shape, op.axis.value), index_type())
                replace(op, [position])


def cluster_stride(shape: tuple[int, ...], axis: int) -> int:
    """How far apart the ranks of neighbours along an axis are."""
    return math.prod(shape[:axis])


def cluster_position(shape: tuple[int, ...], axis: int) -> V:
    """Build this CTA's position along an axis of its cluster. The launch is one-dimensional."""
    return V(nvvm.read_ptx_sreg_ctaid_x(int_type())) // cluster_stride(shape, axis) % shape[axis]


def cluster_mask(shape: tuple[int, ...], axis: int) -> V:
    """Build a bit for this CTA, and for each that differs from it only along an axis."""
    line = sum(1 << n * cluster_stride(shape, axis) for n in range(shape[axis]))
    return constant(line, int_type()) << cluster_position(shape, 1 - axis) * cluster_stride(shape, 1 - axis)


def _lower(kernel: Op, work: Op, cluster_size: int) -> None:
    host = Host(kernel)
    with before(work):
        items = item_count(list(work.extents))
        first = convert(nvvm.read_ptx_sreg_ctaid_x(int_type()), index_type()) // cluster_size
        if walk(work, pipe.NextItemOp):
            _follow_named_items(work, first, items)
        elif host.formula(items) == host.required(kernel.workers):
            _inline(work, first, constant(0))
        else:
            workers = convert(nvvm.read_ptx_sreg_nctaid_x(int_type()), index_type()) // cluster_size

            def one_item(number: V, earlier: list[V]) -> list[V]:
                _inline(work, number, earlier[0] if earlier else number)
                return [count + 1 for count in earlier]

            for_loop(first, items, workers, [constant(0)] if walk(work, pipe.ItemNumberOp) else [], one_item)
    erase(work)


def _follow_named_items(work: Op, first: V, items: V) -> None:
    named = walk(work, pipe.NextItemOp)
    if len(named) > 1:
        raise error(named[1], "a work item can name only one next item")
    types = [index_type()] * 2
    loop = scf.WhileOp(types, [first, constant(0)])
    with ir.InsertionPoint(test := loop.regions[0].blocks.append(*types)):
        scf.condition(V(test.arguments[0]).below(items), list(test.arguments))
    with ir.InsertionPoint(step := loop.regions[1].blocks.append(*types)):
        number, earlier = map(V, step.arguments)
        _inline(work, number, earlier)
        scf.yield_([named[0].number, earlier + 1])
    erase(named[0])


def _inline(work: Op, number: V, earlier: V) -> None:
    for op in walk(work, pipe.ItemNumberOp):
        replace(op, [earlier])
    group = 1 if work.group is None else work.group.value
    for coordinate, value in zip(
        body(work).arguments, item_at(number, list(work.extents), group), strict=True
    ):
        coordinate.replace_all_uses_with(value)
    move(body(work).operations)


def item_at(number: V, sizes: list[ir.Value], group: int) -> list[V]:
    """Build the coordinates of the work item with this number."""
    extents = [V(size) for size in sizes]
    item: list[V] = []
    if group > 1 and len(extents) >= 2:
        columns, rows = extents.pop(), extents.pop()
        item = _grouped(number % (rows * columns) if extents else number, rows, columns, group)
        number = number // (rows * columns)
    while extents:
        extent = extents.pop()
        item.insert(0, number % extent if extents else number)
        number = number // extent
    return item


def _grouped(number: V, rows: V, columns: V, group: int) -> list[V]:
    """Down `group` rows, then across; and in the next group, back.

    CTAs with neighbouring numbers share a path from L2, which carries what several of them want only once.
    So the last group takes the rows that are left over: on their own, they would have no column in common.
    """
    last = maximum(rows // group, 1) - 1
    which = minimum(number // (columns * group), last)
    first_row = which * group
    height = select(which.equals(last), rows - first_row, group)
    within = number - first_row * columns
    column = within // height
    return [first_row + within % height, select((which % 2).equals(0), column, columns - 1 - column)]
