"""Twelve more kernels from training and serving, of the same kinds as those in kernels.py."""

import math

from mlsysc import lang
from mlsysc.lang import array, bf16, f8e4m3, f16, f32, i32, u8, u16

LOG2_E = math.log2(math.e)
FP8_MAX = 448.0
LEFT, RIGHT = array(bf16, "M", "K"), array(bf16, "N", "K")
ROWS = array(bf16, "rows", "columns")
SEQUENCES = array(bf16, "heads", "length", 128)
PER_QUERY = array(f32, "heads", "length")
PAGES = array(bf16, "pages", 64, 256)


@lang.kernel
def capped_gradient(
    q: SEQUENCES,
    k: SEQUENCES,
    v: SEQUENCES,
    d_out: SEQUENCES,
    lse: PER_QUERY,
    delta: PER_QUERY,
    *,
    rows=128,
    step=64,
):
    """dQ of causal attention whose scores are 30 tanh(q k / 340)."""
    dq = lang.empty(q.shape, bf16)
    for h, i in lang.grid(q.shape[0], lang.cdiv(q.shape[1], rows)):
        first, total = i * rows, lang.zeros((rows, 128))
        q_tile, d_tile = q.load((h, first, 0), (rows, 128)), d_out.load((h, first, 0), (rows, 128))
        shift, correction = lse.load((h, first), rows)[:, None], delta.load((h, first), rows)[:, None]
        for at in range(0, first + rows, step):
            k_step = k.load((h, at, 0), (step, 128))
            t = 2 * lang.sigmoid(q_tile @ k_step.T * (2 / 340)) - 1
            is_seen = first + lang.arange(rows)[:, None] >= at + lang.arange(step)[None, :]
            p = lang.where(is_seen, lang.exp(30 * t - shift), 0.0)
            ds = p * (d_tile @ v.load((h, at, 0), (step, 128)).T - correction) * (1 - t * t)
            total += ds.to(bf16) @ k_step
        dq.store((h, first, 0), total * (30 / 340))
    return dq


