"""Twelve layers of language, vision and retrieval models, written the natural way."""

import math

from mlsysc import lang
from mlsysc.lang import array, bf16, f8e4m3, f32, i8, i32

LOG2_E = math.log2(math.e)
FP8_MAX = 448.0
LEFT, RIGHT = array(bf16, "M", "K"), array(bf16, "N", "K")
NARROW = array(bf16, "heads", "length", 64)
PER_QUERY = array(f32, "heads", "length")
WIDE = array(bf16, "heads", "length", 128)


@lang.kernel
def block_scaled_gemm(
    a: array(f8e4m3, "M", "K"),
    b: array(f8e4m3, "N", "K"),
    a_scales: array(f32, "M", None),
    b_scales: array(f32, None, None),
    *,
    side=128,
):
    """A B^T, with a scale for each 128 values of a row of A, and for each square of B."""
    (m, k), n = a.shape, b.shape[0]
    out = lang.empty((m, n), bf16)
    for i, j in lang.grid(lang.cdiv(m, side), lang.cdiv(n, side)):
        total, row = lang.zeros((side, side)), i * side + lang.arange(side)
        for at in range(0, k, side):
            product = a.load((i * side, at), (side, side)) @ b.load((j * side, at), (side, side)).T
            total += product * (a_scales[row, at // side] * b_scales[j, at // side])[:, None]
        out.store((i * side, j * side), total)
    return out


@lang.kernel
def integer_gemm(
    a: array(i8, "M", "K"), b: array(i8, "K", "N"), a_scales: array(f32, "M"), b_scales: array(f32, "N")
):
    """A B in 8-bit integers, scaled by row and by column."""
    (m, k), n, side = a.shape, b.shape[1], 128
    out = lang.empty((m, n), bf16)
    for i, j in lang.grid(lang.cdiv(m, side), lang.cdiv(n, side)):
        total = lang.zeros((side, side), i32)
        for at in range(0, k, side):
            total += a.load((i * side, at), (side, side)) @ b.load((at, j * side), (side, side))
        scales = a_scales.load(i * side, side)[:, None] * b_scales.load(j * side, side)[None, :]
        out.store((i * side, j * side), total.to(f32) * scales)
    return out


@lang.kernel
def small_mlp(x: array(bf16, "M", 128), up: array(bf16, 128, "H"), down: array(bf16, "H", 128), *, step=64):
    """silu(x U) D, whose hidden values never reach memory."""
    out = lang.empty(x.shape, bf16)
    for i in lang.grid(lang.cdiv(x.shape[0], 128)):
        x_tile, total = x.load((i * 128, 0), (128, 128)), lang.zeros((128, 128))
        for at in range(0, up.shape[1], step):
            hidden = x_tile @ up.load((0, at), (128, step))
            total += (hidden * lang.sigmoid(hidden)).to(bf16) @ down.load((at, 0), (step, 128))
        out.store((i * 128, 0), total)
    return out


@lang.kernel
def linear_logsumexp(x: LEFT, w: RIGHT, *, side=128, depth=64):
    """The log-sum-exp of each row of x W^T: a product's loop inside a loop over the vocabulary."""
    (m, k), n = x.shape, w.shape[0]
    out = lang.empty(m, f32)
    for i in lang.grid(lang.cdiv(m, side)):
        peak, weight = lang.full(side, -math.inf), lang.zeros(side)
        for column in range(0, n, side):
            s = lang.zeros((side, side))
            for at in range(0, k, depth):
                s += x.load((i * side, at), (side, depth)) @ w.load((column, at), (side, depth)).T
            s = lang.where(column + lang.arange(side)[None, :] < n, s, -math.inf)
            new_peak = lang.maximum(peak, s.max(1))
            weight = weight * lang.exp(peak - new_peak) + lang.exp(s - new_peak[:, None]).sum(1)
            peak = new_peak
        out.store(i * side, peak + lang.log(weight))
    return out


@lang.kernel
def nearest(x: array(bf16, "M", 64), centres: array(bf16, "N", 64), *, rows=128, step=64):
    """The squared distance from each point to its nearest centre."""
    out = lang.empty(x.shape[0], f32)
    for i in lang.grid(lang.cdiv(x.shape[0], rows)):
        points, best = x.load((i * rows, 0), (rows, 64)), lang.full(rows, math.inf)
        for at in range(0, centres.shape[0], step):
            c = centres.load((at, 0), (step, 64))
            lengths = (c.to(f32) * c.to(f32)).sum(1)
            best = lang.minimum(best, (lengths[None, :] - 2 * (points @ c.T)).min(1))
        out.store(i * rows, best + (points.to(f32) * points.to(f32)).sum(1))
    return out


@lang.kernel
def sparse_attention(q: NARROW, k: NARROW, v: NARROW, blocks: array(i32, None, None), scale: f32, *, side=64):
    """Each block of queries attends to the blocks of keys that its row of `blocks` lists."""
    out = lang.empty(q.shape, bf16)
    for h, i in lang.grid(q.shape[0], blocks.shape[0]):
        q_tile = q.load((h, i * side, 0), (side, 64))
        peak, weight, total = lang.full(side, -math.inf), lang.zeros(side), lang.zeros((side, 64))
        for number in range(blocks.shape[1]):
            at = blocks[i, number] * side
            s = q_tile @ k.load((h, at, 0), (side, 64)).T * (scale * LOG2_E)
            new_peak = lang.maximum(peak, s.max(1))
            p, decay = lang.exp2(s - new_peak[:, None]), lang.exp2(peak - new_peak)
            peak, weight = new_peak, weight * decay + p.sum(1)
            total = total * decay[:, None] + p.to(bf16) @ v.load((h, at, 0), (side, 64))
        out.store((h, i * side, 0), total / weight[:, None])
    return out


@lang.kernel
def sigmoid_backward(q: NARROW, k: NARROW, v: NARROW, d_out: NARROW, *, rows=128, step=64):
    """The gradients of sigmoid(Q K^T / 8) V in one pass, which adds to dQ atomically."""
    heads, length, width = q.shape
    dq, dk, dv = lang.empty(q.shape, f32, clear=True), lang.empty(q.shape, bf16), lang.empty(q.shape, bf16)
    for h, j in lang.grid(heads, lang.cdiv(length, rows)):
        own = (h, j * rows, 0)
        k_tile, v_tile = k.load(own, (rows, width)), v.load(own, (rows, width))
        dk_tile, dv_tile = lang.zeros((rows, width)), lang.zeros((rows, width))
        for at in range(0, length, step):
            q_step, d_step = q.load((h, at, 0), (step, width)), d_out.load((h, at, 0), (step, width))
            p = lang.sigmoid(k_tile @ q_step.T * 0.125)
            dv_tile += p.to(bf16) @ d_step
            ds = (v_tile @ d_step.T * p * (1 - p) * 0.125).to(bf16)
            dk_tile += ds @ q_step
            query, across = at + lang.arange(step)[:, None], lang.arange(width)[None, :]
            dq.atomic("add", (h, query, across), ds.T @ k_tile)
        dk.store(own, dk_tile)
        dv.store(own, dv_tile)
    return dq, dk, dv


@lang.kernel
def chunk_scan(
    c: WIDE,
    b: WIDE,
    x: NARROW,
    states: array(bf16, "heads", "chunks", 128, 64),
    decays: PER_QUERY,
    *,
    chunk=256,
    side=64,
):
    """A state-space model's results, from the state at the start of each chunk. Its loops are short."""
    heads, length, width = x.shape
    out = lang.empty(x.shape, bf16)
    for h, i in lang.grid(heads, length // side):
        first, place = i * side, lang.arange(side)
        c_tile, own = c.load((h, first, 0), (side, 128)), decays.load((h, first), side)
        total = c_tile @ states.load((h, first // chunk, 0, 0), (128, width)) * lang.exp(own)[:, None]
        for at in range(first // chunk * chunk, first + side, side):
            s = c_tile @ b.load((h, at, 0), (side, 128)).T
            s *= lang.exp(own[:, None] - decays.load((h, at), side)[None, :])
            s = lang.where(first + place[:, None] >= at + place[None, :], s, 0.0)
            total += s.to(bf16) @ x.load((h, at, 0), (side, width))
        out.store((h, first, 0), total)
    return out


@lang.kernel
def short_convolution(
    x: array(bf16, "batch", "length", "width"), w: array(f32, 4, "width"), *, tile=(32, 128)
):
    """A causal depthwise convolution of four taps, then SiLU."""
    batch, length, width = x.shape
    out = lang.empty(x.shape, bf16)
    for b, i, j in lang.grid(batch, lang.cdiv(length, tile[0]), lang.cdiv(width, tile[1])):
        first, column, total = i * tile[0], j * tile[1], lang.zeros(tile)
        for tap in range(4):
            values = x.load((b, first + tap - 3, column), tile).to(f32)
            total += values * w.load((tap, column), tile[1])[None, :]
        out.store((b, first, column), total * lang.sigmoid(total))
    return out


@lang.kernel
def transposed_fp8(x: array(bf16, "M", "N"), *, side=128):
    """x and its transpose in fp8, with a scale for each square."""
    m, n = x.shape
    out, turned = lang.empty((m, n), f8e4m3), lang.empty((n, m), f8e4m3)
    scales = lang.empty((lang.cdiv(m, side), lang.cdiv(n, side)), f32)
    for i, j in lang.grid(*scales.shape):
        values = x.load((i * side, j * side), (side, side)).to(f32)
        scale = lang.maximum(abs(values).max(), 1e-12) / FP8_MAX
        narrow = (values * (1 / scale)).to(f8e4m3)
        out.store((i * side, j * side), narrow)
        turned.store((j * side, i * side), narrow.T)
        scales[i, j] = scale
    return out, turned, scales


@lang.kernel
def embedding_bag(table: array(bf16, "rows", 128), rows: array(i32, None), starts: array(i32, None)):
    """The sum of each bag's rows of a table, one row at a time."""
    out = lang.empty((starts.shape[0] - 1, 128), bf16)
    for bag in lang.grid(out.shape[0]):
        total = lang.zeros(128)
        for at in range(starts[bag], starts[bag + 1]):
            total += table.load((rows[at], 0), 128).to(f32)
        out.store((bag, 0), total)
    return out


@lang.kernel
def vector_decode(q: array(bf16, "heads", 128), k: WIDE, v: WIDE, scale: f32, *, step=64):
    """Attention for one query, by products and sums of elements, with no dot."""
    out = lang.empty(q.shape, bf16)
    for h in lang.grid(q.shape[0]):
        query = q.load((h, 0), 128).to(f32) * scale
        peak, weight, total = lang.full((), -math.inf), lang.zeros(()), lang.zeros(128)
        for at in range(0, k.shape[1], step):
            s = (k.load((h, at, 0), (step, 128)).to(f32) * query[None, :]).sum(1)
            new_peak = lang.maximum(peak, s.max())
            p, decay = lang.exp(s - new_peak), lang.exp(peak - new_peak)
            peak, weight = new_peak, weight * decay + p.sum()
            total = total * decay + (p[:, None] * v.load((h, at, 0), (step, 128)).to(f32)).sum(0)
        out.store((h, 0), total / weight)
    return out
