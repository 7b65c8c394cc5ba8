"""What the soak runs: every example that compiles as it stands, and calls of every op.

A workload takes a `Setting` and gives a function of no arguments, which launches once.
"""

import contextlib
import math
import re
import runpy
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import ml_dtypes
import numpy as np

import mlsysc
from mlsysc import ops
from mlsysc.compiler.check import random_arguments
from mlsysc.runtime.arguments import example_shapes

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
BF16, FP8 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn
ELEMENTS_PER_SIZE = 4096
"""An example's largest array has up to this many times `Setting.size` elements."""


@dataclass(frozen=True)
class Setting:
    size: int
    """About how long a matrix or a sequence is."""
    schedule: str
    place: Callable
    """Moves a NumPy array to the device."""

    def normal(self, *shape, dtype=BF16):
        return self.place(np.random.default_rng(shape).standard_normal(shape, np.float32).astype(dtype))

    def indices(self, numbers):
        return self.place(np.asarray(numbers, np.int32))

    def call(self, op, *arguments, **keywords):
        return partial(op, *arguments, **keywords, schedule=self.schedule or None)


@cache
def module(name):
    return runpy.run_path(str(EXAMPLES / name))


def _arguments(program, size):
    """Random arguments with all dynamic sizes alike: the largest modest ones that the program accepts."""

    def is_modest(extent):
        shapes = example_shapes(program.spec, extent)
        return all(math.prod(shape or ()) <= size * ELEMENTS_PER_SIZE for shape in shapes)

    extents = [size >> halvings for halvings in range((size // 8).bit_length())]
    modest = list(filter(is_modest, extents))
    for extent in modest:
        with contextlib.suppress(mlsysc.LaunchError):
            program.plan(*(arguments := random_arguments(program, extent)))
            return arguments
    return random_arguments(program, 2 * max(modest, default=4))


def example(source, s):
    program = mlsysc.compile(source, schedule=s.schedule)
    arguments = _arguments(program, s.size)
    return partial(program, *(s.place(x) if isinstance(x, np.ndarray) else x for x in arguments))


def kernel_example(path, name, s):
    return example(module(path)[name], s)


def some_results(path, name, kept, s):
    """The other results are atomic sums of floats, whose order changes."""
    launch = kernel_example(path, name, s)
    return lambda: launch()[kept]


def natural(file, name, arguments, s):
    """These kernels need arguments that fit together."""
    return partial(mlsysc.compile(module(f"natural/{file}")[name], schedule=s.schedule), *arguments(s))


def _packed(s):
    arrays = s.normal(3, 4, 2 * s.size, 128, dtype=np.float16)
    return *arrays, s.indices([0, s.size - 37, 2 * s.size]), s.size + 37, 0.1


def _grouped(s):
    return *s.normal(2, 2 * s.size, s.size, dtype=np.float16), s.indices([0, s.size - 37, 2 * s.size])


def _chunks(s):
    x, states = s.normal(16, s.size, 64), s.normal(16, -(-s.size // 256), 128, 64)
    return *s.normal(2, 16, s.size, 128), x, states, s.normal(16, s.size, dtype=np.float32)


def _blocks(s):
    side = s.size // 64
    starts = np.arange(side + 1).cumsum()
    places = s.indices(np.arange(starts[-1]) % side)
    return s.normal(starts[-1], 64, 64), places, s.indices(starts), s.normal(s.size, s.size)


def _scattered(s):
    places, experts = s.indices(np.arange(s.size)[::-1]), s.indices(np.arange(-(-s.size // 128)) % 2)
    return (
        s.normal(s.size, s.size),
        s.normal(2, s.size, s.size),
        places,
        s.normal(s.size, dtype=np.float32),
        experts,
    )


def _examples():
    """No file is run yet, since some register ops."""
    found = {path.name: partial(example, path) for path in sorted(EXAMPLES.glob("*.mlir"))}
    for path in sorted(EXAMPLES.glob("*/*.py")):
        for name in re.findall(r"^@lang\.kernel\ndef (\w+)", path.read_text(), re.MULTILINE):
            found[f"{path.name}:{name}"] = partial(kernel_example, path, name)
    return found


def matmul(s, rows=None, **keywords):
    return s.call(
        ops.matmul, s.normal(rows or s.size + 8, s.size), s.normal(2 * s.size, s.size).T, **keywords
    )


def scaled_matmul(s):
    blocks = -(-s.size // 128)
    a, b = s.normal(s.size + 8, s.size, dtype=FP8), s.normal(s.size, s.size, dtype=FP8).T
    scales = s.normal(s.size + 8, blocks, dtype=np.float32), s.normal(blocks, blocks, dtype=np.float32)
    return s.call(ops.scaled_matmul, a, b, *scales)


def grouped_matmul(s):
    ends = s.indices([5, 5, s.size, 2 * s.size - 3])
    return s.call(ops.grouped_matmul, s.normal(2 * s.size, s.size), s.normal(4, s.size, s.size), ends)


def quantized_matmul(s, rows, bits):
    weight = ops.QuantizedWeight.quantize(
        np.random.default_rng(0).normal(size=(s.size, 1024)).astype(BF16), bits
    )
    return s.call(ops.quantized_matmul, s.normal(rows, 1024), weight.map(s.place))


def _heads(s, dim):
    """Queries, keys and values, with two heads of queries for each of keys."""
    batch = max(1, s.size // 256)
    return s.normal(batch, 2 * batch, s.size, dim), *s.normal(2, batch, batch, s.size, dim)


def attention(s, dim, **keywords):
    return s.call(ops.attention, *_heads(s, dim), **keywords)


def attention_variants(s):
    variants = module("attention_variants.py")
    return attention(s, 64, mask=variants["sliding_window"](200), score=variants["soft_cap"](30))


def anchored_attention(s):
    """The scale makes some of its tiles overflow, and a counter deals them."""
    mask = module("attention_variants.py")["same_document"](s.indices(np.arange(s.size) // 300))
    schedule = ",".join(filter(None, ["anchor=1", s.schedule]))
    return partial(ops.attention, *_heads(s, 128), causal=True, scale=3.0, mask=mask, schedule=schedule)


def padded_attention(s, queries=None):
    q, k, v = _heads(s, 64)
    return s.call(ops.attention, q[:, :, :queries], k, v, bias=s.place(np.arange(s.size) < s.size - 37))


def attention_backward(s):
    arrays = _heads(s, 128)
    results = ops.attention(*arrays, causal=True, return_lse=True)
    return s.call(ops.attention_backward, arrays[0], *arrays, *results, causal=True, deterministic=True)


def _pages(s, page_size):
    """A block table and the lengths of its sequences."""
    batch, pages = max(1, s.size // 64), s.size // page_size
    table = np.random.default_rng(0).permutation(batch * pages).reshape(batch, pages)
    return s.indices(table), s.indices(s.size - 37 * np.arange(batch))


def paged_attention(s):
    table, lengths = _pages(s, 16)
    caches = s.normal(2, math.prod(table.shape), 16, 2, 128)
    return s.call(ops.paged_attention, s.normal(len(table), 16, 128), *caches, table, lengths)


def latent_attention(s):
    table, lengths = _pages(s, 64)
    cache = s.normal(math.prod(table.shape), 64, 576)
    return s.call(ops.latent_attention, s.normal(len(table), 2, 32, 576), cache, table, lengths)


def conv2d(s):
    return s.call(ops.conv2d, s.normal(max(1, s.size // 128), 64, 14, 14), s.normal(64, 64, 3, 3), padding=1)


def gated_delta_rule(s):
    q, k, v = s.normal(3, max(1, s.size // 256), s.size, 4, 64)
    gates = s.place(np.full(q.shape[:3], -0.1, np.float32))
    return s.call(ops.gated_delta_rule, q, k, v, gates, -gates / 8)


def linear_cross_entropy(s):
    arrays = s.normal(s.size, 128), s.normal(2 * s.size, 128), s.indices(np.arange(s.size))
    return s.call(ops.linear_cross_entropy, *arrays, return_gradients=True)


def block_scaled(s, kernel, quantize):
    names, random = module("block_scaled.py"), np.random.default_rng(0)
    arrays = [part for _ in "ab" for part in names[quantize](random.normal(size=(s.size, s.size)))[:2]]
    return partial(mlsysc.compile(names[kernel], schedule=s.schedule), *map(s.place, arrays))


def mixture_of_experts(s):
    names = module("moe.py")
    router, *experts = names["random_weights"](np.random.default_rng(0), experts=8, width=256, hidden=128)
    weights = [router, *(part for expert in experts for part in names["quantize_weights"](expert))]
    return partial(names["MixtureOfExperts"](*map(s.place, weights), top=2), s.normal(s.size, 256))


WORKLOADS = {
    **_examples(),
    "layer_norm.py:layer_norm_backward": partial(
        some_results, "lang/layer_norm.py", "layer_norm_backward", 0
    ),
    "layers.py:sigmoid_backward": partial(some_results, "natural/layers.py", "sigmoid_backward", slice(1, 3)),
    "idioms.py:packed_attention": partial(natural, "idioms.py", "packed_attention", _packed),
    "idioms.py:grouped_gradient": partial(natural, "idioms.py", "grouped_gradient", _grouped),
    "layers.py:chunk_scan": partial(natural, "layers.py", "chunk_scan", _chunks),
    "mixed.py:block_sparse_gemm": partial(natural, "mixed.py", "block_sparse_gemm", _blocks),
    "mixed.py:scattered_gemm": partial(natural, "mixed.py", "scattered_gemm", _scattered),
    "mixed.py:divergence": partial(
        natural, "mixed.py", "divergence", lambda s: s.normal(2, s.size // 8, 8192)
    ),
    "held_out.py:modulation_backward": partial(some_results, "natural/held_out.py", "modulation_backward", 0),
    "block_scaled.py:mxfp8": partial(block_scaled, kernel="mxfp8", quantize="to_mxfp8"),
    "block_scaled.py:nvfp4": partial(block_scaled, kernel="nvfp4", quantize="to_nvfp4"),
    "moe.py": mixture_of_experts,
    "attention_variants.py": attention_variants,
    "ops.matmul": matmul,
    "ops.matmul:few rows": partial(matmul, rows=7, activation="gelu"),
    "ops.scaled_matmul": scaled_matmul,
    "ops.grouped_matmul": grouped_matmul,
    "ops.quantized_matmul:4 bits": partial(quantized_matmul, rows=16, bits=4),
    "ops.quantized_matmul:8 bits": partial(quantized_matmul, rows=300, bits=8),
    "ops.attention:64": partial(attention, dim=64, return_lse=True),
    "ops.attention:128 causal": partial(attention, dim=128, causal=True),
    "ops.attention:anchored": anchored_attention,
    "ops.attention:256": partial(attention, dim=256),
    "ops.attention:padded": padded_attention,
    "ops.attention:one query": partial(padded_attention, queries=1),
    "ops.attention_backward": attention_backward,
    "ops.paged_attention": paged_attention,
    "ops.latent_attention": latent_attention,
    "ops.conv2d": conv2d,
    "ops.gated_delta_rule": gated_delta_rule,
    "ops.linear_cross_entropy": linear_cross_entropy,
}
