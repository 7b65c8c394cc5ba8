"""The algorithms of held_out.py in plain Triton, each with the configurations that the race tries."""

import torch
import triton
import triton.language as tl
from idiom_peers import ATTENTION_KEYS, attend
from mixed_peers import BF16, F32, FIXED, ROW_STEPS
from more_peers import GEMM_TILES
from peers import FP8_MAX, GEMM_KEYS, LOG2_E, offsets, output_tile, tiles
from race import configurations


@triton.jit
def capped_kernel(q, k, v, d_out, lse, delta, dq, length, ROWS: FIXED, STEP: FIXED):
    first, base, across = tl.program_id(0) * ROWS, tl.program_id(1) * length, tl.arange(0, 128)
    query, total = first + tl.arange(0, ROWS), tl.zeros((ROWS, 128), F32)
    own = offsets(base + query, across, 128)
    q_tile, d_tile = tl.load(q + own), tl.load(d_out + own)
    shift, correction = tl.load(lse + base + query)[:, None], tl.load(delta + base + query)[:, None]
    for at in range(0, first + ROWS, STEP):
        key = at + tl.arange(0, STEP)
        theirs = offsets(base + key, across, 128)
        k_step = tl.load(k + theirs)
        t = 2 * tl.sigmoid(tl.dot(q_tile, k_step.T) * (2 / 340)) - 1
        p = tl.where(query[:, None] >= key[None, :], tl.exp(30 * t - shift), 0.0)
        ds = p * (tl.dot(d_tile, tl.load(v + theirs).T) - correction) * (1 - t * t)
        total = tl.dot(ds.to(BF16), k_step, total)
    tl.store(dq + own, total * (30 / 340))


