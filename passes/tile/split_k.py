"""Cuts each work item's sum into parts that different SMs compute, for products with few tiles and a long K.

    tile.grid (%i, %j): %sum = for k in 0..K { ... }; epilogue(%sum)
becomes
    tile.grid (%part, %i, %j): store (for k in this part of 0..K { ... }) to %workspace[%part, item]
    tile.grid (%i, %j, %band): epilogue(%workspace[0, item] + %workspace[1, item] + ...)

The parts are added in a fixed order, so the result is the same on every run. With `cluster_sum`, the work is
left to `split-in-cluster`.
"""

from dataclasses import dataclass
from functools import reduce

from mlir import ir

from mlsysc.dialects import tile
from mlsysc.dialects.schedule import record
from mlsysc.dialects.target import MAX_CLUSTER_SIZE, targets_with
from mlsysc.passes.kit import (
    Op,
    V,
    as_value,
    before,
    ceil_div,
    constant,
    erase,
    erase_dead_ops,
    error,
    for_loop,
    grid,
    if_else,
    register_pass,
    request_of,
    schedule_of,
    select,
    target_of,
    walk,
)
from mlsysc.passes.kit.control import trips_between
from mlsysc.passes.tile.partial_sums import DONE, Sum
from mlsysc.passes.tile.subdivide import subdivide
from mlsysc.passes.work.map_work import item_count

MOST_UNROLLED = 16


@register_pass("split-k", after="check-tile", before="map-work")
@dataclass(frozen=True)
class SplitK:
    """Compute each sum in several parts, and add them in a second kernel."""

    parts: int = 0
    """The default is the schedule's `split_k`."""

    def run(self, module: ir.Module) -> None:
        for op in walk(module, tile.GridOp):
            parts = self.parts or schedule_of(op).split_k
            if parts > 1 and (whole := sum_to_split(op, "split_k")) and not _is_for_cluster(whole, parts):
                with before(op):
                    workspace = allocate_parts(whole, parts)
                split(whole, parts, workspace)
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


def _is_for_cluster(whole: Sum, parts: int) -> bool:
    """Whether to leave the sum to `split-in-cluster`. If the user asked for that in vain, it is an error."""
    schedule, target = schedule_of(whole.grid), target_of(whole.grid)
    if not schedule.cluster_sum:
        return False
    reason = whole.why_not_in_cluster(parts)
    if not target.wgmma:
        reason = f"it is for {targets_with('wgmma')}"
    elif schedule.ping_pong:
        reason = "its consumers cannot take turns"
    elif min(schedule.cluster) > 1 or parts * max(schedule.cluster) > MAX_CLUSTER_SIZE:
        reason = f"the parts take one axis of a cluster of at most {MAX_CLUSTER_SIZE} CTAs"
    if reason and "cluster_sum" in request_of(whole.grid):
        raise error(
            whole.grid, f"a cluster cannot add these {parts} parts: {reason}", "leave cluster_sum out"
        )
    record(whole.grid, split_k=parts, cluster_sum=not reason)
    return not reason


def _if_split(parts: V | int, size: ir.Value, otherwise: int = 0) -> ir.Value:
    return size if isinstance(parts, int) else select(parts > 1, size, otherwise)


def allocate_parts(whole: Sum, parts: V | int) -> list[ir.Value]:
    """Build the workspace that `split` needs. It is never empty, which no tensor map can be."""
    return whole.allocate([parts, V(_if_split(parts, item_count(list(whole.grid.extents)), 1))])


def split(whole: Sum, parts: V | int, workspace: list[ir.Value]) -> None:
    """Replace a grid by two. If the host finds that there is just one part, the first does all the work."""
    extents = [V(extent) for extent in whole.grid.extents]

    def number(item: list[V]) -> V:
        return reduce(
            lambda total, pair: total * pair[0] + pair[1], zip(extents, item, strict=True), constant(0)
        )

    with before(whole.grid):
        with grid([parts, *extents]) as (main, (part, *item)):
            mapping = whole.start(item)
            each = ceil_div(trips_between(*whole.bounds(mapping)), parts)
            sums = whole.part(mapping, part * each, part * each + each)

            def finish() -> list[ir.Value]:
                whole.finish(mapping, sums)
                return []

            def store() -> list[ir.Value]:
                whole.store(sums, workspace, [part, number(item)])
                return []

            if_else(as_value(parts).equals(1), [], finish, store)

        with grid([_if_split(parts, extents[0] if extents else constant(1)), *extents[1:], 1]) as (
            finishing,
            at,
        ):
            item = at[: len(extents)]

            def add(part: V | int, sums: list[V]) -> list[V]:
                return [a + b for a, b in zip(sums, whole.load(workspace, [part, number(item)]), strict=True)]

            sums = whole.load(workspace, [0, number(item)])
            if isinstance(parts, int) and parts <= MOST_UNROLLED:
                sums = reduce(lambda sums, part: add(part, sums), range(1, parts), sums)
            else:
                sums = for_loop(1, parts, 1, sums, add)
            whole.finish(whole.start(item), sums)
    whole.mark(main, finishing, **({"split_k": parts} if isinstance(parts, int) else {}))
    erase(whole.grid)
    subdivide(finishing)
