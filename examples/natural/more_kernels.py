"""Ten more kernels written the natural way: with no schedule, and no thought for the compiler."""

import math

from mlsysc import lang
from mlsysc.lang import array, bf16, f32, i8, i32

LOG2_E = math.log2(math.e)
SEQUENCES = array(bf16, "heads", "length", 128)
ROWS = array(bf16, "rows", "columns")


@lang.kernel
def weight_gradient(x: array(bf16, "T", "M"), dy: array(bf16, "T", "N"), *, rows=128, columns=128, depth=64):
    """x^T dy: a small result, and a sum over every token."""
    (tokens, m), n = x.shape, dy.shape[1]
    out = lang.empty((m, n), f32)
    for i, j in lang.grid(lang.cdiv(m, rows), lang.cdiv(n, columns)):
        total = lang.zeros((rows, columns))
        for at in range(0, tokens, depth):
            total += x.load((at, i * rows), (depth, rows)).T @ dy.load((at, j * columns), (depth, columns))
        out.store((i * rows, j * columns), total)
    return out


@lang.kernel
def int8_gemm(
    x: array(bf16, "M", "K"),
    w: array(i8, "N", "K"),
    scales: array(f32, "N"),
    *,
    rows=64,
    columns=128,
    depth=64,
):
    """x W^T, with a scale for each row of the int8 weights."""
    (m, k), n = x.shape, w.shape[0]
    out = lang.empty((m, n), bf16)
    for i, j in lang.grid(lang.cdiv(m, rows), lang.cdiv(n, columns)):
        total = lang.zeros((rows, columns))
        for at in range(0, k, depth):
            weights = w.load((j * columns, at), (columns, depth)).to(bf16)
            total += x.load((i * rows, at), (rows, depth)) @ weights.T
        out.store((i * rows, j * columns), total * scales.load(j * columns, columns)[None, :])
    return out


@lang.kernel
def normed_gemm(
    x: array(bf16, "M", "K"),
    gain: array(bf16, "K"),
    w: array(bf16, "K", "N"),
    *,
    rows=128,
    columns=128,
    depth=64,
):
    """RMSNorm(x) W, with the squares summed in the product's loop."""
    (m, k), n = x.shape, w.shape[1]
    out = lang.empty((m, n), bf16)
    for i, j in lang.grid(lang.cdiv(m, rows), lang.cdiv(n, columns)):
        total, squares = lang.zeros((rows, columns)), lang.zeros(rows)
        for at in range(0, k, depth):
            values = x.load((i * rows, at), (rows, depth)).to(f32)
            squares += (values * values).sum(1)
            scaled = (values * gain.load(at, depth).to(f32)[None, :]).to(bf16)
            total += scaled @ w.load((at, j * columns), (depth, columns))
        out.store((i * rows, j * columns), total * lang.rsqrt(squares / k + 1e-5)[:, None])
    return out


@lang.kernel
def gathered_gemm(
    x: array(bf16, "T", "K"),
    w: array(bf16, "E", "N", "K"),
    tokens: array(i32, "R"),
    experts: array(i32, None),
    *,
    rows=128,
    columns=128,
    depth=64,
):
    """A mixture's first product: each tile of rows picks its tokens and has one expert."""
    k, n, routed = x.shape[1], w.shape[1], tokens.shape[0]
    out = lang.empty((routed, n), bf16)
    for i, j in lang.grid(lang.cdiv(routed, rows), lang.cdiv(n, columns)):
        token, expert = tokens.load(i * rows, rows), experts[i]
        total = lang.zeros((rows, columns))
        for at in range(0, k, depth):
            picked = x[token[:, None], at + lang.arange(depth)[None, :]]
            total += picked @ w.load((expert, j * columns, at), (columns, depth)).T
        out.store((i * rows, j * columns), total)
    return out


@lang.kernel
def paged_decode(
    q: array(bf16, "batch", "heads", 16, 128),
    k: array(bf16, "slots", "heads", 128),
    v: array(bf16, "slots", "heads", 128),
    slots: array(i32, "batch", "capacity"),
    lengths: array(i32, "batch"),
    scale: f32,
    *,
    step=64,
):
    """One token for 16 query heads that share their keys, which lie anywhere in a cache."""
    batch, heads, group, width = q.shape
    out = lang.empty(q.shape, bf16)
    for b, h in lang.grid(batch, heads):
        q_tile, length = q.load((b, h, 0, 0), (group, width)), lengths[b]
        peak, weight, total = lang.full(group, -math.inf), lang.zeros(group), lang.zeros((group, width))
        for at in range(0, length, step):
            slot, across = slots.load((b, at), step)[:, None], lang.arange(width)[None, :]
            s = q_tile @ k[slot, h, across].T * (scale * LOG2_E)
            s = lang.where(at + lang.arange(step)[None, :] < length, s, -math.inf)
            new_peak = lang.maximum(peak, s.max(1))
            p, decay = lang.exp2(s - new_peak[:, None]), lang.exp2(peak - new_peak)
            peak, weight = new_peak, weight * decay + p.sum(1)
            total = total * decay[:, None] + p.to(bf16) @ v[slot, h, across]
        out.store((b, h, 0, 0), total / weight[:, None])
    return out


