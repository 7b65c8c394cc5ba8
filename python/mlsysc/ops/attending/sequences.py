"""Where a work item's sequence is, and views that put every layout of arrays in one order."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from mlsysc import lang
from mlsysc.lang import Array, Value
from mlsysc.ops.tiles import Index

if TYPE_CHECKING:
    from mlsysc.ops.attending.blocks import Visit

AROUND = 2
"""The tokens before the first sequence and those after the last count as sequences, which see nothing."""


@dataclass(frozen=True)
class Tokens:
    """The queries or the keys of one sequence, in arrays of [batch, heads, length, dim]."""

    entry: Index
    first: Index
    length: Index
    is_ragged: bool
    """Whether other tokens follow it."""

    def corner(self, head: Index, at: Index, rank: int = 4) -> tuple[Index, ...]:
        return (self.entry, head, self.first + at, *[0] * (rank - 3))

    def bounds(self, end: Index | None = None, rank: int = 4) -> Any:
        """Keeps an access before `end`. What follows may be NaN, which a weight of zero lets through."""
        if end is None and not self.is_ragged:
            return None
        return (None, None, self.first + (self.length if end is None else end), *[None] * (rank - 3))

    def load(
        self, array: Array, head: Index, at: Index, shape: tuple[int, ...], end: Index | None = None
    ) -> Value:
        rank = len(array.shape)
        return array.load(self.corner(head, at, rank), shape, self.bounds(end, rank))

    def load_visible(self, array: Array, head: Index, block: "Visit", shape: tuple[int, int]) -> Value:
        """A block of keys or values, with zeros for the padding on either side."""
        if block.start is None:
            return self.load(array, head, block.first, shape, block.end)
        rows = block.first + lang.arange(shape[0])[:, None]
        rows = lang.where((rows >= block.start) & (rows < block.end), self.first + rows, -1)
        return array.gather((self.entry, head, rows, lang.arange(shape[1])[None, :]))

    def store(self, array: Array, head: Index, at: Index, tile: Value) -> None:
        rank = len(array.shape)
        array.store(self.corner(head, at, rank), tile, self.bounds(None, rank))


@dataclass(frozen=True)
class SequencePair:
    batch: Index
    """The sequence's number, as score and mask functions see it."""
    queries: Tokens
    keys: Tokens


def bit_length(number: Index) -> Value:
    """Enough steps for a binary search among `number` places: the exponent of the float, plus one."""
    exponent = (lang.full((), lang.maximum(number, 1), lang.f32).bitcast(lang.i32) >> 23) - 127
    return exponent.to(lang.index) + 1


class Sequences:
    """Deals tiles of the queries, or of the keys, to a grid of (batch, tile)."""

    def __init__(self, q: Array, keys: Index, given: dict[str, Any]) -> None:
        self.batch, self._lengths = q.shape[0], (q.shape[2], keys)
        self._starts = [given[name] for name in ("query_starts", "key_starts") if name in given]

    def tiles(self, size: int, by_key: bool = False) -> Any:
        length = self._lengths[by_key]
        if not self._starts:
            return lang.cdiv(length, size)
        return length // size + self._starts[0].shape[0] - 1 + AROUND

    def find(self, batch: Value, tile: Value, size: int, by_key: bool = False) -> tuple[SequencePair, Value]:
        """A tile's sequence, and its first position there."""
        if not self._starts:
            queries, keys = (Tokens(batch, 0, length, False) for length in self._lengths)
            return SequencePair(batch, queries, keys), tile * size
        number = self._search(tile, size, by_key)
        firsts = [self._start(side, number) for side in (0, 1)]
        lengths = [self._start(side, number + 1) - firsts[side] for side in (0, 1)]
        first = (tile - firsts[by_key] // size - number) * size
        is_real = (number > 0) & (number < self._starts[0].shape[0]) & (first < lengths[by_key])
        lengths[not by_key] = lang.where(is_real, lengths[not by_key], 0)
        queries, keys = (Tokens(0, firsts[side], lengths[side], True) for side in (0, 1))
        return SequencePair(number - 1, queries, keys), first

    def _start(self, side: int, number: Value) -> Value:
        total = self._lengths[side]
        start = lang.where(number > 0, self._starts[side].load(number - 1, fill=2**31 - 1).to(lang.index), 0)
        return lang.minimum(lang.maximum(start, 0), total)  # type: ignore[no-any-return]

    @lang.function
    def _search(self, tile: Value, size: int, side: int) -> Value:
        """Sequence S owns the tiles from `start // size + S` on, which are enough."""
        low, high = lang.zeros((), lang.index), self._starts[0].shape[0] - 1 + AROUND
        for _ in range(bit_length(high)):
            middle = (low + high) // 2
            reached = self._start(side, middle) // size + middle <= tile
            low, high = lang.where(reached, middle, low), lang.where(reached, high, middle)
        return low


def batched(x: Array, ragged: bool) -> Array:
    """Sequences that lie end to end are a batch of one."""
    return x.reshape(1, *x.shape) if ragged else x


def by_head(x: Array, heads_last: bool, packed: int | None = None) -> Array:
    """A view of [batch, heads, length, ...], with an axis for any packed heads after the length."""
    axis = 2 if heads_last else 1
    if packed is not None:
        x = x.reshape(*x.shape[:axis], x.shape[axis] // packed, packed, *x.shape[axis + 1 :])
    order = [0, 2, 1] if heads_last else [0, 1, 2] if packed is None else [0, 1, 3, 2]
    order += range(len(order), len(x.shape))
    return x if order == sorted(order) else x.transpose(*order)
