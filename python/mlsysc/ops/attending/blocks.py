"""The blocks of one sequence that a tile of the other has to visit.

The tile is usually of queries and the blocks of keys, but the backward pass also has it the other way round.
A loop over any of these classes reads:

    cursor = blocks.cursor
    for number in range(blocks.low, blocks.high):
        block, cursor = blocks.take(number, cursor)
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from mlsysc import lang
from mlsysc.lang import Value
from mlsysc.ops.attending.sequences import bit_length
from mlsysc.ops.attending.tracing import may_hold
from mlsysc.ops.tiles import Index


class Visit(NamedTuple):
    first: Any
    end: Any = None
    """Where it is known: the position after the last that is visible."""
    is_whole: Any = None
    """Where it is known: whether all of it is visible."""
    start: Any = None
    """Where the block may begin with padding: the first position that is visible."""


def share(low: Any, high: Any, part: Index, parts: Index | None) -> tuple[Any, Any]:
    """One of some nearly equal parts of a range. With None, all of it."""
    if parts is None:
        return low, high
    each = lang.cdiv(lang.maximum(high - low, 0), parts)
    return low + each * part, lang.minimum(low + each * (part + 1), high)


class AllBlocks:
    """Those with the numbers from `low` to `high`."""

    cursor: Any = None

    def __init__(self, low: Any, high: Any, step: int) -> None:
        self.low, self.high, self.step = low, high, step

    def take(self, number: Any, cursor: Any) -> tuple[Visit, Any]:
        return Visit(number * self.step), cursor


class VisibleBlocks(AllBlocks):
    """Those where `mask(position in span, position in block)` may hold, by the range of its arithmetic.

    A range can err only towards visible, which costs time alone.
    """

    def __init__(
        self, low: Any, high: Any, step: int, mask: Callable[[Value, Value], Value], span: tuple[Value, Value]
    ) -> None:
        self._mask, self._span, self.step = mask, span, step
        self._end, self._steps = lang.full((), high, lang.index), bit_length(high)
        self.cursor = self._search(lang.full((), low, lang.index))
        self.low, self.high = 0, self._count()

    def take(self, number: Any, cursor: Any) -> tuple[Visit, Any]:
        return Visit(cursor * self.step), self._search(cursor + 1)

    def _may_see(self, low: Value, high: Value) -> Value:
        """Whether the mask may be true in any of the blocks from `low` to `high`, inclusive."""
        # Stand-ins, of which only the ranges count. Nothing may be assumed of their signs or sizes.
        outer, inner = (Value(lang.arange(2).ssa) for _ in range(2))
        visible = self._mask(outer[:, None], inner[None, :]) & lang.full((2, 2), True, lang.i1)
        last = high * self.step + (self.step - 1)
        return may_hold(visible, [(outer, *self._span), (inner, low * self.step, last)])

    @lang.function
    def _search(self, start: Value) -> Value:
        """The first block from `start` on that may be visible, or the end."""
        low, high = start, self._end
        if ~self._may_see(start, start):
            for _ in range(self._steps):
                middle = (low + high) >> 1
                sees = self._may_see(start, middle) | (middle >= high)
                low, high = lang.where(sees, low, middle + 1), lang.where(sees, middle, high)
        return lang.minimum(low, self._end)

    @lang.function
    def _count(self) -> Value:
        low, high = self.cursor, self._end
        for _ in range(self._steps):  # Finds where the hidden blocks at the end begin.
            middle = (low + high) >> 1
            sees = self._may_see(middle, self._end - 1) & (middle < high)
            low, high = lang.where(sees, middle + 1, low), lang.where(sees, high, middle)
        count, block = lang.zeros((), lang.index), self.cursor
        for _ in range(self.cursor, high):
            if block < high:
                count, block = count + 1, self._search(block + 1)
        return count
