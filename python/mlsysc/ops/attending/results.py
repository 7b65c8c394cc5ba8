"""Stores attention's results. Where work items share a query's keys, a second grid merges their parts."""

import math
from typing import Any

from mlsysc import lang
from mlsysc.lang import Array, Value
from mlsysc.ops.attending import softmax_state as softmax
from mlsysc.ops.attending.sequences import by_head
from mlsysc.ops.heads import padded
from mlsysc.ops.tiles import HELPER, Index, require_filled

MOST_SPLITS = 32
_MERGED_COLUMNS = 128


def count_splits(wanted_items: int, items: Index, keys: Index, least_keys: int) -> Any:
    """Enough to fill the card, as long as each has `least_keys`."""
    useful = lang.minimum(lang.cdiv(keys, least_keys), MOST_SPLITS)
    return lang.maximum(lang.minimum(wanted_items // lang.maximum(items, 1), useful), 1)


def with_sinks(values: Value, sums: Value, sinks: Array, heads: Value, split: Index) -> tuple[Value, Value]:
    """The first split has one more score for each row, whose value is zero. `sums` are logarithms."""
    sink = lang.where(split == 0, sinks[heads].to(lang.f32), -math.inf)
    peak = lang.maximum(lang.maximum(sums, sink), softmax.NO_PEAK)
    own, other = lang.exp(sums - peak), lang.exp(sink - peak)
    return values * lang.where(own == 0, 0.0, own / (own + other))[:, None], peak + lang.log(own + other)


class Results:
    """`out` has four axes, and `lse` its first three. `splits` is None in a kernel that never splits.

    `with_excess` keeps `softmax.excess` beside each part's log-sums.
    """

    def __init__(
        self,
        out: Array,
        lse: Array | None,
        splits: Any,
        heads_last: bool,
        packed: int | None,
        with_excess: bool = False,
    ) -> None:
        self._out, self._lse, self._splits = out, lse, splits
        self._whole = by_head(out, heads_last, packed), lse and by_head(lse, heads_last)
        if splits is not None:
            entries = lang.maximum(lang.where(splits > 1, splits * out.shape[0], 0), 1)
            self._values = lang.empty((entries, *out.shape[1:]), lang.f32)
            require_filled(self._values)
            self._sums = lang.empty(self._values.shape[:-1], lang.f32)
            self._excess = lang.empty(self._sums.shape, lang.f32) if with_excess else None
            self._excess_by_head = self._excess and by_head(self._excess, heads_last)
            self._parts = by_head(self._values, heads_last, packed), by_head(self._sums, heads_last)

    @lang.function
    def store(
        self,
        split: Index,
        corner: Any,
        values: Value,
        bounds: Any,
        rows: Any,
        sums: Value,
        excess: Value | None = None,
    ) -> None:
        """`rows` has the head and the position of each row, and whether that exists."""

        def store_to(out: Array, lse: Array | None, entry: Index) -> None:
            out.store((entry, *corner[1:]), values, bounds)
            if lse is not None:
                lse.scatter((entry, *rows[:2]), sums, rows[2])

        if self._splits is None or self._splits == 1:
            store_to(*self._whole, corner[0])
        else:
            entry = corner[0] * self._splits + split
            store_to(*self._parts, entry)
            if self._excess_by_head is not None:
                self._excess_by_head.scatter((entry, *rows[:2]), excess, rows[2])

    @lang.function
    def merge(self) -> None:
        if self._splits is None:
            return
        (batch, outer, inner, width), splits = self._out.shape, self._splits
        values, columns = self._values.transpose(1, 2, 0, 3), min(padded(width), _MERGED_COLUMNS)
        extents = lang.where(splits > 1, batch, 0), outer, inner, lang.cdiv(width, columns)
        for b, i, j, part in lang.grid(*extents, prefer=f"{HELPER},consumers=1"):
            split, corner = lang.arange(MOST_SPLITS), (i, j, b * splits, part * columns)
            place = b * splits + split, i, j
            sums = self._sums.gather(place, split < splits, fill=-math.inf)
            peak = lang.maximum(sums.max(), softmax.NO_PEAK)
            shares = lang.exp(sums - peak)
            if self._excess is not None:
                shares *= lang.exp(self._excess.gather(place, split < splits))
            parts = values.load(corner, (MOST_SPLITS, columns), (None, None, (b + 1) * splits, None))
            total = (parts * shares[:, None]).sum(0)
            weight = shares.sum()
            self._out.store((b, i, j, part * columns), total * lang.where(weight == 0, 0.0, 1 / weight))
            if self._lse is not None:
                self._lse.scatter((b, i, j), peak + lang.log(weight), part == 0)
