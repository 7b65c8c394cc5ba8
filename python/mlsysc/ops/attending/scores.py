"""One tile of scores: what is added to them and which are hidden. Forward and backward share this."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from mlsysc import lang
from mlsysc.lang import Value
from mlsysc.ops.attending import dropout
from mlsysc.ops.attending.forms import AttentionForm
from mlsysc.ops.attending.sequences import SequencePair
from mlsysc.ops.attending.tracing import Read, applied, may_hold
from mlsysc.ops.tiles import Index

ALIGNED_KEYS = 16
"""A tile of a bias is loaded from a multiple of this, which is a multiple of 16 bytes."""
_SIGNED = (lang.i8, lang.i16, lang.i32, lang.i64)


class Queries:
    """`count` rows of scores from position `first` on. Neighbouring rows are `packed` heads of a group."""

    def __init__(
        self, form: AttentionForm, at: SequencePair, head: Index, first: Index, count: int, packed: int = 1
    ) -> None:
        self.at, self.first, self.count, self.packed, row = at, first, count, packed, lang.arange(count)
        self.heads: Any = head * packed + row % packed if packed > 1 else head
        self.positions = first + row // packed
        aligned = first + causal_shift(form, at)
        self.aligned = aligned + row // packed
        """The positions among the keys."""
        self.span = aligned, aligned + (count // packed - 1)

    def keys_seen(self, form: AttentionForm) -> Any:
        """How many keys are left by the length and the causal mask."""
        return lang.minimum(self.at.keys.length, self.span[1] + 1) if form.causal else self.at.keys.length


def causal_shift(form: AttentionForm, at: SequencePair) -> Any:
    return at.keys.length - at.queries.length if form.causal is True else 0


def _with_ends(vector: Value) -> tuple[Value, Value, Value]:
    """It, with its least and its greatest element by one reduction."""
    flat = vector.reshape(-1)
    low, high = lang.reduce(
        (flat, flat), 0, lambda a, b: (lang.minimum(a[0], b[0]), lang.maximum(a[1], b[1]))
    )
    return vector, low, high


class ScoreTile:
    """Some queries against `count` keys from `first` on. With `by_key`, the keys are its rows."""

    def __init__(
        self,
        form: AttentionForm,
        given: dict[str, Any],
        queries: Queries,
        first: Any,
        count: int,
        by_key: bool = False,
    ) -> None:
        self.form, self.given, self.queries, self.at = form, given, queries, queries.at
        self.first, self.count, self.by_key = first, count, by_key
        self.shape = (count, queries.count) if by_key else (queries.count, count)
        self.head, self.query = self.of_query(queries.heads), self.of_query(queries.aligned)
        self.key = first + self.of_key(lang.arange(count))

    def of_query(self, vector: Any) -> Any:
        """A vector with an element for each query, ready to broadcast."""
        if not getattr(vector, "shape", ()):
            return vector
        return vector[None, :] if self.by_key else vector[:, None]

    def of_key(self, vector: Value) -> Value:
        return vector[:, None] if self.by_key else vector[None, :]

    def _apply(self, name: str, *operands: Value) -> tuple[Value, list[Read]]:
        function, places = getattr(self.form, name), (self.at.batch, self.head, self.query, self.key)
        arrays = [self.given[each] for each, _, _ in function.arrays]
        return applied(name, function.snapshot, arrays, *operands, *places)

    def scored(self, scores: Value) -> tuple[Value, list[Read]]:
        """After the user's function, with what that read from arrays."""
        if self.form.score is None:
            return scores, []
        changed, reads = self._apply("score", scores)
        return changed.broadcast_to(self.shape), reads

    def biased(self, scores: Value) -> Value:
        return scores + self._added if self.form.adds_bias else scores

    @cached_property
    def _added(self) -> Value:
        return self._bias().to(lang.f32)

    def _bias(self) -> Value:
        bias, queries = self.given["bias"], self.queries
        batch = lang.minimum(self.at.batch, bias.shape[0] - 1)
        own = self.head, self.of_query(queries.positions), self.key
        indices = [0 if isinstance(size, int) else at for size, at in zip(bias.shape[1:], own, strict=True)]
        if not self.form.loads_bias or queries.packed > 1:
            return bias.gather((batch, *indices))  # type: ignore[no-any-return]
        tile = bias.load((batch, indices[0], queries.first, self.first), (queries.count, self.count))
        return tile.T if self.by_key else tile  # type: ignore[no-any-return]

    def visible(self, key_end: Index | None = None, query_end: Index | None = None) -> Value:
        """Keys end with their sequence unless `key_end` is earlier. Queries end only at a `query_end`."""
        last = (self.at.keys.length if key_end is None else key_end) - 1
        # A column's number is a constant in its thread, so it is compared with one limit for the row.
        if self.form.causal and self.by_key:
            least = lang.where(self.key <= last, self.key - self.queries.span[0], self.queries.count)
            visible = self.of_query(lang.arange(self.queries.count)) >= least
        else:
            last = lang.minimum(self.query, last) if self.form.causal else last
            visible = self.of_key(lang.arange(self.count)) <= last - self.first
        if query_end is not None:
            visible = visible & self.of_query(self.queries.positions < query_end)
        if self.form.mask is not None:
            visible = visible & self._apply("mask")[0]
        if "bias" in self.given:
            visible = visible & (self._added != -math.inf if self.form.adds_bias else self._bias())
        return visible  # type: ignore[no-any-return]

    def may_see(self) -> Any:
        """Whether the user's mask may hold anywhere, by the range of each vector that it reads."""
        if self.form.mask is None:
            return True
        mask, reads = self._apply("mask")
        tiles = (read.value for read in reads if read.value.dtype in _SIGNED and read.value.shape)
        vectors = (tile for tile in tiles if math.prod(tile.shape) == max(tile.shape))
        return may_hold(mask, list(map(_with_ends, vectors)))

    @lang.function
    def hidden(self, tiles: Sequence[Value], fill: float, is_whole: Any, *ends: Index | None) -> list[Value]:
        """Tiles with `fill` outside `visible(*ends)`. `is_whole` may say at run time that nothing is."""
        tiles = list(tiles)
        if is_whole is None or not is_whole:
            visible = self.visible(*ends)
            tiles = [lang.where(visible, tile, fill) for tile in tiles]
        return tiles

    def kept(self) -> Value:
        """Where dropout leaves the weights."""
        seed = self.given["seed"]
        seed = seed if isinstance(seed, Value) else seed.load([0] * len(seed.shape))
        place = self.at.batch, self.head, self.of_query(self.queries.positions), self.key
        return dropout.kept(seed, self.given["threshold"], *place)