def capped_gradient(q, *others, **config):
    dq = torch.empty_like(q)
    capped_kernel[q.shape[1] // config["ROWS"], len(q)](q, *others, dq, q.shape[1], **config)
    return dq


CAPPED_GRADIENT = configurations(
    capped_gradient, ATTENTION_KEYS, (128, 64, 8, 3), (64, 64, 4, 2), (128, 32, 8, 4)
)


@triton.jit
def float4_kernel(x, w, scales, out, m, n, k, ROWS: FIXED, COLUMNS: FIXED):
    row, column = output_tile(m, n, ROWS, COLUMNS)
    total = tl.zeros((ROWS, COLUMNS), F32)
    for at in range(0, k, 128):
        pairs = tl.load(w + offsets(column, at // 2 + tl.arange(0, 64), tl.multiple_of(k // 2, 16)))
        codes = tl.interleave(pairs & 15, pairs >> 4).reshape(COLUMNS, 4, 32).to(tl.uint16)
        values = ((codes & 8) << 12 | (codes & 7) << 9).to(tl.float16, bitcast=True) * 16384.0
        factors = tl.load(scales + offsets(column, at // 32 + tl.arange(0, 4), tl.multiple_of(k // 32, 4)))
        weights = (values * factors[:, :, None]).reshape(COLUMNS, 128)
        total = tl.dot(tl.load(x + offsets(row, at + tl.arange(0, 128), k)), weights.T, total)
    tl.store(out + offsets(row, column, n), total)


def float4_gemm(x, w, scales, **config):
    (m, k), n = x.shape, len(w)
    out = x.new_empty(m, n)
    float4_kernel[tiles(m, n, config)](x, w, scales, out, m, n, k, **config)
    return out


FLOAT4_GEMM = configurations(
    float4_gemm, "ROWS COLUMNS num_warps num_stages", (64, 128, 4, 3), (64, 64, 4, 4), (64, 32, 4, 4)
)


@triton.jit
def linear_kernel(q, k, d_out, dv, length, COLUMNS: FIXED):
    column, across = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS), tl.arange(0, 128)
    place, state = tl.arange(0, 64), tl.zeros((128, COLUMNS), F32)
    for number in range(length // 64 - 1, -1, -1):
        row = tl.program_id(1) * length + number * 64 + place
        q_tile, k_tile = tl.load(q + offsets(row, across, 128)), tl.load(k + offsets(row, across, 128))
        d_tile = tl.load(d_out + offsets(row, column, 128))
        scores = tl.where(place[:, None] <= place[None, :], tl.dot(k_tile, q_tile.T), 0.0)
        tl.store(
            dv + offsets(row, column, 128), tl.dot(scores.to(BF16), d_tile, tl.dot(k_tile, state.to(BF16)))
        )
        state = tl.dot(q_tile.T, d_tile, state)


def linear_gradient(q, k, d_out, **config):
    dv = torch.empty_like(q)
    linear_kernel[128 // config["COLUMNS"], len(q)](q, k, d_out, dv, q.shape[1], **config)
    return dv


LINEAR_GRADIENT = configurations(
    linear_gradient, "COLUMNS num_warps num_stages", (64, 4, 3), (64, 4, 4), (64, 8, 3), (32, 4, 2)
)


@triton.jit
def decode_kernel(q, k, v, table, out, pages):
    own, across = tl.program_id(0) * 32 + tl.arange(0, 32), tl.arange(0, 256)
    q_tile, total = tl.load(q + offsets(own, across, 256)), tl.zeros((32, 256), F32)
    peak, weight = tl.full((32,), -float("inf"), F32), tl.zeros((32,), F32)
    for number in range(pages):
        places = offsets(
            tl.load(table + tl.program_id(0) * pages + number) * 64 + tl.arange(0, 64), across, 256
        )
        s = tl.dot(q_tile, tl.load(k + places).T) * (LOG2_E / 16)
        peak, weight, total = attend(s, tl.load(v + places), peak, weight, total)
    tl.store(out + offsets(own, across, 256), total / weight[:, None])


def shared_decode(q, k, v, table, **config):
    out = torch.empty_like(q)
    decode_kernel[(len(q),)](q, k, v, table, out, table.shape[1], **config)
    return out


SHARED_DECODE = configurations(shared_decode, "num_warps num_stages", (4, 3), (8, 3), (4, 5), (8, 5))


@triton.jit
def dilated_kernel(x, w, out, length, channels, filters, ROWS: FIXED, COLUMNS: FIXED, DEPTH: FIXED):
    row, column = output_tile(length, filters, ROWS, COLUMNS)
    base, total = tl.program_id(1) * length, tl.zeros((ROWS, COLUMNS), F32)
    for tap in range(7):
        source = row + 3 * (tap - 6)
        for at in range(0, channels, DEPTH):
            inner = at + tl.arange(0, DEPTH)
            shifted = tl.load(x + offsets(base + source, inner, channels), (source >= 0)[:, None], 0.0)
            total = tl.dot(shifted, tl.load(w + offsets(tap * channels + inner, column, filters)), total)
    tl.store(out + offsets(base + row, column, filters), total)


def dilated_convolution(x, w, **config):
    (batch, length, channels), filters = x.shape, w.shape[2]
    out = x.new_empty(batch, length, filters)
    dilated_kernel[(*tiles(length, filters, config), batch)](x, w, out, length, channels, filters, **config)
    return out


DILATED_CONVOLUTION = configurations(dilated_convolution, GEMM_KEYS, *GEMM_TILES)


@triton.jit
def neighbour_kernel(
    x, neighbours, w, out, points, channels, filters, ROWS: FIXED, COLUMNS: FIXED, DEPTH: FIXED
):
    point, column = output_tile(points, filters, ROWS, COLUMNS)
    inner, total = tl.arange(0, DEPTH), tl.zeros((ROWS, COLUMNS), F32)
    for at in range(0, 9 * channels, DEPTH):
        row = tl.load(neighbours + at // channels * points + point)
        channel = tl.multiple_of(at % channels, DEPTH) + inner
        picked = tl.load(x + offsets(row, channel, channels), (row >= 0)[:, None], 0.0)
        total = tl.dot(picked, tl.load(w + offsets(at + inner, column, filters)), total)
    tl.store(out + offsets(point, column, filters), total)


def neighbour_gemm(x, neighbours, w, **config):
    (points, channels), filters = x.shape, w.shape[1]
    out = x.new_empty(points, filters)
    neighbour_kernel[tiles(points, filters, config)](
        x, neighbours, w, out, points, channels, filters, **config
    )
    return out


NEIGHBOUR_GEMM = configurations(neighbour_gemm, GEMM_KEYS, *GEMM_TILES)


@triton.jit
def entropy_kernel(logits, out, columns, STEP: FIXED):
    peak, weight, moment = -float("inf"), 0.0, 0.0
    for at in range(0, columns, STEP):
        column = at + tl.arange(0, STEP)
        x = tl.load(logits + tl.program_id(0) * columns + column, column < columns, -1e4).to(F32)
        new_peak = tl.maximum(peak, tl.max(x))
        p, decay = tl.exp(x - new_peak), tl.exp(peak - new_peak)
        peak, weight, moment = new_peak, weight * decay + tl.sum(p), moment * decay + tl.sum(p * x)
    tl.store(out + tl.program_id(0), peak + tl.log(weight) - moment / weight)


def entropy(logits, **config):
    out = logits.new_empty(len(logits), dtype=torch.float32)
    entropy_kernel[(len(out),)](logits, out, logits.shape[1], **config)
    return out


ENTROPY = configurations(entropy, *ROW_STEPS[:1], (4096, 4), *ROW_STEPS[2:])


@triton.jit
def modulation_kernel(x, dy, gain, dx, d_gain, length, STAGES: FIXED):
    across, first = tl.arange(0, 2048), tl.program_id(1) * length + tl.program_id(0) * 32
    g, share = tl.load(gain + tl.program_id(1) * 2048 + across), tl.zeros((2048,), F32)
    for row in tl.range(first, first + 32, num_stages=STAGES):
        values, d = tl.load(x + row * 2048 + across).to(F32), tl.load(dy + row * 2048 + across).to(F32)
        inverse = tl.rsqrt(tl.sum(values * values) / 2048 + 1e-6)
        normal = values * inverse
        tl.store(dx + row * 2048 + across, (d * g - normal * (tl.sum(d * g * normal) / 2048)) * inverse)
        share += d * normal
    tl.atomic_add(d_gain + tl.program_id(1) * 2048 + across, share, sem="relaxed")


def modulation_backward(x, dy, gain, **config):
    dx, d_gain = torch.empty_like(x), torch.zeros_like(gain)
    modulation_kernel[x.shape[1] // 32, len(x)](x, dy, gain, dx, d_gain, x.shape[1], **config)
    return dx, d_gain


MODULATION_BACKWARD = configurations(modulation_backward, "STAGES num_warps", (1, 4), (1, 8), (3, 4), (3, 8))


@triton.jit
def gated_kernel(gate, up, out, scales, rows, columns, ROWS: FIXED):
    row = tl.program_id(1) * ROWS + tl.arange(0, ROWS)
    places = offsets(row, tl.program_id(0) * 128 + tl.arange(0, 128), columns)
    g = tl.load(gate + places).to(F32)
    y = g * tl.sigmoid(g) * tl.load(up + places).to(F32)
    scale = tl.maximum(tl.max(tl.abs(y), 1), 1e-12) / FP8_MAX
    tl.store(out + places, (y * (1 / scale)[:, None]).to(tl.float8e4nv))
    tl.store(scales + tl.program_id(0) * rows + row, scale)


def gated_fp8(gate, up, **config):
    rows, columns = gate.shape
    out = torch.empty_like(gate, dtype=torch.float8_e4m3fn)
    scales = gate.new_empty(columns // 128, rows, dtype=torch.float32)
    gated_kernel[columns // 128, rows // config["ROWS"]](gate, up, out, scales, rows, columns, **config)
    return out, scales


GATED_FP8 = configurations(gated_fp8, "ROWS num_warps", (32, 4), (16, 4), (64, 8))


@triton.jit
def lora_kernel(x, w, a, b, sizes, out, m, n, k, ROWS: FIXED, COLUMNS: FIXED, DEPTH: FIXED):
    row, column = output_tile(m, n, ROWS, COLUMNS)
    rank, total, low = tl.arange(0, 64), tl.zeros((ROWS, COLUMNS), F32), tl.zeros((ROWS, 64), F32)
    for at in range(0, k, DEPTH):
        inner = at + tl.arange(0, DEPTH)
        x_tile = tl.load(x + offsets(row, inner, k))
        total = tl.dot(x_tile, tl.load(w + offsets(column, inner, k)).T, total)
        low = tl.dot(x_tile, tl.load(a + offsets(rank, inner, k)).T, low)
    total = tl.dot(low.to(BF16), tl.load(b + offsets(column, rank, 64)).T, total)
    tl.store(out + offsets(row, column, n), total * tl.load(sizes + column)[None, :])


def weighted_lora(x, w, a, b, sizes, **config):
    (m, k), n = x.shape, len(w)
    out = x.new_empty(m, n)
    lora_kernel[tiles(m, n, config)](x, w, a, b, sizes, out, m, n, k, **config)
    return out


WEIGHTED_LORA = configurations(weighted_lora, GEMM_KEYS, *GEMM_TILES[:3])


@triton.jit
def sampled_kernel(x, w, places, out, k, DEPTH: FIXED):
    number, side, total = tl.program_id(0), tl.arange(0, 128), tl.zeros((128, 128), F32)
    row, column = tl.load(places + 2 * number) * 128 + side, tl.load(places + 2 * number + 1) * 128 + side
    for at in range(0, k, DEPTH):
        inner = at + tl.arange(0, DEPTH)
        total = tl.dot(tl.load(x + offsets(row, inner, k)), tl.load(w + offsets(column, inner, k)).T, total)
    tl.store(out + offsets(number * 128 + side, side, 128), total)


def sampled_gemm(x, w, places, **config):
    out = x.new_empty(len(places), 128, 128)
    sampled_kernel[(len(places),)](x, w, places, out, x.shape[1], **config)
    return out


SAMPLED_GEMM = configurations(sampled_gemm, "DEPTH num_warps num_stages", (64, 4, 3), (64, 8, 3), (64, 8, 4))


@triton.jit
def moments_kernel(x, means, variances, tokens, channels, STEP: FIXED, COLUMNS: FIXED):
    b, column = tl.program_id(1), tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    sums, squares = tl.zeros((COLUMNS,), F32), tl.zeros((COLUMNS,), F32)
    for at in range(0, tokens, STEP):
        values = tl.load(x + offsets(b * tokens + at + tl.arange(0, STEP), column, channels)).to(F32)
        sums, squares = sums + tl.sum(values, 0), squares + tl.sum(values * values, 0)
    tl.store(means + b * channels + column, sums / tokens)
    tl.store(variances + b * channels + column, squares / tokens - sums * sums / (tokens * tokens))


def column_moments(x, **config):
    batch, tokens, channels = x.shape
    means, variances = (x.new_empty(batch, channels, dtype=torch.float32) for _ in range(2))
    moments_kernel[channels // config["COLUMNS"], batch](x, means, variances, tokens, channels, **config)
    return means, variances


COLUMN_MOMENTS = configurations(
    column_moments, "STEP COLUMNS num_warps", (32, 128, 4), (128, 128, 8), (128, 64, 4)
)
