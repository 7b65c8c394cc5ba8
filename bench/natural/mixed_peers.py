"""The algorithms of mixed.py in plain Triton, each with the configurations that the race tries."""

import torch
import triton
import triton.language as tl
from idiom_peers import ATTENTION_KEYS, attend
from more_peers import GEMM_TILES
from peers import GEMM_KEYS, LOG2_E, offsets, output_tile, tiles
from race import configurations

FIXED = tl.constexpr
BF16, F32 = tl.constexpr(tl.bfloat16), tl.constexpr(tl.float32)
ROW_STEPS = "STEP num_warps", (1024, 4), (2048, 4), (4096, 8), (8192, 16)


@triton.jit
def gated_kernel(x, gate, up, out, m, n, k, ROWS: FIXED, COLUMNS: FIXED, DEPTH: FIXED):
    row, column = output_tile(m, n, ROWS, COLUMNS)
    g, u = tl.zeros((ROWS, COLUMNS), F32), tl.zeros((ROWS, COLUMNS), F32)
    for at in range(0, k, DEPTH):
        inner = at + tl.arange(0, DEPTH)
        x_tile = tl.load(x + offsets(row, inner, k))
        g = tl.dot(x_tile, tl.load(gate + offsets(column, inner, k)).T, g)
        u = tl.dot(x_tile, tl.load(up + offsets(column, inner, k)).T, u)
    tl.store(out + offsets(row, column, n), g * tl.sigmoid(g) * u)


def gated_mlp(x, gate, up, **config):
    (m, k), n = x.shape, len(gate)
    out = x.new_empty(m, n)
    gated_kernel[tiles(m, n, config)](x, gate, up, out, m, n, k, **config)
    return out


GATED_MLP = configurations(
    gated_mlp, GEMM_KEYS, (128, 64, 64, 4, 3), (128, 128, 64, 8, 3), (128, 128, 64, 8, 4)
)