@lang.kernel
def float4_gemm(
    x: array(f16, "M", "K"), w: array(u8, "N", None), scales: array(f16, "N", None), *, rows=64, columns=128
):
    """x W^T. A byte holds two weights in e2m1, whose bits are moved into an f16. 32 of them share a scale."""
    (m, k), n = x.shape, w.shape[0]
    out = lang.empty((m, n), f16)
    for i, j in lang.grid(lang.cdiv(m, rows), lang.cdiv(n, columns)):
        total = lang.zeros((rows, columns))
        for at in range(0, k, 128):
            pairs = w.load((j * columns, at // 2), (columns, 64))
            codes = lang.stack([pairs & 15, pairs >> 4], 2).reshape(columns, 4, 32).to(u16)
            values = ((codes & 8) << 12 | (codes & 7) << 9).bitcast(f16) * 2.0**14
            weights = values * scales.load((j * columns, at // 32), (columns, 4))[:, :, None]
            total += x.load((i * rows, at), (rows, 128)) @ weights.reshape(columns, 128).T
        out.store((i * rows, j * columns), total)
    return out


@lang.kernel
def linear_gradient(q: SEQUENCES, k: SEQUENCES, d_out: SEQUENCES, *, chunk=64, columns=64):
    """dV of tril(Q K^T) V, from the last chunk to the first."""
    heads, length, width = q.shape
    dv, chunks = lang.empty(q.shape, bf16), lang.cdiv(length, chunk)
    for h, j in lang.grid(heads, width // columns):
        place, state = lang.arange(chunk), lang.zeros((width, columns))
        for number in range(chunks - 1, -1, -1):
            at = number * chunk
            q_tile, k_tile = q.load((h, at, 0), (chunk, width)), k.load((h, at, 0), (chunk, width))
            d_tile = d_out.load((h, at, j * columns), (chunk, columns))
            scores = lang.where(place[:, None] <= place[None, :], k_tile @ q_tile.T, 0.0)
            dv.store((h, at, j * columns), k_tile @ state.to(bf16) + scores.to(bf16) @ d_tile)
            state += q_tile.T @ d_tile
    return dv


@lang.kernel
def shared_decode(q: array(bf16, "batch", 32, 256), k: PAGES, v: PAGES, table: array(i32, "batch", None)):
    """One token for 32 heads of dimension 256, which all share the pages that a table lists."""
    out = lang.empty(q.shape, bf16)
    for b in lang.grid(q.shape[0]):
        q_tile = q.load((b, 0, 0), (32, 256))
        peak, weight, total = lang.full(32, -math.inf), lang.zeros(32), lang.zeros((32, 256))
        for number in range(table.shape[1]):
            page = table[b, number]
            s = q_tile @ k.load((page, 0, 0), (64, 256)).T * (LOG2_E / 16)
            new_peak = lang.maximum(peak, s.max(1))
            p, decay = lang.exp2(s - new_peak[:, None]), lang.exp2(peak - new_peak)
            peak, weight = new_peak, weight * decay + p.sum(1)
            total = total * decay[:, None] + p.to(bf16) @ v.load((page, 0, 0), (64, 256))
        out.store((b, 0, 0), total / weight[:, None])
    return out


@lang.kernel
def dilated_convolution(x: array(bf16, "B", "L", "C"), w: array(bf16, 7, "C", "F"), *, side=128, depth=64):
    """A causal convolution along L, whose seven taps are three steps apart."""
    (batch, length, channels), filters = x.shape, w.shape[2]
    out = lang.empty((batch, length, filters), bf16)
    for b, i, j in lang.grid(batch, lang.cdiv(length, side), lang.cdiv(filters, side)):
        total = lang.zeros((side, side))
        for tap in range(7):
            for at in range(0, channels, depth):
                shifted = x.load((b, i * side + 3 * (tap - 6), at), (side, depth))
                total += shifted @ w.load((tap, at, j * side), (depth, side))
        out.store((b, i * side, j * side), total)
    return out


@lang.kernel
def neighbour_gemm(
    x: array(bf16, "P", "C"), neighbours: array(i32, 9, "P"), w: array(bf16, "K", "F"), *, side=128, depth=64
):
    """A sparse convolution: each point gathers nine others, of which those numbered -1 are missing."""
    (points, channels), filters = x.shape, w.shape[1]
    lang.require(channels % depth == 0, f"the channels must be a multiple of {depth}")
    out = lang.empty((points, filters), bf16)
    for i, j in lang.grid(lang.cdiv(points, side), lang.cdiv(filters, side)):
        total = lang.zeros((side, side))
        for at in range(0, 9 * channels, depth):
            row = neighbours.load((at // channels, i * side), side)[:, None]
            picked = x.gather((row, at % channels + lang.arange(depth)[None, :]), row >= 0)
            total += picked @ w.load((at, j * side), (depth, side))
        out.store((i * side, j * side), total)
    return out


@lang.kernel
def entropy(logits: ROWS, *, step=4096):
    """Of each row's softmax, in one pass."""
    out = lang.empty(logits.shape[0], f32)
    for row in lang.grid(logits.shape[0]):
        peak, weight, moment = lang.full((), -math.inf), lang.zeros(()), lang.zeros(())
        for at in range(0, logits.shape[1], step):
            x = logits.load((row, at), step, fill=-1e4).to(f32)
            new_peak = lang.maximum(peak, x.max())
            p, decay = lang.exp(x - new_peak), lang.exp(peak - new_peak)
            peak, weight, moment = new_peak, weight * decay + p.sum(), moment * decay + (p * x).sum()
        out[row] = peak + lang.log(weight) - moment / weight
    return out


@lang.kernel
def modulation_backward(
    x: array(bf16, "B", "L", 2048), dy: array(bf16, "B", "L", 2048), gain: array(f32, "B", 2048)
):
    """Of RMSNorm(x) * gain, with a gain for each sample. Strips of 32 rows add to its gradient atomically."""
    dx, d_gain = lang.empty(x.shape, bf16), lang.empty(gain.shape, f32, clear=True)
    for b, i in lang.grid(x.shape[0], lang.cdiv(x.shape[1], 32)):
        g, share = gain.load((b, 0), 2048), lang.zeros(2048)
        for row in range(i * 32, i * 32 + 32):
            values, d = x.load((b, row, 0), 2048).to(f32), dy.load((b, row, 0), 2048).to(f32)
            inverse = lang.rsqrt((values * values).sum() / 2048 + 1e-6)
            normal = values * inverse
            dx.store((b, row, 0), (d * g - normal * ((d * g * normal).sum() / 2048)) * inverse)
            share += d * normal
        d_gain.store((b, 0), share, combine="add")
    return dx, d_gain


@lang.kernel
def gated_fp8(gate: ROWS, up: ROWS, *, tile=(32, 128)):
    """silu(gate) * up in fp8, with a scale for each 128 columns of a row."""
    rows, columns = gate.shape
    out, scales = lang.empty(gate.shape, f8e4m3), lang.empty((lang.cdiv(columns, tile[1]), rows), f32)
    for i, j in lang.grid(lang.cdiv(rows, tile[0]), scales.shape[0]):
        corner = i * tile[0], j * tile[1]
        g = gate.load(corner, tile).to(f32)
        y = g * lang.sigmoid(g) * up.load(corner, tile).to(f32)
        scale = lang.maximum(abs(y).max(1), 1e-12) / FP8_MAX
        out.store(corner, y * (1 / scale)[:, None])
        scales.store((j, corner[0]), scale)
    return out, scales


@lang.kernel
def weighted_lora(
    x: LEFT,
    w: RIGHT,
    a: array(bf16, 64, "K"),
    b: array(bf16, "N", 64),
    sizes: array(f32, "N"),
    *,
    side=128,
    depth=64,
):
    """(x W^T + (x A^T) B^T) * sizes, with a rank of 64."""
    (m, k), n = x.shape, w.shape[0]
    out = lang.empty((m, n), bf16)
    for i, j in lang.grid(lang.cdiv(m, side), lang.cdiv(n, side)):
        total, low = lang.zeros((side, side)), lang.zeros((side, 64))
        for at in range(0, k, depth):
            x_tile = x.load((i * side, at), (side, depth))
            total += x_tile @ w.load((j * side, at), (side, depth)).T
            low += x_tile @ a.load((0, at), (64, depth)).T
        total += low.to(bf16) @ b.load((j * side, 0), (side, 64)).T
        out.store((i * side, j * side), total * sizes.load(j * side, side)[None, :])
    return out


@lang.kernel
def sampled_gemm(x: LEFT, w: RIGHT, places: array(i32, "count", 2), *, side=128, depth=64):
    """The blocks of x W^T that a list names."""
    out = lang.empty((places.shape[0], side, side), bf16)
    for number in lang.grid(places.shape[0]):
        row, column, total = places[number, 0] * side, places[number, 1] * side, lang.zeros((side, side))
        for at in range(0, x.shape[1], depth):
            total += x.load((row, at), (side, depth)) @ w.load((column, at), (side, depth)).T
        out.store((number, 0, 0), total)
    return out


@lang.kernel
def column_moments(x: array(bf16, "B", "T", "C"), *, tile=(32, 128)):
    """Each channel's mean and variance over T."""
    batch, tokens, channels = x.shape
    means, variances = lang.empty((batch, channels), f32), lang.empty((batch, channels), f32)
    for b, j in lang.grid(batch, lang.cdiv(channels, tile[1])):
        sums, squares = lang.zeros(tile[1]), lang.zeros(tile[1])
        for at in range(0, tokens, tile[0]):
            values = x.load((b, at, j * tile[1]), tile).to(f32)
            sums, squares = sums + values.sum(0), squares + (values * values).sum(0)
        means.store((b, j * tile[1]), sums / tokens)
        variances.store((b, j * tile[1]), squares / tokens - sums * sums / (tokens * tokens))
    return means, variances
