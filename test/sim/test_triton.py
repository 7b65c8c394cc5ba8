"""PTX from Triton runs right and raises no hazard, under every kind of timing."""

import ml_dtypes
import numpy as np
import pytest
from simtest import SEEDS, small_integers

from mlsysc.runtime import sim

pytest.importorskip("triton")
from simtest import outside

TILE = {"BM": 128, "BN": 64, "BK": 64}
FACTORS = "tensordesc<fp16[128, 64]>;tensordesc<fp16[64, 64]>"


def factors(m, n, k, dtype=np.float16):
    a, b = small_integers((m, k), dtype), small_integers((k, n), dtype, 1)
    return a, b, a.astype(np.float64) @ b.astype(np.float64)


@pytest.mark.parametrize(
    ("capability", "type", "dtype", "aligned", "instruction"),
    [
        (90, "fp16", np.float16, True, "wgmma"),
        (90, "bf16", ml_dtypes.bfloat16, False, "wgmma"),
        (90, "fp32", np.float32, True, "wgmma"),
        (90, "fp8e4nv", ml_dtypes.float8_e4m3fn, True, "wgmma"),
        (100, "fp16", np.float16, True, "tcgen05.mma"),
        (100, "fp8e4nv", ml_dtypes.float8_e4m3fn, True, "tcgen05.mma"),
        (100, "fp32", np.float32, True, "tcgen05.mma"),
        (80, "fp16", np.float16, True, "mma.sync"),
    ],
)
def test_matmul_by_pointers(capability, type, dtype, aligned, instruction):
    m, n, k = (144, 80, 272) if aligned else (130, 67, 131)
    a, b, expected = factors(m, n, k, dtype)
    types = f"*{type};*{type};*fp32;i32;i32;i32"
    kernel = outside.compiled(outside.matmul_by_pointers, types, capability, aligned, **TILE)
    for seed in SEEDS[1:3]:
        c = sim.Unwritten(np.empty((m, n), np.float32))
        counters = outside.launch(kernel, (2, 2), [a, b, c, m, n, k], seed=seed)
        np.testing.assert_array_equal(c.array, expected)
    assert any(opcode.startswith(instruction) for opcode in counters.opcodes)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("capability", [90, 100])
def test_matmul_by_descriptors(capability, seed):
    a, b, expected = factors(200, 72, 328)
    c = np.zeros(expected.shape, np.float16)
    blocks = (a, (128, 64)), (b, (64, 64)), (c, (128, 64))
    args = [arg for array, block in blocks for arg in outside.descriptor(array, block)]
    types = f"{FACTORS};tensordesc<fp16[128, 64]>;i32"
    kernel = outside.compiled(outside.matmul_by_descriptors, types, capability, **TILE)
    counters = outside.launch(kernel, (2, 2), [*args, 328], seed=seed)
    np.testing.assert_array_equal(c, expected)
    assert counters.flops == 2 * 256 * 128 * 384


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("capability", [90, 100])
def test_warp_specialised_matmul(capability, seed):
    a, b, expected = factors(128, 128, 328)
    c = sim.Unwritten(np.empty(expected.shape, np.float32))
    kernel = outside.compiled(outside.specialised_matmul, f"{FACTORS};*fp32;i32;i32", capability, **TILE)
    args = [*outside.descriptor(a, (128 // (1 + (capability == 90)), 64)), *outside.descriptor(b, (64, 64))]
    counters = outside.launch(kernel, 2, [*args, c, 128, 328], seed=seed)
    np.testing.assert_array_equal(c.array, expected)
    assert any(opcode.startswith("setmaxnreg") for opcode in counters.opcodes)


def test_descriptors_made_on_the_device():
    a, b, expected = factors(200, 80, 208)
    c = np.zeros(expected.shape, np.float32)
    kernel = outside.compiled(outside.matmul_making_descriptors, "*fp16;*fp16;*fp32;i32;i32;i32", **TILE)
    scratch = np.zeros(4 * kernel.metadata.global_scratch_size, np.uint8)
    outside.launch(kernel, (2, 2), [a, b, c, 200, 80, 208], scratch)
    np.testing.assert_array_equal(c, expected)


def softmax(scores):
    weights = np.exp(scores - scores.max(1, keepdims=True))
    return weights / weights.sum(1, keepdims=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_softmax(seed):
    x = np.random.default_rng(seed).standard_normal((5, 777), np.float32)
    y = np.zeros_like(x)
    outside.launch(
        outside.compiled(outside.softmax, "*fp32;*fp32;i32", aligned=False, WIDTH=1024),
        5,
        [x, y, 777],
        seed=seed,
    )
    np.testing.assert_allclose(y, softmax(x.astype(np.float64)), rtol=1e-5)


@pytest.mark.parametrize("capability", [80, 90, 100])
def test_attention(capability):
    q, k, v = np.random.default_rng(0).standard_normal((3, 256, 64)).astype(np.float16)
    scores = np.where(np.tri(256), q.astype(np.float64) @ k.T.astype(np.float64) / 8, -np.inf)
    kernel = outside.compiled(
        outside.causal_attention, "*fp16;*fp16;*fp16;*fp32;fp32", capability, B=64, D=64
    )
    for seed in SEEDS[1:3]:
        out = np.zeros((256, 64), np.float32)
        outside.launch(kernel, 4, [q, k, v, out, 1 / 8], seed=seed)
        np.testing.assert_allclose(out, softmax(scores) @ v, atol=2e-3)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_spin_lock_orders_ctas(seed):
    x, total = small_integers((9, 256), np.int32), np.zeros(256, np.int32)
    kernel = outside.compiled(outside.sum_under_a_lock, "*i32;*i32;*i32", WIDTH=256)
    outside.launch(kernel, 9, [x, total, np.zeros(1, np.int32)], seed=seed)
    np.testing.assert_array_equal(total, x.sum(0))
