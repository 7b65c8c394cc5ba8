"""Kernels in `mlsysc.lang` compute what the same formula does in NumPy."""

import math
import re

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mlsysc
from mlsysc import lang
from mlsysc.lang import array, f16, f32, i32, index

VECTOR, MATRIX, INTEGERS = array(f32, None), array(f32, None, None), array(i32, None)


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def wide(x):
    return np.asarray(x).astype(np.float64)


def softmax(scores):
    weights = np.exp(scores - np.max(scores, -1, keepdims=True, initial=-1e30))
    return weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300)


def test_gemm(example, run):
    a, b = normal(129, 72, dtype=ml_dtypes.bfloat16), normal(136, 72, dtype=ml_dtypes.bfloat16, seed=1)
    assert_allclose(wide(run(example("gemm"), a, b)), wide(a) @ wide(b).T, rtol=2**-8, atol=1e-4)


def test_an_added_product_accumulates_inside_the_dot(example):
    assert "arith.addf" not in example("gemm").mlir()


@pytest.mark.parametrize(("queries", "keys", "causal"), [(130, 200, False), (5, 2, True)])
def test_attention_with_a_users_score(example, run, queries, keys, causal):
    q, k, v = (normal(1, 1, n, 128, dtype=np.float16, seed=at) for at, n in enumerate((queries, keys, keys)))
    kernel = example("attention").specialize(causal=causal, score=lambda s, i, j: s - abs(i - j) / 16)
    i, j = np.indices((queries, keys))
    scores = wide(q) @ wide(k).mT / 8 - abs(i - j) / 16
    scores = np.where(j <= i + keys - queries, scores, -np.inf) if causal else scores
    assert_allclose(run(kernel, q, k, v, 0.125), softmax(scores) @ wide(v), atol=3e-3)


def test_softmax_and_rms_norm(example, run):
    x, gain = normal(3, 1000, dtype=ml_dtypes.bfloat16), normal(1000, dtype=ml_dtypes.bfloat16, seed=1)
    assert_allclose(wide(run(example("softmax").specialize(width=1024), x)), softmax(wide(x)), rtol=0.004)
    expected = wide(x) / np.sqrt((wide(x) ** 2).mean(1, keepdims=True) + 0.5) * wide(gain)
    assert_allclose(wide(run(example("rms_norm").specialize(width=1024), x, gain, 0.5)), expected, rtol=0.004)
    with pytest.raises(mlsysc.LaunchError, match="at most 512 columns"):
        run(example("softmax").specialize(width=512), x)


def mapped(formula, *types):
    """A kernel that applies `formula` to vectors of 64 elements."""

    @lang.kernel
    def apply(*vectors):
        out = lang.empty(64, lang.f64)
        for _ in lang.grid():
            out.store(0, formula(*(vector.load(0, 64) for vector in vectors)))
        return out

    return apply.specialize(*(array(type, 64) for type in types))


