"""The cases of held_out.py, for `race.py --cases held_out_cases.py`."""

import functools

import held_out
import held_out_peers
import race
import torch
from race import normal
from torch.nn import functional

case = functools.partial(race.named_case, held_out, held_out_peers)


def capped_gradient(q, k, v, d_out, lse, delta):
    t = torch.tanh(q @ k.mT / 340)
    ds = torch.exp(30 * t - lse[..., None]).tril() * (d_out @ v.mT - delta[..., None]) * (1 - t * t)
    return ds @ k * (30 / 340)


def float4_inputs(m, n, k):
    return (
        normal(m, k, dtype=torch.float16),
        torch.randint(256, (n, k // 2)).byte(),
        torch.rand(n, k // 32).half() / 50,
    )


def float4_gemm(x, w, scales):
    sizes, codes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6]), torch.stack([w & 15, w >> 4], 2).flatten(1)
    return x @ (torch.cat([sizes, -sizes])[codes.long()] * scales.repeat_interleave(32, 1)).T


def decode_inputs(batch, pages):
    caches = (normal(batch * pages, 64, 256) for _ in range(2))
    return normal(batch, 32, 256), *caches, torch.randperm(batch * pages).int().view(batch, pages)


def dilated_convolution(x, w):
    padded = functional.pad(x, (0, 0, 18, 0))
    return sum(padded[:, 3 * tap : 3 * tap + x.shape[1]] @ w[tap] for tap in range(7))


def neighbour_inputs(points, channels):
    """Neighbours are near each other in memory, and one in five is missing."""
    near = (torch.arange(points) + torch.randint(-500, 500, (9, points))) % points
    return (
        normal(points, channels),
        near.masked_fill(torch.rand(9, points) < 0.2, -1).int(),
        normal(9 * channels, channels),
    )


def neighbour_gemm(x, neighbours, w):
    return sum(
        (x[rows] * (rows >= 0)[:, None]) @ part for rows, part in zip(neighbours, w.chunk(9), strict=True)
    )


def modulation_backward(x, dy, gain):
    inverse = (x.square().mean(2, keepdim=True) + 1e-6).rsqrt()
    normed, scaled = x * inverse, dy * gain[:, None]
    return (scaled - normed * (scaled * normed).mean(2, keepdim=True)) * inverse, (dy * normed).sum(1)


def gated_fp8(gate, up):
    groups = (functional.silu(gate) * up).unflatten(1, (-1, 128))
    scales = groups.abs().amax(2) / held_out.FP8_MAX
    return (groups / scales[..., None]).flatten(1), scales.T


def sampled_inputs(side, k):
    return (
        normal(side * 128, k),
        normal(side * 128, k),
        (torch.rand(side, side) < 0.5).nonzero().int().contiguous(),
    )


def sampled_gemm(x, w, places):
    return (x @ w.T).unflatten(1, (-1, 128)).unflatten(0, (-1, 128))[places[:, 0], :, places[:, 1]]


CASES = {
    **case(
        "capped_gradient",
        lambda *sizes: (*(normal(*sizes, 128) for _ in range(4)), torch.rand(sizes) + 6, torch.randn(sizes)),
        capped_gradient,
        (1, 256),
        (32, 2048),
    ),
    **case("float4_gemm", float4_inputs, float4_gemm, (64, 128, 256), (64, 14336, 4096)),
    **case(
        "linear_gradient",
        lambda *sizes: [normal(*sizes, 128) for _ in range(3)],
        lambda q, k, d_out: (k @ q.mT).triu() @ d_out,
        (1, 192),
        (64, 2048),
    ),
    **case(
        "shared_decode",
        decode_inputs,
        lambda q, k, v, table: (q @ k[table].flatten(1, 2).mT / 16).softmax(2) @ v[table].flatten(1, 2),
        (2, 3),
        (128, 32),
    ),
    **case(
        "dilated_convolution",
        lambda batch, length, channels: (normal(batch, length, channels), normal(7, channels, channels)),
        dilated_convolution,
        (1, 256, 128),
        (8, 4096, 512),
    ),
    **case("neighbour_gemm", neighbour_inputs, neighbour_gemm, (256, 128), (131072, 256)),
    **case(
        "entropy",
        lambda *shape: (normal(*shape, scale=3),),
        lambda x: -(x.softmax(1) * x.log_softmax(1)).sum(1),
        (2, 9008),
        (1024, 151936),
    ),
    **case(
        "modulation_backward",
        lambda batch, length: (*(normal(batch, length, 2048) for _ in range(2)), torch.randn(batch, 2048)),
        modulation_backward,
        (1, 64),
        (8, 4096),
    ),
    **case(
        "gated_fp8",
        lambda *shape: (normal(*shape), normal(*shape)),
        gated_fp8,
        (64, 256),
        (8192, 7168),
        tolerance=4e-2,
    ),
    **case(
        "weighted_lora",
        lambda m, n, k: (normal(m, k), normal(n, k), normal(64, k), normal(n, 64, scale=0.1), torch.rand(n)),
        lambda x, w, a, b, sizes: (x @ w.T + x @ a.T @ b.T) * sizes,
        (128, 128, 128),
        (4096, 4096, 4096),
    ),
    **case("sampled_gemm", sampled_inputs, sampled_gemm, (3, 128), (64, 1024)),
    **case(
        "column_moments",
        lambda *shape: (normal(*shape) + 1,),
        lambda x: (x.mean(1), x.var(1, correction=0)),
        (1, 96, 128),
        (64, 2048, 1024),
    ),
}
