"""Cuts an elementwise grid, or an epilogue, into bands of rows, so that more SMs share the work."""

import math
from collections.abc import Sequence

from mlir import ir
from mlir.dialects import arith, scf, tensor

from mlsysc.dialects import tile
from mlsysc.dialects.layout import coalesced
from mlsysc.dialects.target import WARP_SIZE, WARPGROUP_WARPS
from mlsysc.passes.analysis.accesses import (
    OUTPUTS,
    WRITES,
    buffer_of,
    changing_reads,
    storage_of,
    written_buffers,
)
from mlsysc.passes.analysis.dependence import sources
from mlsysc.passes.analysis.layouts import is_tile
from mlsysc.passes.analysis.overlap import is_in_place
from mlsysc.passes.kit import (
    Op,
    V,
    before,
    body,
    clone,
    closure,
    constant,
    constant_value,
    convert,
    element_type,
    erase_dead_ops,
    inputs,
    is_elementwise,
    owner,
    parent,
    producer,
    shape_of,
    terminator,
    users,
    walk,
)

RUN = 8
"""The elements that each thread of one warpgroup should have."""
BAND_ELEMENTS = RUN * WARPGROUP_WARPS * WARP_SIZE
MOST_TILES = 150
"""A longer epilogue is left whole, which keeps the recursion shallow."""
_CUT = (
    arith.ConstantOp,
    tensor.SplatOp,
    tile.IotaOp,
    tile.BroadcastOp,
    tile.LoadOp,
    tile.GatherOp,
)


