"""Fits a grid whose tiles the user wrote to the card: wider items or plain loads if it is large, and more
items if it is small.

Sizes are often known only at launch, so each answer is a value that the host computes.
"""

import math
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from mlir import ir
from mlir.dialects import scf

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.layout import CHUNK_BYTES
from mlsysc.dialects.rates import rates_of
from mlsysc.dialects.schedule import record
from mlsysc.dialects.target import WARP_SIZE
from mlsysc.passes.analysis.host import Host
from mlsysc.passes.analysis.mma import WGMMA_ROWS
from mlsysc.passes.analysis.rings import buffer_bytes
from mlsysc.passes.heuristic.consumers import (
    WARPGROUP_THREADS,
    count_warps,
    fewer_warps,
    has_loaded_lengths,
    only_accumulates,
)
from mlsysc.passes.heuristic.wider_items import wider_items
from mlsysc.passes.kit import (
    Op,
    V,
    as_value,
    ceil_div,
    clone,
    constant,
    defined_in,
    enclosing,
    inputs,
    maximum,
    minimum,
    parent,
    postorder,
    producer,
    request_of,
    schedule_of,
    select,
    target_of,
    walk,
)
from mlsysc.passes.kit.control import trips_between
from mlsysc.passes.planner.loads import Loads, reads_again
from mlsysc.passes.tile.partial_sums import Sum
from mlsysc.passes.work.map_work import item_count

LEAST_STEPS = 8
"""A part of a sum must be long enough to pay for its trip through memory."""
LONG_STEPS, WAVES = 48, 6
"""Parts of that length make up to so many waves, where the items alone would leave SMs idle in their last."""
MOST_PARTS = 32
CTAS_WITHOUT_DOTS = 4
"""How many it takes on each SM to keep memory busy."""
FEW_SUMS = 32 * WGMMA_ROWS
"""Dots with no more keep one warpgroup far from busy, so two CTAs share an SM."""
THIN_BYTES = 64
"""If a thread loads less in an iteration, keeping a ring takes about as many instructions as the work."""
FEW_STEPS = 4
CACHED_ROW_BYTES = 28 * 1024
"""If each CTA of two warpgroups reads a longer row, a full card's are twice what L2 keeps."""
MOST_UNROLLED = 8
THREADS_PER_SM, CTAS_PER_SM = 2048, 32
QUEUEING = 2
"""How many times longer a load takes when memory is busy."""


class Refit(NamedTuple):
    """A change that pays only if a grid is large."""

    apply: Callable[[], None]
    build_gain: Callable[[], V]
    """Builds whether it pays."""


def _is_left_open(grid: Op, *keys: str) -> bool:
    """Where a schedule names the tile, someone has fitted it to the sizes already."""
    return not schedule_of(grid).keys() & {"tile", "split_k", "stream_k", "ctas", "cluster", *keys}


def wants_counter(grid: Op) -> bool:
    """Whether its items are plain sums of different lengths, which equal shares would leave unbalanced."""
    is_open = _is_left_open(grid, "scheduler", "persistent", "warp_specialize") and target_of(grid).wgmma
    return bool(is_open and walk(grid, tile.DotOp) and only_accumulates(grid) and has_loaded_lengths(grid))


def refit_for(grid: Op) -> Refit | None:
    """Wider items for a grid with dots, and plain loads for one without."""
    if not walk(grid, tile.DotOp):
        return _plain_loads(grid)
    is_open = _is_left_open(grid, "consumers", "stages", "mma", "ping_pong")
    if not is_open or (wider := wider_items(grid)) is None:
        return None
    if "widen" in request_of(grid):
        return Refit(wider.apply, wider.build_pairing)
    whole = sum_to_spread(grid)
    return Refit(
        wider.apply, lambda: wider.build_gain() & ~_ends_idle(whole) if whole else wider.build_gain()
    )


