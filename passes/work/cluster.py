"""Gives neighbouring work items to the CTAs of one cluster, so that they can share their copies.

    pipe.work (%i, %j) in (%m, %n) { ... }
becomes, for a 2x1 cluster,
    pipe.work (%pair, %j) in (ceildiv(%m, 2), %n) {
      %i = min(%pair * 2 + pipe.cluster_id 0, %m - 1)
      ...
    }

A CTA that falls off the edge repeats the last item, because its peers need its share of each copy. Its
writes are switched off, and so are its reads of what the real item may be writing.
"""

import math
from dataclasses import dataclass

from mlir import ir

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.schedule import Schedule, record
from mlsysc.dialects.target import MAX_CLUSTER_SIZE
from mlsysc.passes.analysis.accesses import OUTPUTS, WRITES, changing_reads
from mlsysc.passes.analysis.expr import divisor
from mlsysc.passes.analysis.host import Host
from mlsysc.passes.kit import (
    Op,
    V,
    ancestor_in,
    before,
    body,
    ceil_div,
    clone,
    constant,
    error,
    if_else,
    index_type,
    maximum,
    minimum,
    move,
    producer,
    register_pass,
    replace,
    schedule_of,
    walk,
    when,
)
from mlsysc.passes.work.map_work import item_count


@register_pass("cluster", after="map-work", before="assign-layouts")
@dataclass(frozen=True)
class Cluster:
    """Group the last two coordinates of the work items into clusters."""

    shape: str = ""
    """As in `2x1`. The default is the schedule's `cluster`."""

    def run(self, module: ir.Module) -> None:
        for kernel in walk(module, pipe.KernelOp):
            shape = (
                Schedule.parse(f"cluster={self.shape}").cluster if self.shape else schedule_of(kernel).cluster
            )
            schedulers = walk(kernel, pipe.WorkOp)
            if kernel.cluster is not None or shape == (1, 1) or len(schedulers) != 1:
                continue
            if math.prod(shape) > MAX_CLUSTER_SIZE:
                raise error(
                    kernel,
                    f"a cluster of {math.prod(shape)} CTAs is more than {MAX_CLUSTER_SIZE}",
                    "use cluster=2x1",
                )
            if len(schedulers[0].extents) >= 2:
                group_items(kernel, schedulers[0], shape)
            record(kernel, cluster=shape if kernel.cluster is not None else (1, 1))


def group_items(kernel: Op, work: Op, shape: tuple[int, ...]) -> None:
    """Make each worker a cluster of this shape, with a patch of neighbouring items."""
    host, real = Host(kernel), None
    top = ir.InsertionPoint.at_block_begin(body(work))
    for axis, size in enumerate(shape):
        if size == 1:
            continue
        position = len(work.extents) - len(shape) + axis
        extent, coordinate = V(work.extents[position]), body(work).arguments[position]
        uses = [(use.owner, use.operand_number) for use in coordinate.uses]
        with top, work.location:
            item = V(coordinate) * size + pipe.cluster_id(index_type(), axis)
            if divisor(host.required(extent)) % size:
                real = (item < extent) if real is None else real & (item < extent)
                item = minimum(item, maximum(extent, 1) - 1)  # Later passes can see that it is not negative.
        for user, operand in uses:
            user.operands[operand] = item
        with before(kernel):
            work.operands[position] = ceil_div(extent, size)
    if real is not None:
        _switch_off(work, real)
    with before(kernel):
        kernel.operands[0] = item_count(list(work.extents))
    kernel.attributes["cluster"] = ir.DenseI64ArrayAttr.get(list(shape))


def _switch_off(work: Op, real: V) -> None:
    """Skip all that follows the last dot in one piece, and before it each access to memory that changes."""
    ops = list(body(work).operations)
    shared = (tile.DotOp, pipe.AcquireOp, pipe.WaitOp, pipe.ReleaseOp, pipe.CommitOp)
    needed = [op for op in ops if isinstance(op, shared) or walk(op, *shared) or op == producer(real)]
    start = ops.index(needed[-1]) + 1
    for access in dict.fromkeys((*changing_reads(work), *walk(work, *WRITES, *OUTPUTS))):
        if ancestor_in(body(work), access) in ops[:start]:
            _only_if(real, access)
    with ir.InsertionPoint(body(work)), work.location, when(real):
        move(ops[start:])


def _only_if(condition: V, write: Op) -> None:
    types = [result.type for result in write.results]
    with before(write):
        results = if_else(
            condition, types, lambda: clone(write, {}).results, lambda: [constant(0, t) for t in types]
        )
    replace(write, results)
