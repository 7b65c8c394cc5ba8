"""Computes a tile one panel at a time, so that only a panel of each intermediate value is in registers."""

import itertools
import math
from collections.abc import Sequence

from mlir import ir
from mlir.dialects import arith

from mlsysc.dialects import tile
from mlsysc.dialects.layout import BANK_ROW_BYTES, REG, WARP, Layout
from mlsysc.passes.kit import (
    Op,
    before,
    constant,
    is_elementwise,
    producer,
)
from mlsysc.passes.stores.parts import Parts

Corner = tuple[int, ...]
PANEL_BYTES = 12 * 1024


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


class Panels(Parts):
    """Builds panels of the tiles that `user` needs, by repeating on panels the ops beside it."""

    def __init__(self, user: Op) -> None:
        super().__init__(user)
        self.block = user.operation.block
        self.starts: list[Op] = []

    def next(self, value: ir.Value, panel: Layout, corner: Corner) -> ir.Value:
        """Build a panel. Its loads go before the panel that was built last, which hides their latency."""
        self.starts.append(producer(constant(0)))
        return self.cut(value, panel, corner)

    def _is_repeated(self, op: Op) -> bool:
        if isinstance(op, arith.ConstantOp):
            return True
        if len(op.results) != 1 or op.operation.block != self.block:
            return False
        return self.can_load_again(op) or isinstance(op, tile.BroadcastOp) or is_elementwise(op)

    def _load(self, load: Op, type: ir.Type, corner: Sequence[int]) -> ir.Value:
        with before(self.starts[-2:][0]):
            return super()._load(load, type, corner)
