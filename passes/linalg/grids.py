"""Builds a launch's grid, and the stores of its kernels."""

import math
from collections.abc import Sequence

from mlir import ir

from mlsysc.dialects import tile
from mlsysc.dialects.schedule import ask
from mlsysc.passes.kit import V, grid, when
from mlsysc.passes.linalg.expressions import all_of, apply, choose, compare, number, substitute
from mlsysc.passes.linalg.folds import build_folds, scan_along
from mlsysc.passes.linalg.grouping import Launch
from mlsysc.passes.linalg.host import HostCode
from mlsysc.passes.linalg.kernels import Kernel
from mlsysc.passes.linalg.tensors import Store
from mlsysc.passes.linalg.tiles import TileBuilder, TileValue, by_tiles, start_of
from mlsysc.passes.linalg.tiling import GridPlan


def build_grid(host: HostCode, launch: Launch, tilings: Sequence[GridPlan]) -> None:
    """Append the grid of `launch` to the function."""
    for kernel in launch:
        for axis in (*kernel.axes, *(axis for fold in kernel.folds for axis in fold.bound)):
            host.require_index(axis.extent)
    counts = [
        [apply("arith.ceildivui", axis.extent, tiling.tiles.get(axis, 1)) for axis in tiling.grid]
        for tiling in tilings
    ]
    extents = counts[0] or [number(1)]
    if len(launch) > 1:
        extents = [number(sum(math.prod(count.number for count in each) for each in counts))]
    sizes, end = list(map(host.value, extents)), host.point
    with end, grid(sizes) as (op, item):
        host.point = ir.InsertionPoint(op)
        if len(launch) > 1:
            _build_side_by_side(host, launch, tilings, [[n.number for n in each] for each in counts], item[0])
        else:
            _build_kernel(host, launch[0], tilings[0], item)
        if tilings[0].schedule:
            tilings[0].schedule.attach(op)
        if launch[0].requests:
            ask(op, launch[0].requests[0].schedule)
    host.point = end


def _build_side_by_side(
    host: HostCode, launch: Launch, tilings: Sequence[GridPlan], counts: Sequence[Sequence[int]], item: V
) -> None:
    for kernel, tiling, extents in zip(launch, tilings, counts, strict=True):
        with kernel.location, when(item.below(math.prod(extents))):
            coordinates = [item // math.prod(extents[at + 1 :]) % size for at, size in enumerate(extents)]
            _build_kernel(host, kernel, tiling, coordinates)
        item -= math.prod(extents)


def _build_kernel(host: HostCode, kernel: Kernel, tiling: GridPlan, item: Sequence[V]) -> None:
    kernel = kernel.rewritten(lambda expr: by_tiles(expr, tiling))
    tiles = TileBuilder(host, tiling, build_folds)
    for axis, coordinate in zip(tiling.grid, item, strict=False):
        tiles.known[start_of(axis)] = TileValue(coordinate * tiling.tiles.get(axis, 1))
    inner = [store for store in kernel.stores if set(tiling.loops) <= set(store.axes)]

    def store_all(stores: Sequence[Store]) -> Sequence[V]:
        # A result may overwrite an argument, so every load comes before the first store.
        tiles.build([root for store in stores for root in (store.value, *store.index) if root.reads])
        for store in stores:
            _store(tiles, store)
        return []

    if tiling.whole and not tiling.loops and not kernel.find("dot", "softmax_dot"):
        # The largest loads are started first, so that they are on their way during the first reduction.
        everywhere = {*tiling.grid, *tiling.whole}
        tiles.build([read for read in kernel.find("read") if read.axes == everywhere])
    if scans := kernel.find("scan"):
        scan_along(tiles, scans[0], lambda: store_all(inner))
    else:
        tiles.build(tiles.invariants([store.value for store in inner], tiling.loops))
        tiles.loop(tiling.loops, [], lambda _: store_all(inner))
    store_all([store for store in kernel.stores if store not in inner])


def _store(tiles: TileBuilder, store: Store) -> None:
    axes, target = tiles.tiled(store.axes), store.target
    ragged = [axis for axis in axes if not tiles.is_even(axis)]
    window = tiles.window(store.index) if store.combine is None else None
    if window is not None and set(window.axes) == set(axes):
        index, bounds = [store.index[at] for at in window.order], [target.shape[at] for at in window.order]
        limits = list(bounds)
        for at, axis in enumerate(window.axes, len(index) - len(axes)):
            if axis in ragged and (index[at], bounds[at]) != (axis, axis.extent):
                limits[at] = substitute(index[at], {axis: axis.extent})
        value, offsets = tiles.value(store.value, window.axes), list(map(tiles.value, window.offsets))
        memory = tiles.host.buffer(target, window.order)
        tile.store(value, memory, offsets, [] if limits == bounds else list(map(tiles.value, limits)))
        return
    inside = all_of(compare("slt", axis, axis.extent) for axis in ragged)
    value, memory = tiles.value(store.value, axes), tiles.host.buffer(target)
    index = [choose(inside, store.index[0], number(-1)), *store.index[1:]]
    indices = [tiles.value(at, axes if at is index[0] or tiles.tiled(at.moving) else ()) for at in index]
    if store.combine is None:
        tile.scatter(value, memory, indices)
    else:
        tile.atomic(value.type, store.combine, value, memory, indices)
