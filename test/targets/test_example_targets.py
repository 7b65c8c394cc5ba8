"""The examples are right on the simulator, and do not spill.

Each runs on one of the targets that have its features, in turn. With MLSYSC_EVERY_TARGET=1, on all of them.
"""

import os
import runpy

import ml_dtypes
import numpy as np
import pytest

import mlsysc
from mlsysc.compiler.check import random_arguments
from mlsysc.dialects.target import TARGETS
from mlsysc.ops.attending.forms import Lengths, plain_form
from mlsysc.ops.attending.user_functions import capture
from mlsysc.ops.variants import program_for
from mlsysc.testing import check

SOURCES = {
    "matmul.mlir": None,
    "matmul_mma_sync.mlir": None,
    "dual_gemm.mlir": None,
    "dot_reduce_dot.mlir": None,
    "block_sparse.mlir": None,
    "c/matmul.mlir": None,
    "plugin/linear_silu.mlir": None,
    "lang/two_dots.py:mlp": None,
    "lang/two_dots.py:sigmoid_attention": None,
    "lang/gemm.py:gemm": None,
    "lang/attention.py:attention": None,
    "lang/attention.py:attention:causal": None,
    "lang/rms_norm.py:rms_norm": None,
    "lang/softmax.py:softmax": None,
    "block_scaled.py:mxfp8": "fp8",
    "block_scaled.py:nvfp4": "fp8",
}
"""Each with the capability that it needs of a target."""
MOE_ERROR = 0.08
"""Relative to the same layer without fp8."""


def in_turn(needs):
    """Pairs each case with its targets."""
    pairs = []
    for n, (case, capability) in enumerate(needs.items()):
        able = [name for name, target in TARGETS.items() if capability is None or getattr(target, capability)]
        chosen = able if os.environ.get("MLSYSC_EVERY_TARGET") == "1" else [able[n % len(able)]]
        pairs += [(case, target) for target in chosen]
    return pairs


@pytest.fixture(autouse=True)
def _nothing_that_runs_spills(monkeypatch):
    """Covers all the variants of each program that a test calls, however deep in `ops`."""
    execute, reports = mlsysc.Program.execute, []

    def noted(program, *arguments):
        reports.append(program.manifest.get("ptxas", {"kernels": {}}))
        return execute(program, *arguments)

    monkeypatch.setattr(mlsysc.Program, "execute", noted)
    yield
    assert reports
    for report in reports:
        assert not {
            name: each["spill_bytes"] for name, each in report["kernels"].items() if each["spill_bytes"]
        }


@pytest.mark.parametrize(("name", "target"), in_turn(SOURCES))
def test_an_example(name, target, examples):
    path, *words = name.split(":")
    source = examples / path
    if words:
        source = runpy.run_path(str(source))[words[0]].specialize(**dict.fromkeys(words[1:], True))
    check(source, (1, 2, 136, 200) if path == "lang/attention.py" else None, target=target)


@pytest.mark.parametrize("width", [64, 128])
@pytest.mark.parametrize(("name", "target"), in_turn(dict.fromkeys(["alibi", "sliding_window", "soft_cap"])))
def test_an_attention_variant(name, target, width, examples):
    make = runpy.run_path(str(examples / "attention_variants.py"))[name]
    function = {"mask": make(100)} if name == "sliding_window" else {"score": make(2)}
    function = {name: capture(name, each, -1).function for name, each in function.items()}
    program = program_for(plain_form("f16", width, causal=True, **function), Lengths(), target, "")
    random = np.random.default_rng(0)
    q, k, v = (random.standard_normal((1, 2, n, width)).astype(np.float16) for n in (136, 200, 200))
    check(program, inputs=[q, k, v, width**-0.5, 200])


@pytest.mark.parametrize(("level", "target"), in_turn({"pipe": "tma", "nvgpu": "suspends_on_barrier"}))
def test_barriers_by_hand(level, target, examples):
    """IR below `tile` names its target, and has no source to be checked against."""
    program = mlsysc.compile((examples / f"barriers_{level}.mlir").read_text().replace("sm_90a", target))
    (x,) = random_arguments(program, None, 0)
    np.testing.assert_allclose(program(x, device="sim"), x.sum(0), atol=1e-5)


@pytest.mark.parametrize(("top", "target"), in_turn({2: "fp8"}))
def test_the_mixture_of_experts(top, target, examples):
    moe, random = runpy.run_path(str(examples / "moe.py")), np.random.default_rng(0)
    router, inner, outer = moe["random_weights"](random, experts=8, width=256, hidden=128)
    weights = router, *moe["quantize_weights"](inner), *moe["quantize_weights"](outer)
    x = random.standard_normal((20, 256)).astype(ml_dtypes.bfloat16)
    y = moe["MixtureOfExperts"](*weights, top, target)(x, device="sim").astype(float)
    exact = moe["unquantized"](x, router, inner, outer, top)
    assert np.linalg.norm(y - exact) < MOE_ERROR * np.linalg.norm(exact)


@pytest.mark.parametrize("format", ["mxfp8", "nvfp4"])
def test_a_check_draws_valid_block_scales(format, examples):
    """Random bits are NaN or huge as E8M0, and NVFP4's scales must not be negative."""
    kernel = runpy.run_path(str(examples / "block_scaled.py"))[format]
    program = check(kernel, target="sm_100a")
    assert "block_scale" in program.ptx


@pytest.mark.parametrize(("rows", "target"), [(128, "sm_80"), (256, "sm_100a")])
def test_the_general_variant_of_attention(rows, target, attention):
    """Arrays on the host are copied to aligned memory, so nothing else here would run it."""
    program = mlsysc.compile(attention.specialize(causal=True, rows=rows), target=target)
    general = program.manifest | {"variants": program.manifest["variants"][1:]}
    check(mlsysc.Program(general, program.cubin, program.ptx), (1, 1, 136, 200))
