"""Arrays and their views, read and written by windows or by indices."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlsysc.tools.fuzz.reference.memory import Memory
from mlsysc.tools.fuzz.reference.numbers import Invalid, Numbers
from mlsysc.tools.fuzz.reference.values import Value, as_value


def _listed(items: Any) -> list[Any]:
    return list(items) if isinstance(items, Sequence) else [items]


@dataclass(eq=False)
class Array:
    memory: Memory
    layout: Numbers
    """Where in the memory each element is."""

    def __post_init__(self) -> None:
        self.dtype, self.shape = self.memory.dtype, self.layout.shape

    def transpose(self, *order: int) -> "Array":
        return Array(self.memory, self.layout.transpose(order))

    def reshape(self, *shape: Any) -> "Array":
        return Array(self.memory, self.layout.reshape([int(size) for size in shape]))

    def __getitem__(self, key: Any) -> Any:
        is_view = any(isinstance(item, slice) for item in _listed(key))
        return Array(self.memory, self.layout[key]) if is_view else self.gather(key)

    def _places(self, indices: Any, mask: Any, shape: tuple[int, ...] = ()) -> tuple[Numbers, Numbers]:
        """Which elements of a tile lie inside, and where those are."""
        values = [as_value(item) for item in _listed(indices)]
        if len(values) != len(self.shape) or any(value.is_float for value in values):
            raise Invalid("an array takes an integer for each dimension")
        inside = np.full(shape, True) & as_value(True if mask is None else mask, "i1").low
        for value, size in zip(values, self.shape, strict=True):
            inside = inside & (value.low >= 0) & (value.low < size)
        places = self.layout[tuple(np.broadcast_to(value.low, inside.shape)[inside] for value in values)]
        return inside, np.broadcast_to(places, inside.sum())

    def _window(self, offsets: Any, shape: Sequence[int], bounds: Any) -> tuple[list[Value], Value]:
        starts, mask = [int(offset) for offset in _listed(offsets)], np.full(shape, True)
        if len(shape) > len(starts):
            raise Invalid("a tile has more dimensions than its array")
        steps: list[Numbers] = [*[0] * (len(starts) - len(shape)), *np.indices(shape, sparse=True)]
        indices = [start + step for start, step in zip(starts, steps, strict=True)]
        for at, bound in zip(indices, _listed(bounds), strict=False):
            mask = mask if bound is None else mask & (at < int(bound))
        return [Value("i64", at) for at in indices], Value("i1", mask)

    def load(self, offsets: Any, shape: Any = (), bounds: Any = None, fill: Any = 0) -> Value:
        return self.gather(*self._window(offsets, _listed(shape), bounds), fill)

    def store(self, offsets: Any, value: Any, bounds: Any = None, combine: str | None = None) -> None:
        indices, mask = self._window(offsets, as_value(value).shape, bounds)
        if combine:
            self.atomic(combine, indices, value, mask)
        else:
            self.scatter(indices, value, mask)

    def _read(self, inside: Numbers, places: Numbers, fill: Any = 0) -> Value:
        low = np.full(inside.shape, as_value(fill, self.dtype).exactly())
        high = low.copy()
        low[inside], high[inside] = self.memory.low[places], self.memory.high[places]
        return Value(self.dtype, low, high)

    def gather(self, indices: Any, mask: Any = None, fill: Any = 0) -> Value:
        inside, places = self._places(indices, mask)
        self.memory.access(places, "read")
        return self._read(inside, places, fill)

    def scatter(self, indices: Any, value: Any, mask: Any = None) -> None:
        inside, places = self._places(indices, mask, as_value(value).shape)
        value = as_value(value).to(self.dtype).broadcast_to(inside.shape)[inside]
        self.memory.write(places, value.low, value.high)

    __setitem__ = scatter

    def atomic(self, kind: str, indices: Any, value: Any, mask: Any = None) -> Value:
        """The old values are right only if no other work item or element has the same place."""
        inside, places = self._places(indices, mask, as_value(value).shape)
        old = self._read(inside, places)
        if kind == "exchange":
            self.memory.access(places, "read")
            self.scatter(indices, value, mask)
        else:
            terms = as_value(value).to(self.dtype).broadcast_to(inside.shape)[inside]
            self.memory.combine(kind, places, terms.exactly())
        return old
