"""Finds the blocks of keys that a user's mask does not hide, from the range of its arithmetic. Internal."""

from collections.abc import Callable
from typing import Any

from mlsysc import lang
from mlsysc.lang import Value
from mlsysc.lang.tracing import here
from mlsysc.passes.analysis.ranges import Ranges
from mlsysc.passes.kit import V


def bit_length(number: Value) -> Value:
    """Enough steps for a binary search among `number` places: the exponent of the float, plus one."""
    exponent = (lang.maximum(number, 1).to(lang.f32).bitcast(lang.i32) >> 23) - 127
    return exponent.to(lang.index) + 1


class VisibleBlocks:
    """The `count` blocks of `step` keys below `stop` of which some query in `span` may see something.

    They are `first`, `after(first)` and so on. A range can err only towards visible, which costs time alone.
    """

    def __init__(
        self,
        mask: Callable[..., Value] | None,
        batch: Any,
        head: Any,
        span: tuple[Value, Value],
        stop: Value | int,
        step: int,
    ) -> None:
        self._mask, self._batch, self._head, self._span, self._step = mask, batch, head, span, step
        self._end = self.count = lang.cdiv(lang.maximum(stop, 0), step)
        self.first = lang.zeros((), lang.index)
        if mask is not None:
            self._steps = bit_length(self._end)
            self.first = self._search(self.first)
            self.count = self._count()

    def _may_see(self, low: Value, high: Value) -> Value:
        """Whether the mask may be true in any of the blocks from `low` to `high`, inclusive."""
        assert self._mask is not None
        query, key = (
            lang.arange(2)[:, None],
            lang.arange(2)[None, :],
        )  # Stand-ins, of which only the ranges count.
        visible = self._mask(self._batch, self._head, query, key) & lang.full((2, 2), True, lang.i1)
        ends = [self._span, (low * self._step, high * self._step + (self._step - 1))]
        known = {tile.ssa: (V(a.ssa), V(b.ssa)) for tile, (a, b) in zip((query, key), ends, strict=True)}
        with here():
            found = Ranges(known).of(visible.ssa)
        assert found is not None
        return Value(found[1])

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

    def after(self, block: Value) -> Value:
        return self._search(block + 1)

    @lang.function
    def _count(self) -> Value:
        low, high = self.first, self._end
        for _ in range(self._steps):  # Finds where the hidden blocks at the end begin.
            middle = (low + high) >> 1
            sees = self._may_see(middle, self._end - 1) & (middle < high)
            low, high = lang.where(sees, middle + 1, low), lang.where(sees, high, middle)
        count, block = lang.zeros((), lang.index), self.first
        for _ in range(self.first, high):
            if block < high:
                count, block = count + 1, self.after(block)
        return count
