"""The kernels of examples/natural: right under the default schedule, without spills, and on wgmma."""

import runpy

import numpy as np
import pytest
from ml_dtypes import bfloat16

from mlsysc import testing

RANDOM = np.random.default_rng(0)


def normal(*shape, dtype=bfloat16, scale=1):
    return (RANDOM.standard_normal(shape) * scale).astype(dtype)


def vector(*shape):
    return normal(*shape, dtype="f4")


def int4(m, n, k):
    words = RANDOM.integers(-(2**31), 2**31, (k // 8, n)).astype("i4")
    return [normal(m, k, dtype="f2"), words, normal(k // 128, n, dtype="f2", scale=0.01)]


def sequences(count, length=192):
    return [normal(1, length, 128, scale=0.5) for _ in range(count)]


INPUTS = {
    "attention_backward": [*sequences(4, 128), vector(1, 128) + 6, vector(1, 128), 128**-0.5],
    "int4_gemm": int4(24, 128, 256),
    "linear_attention": [*sequences(3), 0.1],
    "mla_decode": [*(normal(1, n, width) for n in (64, 192) for width in (512, 64)), np.int32([150]), 0.05],
    "convolution": [normal(2, 5, 7, 64), normal(128, 3, 3, 64)],
    "cross_entropy": [normal(2, 13000), np.int32([5, 9000])],
    "rms_norm_fp8": [normal(2, 5120), normal(5120), 1e-5],
    "layer_norm_backward": [normal(5, 64), normal(5, 64), normal(64), vector(5), vector(5)],
    "lora": [normal(24, 192), normal(192, 256), normal(192, 16), normal(16, 256)],
    "paged_decode": [
        normal(1, 1, 16, 128),
        normal(256, 1, 128),
        normal(256, 1, 128),
        RANDOM.permutation(256).astype("i4")[None],
        np.int32([150]),
        0.1,
    ],
    "decayed_attention": [*sequences(3), -abs(vector(1, 192)) / 10],
    "column_sums": [normal(1100, 64)],
    "sigmoid_backward": [normal(1, 192, 64) for _ in range(4)],
    "short_convolution": [normal(1, 40, 136), vector(4, 136)],
    "transposed_fp8": [normal(144, 128)],
}
ELSEWHERE = [("int4_gemm", "sm_80"), ("convolution", "sm_120"), ("linear_attention", "sm_100a")]


@pytest.fixture(scope="module")
def kernels(examples):
    return {
        name: kernel
        for file in ("kernels.py", "more_kernels.py", "layers.py")
        for name, kernel in runpy.run_path(str(examples / "natural" / file)).items()
    }


@pytest.mark.parametrize("name", INPUTS)
def test_on_hopper(name, kernels, device):
    program = testing.check(kernels[name], inputs=INPUTS[name], target="sm_90a", device=device)
    assert program.last_run.variant == "aligned" and "mma.sync" not in program.ptx
    reports = program.manifest.get("ptxas", {"kernels": {}})["kernels"]
    assert not [
        kernel for kernel, report in reports.items() if report["spill_bytes"] and "general" not in kernel
    ]


@pytest.mark.parametrize(("name", "target"), ELSEWHERE)
def test_on_other_targets(name, target, kernels):
    testing.check(kernels[name], inputs=INPUTS[name], target=target)
