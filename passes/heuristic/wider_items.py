"""Chooses the coordinates along which a work item with dots takes over its neighbours' work.

A larger tile loads less for each product. What stops it is the registers that hold its sums.
"""

import itertools
import math
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import scf

from mlsysc.dialects import tile
from mlsysc.passes.analysis.accesses import READS
from mlsysc.passes.analysis.mma import MAX_WGMMA_COLUMNS, WGMMA_ROWS, on_tensor_cores
from mlsysc.passes.analysis.operands import origin
from mlsysc.passes.heuristic.consumers import dots_in_loops, is_chained, only_accumulates
from mlsysc.passes.kit import (
    Op,
    V,
    ceil_div,
    constant,
    constant_value,
    defined_in,
    enclosing,
    int_type,
    producer,
    schedule_of,
    shape_of,
    target_of,
    walk,
)
from mlsysc.passes.tile.widening import Widening
from mlsysc.passes.work.map_work import item_count

WIDE_ROWS = 2 * WGMMA_ROWS
MOST_SUMS = WIDE_ROWS * (MAX_WGMMA_COLUMNS + 32)
"""Of all the accumulators together, which two warpgroups hold."""
MOST_BUSY_SUMS = WIDE_ROWS * WIDE_ROWS
"""The same where a loop works on its products, which needs registers beside them."""
LOADING = 64
"""Multiply-adds that take as long as loading an element. It makes 128x256 cost 1.75 times 128x128."""
WORTHWHILE = 0.92


@dataclass(frozen=True)
class WiderItems:
    """A grid with some of its coordinates widened."""

    grid: Op
    widenings: tuple[Widening, ...] = ()

    def apply(self) -> None:
        for position in (widening.position for widening in self.widenings):
            if (widening := Widening.of(self.grid, position)) is not None:
                widening.apply()

    def build_pairing(self) -> V:
        """Build whether each item has a neighbour, or needs none."""
        pairs = constant(1, int_type(1))
        for widening in (widening for widening in self.widenings if not widening.may_overhang()):
            pairs &= (V(self.grid.extents[widening.position]) % 2).equals(0)
        return pairs

    def build_gain(self) -> V:
        """Build whether the items pair up, and their waves then take less time."""
        sms, extents = target_of(self.grid).sms, list(map(V, self.grid.extents))
        fewer = extents.copy()
        for position in (widening.position for widening in self.widenings):
            fewer[position] = ceil_div(extents[position], 2)
        percent = round(100 * self._time() / WiderItems(self.grid)._time())
        gains = ceil_div(item_count(fewer), sms) * percent < ceil_div(item_count(extents), sms) * 100
        if self._sums() < MOST_BUSY_SUMS:  # Two such CTAs share an SM, each with half of its stages.
            gains &= item_count(fewer) >= 2 * sms
        return gains & self.build_pairing()

    def _shape(self, value: ir.Value) -> list[int]:
        doubled = [widening.axes.get(value) for widening in self.widenings]
        return [size << doubled.count(axis) for axis, size in enumerate(shape_of(value))]

    def _size(self, value: ir.Value) -> int:
        return math.prod(self._shape(value))

    def _time(self) -> int:
        """Of an iteration, in multiply-adds. An operand that is computed takes twice as long as a load."""
        dots, is_fed = dots_in_loops(self.grid), is_chained(self.grid)
        operands = {
            origin(operand)[0]
            for dot in dots
            for operand in (dot.a, dot.b)[is_fed:]
            if defined_in(operand, enclosing(dot, scf.ForOp))
        }
        loaded = sum(self._size(value) * (1 if producer(value, *READS) else 2) for value in operands)
        return int(sum(self._size(dot.result) * dot.a.type.shape[1] for dot in dots) + LOADING * loaded)

    def time_for_each(self) -> float:
        return self._time() / (1 << len(self.widenings))

    def _sums(self) -> int:
        carried = [result for loop in walk(self.grid, scf.ForOp) for result in loop.results]
        beside = [dot.result for dot in dots_in_loops(self.grid) if constant_value(dot.acc) is not None]
        return sum(self._size(value) for value in (*carried, *beside) if len(shape_of(value)) > 1)

    def fits(self) -> bool:
        if any(max(self._shape(dot.result)) > MAX_WGMMA_COLUMNS for dot in walk(self.grid, tile.DotOp)):
            return False
        if len(self.widenings) > 1:
            return only_accumulates(self.grid) and self._sums() <= MOST_BUSY_SUMS
        # A second warpgroup brings registers of its own.
        rows = {(dot.result.type.shape[0], self._shape(dot.result)[0]) for dot in dots_in_loops(self.grid)}
        has_room = only_accumulates(self.grid) or rows == {(WGMMA_ROWS, WIDE_ROWS)}
        if is_chained(self.grid) and self._sums() <= MOST_BUSY_SUMS:
            return False  # Three narrow CTAs on an SM hide each other's vector work better.
        return self._sums() <= (MOST_SUMS if has_room else MOST_BUSY_SUMS)


def wider_items(grid: Op) -> WiderItems | None:
    """The quickest that fits, if it is worthwhile. Only small tiles are widened both ways at once."""
    schedule, target, dots = schedule_of(grid), target_of(grid), walk(grid, tile.DotOp)
    if not (schedule.widen and target.wgmma and dots_in_loops(grid)):
        return None
    if not all(
        dot.result.type.shape[0] % WGMMA_ROWS == 0
        and on_tensor_cores(dot.a.type.element_type, target, schedule.tf32)
        for dot in dots
    ):
        return None
    found = list(filter(None, (Widening.of(grid, n) for n in reversed(range(len(grid.extents))))))
    options = [WiderItems(grid, some) for count in (1, 2) for some in itertools.combinations(found, count)]
    best = min(filter(WiderItems.fits, options), key=WiderItems.time_for_each, default=None)
    return best if best and best.time_for_each() < WORTHWHILE * WiderItems(grid).time_for_each() else None
