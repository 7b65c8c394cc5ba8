"""Spreads the last, partial wave of work items evenly over all the SMs, by cutting their sums.

With 132 SMs and 150 tiles, 132 tiles are computed whole. The iterations of the other 18 are laid end to
end and dealt out in 132 equal runs. A run touches at most two tiles, so each SM gets two more work items,
whose sums go to workspace. A second kernel adds those of each tile in a fixed order, and runs its epilogue.
"""

from dataclasses import dataclass

from mlir import ir

from mlsysc.dialects import tile
from mlsysc.passes.heuristic.choose_schedule import RASTER_ROWS
from mlsysc.passes.kit import (
    V,
    before,
    ceil_div,
    constant,
    constant_value,
    defined_in,
    erase,
    erase_dead_ops,
    error,
    for_loop,
    grid,
    maximum,
    minimum,
    register_pass,
    schedule_of,
    select,
    target_of,
    walk,
    when,
)
from mlsysc.passes.tile.partial_sums import Sum
from mlsysc.passes.tile.split_k import sum_to_split
from mlsysc.passes.tile.subdivide import subdivide
from mlsysc.passes.work.lower_work import item_at
from mlsysc.passes.work.map_work import item_count


@register_pass("stream-k")
@dataclass(frozen=True)
class StreamK:
    """Share the sums of the last wave among all workers."""

    workers: int = 0
    """The default is the schedule's `ctas`, or the SMs of the target."""

    def run(self, module: ir.Module) -> None:
        for op in walk(module, tile.GridOp):
            schedule = schedule_of(op)
            if not schedule.get("stream_k", bool(self.workers)):
                continue
            if schedule.split_k > 1 or schedule.cluster != (1, 1):
                raise error(
                    op,
                    "stream_k=1 cannot be combined with split_k or with a cluster",
                    "leave one of them out",
                )
            if whole := sum_to_split(op, "stream_k"):
                _stream(
                    whole,
                    self.workers or schedule.ctas or target_of(op).sms,
                    schedule.get("raster", RASTER_ROWS),
                )
        erase_dead_ops(module)


def _steps(whole: Sum) -> V:
    """Build the iterations of the loop on the host. An empty loop counts as one, which adds nothing."""
    bounds = []
    for bound in list(whole.loop.operands)[:3]:
        if defined_in(bound, whole.grid) and constant_value(bound) is None:
            raise error(
                whole.loop, "stream_k=1 needs loop bounds that are computed outside the grid", "use split_k"
            )
        bounds.append(constant(constant_value(bound)) if defined_in(bound, whole.grid) else V(bound))
    start, stop, step = bounds
    return ceil_div(maximum(stop - start, 1), step)


def _stream(whole: Sum, workers: int, raster: int) -> None:
    extents = list(whole.grid.extents)
    with before(whole.grid):
        tiles, steps = item_count(extents), _steps(whole)
        shared = tiles % workers
        unshared = tiles - shared
        run = maximum(ceil_div(shared * steps, workers), 1)
        # Worker W's part of shared tile T is in slot W + T: each new part starts a new run or a new tile.
        workspace = whole.allocate([shared + workers])

        with grid([unshared + minimum(shared, 1) * (2 * workers)]) as (main, (number,)):
            is_whole, extra = number < unshared, maximum(number - unshared, 0)
            worker = extra % workers
            own = worker * run // steps + extra // workers
            first = select(is_whole, 0, maximum(worker * run - own * steps, 0))
            last = select(
                is_whole, steps, minimum(minimum(worker * run + run, shared * steps) - own * steps, steps)
            )
            mapping = whole.start(
                item_at(select(is_whole, number, minimum(unshared + own, tiles - 1)), extents, raster)
            )
            sums = whole.part(mapping, first, last)
            with when(is_whole):
                whole.finish(mapping, sums)
            with when(~is_whole & (first < last)):
                whole.store(sums, workspace, [worker + own])

        with grid([shared, 1]) as (finishing, (own, _)):

            def add(worker: V, sums: list[V]) -> list[V]:
                return [a + b for a, b in zip(sums, whole.load(workspace, [worker + own]), strict=True)]

            first, last = own * steps // run, (own * steps + steps - 1) // run
            sums = for_loop(first + 1, last + 1, 1, whole.load(workspace, [first + own]), add)
            whole.finish(whole.start(item_at(unshared + own, extents, raster)), sums)
    whole.mark(main, finishing, stream_k=True, persistent=True, longest_first=False, cluster=(1, 1))
    erase(whole.grid)
    subdivide(finishing)
