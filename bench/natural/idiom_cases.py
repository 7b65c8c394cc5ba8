"""The cases of idioms.py, for `race.py --cases idiom_cases.py`."""

import functools
import itertools

import idiom_peers
import idioms
import race
import torch
from race import starts_of
from torch.nn.functional import layer_norm
from torch.nn.functional import scaled_dot_product_attention as attention

case = functools.partial(race.named_case, idioms, idiom_peers)
normal = functools.partial(race.normal, dtype=torch.float16)


def parts(starts):
    return [slice(*ends) for ends in itertools.pairwise(starts.tolist())]


def byte_gemm(x, w, scales):
    codes = torch.stack([w & 15, w >> 4], 2).flatten(1).float() - 8
    return x @ (codes * scales.repeat_interleave(128, 1)).T


def packed_inputs(count, heads, tokens):
    starts = starts_of(count, tokens)
    return *(normal(heads, tokens, 128) for _ in range(3)), starts, int(starts.diff().max()), 128**-0.5


def packed_attention(q, k, v, starts, longest, scale):
    return torch.cat([attention(q[:, own], k[:, own], v[:, own], scale=scale) for own in parts(starts)], 1)


CASES = {
    **case(
        "indexed_gemm", lambda m, n, k: (normal(m, k), normal(k, n)), torch.mm, (128, 256, 136), (4096,) * 3
    ),
    **case(
        "grouped_gradient",
        lambda count, tokens, m, n: (normal(tokens, m), normal(tokens, n), starts_of(count, tokens)),
        lambda x, dy, starts: torch.stack([x[own].T @ dy[own] for own in parts(starts)]),
        (2, 200, 128, 256),
        (8, 32768, 2048, 2048),
    ),
    **case(
        "byte_gemm",
        lambda m, n, k: (normal(m, k), torch.randint(256, (n, k // 2)).byte(), torch.rand(n, k // 128) / 100),
        byte_gemm,
        (16, 64, 256),
        (16, 8192, 8192),
    ),
    **case(
        "banded_attention",
        lambda heads, length: (*(normal(heads, length, 128) for _ in range(3)), 128**-0.5),
        lambda q, k, v, scale: attention(q, k, v, is_causal=True, scale=scale),
        (1, 256),
        (64, 2048),
    ),
    **case("packed_attention", packed_inputs, packed_attention, (2, 1, 272), (8, 8, 16384)),
    **case(
        "three_pass_norm",
        lambda rows, columns: (normal(rows, columns), normal(columns)),
        lambda x, gain: layer_norm(x, gain.shape, gain),
        (2, 2056),
        (16384, 8192),
    ),
}
