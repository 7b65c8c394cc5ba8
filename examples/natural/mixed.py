"""Eighteen kernels from training and serving, written the natural way."""

import math

from mlsysc import lang
from mlsysc.lang import array, bf16, f16, f32, i8, i32, u8

LOG2_E = math.log2(math.e)
LEFT, RIGHT = array(bf16, "M", "K"), array(bf16, "N", "K")
ROWS = array(bf16, "rows", "columns")
SEQUENCES = array(bf16, "heads", "length", 128)
WIDE = array(bf16, "heads", "length", 256)
IMAGES = array(bf16, "images", "height", "width", None)


@lang.kernel
def gated_mlp(x: LEFT, gate: RIGHT, up: RIGHT, *, rows=128, columns=64, depth=64):
    """silu(x G^T) * (x U^T)."""
    (m, k), n = x.shape, gate.shape[0]
    out = lang.empty((m, n), bf16)
    for i, j in lang.grid(lang.cdiv(m, rows), lang.cdiv(n, columns)):
        g, u = lang.zeros((rows, columns)), lang.zeros((rows, columns))
        for at in range(0, k, depth):
            x_tile = x.load((i * rows, at), (rows, depth))
            g += x_tile @ gate.load((j * columns, at), (columns, depth)).T
            u += x_tile @ up.load((j * columns, at), (columns, depth)).T
        out.store((i * rows, j * columns), g * lang.sigmoid(g) * u)
    return out