def _plain_loads(grid: Op) -> Refit | None:
    """Many CTAs hide each other's loads. A ring then hinders a loop that is thin, or short and repeated."""
    if not walk(grid, scf.ForOp) or not _is_left_open(grid, "prefetch", "stages", "copy", "warp_specialize"):
        return None
    copies, loaded = Loads(grid, pipe.Engine.ASYNC).copies, Counter[Op]()
    for copy in copies:
        loaded[parent(copy.load)] += buffer_bytes(copy.buffer)
    target, least = target_of(grid), min(loaded.values(), default=0)
    is_repeated = reads_again(copies)
    larger = _more_warps(grid, least) if is_repeated else {}
    keys = larger or fewer_warps(grid)
    threads = keys.get("warps", count_warps(grid)) * WARP_SIZE
    is_thin, has_rows = least < THIN_BYTES * threads, is_repeated and all(map(_has_known_bounds, loaded))
    if not least or not (is_thin or has_rows):
        return None
    in_flight = int(rates_of(target).dram_bytes * rates_of(target).load_latency * QUEUEING)
    unrolled = max(least, min(THIN_BYTES * threads, MOST_UNROLLED * least))
    if unrolled * min(THREADS_PER_SM // threads, CTAS_PER_SM) < in_flight:
        return None

    def build_gain() -> V:
        gains = item_count(list(grid.extents)) >= -(-in_flight * target.sms // unrolled)
        if has_rows and (larger or not is_thin):
            # With rings, two CTAs are enough for an SM, so longer rows stay in L2. A thin loop gains less.
            first = next(iter(loaded))
            steps = CACHED_ROW_BYTES * (1 + is_thin) // loaded[first] if larger else FEW_STEPS
            gains &= _steps_of(first) <= max(steps, 1)
        return gains

    return Refit(lambda: record(grid, prefetch=False, **keys), build_gain)


def _more_warps(grid: Op, loaded: int) -> dict[str, int]:
    """Larger CTAs have fewer rows in flight, so that those which a loop reads again are still in L2."""
    can_share = count_warps(grid) * WARP_SIZE == WARPGROUP_THREADS <= loaded // CHUNK_BYTES
    return {"consumers": 2} if can_share and _is_left_open(grid, "consumers", "warps") else {}


def _has_known_bounds(loop: Op) -> bool:
    return None not in map(Host(loop).formula, list(loop.operands)[:3])


def _steps_of(loop: Op) -> V:
    """Build on the host how often a loop with known bounds runs."""
    grid, mapping = enclosing(loop, tile.GridOp), dict[ir.Value, ir.Value]()
    bounds = list(loop.operands)[:3]

    def makers(op: Op) -> list[Op]:
        return [
            producer(value) for value in (bounds if op == loop else inputs(op)) if defined_in(value, grid)
        ]

    for op in postorder(loop, makers)[:-1]:
        clone(op, mapping)
    return trips_between(*(V(mapping.get(bound, bound)) for bound in bounds))


def sum_to_spread(grid: Op) -> Sum | None:
    """The grid as a sum, if the host can tell how long that is."""
    whole = Sum.of(grid, needs_dots=False) if _is_left_open(grid) else None
    return whole if whole is not None and _has_known_bounds(whole.loop) else None


def _slots(grid: Op) -> int:
    sums = sum(math.prod(dot.result.type.shape) for dot in walk(grid, tile.DotOp))
    return target_of(grid).sms * (CTAS_WITHOUT_DOTS if not sums else 2 if sums <= FEW_SUMS else 1)


def _ends_idle(whole: Sum) -> V:
    """Build whether the sums are long, and a last wave that is far from full wastes a quarter of the time."""
    items, slots = item_count(list(whole.grid.extents)), _slots(whole.grid)
    is_wasteful = items < ceil_div(items, slots) * (slots * 3 // 4)
    return (_steps_of(whole.loop) >= 4 * LONG_STEPS) & (items > slots // 2) & is_wasteful


def parts_for(whole: Sum) -> V:
    """Build into how many parts each item's sum should be cut, so that the parts fill the card."""
    items, slots = maximum(item_count(list(whole.grid.extents)), 1), _slots(whole.grid)
    steps = _steps_of(whole.loop)
    if Host(whole.grid).formula(steps // LEAST_STEPS) in (0, 1):
        return constant(1)
    parts = minimum(as_value(slots) // items, steps // LEAST_STEPS)
    if walk(whole.grid, tile.DotOp):
        parts = select(
            _ends_idle(whole), minimum(as_value(WAVES * slots) // items, steps // LONG_STEPS), parts
        )
    return maximum(minimum(parts, MOST_PARTS), 1)
