"""The cases of more_kernels.py, for `race.py --cases more_cases.py`."""

import functools

import more_kernels
import more_peers
import torch
from race import named_case, normal

case = functools.partial(named_case, more_kernels, more_peers)


def int8_inputs(m, n, k):
    return normal(m, k), torch.randint(-128, 128, (n, k)).to(torch.int8), torch.rand(n) / 100


def normed_gemm(x, gain, w):
    return x * (x.square().mean(1, keepdim=True) + 1e-5).rsqrt() * gain @ w


def gathered_inputs(tokens, experts, n, k):
    picked = torch.randint(tokens, (2 * tokens,)).int()
    chosen = torch.arange(2 * tokens // 128) * experts // (2 * tokens // 128)
    return normal(tokens, k), normal(experts, n, k), picked, chosen.int()


def gathered_gemm(x, w, tokens, experts):
    return torch.cat(
        [x[part.long()] @ w[e].T for part, e in zip(tokens.split(128), experts.tolist(), strict=True)]
    )


def paged_inputs(batch, heads, capacity):
    k, v = (normal(batch * capacity, heads, 128) for _ in range(2))
    slots, lengths = torch.randperm(batch * capacity), torch.randint(capacity * 3 // 4, capacity, (batch,))
    return normal(batch, heads, 16, 128), k, v, slots.view(batch, capacity).int(), lengths.int(), 128**-0.5


def paged_decode(q, k, v, slots, lengths, scale):
    keys, values = (x[slots.long()].transpose(1, 2) for x in (k, v))
    hidden = torch.arange(slots.shape[1]) >= lengths[:, None, None, None]
    return (q @ keys.mT * scale).masked_fill(hidden, -torch.inf).softmax(3) @ values


def decayed_inputs(heads, length):
    gates = -torch.rand(heads, length // 64, 64).mul(0.05).cumsum(2)
    return *(normal(heads, length, 128, scale=0.3) for _ in range(3)), gates.flatten(1)


def decayed_attention(q, k, v, gates):
    chunks = gates.view(len(q), -1, 64)
    whole = (chunks + (chunks[:, :, -1].cumsum(1) - chunks[:, :, -1])[:, :, None]).flatten(1)
    return (q @ k.mT * (whole[:, :, None] - whole[:, None, :]).clamp(max=0).exp()).tril() @ v


def recurrence(x, gates):
    steps = [x[:, 0]]
    for t in range(1, x.shape[1]):
        steps.append(gates[:, t] * steps[-1] + x[:, t])
    return torch.stack(steps, 1)


CASES = {
    **case(
        "weight_gradient",
        lambda tokens, m, n: (normal(tokens, m), normal(tokens, n)),
        lambda x, dy: x.T @ dy,
        (2048, 128, 128),
        (32768, 512, 512),
    ),
    **case("int8_gemm", int8_inputs, lambda x, w, s: x @ w.float().T * s, (64, 128, 256), (64, 8192, 8192)),
    **case(
        "normed_gemm",
        lambda m, n, k: (normal(m, k), normal(k), normal(k, n)),
        normed_gemm,
        (128, 256, 192),
        (4096, 4096, 4096),
    ),
    **case("gathered_gemm", gathered_inputs, gathered_gemm, (128, 2, 256, 192), (8192, 8, 2048, 4096)),
    **case("paged_decode", paged_inputs, paged_decode, (1, 2, 256), (64, 4, 4096)),
    **case(
        "biased_attention",
        lambda heads, length: (
            *(normal(heads, length, 128) for _ in range(3)),
            normal(length, length),
            128**-0.5,
        ),
        lambda q, k, v, bias, scale: (q @ k.mT * scale + bias).softmax(2) @ v,
        (1, 256),
        (64, 2048),
    ),
    **case("decayed_attention", decayed_inputs, decayed_attention, (1, 192), (128, 2048)),
    **case(
        "softmax_backward",
        lambda rows, columns: (normal(rows, columns), normal(rows, columns)),
        lambda y, dy: y * (dy - (y * dy).sum(1, keepdim=True)),
        (2, 8192),
        (2048, 32768),
    ),
    **case("column_sums", lambda *shape: (normal(*shape),), lambda x: x.sum(0), (2048, 128), (65536, 2048)),
    **case(
        "recurrence",
        lambda *shape: (normal(*shape), torch.rand(shape).bfloat16()),
        recurrence,
        (1, 24, 256),
        (16, 1024, 4096),
    ),
}
