"""Decoding from a paged cache as a tile program. Work items share a sequence's keys."""

import itertools
import math
from typing import Any

from mlsysc import lang
from mlsysc.lang import Array, Value
from mlsysc.ops.attending import softmax_state as softmax
from mlsysc.ops.attending.blocks import share
from mlsysc.ops.attending.forms import AttentionTiling
from mlsysc.ops.attending.forward import scale_at
from mlsysc.ops.attending.paged_forms import PagedForm
from mlsysc.ops.attending.results import Results, count_splits, with_sinks
from mlsysc.ops.attending.sequences import by_head
from mlsysc.ops.heads import padded
from mlsysc.ops.tiles import Index, require_filled, times
from mlsysc.ops.variants import by_name

LEAST_KEYS = 256
"""Fewer keys than this are not worth a work item of their own."""


class Pages:
    """The cache, read in blocks of `step` keys. That divides the page size."""

    def __init__(self, form: PagedForm, given: dict[str, Any], step: int, columns: int) -> None:
        self.form, self.table, self.step, self.columns = form, given["block_table"], step, columns
        width, self.dtype = given["q"].shape[-1], given["q"].dtype
        if form.is_latent:
            self.caches = [given["cache"]] * 2
        else:
            self.caches = [by_head(given[name], heads_last=True) for name in ("k_cache", "v_cache")]
        # A latent key is its value and then a rotary part. Each is a factor of its own.
        cuts = [0, form.value_width, width] if form.is_latent else [0, width]
        self.parts = [(first, padded(end - first)) for first, end in itertools.pairwise(cuts) if end > first]

    def load(
        self, b: Value, head: Value, number: Any, column: Index, end: Index | None
    ) -> tuple[list[Value], Value]:
        """The parts of a block's keys, and its values from `column` on. Keys from `end` on are zeros."""
        step, page_size = self.step, self.form.page_size
        page, row = self.table[b, number * step // page_size].to(lang.index), number * step % page_size
        corner = (page, row) if self.form.is_latent else (page, head, row)
        bounds = None if end is None else (*[None] * (len(corner) - 1), row + end - number * step, None)

        def tile(cache: Array, first: Index, width: int) -> Value:
            return cache.load((*corner, first), (step, width), bounds)

        keys = [_multipliable(tile(self.caches[0], *part)) for part in self.parts]
        if self.form.is_latent and self.columns == self.form.value_width:
            return keys, keys[0]
        return keys, _multipliable(tile(self.caches[1], column, self.columns))


def _multipliable(tile: Value) -> Value:
    """One instruction widens two fp8 to f16, where bf16 takes four."""
    return tile.to(lang.f16) if tile.dtype.bits == 8 else tile


def _in_f16(q: Value) -> tuple[Value, Value]:
    """Queries in bf16 as f16, and a factor for each row: a power of two that brings it within f16's range."""
    exponents = lang.clip(abs(q.to(lang.f32)).max(1).bitcast(lang.i32) >> 23, 15, 254)
    factors, inverses = ((each << 23).bitcast(lang.f32) for each in (exponents - 14, 268 - exponents))
    return (q * inverses[:, None]).to(lang.f16), factors[:, None]


def _attend(
    state: softmax.State, q: list[Value], keys: list[Value], values: Value, scale: Value, visible: Any
) -> softmax.State:
    scores = q[0] @ keys[0].T
    for part, key in zip(q[1:], keys[1:], strict=True):
        scores += part @ key.T
    scores = scores * scale if visible is None else lang.where(visible, scores * scale, -math.inf)
    weights, (peak, weight, total) = softmax.weigh(state, scores, softmax.LOG2_E, lazy=True)
    return peak, weight, total + weights.to(values.dtype) @ values


@lang.kernel
def paged_attention(*arguments: Any, form: PagedForm, tiling: AttentionTiling, columns: int) -> Any:
    given, rows, step, packed = by_name(form.arguments, arguments), tiling.rows, tiling.step, tiling.packed
    pages, window = Pages(form, given, step, columns), given.get("window")
    require_filled(given["q"], *pages.caches)
    out = lang.empty((*given["q"].shape[:-1], form.value_width), pages.dtype)
    lse = lang.empty(out.shape[:-1], lang.f32) if form.with_lse else None
    has_tokens, is_fp8 = len(out.shape) > 3, pages.caches[0].dtype.bits == 8

    def by_token(x: Any) -> Any:
        return x if has_tokens or x is None else x.reshape(x.shape[0], 1, *x.shape[1:])

    q = by_head(by_token(given["q"]), True, form.group)
    (batch, kv_heads, tokens), positions = q.shape[:3], rows // packed
    tiles = lang.cdiv(tokens, positions), lang.cdiv(form.group, packed), lang.cdiv(form.value_width, columns)
    capacity = pages.table.shape[1] * form.page_size
    useful = capacity if window is None else lang.minimum(capacity, window)
    splits = count_splits(tiling.items, batch * kv_heads * math.prod(tiles), useful, LEAST_KEYS)
    splits = splits if window is None else lang.maximum(splits, 2)  # One for each edge.
    results = Results(by_token(out), by_token(lse), splits, True, form.group)

    for b, split, h, i in lang.grid(batch, splits, kv_heads, math.prod(tiles), prefer=str(tiling.schedule)):
        first_token = i // (tiles[1] * tiles[2]) * positions
        member, column = i // tiles[2] % tiles[1] * packed, i % tiles[2] * columns
        token, members = first_token + lang.arange(rows) // packed, member + lang.arange(rows) % packed
        length = lang.minimum(lang.maximum(given["seq_lens"][b], 0), capacity).to(lang.index)
        own = (length - tokens + token)[:, None]
        start = 0 if window is None else lang.maximum(length - tokens + first_token - window + 1, 0)
        scale = times(given["scale"], scale_at(given, "k_scale", b, h))
        q_parts = [
            q.load((b, h, first_token, member, at), (positions, packed, n)).reshape(rows, n)
            for at, n in pages.parts
        ]
        if is_fp8 and pages.dtype != lang.f16:
            q_parts[0], factors = _in_f16(q_parts[0])
            scale = scale * factors

        def visible(number: Any, own: Value = own, length: Value = length) -> Value:
            key, first = lang.arange(step)[None, :], number * step
            seen = (
                key <= (lang.minimum(own, length - 1) if form.causal and has_tokens else length - 1) - first
            )
            return seen if window is None else seen & (key > own - window - first)  # type: ignore[no-any-return]

        # The rest of the last page may hold anything, even NaN, so it is not read. A latent block is too
        # large to have a second buffer for that, and fp8 would be loaded byte by byte outside the loop.
        # Other blocks at an edge are left out of it.
        keeps_edge = form.is_latent or (is_fp8 and window is None)
        whole = lang.cdiv(length, step) if keeps_edge else length // step
        low, high = share(0 if window is None else start // step + 1, whole, split, splits)
        state, is_masked = softmax.start(rows, columns), keeps_edge or has_tokens
        for number in range(low, high):
            keys, values = pages.load(b, h, number, column, length if keeps_edge else None)
            state = _attend(state, q_parts, keys, values, scale, visible(number) if is_masked else None)
        if not keeps_edge:
            edge, has_edge = whole, (split == splits - 1) & (whole * step < length)
            if window is not None:
                edge = lang.where(split == 0, start // step, whole)
                has_edge |= (split == 0) & (start // step < whole)
            if has_edge:
                keys, values = pages.load(b, h, edge, column, length)
                if window is not None:
                    values = lang.where((edge * step + lang.arange(step) >= start)[:, None], values, 0)
                state = _attend(state, q_parts, keys, values, scale, visible(edge))

        heads, sums = h * form.group + members, softmax.log_sum(state, softmax.LOG2_E)
        values = times(softmax.average(state), scale_at(given, "v_scale", b, h))
        if "sinks" in given:
            values, sums = with_sinks(values, sums, given["sinks"], heads, split)
        places = heads, token, (members < form.group) & (column == 0)
        corner = b, h, first_token, member, column
        results.store(split, corner, values.reshape(positions, packed, columns), None, places, sums)
    results.merge()
    return (out, lse) if form.with_lse else out
