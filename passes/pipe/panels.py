"""Computes a tile one panel at a time, so that only a panel of each intermediate value is in registers."""

import itertools
import math

from mlir import ir
from mlir.dialects import arith

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.layout import BANK_ROW_BYTES, REG, WARP, Layout
from mlsysc.passes.analysis.accesses import buffer_of, written_buffers
from mlsysc.passes.analysis.layouts import is_tile
from mlsysc.passes.analysis.rings import role_of
from mlsysc.passes.kit import (
    Op,
    V,
    before,
    clone,
    constant,
    constant_value,
    element_type,
    is_elementwise,
    producer,
)

Corner = tuple[int, ...]
PANEL_BYTES = 12 * 1024
MOST_DEPTH = 100
"""Ops further than this from the store are computed whole, which keeps the recursion shallow."""


def panel_layout(layout: Layout, element_size: int) -> Layout:
    """A part that is still in all the threads: as narrow as 128 bytes, and as tall as `PANEL_BYTES` allow."""
    *rows, columns = layout.shape
    narrow = math.gcd(columns, BANK_ROW_BYTES // element_size)
    strip = layout.sliced([*rows, narrow]) or layout
    if len(rows) > 1 or not layout.dims[0] or layout.dims[0][0].axis != REG:
        return strip
    count, least = layout.dims[0][0].extent, rows[0] // layout.dims[0][0].extent
    heights = [least * n for n in range(1, count + 1) if count % n == 0]
    if layout.dims[0][1:2] and layout.dims[0][1].axis == WARP:
        heights = heights[:1]  # Any taller, and a warp's rows would not be together.
    height = max((n for n in heights if n * strip.shape[1] * element_size <= PANEL_BYTES), default=least)
    return strip.sliced([height, strip.shape[1]]) or strip


def corners_of(layout: Layout, panel: Layout) -> list[Corner]:
    """Where each panel starts in its tile."""
    return list(itertools.product(*map(range, [0] * len(layout.shape), layout.shape, panel.shape)))


def shifted(offsets: list[ir.Value], corner: Corner) -> list[V]:
    """Build the offsets of a panel, from those of its tile."""
    shifts = [0] * (len(offsets) - len(corner)) + list(corner)
    return [V(offset) + shift for offset, shift in zip(offsets, shifts, strict=True)]


class Panels:
    """Builds panels of the tiles that `user` needs, by repeating on panels the ops beside it."""

    def __init__(self, user: Op) -> None:
        self.block, self.written = user.operation.block, written_buffers(role_of(user))
        self.made: dict[tuple[ir.Value, Layout, Corner], ir.Value] = {}
        self.starts: list[Op] = []
        self.depth = 0

    def next(self, value: ir.Value, panel: Layout, corner: Corner) -> ir.Value:
        """Build a panel. Its loads go before the panel that was built last, which hides their latency."""
        self.starts.append(producer(constant(0)))
        return self._cut(value, panel, corner)

    def _cut(self, value: ir.Value, panel: Layout, corner: Corner) -> ir.Value:
        if (value, panel, corner) not in self.made:
            self.depth += 1
            self.made[value, panel, corner] = self._build(value, panel, corner)
            self.depth -= 1
        return self.made[value, panel, corner]

    def _build(self, value: ir.Value, panel: Layout, corner: Corner) -> ir.Value:
        op, type = producer(value), panel.tensor(element_type(value.type))
        if isinstance(op, arith.ConstantOp):
            return constant(constant_value(value), type)
        is_near = op is not None and len(op.results) == 1 and op.operation.block == self.block
        is_near = is_near and self.depth < MOST_DEPTH
        if is_near and isinstance(op, tile.LoadOp) and buffer_of(op) not in self.written:
            with before(self.starts[-2:][0]), op.location:
                return V(
                    tile.load(type, op.source, shifted(list(op.offsets), corner), op.bounds, fill=op.fill)
                )
        if is_near and isinstance(op, tile.BroadcastOp):
            kept = tuple(start for axis, start in enumerate(corner) if axis not in list(op.axes))
            return V(tile.broadcast(type, self._cut(op.input, panel.without(list(op.axes)), kept), op.axes))
        if is_near and is_elementwise(op):
            copy = clone(
                op, {operand: self._cut(operand, panel, corner) for operand in filter(is_tile, op.operands)}
            )
            copy.result.set_type(type)
            return V(copy.result)
        return V(pipe.slice(type, value, list(corner)))
