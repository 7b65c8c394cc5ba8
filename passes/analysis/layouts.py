"""How each op ties the layouts of its operands and results together."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from mlir import ir
from mlir.dialects import scf

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.layout import Layout
from mlsysc.passes.analysis.axes import across_join, across_slice, after_sort
from mlsysc.passes.analysis.dependence import branches
from mlsysc.passes.kit import (
    Op,
    error,
    is_elementwise,
    owner,
    terminator,
)

Derive = Callable[[Layout], Layout | None]
_LIKE_RESULT = (
    tile.GatherOp,
    tile.AtomicOp,
    tile.CompareExchangeOp,
    tile.RandomOp,
    pipe.MmaWaitOp,
    pipe.ReadyOp,
    pipe.PickOp,
)


@dataclass(frozen=True)
class Tie:
    """Operand `position` of `user` must be in the layout that `backward` derives from that of `leader`.

    `forward`, if there is one, derives the leader's from the operand's. Either gives None if it cannot.
    """

    user: Op
    position: int
    leader: ir.Value
    backward: Derive | None
    forward: Derive | None

    @property
    def operand(self) -> ir.Value:
        value: ir.Value = self.user.operands[self.position]
        return value


def is_tile(value: ir.Value) -> bool:
    """Whether a value is a tile or a token, and so has a layout."""
    return isinstance(value.type, ir.RankedTensorType) or pipe.is_token(value.type)


def tile_of(value: ir.Value) -> ir.RankedTensorType:
    """The type of a tile, or of the tile that a token stands for."""
    type = pipe.tile_type(value.type)
    assert type is not None
    return type


def layout_of(value: ir.Value) -> Layout:
    """The layout of a tile or token, once `assign-layouts` has run."""
    type = pipe.tile_type(value.type)
    layout = None if type is None else Layout.of(type)
    if layout is None:
        raise error(owner(value), f"{value.type} has no layout", "run assign-layouts first")
    return layout


def same(layout: Layout) -> Layout:
    return layout


@dataclass(frozen=True)
class Permutation:
    """Derives the layout of a tile with its axes in another order."""

    order: tuple[int, ...]

    def __call__(self, layout: Layout) -> Layout:
        return Layout(tuple(layout.dims[axis] for axis in self.order), layout.replica)


def turns_rows(derive: Derive) -> bool:
    """Whether another axis becomes the last, so that a coalesced layout does not stay one."""
    return derive is Layout.transposed or (
        isinstance(derive, Permutation) and derive.order[-1] != max(derive.order)
    )


def ties(op: Op) -> Iterator[Tie]:
    """What `op` demands of the layouts of its operands. The operands of MMAs follow `fragments_of`."""
    tiles = [position for position, operand in enumerate(op.operands) if is_tile(operand)]
    if isinstance(op, scf.ForOp):
        first = len(op.operands) - len(op.results)
        for position in tiles:
            carried = op.inner_iter_args[position - first]
            yield Tie(op, position, carried, same, same)
            yield Tie(terminator(op.body), position - first, carried, same, same)
    elif isinstance(op, scf.IfOp):
        for position, result in enumerate(op.results):
            for block in branches(op) if is_tile(result) else []:
                yield Tie(terminator(block), position, result, same, same)
    elif is_elementwise(op) or isinstance(op, _LIKE_RESULT):
        yield from (Tie(op, position, op.results[0], same, same) for position in tiles)
    elif isinstance(op, tile.DotOp | pipe.MmaOp):
        yield Tie(op, 2, op.result, same, same)
    elif isinstance(
        op, tile.ScatterOp | tile.ReduceOp | tile.ScanOp | tile.SortOp | tile.PrintOp | tile.AssertOp
    ):
        yield from (Tie(op, position, op.operands[tiles[0]], same, same) for position in tiles[1:])
        yield from (
            Tie(op, 0, result, None, partial(_along_axis, op)) for result in op.results if is_tile(result)
        )
    elif isinstance(op, tile.SliceOp):
        yield Tie(op, 0, op.result, *(partial(across_slice, op, backward=way) for way in (True, False)))
    elif isinstance(op, tile.ConcatenateOp):
        for position in tiles:
            ways = (partial(across_join, op, position, backward=way) for way in (True, False))
            yield Tie(op, position, op.result, *ways)
    elif isinstance(op, tile.TakeOp):
        yield Tie(op, 1, op.result, same, same)
    elif isinstance(op, tile.PermuteOp):
        order = tuple(op.order)
        yield Tie(
            op, 0, op.result, Permutation(tuple(map(order.index, range(len(order))))), Permutation(order)
        )
    elif isinstance(op, tile.BroadcastOp):
        yield Tie(op, 0, op.result, lambda layout: layout.without(list(op.axes)), None)
    elif isinstance(op, tile.TransposeOp):
        yield Tie(op, 0, op.result, Layout.transposed, Layout.transposed)
    elif isinstance(op, tile.ReshapeOp):
        old, new = op.input.type.shape, op.result.type.shape
        yield Tie(op, 0, op.result, lambda layout: layout.reshaped(old), lambda layout: layout.reshaped(new))
    elif isinstance(op, pipe.SliceOp):
        yield Tie(op, 0, op.result, None, lambda layout: layout.sliced(op.result.type.shape))


def _along_axis(op: Op, layout: Layout) -> Layout:
    """The layout of what a reduction, a scan or a sort gives."""
    axis = op.axis.value
    if isinstance(op, tile.ReduceOp):
        return layout.without([axis])
    return after_sort(layout, axis, op.results[0].type.shape[axis])
