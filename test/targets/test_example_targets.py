"""The examples are right on the simulator, and do not spill.

Each runs on one target, in turn. With MLSYSC_EVERY_TARGET=1, each runs on all of them.
"""

import os
import runpy

import pytest

from mlsysc.dialects.target import TARGETS
from mlsysc.testing import check

SOURCES = [
    "matmul.mlir",
    "matmul_mma_sync.mlir",
    "dual_gemm.mlir",
    "dot_reduce_dot.mlir",
    "block_sparse.mlir",
    "c/matmul.mlir",
    "plugin/linear_silu.mlir",
    "lang/two_dots.py:mlp",
    "lang/two_dots.py:sigmoid_attention",
    "lang/gemm.py:gemm",
    "lang/attention.py:attention",
    "lang/attention.py:attention:causal",
    "lang/rms_norm.py:rms_norm",
    "lang/softmax.py:softmax",
]
CASES = [
    (name, target)
    for n, name in enumerate(SOURCES)
    for turn, target in enumerate(TARGETS)
    if turn == n % len(TARGETS) or os.environ.get("MLSYSC_EVERY_TARGET") == "1"
]


@pytest.mark.parametrize(("name", "target"), CASES)
def test_an_example(name, target, examples):
    path, *words = name.split(":")
    source = examples / path
    if words:
        source = runpy.run_path(str(source))[words[0]].specialize(**dict.fromkeys(words[1:], True))
    program = check(source, (1, 2, 136, 200) if path == "lang/attention.py" else None, target=target)
    for kernel in program.manifest.get("ptxas", {"kernels": {}})["kernels"].values():
        assert kernel["spill_bytes"] == 0


@pytest.mark.parametrize("format", ["mxfp8", "nvfp4"])
def test_a_check_draws_valid_block_scales(format, examples):
    """Random bits are NaN or huge as E8M0, and NVFP4's scales must not be negative."""
    kernel = runpy.run_path(str(examples / "block_scaled.py"))[format]
    program = check(kernel, target="sm_100a")
    assert "block_scale" in program.ptx
