"""Balances work items whose loops grow along the last coordinate, as under a causal mask.

    pipe.work (..., %i) in (..., %n) { ... }
becomes
    pipe.work (..., %pair) in (..., ceildiv(%n, 2)) { for %i in (%n - 1 - %pair, %pair) { ... } }

A worker takes the longest item that is left and then the shortest, so every pair costs the same. Unlike
sorting all the items by length, this keeps together those that share their operands in L2.
"""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, scf

from mlsysc.dialects import pipe
from mlsysc.dialects.pipe.attributes import IN_PAIRS
from mlsysc.passes.analysis.dependence import sources
from mlsysc.passes.kit import (
    Op,
    V,
    before,
    body,
    ceil_div,
    each,
    maximum,
    minimum,
    move,
    producer,
    register_pass,
    schedule_of,
    select,
    walk,
)


@register_pass("longest-first", after="map-work", before="allocate-shared")
@dataclass(frozen=True)
class LongestFirst:
    """Pair each long work item with a short one."""

    def run(self, module: ir.Module) -> None:
        for kernel in walk(module, pipe.KernelOp):
            schedulers = walk(kernel, pipe.WorkOp)
            if (
                not schedule_of(kernel).longest_first
                or IN_PAIRS in kernel.attributes
                or walk(kernel, pipe.ItemNumberOp)
            ):
                continue
            if schedulers and all(map(_has_uneven_loops, schedulers)):
                for work in schedulers:
                    _pair(work)
                kernel.attributes[IN_PAIRS] = ir.UnitAttr.get()


def _has_uneven_loops(work: Op) -> bool:
    """Whether the end of a loop over a ring depends on the last coordinate."""
    loops = [loop for loop in walk(work, scf.ForOp) if walk(loop, pipe.AcquireOp, pipe.WaitOp)]
    return any(
        item in sources([loop.upperBound]) and not _takes_a_band(loop, item)
        for loop in loops
        for item in list(body(work).arguments)[-1:]
    )


def _takes_a_band(loop: Op, item: ir.Value) -> bool:
    """Whether the loop starts at a multiple of the coordinate, so that its end only moves along with that."""
    start = producer(loop.lowerBound, arith.MulIOp)
    return start is not None and item in list(start.operands)


def _pair(work: Op) -> None:
    last, ops = len(work.extents) - 1, list(body(work).operations)
    extent, pair = V(work.extents[last]), V(body(work).arguments[last])
    uses = [(use.owner, use.operand_number) for use in pair.uses]
    with before(work):
        work.operands[last] = ceil_div(maximum(extent, 0), 2)
    with ir.InsertionPoint(body(work)), work.location:
        longer = extent - 1 - pair
        with each(
            0, minimum(longer - pair, 1) + 1
        ) as half:  # The middle item of an odd number has no partner.
            item = select(half.equals(0), longer, pair)
            move(ops)
    for user, position in uses:
        user.operands[position] = item
