"""Arrays, which refuse a program whose work items race or that reads what nothing wrote."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlsysc.tools.fuzz.reference.numbers import FLOATS, TYPES, Invalid, Numbers, rounded
from mlsysc.tools.fuzz.reference.values import Value, as_value

NOBODY, SEVERAL = -1, -2
ATOMICS: dict[str, Any] = {"add": np.add, "max": np.maximum, "min": np.minimum}
ACCESSES = ("read", "write", *ATOMICS)
"""Work items may share an element if all access it in the same way, and that is not a write."""


@dataclass
class Progress:
    """Which grid is running, and which of its work items."""

    grid: int = 0
    item: int = 0


def _listed(items: Any) -> list[Any]:
    return list(items) if isinstance(items, Sequence) else [items]


class Array:
    """Its elements are kept flat, between `low` and `high`."""

    def __init__(self, progress: Progress, dtype: str, contents: Numbers, is_written: bool = True) -> None:
        self.progress, self.dtype, self.shape = progress, dtype, contents.shape
        self.low = contents.astype(np.float64 if dtype in FLOATS else TYPES[dtype]).flatten()
        self.high = self.low.copy()
        self.written = np.full(self.low.size, is_written)
        self._grid = NOBODY

    def _access(self, places: Numbers, kind: str) -> None:
        if kind != "write" and not self.written[places].all():
            raise Invalid("an element is read before it is written")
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

    def _places(self, indices: Any, mask: Any, shape: tuple[int, ...] = ()) -> tuple[Numbers, Numbers]:
        """Which elements of a tile lie inside, and where those are."""
        if len(_listed(indices)) != len(self.shape) or any(as_value(x).is_float for x in _listed(indices)):
            raise Invalid("an array takes an integer for each dimension")
        inside, flat = np.full(shape, True) & as_value(True if mask is None else mask, "i1").low, np.int64(0)
        for item, size in zip(_listed(indices), self.shape, strict=True):
            at = as_value(item).low
            inside, flat = inside & (at >= 0) & (at < size), flat * size + at
        return inside, np.broadcast_to(flat, inside.shape)[inside]

    def _window(self, offsets: Any, shape: Sequence[int], bounds: Any) -> tuple[list[Value], Value]:
        starts, mask = [int(offset) for offset in _listed(offsets)], np.full(shape, True)
        if len(shape) > len(starts):
            raise Invalid("a tile has more dimensions than its array")
        steps = [*[0] * (len(starts) - len(shape)), *np.indices(shape, sparse=True)]
        indices = [start + step for start, step in zip(starts, steps, strict=True)]
        for at, bound in zip(indices, _listed(bounds), strict=False):
            mask = mask if bound is None else mask & (at < int(bound))
        return [Value("i64", at) for at in indices], Value("i1", mask)

    def load(self, offsets: Any, shape: Any = (), bounds: Any = None, fill: Any = 0) -> Value:
        return self.gather(*self._window(offsets, _listed(shape), bounds), fill)

    def store(self, offsets: Any, value: Any, bounds: Any = None) -> None:
        indices, mask = self._window(offsets, as_value(value).shape, bounds)
        self.scatter(indices, value, mask)

    def _read(self, inside: Numbers, places: Numbers, fill: Any = 0) -> Value:
        low = np.full(inside.shape, as_value(fill, self.dtype).exactly())
        high = low.copy()
        low[inside], high[inside] = self.low[places], self.high[places]
        return Value(self.dtype, low, high)

    def gather(self, indices: Any, mask: Any = None, fill: Any = 0) -> Value:
        inside, places = self._places(indices, mask)
        self._access(places, "read")
        return self._read(inside, places, fill)

    def scatter(self, indices: Any, value: Any, mask: Any = None) -> None:
        inside, places = self._places(indices, mask, as_value(value).shape)
        if len(np.unique(places)) < len(places):
            raise Invalid("a scatter writes an element twice")
        self._access(places, "write")
        value = as_value(value).to(self.dtype).broadcast_to(inside.shape)[inside]
        self.low[places], self.high[places], self.written[places] = value.low, value.high, True

    def atomic(self, kind: str, indices: Any, value: Any, mask: Any = None) -> Value:
        """The old values are right only if no other work item or element has the same place."""
        inside, places = self._places(indices, mask, as_value(value).shape)
        old = self._read(inside, places)
        if kind == "exchange":
            self._access(places, "read")
            self.scatter(indices, value, mask)
            return old
        self._access(places, kind)
        terms = as_value(value).to(self.dtype).broadcast_to(inside.shape)[inside].exactly()
        if kind == "add" and self.dtype in FLOATS:
            self._check_sum(places, terms)
        for ends in (self.low, self.high):
            ATOMICS[kind].at(ends, places, terms)
        return old

    def _check_sum(self, places: Numbers, terms: Numbers) -> None:
        """Floats that are added in any order must be whole, and so small that no order rounds."""
        if not hasattr(self, "_magnitude"):
            self._magnitude = np.zeros(self.low.size)
        np.add.at(self._magnitude, places, abs(terms))
        beyond = 2 * (self._magnitude[places] + abs(self.low[places])).max(initial=0) + 1
        if (terms % 1).any() or (self.low[places] % 1).any() or rounded(beyond, self.dtype) != beyond:
            raise Invalid("an atomic sum depends on its order")

    __getitem__ = gather
    __setitem__ = scatter
