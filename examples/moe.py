"""A mixture-of-experts layer in block-scaled fp8, for any number of tokens, with no host synchronisation.

    python examples/moe.py [TARGET]     # on a GPU if there is one, else on the simulator

Each token goes to its `top` best experts, and each expert is a gated MLP. How many tokens an expert gets is
known only on the device. The buffers have `tokens * top` rows whatever the routing, so the host never asks.
"""

import math
import sys

import ml_dtypes
import numpy as np

import mlsysc
from mlsysc import lang, ops
from mlsysc.lang import array, bf16, f8e4m3, f32, i32

BLOCK = 128
FP8_MAX = 448.0
LEAST_PEAK = 1e-10


def quantized(blocks):
    """A tile with one block in each row, as fp8 and a scale for each row."""
    scales = lang.maximum(abs(blocks).max(1), LEAST_PEAK) / FP8_MAX
    return (blocks * (1 / scales)[:, None]).to(f8e4m3), scales


def in_blocks(matrix):
    rows, width = matrix.shape
    return matrix.reshape(rows, width // BLOCK, BLOCK)


def best_of(logits, top):
    """The positions of the largest logits, and the softmax over them. Of equal ones, the first wins."""
    (count,) = logits.shape
    positions, free = lang.arange(count), lang.full(count, True)
    logits = lang.where(logits == logits, logits, -math.inf)  # A NaN spoils only its own token.
    chosen, peaks = [], []
    for _ in range(top):
        peaks.append(lang.where(free, logits, -math.inf).max())
        chosen.append(lang.where(free & (logits == peaks[-1]), positions, count).min())
        free = free & (positions != chosen[-1])
    shares = [lang.exp(peak - peaks[0]) for peak in peaks]
    return chosen, [share / sum(shares) for share in shares]


@lang.kernel
def dispatch(x, logits, *, top):
    """Route the tokens, and gather their quantised rows expert by expert."""
    (tokens, width), experts = x.shape, logits.shape[1]
    counts, ends = lang.empty(experts, i32, clear=True), lang.empty(experts, i32)
    chosen, ranks, slots = (lang.empty((tokens, top), i32) for _ in range(3))
    weights = lang.empty((tokens, top), f32)
    rows, scales = lang.empty((tokens * top, width), f8e4m3), lang.empty((tokens * top, width // BLOCK), f32)
    x_blocks, row_blocks = in_blocks(x), in_blocks(rows)

    # The order in which tokens join an expert changes from run to run, but no row's result depends on it.
    for token in lang.grid(tokens):
        picks, shares = best_of(logits.load((token, 0), experts), top)
        for n in lang.unrolled(top):
            chosen[token, n], weights[token, n] = picks[n], shares[n]
            ranks[token, n] = counts.atomic("add", picks[n], 1)

    for expert in lang.grid(experts):
        ends[expert] = counts.load(0, experts, bounds=expert + 1).sum()

    for token in lang.grid(tokens):
        values, row_scales = quantized(x_blocks.load((token, 0, 0), (width // BLOCK, BLOCK)).to(f32))
        for n in lang.unrolled(top):
            slot = ends[chosen[token, n] - 1] + ranks[token, n]  # Outside an array, a load gives 0.
            slots[token, n] = slot
            row_blocks.store((slot, 0, 0), values)
            scales.store((slot, 0), row_scales)
    return rows, scales, ends, slots, weights


@lang.kernel
def activate(both):
    """silu(gate) * up, quantised. Each row of `both` has the gate's half and then the other."""
    slots, hidden = both.shape[0], both.shape[1] // 2
    rows, scales = lang.empty((slots, hidden), f8e4m3), lang.empty((slots, hidden // BLOCK), f32)
    halves, row_blocks = both.reshape(slots, 2, hidden // BLOCK, BLOCK), in_blocks(rows)
    for slot in lang.grid(slots):
        gate, up = (halves.load((slot, half, 0, 0), (hidden // BLOCK, BLOCK)).to(f32) for half in (0, 1))
        values, row_scales = quantized(gate / (1 + lang.exp(-gate)) * up)
        row_blocks.store((slot, 0, 0), values)
        scales.store((slot, 0), row_scales)
    return rows, scales


@lang.kernel
def combine(rows, slots, weights, *, step=1024):
    """Each token's rows, weighted and added in a fixed order."""
    (tokens, top), width = slots.shape, rows.shape[1]
    y = lang.empty((tokens, width), bf16)
    for token, part in lang.grid(tokens, lang.cdiv(width, step)):
        parts = [rows.load((slots[token, n], part * step), step) * weights[token, n] for n in range(top)]
        y.store((token, part * step), sum(parts[1:], parts[0]))
    return y


class MixtureOfExperts:
    """The weights are as checkpoints keep them, with one f32 scale for each block of 128 x 128:

    router  bf16  [experts, width]
    inner   fp8   [experts, 2 * hidden, width], the gate's rows first
    outer   fp8   [experts, width, hidden]
    """

    def __init__(self, router, inner, inner_scales, outer, outer_scales, top, target=None):
        experts, width, hidden = outer.shape
        if width % BLOCK or hidden % BLOCK or not 1 <= top <= experts:
            raise ValueError(f"the widths must be multiples of {BLOCK}, and top from 1 to {experts}")
        self.router, self.target = router.T, target
        self.inner = inner.swapaxes(1, 2), inner_scales.swapaxes(1, 2)
        self.outer = outer.swapaxes(1, 2), outer_scales.swapaxes(1, 2)
        self.dispatch = mlsysc.compile(
            dispatch.specialize(array(bf16, "T", width), array(f32, "T", experts), top=top), target=target
        )
        self.activate = mlsysc.compile(activate.specialize(array(bf16, None, 2 * hidden)), target=target)
        self.combine = mlsysc.compile(
            combine.specialize(array(bf16, None, width), array(i32, "T", top), array(f32, "T", top)),
            target=target,
        )

    def __call__(self, x, device="auto"):
        def experts(rows, scales, weights, weight_scales):
            return ops.grouped_matmul(
                rows, weights, ends, a_scale=scales, b_scale=weight_scales, target=self.target, device=device
            )

        logits = ops.matmul(x, self.router, dtype="f32", target=self.target, device=device)
        rows, scales, ends, slots, weights = self.dispatch(x, logits, device=device)
        rows, scales = self.activate(experts(rows, scales, *self.inner), device=device)
        return self.combine(experts(rows, scales, *self.outer), slots, weights, device=device)


def quantize_weights(weights):
    """[experts, N, K] as fp8, and its scales."""
    experts, n, k = weights.shape
    blocks = weights.reshape(experts, n // BLOCK, BLOCK, k // BLOCK, BLOCK)
    scales = np.maximum(abs(blocks).max((2, 4), keepdims=True), LEAST_PEAK) / FP8_MAX
    return (blocks / scales).reshape(weights.shape).astype(ml_dtypes.float8_e4m3fn), scales[:, :, 0, :, 0]


def random_weights(random, experts, width, hidden):
    """Router, inner and outer, unquantised."""
    shapes = (experts, width), (experts, 2 * hidden, width), (experts, width, hidden)
    router, inner, outer = (random.standard_normal(shape, np.float32) / shape[-1] ** 0.5 for shape in shapes)
    return router.astype(ml_dtypes.bfloat16), inner, outer


def unquantized(x, router, inner, outer, top):
    """The same layer in float64."""
    x = x.astype(np.float64)
    logits = x @ router.astype(np.float64).T
    chosen = np.argsort(-logits, axis=1, kind="stable")[:, :top]
    shares = np.exp(np.take_along_axis(logits, chosen, 1) - logits.max(1, keepdims=True))
    shares /= shares.sum(1, keepdims=True)
    y = np.zeros_like(x)
    for expert in range(len(router)):
        tokens, places = np.nonzero(chosen == expert)
        gate, up = np.split(x[tokens] @ inner[expert].T, 2, axis=1)
        y[tokens] += shares[tokens, places, None] * ((gate / (1 + np.exp(-gate)) * up) @ outer[expert].T)
    return y


if __name__ == "__main__":
    random = np.random.default_rng(0)
    router, inner, outer = random_weights(random, experts=8, width=256, hidden=128)
    weights = router, *quantize_weights(inner), *quantize_weights(outer)
    layer = MixtureOfExperts(*weights, top=2, target=sys.argv[1] if sys.argv[1:] else None)
    for tokens in (1, 20):
        x = random.standard_normal((tokens, 256)).astype(ml_dtypes.bfloat16)
        exact = unquantized(x, router, inner, outer, top=2)
        error = np.linalg.norm(layer(x).astype(np.float64) - exact) / np.linalg.norm(exact)
        print(
            f"{tokens:2} tokens on {layer.combine.last_run.description}: fp8 is within {error:.1%} of float64"
        )
