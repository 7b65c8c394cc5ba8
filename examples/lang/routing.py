"""Routes each token to its best experts, and counts the tokens of each expert."""

import math

from mlsysc import lang
from mlsysc.lang import array, f32, i32


@lang.kernel
def routing(scores: array(f32, "tokens", "experts"), *, k=8, rows=16, width=256):
    tokens, experts = scores.shape
    lang.require(k <= experts <= width, f"there must be {k} to {width} experts")
    weights, chosen = lang.empty((tokens, k), f32), lang.empty((tokens, k), i32)
    counts = lang.empty(experts, i32, clear=True)
    for i in lang.grid(lang.cdiv(tokens, rows)):
        best, places = lang.topk(scores.load((i * rows, 0), (rows, width), fill=-math.inf), k)
        powers = lang.exp(best - best[:, :1])
        weights.store((i * rows, 0), powers / powers.sum(1, keepdims=True))
        chosen.store((i * rows, 0), places)
        counts.atomic("add", places, 1, mask=i * rows + lang.arange(rows)[:, None] < tokens)
    return weights, chosen, counts
