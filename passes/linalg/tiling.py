"""Chooses each kernel's grid and the size of its tiles along every axis."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from mlsysc.passes.heuristic.gemm import choose_tile
from mlsysc.passes.heuristic.gemm_options import Contraction
from mlsysc.passes.kit import Op, Schedule, element_bytes, schedule_of
from mlsysc.passes.linalg.expressions import FOLDED_OPERANDS, Expr, axes_of, find, product
from mlsysc.passes.linalg.fusion import MAX_ROW, Kernel
from mlsysc.passes.linalg.online_softmax import MAX_WIDTH

TILE_ELEMENTS = 4096
"""Elements in a tile that no tensor core sees: 16 to 32 for each thread."""
DYNAMIC_WIDTH = 512
"""The width of such a tile along an axis whose extent is not known."""
DYNAMIC_ROW = 2048
"""The same along an axis that is reduced, where a wider tile takes fewer steps."""
CROSSED_WIDTH = 64
"""Its width when memory is contiguous along both of its axes, so that both coalesce."""
MIN_DOT_EXTENT = 16
SOFTMAX_ROWS = 128
SOFTMAX_STEP_BYTES = 32768
"""A step through a softmax covers at most 128 positions, and this many bytes of either operand."""


@dataclass(frozen=True)
class Tiling:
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


def contiguous_axes(value: Expr) -> list[Expr]:
    """The axes along which reads of two or more axes are contiguous."""
    lasts = [
        next(position for position in reversed(read.operands) if position.axes)
        for read in find(value, "read")
        if len(read.axes) > 1
    ]
    return [last for last in lasts if last.op == "axis"]


def choose_tiling(function: Op, kernel: Kernel) -> Tiling:
    """How to tile `kernel`, which is part of `function`."""
    outputs = [axis for axis in kernel.axes if axis.op == "axis"]
    folds = find(kernel.value, *FOLDED_OPERANDS)
    if not folds:
        return _elementwise(kernel, outputs)
    if folds[-1].op == "reduce":
        return _reductions(kernel, outputs, folds)
    # Fusion leaves every product with some rows and some columns.
    a, b = folds[-1].operands[:2]
    own = frozenset.intersection(*(fold.operands[0].axes ^ fold.operands[1].axes for fold in folds))
    if folds[-1].op == "softmax_dot":
        keys = next(factor for factor in folds[0].operands[:2] if folds[-1].bound[0] in factor.axes)
        own = (own - keys.axes) | (b.axes - a.axes)
    row, column = (
        [axis for axis in outputs if axis in own & (factor.axes - other.axes)][-1]
        for factor, other in ((a, b), (b, a))
    )
    batch = [axis for axis in outputs if axis not in (row, column)]
    if folds[-1].op == "softmax_dot":
        return _softmax(function, folds, batch, row, column)
    row, column = sorted((row, column), key=outputs.index)
    depth, factors = folds[0].bound[-1], [factor for fold in folds for factor in fold.operands[:2]]

    def is_k_major(side: Expr) -> bool:
        return all(contiguous_axes(factor) == [depth] for factor in factors if side in factor.axes)

    problem = Contraction(
        product(axis.extent for axis in batch).number,
        row.extent.number,
        column.extent.number,
        product(axis.extent for axis in folds[0].bound).number,
        a.type,
        products=len(folds),
        result_bytes=element_bytes(kernel.value.type),
        k_major=(is_k_major(row), is_k_major(column)),
        has_epilogue=_unconverted(kernel.value) is not folds[0],
    )
    schedule = choose_tile(function, problem)
    m, n, k = schedule.tile
    return Tiling([*batch, row, column], {row: m, depth: k, column: n}, schedule=schedule)


def _unconverted(value: Expr) -> Expr:
    return _unconverted(value.operands[0]) if value.op in ("arith.truncf", "arith.trunci") else value


def _elementwise(kernel: Kernel, outputs: list[Expr]) -> Tiling:
    if len(outputs) < 2:
        return Tiling(outputs, {axis: covering(axis, TILE_ELEMENTS) for axis in outputs})
    column = outputs[-1]
    crossed = [axis for axis in contiguous_axes(kernel.value) if axis is not column]
    row = next(iter(crossed or _boxed(kernel, outputs[:-1])[::-1]), None)
    if row is None:
        return Tiling(outputs, {column: covering(column, _widest(column))})
    width = covering(column, CROSSED_WIDTH if crossed else _widest(column))
    height = covering(row, TILE_ELEMENTS // width)
    return Tiling(outputs, {row: height, column: covering(column, TILE_ELEMENTS // height)})


def _widest(axis: Expr) -> int:
    """A tile width for an axis that takes several tiles, of which the last wastes little."""
    extent = axis.extent.number
    if extent is None:
        return DYNAMIC_WIDTH
    width = TILE_ELEMENTS
    while width > CROSSED_WIDTH and -extent % width > extent // 8:
        width //= 2
    return width


def _reductions(kernel: Kernel, outputs: list[Expr], folds: list[Expr]) -> Tiling:
    folded = list(dict.fromkeys(fold.bound[-1] for fold in folds))
    loops = [axis for axis in outputs if any(axis in fold.bound for fold in folds)]
    rows = [axis for axis in outputs if axis not in loops]
    contiguous = contiguous_axes(kernel.value)
    across = [axis for axis in contiguous if axis in rows]
    if across and not set(folded) & set(contiguous):
        # Memory runs along an axis that is kept: sum whole lines of it.
        width = covering(across[0], CROSSED_WIDTH)
        tiles = {axis: covering(axis, TILE_ELEMENTS // width) for axis in folded} | {across[0]: width}
    else:
        tiles = {axis: covering(axis, MAX_ROW) for axis in folded}
        tiles |= {
            axis: TILE_ELEMENTS if axis.extent.number else DYNAMIC_ROW
            for axis in folded
            if not _is_whole(axis, MAX_ROW)
        }
        height = max(1, TILE_ELEMENTS // max(tiles.values()))
        tiles = {axis: covering(axis, height) for axis in _boxed(kernel, rows)[-1:] if height > 1} | tiles
    return Tiling(rows, tiles, loops, [axis for axis in folded if _is_whole(axis, tiles[axis])])


def _boxed(kernel: Kernel, axes: list[Expr]) -> list[Expr]:
    """Those of `axes` that share no dimension with another, and so can have tiles without a gather."""
    reads = find(kernel.value, "read")
    mixed = axes_of(at for read in reads for at in read.operands if len(at.axes) > 1 and not at.reads)
    return [axis for axis in axes if axis not in mixed]


def _is_whole(axis: Expr, tile: int) -> bool:
    return axis.extent.number is not None and 0 < axis.extent.number <= tile


def _softmax(function: Op, folds: list[Expr], batch: list[Expr], row: Expr, column: Expr) -> Tiling:
    """The scores' dot and the values' width each take one tile, so that no score is computed twice."""
    inner, along = folds[0].bound[-1], folds[-1].bound[-1]
    depth, width = (covering(axis, MAX_WIDTH, 2 * MIN_DOT_EXTENT) for axis in (inner, column))
    size = max(element_bytes(factor.type) for factor in (folds[0].operands[0], folds[-1].operands[1]))
    step = covering(along, min(SOFTMAX_ROWS, SOFTMAX_STEP_BYTES // (size * max(depth, width))), 32)
    height = covering(row, SOFTMAX_ROWS if size <= 2 else SOFTMAX_ROWS // 2, SOFTMAX_ROWS // 2)
    height, step, _ = schedule_of(function).tile or (height, step, None)
    tiles = {row: height, inner: depth, along: step, column: width}
    return Tiling(
        [*batch, row], tiles, [column], [axis for axis in (inner, column) if _is_whole(axis, tiles[axis])]
    )
