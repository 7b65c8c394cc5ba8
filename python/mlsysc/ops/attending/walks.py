"""How a kernel cuts attention into tiles, and which blocks each tile visits."""

from typing import Any

from mlsysc import lang
from mlsysc.lang import Array, Value
from mlsysc.ops.attending import survey
from mlsysc.ops.attending.blocks import AllBlocks, VisibleBlocks, share
from mlsysc.ops.attending.forms import AttentionForm
from mlsysc.ops.attending.scores import ALIGNED_KEYS, Queries, ScoreTile, causal_shift
from mlsysc.ops.attending.sequences import SequencePair, Sequences
from mlsysc.ops.attending.tracing import applied
from mlsysc.ops.tiles import Index


def _mask_at(form: AttentionForm, batch: Index, head: Any, query: Value, key: Value) -> Value:
    assert form.mask is not None
    return applied("mask", form.mask.snapshot, (), batch, head, query, key)[0]


class QueryWalk:
    """A tile has `rows` queries, of `packed` heads, and visits blocks of `step` keys.

    Make it on the host, where it may run a survey.
    """

    def __init__(
        self,
        form: AttentionForm,
        given: dict[str, Any],
        q: Array,
        rows: int,
        step: int,
        packed: int = 1,
        surveys: bool = True,
    ) -> None:
        """`q` is [batch, heads, length, ...], with each pack of heads counted once."""
        self.form, self.given, self.rows, self.step, self.packed = form, given, rows, step, packed
        self._sequences = Sequences(q, given["keys"], given)
        self.extents = q.shape[0], q.shape[1], self._sequences.tiles(rows // packed)
        self._surveyed = None
        if form.masks_by_arrays and surveys:
            extents = (*survey.extents_of(form, given, *self.extents[:2]), self.extents[2])
            self._surveyed = survey.survey(form, extents, given["keys"], (rows, step), self._look)

    def queries(self, b: Value, h: Value, tile: Value) -> Queries:
        at, first = self._sequences.find(b, tile, self.rows // self.packed)
        return Queries(self.form, at, h, first, self.rows, self.packed)

    def scores(self, queries: Queries, first: Value) -> ScoreTile:
        return ScoreTile(self.form, self.given, queries, first, self.step)

    def _look(self, b: Value, h: Value, tile: Value, first: Value, count: int) -> tuple[Value, ScoreTile]:
        queries = self.queries(b, h, tile)
        return first < queries.keys_seen(self.form), ScoreTile(self.form, self.given, queries, first, count)

    def blocks(self, place: Any, queries: Queries, part: Index = 0, parts: Index | None = None) -> AllBlocks:
        """Those of the tile at `place` in the grid, or a part of them."""
        form, step = self.form, self.step
        if self._surveyed is not None:
            aligned = ALIGNED_KEYS if form.loads_bias else 1
            return survey.ListedBlocks(self._surveyed, place, step, aligned, part, parts)
        low, high = share(0, lang.cdiv(lang.maximum(queries.keys_seen(form), 0), step), part, parts)
        if form.mask is None or form.mask.arrays:
            return AllBlocks(low, high, step)

        def mask(query: Value, key: Value) -> Value:
            head = queries.heads if self.packed == 1 else queries.heads[:, None, None]
            return _mask_at(form, queries.at.batch, head, query, key)

        return VisibleBlocks(low, high, step, mask, queries.span)


class KeyWalk:
    """A tile has `rows` keys, and visits blocks of `step` queries of one head at a time."""

    def __init__(self, form: AttentionForm, given: dict[str, Any], q: Array, rows: int, step: int) -> None:
        self.form, self.given, self.rows, self.step = form, given, rows, step
        self._sequences = Sequences(q, given["keys"], given)
        self.tiles, self._surveyed = self._sequences.tiles(rows, by_key=True), None
        if form.masks_by_arrays:
            extents = (*survey.extents_of(form, given, *q.shape[:2]), self.tiles)
            self._surveyed = survey.survey(form, extents, q.shape[2], (rows, step), self._look)

    def keys(self, b: Value, tile: Value) -> tuple[SequencePair, Value]:
        return self._sequences.find(b, tile, self.rows, by_key=True)

    def scores(self, at: SequencePair, first_key: Value, head: Index, first: Value) -> ScoreTile:
        queries = Queries(self.form, at, head, first, self.step)
        return ScoreTile(self.form, self.given, queries, first_key, self.rows, by_key=True)

    def _first_query(self, at: SequencePair, first_key: Value) -> Any:
        return lang.maximum(first_key - causal_shift(self.form, at), 0) if self.form.causal else 0

    def _look(self, b: Value, h: Value, tile: Value, first: Value, count: int) -> tuple[Value, ScoreTile]:
        at, first_key = self.keys(b, tile)
        queries = Queries(self.form, at, h, first, count)
        is_open = (first < at.queries.length) & (first + count > self._first_query(at, first_key))
        return is_open, ScoreTile(self.form, self.given, queries, first_key, self.rows, by_key=True)

    def blocks(self, place: Any, at: SequencePair, first_key: Value) -> AllBlocks:
        """`place` is a batch, a head of the queries and a tile."""
        if self._surveyed is not None:
            return survey.ListedBlocks(self._surveyed, place, self.step)
        low, high = self._first_query(at, first_key) // self.step, lang.cdiv(at.queries.length, self.step)
        if self.form.mask is None:
            return AllBlocks(low, high, self.step)

        def mask(key: Value, position: Value) -> Value:
            return _mask_at(self.form, at.batch, place[1], position + causal_shift(self.form, at), key)

        return VisibleBlocks(low, high, self.step, mask, (first_key, first_key + (self.rows - 1)))