@triton.jit
def zero_point_kernel(x, packed, zeros, scales, out, m, n, k, ROWS: FIXED, COLUMNS: FIXED, DEPTH: FIXED):
    row, first = tl.program_id(1) * ROWS + tl.arange(0, ROWS), tl.program_id(0) * COLUMNS
    column, word = (
        first + tl.arange(0, COLUMNS),
        tl.program_id(0) * (COLUMNS // 8) + tl.arange(0, COLUMNS // 8),
    )
    shifts, total = tl.arange(0, 8) * 4, tl.zeros((ROWS, COLUMNS), F32)
    for at in range(0, k, DEPTH):
        inner, group = at + tl.arange(0, DEPTH), at // 128 * n + column
        words = tl.load(packed + offsets(inner, word, tl.multiple_of(n // 8, 16)))
        codes = ((words[:, :, None] >> shifts[None, None, :]) & 15).reshape(DEPTH, COLUMNS).to(tl.float16)
        w = (codes - tl.load(zeros + group)[None, :]) * tl.load(scales + group)[None, :]
        total = tl.dot(tl.load(x + offsets(row, inner, k)), w, total)
    tl.store(out + offsets(row, column, n), total)


def zero_point_gemm(x, packed, zeros, scales, **config):
    (m, k), n = x.shape, scales.shape[1]
    out, grid = x.new_empty(m, n), (n // config["COLUMNS"], m // config["ROWS"])
    zero_point_kernel[grid](x, packed, zeros, scales, out, m, n, k, **config)
    return out


ZERO_POINT_GEMM = configurations(
    zero_point_gemm, GEMM_KEYS, (64, 128, 64, 4, 4), (64, 64, 128, 4, 4), (128, 128, 64, 8, 3)
)


@triton.jit
def ternary_kernel(x, w, out, m, n, k, ROWS: FIXED, COLUMNS: FIXED, DEPTH: FIXED):
    row, column = output_tile(m, n, ROWS, COLUMNS)
    shifts, total = (tl.arange(0, 4) * 2).to(tl.uint8), tl.zeros((ROWS, COLUMNS), tl.int32)
    for at in range(0, k, DEPTH):
        quads = tl.load(w + offsets(at // 4 + tl.arange(0, DEPTH // 4), column, n))
        codes = ((quads[:, None, :] >> shifts[None, :, None]) & 3).reshape(DEPTH, COLUMNS)
        x_tile = tl.load(x + offsets(row, at + tl.arange(0, DEPTH), k))
        total = tl.dot(x_tile, codes.to(tl.int8) - 1, total, out_dtype=tl.int32)
    tl.store(out + offsets(row, column, n), total)


def ternary_gemm(x, w, **config):
    (m, k), n = x.shape, w.shape[1]
    out = x.new_empty(m, n, dtype=torch.int32)
    ternary_kernel[tiles(m, n, config)](x, w, out, m, n, k, **config)
    return out


TERNARY_GEMM = configurations(
    ternary_gemm, GEMM_KEYS, (128, 128, 128, 4, 3), (128, 128, 128, 8, 4), (256, 128, 128, 8, 3)
)


@triton.jit
def states_kernel(k, v, decays, states, length, ROWS: FIXED, COLUMNS: FIXED):
    row, column = (
        tl.program_id(0) * ROWS + tl.arange(0, ROWS),
        tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS),
    )
    base, place, decay = tl.program_id(2) * length, tl.arange(0, 64), tl.load(decays + tl.program_id(2))
    state, fading = tl.zeros((ROWS, COLUMNS), F32), tl.exp(decay * (63 - place))
    for at in range(base, base + length, 64):
        tl.store(states + offsets(at // 64 * 128 + row, column, 128), state)
        values = (tl.load(v + offsets(at + place, column, 128)) * fading[:, None]).to(BF16)
        state = tl.dot(tl.load(k + offsets(at + place, row, 128)).T, values, state * tl.exp(decay * 64))


def chunk_states(k, v, decays, **config):
    heads, length, width = k.shape
    states = k.new_empty(heads, length // 64, width, width)
    states_kernel[width // config["ROWS"], width // config["COLUMNS"], heads](
        k, v, decays, states, length, **config
    )
    return states


CHUNK_STATES = configurations(
    chunk_states, "ROWS COLUMNS num_warps num_stages", (64, 64, 4, 3), (64, 64, 4, 4), (128, 64, 8, 3)
)


@triton.jit
def window_kernel(q, k, v, out, scale, length, ROWS: FIXED, STEP: FIXED):
    first, base, across = tl.program_id(0) * ROWS, tl.program_id(1) * length, tl.arange(0, 256)
    query = first + tl.arange(0, ROWS)
    q_tile, total = tl.load(q + offsets(base + query, across, 256)), tl.zeros((ROWS, 256), F32)
    peak, weight = tl.full((ROWS,), -1e30, F32), tl.zeros((ROWS,), F32)
    for at in range(tl.maximum(first - 1024, 0), first + ROWS, STEP):
        key = at + tl.arange(0, STEP)
        places, behind = offsets(base + key, across, 256), query[:, None] - key[None, :]
        s = tl.dot(q_tile, tl.load(k + places).T) * (scale * LOG2_E)
        s = tl.where((behind >= 0) & (behind < 1024), s, -float("inf"))
        peak, weight, total = attend(s, tl.load(v + places), peak, weight, total)
    tl.store(out + offsets(base + query, across, 256), total / weight[:, None])


def window_attention(q, k, v, scale, **config):
    out = torch.empty_like(q)
    window_kernel[q.shape[1] // config["ROWS"], len(q)](q, k, v, out, scale, q.shape[1], **config)
    return out


WINDOW_ATTENTION = configurations(
    window_attention, ATTENTION_KEYS, (128, 64, 8, 2), (128, 32, 8, 3), (64, 32, 4, 2)
)


@triton.jit
def part_kernel(q, k, v, means, logs, scale, length, STEP: FIXED):
    part, h, row, across = tl.program_id(0), tl.program_id(1), tl.arange(0, 16), tl.arange(0, 128)
    q_tile, total = (
        tl.load(q + offsets(h * 8 + row, across, 128), (row < 8)[:, None], 0.0),
        tl.zeros((16, 128), F32),
    )
    peak, weight, span = (
        tl.full((16,), -float("inf"), F32),
        tl.zeros((16,), F32),
        tl.cdiv(length, 8 * STEP) * STEP,
    )
    for at in range(part * span, tl.minimum(part * span + span, length), STEP):
        key = at + tl.arange(0, STEP)
        places = offsets(h * length + key, across, 128)
        s = tl.dot(q_tile, tl.load(k + places).T) * (scale * LOG2_E)
        s = tl.where((key < length)[None, :], s, -float("inf"))
        peak, weight, total = attend(s, tl.load(v + places), peak, weight, total)
    own = (h * 8 + row) * 8 + part
    tl.store(means + offsets(own, across, 128), total / weight[:, None], (row < 8)[:, None])
    tl.store(logs + own, peak + tl.log2(weight), row < 8)


@triton.jit
def join_kernel(means, logs, out):
    own, across = tl.program_id(0) * 8 + tl.arange(0, 8), tl.arange(0, 128)
    log = tl.load(logs + own)
    share = tl.exp2(log - tl.max(log))
    total = tl.sum(tl.load(means + offsets(own, across, 128)) * share[:, None], 0)
    tl.store(out + tl.program_id(0) * 128 + across, total / tl.sum(share))


def split_decode(q, k, v, scale, **config):
    out, (heads, length, _) = torch.empty_like(q), k.shape
    means, logs = (q.new_empty(heads, 8, 8, *rest, dtype=torch.float32) for rest in ([128], []))
    part_kernel[8, heads](q, k, v, means, logs, scale, length, **config)
    join_kernel[(heads * 8,)](means, logs, out)
    return out


SPLIT_DECODE = configurations(split_decode, "STEP num_warps num_stages", (64, 4, 3), (128, 4, 2), (32, 2, 3))


@triton.jit
def filter_kernel(
    x, dy, out, pixels, height, width, channels, filters, ROWS: FIXED, COLUMNS: FIXED, DEPTH: FIXED
):
    row, channel = output_tile(filters, channels, ROWS, COLUMNS)
    tap, total = tl.program_id(1), tl.zeros((ROWS, COLUMNS), F32)
    for at in range(0, pixels, DEPTH):
        pixel = at + tl.arange(0, DEPTH)
        down, across = pixel // width % height + tap // 3 - 1, pixel % width + tap % 3 - 1
        inside = (down >= 0) & (down < height) & (across >= 0) & (across < width)
        source = pixel + (tap // 3 - 1) * width + tap % 3 - 1
        patch = tl.load(x + offsets(source, channel, channels), inside[:, None], 0.0)
        total = tl.dot(tl.load(dy + offsets(pixel, row, filters)).T, patch, total)
    tl.store(out + offsets(tap * filters + row, channel, channels), total)


def filter_gradient(x, dy, **config):
    (images, height, width, channels), filters = x.shape, dy.shape[3]
    out, grid = x.new_empty(9, filters, channels, dtype=torch.float32), (*tiles(filters, channels, config), 9)
    filter_kernel[grid](x, dy, out, images * height * width, height, width, channels, filters, **config)
    return out


FILTER_GRADIENT = configurations(filter_gradient, GEMM_KEYS, *GEMM_TILES[:3], (64, 128, 64, 4, 4))


@triton.jit
def sparse_kernel(blocks, places, starts, x, out, n, COLUMNS: FIXED):
    i, column, side = tl.program_id(0), tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS), tl.arange(0, 64)
    total = tl.zeros((64, COLUMNS), F32)
    for at in range(tl.load(starts + i), tl.load(starts + i + 1)):
        rows = tl.load(x + offsets(tl.load(places + at) * 64 + side, column, n))
        total = tl.dot(tl.load(blocks + offsets(at * 64 + side, side, 64)), rows, total)
    tl.store(out + offsets(i * 64 + side, column, n), total)


def block_sparse_gemm(blocks, places, starts, x, **config):
    rows, n = len(starts) - 1, x.shape[1]
    out = x.new_empty(rows * 64, n)
    sparse_kernel[rows, n // config["COLUMNS"]](blocks, places, starts, x, out, n, **config)
    return out


BLOCK_SPARSE_GEMM = configurations(
    block_sparse_gemm, "COLUMNS num_warps num_stages", (128, 4, 3), (128, 4, 5), (256, 4, 3), (256, 8, 5)
)


@triton.jit
def scattered_kernel(x, w, places, shares, experts, out, m, n, k, ROWS: FIXED, COLUMNS: FIXED, DEPTH: FIXED):
    row, column = output_tile(m, n, ROWS, COLUMNS)
    expert, total = tl.load(experts + tl.min(row) // 128), tl.zeros((ROWS, COLUMNS), F32)
    for at in range(0, k, DEPTH):
        inner = at + tl.arange(0, DEPTH)
        right = tl.load(w + offsets(expert * n + column, inner, k))
        total = tl.dot(tl.load(x + offsets(row, inner, k)), right.T, total)
    tl.store(out + offsets(tl.load(places + row), column, n), total * tl.load(shares + row)[:, None])


def scattered_gemm(x, w, places, shares, experts, **config):
    (m, k), n = x.shape, w.shape[1]
    out = x.new_empty(m, n)
    scattered_kernel[tiles(m, n, config)](x, w, places, shares, experts, out, m, n, k, **config)
    return out


SCATTERED_GEMM = configurations(scattered_gemm, GEMM_KEYS, *GEMM_TILES)


@triton.jit
def adapter_kernel(x, a, b, chosen, out, n, k, STEP: FIXED):
    row, rank, own = (
        tl.program_id(0) * 32 + tl.arange(0, 32),
        tl.arange(0, 16),
        tl.load(chosen + tl.program_id(0)),
    )
    low = tl.zeros((32, 16), F32)
    for at in range(0, k, STEP):
        inner = at + tl.arange(0, STEP)
        low = tl.dot(
            tl.load(x + offsets(row, inner, k)), tl.load(a + offsets(own * k + inner, rank, 16)), low
        )
    for at in range(0, n, STEP):
        column = at + tl.arange(0, STEP)
        right = tl.load(b + offsets(own * 16 + rank, column, n))
        tl.store(out + offsets(row, column, n), tl.dot(low.to(BF16), right))


def adapters(x, a, b, chosen, **config):
    (m, k), n = x.shape, b.shape[2]
    out = x.new_empty(m, n)
    adapter_kernel[(m // 32,)](x, a, b, chosen, out, n, k, **config)
    return out


ADAPTERS = configurations(adapters, "STEP num_warps num_stages", (128, 4, 4), (128, 2, 4), (256, 4, 3))


@triton.jit
def covariance_kernel(x, means, out, tokens, channels, ROWS: FIXED, COLUMNS: FIXED, DEPTH: FIXED):
    row, column = output_tile(channels, channels, ROWS, COLUMNS)
    b, total = tl.program_id(1), tl.zeros((ROWS, COLUMNS), F32)
    down, across = tl.load(means + b * channels + row), tl.load(means + b * channels + column)
    for at in range(0, tokens, DEPTH):
        token = b * tokens + at + tl.arange(0, DEPTH)
        left = tl.load(x + offsets(token, row, channels)) - down[None, :]
        right = tl.load(x + offsets(token, column, channels)) - across[None, :]
        total = tl.dot(left.to(BF16).T, right.to(BF16), total)
    tl.store(out + offsets(b * channels + row, column, channels), total / tokens)


def covariance(x, means, **config):
    batch, tokens, channels = x.shape
    out = means.new_empty(batch, channels, channels)
    covariance_kernel[(*tiles(channels, channels, config), batch)](x, means, out, tokens, channels, **config)
    return out


COVARIANCE = configurations(covariance, GEMM_KEYS, *GEMM_TILES[:3])


@triton.jit
def router_kernel(x, w, out, k, ROWS: FIXED, DEPTH: FIXED):
    row, expert, s = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, 64), tl.zeros((ROWS, 64), F32)
    for at in range(0, k, DEPTH):
        inner = at + tl.arange(0, DEPTH)
        s = tl.dot(tl.load(x + offsets(row, inner, k)), tl.load(w + offsets(inner, expert, 64)), s)
    p = tl.exp(s - tl.max(s, 1)[:, None])
    tl.store(out + offsets(row, expert, 64), p / tl.sum(p, 1)[:, None])


def router(x, w, **config):
    out = x.new_empty(len(x), 64, dtype=torch.float32)
    router_kernel[(len(x) // config["ROWS"],)](x, w, out, x.shape[1], **config)
    return out


ROUTER = configurations(
    router, "ROWS DEPTH num_warps num_stages", (64, 64, 4, 5), (64, 128, 4, 4), (128, 128, 8, 4)
)


@triton.jit
def divergence_kernel(teacher, student, out, columns, STEP: FIXED):
    t_peak, s_peak, t_weight, s_weight, cross = -float("inf"), -float("inf"), 0.0, 0.0, 0.0
    for at in range(0, columns, STEP):
        places = tl.program_id(0) * columns + at + tl.arange(0, STEP)
        t, s = tl.load(teacher + places).to(F32), tl.load(student + places).to(F32)
        t_new, s_new = tl.maximum(t_peak, tl.max(t)), tl.maximum(s_peak, tl.max(s))
        p, decay = tl.exp(t - t_new), tl.exp(t_peak - t_new)
        t_weight, cross = t_weight * decay + tl.sum(p), cross * decay + tl.sum(p * (t - s))
        s_weight = s_weight * tl.exp(s_peak - s_new) + tl.sum(tl.exp(s - s_new))
        t_peak, s_peak = t_new, s_new
    tl.store(out + tl.program_id(0), cross / t_weight - t_peak - tl.log(t_weight) + s_peak + tl.log(s_weight))


def divergence(teacher, student, **config):
    out = teacher.new_empty(len(teacher), dtype=torch.float32)
    divergence_kernel[(len(out),)](teacher, student, out, teacher.shape[1], **config)
    return out


DIVERGENCE = configurations(divergence, *ROW_STEPS)


@triton.jit
def softmax_kernel(x, out, columns, STEP: FIXED):
    x, out, across = x + tl.program_id(0) * columns, out + tl.program_id(0) * columns, tl.arange(0, STEP)
    peak, weight = -float("inf"), 0.0
    for at in range(0, columns, STEP):
        values = tl.load(x + at + across, at + across < columns, -float("inf")).to(F32)
        new_peak = tl.maximum(peak, tl.max(values))
        peak, weight = new_peak, weight * tl.exp(peak - new_peak) + tl.sum(tl.exp(values - new_peak))
    for at in range(0, columns, STEP):
        inside = at + across < columns
        tl.store(out + at + across, tl.exp(tl.load(x + at + across, inside).to(F32) - peak) / weight, inside)


def long_softmax(x, **config):
    out = torch.empty_like(x)
    softmax_kernel[(len(x),)](x, out, x.shape[1], **config)
    return out


LONG_SOFTMAX = configurations(long_softmax, *ROW_STEPS)


@triton.jit
def group_kernel(x, gain, out, pixels, channels, STEP: FIXED):
    channel, pixel = tl.program_id(0) * 32 + tl.arange(0, 32), tl.program_id(1) * pixels + tl.arange(0, STEP)
    sums, squares = tl.zeros((STEP, 32), F32), tl.zeros((STEP, 32), F32)
    for at in range(0, pixels, STEP):
        values = tl.load(x + offsets(at + pixel, channel, channels)).to(F32)
        sums, squares = sums + values, squares + values * values
    mean, square = tl.sum(sums) / (pixels * 32), tl.sum(squares) / (pixels * 32)
    factor = tl.rsqrt(square - mean * mean + 1e-5) * tl.load(gain + channel)[None, :]
    for at in range(0, pixels, STEP):
        y = (tl.load(x + offsets(at + pixel, channel, channels)).to(F32) - mean) * factor
        tl.store(out + offsets(at + pixel, channel, channels), y * tl.sigmoid(y))


def group_norm(x, gain, **config):
    (batch, pixels, channels), out = x.shape, torch.empty_like(x)
    group_kernel[channels // 32, batch](x, gain, out, pixels, channels, **config)
    return out


GROUP_NORM = configurations(group_norm, "STEP num_warps", (128, 4), (256, 8), (512, 16))


@triton.jit
def vector_kernel(w, scales, x, out, k, ROWS: FIXED, STEP: FIXED):
    row, total = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.zeros((ROWS, STEP), F32)
    for at in range(0, k, STEP):
        inner = at + tl.arange(0, STEP)
        total += tl.load(w + offsets(row, inner, k)).to(F32) * tl.load(x + inner).to(F32)[None, :]
    tl.store(out + row, tl.sum(total, 1) * tl.load(scales + row))


def matrix_vector(w, scales, x, **config):
    out = x.new_empty(len(w))
    vector_kernel[(len(w) // config["ROWS"],)](w, scales, x, out, len(x), **config)
    return out


MATRIX_VECTOR = configurations(matrix_vector, "ROWS STEP num_warps", (8, 512, 4), (4, 1024, 4), (4, 2048, 8))


@triton.jit
def scan_kernel(u, steps, a, b, c, out, length, width, COLUMNS: FIXED):
    column, state = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS), tl.arange(0, 16)
    rates, h = tl.load(a + offsets(column, state, 16)), tl.zeros((COLUMNS, 16), F32)
    for t in range(tl.program_id(1) * length, (tl.program_id(1) + 1) * length):
        step = tl.load(steps + t * width + column).to(F32)
        pushed = step * tl.load(u + t * width + column).to(F32)
        h = h * tl.exp(step[:, None] * rates) + pushed[:, None] * tl.load(b + t * 16 + state)[None, :]
        tl.store(out + t * width + column, tl.sum(h * tl.load(c + t * 16 + state)[None, :], 1))


def selective_scan(u, steps, a, b, c, **config):
    (batch, length, width), out = u.shape, torch.empty_like(u)
    scan_kernel[width // config["COLUMNS"], batch](u, steps, a, b, c, out, length, width, **config)
    return out


SELECTIVE_SCAN = configurations(selective_scan, "COLUMNS num_warps", (64, 4), (32, 1), (16, 1))


@triton.jit
def rotation_kernel(x, cos, sin, out, heads, STEP: FIXED):
    t, half = tl.program_id(0), tl.arange(0, 64)
    c, s = tl.load(cos + t * 64 + half)[None, :], tl.load(sin + t * 64 + half)[None, :]
    for h in range(0, heads, STEP):
        places = offsets(t * heads + h + tl.arange(0, STEP), half, 128)
        low, high = tl.load(x + places).to(F32), tl.load(x + places + 64).to(F32)
        inverse = tl.rsqrt(tl.sum(low * low + high * high, 1) / 128 + 1e-6)[:, None]
        tl.store(out + places, (low * c - high * s) * inverse)
        tl.store(out + places + 64, (high * c + low * s) * inverse)


def normed_rotation(x, cos, sin, **config):
    out = torch.empty_like(x)
    rotation_kernel[(len(x),)](x, cos, sin, out, x.shape[1], **config)
    return out


NORMED_ROTATION = configurations(normed_rotation, "STEP num_warps", (8, 2), (16, 4), (32, 4))
