"""Chooses a grid's MMA instruction, and how many warpgroups hold its tiles."""

import math
from collections.abc import Iterable

from mlir import ir
from mlir.dialects import scf

from mlsysc.dialects import tile
from mlsysc.dialects.target import WARP_SIZE, WARPGROUP_WARPS
from mlsysc.passes.analysis.accesses import READS
from mlsysc.passes.analysis.alignment import is_general
from mlsysc.passes.analysis.dependence import sources
from mlsysc.passes.analysis.host import Host
from mlsysc.passes.analysis.layouts import is_tile
from mlsysc.passes.analysis.mma import WGMMA_ROWS, fits_tcgen05, on_tensor_cores
from mlsysc.passes.analysis.operands import dots_fed_by, origin
from mlsysc.passes.analysis.tensor_memory import BLOCK_ROWS, row_layout
from mlsysc.passes.kit import Op, enclosing, producer, schedule_of, shape_of, target_of, walk
from mlsysc.passes.planner.dots import place_dots
from mlsysc.passes.work.spread_rows import CTA_ELEMENTS

WARPGROUP_THREADS = WARPGROUP_WARPS * WARP_SIZE
ELEMENTS_PER_THREAD = 32
"""What a thread should hold of the largest tile, or of all that a loop carries, in a kernel without dots."""
WARP_ELEMENTS = 8 * WARP_SIZE
"""With fewer, the threads of a warp cannot move 16 bytes each."""
MAX_ACCUMULATORS_PER_THREAD = 192


def _elements(values: Iterable[ir.Value]) -> int:
    return sum(math.prod(shape_of(value)) for value in values if is_tile(value))


def _on_tensor_cores(grid: Op) -> list[Op]:
    target, tf32 = target_of(grid), schedule_of(grid).tf32
    return [dot for dot in walk(grid, tile.DotOp) if on_tensor_cores(dot.a.type.element_type, target, tf32)]


def is_chained(grid: Op) -> bool:
    """Whether the left operand of a dot is computed from the result of one."""
    dots = walk(grid, tile.DotOp)
    lefts = sources(dot.a for dot in dots)
    return any(dot.result in lefts for dot in dots)


def dots_in_loops(grid: Op) -> list[Op]:
    return [dot for dot in walk(grid, tile.DotOp) if enclosing(dot, scf.ForOp)]


def only_accumulates(grid: Op) -> bool:
    """Whether each product in a loop is simply added to what that carries."""
    return all(not producer(dot.acc) or producer(dot.acc, tile.DotOp) for dot in dots_in_loops(grid))


def has_loaded_lengths(grid: Op) -> bool:
    """Whether an array says how long a loop is, in a kernel whose schedule nobody has fitted."""
    ends = sources(loop.upperBound for loop in walk(grid, scf.ForOp))
    return "tile" not in schedule_of(grid) and any(producer(value, tile.LoadOp) for value in ends)


