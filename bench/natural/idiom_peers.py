"""The algorithms of idioms.py in plain Triton, each with the configurations that the race tries."""

import torch
import triton
import triton.language as tl
from more_peers import GEMM_TILES
from peers import GEMM_KEYS, LOG2_E, offsets, output_tile, tiles
from race import configurations

ATTENTION_KEYS = "ROWS STEP num_warps num_stages"
ATTENTION_TILES = (128, 64, 8, 3), (128, 128, 8, 3), (64, 64, 4, 3)


@triton.jit
def indexed_kernel(a, b, out, m, n, k, ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr):
    row, column = output_tile(m, n, ROWS, COLUMNS)
    inner, total = tl.arange(0, DEPTH), tl.zeros((ROWS, COLUMNS), tl.float32)
    left, right = a + offsets(row % m, inner, k), b + offsets(inner, column % n, n)
    for at in range(0, k, DEPTH):
        inside = inner < k - at
        total = tl.dot(tl.load(left, inside[None, :], 0.0), tl.load(right, inside[:, None], 0.0), total)
        left, right = left + DEPTH, right + DEPTH * n
    tl.store(out + offsets(row, column, n), total, (row < m)[:, None] & (column < n)[None, :])


def indexed_gemm(a, b, **config):
    (m, k), n = a.shape, b.shape[1]
    out = a.new_empty(m, n)
    indexed_kernel[tiles(m, n, config)](a, b, out, m, n, k, **config)
    return out


INDEXED_GEMM = configurations(indexed_gemm, GEMM_KEYS, *GEMM_TILES)


@triton.jit
def grouped_kernel(x, dy, starts, out, m, n, ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr):
    row, column = output_tile(m, n, ROWS, COLUMNS)
    expert, total = tl.program_id(1), tl.zeros((ROWS, COLUMNS), tl.float32)
    end = tl.load(starts + expert + 1)
    for at in range(tl.load(starts + expert), end, DEPTH):
        token = at + tl.arange(0, DEPTH)
        left = tl.load(x + offsets(token, row, m), (token < end)[:, None], 0.0)
        total = tl.dot(left.T, tl.load(dy + offsets(token, column, n), (token < end)[:, None], 0.0), total)
    tl.store(out + offsets(expert * m + row, column, n), total)


def grouped_gradient(x, dy, starts, **config):
    experts, m, n = len(starts) - 1, x.shape[1], dy.shape[1]
    out = x.new_empty(experts, m, n)
    grouped_kernel[(*tiles(m, n, config), experts)](x, dy, starts, out, m, n, **config)
    return out


GROUPED_GRADIENT = configurations(grouped_gradient, GEMM_KEYS, *GEMM_TILES)


