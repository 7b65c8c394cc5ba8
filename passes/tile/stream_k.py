"""Spreads the last, partial wave of work items evenly over all the SMs, by cutting their sums.

With 132 SMs and 150 tiles, 132 tiles are computed whole. The iterations of the other 18 are laid end to
end and dealt out in 132 equal runs. A run touches at most two tiles, so each SM gets two more work items,
whose sums go to workspace. A second kernel adds those of each tile in a fixed order, and runs its epilogue.
"""

from dataclasses import dataclass

from mlir import ir

from mlsysc.dialects import tile
from mlsysc.dialects.schedule import record
from mlsysc.passes.heuristic.choose_schedule import RASTER_ROWS
from mlsysc.passes.kit import (
    Op,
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
    request_of,
    schedule_of,
    select,
    target_of,
    walk,
    when,
)
from mlsysc.passes.kit.control import trips_between
from mlsysc.passes.tile.partial_sums import Sum
from mlsysc.passes.tile.split_k import sum_to_split
from mlsysc.passes.tile.subdivide import subdivide
from mlsysc.passes.work.lower_work import item_at
from mlsysc.passes.work.map_work import item_count


@register_pass("stream-k", after="check-tile", before="map-work")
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
                _decline(op, "stream_k=1 cannot be combined with split_k or with a cluster", "leave one out")
            elif (whole := sum_to_split(op, "stream_k")) is None:
                continue
            elif any(defined_in(x, op) and constant_value(x) is None for x in list(whole.loop.operands)[:3]):
                _decline(op, "stream_k=1 needs loop bounds that are computed outside the grid", "use split_k")
            else:
                workers = self.workers or schedule.ctas or target_of(op).sms
                _stream(whole, workers, schedule.get("raster", RASTER_ROWS))
        erase_dead_ops(module)


def _decline(grid: Op, reason: str, remedy: str) -> None:
    if "stream_k" in request_of(grid):
        raise error(grid, reason, remedy)
    record(grid, stream_k=False)


def _steps(whole: Sum) -> V:
    """Build the iterations of the loop on the host. An empty loop counts as one, which adds nothing."""
    bounds = list(whole.loop.operands)[:3]
    outside = [constant(constant_value(x)) if defined_in(x, whole.grid) else V(x) for x in bounds]
    return maximum(trips_between(*outside), 1)


def _item_at(number: V, extents: list[ir.Value], raster: int) -> list[V]:
    """The clamps change nothing, but show later passes that the coordinates lie in the grid."""
    item = zip(item_at(number, extents, raster), extents, strict=True)
    return [maximum(minimum(coordinate, maximum(extent, 1) - 1), 0) for coordinate, extent in item]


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
                _item_at(select(is_whole, number, minimum(unshared + own, tiles - 1)), extents, raster)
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
