"""Lets a second grid redo the rare work items for which a quick method was not good enough.

Each item of the first grid notes which of its rows failed. A few CTAs look through those notes, and nearly
always end there. Neighbouring items tend to fail together, so they are dealt to the CTAs in turn.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from mlsysc import lang
from mlsysc.lang import Value
from mlsysc.ops.tiles import require_filled
from mlsysc.passes.kit import owner
from mlsysc.passes.manifest import add_notes

_CTAS, _TURNS_AT_ONCE = 128, 32


class Repairs:
    """Make it on the host, for a grid of these extents whose items have so many rows."""

    def __init__(self, extents: Sequence[Any], rows: int) -> None:
        self._extents, self._items, self._rows = extents, math.prod(extents), rows
        self._notes = lang.empty((_CTAS, lang.maximum(lang.cdiv(self._items, _CTAS), 1), rows), lang.i8)
        require_filled(self._notes)

    def note(self, item: Sequence[Value], has_failed: Value) -> None:
        number = item[0]
        for coordinate, extent in zip(item[1:], self._extents[1:], strict=True):
            number = number * extent + coordinate
        self._notes.store((number % _CTAS, number // _CTAS, 0), has_failed.to(lang.i8))

    def _item(self, number: Value) -> list[Value]:
        return [number // math.prod(self._extents[n + 1 :]) % size for n, size in enumerate(self._extents)]

    @lang.function
    def run(self, redo: Callable[..., None], schedule: str) -> None:
        """`redo` gets the coordinates of an item."""
        for cta in lang.grid(lang.minimum(self._items, _CTAS), prefer=schedule):
            add_notes(owner(cta.ssa), items=0)
            turns, shape = lang.cdiv(self._items - cta, _CTAS), (_TURNS_AT_ONCE, self._rows)
            for first in range(0, turns, _TURNS_AT_ONCE):
                has_failed = (self._notes.load((cta, first, 0), shape, (None, turns, None)) != 0).any(1)
                left = lang.where(has_failed, 1 << lang.arange(_TURNS_AT_ONCE).to(lang.u32), 0).sum()
                for _ in range(lang.popcount(left)):
                    redo(*self._item((first + lang.trailing_zeros(left).to(lang.index)) * _CTAS + cta))
                    left &= left - 1
