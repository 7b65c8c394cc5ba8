"""Six kernels with the habits that Triton teaches: tiles of pointers, masks, and a loop for each pass."""

import math

from mlsysc import lang
from mlsysc.lang import array, f16, f32, i32, u8

LOG2_E = math.log2(math.e)
SEQUENCES = array(f16, "heads", "length", 128)
PACKED = array(f16, "heads", "tokens", 128)


@lang.kernel
def indexed_gemm(a: array(f16, "M", "K"), b: array(f16, "K", "N"), *, rows=128, columns=128, depth=64):
    """A B, by tiles of flat indices that each step advances."""
    (m, k), n = a.shape, b.shape[1]
    out, flat_a, flat_b = lang.empty((m, n), f16), a.reshape(m * k), b.reshape(k * n)
    for i, j in lang.grid(lang.cdiv(m, rows), lang.cdiv(n, columns)):
        row, column = i * rows + lang.arange(rows)[:, None], j * columns + lang.arange(columns)[None, :]
        inner, total = lang.arange(depth), lang.zeros((rows, columns))
        left, right = row % m * k + inner[None, :], inner[:, None] * n + column % n
        for at in range(0, k, depth):
            inside = inner < k - at
            total += flat_a.gather(left, inside[None, :]) @ flat_b.gather(right, inside[:, None])
            left, right = left + depth, right + depth * n
        out[row, column] = total
    return out


@lang.kernel
def grouped_gradient(
    x: array(f16, "T", "M"), dy: array(f16, "T", "N"), starts: array(i32, None), *, side=128, depth=64
):
    """x^T dy over each expert's own tokens."""
    experts, m, n = starts.shape[0] - 1, x.shape[1], dy.shape[1]
    out = lang.empty((experts, m, n), f16)
    for e, i, j in lang.grid(experts, lang.cdiv(m, side), lang.cdiv(n, side)):
        total, bounds = lang.zeros((side, side)), (starts[e + 1], None)
        for at in range(starts[e], bounds[0], depth):
            left = x.load((at, i * side), (depth, side), bounds)
            total += left.T @ dy.load((at, j * side), (depth, side), bounds)
        out.store((e, i * side, j * side), total)
    return out


@lang.kernel
def byte_gemm(
    x: array(f16, "M", "K"), w: array(u8, "N", None), scales: array(f32, "N", None), *, rows=16, columns=64
):
    """x W^T. A byte holds two weights of a row, each offset by 8, and 128 of them share a scale."""
    (m, k), n = x.shape, w.shape[0]
    out = lang.empty((m, n), f16)
    for i, j in lang.grid(lang.cdiv(m, rows), lang.cdiv(n, columns)):
        total = lang.zeros((rows, columns))
        for at in range(0, k, 128):
            pairs = w.load((j * columns, at // 2), (columns, 64))
            codes = lang.stack([pairs & 15, pairs >> 4], 2).reshape(columns, 128).to(f16) - 8
            weights = codes * scales.load((j * columns, at // 128), (columns, 1)).to(f16)
            total += x.load((i * rows, at), (rows, 128)) @ weights.T
        out.store((i * rows, j * columns), total)
    return out


def _fresh(rows):
    return lang.full(rows, -math.inf), lang.zeros(rows), lang.zeros((rows, 128))


def _attend(s, v_tile, peak, weight, total):
    new_peak = lang.maximum(peak, s.max(1))
    p, decay = lang.exp2(s - new_peak[:, None]), lang.exp2(peak - new_peak)
    return new_peak, weight * decay + p.sum(1), total * decay[:, None] + p.to(f16) @ v_tile


@lang.kernel
def banded_attention(q: SEQUENCES, k: SEQUENCES, v: SEQUENCES, scale: f32, *, rows=128, step=64):
    """Causal attention, with one loop below the diagonal and one on it."""
    out = lang.empty(q.shape, f16)
    for h, i in lang.grid(q.shape[0], lang.cdiv(q.shape[1], rows)):
        first = i * rows
        q_tile, state = q.load((h, first, 0), (rows, 128)), _fresh(rows)
        for start, stop, is_masked in ((0, first, False), (first, first + rows, True)):
            for at in range(start, stop, step):
                s = q_tile @ k.load((h, at, 0), (step, 128)).T * (scale * LOG2_E)
                if is_masked:
                    is_seen = first + lang.arange(rows)[:, None] >= at + lang.arange(step)[None, :]
                    s = lang.where(is_seen, s, -math.inf)
                state = _attend(s, v.load((h, at, 0), (step, 128)), *state)
        out.store((h, first, 0), state[2] / state[1][:, None])
    return out


@lang.kernel
def packed_attention(
    q: PACKED,
    k: PACKED,
    v: PACKED,
    starts: array(i32, None),
    longest: lang.index,
    scale: f32,
    *,
    rows=128,
    step=64,
):
    """Attention within sequences that lie end to end."""
    out = lang.empty(q.shape, f16)
    for b, h, i in lang.grid(starts.shape[0] - 1, q.shape[0], lang.cdiv(longest, rows)):
        first, end = starts[b] + i * rows, starts[b + 1]
        if first < end:
            bounds = (None, end, None)
            q_tile, state = q.load((h, first, 0), (rows, 128), bounds), _fresh(rows)
            for at in range(starts[b], end, step):
                s = q_tile @ k.load((h, at, 0), (step, 128), bounds).T * (scale * LOG2_E)
                s = lang.where(at + lang.arange(step)[None, :] < end, s, -math.inf)
                state = _attend(s, v.load((h, at, 0), (step, 128), bounds), *state)
            out.store((h, first, 0), state[2] / state[1][:, None], bounds)
    return out


@lang.kernel
def three_pass_norm(x: array(f16, "rows", "columns"), gain: array(f16, "columns"), *, step=1024):
    """LayerNorm, with a loop each for the mean, the variance and the result."""
    rows, columns = x.shape
    out = lang.empty(x.shape, f16)
    for row in lang.grid(rows):
        sums, squares = lang.zeros(step), lang.zeros(step)
        for at in range(0, columns, step):
            sums += x.load((row, at), step)
        mean = sums.sum() / columns
        for at in range(0, columns, step):
            centred = lang.where(at + lang.arange(step) < columns, x.load((row, at), step) - mean, 0.0)
            squares += centred * centred
        inverse = lang.rsqrt(squares.sum() / columns + 1e-5)
        for at in range(0, columns, step):
            out.store((row, at), (x.load((row, at), step) - mean) * inverse * gain.load(at, step))
    return out
