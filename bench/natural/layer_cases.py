"""The cases of layers.py, for `race.py --cases layer_cases.py`."""

import functools

import layer_peers
import layers
import torch
from race import named_case, normal, starts_of
from torch.nn import functional

case = functools.partial(named_case, layers, layer_peers)


def block_scaled_inputs(m, n, k):
    a, b = (normal(rows, k, dtype=torch.float8_e4m3fn) for rows in (m, n))
    return a, b, torch.rand(m, k // 128), torch.rand(n // 128, k // 128)


def block_scaled_gemm(a, b, a_scales, b_scales):
    return (
        a
        * a_scales.repeat_interleave(128, 1)
        @ (b * b_scales.repeat_interleave(128, 0).repeat_interleave(128, 1)).T
    )


def integer_inputs(m, n, k):
    a, b = (torch.randint(-128, 128, shape).to(torch.int8) for shape in ((m, k), (k, n)))
    return a, b, torch.rand(m) / 100, torch.rand(n) / 100


def sparse_inputs(heads, length, count):
    blocks = torch.rand(length // 64, length // 64).argsort(1)[:, :count].int()
    return *(normal(heads, length, 64) for _ in range(3)), blocks, 0.125


def sparse_attention(q, k, v, blocks, scale):
    k, v = (x.unflatten(1, (-1, 64))[:, blocks].flatten(2, 3) for x in (k, v))
    return functional.scaled_dot_product_attention(q.unflatten(1, (-1, 64)), k, v, scale=scale).flatten(1, 2)


def sigmoid_backward(q, k, v, d_out):
    p = (q @ k.mT / 8).sigmoid()
    ds = d_out @ v.mT * p * (1 - p) / 8
    return ds @ k, ds.mT @ q, p.mT @ d_out


def scan_inputs(heads, length):
    decays = -torch.rand(heads, length // 256, 256).cumsum(2).flatten(1) / 50
    c, b, x = (normal(heads, length, width) for width in (128, 128, 64))
    return c, b, x, normal(heads, length // 256, 128, 64), decays


def chunk_scan(c, b, x, states, decays):
    c, b, x, decays = (each.unflatten(1, (-1, 256)) for each in (c, b, x, decays[..., None]))
    return (c @ states * decays.exp() + (c @ b.mT * (decays - decays.mT).exp()).tril() @ x).flatten(1, 2)


def short_convolution(x, w):
    padded = functional.pad(x, (0, 0, 3, 0))
    return functional.silu(sum(padded[:, tap : tap + x.shape[1]] * w[tap] for tap in range(4)))


def transposed_fp8(x):
    squares = x.unflatten(0, (-1, 128)).unflatten(2, (-1, 128))
    scales = squares.abs().amax((1, 3), keepdim=True) / layers.FP8_MAX
    scaled = (squares / scales).view(x.shape)
    return scaled, scaled.T, scales[:, 0, :, 0]


CASES = {
    **case("block_scaled_gemm", block_scaled_inputs, block_scaled_gemm, (128, 256, 384), (4096,) * 3),
    **case(
        "integer_gemm",
        integer_inputs,
        lambda a, b, a_scales, b_scales: a.float() @ b.float() * a_scales[:, None] * b_scales,
        (256, 128, 256),
        (4096,) * 3,
    ),
    **case(
        "small_mlp",
        lambda m, hidden: (normal(m, 128), normal(128, hidden, scale=0.1), normal(hidden, 128)),
        lambda x, up, down: functional.silu(x @ up) @ down,
        (128, 256),
        (262144, 512),
    ),
    **case(
        "linear_logsumexp",
        lambda m, n, k: (normal(m, k), normal(n, k, scale=k**-0.5)),
        lambda x, w: (x @ w.T).logsumexp(1),
        (128, 264, 128),
        (16384, 8000, 1024),
    ),
    **case(
        "nearest",
        lambda m, n: (normal(m, 64), normal(n, 64)),
        lambda x, centres: torch.cdist(x, centres).amin(1).square(),
        (256, 256),
        (262144, 1024),
    ),
    **case("sparse_attention", sparse_inputs, sparse_attention, (1, 256, 3), (32, 8192, 16)),
    **case(
        "sigmoid_backward",
        lambda heads, length: tuple(normal(heads, length, 64) for _ in range(4)),
        sigmoid_backward,
        (1, 256),
        (64, 2048),
    ),
    **case("chunk_scan", scan_inputs, chunk_scan, (1, 512), (64, 4096)),
    **case(
        "short_convolution",
        lambda batch, length, width: (normal(batch, length, width), torch.randn(4, width)),
        short_convolution,
        (2, 64, 128),
        (8, 2048, 4096),
    ),
    **case(
        "transposed_fp8",
        lambda m, n: (normal(m, n),),
        transposed_fp8,
        (128, 256),
        (8192, 8192),
        tolerance=0.04,
    ),
    **case(
        "embedding_bag",
        lambda rows, bags, picks: (
            normal(rows, 128),
            torch.randint(rows, (picks,)).int(),
            starts_of(bags, picks),
        ),
        lambda table, rows, starts: functional.embedding_bag(rows, table, starts[:-1], mode="sum"),
        (100, 3, 60),
        (1 << 20, 32768, 1 << 20),
    ),
    **case(
        "vector_decode",
        lambda heads, length: (
            normal(heads, 128),
            normal(heads, length, 128),
            normal(heads, length, 128),
            0.1,
        ),
        lambda q, k, v, scale: ((q[:, None] @ k.mT * scale).softmax(2) @ v)[:, 0],
        (2, 256),
        (512, 2048),
    ),
}
