"""Decoding from a paged cache as a tile program: CTAs share the keys, and a second grid merges. Internal."""

import math
from typing import Any

from mlsysc import lang
from mlsysc.lang import Array, Value
from mlsysc.ops import softmax_state as softmax

MMA_ROWS = 16
MOST_SPLITS = 32
LEAST_KEYS = 256
"""Fewer keys than this are not worth a work item of their own."""


@lang.kernel
def paged_attention(
    q: Array,
    k_cache: Array,
    v_cache: Array,
    table: Array,
    lengths: Array,
    scale: Value,
    *,
    group: int,
    step: int,
    items: int,
    schedule: str,
) -> Any:
    """About `items` work items share the keys. `step` divides the page size."""
    (batch, heads, width), (_, page_size, kv_heads, _) = q.shape, k_cache.shape
    lang.require(heads == kv_heads * group, f"q needs {group} heads for each head of the cache")
    softmax.require_filled(q, k_cache, v_cache)
    rows, capacity = -(-group // MMA_ROWS) * MMA_ROWS, table.shape[1] * page_size
    useful = lang.minimum(lang.cdiv(capacity, LEAST_KEYS), MOST_SPLITS)
    splits = lang.maximum(lang.minimum(items // lang.maximum(batch * kv_heads, 1), useful), 1)
    out = lang.empty(q.shape, q.dtype)
    parts = lang.empty((batch, kv_heads, splits, group, width), lang.f32)
    log_sums = lang.empty((batch, kv_heads, splits, group), lang.f32)
    keys, values = (cache.transpose(0, 2, 1, 3) for cache in (k_cache, v_cache))
    grouped, merged = (x.reshape(batch, kv_heads, group, width) for x in (q, out))

    for b, split, h in lang.grid(batch, splits, kv_heads, schedule=schedule):
        length = lang.minimum(lang.maximum(lengths[b].to(lang.index), 0), capacity)
        whole = length // step
        first = lang.cdiv(whole, splits) * split
        q_tile = grouped.load((b, h, 0, 0), (rows, width))
        state = softmax.start(rows, width)
        for number in range(first, lang.minimum(first + lang.cdiv(whole, splits), whole)):
            corner = (table[b, number * step // page_size].to(lang.index), h, number * step % page_size, 0)
            scores = q_tile @ keys.load(corner, (step, width)).T * scale
            weights, (peak, weight, total) = softmax.weigh(state, scores, softmax.LOG2_E)
            state = peak, weight, total + weights.to(q.dtype) @ values.load(corner, (step, width))
        if (split == splits - 1) & (whole * step < length):
            # The rest of the last page may hold anything, even NaN, so it is not read.
            corner = (table[b, whole * step // page_size].to(lang.index), h, whole * step % page_size, 0)
            bounds = (None, None, corner[2] + length % step, None)
            scores = q_tile @ keys.load(corner, (step, width), bounds).T * scale
            scores = lang.where(lang.arange(step)[None, :] < length % step, scores, -math.inf)
            weights, (peak, weight, total) = softmax.weigh(state, scores, softmax.LOG2_E)
            state = peak, weight, total + weights.to(q.dtype) @ values.load(corner, (step, width), bounds)
        parts.store((b, h, split, 0, 0), softmax.average(state))
        log_sums.store((b, h, split, 0), softmax.log_sum(state, softmax.LOG2_E))

    by_member = parts.transpose(0, 1, 3, 2, 4)
    for b, h, member in lang.grid(batch, kv_heads, group, schedule="consumers=1"):
        sums = log_sums.gather((b, h, lang.arange(MOST_SPLITS), member), fill=-math.inf)
        shares = lang.exp(sums - lang.maximum(sums.max(), softmax.NO_PEAK))
        total = (by_member.load((b, h, member, 0, 0), (MOST_SPLITS, width)) * shares[:, None]).sum(0)
        merged.store((b, h, member, 0), total * lang.where(shares.sum() == 0, 0.0, 1 / shares.sum()))
    return out
