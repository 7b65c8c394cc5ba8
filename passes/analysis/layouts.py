"""How each op ties the layouts of its operands and results together."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import scf

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.layout import Layout
from mlsysc.passes.analysis.dependence import branches
from mlsysc.passes.analysis.mma import (
    Fragments,
    mma_sync_fragments,
    on_tensor_cores,
    scalar_fragments,
    wgmma_fragments,
)
from mlsysc.passes.analysis.operands import origin
from mlsysc.passes.analysis.rings import role_of
from mlsysc.passes.kit import (
    Op,
    error,
    is_elementwise,
    owner,
    producer,
    schedule_of,
    target_of,
    terminator,
    walk,
)

Derive = Callable[[Layout], Layout | None]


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
    elif is_elementwise(op) or isinstance(op, tile.GatherOp | tile.AtomicOp | pipe.MmaWaitOp | pipe.ReadyOp):
        yield from (Tie(op, position, op.results[0], same, same) for position in tiles)
    elif isinstance(op, tile.DotOp | pipe.MmaOp):
        yield Tie(op, 2, op.result, same, same)
    elif isinstance(op, tile.ScatterOp | tile.ReduceOp):
        yield from (Tie(op, position, op.operands[0], same, same) for position in tiles[1:])
        for result in filter(is_tile, op.results):
            yield Tie(op, 0, result, None, lambda layout: layout.without([op.axis.value]))
    elif isinstance(op, tile.BroadcastOp):
        yield Tie(op, 0, op.result, lambda layout: layout.without(list(op.axes)), None)
    elif isinstance(op, tile.TransposeOp):
        yield Tie(op, 0, op.result, Layout.transposed, Layout.transposed)
    elif isinstance(op, tile.ReshapeOp):
        old, new = op.input.type.shape, op.result.type.shape
        yield Tie(op, 0, op.result, lambda layout: layout.reshaped(old), lambda layout: layout.reshaped(new))
    elif isinstance(op, pipe.SliceOp):
        yield Tie(op, 0, op.result, None, lambda layout: layout.sliced(op.result.type.shape))


def fragments_of(op: Op) -> Fragments:
    """The layouts that the instructions of a `pipe.mma` or a `tile.dot` need."""
    role, element = role_of(op), op.b.type.element_type
    m, n = tile_of(op.result).shape
    k, warps = math.prod(op.b.type.shape) // n, role.warps.value
    if isinstance(op, pipe.MmaOp):
        fragments = (
            wgmma_fragments(m, n, k, element, warps)
            if on_tensor_cores(element, target_of(op), True)
            else None
        )
        if fragments is None or not target_of(op).wgmma:
            raise error(
                op,
                f"{warps} warps of {target_of(op).name} cannot run a {m}x{n}x{k} wgmma of {element}",
                "use tile.dot",
            )
        return fragments
    if on_tensor_cores(element, target_of(op), schedule_of(op).tf32):
        # A result that is reduced along its rows, or multiplied again, should not cross warps.
        chained = any(
            not producer(origin(dot.a)[0], pipe.ReadOp, tile.LoadOp) for dot in walk(role, tile.DotOp)
        )
        fragments = mma_sync_fragments(m, n, k, element, warps, chained or bool(walk(role, tile.ReduceOp)))
        if fragments is not None:
            return fragments
    return scalar_fragments(m, n, k, warps)