@pytest.mark.parametrize(
    "formula",
    [
        lambda a, b: (a // b) * 100 + a % b,
        lambda a, b: (a << 2) - (a >> 1) + (~a & b | 3 ^ a) + -abs(b),
        lambda a, b: (a < b) * 1 + (a <= 0) * 2 + (a == b) * 4 + (a != 1) * 8 + (~(a > b) & (b <= 3)) * 16,
        lambda a, b: a / b + 7 // b + 0.5 * a**2,
    ],
)
def test_integer_operators_follow_python(run, formula):
    a, b = np.arange(-32, 32, dtype=np.int32), np.resize(np.int32([3, -5, 1, 8]), 64)
    assert_allclose(run(mapped(formula, i32, i32), a, b), formula(a, b), rtol=1e-6, atol=1e-5)


def test_mathematics(run):
    names = ("exp", "exp2", "log", "log2", "sqrt", "tanh", "sin", "cos", "floor", "ceil")
    x = np.linspace(0.1, 3, 64, dtype=np.float32)

    def formula(x):
        total = (
            lang.fma(lang.erf(x), 2, lang.rsqrt(x)) + x**1.5 + lang.minimum(x, 1) + lang.cdiv(x.to(i32), 2)
        )
        return total + sum(getattr(lang, name)(x) * (at + 1) for at, name in enumerate(names))

    expected = np.vectorize(math.erf)(x) * 2 + x**-0.5 + x**1.5 + np.minimum(x, 1) + -(-x.astype(int) // 2)
    expected += sum(getattr(np, name)(wide(x)) * (at + 1) for at, name in enumerate(names))
    assert_allclose(run(mapped(formula, f32), x), expected, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize(
    ("left", "right", "meet"),
    [
        (f16, f32, f32),
        (f16, lang.bf16, f32),
        (i32, f16, f16),
        (lang.i8, i32, i32),
        (lang.f8e4m3, lang.f8e4m3, f32),
    ],
)
def test_types_meet_in_the_wider(left, right, meet):
    seen = []
    mapped(lambda a, b: seen.append(((a + b).dtype, (b * 2).dtype)) or a, left, right).mlir()
    assert seen == [(meet, f32 if right.bits == 8 else right)]


def test_bounds_fill_and_scalars(run):
    @lang.kernel
    def window(x: MATRIX, rows: index, scale: f32):
        y = lang.empty((8, 16), f32, clear=True)
        twice = scale * 2  # Floats from the host are recomputed in the grid.
        for _ in lang.grid():
            y.store(
                (0, 0), x.load((-1, 2), (8, 16), bounds=(rows, None), fill=x[0, 0]) * twice, bounds=(7, 15)
            )
        return y

    x, expected = normal(6, 9), np.zeros((8, 16))
    expected[:7, :15] = x[0, 0]
    expected[1:5, :7] = x[:4, 2:]
    assert_allclose(run(window, x, 4, 1.5), expected * 3, rtol=1e-6)


def test_gather_scatter_and_atomics(run):
    @lang.kernel
    def route(table: array(f32, None, 32), ids: array(i32, 16)):
        picked, counts = lang.empty((16, 32), f32, clear=True), lang.empty(4, i32, clear=True)
        for _ in lang.grid():
            rows, columns = ids.load(0, 16)[:, None], lang.arange(32)[None, :]
            found = table.gather((rows, columns), mask=columns < 30, fill=7)
            picked[15 - lang.arange(16)[:, None], columns] = found
            counts.atomic("add", ids.load(0, 16) % 4, 1, mask=lang.arange(16) > 0)
        return picked, counts

    table, ids = normal(10, 32), np.arange(16, dtype=np.int32) * 7 % 12
    picked, counts = run(route, table, ids)
    expected = np.full((16, 32), 7, np.float32)
    expected[ids < 10, :30] = table[ids[ids < 10], :30]
    assert_array_equal(picked, expected[::-1])
    assert_array_equal(counts, np.bincount(ids[1:] % 4))


def test_loops_carry_numbers_lists_and_nested_branches(run):
    @lang.function
    def collatz(n, limit):
        steps = 0
        for _ in range(limit):
            if n != 1:
                steps += 1
                if n % 2 == 0:
                    n //= 2
                else:
                    n = 3 * n + 1
        return steps

    @lang.kernel
    def count(starts: INTEGERS):
        out = lang.empty((starts.shape[0], 3, 32), i32)
        for item in lang.grid(starts.shape[0]):
            sums = [lang.zeros(32, i32) for _ in range(3)]
            for step in range(collatz(starts[item], 20)):
                for power in lang.unrolled(3):
                    if power == 2:
                        continue
                    sums[power] += lang.arange(32) * step if power else 1
            for power, total in enumerate(sums):
                out.store((item, power, 0), total)
        return out

    steps = np.array([0, 7, 16])[:, None]
    expected = np.stack(np.broadcast_arrays(steps, steps * (steps - 1) // 2 * np.arange(32), 0), 1)
    assert_array_equal(run(count, np.int32([1, 3, 7])), expected)


def test_names_can_be_used_again_and_dicts_are_carried(run):
    @lang.kernel
    def twice(x: INTEGERS):
        out = lang.empty(2, i32)
        for _ in lang.grid():
            part = x[0]
            out[0] = part
        for _ in lang.grid():
            state = {"total": 0}
            for at in range(2):
                state["total"] += x[at]
            for _ in range(3):
                for at in range(2):
                    if at > 0:
                        part = x[at]
                        state["total"] += part
            out[1] = state["total"]
        return out

    assert_array_equal(run(twice, np.int32([5, 7])), [5, 5 + 7 + 3 * 7])


def test_reductions_of_several_values_and_along_each_axis(run):
    def better(left, right):
        return tuple(lang.where(left[0] > right[0], a, b) for a, b in zip(left, right, strict=True))

    @lang.kernel
    def summarise(x: array(f32, 16, 32)):
        places, lows, shares = lang.empty(16, i32), lang.empty(32, f32), lang.empty((32, 16), f32)
        for _ in lang.grid():
            tile = x.load((0, 0), (16, 32))
            places.store(0, lang.reduce((tile, lang.arange(32)), 1, better)[1])
            lows.store(0, tile.reshape(2, 8, 32).min(0).min(0) + (tile > 0).sum())
            shares.store((0, 0), (tile * x.load((0, 0), (16, 1))).T)
        return places, lows, shares

    x = normal(16, 32)
    places, lows, shares = run(summarise, x)
    assert_array_equal(places, x.argmax(1))
    assert_allclose(lows, x.min(0) + (x > 0).sum(), rtol=1e-6)
    assert_allclose(shares, (x * x[:, :1]).T, rtol=1e-6)


def test_grids_share_workspace_and_read_views(run):
    @lang.kernel
    def shuffle(x: array(f32, "n", 24)):
        n = x.shape[0]
        middle, out = lang.empty((4, n, 2), f32), lang.empty((n, 8), f32)
        source, flat = x.reshape(n, 4, 6)[:, :, 1:5:2].transpose(1, 0, 2), middle.reshape(n * 2, 4)
        for group in lang.grid(4):
            middle.store((group, 0, 0), source.load((group, 0, 0), (16, 2)))
        halves = out.reshape(n * 2, 4)
        for row in lang.grid(n * 2, schedule="persistent=0"):
            halves.store((row, 0), flat.load((row, 0), 4) + 1)
        return out

    x = normal(5, 24)
    assert_array_equal(run(shuffle, x), x.reshape(5, 4, 6)[:, :, 1:5:2].transpose(1, 0, 2).reshape(5, 8) + 1)


def test_sizes_of_one_name_must_agree(example, run):
    with pytest.raises(mlsysc.LaunchError, match="dimension 1 of a and dimension 1 of b must be equal"):
        run(example("gemm"), np.ones((8, 8), ml_dtypes.bfloat16), np.ones((8, 16), ml_dtypes.bfloat16))


def test_ops_are_located_at_their_python_line(example):
    kernel = example("gemm")
    text = kernel.mlir()
    alias = re.search(r"tile\.store .* loc\((#loc\d+)\)", text)[1]
    path, line = re.search(rf'{alias} = loc\("(.*)":(\d+):', text).groups()
    with open(path) as source:
        assert "c.store(" in source.readlines()[int(line) - 1]


def test_a_kernel_without_source_runs_with_compile_time_control_flow(run):
    scope = {"lang": lang, "VECTOR": VECTOR}
    lines = [
        "@lang.kernel",
        "def double(x: VECTOR):",
        " for i in lang.grid(x.shape[0]): x[i] *= 2",
        " return x",
    ]
    exec("\n".join(lines), scope)
    assert_array_equal(run(scope["double"], np.float32([1, 2, 3])), [2, 4, 6])
