"""softmax(scale * Q K^T) V by an online softmax, which never stores the scores."""

import math

from mlsysc import lang
from mlsysc.lang import array, f16, f32

QUERIES = array(f16, "batch", "heads", "queries", 128)
KEYS = array(f16, "batch", "heads", "keys", 128)


@lang.kernel
def attention(q: QUERIES, k: KEYS, v: KEYS, scale: f32, *, causal=False, score=None, rows=128, step=128):
    """`score(s, query, key)` may change the scaled scores. A causal mask is aligned at the bottom right."""
    batch, heads, queries, width = q.shape
    keys = k.shape[2]
    out = lang.empty(q.shape, q.dtype)
    for b, h, i in lang.grid(batch, heads, lang.cdiv(queries, rows)):
        first = i * rows
        query = first + lang.arange(rows)[:, None]
        q_tile = q.load((b, h, first, 0), (rows, width))
        peak = lang.full(rows, -math.inf)
        weight = lang.zeros(rows)
        total = lang.zeros((rows, width))
        stop = lang.minimum(keys, first + rows + keys - queries) if causal else keys
        for at in range(0, stop, step):
            key = at + lang.arange(step)[None, :]
            s = q_tile @ k.load((b, h, at, 0), (step, width)).T * scale
            if score is not None:
                s = score(s, query, key)
            visible = key <= query + (keys - queries) if causal else key < keys
            s = lang.where(visible, s * math.log2(math.e), -math.inf)

            new_peak = lang.maximum(peak, s.max(1, skip_nan=True), skip_nan=True)
            shift = lang.where(new_peak == -math.inf, 0.0, new_peak)  # A row may have seen no key yet.
            p = lang.exp2(s - shift[:, None])
            decay = lang.exp2(peak - shift)
            peak, weight = new_peak, weight * decay + p.sum(1)
            total = total * decay[:, None] + p.to(v.dtype) @ v.load((b, h, at, 0), (step, width))
        out.store((b, h, first, 0), total * lang.where(weight == 0, 0.0, 1 / weight)[:, None])
    return out