def subdivide(grid: Op) -> None:
    """Use the grid's last coordinate, whose extent is 1 so far, to number the bands, if its ops allow."""
    erase_dead_ops(grid)
    if (axes := band_axes(grid)) is None:
        return
    rows = math.gcd(*(op.value.type.shape[0] for op in axes))
    widest = max((op.value.type.shape for op in axes), key=math.prod)
    most = min(rows, max(math.prod(widest) // BAND_ELEMENTS, 1))
    count = min((n for n in range(1, most + 1) if rows % n == 0), key=lambda n: _effort(widest, n))
    with before(grid):
        grid.operands[len(grid.extents) - 1] = constant(count)
    cut_stores(grid, axes, V(body(grid).arguments[len(grid.extents) - 1]), count, {})


def band_axes(grid: Op, given: Sequence[ir.Value] = ()) -> dict[Op, int] | None:
    """The axis along which to cut each store, so that it needs only a band of rows of the `given` tiles."""
    stores = walk(grid, *WRITES, *OUTPUTS)
    if not all(isinstance(op, tile.StoreOp) and is_tile(op.value) and parent(op) == grid for op in stores):
        return None
    if len(written_buffers(grid)) != len(stores) or not stores:
        return None
    if not all(_is_updated_in_place(load, stores) for load in changing_reads(grid)):
        return None

    def made_of(value: ir.Value) -> list[ir.Value]:
        return [] if value in given else list(inputs(owner(value)))

    stored = [op.value for op in stores]
    needed = closure(stored, made_of) if given else sources(stored)
    tiles = [value for value in needed if is_tile(value) and value not in given]
    if len(tiles) > MOST_TILES or not all(map(_can_cut, tiles)):
        return None
    if not given:
        return dict.fromkeys(stores, 0)
    # The axis of each tile that the rows of the given ones become.
    rows = dict.fromkeys(given, 0)
    for op in body(grid).operations:
        if found := {rows[value] for value in inputs(op) if value in rows}:
            if len(found) > 1 or not (is_elementwise(op) or isinstance(op, tile.TransposeOp | tile.StoreOp)):
                return None
            rows |= dict.fromkeys(op.results, found.pop() ^ isinstance(op, tile.TransposeOp))
    return {op: rows[op.value] for op in stores} if all(value in rows for value in stored) else None


def cut_stores(grid: Op, axes: dict[Op, int], number: V, count: int, given: dict[ir.Value, ir.Value]) -> None:
    """Let each store write only the band with this number. `given` has that band of some tiles."""
    bands = _Bands(number, count)
    bands.made = {(whole, 0): band for whole, band in given.items()}
    for store, axis in axes.items():
        with before(store):
            band = bands.cut(store.value, axis)
            for position, operand in enumerate([band, store.dest, *bands.offsets(store, band, axis)]):
                store.operands[position] = operand
    erase_dead_ops(grid)


def _effort(shape: list[int], bands: int) -> int:
    """A thread's elements, times the work of all bands: in an odd shape, threads repeat each other."""
    band = [shape[0] // bands, *shape[1:]]
    each = math.prod(coalesced(band, RUN, WARPGROUP_WARPS).local_shape)
    return each * each * bands


def _ends_of(value: ir.Value) -> list[Op]:
    """The ops other than elementwise ones that a tile reaches through elementwise ones."""
    reached = closure(users(value), lambda op: users(op.results[0]) if is_elementwise(op) else [])
    return [op for op in reached if not is_elementwise(op) or len(op.results) != 1]


def _is_updated_in_place(load: Op, stores: list[Op]) -> bool:
    """No band may read what another band writes."""
    writers = [store for store in stores if buffer_of(load) in storage_of(store)]
    return _ends_of(load.result) == writers and all(is_in_place(load, store) for store in writers)


def _can_cut(value: ir.Value) -> bool:
    op = owner(value)
    if isinstance(op, scf.ForOp):  # Each band of a carried tile must depend on that band alone.
        return len(op.results) == 1 and set(_ends_of(op.inner_iter_args[0])) <= {terminator(op.body)}
    if isinstance(op, tile.TransposeOp):
        return len(shape_of(value)) == 2
    return isinstance(op, _CUT) or (len(op.results) == 1 and is_elementwise(op))


class _Bands:
    def __init__(self, number: V, count: int) -> None:
        self.number, self.count = number, count
        self.made: dict[tuple[ir.Value, int], ir.Value] = {}

    def offsets(self, access: Op, band: ir.Value, axis: int) -> list[ir.Value]:
        offsets = list(access.offsets)
        position = axis - len(shape_of(band))
        offsets[position] = self.number * shape_of(band)[axis] + offsets[position]
        return offsets

    def cut(self, value: ir.Value, axis: int) -> ir.Value:
        """Build this work item's band of a tile."""
        if (value, axis) not in self.made:
            shape = [size // self.count if dim == axis else size for dim, size in enumerate(shape_of(value))]
            self.made[value, axis] = self._build(
                producer(value), ir.RankedTensorType.get(shape, element_type(value.type)), axis
            )
        return self.made[value, axis]

    def _build(self, op: Op, type: ir.RankedTensorType, axis: int) -> ir.Value:
        if isinstance(op, arith.ConstantOp):
            return constant(constant_value(op.result), type)
        if isinstance(op, scf.ForOp):
            return self._loop(op, axis)
        inner: int | None = 1 - axis if isinstance(op, tile.TransposeOp) else axis
        if isinstance(op, tile.BroadcastOp):
            inner = None if axis in list(op.axes) else axis - sum(added < axis for added in op.axes)
        copy = clone(op, {} if inner is None else {v: self.cut(v, inner) for v in op.operands if is_tile(v)})
        copy.result.set_type(type)
        if isinstance(op, tile.LoadOp):
            with before(copy):
                for position, offset in enumerate(self.offsets(op, copy.result, axis), start=1):
                    copy.operands[position] = offset
        if isinstance(op, tile.IotaOp) and op.axis.value == axis:
            first = convert(self.number * type.shape[axis], type.element_type)
            return V(copy.result) + tensor.SplatOp(type, first, []).result
        return V(copy.result)

    def _loop(self, loop: Op, axis: int) -> ir.Value:
        """Cut a copy of the loop in place: its body is then cut on demand, from the yield backwards."""
        first, copy = self.cut(loop.initArgs[0], axis), clone(loop, {})
        copy.operands[len(copy.operands) - 1] = first
        carried, end = copy.inner_iter_args[0], terminator(copy.body)
        inside = _Bands(self.number, self.count)
        inside.made = {**self.made, (carried, axis): carried}
        with before(end):
            end.operands[0] = inside.cut(end.operands[0], axis)
        for value in (carried, copy.result):
            value.set_type(copy.initArgs[0].type)
        erase_dead_ops(copy)
        return V(copy.result)
