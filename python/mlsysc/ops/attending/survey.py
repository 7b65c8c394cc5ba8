"""Lists the visible blocks where arrays decide: two small grids that run before the attention itself.

The first evaluates the mask on every block, once for all the batches and heads that share it. The second
packs the blocks that are not hidden into a list for each tile. An entry runs from a block's first visible
position to its last, so padding at either end is never loaded.
"""

from collections.abc import Callable
from typing import Any

from mlsysc import lang
from mlsysc.lang import Array, Value
from mlsysc.ops.attending.blocks import AllBlocks, Visit, share
from mlsysc.ops.attending.forms import AttentionForm
from mlsysc.ops.tiles import HELPER, Index

_FIELD_BITS = 10
"""An entry holds the start and the end within its block, and then whether all of the block is visible."""
_FIELD = 2**_FIELD_BITS - 1
_CHUNK = 128
_SOME_SEEN, _SOME_HIDDEN = 1, 2

Evaluate = Callable[[Value, Value, Value, Value], tuple[Value, Callable[[], Value]]]
"""From a batch, a head, a tile and a block's first position: whether to look, and a maker of the mask."""


def extents_of(form: AttentionForm, given: dict[str, Any], batch: Index, heads: Index) -> tuple[Any, Any]:
    """How many batches and heads have masks of their own."""
    uses = form.mask.uses if form.mask else frozenset()
    own = given["bias"].shape if "bias" in given else (1, 1)
    is_shared_by_heads = "head" not in uses and isinstance(own[1], int)
    return batch if "batch" in uses else own[0], 1 if is_shared_by_heads else heads


def _entry(visible: Value) -> Value:
    """`visible` has a row for each position of the tile, and a column for each of the block."""
    step = visible.shape[1]
    marks = lang.reduce(lang.where(visible, _SOME_SEEN, _SOME_HIDDEN).to(lang.i32), 0, lambda a, b: a | b)
    is_seen, place = marks & _SOME_SEEN > 0, lang.arange(step).to(lang.i32)
    start, end, worst = lang.reduce(
        (lang.where(is_seen, place, step), lang.where(is_seen, place + 1, 0), marks),
        0,
        lambda a, b: (lang.minimum(a[0], b[0]), lang.maximum(a[1], b[1]), a[2] | b[2]),
    )
    entry = start | end << _FIELD_BITS | (worst == _SOME_SEEN).to(lang.i32) << 2 * _FIELD_BITS
    return lang.where(end > 0, entry, 0)  # type: ignore[no-any-return]


@lang.function
def survey(
    extents: tuple[Any, Any, Any], length: Index, step: int, evaluate: Evaluate
) -> tuple[Array, Array]:
    """For each (batch, head, tile): a list of (block, entry), and its length."""
    blocks = lang.cdiv(length, step)
    entries, counts = lang.empty((*extents, blocks), lang.i32), lang.empty(extents, lang.i32)
    lists = lang.empty((*extents, 2, blocks), lang.i32)
    for b, h, tile, block in lang.grid(*extents, blocks, prefer=f"{HELPER},consumers=2"):
        is_open, mask = evaluate(b, h, tile, block * step)
        entry = lang.zeros((), lang.i32)
        if is_open:
            entry = _entry(mask())
        entries[b, h, tile, block] = entry
    for b, h, tile in lang.grid(*extents, prefer=f"{HELPER},consumers=1,stages=1"):
        count = lang.zeros((), lang.i32)
        for first in range(0, blocks, _CHUNK):
            numbers = first + lang.arange(_CHUNK)
            found = entries[b, h, tile, numbers]
            is_kept = (found != 0).to(lang.i32)
            places = count + is_kept.cumsum(0) - 1
            lists.scatter((b, h, tile, 0, places), numbers, found != 0)
            lists.scatter((b, h, tile, 1, places), found, found != 0)
            count += is_kept.sum()
        counts[b, h, tile] = count
    return lists, counts


class ListedBlocks(AllBlocks):
    """Those that `survey` found for one tile, or a part of them. Each starts at a multiple of `aligned`."""

    def __init__(
        self,
        surveyed: tuple[Array, Array],
        place: tuple[Index, Index, Index],
        step: int,
        aligned: int = 1,
        part: Index = 0,
        parts: Index | None = None,
    ) -> None:
        self._lists, counts = surveyed
        self._place = [lang.minimum(at, size - 1) for at, size in zip(place, counts.shape, strict=True)]
        self.low, self.high = share(0, counts.load(self._place).to(lang.index), part, parts)
        self.step, self._aligned = step, aligned

    def take(self, number: Any, cursor: Any) -> tuple[Visit, Any]:
        block, entry = (self._lists.load((*self._place, row, number)).to(lang.index) for row in (0, 1))
        start = (entry & _FIELD) // self._aligned * self._aligned
        first, end = block * self.step + start, block * self.step + (entry >> _FIELD_BITS & _FIELD)
        return Visit(first, end, entry >> 2 * _FIELD_BITS != 0), cursor
