"""The algorithms of more_kernels.py in plain Triton, each with the configurations that the race tries."""

import torch
import triton
import triton.language as tl
from peers import GEMM_KEYS, LOG2_E, offsets, output_tile, tiles
from race import configurations

GEMM_TILES = (128, 128, 64, 4, 3), (128, 128, 64, 8, 4), (128, 256, 64, 8, 3), (128, 256, 64, 8, 4)


@triton.jit
def weight_gradient_kernel(
    x, dy, out, m, n, tokens, ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr
):
    row, column = output_tile(m, n, ROWS, COLUMNS)
    share = tokens // tl.num_programs(1)
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for at in range(0, share, DEPTH):
        token = tl.program_id(1) * share + at + tl.arange(0, DEPTH)
        total = tl.dot(tl.load(x + offsets(token, row, m)).T, tl.load(dy + offsets(token, column, n)), total)
    tl.atomic_add(out + offsets(row, column, n), total, sem="relaxed")


def weight_gradient(x, dy, parts, **config):
    (tokens, m), n = x.shape, dy.shape[1]
    out = x.new_zeros(m, n, dtype=torch.float32)
    weight_gradient_kernel[(*tiles(m, n, config), parts)](x, dy, out, m, n, tokens, **config)
    return out


WEIGHT_GRADIENT = configurations(
    weight_gradient,
    f"parts {GEMM_KEYS}",
    (8, 128, 128, 64, 4, 4),
    (16, 128, 128, 64, 4, 3),
    (2, 64, 64, 128, 4, 4),
)


@triton.jit
def int8_kernel(x, w, scales, out, m, n, k, ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr):
    row, column = output_tile(m, n, ROWS, COLUMNS)
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for at in range(0, k, DEPTH):
        inner = at + tl.arange(0, DEPTH)
        weights = tl.load(w + offsets(column, inner, k)).to(tl.bfloat16)
        total = tl.dot(tl.load(x + offsets(row, inner, k)), weights.T, total)
    tl.store(out + offsets(row, column, n), total * tl.load(scales + column)[None, :])


def int8_gemm(x, w, scales, **config):
    (m, k), n = x.shape, w.shape[0]
    out = x.new_empty(m, n)
    int8_kernel[tiles(m, n, config)](x, w, scales, out, m, n, k, **config)
    return out


INT8_GEMM = configurations(
    int8_gemm, GEMM_KEYS, (64, 128, 64, 4, 4), (64, 64, 128, 4, 4), (64, 32, 256, 4, 3)
)


@triton.jit
def normed_kernel(x, gain, w, out, m, n, k, ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr):
    row, column = output_tile(m, n, ROWS, COLUMNS)
    total, squares = tl.zeros((ROWS, COLUMNS), tl.float32), tl.zeros((ROWS,), tl.float32)
    for at in range(0, k, DEPTH):
        inner = at + tl.arange(0, DEPTH)
        values = tl.load(x + offsets(row, inner, k)).to(tl.float32)
        squares += tl.sum(values * values, 1)
        scaled = (values * tl.load(gain + inner).to(tl.float32)[None, :]).to(tl.bfloat16)
        total = tl.dot(scaled, tl.load(w + offsets(inner, column, n)), total)
    tl.store(out + offsets(row, column, n), total * tl.rsqrt(squares / k + 1e-5)[:, None])


def normed_gemm(x, gain, w, **config):
    (m, k), n = x.shape, w.shape[1]
    out = x.new_empty(m, n)
    normed_kernel[tiles(m, n, config)](x, gain, w, out, m, n, k, **config)
    return out


NORMED_GEMM = configurations(normed_gemm, GEMM_KEYS, *GEMM_TILES)


