"""Builds a part of a tile by repeating, on parts, the ops that make the whole. That saves registers."""

from collections.abc import Collection, Sequence

from mlir import ir
from mlir.dialects import arith, tensor

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.layout import Layout
from mlsysc.passes.analysis.accesses import buffer_of
from mlsysc.passes.analysis.layouts import is_tile
from mlsysc.passes.kit import (
    Op,
    V,
    clone,
    closure,
    constant,
    constant_value,
    int_type,
    is_elementwise,
    producer,
    users,
)

MOST_DEPTH = 100
"""Ops further than this from the result are computed whole, which keeps the recursion shallow."""


def keeps_columns(op: Op) -> bool:
    """Whether each column of an op's result comes from the same column of its operands."""
    if isinstance(op, tile.ReshapeOp):
        return bool(op.input.type.shape[-1] == op.result.type.shape[-1])
    return is_elementwise(op) and len(op.results) == 1


def shifted(offsets: Sequence[ir.Value], corner: Sequence[int]) -> list[V]:
    """Build the offsets of a part, from those of its tile."""
    shifts = [0] * (len(offsets) - len(corner)) + list(corner)
    return [V(offset) + shift for offset, shift in zip(offsets, shifts, strict=True)]


def store_part(store: Op, part: ir.Value, corner: Sequence[int]) -> None:
    """Build what `store` does to one part."""
    tile.store(part, store.dest, shifted(list(store.offsets), corner), store.bounds, loc=store.location)


class Parts:
    """Loads of `written` buffers are not repeated. Of the reads of tensor memory, only `reads` are."""

    def __init__(self, written: Collection[ir.Value], reads: Collection[Op] = ()) -> None:
        self.written, self.reads = written, reads
        self._built: dict[tuple[ir.Value, Layout, tuple[int, ...]], ir.Value] = {}
        self._depth = 0

    def cut(self, value: ir.Value, layout: Layout, corner: Sequence[int]) -> ir.Value:
        """Build the part of `value` that starts at `corner` and has this layout."""
        key = value, layout, tuple(corner)
        if key not in self._built:
            self._depth += 1
            self._built[key] = self._build(value, layout, list(corner))
            self._depth -= 1
        return self._built[key]

    def _is_repeated(self, op: Op) -> bool:
        if isinstance(op, tile.BroadcastOp | tensor.SplatOp | arith.ConstantOp):
            return True
        if keeps_columns(op):
            makers = closure(
                [op], lambda op: filter(None, map(producer, op.operands)) if keeps_columns(op) else []
            )
            return len(users(op.result)) == 1 or any(maker in self.reads for maker in makers)
        return op in self.reads or self._is_constant_load(op)

    def _is_constant_load(self, op: Op) -> bool:
        return isinstance(op, tile.LoadOp) and buffer_of(op) not in self.written

    def _load(self, load: Op, type: ir.Type, corner: Sequence[int]) -> ir.Value:
        with load.location:
            return V(
                tile.load(type, load.source, shifted(list(load.offsets), corner), load.bounds, fill=load.fill)
            )

    def _build(self, value: ir.Value, layout: Layout, corner: list[int]) -> ir.Value:
        op, type = producer(value), layout.tensor(ir.ShapedType(value.type).element_type)
        if op is None or self._depth >= MOST_DEPTH or not self._is_repeated(op):
            return V(pipe.slice(type, value, corner))
        if isinstance(op, arith.ConstantOp):
            return constant(constant_value(value), type)
        if isinstance(op, tile.LoadOp):
            return self._load(op, type, corner)
        inner: Layout | None = layout
        start = corner
        if isinstance(op, tile.BroadcastOp):
            inner, start = (
                layout.without(list(op.axes)),
                [n for dim, n in enumerate(corner) if dim not in op.axes],
            )
        elif isinstance(op, tile.ReshapeOp) and op.input.type.shape != op.result.type.shape:
            rows = op.input.type.shape[:-1]
            is_band = list(layout.shape[:-1]) != op.result.type.shape[:-1]
            inner, start = (
                None if is_band else layout.reshaped([*rows, layout.shape[-1]]),
                [0] * len(rows) + corner[-1:],
            )
        if inner is None:
            return V(pipe.slice(type, value, corner))
        tiles = [
            operand for operand in filter(is_tile, op.operands) if tuple(operand.type.shape) != inner.shape
        ]
        copy = clone(op, {operand: self.cut(operand, inner, start) for operand in tiles})
        copy.result.set_type(type)
        if isinstance(op, pipe.ReadOp):
            copy.attributes["column"] = ir.IntegerAttr.get(int_type(64), corner[-1])
        return V(copy.result)
