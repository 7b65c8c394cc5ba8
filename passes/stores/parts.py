"""Builds a part of a tile by repeating, on parts, the ops that make the whole. That saves registers."""

from collections.abc import Collection, Sequence

from mlir import ir
from mlir.dialects import arith, scf, tensor

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.layout import Layout
from mlsysc.passes.analysis.accesses import WRITES, buffer_of, storage_of
from mlsysc.passes.analysis.layouts import is_tile
from mlsysc.passes.analysis.overlap import Window
from mlsysc.passes.kit import (
    Op,
    V,
    clone,
    closure,
    comes_before,
    constant,
    constant_value,
    enclosing,
    int_type,
    is_elementwise,
    producer,
    users,
    walk,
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
    copy = _at(store, corner)
    copy.operands[0] = part


def _at(access: Op, corner: Sequence[int]) -> Op:
    """Build a copy of a load or a store, moved to a corner of its tile."""
    offsets, copy = shifted(list(access.offsets), corner), clone(access, {})
    for position, offset in enumerate(offsets, start=1 if isinstance(access, tile.LoadOp) else 2):
        copy.operands[position] = offset
    return copy


class Parts:
    """Builds parts just before `user`. Of the reads of tensor memory, only `reads` are repeated."""

    def __init__(self, user: Op, reads: Collection[Op] = ()) -> None:
        self.user, self.reads = user, reads
        self._writes = walk(enclosing(user, pipe.KernelOp), *WRITES)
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
        return op in self.reads or self.can_load_again(op)

    def can_load_again(self, op: Op) -> bool:
        """Whether `op` is a load whose parts still give the same elements when `user` needs them."""
        if not isinstance(op, tile.LoadOp):
            return False
        writes = [write for write in self._writes if buffer_of(op) in storage_of(write)]
        if writes and enclosing(op, scf.ForOp) != enclosing(self.user, scf.ForOp):
            return False
        return all(buffer_of(write) != buffer_of(op) and self._spares(write, op) for write in writes)

    def _spares(self, write: Op, load: Op) -> bool:
        """For a write to a result that may be the loaded argument. Each part may overwrite only its own."""
        if write == self.user:
            return Window.of(write) == Window.of(load)
        return comes_before(write, load) or comes_before(self.user, write)

    def _load(self, load: Op, type: ir.Type, corner: Sequence[int]) -> ir.Value:
        copy = _at(load, corner)
        copy.result.set_type(type)
        return V(copy.result)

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