@triton.jit
def gathered_kernel(
    x, w, tokens, experts, out, m, n, k, ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr
):
    row, column = output_tile(m, n, ROWS, COLUMNS)
    token = tl.load(tokens + row)
    w += tl.load(experts + tl.min(row) // ROWS) * n * k
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for at in range(0, k, DEPTH):
        inner = at + tl.arange(0, DEPTH)
        total = tl.dot(tl.load(x + offsets(token, inner, k)), tl.load(w + offsets(column, inner, k)).T, total)
    tl.store(out + offsets(row, column, n), total)


def gathered_gemm(x, w, tokens, experts, **config):
    m, (_, n, k) = len(tokens), w.shape
    out = x.new_empty(m, n)
    gathered_kernel[tiles(m, n, config)](x, w, tokens, experts, out, m, n, k, **config)
    return out


GATHERED_GEMM = configurations(gathered_gemm, GEMM_KEYS, *GEMM_TILES)


@triton.jit
def paged_kernel(q, k, v, slots, lengths, out, scale, capacity, STEP: tl.constexpr):
    h, heads, b, across = tl.program_id(0), tl.num_programs(0), tl.program_id(1), tl.arange(0, 128)
    own = offsets((b * heads + h) * 16 + tl.arange(0, 16), across, 128)
    q_tile, length = tl.load(q + own), tl.load(lengths + b)
    peak, weight = tl.full((16,), -float("inf"), tl.float32), tl.zeros((16,), tl.float32)
    total = tl.zeros((16, 128), tl.float32)
    for at in range(0, length, STEP):
        key = at + tl.arange(0, STEP)
        places = offsets(tl.load(slots + b * capacity + key) * heads + h, across, 128)
        s = tl.dot(q_tile, tl.load(k + places).T) * (scale * LOG2_E)
        s = tl.where(key[None, :] < length, s, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(s, 1))
        p, decay = tl.exp2(s - new_peak[:, None]), tl.exp2(peak - new_peak)
        peak, weight = new_peak, weight * decay + tl.sum(p, 1)
        total = tl.dot(p.to(tl.bfloat16), tl.load(v + places), total * decay[:, None])
    tl.store(out + own, total / weight[:, None])


def paged_decode(q, k, v, slots, lengths, scale, **config):
    out = torch.empty_like(q)
    paged_kernel[q.shape[1], q.shape[0]](q, k, v, slots, lengths, out, scale, slots.shape[1], **config)
    return out


PAGED_DECODE = configurations(paged_decode, "STEP num_warps num_stages", (64, 4, 3), (128, 4, 3), (64, 4, 5))


@triton.jit
def biased_kernel(q, k, v, bias, out, scale, length, ROWS: tl.constexpr, STEP: tl.constexpr):
    query, base, across = (
        tl.program_id(0) * ROWS + tl.arange(0, ROWS),
        tl.program_id(1) * length,
        tl.arange(0, 128),
    )
    own = offsets(base + query, across, 128)
    q_tile = (tl.load(q + own) * scale).to(tl.bfloat16)
    peak, weight = tl.full((ROWS,), -float("inf"), tl.float32), tl.zeros((ROWS,), tl.float32)
    total = tl.zeros((ROWS, 128), tl.float32)
    for at in range(0, length, STEP):
        key = at + tl.arange(0, STEP)
        theirs = offsets(base + key, across, 128)
        s = tl.dot(q_tile, tl.load(k + theirs).T) + tl.load(bias + offsets(query, key, length))
        new_peak = tl.maximum(peak, tl.max(s, 1))
        p, decay = tl.exp(s - new_peak[:, None]), tl.exp(peak - new_peak)
        peak, weight = new_peak, weight * decay + tl.sum(p, 1)
        total = tl.dot(p.to(tl.bfloat16), tl.load(v + theirs), total * decay[:, None])
    tl.store(out + own, total / weight[:, None])


def biased_attention(q, k, v, bias, scale, **config):
    out, (heads, length, _) = torch.empty_like(q), q.shape
    biased_kernel[length // config["ROWS"], heads](q, k, v, bias, out, scale, length, **config)
    return out


BIASED_ATTENTION = configurations(
    biased_attention, "ROWS STEP num_warps num_stages", (128, 64, 8, 3), (128, 128, 8, 2), (64, 64, 4, 2)
)


@triton.jit
def decayed_kernel(q, k, v, gates, out, length, COLUMNS: tl.constexpr):
    place, column = tl.arange(0, 64), tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    state = tl.zeros((128, COLUMNS), tl.float32)
    for at in range(0, length, 64):
        first = tl.program_id(1) * length + at
        whole, part = offsets(first + place, tl.arange(0, 128), 128), offsets(first + place, column, 128)
        q_tile, k_tile, v_tile = tl.load(q + whole), tl.load(k + whole), tl.load(v + part)
        g, last = tl.load(gates + first + place), tl.load(gates + first + 63)
        scores = tl.dot(q_tile, k_tile.T) * tl.exp(g[:, None] - g[None, :])
        scores = tl.where(place[:, None] >= place[None, :], scores, 0.0)
        total = tl.dot(q_tile, state.to(tl.bfloat16)) * tl.exp(g)[:, None]
        tl.store(out + part, tl.dot(scores.to(tl.bfloat16), v_tile, total))
        state = tl.dot((k_tile * tl.exp(last - g)[:, None]).to(tl.bfloat16).T, v_tile, state * tl.exp(last))


def decayed_attention(q, k, v, gates, **config):
    out, (heads, length, width) = torch.empty_like(v), q.shape
    decayed_kernel[width // config["COLUMNS"], heads](q, k, v, gates, out, length, **config)
    return out


DECAYED_ATTENTION = configurations(
    decayed_attention, "COLUMNS num_warps num_stages", (64, 4, 2), (64, 4, 3), (128, 8, 3), (128, 4, 3)
)


@triton.jit
def softmax_backward_kernel(y, dy, dx, columns, STEP: tl.constexpr, STAGES: tl.constexpr):
    places, products = tl.program_id(0) * columns + tl.arange(0, STEP), tl.zeros((STEP,), tl.float32)
    for at in tl.range(0, columns, STEP, num_stages=STAGES):
        products += tl.load(y + places + at).to(tl.float32) * tl.load(dy + places + at).to(tl.float32)
    total = tl.sum(products)
    for at in tl.range(0, columns, STEP, num_stages=STAGES):
        difference = tl.load(dy + places + at).to(tl.float32) - total
        tl.store(dx + places + at, tl.load(y + places + at).to(tl.float32) * difference)


def softmax_backward(y, dy, **config):
    dx = torch.empty_like(y)
    softmax_backward_kernel[(len(y),)](y, dy, dx, y.shape[1], **config)
    return dx


SOFTMAX_BACKWARD = configurations(
    softmax_backward, "STEP STAGES num_warps", (2048, 1, 4), (2048, 3, 4), (8192, 1, 16), (8192, 1, 32)
)


@triton.jit
def column_sums_kernel(
    x, out, rows, columns, ROWS: tl.constexpr, COLUMNS: tl.constexpr, STAGES: tl.constexpr
):
    column, total = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS), tl.zeros((ROWS, COLUMNS), tl.float32)
    for at in tl.range(0, rows, ROWS, num_stages=STAGES):
        total += tl.load(x + offsets(at + tl.arange(0, ROWS), column, columns)).to(tl.float32)
    tl.store(out + column, tl.sum(total, 0))


def column_sums(x, **config):
    out = x.new_empty(x.shape[1], dtype=torch.float32)
    column_sums_kernel[(x.shape[1] // config["COLUMNS"],)](x, out, *x.shape, **config)
    return out


COLUMN_SUMS = configurations(
    column_sums,
    "ROWS COLUMNS STAGES num_warps",
    (64, 64, 4, 4),
    (512, 16, 4, 8),
    (256, 32, 4, 8),
    (1024, 16, 1, 8),
)


@triton.jit
def recurrence_kernel(x, gates, out, length, width, COLUMNS: tl.constexpr, STAGES: tl.constexpr):
    places = tl.program_id(1) * length * width + tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    h = tl.zeros((COLUMNS,), tl.float32)
    for t in tl.range(length, num_stages=STAGES):
        h = tl.load(gates + places + t * width).to(tl.float32) * h + tl.load(x + places + t * width).to(
            tl.float32
        )
        tl.store(out + places + t * width, h)


def recurrence(x, gates, **config):
    out, (batch, length, width) = torch.empty_like(x), x.shape
    recurrence_kernel[width // config["COLUMNS"], batch](x, gates, out, length, width, **config)
    return out


RECURRENCE = configurations(
    recurrence, "COLUMNS STAGES num_warps", (256, 1, 4), (256, 8, 1), (256, 8, 4), (128, 16, 1)
)
