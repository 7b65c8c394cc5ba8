"""Cuts each work item's sum into parts that different SMs compute, for products with few tiles and a long K.

    tile.grid (%i, %j): %sum = for k in 0..K { ... }; epilogue(%sum)
becomes
    tile.grid (%part, %i, %j): store (for k in this part of 0..K { ... }) to %workspace[%part, item]
    tile.grid (%i, %j, %band): epilogue(%workspace[0, item] + %workspace[1, item] + ...)

The parts are added in a fixed order, so the result is the same on every run.
"""

from dataclasses import dataclass
from functools import reduce

from mlir import ir

from mlsysc.dialects import tile
from mlsysc.dialects.schedule import record
from mlsysc.passes.kit import (
    Op,
    V,
    before,
    ceil_div,
    constant,
    erase,
    erase_dead_ops,
    error,
    for_loop,
    grid,
    register_pass,
    request_of,
    schedule_of,
    walk,
)
from mlsysc.passes.tile.partial_sums import DONE, Sum, steps_between
from mlsysc.passes.tile.subdivide import subdivide
from mlsysc.passes.work.map_work import item_count

MOST_UNROLLED = 16


@register_pass("split-k")
@dataclass(frozen=True)
class SplitK:
    """Compute each sum in several parts, and add them in a second kernel."""

    parts: int = 0
    """The default is the schedule's `split_k`."""

    def run(self, module: ir.Module) -> None:
        for op in walk(module, tile.GridOp):
            parts = self.parts or schedule_of(op).split_k
            if parts > 1 and (whole := sum_to_split(op, "split_k")):
                _split(whole, parts)
        erase_dead_ops(module)


def sum_to_split(op: Op, key: str) -> Sum | None:
    """The grid as a sum. It is an error if the user asked to split a kernel with dots that is none."""
    whole = Sum.of(op)
    if whole is None and DONE not in op.attributes:
        if key in request_of(op) and walk(op, tile.DotOp):
            raise error(
                op, f"{key} needs one loop that does nothing but add to its tiles", "leave the key out"
            )
        record(op, split_k=1, stream_k=False)
    return whole


def _split(whole: Sum, parts: int) -> None:
    extents = [V(extent) for extent in whole.grid.extents]

    def number(item: list[V]) -> V:
        return reduce(
            lambda total, pair: total * pair[0] + pair[1], zip(extents, item, strict=True), constant(0)
        )

    with before(whole.grid):
        workspace = whole.allocate([parts, item_count(list(whole.grid.extents))])
        with grid([parts, *extents]) as (main, (part, *item)):
            mapping = whole.start(item)
            each = ceil_div(steps_between(*whole.bounds(mapping)), parts)
            whole.store(whole.part(mapping, part * each, part * each + each), workspace, [part, number(item)])

        with grid([*extents, 1]) as (finishing, (*item, _)):

            def add(part: V | int, sums: list[V]) -> list[V]:
                return [a + b for a, b in zip(sums, whole.load(workspace, [part, number(item)]), strict=True)]

            sums = whole.load(workspace, [0, number(item)])
            if parts > MOST_UNROLLED:
                sums = for_loop(1, parts, 1, sums, add)
            else:
                sums = reduce(lambda sums, part: add(part, sums), range(1, parts), sums)
            whole.finish(whole.start(item), sums)
    whole.mark(main, finishing, split_k=parts)
    erase(whole.grid)
    subdivide(finishing)