@triton.jit
def byte_kernel(x, w, scales, out, m, n, k, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    row, column = output_tile(m, n, ROWS, COLUMNS)
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for at in range(0, k, 128):
        pairs = tl.load(w + offsets(column, at // 2 + tl.arange(0, 64), tl.multiple_of(k // 2, 16)))
        codes = tl.interleave(pairs & 15, pairs >> 4).to(tl.float16) - 8
        weights = codes * tl.load(scales + column * (k // 128) + at // 128).to(tl.float16)[:, None]
        total = tl.dot(tl.load(x + offsets(row, at + tl.arange(0, 128), k)), weights.T, total)
    tl.store(out + offsets(row, column, n), total)


def byte_gemm(x, w, scales, **config):
    (m, k), n = x.shape, len(w)
    out = x.new_empty(m, n)
    byte_kernel[tiles(m, n, config)](x, w, scales, out, m, n, k, **config)
    return out


BYTE_GEMM = configurations(
    byte_gemm, "ROWS COLUMNS num_warps num_stages", (16, 64, 4, 4), (16, 32, 4, 4), (16, 32, 2, 5)
)


@triton.jit
def attend(s, v_tile, peak, weight, total):
    new_peak = tl.maximum(peak, tl.max(s, 1))
    p, decay = tl.exp2(s - new_peak[:, None]), tl.exp2(peak - new_peak)
    return new_peak, weight * decay + tl.sum(p, 1), tl.dot(p.to(v_tile.dtype), v_tile, total * decay[:, None])


@triton.jit
def banded_kernel(q, k, v, out, scale, length, ROWS: tl.constexpr, STEP: tl.constexpr):
    first, base, across = tl.program_id(0) * ROWS, tl.program_id(1) * length, tl.arange(0, 128)
    query = first + tl.arange(0, ROWS)
    q_tile, total = tl.load(q + offsets(base + query, across, 128)), tl.zeros((ROWS, 128), tl.float32)
    peak, weight = tl.full((ROWS,), -float("inf"), tl.float32), tl.zeros((ROWS,), tl.float32)
    for is_masked in tl.static_range(2):
        for at in range(first * is_masked, first + ROWS * is_masked, STEP):
            key = at + tl.arange(0, STEP)
            places = offsets(base + key, across, 128)
            s = tl.dot(q_tile, tl.load(k + places).T) * (scale * LOG2_E)
            if is_masked:
                s = tl.where(query[:, None] >= key[None, :], s, -float("inf"))
            peak, weight, total = attend(s, tl.load(v + places), peak, weight, total)
    tl.store(out + offsets(base + query, across, 128), total / weight[:, None])


def banded_attention(q, k, v, scale, **config):
    out = torch.empty_like(q)
    banded_kernel[q.shape[1] // config["ROWS"], len(q)](q, k, v, out, scale, q.shape[1], **config)
    return out


BANDED_ATTENTION = configurations(banded_attention, ATTENTION_KEYS, *ATTENTION_TILES)


@triton.jit
def packed_kernel(q, k, v, starts, out, scale, tokens, ROWS: tl.constexpr, STEP: tl.constexpr):
    start, end = tl.load(starts + tl.program_id(2)), tl.load(starts + tl.program_id(2) + 1)
    first, base, across = start + tl.program_id(0) * ROWS, tl.program_id(1) * tokens, tl.arange(0, 128)
    if first < end:
        query = first + tl.arange(0, ROWS)
        own, is_own = offsets(base + query, across, 128), (query < end)[:, None]
        q_tile, total = tl.load(q + own, is_own, 0.0), tl.zeros((ROWS, 128), tl.float32)
        peak, weight = tl.full((ROWS,), -float("inf"), tl.float32), tl.zeros((ROWS,), tl.float32)
        for at in range(start, end, STEP):
            key = at + tl.arange(0, STEP)
            places, inside = offsets(base + key, across, 128), key < end
            s = tl.dot(q_tile, tl.load(k + places, inside[:, None], 0.0).T) * (scale * LOG2_E)
            s = tl.where(inside[None, :], s, -float("inf"))
            peak, weight, total = attend(s, tl.load(v + places, inside[:, None], 0.0), peak, weight, total)
        tl.store(out + own, total / weight[:, None], is_own)


def packed_attention(q, k, v, starts, longest, scale, **config):
    out, grid = torch.empty_like(q), (triton.cdiv(longest, config["ROWS"]), len(q), len(starts) - 1)
    packed_kernel[grid](q, k, v, starts, out, scale, q.shape[1], **config)
    return out


PACKED_ATTENTION = configurations(packed_attention, ATTENTION_KEYS, *ATTENTION_TILES)


@triton.jit
def norm_kernel(x, gain, out, columns, STEP: tl.constexpr):
    x, out, across = x + tl.program_id(0) * columns, out + tl.program_id(0) * columns, tl.arange(0, STEP)
    sums, squares = tl.zeros((STEP,), tl.float32), tl.zeros((STEP,), tl.float32)
    for at in range(0, columns, STEP):
        sums += tl.load(x + at + across, at + across < columns, 0.0)
    mean = tl.sum(sums) / columns
    for at in range(0, columns, STEP):
        inside = at + across < columns
        centred = tl.where(inside, tl.load(x + at + across, inside) - mean, 0.0)
        squares += centred * centred
    inverse = tl.rsqrt(tl.sum(squares) / columns + 1e-5)
    for at in range(0, columns, STEP):
        inside = at + across < columns
        normal = (tl.load(x + at + across, inside) - mean) * inverse
        tl.store(out + at + across, normal * tl.load(gain + at + across, inside), inside)


def three_pass_norm(x, gain, **config):
    out = torch.empty_like(x)
    norm_kernel[(len(x),)](x, gain, out, x.shape[1], **config)
    return out


THREE_PASS_NORM = configurations(
    three_pass_norm, "STEP num_warps", (1024, 4), (2048, 8), (4096, 8), (8192, 16)
)
