"""Chooses the grid and the tiles of a kernel that waits for memory. product_tiles.py has those with dots."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from mlsysc.passes.kit import Schedule
from mlsysc.passes.linalg.convolutions import has_small_window
from mlsysc.passes.linalg.costs import MAX_ROW, count
from mlsysc.passes.linalg.expressions import Expr, find
from mlsysc.passes.linalg.indices import contiguous_axes, terms_of
from mlsysc.passes.linalg.kernels import Kernel
from mlsysc.passes.work.spread_rows import CTA_ELEMENTS, MOST_CTAS, WHOLE_PART

TILE_ELEMENTS = 4096
"""Elements in a tile that no tensor core sees: 16 to 32 for each thread."""
DYNAMIC_WIDTH = 512
"""The width of such a tile along an axis whose extent is not known."""
DYNAMIC_ROW = 2048
"""The same along an axis that is reduced, where a wider tile takes fewer steps."""
CROSSED_WIDTH = 64
"""Its width when memory is contiguous along both of its axes, so that both coalesce."""
MAX_STEPS = 8
"""A sum of this many rows is taken one row at a time."""
MINOR_READ = 16
"""A read with this many times fewer elements than another does not choose the tile."""
GATHER_COST = 4
"""A gathered tile is preferred to a loaded one only if it has this many times the rows."""
STREAMED_ELEMENTS = 8192
"""Elements in a tile of a matrix that is multiplied by a vector, which each work item loads again."""
MOST_STREAMED_ELEMENTS = 32768
MANY_ITEMS = 1024
"""That tile grows up to this size, as long as there remain this many work items."""


@dataclass(frozen=True)
class GridPlan:
    """A work item takes one tile along each axis of `grid`, and loops over the tiles along `loops`."""

    grid: Sequence[Expr]
    tiles: dict[Expr, int]
    """Tile sizes, in the order in which a tile has its axes. Other axes go one position at a time."""
    loops: Sequence[Expr] = ()
    whole: Sequence[Expr] = ()
    """The axes that one tile covers, which need no loop."""
    schedule: Schedule = field(default_factory=Schedule)


def covering(axis: Expr, most: int, least: int = 1) -> int:
    """The least power of two that covers an axis, within limits."""
    extent = axis.extent.number
    return most if extent is None else max(least, min(most, 1 << max(extent - 1, 0).bit_length()))


def is_whole(axis: Expr, tile: int) -> bool:
    return axis.extent.number is not None and 0 < axis.extent.number <= tile


def tile_for_memory(kernel: Kernel, spreads: bool) -> GridPlan:
    """How to tile a kernel that has no dot. With `spreads`, a cluster of CTAs can hold a tile together."""
    folds, scans = kernel.folds, kernel.find("scan")
    if scans:
        tiling = _along_rows(kernel, scans[0].operands[1:], scans[0].operands[1:], TILE_ELEMENTS)
    elif folds and not _takes_steps(kernel):
        folded = list(dict.fromkeys(fold.bound[-1] for fold in folds))
        loops = [axis for axis in kernel.axes if any(axis in fold.bound for fold in folds)]
        tiling = _along_rows(kernel, folded, loops, MAX_ROW)
    else:
        tiling = _elementwise(kernel)
    if spreads and not kernel.tiles:
        tiling = _over_cluster(kernel, tiling)
    # No two work items may store one element.
    shared = [axis for axis in tiling.grid if any(axis not in store.axes for store in kernel.stores)]
    return replace(
        tiling, grid=[axis for axis in tiling.grid if axis not in shared], loops=[*shared, *tiling.loops]
    )


def _along_memory(kernel: Kernel) -> list[Expr]:
    """The axes along which its large reads are contiguous. A table of weights beside them has no say."""
    sizes = {read: count(axis.extent for axis in read.axes) for read in kernel.find("read")}
    large = (read for read, size in sizes.items() if size * MINOR_READ > max(sizes.values()))
    return [axis for read in large for axis in contiguous_axes(read)[-1:] if len(read.axes) > 1]


def _over_cluster(kernel: Kernel, tiling: GridPlan) -> GridPlan:
    """One tile for a long row that would otherwise be read several times. `spread-rows` will cut it up."""
    if len(tiling.tiles) != 1 or tiling.whole:
        return tiling
    (axis,), folds = tiling.tiles, [*kernel.folds, *kernel.find("scan")]
    length = axis.extent.number or 0
    is_long = bool(folds) and MAX_ROW < length <= MOST_CTAS * CTA_ELEMENTS
    if not is_long or axis in tiling.grid or (len(folds) == 1 and axis not in kernel.axes):
        return tiling
    count = math.ceil(length / CTA_ELEMENTS)
    return replace(
        tiling, tiles={axis: count * WHOLE_PART * math.ceil(length / count / WHOLE_PART)}, whole=[axis]
    )


def _takes_steps(kernel: Kernel) -> bool:
    """Whether to fold one position at a time, as over a window: its few positions would not fill a tile."""
    if kernel.find("recurrence"):
        return True
    contiguous = set(_along_memory(kernel))

    def is_short(fold: Expr) -> bool:
        is_across = bool(contiguous) and not contiguous & set(fold.bound) and len(kernel.axes) > 1
        return is_across and count(axis.extent for axis in fold.bound) <= MAX_STEPS

    return all(
        fold.axes == set(kernel.axes) and (has_small_window(fold) or is_short(fold)) for fold in kernel.folds
    )


def _elementwise(kernel: Kernel) -> GridPlan:
    outputs = kernel.axes
    if len(outputs) < 2:
        return GridPlan(outputs, {axis: covering(axis, TILE_ELEMENTS) for axis in outputs})
    column = outputs[-1]
    reads = [read for read in kernel.find("read") if column in read.axes]
    crossed = [axis for axis in contiguous_axes(*reads) if axis in outputs[:-1]]
    width = covering(column, CROSSED_WIDTH if crossed else _widest(column))
    row = crossed[0] if crossed else _best_row(kernel, outputs[:-1], [column], TILE_ELEMENTS // width)
    height = covering(row, TILE_ELEMENTS // width)
    return GridPlan(outputs, {row: height, column: covering(column, TILE_ELEMENTS // height)})


def _gathering(kernel: Kernel, columns: Sequence[Expr]) -> set[Expr]:
    """The axes along which a tile of `columns` cannot also extend without becoming a gather."""
    places = [store.index for store in kernel.stores] + [read.operands for read in kernel.find("read")]
    return {
        axis
        for index in places
        for at in index
        for axis in (at.axes if not at.reads else ())
        if at.axes & set(columns) or terms_of(at).get(axis) != 1
    }


def _best_row(kernel: Kernel, rows: Sequence[Expr], columns: Sequence[Expr], height: int) -> Expr:
    """The axis that puts the most useful rows in a tile, unless the source has tiled one."""
    gathering, rows = _gathering(kernel, columns), [axis for axis in rows if axis in kernel.tiles] or rows

    def worth(axis: Expr) -> float:
        extent = count([axis.extent])
        return extent / math.ceil(max(extent, 1) / height) / (GATHER_COST if axis in gathering else 1)

    return max(reversed(rows), key=worth)


def _widest(axis: Expr) -> int:
    """A tile width for an axis that takes several tiles, of which the last wastes little."""
    extent = axis.extent.number
    if extent is None:
        return DYNAMIC_WIDTH
    width = TILE_ELEMENTS
    while width > CROSSED_WIDTH and -extent % width > extent // 8:
        width //= 2
    return width


def _along_rows(kernel: Kernel, folded: Sequence[Expr], loops: Sequence[Expr], longest: int) -> GridPlan:
    """For reductions or a scan along the axes `folded`. One tile holds a row of up to `longest` elements."""
    rows = [axis for axis in kernel.axes if axis not in loops]
    contiguous = _along_memory(kernel)
    across = [axis for axis in contiguous if axis in rows]
    if across and not set(folded) & set(contiguous):
        # Memory runs along an axis that is kept: sum whole lines of it.
        tiles = {axis: covering(axis, TILE_ELEMENTS // covering(across[0], CROSSED_WIDTH)) for axis in folded}
        tiles[across[0]] = covering(across[0], TILE_ELEMENTS // max(tiles.values()))
    else:
        steps = {axis: TILE_ELEMENTS if axis.extent.number else DYNAMIC_ROW for axis in folded}
        tiles = {axis: covering(axis, longest if is_whole(axis, longest) else steps[axis]) for axis in folded}
        height = max(1, _elements_of_rows(kernel, rows) // max(tiles.values()))
        if rows and (height > 1 or kernel.tiles):
            row = _best_row(kernel, rows, folded, height)
            if row not in _gathering(kernel, folded) or height > 2 * GATHER_COST:
                tiles = {row: covering(row, height)} | tiles
    return GridPlan(rows, tiles, loops, [axis for axis in folded if is_whole(axis, tiles[axis])])


def _elements_of_rows(kernel: Kernel, rows: Sequence[Expr]) -> int:
    """Rows that are all multiplied by one vector share its load, so a work item takes more of them."""
    folds = [fold for fold in kernel.folds if fold.axes == set(kernel.axes)]
    if not any(read.axes and not set(rows) <= read.axes for fold in folds for read in find(fold, "read")):
        return TILE_ELEMENTS
    total, elements = count(axis.extent for axis in (*rows, *folds[0].bound)), STREAMED_ELEMENTS
    while 2 * elements * len(folds) <= MOST_STREAMED_ELEMENTS and total >= 2 * elements * MANY_ITEMS:
        elements *= 2
    return elements
