"""What only ptxas, a real Hopper or NVIDIA's tools can show."""

import re
import shutil
import subprocess
import sys

import pytest
from kerneltest import TIMEOUT, build, matmul

RUNGS = range(1, 10)


def tool(name):
    path = shutil.which(name) or shutil.which(name, path="/usr/local/cuda/bin")
    return path or pytest.skip(f"needs {name}, and none is installed")


def run_under(wrapper, *arguments):
    command = [
        *wrapper,
        sys.executable,
        "-m",
        "mlsysc.tools.cli",
        "run",
        *map(str, arguments),
        "--device=gpu",
    ]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=300)
    return finished.returncode, finished.stdout + finished.stderr


@pytest.mark.ptxas
@pytest.mark.parametrize("rung", [*RUNGS, None])
def test_no_spill_and_no_serialised_mma(rung, examples):
    report = build(
        (examples / "matmul.mlir").read_text().replace("?x?", "4096x4096").replace("[%m, %n]", ""), rung=rung
    )
    report = report.manifest["ptxas"]
    assert [kernel["spill_bytes"] + kernel["stack_bytes"] for kernel in report["kernels"].values()] == [0]
    assert not [message for message in report["messages"] if "C75" in message]


@pytest.mark.gpu
@pytest.mark.parametrize("schedule", ["", "copy=sync,epilogue=direct"])
def test_more_than_2_to_the_31_elements(schedule, examples):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    a, b = (torch.randint(-2, 3, (rows, 64), device="cuda").bfloat16() for rows in (65664, 32768))
    c = build(examples / "matmul.mlir", schedule=schedule)(a, b, timeout=TIMEOUT)
    for rows in (slice(0, 256), slice(32768 - 128, 32768 + 128), slice(-256, None)):
        assert torch.equal(c[rows], (a[rows].double() @ b.double().T).bfloat16())


@pytest.mark.gpu
@pytest.mark.parametrize("rung", RUNGS)
def test_memcheck_is_clean(rung, tmp_path):
    (tmp_path / "matmul.mlir").write_text(matmul(392, 264, 328, result="f16"))
    sanitizer = [tool("compute-sanitizer"), "--tool=memcheck", "--error-exitcode=9"]
    status, output = run_under(sanitizer, tmp_path / "matmul.mlir", f"--rung={rung}", "--check")
    assert status == 0, output
    assert "check passed" in output
    assert "ERROR SUMMARY: 0 errors" in output


@pytest.mark.gpu
def test_nsight_compute_shows_source_lines(examples):
    sources = ["--section=SourceCounters", "--page=source", "--print-source=cuda,sass", "--import-source=yes"]
    status, output = run_under([tool("ncu"), *sources], examples / "dual_gemm.mlir", "--line-info")
    if "ERR_NVGPUCTRPERM" in output:
        pytest.skip("this user may not read the GPU's performance counters")
    assert status == 0, output
    assert re.search(r"%next_xg = tile\.dot.*?HGMMA", output, re.DOTALL), output[-3000:]


@pytest.mark.ptxas
@pytest.mark.parametrize("rung", [2, 7, None])
def test_an_f32_addend_does_not_spill(rung):
    types = "tensor<?x?xbf16>", "tensor<?x?xf32>"
    text = """func.func @add(%a: {0}, %b: {0}, %c: {1}) -> {1} {{
      %sum = linalg.matmul ins(%a, %b : {0}, {0}) outs(%c : {1}) -> {1}
      return %sum : {1}
    }}""".format(*types)
    kernels = build(text, rung=rung).manifest["ptxas"]["kernels"]
    assert {kernel["spill_bytes"] for kernel in kernels.values()} == {0}