@lang.kernel
def biased_attention(
    q: SEQUENCES,
    k: SEQUENCES,
    v: SEQUENCES,
    bias: array(bf16, "length", "length"),
    scale: f32,
    *,
    rows=128,
    step=64,
):
    """Attention with a bias that all the heads share."""
    heads, length, width = q.shape
    out = lang.empty(q.shape, bf16)
    for h, i in lang.grid(heads, lang.cdiv(length, rows)):
        q_tile = (q.load((h, i * rows, 0), (rows, width)) * scale).to(bf16)
        peak, weight, total = lang.full(rows, -math.inf), lang.zeros(rows), lang.zeros((rows, width))
        for at in range(0, length, step):
            s = q_tile @ k.load((h, at, 0), (step, width)).T + bias.load((i * rows, at), (rows, step))
            new_peak = lang.maximum(peak, s.max(1))
            p, decay = lang.exp(s - new_peak[:, None]), lang.exp(peak - new_peak)
            peak, weight = new_peak, weight * decay + p.sum(1)
            total = total * decay[:, None] + p.to(bf16) @ v.load((h, at, 0), (step, width))
        out.store((h, i * rows, 0), total / weight[:, None])
    return out


@lang.kernel
def decayed_attention(
    q: SEQUENCES, k: SEQUENCES, v: SEQUENCES, gates: array(f32, "heads", "length"), *, chunk=64, columns=128
):
    """Linear attention whose state decays. `gates` are the running sums of its logarithm in each chunk."""
    heads, length, width = q.shape
    out = lang.empty(v.shape, bf16)
    for h, j in lang.grid(heads, width // columns):
        place, state = lang.arange(chunk), lang.zeros((width, columns))
        for at in range(0, length, chunk):
            q_tile, k_tile = q.load((h, at, 0), (chunk, width)), k.load((h, at, 0), (chunk, width))
            v_tile = v.load((h, at, j * columns), (chunk, columns))
            g, last = gates.load((h, at), chunk), gates[h, at + chunk - 1]
            scores = q_tile @ k_tile.T * lang.exp(g[:, None] - g[None, :])
            scores = lang.where(place[:, None] >= place[None, :], scores, 0.0)
            total = q_tile @ state.to(bf16) * lang.exp(g)[:, None] + scores.to(bf16) @ v_tile
            out.store((h, at, j * columns), total)
            state = state * lang.exp(last) + (k_tile * lang.exp(last - g)[:, None]).to(bf16).T @ v_tile
    return out


@lang.kernel
def softmax_backward(y: ROWS, dy: ROWS, *, step=2048):
    """Two passes over each long row."""
    rows, columns = y.shape
    dx = lang.empty(y.shape, bf16)
    for row in lang.grid(rows):
        products = lang.zeros(step)
        for at in range(0, columns, step):
            products += y.load((row, at), step).to(f32) * dy.load((row, at), step).to(f32)
        total = products.sum()
        for at in range(0, columns, step):
            dx.store((row, at), y.load((row, at), step).to(f32) * (dy.load((row, at), step).to(f32) - total))
    return dx


@lang.kernel
def column_sums(x: ROWS, *, tile=(64, 64)):
    """A bias's gradient: few work items, each with a long sum."""
    rows, columns = x.shape
    out = lang.empty(columns, f32)
    for j in lang.grid(lang.cdiv(columns, tile[1])):
        total = lang.zeros(tile)
        for at in range(0, rows, tile[0]):
            total += x.load((at, j * tile[1]), tile).to(f32)
        out.store(j * tile[1], total.sum(0))
    return out


@lang.kernel
def recurrence(
    x: array(bf16, "batch", "length", "width"), gates: array(bf16, "batch", "length", "width"), *, columns=256
):
    """h = gate * h + x, one step after another."""
    batch, length, width = x.shape
    out = lang.empty(x.shape, bf16)
    for b, j in lang.grid(batch, lang.cdiv(width, columns)):
        h = lang.zeros(columns)
        for t in range(length):
            corner = (b, t, j * columns)
            h = gates.load(corner, columns).to(f32) * h + x.load(corner, columns).to(f32)
            out.store(corner, h)
    return out
