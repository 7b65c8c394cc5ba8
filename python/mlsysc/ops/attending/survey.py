"""Lists the visible blocks where arrays decide: two small grids that run before the attention itself.

The first evaluates the mask, once for all the batches and heads that share it, on every block that the range
of its arithmetic does not rule out. The second packs what is not hidden into a list for each tile. An entry
runs from the first visible position to the last, so padding at either end is never loaded. It stands for one
block, or for a span of several where a list would otherwise have more than `MOST_ENTRIES`. That keeps the
lists linear in the length.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from mlsysc import lang
from mlsysc.lang import Array, Value
from mlsysc.ops.attending.blocks import AllBlocks, Visit, share
from mlsysc.ops.attending.forms import AttentionForm
from mlsysc.ops.attending.scores import ScoreTile
from mlsysc.ops.tiles import HELPER, Index
from mlsysc.passes.analysis.limits import MAX_EXTENT

MOST_ENTRIES = 256
_CHUNK = 128
_GROUP = 4
"""The entries that one quick look can rule out."""
_SOME_SEEN, _SOME_HIDDEN = 1, 2
_NOWHERE = 2**31 - 1
_AT_ONCE, _IN_THREADS = 32, 512
"""So many positions of a block are folded to so many marks, which each thread can do in few registers."""
_SCHEDULE = f"{HELPER},consumers=1,stages=1"

Look = Callable[..., tuple[Value, ScoreTile]]
"""From a batch, a head, a tile, a first position and a count: whether any are in reach, and their scores."""


class Survey(NamedTuple):
    lists: Array
    """For each (batch, head, tile): a row of starts and one of ends. An end is negated if all is visible."""
    counts: Array
    span: Index
    """The blocks for which an entry stands."""


def extents_of(form: AttentionForm, given: dict[str, Any], batch: Index, heads: Index) -> tuple[Any, Any]:
    """How many batches and heads have masks of their own."""
    uses = form.mask.uses if form.mask else frozenset()
    own = given["bias"].shape if "bias" in given else (1, 1)
    is_shared_by_heads = "head" not in uses and isinstance(own[1], int)
    return batch if "batch" in uses else own[0], 1 if is_shared_by_heads else heads


def _bounds(visible: Value, first: Value, apart: int) -> tuple[Value, ...]:
    """The start, the end and the marks of each column of `visible`, for every `apart`th row."""
    rows, count = visible.shape
    marks = lang.where(visible, _SOME_SEEN, _SOME_HIDDEN).to(lang.i32).reshape(rows // apart, apart, count)
    marks = lang.reduce(marks, 0, lambda a, b: a | b)
    is_seen, place = marks & _SOME_SEEN > 0, (first + lang.arange(count)[None, :]).to(lang.i32)
    return lang.where(is_seen, place, _NOWHERE), lang.where(is_seen, place + 1, 0), marks


def _joined(a: Any, b: Any) -> tuple[Value, ...]:
    return lang.minimum(a[0], b[0]), lang.maximum(a[1], b[1]), a[2] | b[2]


@lang.function
def _may_see(look: Look, place: tuple[Value, ...], first: Value, count: int, span: Value) -> Value:
    """A quick look at `span` times `count` positions, which errs only towards visible."""
    may_see = lang.full((), False, lang.i1)
    for turn in range(span):
        is_open, scores = look(*place, first + turn * count, count)
        if is_open:
            may_see |= scores.may_see()
    return may_see


@lang.function
def _entry(look: Look, place: tuple[Value, ...], first: Value, rows: int, count: int, turns: Value) -> Any:
    """The start, the end and the marks of `turns` times `count` positions."""
    apart, (b, h, tile) = math.gcd(rows, _IN_THREADS // count), place
    found = tuple(lang.full((apart, count), each, lang.i32) for each in (_NOWHERE, 0, 0))
    for turn in range(turns):
        is_open, scores = look(b, h, tile, first + turn * count, count)
        if is_open:
            visible = scores.visible(query_end=scores.at.queries.length).broadcast_to(scores.shape)
            found = _joined(found, _bounds(visible, first + turn * count, apart))
        else:
            found = *found[:2], found[2] | _SOME_HIDDEN
    return tuple(lang.reduce(tuple(each.reshape(-1) for each in found), 0, _joined))


@lang.function
def survey(
    form: AttentionForm, extents: tuple[Any, Any, Any], length: Index, shape: tuple[int, int], look: Look
) -> Survey:
    """`shape` is the rows of a tile and the positions of a block."""
    (rows, step), group = shape, 1 if form.mask is None else _GROUP
    span, count = lang.maximum(lang.cdiv(length, step * MOST_ENTRIES), 1), math.gcd(step, _AT_ONCE)
    spans = lang.cdiv(length, step * span)
    entries, lists = (lang.empty((*extents, 2, spans), lang.i32) for _ in range(2))
    counts = lang.empty(extents, lang.i32)
    for b, h, tile, g in lang.grid(*extents, lang.cdiv(spans, group), prefer=_SCHEDULE):
        may_see = group == 1 or _may_see(look, (b, h, tile), g * group * span * step, group * step, span)
        for number in range(g * group, lang.minimum(g * group + group, spans)):
            found = tuple(lang.full((), each, lang.i32) for each in (_NOWHERE, 0, 0))
            if may_see:
                found = _entry(look, (b, h, tile), number * span * step, rows, count, span * (step // count))
            entries[b, h, tile, 0, number] = found[0]
            entries[b, h, tile, 1, number] = lang.where(found[2] == _SOME_SEEN, -found[1], found[1])
    for b, h, tile in lang.grid(*extents, prefer=_SCHEDULE):
        kept = lang.zeros((), lang.i32)
        for first in range(0, spans, _CHUNK):
            starts, ends = (entries[b, h, tile, row, first + lang.arange(_CHUNK)] for row in (0, 1))
            is_kept = (ends != 0).to(lang.i32)
            places = kept + is_kept.cumsum(0) - 1
            lists.scatter((b, h, tile, 0, places), starts, ends != 0)
            lists.scatter((b, h, tile, 1, places), ends, ends != 0)
            kept += is_kept.sum()
        counts[b, h, tile] = kept
    return Survey(lists, counts, span)


class ListedBlocks(AllBlocks):
    """Those that `survey` found for one tile, or a part of them. Each starts at a multiple of `aligned`."""

    def __init__(
        self,
        surveyed: Survey,
        place: tuple[Index, Index, Index],
        step: int,
        aligned: int = 1,
        part: Index = 0,
        parts: Index | None = None,
    ) -> None:
        self._lists, counts, self._span = surveyed
        self._place = [lang.minimum(at, size - 1) for at, size in zip(place, counts.shape, strict=True)]
        self.low, self.high = share(0, counts.load(self._place).to(lang.index) * self._span, part, parts)
        self.step, self._aligned = step, aligned

    def take(self, number: Any, cursor: Any) -> tuple[Visit, Any]:
        """A span whose start is hidden has blocks past its end, where nothing is visible."""
        start, end = (
            self._lists.load((*self._place, row, number // self._span)).to(lang.index) for row in (0, 1)
        )
        first = start // self._aligned * self._aligned + number % self._span * self.step
        first = lang.minimum(lang.maximum(first, 0), MAX_EXTENT)  # A mask then reads its arrays as windows.
        return Visit(first, abs(end), end < 0, start if self._aligned > 1 else None), cursor