@lang.kernel
def zero_point_gemm(
    x: array(f16, "M", "K"),
    packed: array(i32, "K", None),
    zeros: array(f16, None, "N"),
    scales: array(f16, None, "N"),
    *,
    rows=64,
    columns=128,
    depth=64,
):
    """x W. A word holds eight columns of a row of W, and 128 rows share a zero and a scale."""
    (m, k), n = x.shape, scales.shape[1]
    out = lang.empty((m, n), f16)
    for i, j in lang.grid(lang.cdiv(m, rows), lang.cdiv(n, columns)):
        shifts, total = lang.arange(8).to(i32) * 4, lang.zeros((rows, columns))
        for at in range(0, k, depth):
            words, group = (
                packed.load((at, j * columns // 8), (depth, columns // 8)),
                (at // 128, j * columns),
            )
            codes = ((words[:, :, None] >> shifts[None, None, :]) & 15).reshape(depth, columns).to(f16)
            w = (codes - zeros.load(group, columns)[None, :]) * scales.load(group, columns)[None, :]
            total += x.load((i * rows, at), (rows, depth)) @ w
        out.store((i * rows, j * columns), total)
    return out


@lang.kernel
def ternary_gemm(x: array(i8, "M", "K"), w: array(u8, None, "N"), *, side=128):
    """x W in integers. A byte holds four rows of a column of W, each offset by 1."""
    (m, k), n = x.shape, w.shape[1]
    out = lang.empty((m, n), i32)
    for i, j in lang.grid(lang.cdiv(m, side), lang.cdiv(n, side)):
        shifts, total = lang.arange(4).to(u8) * 2, lang.zeros((side, side), i32)
        for at in range(0, k, side):
            quads = w.load((at // 4, j * side), (side // 4, side))
            codes = ((quads[:, None, :] >> shifts[None, :, None]) & 3).reshape(side, side)
            total += x.load((i * side, at), (side, side)) @ (codes.to(i8) - 1)
        out.store((i * side, j * side), total)
    return out


@lang.kernel
def chunk_states(k: SEQUENCES, v: SEQUENCES, decays: array(f32, "heads"), *, side=64):
    """The decaying sum of K^T V, as it is at the start of each chunk."""
    heads, length, width = k.shape
    states = lang.empty((heads, length // side, width, width), bf16)
    for h, i, j in lang.grid(heads, width // side, width // side):
        state, fading = lang.zeros((side, side)), lang.exp(decays[h] * (side - 1 - lang.arange(side)))
        for at in range(0, length, side):
            states.store((h, at // side, i * side, j * side), state)
            values = (v.load((h, at, j * side), (side, side)) * fading[:, None]).to(bf16)
            state = state * lang.exp(decays[h] * side) + k.load((h, at, i * side), (side, side)).T @ values
    return states


def _attend(s, v_tile, peak, weight, total):
    new_peak = lang.maximum(peak, s.max(1))
    p, decay = lang.exp2(s - new_peak[:, None]), lang.exp2(peak - new_peak)
    return new_peak, weight * decay + p.sum(1), total * decay[:, None] + p.to(bf16) @ v_tile


@lang.kernel
def window_attention(q: WIDE, k: WIDE, v: WIDE, scale: f32, *, rows=128, step=64, window=1024):
    """Each query sees itself and the keys just before it, with a head dimension of 256."""
    out = lang.empty(q.shape, bf16)
    for h, i in lang.grid(q.shape[0], lang.cdiv(q.shape[1], rows)):
        first = i * rows
        q_tile = q.load((h, first, 0), (rows, 256))
        state = lang.full(rows, -1e30), lang.zeros(rows), lang.zeros((rows, 256))
        for at in range(lang.maximum(first - window, 0), first + rows, step):
            s = q_tile @ k.load((h, at, 0), (step, 256)).T * (scale * LOG2_E)
            behind = (first + lang.arange(rows))[:, None] - (at + lang.arange(step))[None, :]
            s = lang.where((behind >= 0) & (behind < window), s, -math.inf)
            state = _attend(s, v.load((h, at, 0), (step, 256)), *state)
        out.store((h, first, 0), state[2] / state[1][:, None])
    return out


@lang.kernel
def split_decode(
    q: array(bf16, "heads", 8, 128), k: SEQUENCES, v: SEQUENCES, scale: f32, *, parts=8, step=64
):
    """One token for eight query heads that share their keys. A second grid joins the parts of the keys."""
    heads, length, width = k.shape
    out, span = lang.empty(q.shape, bf16), lang.cdiv(length, parts * step) * step
    means, logs = lang.empty((heads, 8, parts, width), f32), lang.empty((heads, 8, parts), f32)
    for h, part in lang.grid(heads, parts):
        q_tile = q.load((h, 0, 0), (16, width))
        state = lang.full(16, -math.inf), lang.zeros(16), lang.zeros((16, width))
        for at in range(part * span, lang.minimum(part * span + span, length), step):
            s = q_tile @ k.load((h, at, 0), (step, width)).T * (scale * LOG2_E)
            s = lang.where(at + lang.arange(step)[None, :] < length, s, -math.inf)
            state = _attend(s, v.load((h, at, 0), (step, width)), *state)
        peak, weight, total = state
        means[h, lang.arange(16)[:, None], part, lang.arange(width)[None, :]] = total / weight[:, None]
        logs[h, lang.arange(16), part] = peak + lang.log2(weight)
    for h, row in lang.grid(heads, 8):
        log = logs.load((h, row, 0), parts)
        share = lang.exp2(log - log.max())
        total = (means.load((h, row, 0, 0), (parts, width)) * share[:, None]).sum(0)
        out.store((h, row, 0), total / share.sum())
    return out


@lang.kernel
def filter_gradient(x: IMAGES, dy: IMAGES, *, side=128, depth=64):
    """The gradient of a 3x3 convolution's filters: a sum over every pixel, for each tap."""
    (images, height, width, channels), filters = x.shape, dy.shape[3]
    pixels = images * height * width
    out, flat_dy = lang.empty((9, filters, channels), f32), dy.reshape(pixels, filters)
    for tap, i, j in lang.grid(9, lang.cdiv(filters, side), lang.cdiv(channels, side)):
        total, channel = lang.zeros((side, side)), j * side + lang.arange(side)[None, :]
        for at in range(0, pixels, depth):
            pixel = at + lang.arange(depth)[:, None]
            image, down, across = pixel // (height * width), pixel // width % height, pixel % width
            patch = x[image, down + tap // 3 - 1, across + tap % 3 - 1, channel]
            total += flat_dy.load((at, i * side), (depth, side)).T @ patch
        out.store((tap, i * side, j * side), total)
    return out


@lang.kernel
def block_sparse_gemm(
    blocks: array(bf16, "count", 64, 64),
    places: array(i32, "count"),
    starts: array(i32, None),
    x: array(bf16, "K", "N"),
    *,
    columns=128,
):
    """A x, where each row of A's blocks lists those that are not zero."""
    rows = starts.shape[0] - 1
    out = lang.empty((rows * 64, x.shape[1]), bf16)
    for i, j in lang.grid(rows, lang.cdiv(x.shape[1], columns)):
        total = lang.zeros((64, columns))
        for at in range(starts[i], starts[i + 1]):
            total += blocks.load((at, 0, 0), (64, 64)) @ x.load((places[at] * 64, j * columns), (64, columns))
        out.store((i * 64, j * columns), total)
    return out


@lang.kernel
def scattered_gemm(
    x: LEFT,
    w: array(bf16, "E", "N", "K"),
    places: array(i32, "M"),
    shares: array(f32, "M"),
    experts: array(i32, None),
    *,
    side=128,
    depth=64,
):
    """A mixture's last product: each row is scaled by its share, and goes back to its own place."""
    (m, k), n = x.shape, w.shape[1]
    out = lang.empty((m, n), bf16)
    for i, j in lang.grid(lang.cdiv(m, side), lang.cdiv(n, side)):
        total, expert = lang.zeros((side, side)), experts[i]
        for at in range(0, k, depth):
            total += x.load((i * side, at), (side, depth)) @ w.load((expert, j * side, at), (side, depth)).T
        row, column = places.load(i * side, side)[:, None], j * side + lang.arange(side)[None, :]
        out[row, column] = total * shares.load(i * side, side)[:, None]
    return out


@lang.kernel
def adapters(
    x: LEFT, a: array(bf16, "E", "K", 16), b: array(bf16, "E", 16, "N"), chosen: array(i32, None), *, step=128
):
    """(x A) B, where each 32 rows have an adapter of their own. One loop shrinks them, and one expands."""
    (m, k), n = x.shape, b.shape[2]
    out = lang.empty((m, n), bf16)
    for i in lang.grid(lang.cdiv(m, 32)):
        low, own = lang.zeros((32, 16)), chosen[i]
        for at in range(0, k, step):
            low += x.load((i * 32, at), (32, step)) @ a.load((own, at, 0), (step, 16))
        for at in range(0, n, step):
            out.store((i * 32, at), low.to(bf16) @ b.load((own, 0, at), (16, step)))
    return out


@lang.kernel
def covariance(x: array(bf16, "B", "T", "C"), means: array(f32, "B", "C"), *, side=128, depth=64):
    """Both operands are centred on their way to the product."""
    batch, tokens, channels = x.shape
    lang.require(tokens % depth == 0, f"the tokens must be a multiple of {depth}")
    out = lang.empty((batch, channels, channels), f32)
    for b, i, j in lang.grid(batch, lang.cdiv(channels, side), lang.cdiv(channels, side)):
        total = lang.zeros((side, side))
        down, across = means.load((b, i * side), side), means.load((b, j * side), side)
        for at in range(0, tokens, depth):
            left = x.load((b, at, i * side), (depth, side)) - down[None, :]
            right = x.load((b, at, j * side), (depth, side)) - across[None, :]
            total += left.to(bf16).T @ right.to(bf16)
        out.store((b, i * side, j * side), total / tokens)
    return out


@lang.kernel
def router(x: LEFT, w: array(bf16, "K", 64), *, rows=64, depth=64):
    """softmax(x W) over 64 experts."""
    out = lang.empty((x.shape[0], 64), f32)
    for i in lang.grid(lang.cdiv(x.shape[0], rows)):
        s = lang.zeros((rows, 64))
        for at in range(0, x.shape[1], depth):
            s += x.load((i * rows, at), (rows, depth)) @ w.load((at, 0), (depth, 64))
        p = lang.exp(s - s.max(1)[:, None])
        out.store((i * rows, 0), p / p.sum(1)[:, None])
    return out


@lang.kernel
def divergence(teacher: ROWS, student: ROWS, *, step=2048):
    """The Kullback-Leibler divergence of two rows of logits, in one pass."""
    rows, columns = teacher.shape
    lang.require(columns % step == 0, f"the columns must be a multiple of {step}")
    out = lang.empty(rows, f32)
    for row in lang.grid(rows):
        t_peak, s_peak = lang.full((), -math.inf), lang.full((), -math.inf)
        t_weight, s_weight, cross = lang.zeros(()), lang.zeros(()), lang.zeros(())
        for at in range(0, columns, step):
            t, s = teacher.load((row, at), step).to(f32), student.load((row, at), step).to(f32)
            t_new, s_new = lang.maximum(t_peak, t.max()), lang.maximum(s_peak, s.max())
            p, decay = lang.exp(t - t_new), lang.exp(t_peak - t_new)
            t_weight, cross = t_weight * decay + p.sum(), cross * decay + (p * (t - s)).sum()
            s_weight = s_weight * lang.exp(s_peak - s_new) + lang.exp(s - s_new).sum()
            t_peak, s_peak = t_new, s_new
        out[row] = cross / t_weight - t_peak - lang.log(t_weight) + s_peak + lang.log(s_weight)
    return out


@lang.kernel
def long_softmax(x: ROWS, *, step=4096):
    """One pass finds each row's maximum and sum, and another divides."""
    out = lang.empty(x.shape, bf16)
    for row in lang.grid(x.shape[0]):
        peak, weight = lang.full((), -math.inf), lang.zeros(())
        for at in range(0, x.shape[1], step):
            values = x.load((row, at), step, fill=-math.inf).to(f32)
            new_peak = lang.maximum(peak, values.max())
            peak, weight = new_peak, weight * lang.exp(peak - new_peak) + lang.exp(values - new_peak).sum()
        for at in range(0, x.shape[1], step):
            out.store((row, at), lang.exp(x.load((row, at), step).to(f32) - peak) / weight)
    return out


@lang.kernel
def group_norm(x: array(bf16, "B", "P", "C"), gain: array(f32, "C"), *, tile=(128, 32)):
    """Normalises each group of 32 channels over all pixels, with channels last, and applies SiLU."""
    batch, pixels, channels = x.shape
    out = lang.empty(x.shape, bf16)
    for b, group in lang.grid(batch, channels // tile[1]):
        sums, squares, first = lang.zeros(tile), lang.zeros(tile), group * tile[1]
        for at in range(0, pixels, tile[0]):
            values = x.load((b, at, first), tile).to(f32)
            sums, squares = sums + values, squares + values * values
        mean, square = sums.sum() / (pixels * tile[1]), squares.sum() / (pixels * tile[1])
        factor = lang.rsqrt(square - mean * mean + 1e-5) * gain.load(first, tile[1])[None, :]
        for at in range(0, pixels, tile[0]):
            y = (x.load((b, at, first), tile).to(f32) - mean) * factor
            out.store((b, at, first), y * lang.sigmoid(y))
    return out


@lang.kernel
def matrix_vector(w: array(i8, "N", "K"), scales: array(f32, "N"), x: array(bf16, "K"), *, tile=(8, 512)):
    """W x for one token, by products and sums of elements."""
    out = lang.empty(w.shape[0], bf16)
    for i in lang.grid(lang.cdiv(w.shape[0], tile[0])):
        total = lang.zeros(tile)
        for at in range(0, w.shape[1], tile[1]):
            total += w.load((i * tile[0], at), tile).to(f32) * x.load(at, tile[1]).to(f32)[None, :]
        out.store(i * tile[0], total.sum(1) * scales.load(i * tile[0], tile[0]))
    return out


@lang.kernel
def selective_scan(
    u: array(bf16, "B", "L", "D"),
    steps: array(bf16, "B", "L", "D"),
    a: array(f32, "D", 16),
    b: array(f32, "B", "L", 16),
    c: array(f32, "B", "L", 16),
    *,
    columns=64,
):
    """A state-space model with 16 states for each channel, one step after another."""
    batch, length, width = u.shape
    out = lang.empty(u.shape, bf16)
    for n, j in lang.grid(batch, lang.cdiv(width, columns)):
        rates, h = a.load((j * columns, 0), (columns, 16)), lang.zeros((columns, 16))
        for t in range(length):
            step = steps.load((n, t, j * columns), columns).to(f32)
            pushed = step * u.load((n, t, j * columns), columns).to(f32)
            h = h * lang.exp(step[:, None] * rates) + pushed[:, None] * b.load((n, t, 0), 16)[None, :]
            out.store((n, t, j * columns), (h * c.load((n, t, 0), 16)[None, :]).sum(1))
    return out


@lang.kernel
def normed_rotation(x: array(bf16, "T", "H", 128), cos: array(f32, "T", 64), sin: array(f32, "T", 64)):
    """RMSNorm of each head, and then its rotary embedding."""
    out = lang.empty(x.shape, bf16)
    for t in lang.grid(x.shape[0]):
        c, s = cos.load((t, 0), 64)[None, :], sin.load((t, 0), 64)[None, :]
        for h in range(0, x.shape[1], 8):
            low, high = x.load((t, h, 0), (8, 64)).to(f32), x.load((t, h, 64), (8, 64)).to(f32)
            inverse = lang.rsqrt((low * low + high * high).sum(1) / 128 + 1e-6)[:, None]
            out.store((t, h, 0), (low * c - high * s) * inverse)
            out.store((t, h, 64), (high * c + low * s) * inverse)
    return out