def instruction_for(grid: Op) -> str:
    """The MMA that was asked for, or the target's widest."""
    target = target_of(grid)
    shapes = [
        (*dot.result.type.shape, dot.a.type.shape[1], dot.a.type.element_type)
        for dot in _on_tensor_cores(grid)
    ]
    fits = target.tensor_columns and any(
        fits_tcgen05(m, n, k, element, max(m // WARP_SIZE, 1)) for m, n, k, element in shapes
    )
    if fits and is_chained(grid) and is_general(Host(grid).function) and not walk(grid, tile.DequantizeOp):
        # One role is hard put to hold whole rows of scores and make the copies too, so only if it must.
        fits = sum(m * n for m, n, *_ in shapes) > 2 * WARPGROUP_THREADS * MAX_ACCUMULATORS_PER_THREAD
    return str(schedule_of(grid).get("mma", "tcgen05" if fits else "wgmma" if target.wgmma else "sync"))


def _most_held(grid: Op) -> int:
    """The elements of the largest tile, or of all that a loop carries."""
    largest = max((_elements([result]) for op in walk(grid) for result in op.results), default=1)
    return max([largest, *(_elements(loop.results) for loop in walk(grid, scf.ForOp))])


def _folds_one_long_row(grid: Op, most: int) -> bool:
    """Whether one loaded tile, as large as a CTA's share of a cluster's or larger, is reduced."""
    large = [op for op in walk(grid, *READS) if 2 * _elements(op.results) > most]
    is_plain = bool(walk(grid, tile.ReduceOp)) and not walk(grid, scf.ForOp, tile.ScanOp, tile.SortOp)
    if len(large) != 1 or not is_plain or not target_of(grid).clusters:
        return False
    return max(shape_of(large[0].result), default=0) == most >= CTA_ELEMENTS


def count_warps(grid: Op) -> int:
    """How many warps hold a grid's tiles."""
    schedule = schedule_of(grid)
    if "warps" in schedule and not walk(grid, tile.DotOp):
        return int(schedule.warps)
    return int(schedule.consumers if "consumers" in schedule else count_consumers(grid)[0]) * WARPGROUP_WARPS


def fewer_warps(grid: Op) -> dict[str, int]:
    """The key that gives a grid less than a warpgroup, if it has no dots and its tiles are that small."""
    if walk(grid, tile.DotOp) or schedule_of(grid).keys() & {"consumers", "warps", "warp_specialize"}:
        return {}
    return next(({"warps": n} for n in (1, 2) if _most_held(grid) <= n * WARP_ELEMENTS), {})


def count_consumers(grid: Op) -> tuple[int, str]:
    """How many warpgroups should hold a grid's tiles, and why."""
    dots = walk(grid, tile.DotOp)
    if not dots:
        most = _most_held(grid)
        if "warps" in schedule_of(grid):
            return 1, "the schedule gives the number of warps"
        if _folds_one_long_row(grid, most):
            return 2, "they hold one long row, and two CTAs then fit an SM"
        count = next(n for n in (4, 2, 1) if n == 1 or most >= n * WARPGROUP_THREADS * ELEMENTS_PER_THREAD)
        return count, f"they hold up to {most} elements at a time"
    rows, columns = max((dot.result.type.shape for dot in dots), key=math.prod)
    instruction = instruction_for(grid)
    if instruction == "tcgen05":
        is_wide = (
            rows == BLOCK_ROWS and columns > BLOCK_ROWS and row_layout(rows, columns, 2 * WARPGROUP_WARPS)
        )
        count = 2 if is_wide else max(rows // BLOCK_ROWS, 1)
        return count, f"a warpgroup reads {BLOCK_ROWS} rows of the {rows}x{columns} accumulator"
    if instruction == "sync" and _on_tensor_cores(grid):
        held = sum(math.prod(dot.result.type.shape) for dot in dots)
        # What the loop loads beside its operands, such as a bias, takes the registers that were left.
        others = [
            op for op in walk(grid, tile.LoadOp) if not dots_fed_by(op.result) and enclosing(op, scf.ForOp)
        ]
        held += sum(math.prod(op.result.type.shape) for op in others if is_tile(op.result))
        # So does a right operand that is computed, and not read from shared memory as the dot goes.
        held += _elements(dot.b for dot in dots if not producer(origin(dot.b)[0], tile.LoadOp, tile.GatherOp))
        count = next(
            n for n in (1, 2, 4) if n == 4 or held <= n * WARPGROUP_THREADS * MAX_ACCUMULATORS_PER_THREAD
        )
        return (
            count,
            f"the fewest that hold {held} sums, since a warp with more uses each fragment more often",
        )
    count = place_dots(grid, consumer_options(grid)).warpgroups
    return count, f"warpgroups share the {rows}x{columns} accumulator, {WGMMA_ROWS} rows at a time"


def consumer_options(grid: Op) -> list[int]:
    """The numbers of warpgroups that may run a grid's wgmmas, first the one that suits its largest dot."""
    if "consumers" in schedule_of(grid):
        return [schedule_of(grid).consumers]
    rows, columns = max((dot.result.type.shape for dot in walk(grid, tile.DotOp)), key=math.prod)
    usual = next(n for n in (2, 3, 1) if max(rows // WGMMA_ROWS, 1) % n == 0)
    if rows * columns > WARPGROUP_THREADS * MAX_ACCUMULATORS_PER_THREAD:
        usual = max(usual, 2)
    others = [2, 1, 4, *[3] * (columns == 3 * WGMMA_ROWS)]  # The last is for the transposed dot.
    return list(dict.fromkeys([usual, *others] if _on_tensor_cores(grid) else [usual]))
