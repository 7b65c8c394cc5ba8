"""The algorithms of layers.py in plain Triton, each with the configurations that the race tries."""

import torch
import triton
import triton.language as tl
from peers import FP8_MAX, LOG2_E, offsets, output_tile, tiles
from race import configurations

STEP_KEYS = "ROWS STEP num_warps num_stages"
TILE_KEYS = "ROWS COLUMNS num_warps num_stages"


@triton.jit
def scaled_kernel(a, b, a_scales, b_scales, out, m, n, k, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    row, column = output_tile(m, n, ROWS, COLUMNS)
    total, steps = tl.zeros((ROWS, COLUMNS), tl.float32), k // 128
    b_scales += tl.min(column) // 128 * steps
    for step in range(steps):
        inner = step * 128 + tl.arange(0, 128)
        product = tl.dot(tl.load(a + offsets(row, inner, k)), tl.load(b + offsets(column, inner, k)).T)
        total += product * (tl.load(a_scales + row * steps + step) * tl.load(b_scales + step))[:, None]
    tl.store(out + offsets(row, column, n), total)


def block_scaled_gemm(a, b, a_scales, b_scales, **config):
    (m, k), n = a.shape, len(b)
    out = a.new_empty(m, n, dtype=torch.bfloat16)
    scaled_kernel[tiles(m, n, config)](a, b, a_scales, b_scales, out, m, n, k, **config)
    return out


BLOCK_SCALED_GEMM = configurations(
    block_scaled_gemm, TILE_KEYS, (128, 128, 8, 4), (64, 128, 4, 4), (64, 128, 4, 3)
)


@triton.jit
def integer_kernel(a, b, a_scales, b_scales, out, m, n, k, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    row, column = output_tile(m, n, ROWS, COLUMNS)
    total = tl.zeros((ROWS, COLUMNS), tl.int32)
    for at in range(0, k, 128):
        inner = at + tl.arange(0, 128)
        left, right = tl.load(a + offsets(row, inner, k)), tl.load(b + offsets(inner, column, n))
        total = tl.dot(left, right, total, out_dtype=tl.int32)
    scales = tl.load(a_scales + row)[:, None] * tl.load(b_scales + column)[None, :]
    tl.store(out + offsets(row, column, n), total.to(tl.float32) * scales)


def integer_gemm(a, b, a_scales, b_scales, **config):
    (m, k), n = a.shape, b.shape[1]
    out = a.new_empty(m, n, dtype=torch.bfloat16)
    integer_kernel[tiles(m, n, config)](a, b, a_scales, b_scales, out, m, n, k, **config)
    return out


INTEGER_GEMM = configurations(integer_gemm, TILE_KEYS, (128, 128, 8, 3), (128, 128, 4, 3), (256, 128, 8, 3))


@triton.jit
def mlp_kernel(x, up, down, out, width, ROWS: tl.constexpr, STEP: tl.constexpr):
    across = tl.arange(0, 128)
    own = offsets(tl.program_id(0) * ROWS + tl.arange(0, ROWS), across, 128)
    x_tile, total = tl.load(x + own), tl.zeros((ROWS, 128), tl.float32)
    for at in range(0, width, STEP):
        inner = at + tl.arange(0, STEP)
        hidden = tl.dot(x_tile, tl.load(up + offsets(across, inner, width)))
        active = (hidden * tl.sigmoid(hidden)).to(tl.bfloat16)
        total = tl.dot(active, tl.load(down + offsets(inner, across, 128)), total)
    tl.store(out + own, total)


def small_mlp(x, up, down, **config):
    out = torch.empty_like(x)
    mlp_kernel[(len(x) // config["ROWS"],)](x, up, down, out, len(down), **config)
    return out


SMALL_MLP = configurations(small_mlp, STEP_KEYS, (128, 64, 8, 3), (128, 128, 8, 3), (64, 64, 4, 2))


@triton.jit
def logsumexp_kernel(x, w, out, n, k, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    peak, weight = tl.full((ROWS,), -float("inf"), tl.float32), tl.zeros((ROWS,), tl.float32)
    for first in range(0, n, COLUMNS):
        column, s = first + tl.arange(0, COLUMNS), tl.zeros((ROWS, COLUMNS), tl.float32)
        for at in range(0, k, 64):
            inner = at + tl.arange(0, 64)
            s = tl.dot(tl.load(x + offsets(row, inner, k)), tl.load(w + offsets(column % n, inner, k)).T, s)
        s = tl.where(column[None, :] < n, s, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(s, 1))
        weight = weight * tl.exp(peak - new_peak) + tl.sum(tl.exp(s - new_peak[:, None]), 1)
        peak = new_peak
    tl.store(out + row, peak + tl.log(weight))


def linear_logsumexp(x, w, **config):
    out = x.new_empty(len(x), dtype=torch.float32)
    logsumexp_kernel[(len(x) // config["ROWS"],)](x, w, out, *w.shape, **config)
    return out


LINEAR_LOGSUMEXP = configurations(
    linear_logsumexp, TILE_KEYS, (128, 128, 8, 4), (128, 256, 8, 4), (64, 128, 4, 4)
)


@triton.jit
def nearest_kernel(x, centres, out, n, ROWS: tl.constexpr, STEP: tl.constexpr):
    row, across = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, 64)
    points, best = tl.load(x + offsets(row, across, 64)), tl.full((ROWS,), float("inf"), tl.float32)
    for at in range(0, n, STEP):
        c = tl.load(centres + offsets(at + tl.arange(0, STEP), across, 64))
        lengths = tl.sum(c.to(tl.float32) * c.to(tl.float32), 1)
        best = tl.minimum(best, tl.min(lengths[None, :] - 2 * tl.dot(points, c.T), 1))
    tl.store(out + row, best + tl.sum(points.to(tl.float32) * points.to(tl.float32), 1))


def nearest(x, centres, **config):
    out = x.new_empty(len(x), dtype=torch.float32)
    nearest_kernel[(len(x) // config["ROWS"],)](x, centres, out, len(centres), **config)
    return out


NEAREST = configurations(nearest, STEP_KEYS, (128, 64, 4, 3), (128, 128, 8, 3), (256, 64, 4, 3))


@triton.jit
def sparse_kernel(q, k, v, blocks, out, scale, length, count):
    base, place = tl.program_id(1) * length, tl.arange(0, 64)
    own = offsets(base + tl.program_id(0) * 64 + place, place, 64)
    q_tile, total = tl.load(q + own), tl.zeros((64, 64), tl.float32)
    peak, weight = tl.full((64,), -float("inf"), tl.float32), tl.zeros((64,), tl.float32)
    for number in range(count):
        theirs = offsets(base + tl.load(blocks + tl.program_id(0) * count + number) * 64 + place, place, 64)
        s = tl.dot(q_tile, tl.load(k + theirs).T) * (scale * LOG2_E)
        new_peak = tl.maximum(peak, tl.max(s, 1))
        p, decay = tl.exp2(s - new_peak[:, None]), tl.exp2(peak - new_peak)
        peak, weight = new_peak, weight * decay + tl.sum(p, 1)
        total = tl.dot(p.to(tl.bfloat16), tl.load(v + theirs), total * decay[:, None])
    tl.store(out + own, total / weight[:, None])


def sparse_attention(q, k, v, blocks, scale, **config):
    out = torch.empty_like(q)
    sparse_kernel[len(blocks), len(q)](q, k, v, blocks, out, scale, q.shape[1], blocks.shape[1], **config)
    return out


SPARSE_ATTENTION = configurations(sparse_attention, "num_warps num_stages", (4, 2), (4, 3), (4, 5))


@triton.jit
def sigmoid_kernel(q, k, v, d_out, dq, dk, dv, length, ROWS: tl.constexpr, STEP: tl.constexpr):
    base, across = tl.program_id(1) * length, tl.arange(0, 64)
    own = offsets(base + tl.program_id(0) * ROWS + tl.arange(0, ROWS), across, 64)
    k_tile, v_tile = tl.load(k + own), tl.load(v + own)
    dk_tile, dv_tile = tl.zeros((ROWS, 64), tl.float32), tl.zeros((ROWS, 64), tl.float32)
    for at in range(0, length, STEP):
        theirs = offsets(base + at + tl.arange(0, STEP), across, 64)
        q_step, d_step = tl.load(q + theirs), tl.load(d_out + theirs)
        p = tl.sigmoid(tl.dot(k_tile, q_step.T) * 0.125)
        dv_tile = tl.dot(p.to(tl.bfloat16), d_step, dv_tile)
        ds = (tl.dot(v_tile, d_step.T) * p * (1 - p) * 0.125).to(tl.bfloat16)
        dk_tile = tl.dot(ds, q_step, dk_tile)
        tl.atomic_add(dq + theirs, tl.dot(ds.T, k_tile), sem="relaxed")
    tl.store(dk + own, dk_tile)
    tl.store(dv + own, dv_tile)


def sigmoid_backward(q, k, v, d_out, **config):
    results = torch.zeros_like(q, dtype=torch.float32), torch.empty_like(q), torch.empty_like(q)
    sigmoid_kernel[q.shape[1] // config["ROWS"], len(q)](q, k, v, d_out, *results, q.shape[1], **config)
    return results


SIGMOID_BACKWARD = configurations(
    sigmoid_backward, STEP_KEYS, (128, 64, 8, 3), (64, 64, 4, 2), (128, 128, 8, 2)
)


@triton.jit
def scan_kernel(c, b, x, states, decays, out, length):
    first, place, across = (
        tl.program_id(1) * length + tl.program_id(0) * 64,
        tl.arange(0, 64),
        tl.arange(0, 128),
    )
    c_tile, own = tl.load(c + offsets(first + place, across, 128)), tl.load(decays + first + place)
    state = tl.load(states + offsets(first // 256 * 128 + across, place, 64))
    total = tl.dot(c_tile, state) * tl.exp(own)[:, None]
    for at in range(first // 256 * 256, first + 64, 64):
        s = tl.dot(c_tile, tl.load(b + offsets(at + place, across, 128)).T)
        s *= tl.exp(own[:, None] - tl.load(decays + at + place)[None, :])
        s = tl.where(first + place[:, None] >= at + place[None, :], s, 0.0)
        total = tl.dot(s.to(tl.bfloat16), tl.load(x + offsets(at + place, place, 64)), total)
    tl.store(out + offsets(first + place, place, 64), total)


def chunk_scan(c, b, x, states, decays, **config):
    out = torch.empty_like(x)
    scan_kernel[x.shape[1] // 64, len(x)](c, b, x, states, decays, out, x.shape[1], **config)
    return out


CHUNK_SCAN = configurations(chunk_scan, "num_warps num_stages", (4, 1), (4, 2), (4, 3))


@triton.jit
def taps_kernel(x, w, out, length, width, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    column, row = (
        tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS),
        tl.program_id(1) * ROWS + tl.arange(0, ROWS),
    )
    base, total = tl.program_id(2) * length, tl.zeros((ROWS, COLUMNS), tl.float32)
    for tap in range(4):
        values = tl.load(x + offsets(base + row + tap - 3, column, width), (row + tap >= 3)[:, None], 0.0)
        total += values.to(tl.float32) * tl.load(w + tap * width + column)[None, :]
    tl.store(out + offsets(base + row, column, width), total * tl.sigmoid(total))


def short_convolution(x, w, **config):
    out, (batch, length, width) = torch.empty_like(x), x.shape
    taps_kernel[width // config["COLUMNS"], length // config["ROWS"], batch](
        x, w, out, length, width, **config
    )
    return out


SHORT_CONVOLUTION = configurations(
    short_convolution, "ROWS COLUMNS num_warps", (32, 128, 4), (32, 128, 8), (16, 128, 4)
)


@triton.jit
def turning_kernel(x, out, turned, scales, m, n):
    row, column = tl.program_id(1) * 128 + tl.arange(0, 128), tl.program_id(0) * 128 + tl.arange(0, 128)
    values = tl.load(x + offsets(row, column, n)).to(tl.float32)
    scale = tl.maximum(tl.max(tl.abs(values)), 1e-12) / FP8_MAX
    narrow = (values * (1 / scale)).to(tl.float8e4nv)
    tl.store(out + offsets(row, column, n), narrow)
    tl.store(turned + offsets(column, row, m), narrow.T)
    tl.store(scales + tl.program_id(1) * (n // 128) + tl.program_id(0), scale)


def transposed_fp8(x, **config):
    m, n = x.shape
    out, turned = (x.new_empty(shape, dtype=torch.float8_e4m3fn) for shape in ((m, n), (n, m)))
    scales = x.new_empty(m // 128, n // 128, dtype=torch.float32)
    turning_kernel[n // 128, m // 128](x, out, turned, scales, m, n, **config)
    return out, turned, scales


TRANSPOSED_FP8 = configurations(transposed_fp8, "num_warps", (4,), (8,), (16,))


@triton.jit
def bag_kernel(table, rows, starts, out):
    bag, across, total = tl.program_id(0), tl.arange(0, 128), tl.zeros((128,), tl.float32)
    for at in range(tl.load(starts + bag), tl.load(starts + bag + 1)):
        total += tl.load(table + tl.load(rows + at) * 128 + across).to(tl.float32)
    tl.store(out + bag * 128 + across, total)


def embedding_bag(table, rows, starts, **config):
    out = table.new_empty(len(starts) - 1, 128)
    bag_kernel[(len(out),)](table, rows, starts, out, **config)
    return out


EMBEDDING_BAG = configurations(embedding_bag, "num_warps", (1,), (2,), (4,))


@triton.jit
def decode_kernel(q, k, v, out, scale, length, STEP: tl.constexpr):
    head, across = tl.program_id(0), tl.arange(0, 128)
    query = tl.load(q + head * 128 + across).to(tl.float32) * scale
    peak, weight, total = -float("inf"), 0.0, tl.zeros((128,), tl.float32)
    for at in range(0, length, STEP):
        places = offsets(head * length + at + tl.arange(0, STEP), across, 128)
        s = tl.sum(tl.load(k + places).to(tl.float32) * query[None, :], 1)
        new_peak = tl.maximum(peak, tl.max(s))
        p, decay = tl.exp(s - new_peak), tl.exp(peak - new_peak)
        peak, weight = new_peak, weight * decay + tl.sum(p)
        total = total * decay + tl.sum(p[:, None] * tl.load(v + places).to(tl.float32), 0)
    tl.store(out + head * 128 + across, total / weight)


def vector_decode(q, k, v, scale, **config):
    out = torch.empty_like(q)
    decode_kernel[(len(q),)](q, k, v, out, scale, k.shape[1], **config)
    return out


VECTOR_DECODE = configurations(vector_decode, "STEP num_warps", (64, 4), (64, 2), (128, 8), (128, 4))
