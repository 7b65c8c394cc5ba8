"""The cases of mixed.py, for `race.py --cases mixed_cases.py`."""

import functools

import mixed
import mixed_peers
import race
import torch
from race import normal
from torch.nn import functional
from torch.nn.functional import scaled_dot_product_attention as attention

case = functools.partial(race.named_case, mixed, mixed_peers)
halves = functools.partial(normal, dtype=torch.float16)


def zero_point_inputs(m, n, k):
    packed = torch.randint(-(2**31), 2**31, (k, n // 8)).int()
    return halves(m, k), packed, torch.randint(16, (k // 128, n)).half(), halves(k // 128, n, scale=0.01)


def zero_point_gemm(x, packed, zeros, scales):
    codes = ((packed[:, :, None] >> torch.arange(8) * 4) & 15).flatten(1)
    return x @ ((codes - zeros.repeat_interleave(128, 0)) * scales.repeat_interleave(128, 0))


def ternary_gemm(x, w):
    codes = ((w[:, None, :] >> torch.arange(4)[:, None] * 2) & 3).flatten(0, 1)
    return (x.float() @ (codes - 1).float()).int()


def chunk_states(k, v, decays):
    fading, states = torch.exp(decays[:, None] * torch.arange(63, -1, -1)), [torch.zeros(len(k), 128, 128)]
    for keys, values in zip(k.split(64, 1), v.split(64, 1), strict=True):
        states.append(
            states[-1] * torch.exp(decays * 64)[:, None, None] + keys.mT @ (values * fading[..., None])
        )
    return torch.stack(states[:-1], 1)


def window_attention(q, k, v, scale):
    behind = torch.arange(q.shape[1])[:, None] - torch.arange(q.shape[1])
    return attention(q, k, v, (behind >= 0) & (behind < 1024), scale=scale)


def filter_gradient(x, dy):
    padded, (height, width) = functional.pad(x, (0, 0, 1, 1, 1, 1)), x.shape[1:3]
    patches = (padded[:, i : i + height, j : j + width] for i in range(3) for j in range(3))
    return torch.stack([dy.flatten(0, 2).T @ patch.flatten(0, 2) for patch in patches])


def sparse_inputs(side, n):
    """A quarter of the blocks are there."""
    is_there = torch.rand(side, side) < 0.25
    is_there[:, 0] = True
    starts = functional.pad(is_there.sum(1).cumsum(0), (1, 0))
    return normal(int(starts[-1]), 64, 64), is_there.nonzero()[:, 1].int(), starts.int(), normal(side * 64, n)


def block_sparse_gemm(blocks, places, starts, x):
    side = len(starts) - 1
    dense = torch.zeros(side, side, 64, 64)
    dense[torch.arange(side).repeat_interleave(starts.diff()), places] = blocks
    return dense.transpose(1, 2).reshape(side * 64, -1) @ x


def scattered_inputs(count, m, n, k):
    experts = torch.randint(count, (m // 128,)).sort().values.int()
    return normal(m, k), normal(count, n, k), torch.randperm(m).int(), torch.rand(m), experts


def scattered_gemm(x, w, places, shares, experts):
    rows = torch.cat([part @ w[e].T for part, e in zip(x.split(128), experts.tolist(), strict=True)])
    return (rows * shares[:, None])[places.argsort()]


def covariance(x, means):
    centred = x - means[:, None]
    return centred.mT @ centred / x.shape[1]


def scan_inputs(batch, length, width):
    steps, rates = (torch.rand(batch, length, width) / 10).bfloat16(), -torch.rand(width, 16)
    return normal(batch, length, width), steps, rates, *(torch.randn(batch, length, 16) for _ in range(2))


def selective_scan(u, steps, a, b, c):
    h, results = 0, []
    for t in range(u.shape[1]):
        step = steps[:, t, :, None]
        h = h * torch.exp(step * a) + step * u[:, t, :, None] * b[:, t, None]
        results.append((h * c[:, t, None]).sum(2))
    return torch.stack(results, 1)


def normed_rotation(x, cos, sin):
    (low, high), c, s = functional.rms_norm(x, (128,), eps=1e-6).split(64, 2), cos[:, None], sin[:, None]
    return torch.cat([low * c - high * s, high * c + low * s], 2)


CASES = {
    **case(
        "gated_mlp",
        lambda m, n, k: (normal(m, k), normal(n, k, scale=k**-0.5), normal(n, k)),
        lambda x, gate, up: functional.silu(x @ gate.T) * (x @ up.T),
        (128, 128, 128),
        (4096, 5632, 2048),
    ),
    **case("zero_point_gemm", zero_point_inputs, zero_point_gemm, (64, 128, 256), (256, 8192, 4096)),
    **case(
        "ternary_gemm",
        lambda m, n, k: (torch.randint(-128, 128, (m, k)).char(), torch.randint(256, (k // 4, n)).byte()),
        ternary_gemm,
        (128, 128, 256),
        (2048, 6912, 2560),
    ),
    **case(
        "chunk_states",
        lambda heads, length: (*(normal(heads, length, 128) for _ in range(2)), -torch.rand(heads) / 20),
        chunk_states,
        (1, 192),
        (64, 4096),
    ),
    **case(
        "window_attention",
        lambda heads, length: (*(normal(heads, length, 256) for _ in range(3)), 1 / 16),
        window_attention,
        (1, 256),
        (16, 4096),
    ),
    **case(
        "split_decode",
        lambda heads, length: (normal(heads, 8, 128), *(normal(heads, length, 128) for _ in range(2)), 0.09),
        lambda q, k, v, scale: attention(q, k, v, scale=scale),
        (1, 1024),
        (64, 8192),
    ),
    **case(
        "filter_gradient",
        lambda images, side, channels: [normal(images, side, side, channels) for _ in range(2)],
        filter_gradient,
        (2, 8, 128),
        (64, 28, 512),
    ),
    **case("block_sparse_gemm", sparse_inputs, block_sparse_gemm, (3, 128), (128, 4096)),
    **case("scattered_gemm", scattered_inputs, scattered_gemm, (2, 256, 128, 128), (16, 16384, 2048, 768)),
    **case(
        "adapters",
        lambda m, k: (normal(m, k), normal(8, k, 16), normal(8, 16, k), torch.randint(8, (m // 32,)).int()),
        lambda x, a, b, chosen: (x.unflatten(0, (-1, 32)) @ a[chosen] @ b[chosen]).flatten(0, 1),
        (64, 256),
        (16384, 4096),
    ),
    **case(
        "covariance",
        lambda batch, tokens, channels: (normal(batch, tokens, channels), torch.randn(batch, channels) / 4),
        covariance,
        (1, 128, 256),
        (16, 4096, 1024),
    ),
    **case(
        "router",
        lambda m, k: (normal(m, k), normal(k, 64, scale=k**-0.5)),
        lambda x, w: (x @ w).softmax(1),
        (128, 256),
        (16384, 4096),
    ),
    **case(
        "divergence",
        lambda rows, columns: (normal(rows, columns), normal(rows, columns)),
        lambda t, s: (t.softmax(1) * (t.log_softmax(1) - s.log_softmax(1))).sum(1),
        (2, 8192),
        (2048, 32768),
    ),
    **case(
        "long_softmax", lambda *shape: (normal(*shape),), lambda x: x.softmax(1), (2, 8200), (2048, 32000)
    ),
    **case(
        "group_norm",
        lambda batch, pixels, channels: (normal(batch, pixels, channels), torch.randn(channels)),
        lambda x, gain: functional.silu(functional.group_norm(x.mT, len(gain) // 32, gain)).mT,
        (1, 512, 64),
        (32, 1024, 1024),
    ),
    **case(
        "matrix_vector",
        lambda n, k: (torch.randint(-128, 128, (n, k)).char(), torch.rand(n), normal(k)),
        lambda w, scales, x: w.float() @ x * scales,
        (16, 2048),
        (28672, 8192),
    ),
    **case("selective_scan", scan_inputs, selective_scan, (1, 9, 64), (8, 1024, 4096)),
    **case(
        "normed_rotation",
        lambda tokens, heads: (normal(tokens, heads, 128), torch.rand(tokens, 64), torch.rand(tokens, 64)),
        normed_rotation,
        (2, 32),
        (16384, 32),
    ),
}
