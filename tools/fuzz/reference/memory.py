"""The elements behind an array, which refuse races and the reading of what nothing wrote."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mlsysc.tools.fuzz.reference.numbers import FLOATS, TYPES, Invalid, Numbers, rounded

NOBODY, SEVERAL = -1, -2
ATOMICS: dict[str, Any] = {
    "add": np.add,
    "max": np.maximum,
    "min": np.minimum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
ACCESSES = ("read", "write", *ATOMICS)
"""Work items may share an element if all access it in the same way, and that is not a write."""


@dataclass
class Progress:
    """Which grid is running, and which of its work items."""

    grid: int = 0
    item: int = 0


class Memory:
    """Flat elements, each between `low` and `high`."""

    def __init__(self, progress: Progress, dtype: str, contents: Numbers, is_written: bool) -> None:
        self.progress, self.dtype = progress, dtype
        self.low = contents.astype(np.float64 if dtype in FLOATS else TYPES[dtype]).flatten()
        self.high = self.low.copy()
        self.written = np.full(self.low.size, is_written)
        self.alias: Memory | None = None
        """A result that the caller may put in the same place."""
        self._added = np.zeros(self.low.size)
        self._grid = NOBODY

    def access(self, places: Numbers, kind: str) -> None:
        """Record that the present work item uses these elements."""
        if kind != "write" and not self.written[places].all():
            raise Invalid("an element is read before it is written")
        if self.alias is not None and self.alias.written[places].any():
            raise Invalid("an element is read after its alias is written")
        if self._grid != self.progress.grid:
            self._grid = self.progress.grid
            self._users, self._kinds = np.full((2, self.low.size), NOBODY, np.int16)
        item, code = self.progress.item, ACCESSES.index(kind)
        users, kinds = self._users[places], self._kinds[places]
        is_shared = (users != NOBODY) & (users != item)
        is_alike = (kinds == NOBODY) | (kinds == code)
        if (is_shared & (~is_alike | (kind == "write"))).any():
            raise Invalid("two work items race")
        self._users[places] = np.where(is_shared, SEVERAL, item)
        self._kinds[places] = np.where(is_alike, code, SEVERAL)

    def write(self, places: Numbers, low: Numbers, high: Numbers) -> None:
        if not np.diff(np.sort(places)).all():
            raise Invalid("a scatter writes an element twice")
        self.access(places, "write")
        self.low[places], self.high[places], self.written[places] = low, high, True

    def combine(self, kind: str, places: Numbers, terms: Numbers) -> None:
        self.access(places, kind)
        if kind == "add" and self.dtype in FLOATS:
            self._check_sum(places, terms)
        for ends in (self.low, self.high):
            ATOMICS[kind].at(ends, places, terms)

    def _check_sum(self, places: Numbers, terms: Numbers) -> None:
        """Floats that are added in any order must be whole, and so small that no order rounds."""
        np.add.at(self._added, places, abs(terms))
        odd = 2 * (self._added[places] + abs(self.low[places])).max(initial=0) + 1
        if (terms % 1).any() or (self.low[places] % 1).any() or rounded(odd, self.dtype) != odd:
            raise Invalid("an atomic sum depends on its order")
