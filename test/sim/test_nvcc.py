"""PTX from nvcc runs right, and the checker finds what is taken out of it."""

import math
import re
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from simtest import SEEDS, hazard, small_integers

from mlsysc.runtime import sim

SOURCE = Path(__file__).parent / "simtest" / "kernels.cu"


def nvcc(folder, pitch):
    packages = find_spec("nvidia")
    found = (
        [p for root in packages.submodule_search_locations for p in Path(root).glob("*/bin/nvcc")]
        if packages
        else []
    )
    if not found or not shutil.which("g++"):
        pytest.skip("needs nvcc and a host compiler")
    # pip may pair nvcc with a front end whose PTX is too new for its ptxas, so keep that from checking it.
    options = ["-ptx", "-arch=compute_90a", "-lineinfo", "-Xptxas=--version", f"-DTILE_PITCH={pitch}"]
    subprocess.run([found[0], *options, SOURCE, "-o", folder / "k.ptx"], check=True)
    return (folder / "k.ptx").read_text()


@pytest.fixture(scope="module")
def ptx(tmp_path_factory):
    return nvcc(tmp_path_factory.mktemp("nvcc"), 33)


def line_of(text):
    return next(f"{SOURCE}:{n}" for n, line in enumerate(SOURCE.read_text().split("\n"), 1) if text in line)


def transposition():
    x = small_integers((70, 45), np.float32)
    return {
        "kernel": "transpose",
        "grid": (2, 3),
        "block": (32, 8),
        "args": [x, np.zeros((45, 70), np.float32), 70, 45],
    }


def test_padding_removes_bank_conflicts(ptx, tmp_path):
    launch = transposition()
    counters = sim.launch(ptx, **launch)
    np.testing.assert_array_equal(launch["args"][1], launch["args"][0].T)
    assert counters.global_read_bytes == counters.shared_written_bytes == 4 * 70 * 45
    assert not counters.bank_conflicts
    # Unpadded, the lanes that read one column of a tile all use one bank.
    conflicts = sim.launch(nvcc(tmp_path, 32), **launch).bank_conflicts
    assert conflicts == {line_of("= tile[threadIdx.x][j]"): 45 * (31 + 31 + 5)}


def test_a_missing_barrier_is_reported_with_source_lines(ptx):
    text = hazard("race", re.sub(r"bar(rier)?\.sync\s+0;", "", ptx), **transposition())
    assert line_of("= tile[threadIdx.x][j]") in text and line_of("tile[j][threadIdx.x] =") in text


def test_divergence_calls_and_local_arrays(ptx):
    def expected(i):
        n, steps, residue = i + 1, 0, 0
        while n != 1:
            residue += (n % 4 == i % 4) * (1, 2, 3, 5)[n % 4]
            n, steps = 3 * n + 1 if n % 2 else n // 2, steps + 1
        return 1000 * steps + residue

    out = np.zeros(100, np.int32)
    sim.launch(ptx, "diverge", 3, 48, args=[out, 100])
    assert out.tolist() == [expected(i) for i in range(100)]


def summation():
    return [small_integers(3000, np.float64), 3000, np.zeros(7), np.zeros(1)]


@pytest.mark.parametrize("seed", SEEDS)
def test_fences_and_an_atomic_order_ctas(ptx, seed):
    args = summation()
    sim.launch(ptx, "total", 7, 128, args=args, seed=seed)
    assert args[3][0] == args[0].sum()


@pytest.mark.parametrize("fence", ["", "fence.acq_rel.cta;"])
def test_a_missing_or_narrow_fence_is_a_race(ptx, fence):
    mutant = re.sub(r"(membar\.gl|fence\.\w+\.gpu);", fence, ptx)
    assert "argument 2[" in hazard("race", mutant, kernel="total", grid=7, block=128, args=summation)


def test_the_maths_library(ptx):
    x, y = np.linspace(-2, 2, 64, dtype=np.float32), np.zeros(64, np.float32)
    sim.launch(ptx, "functions", 1, 64, args=[x, y])
    wide = x.astype(np.float64)
    expected = (
        np.log(1 + wide**2) + np.sin((np.float32(1e6) * x).astype(np.float64)) + 2.5**wide / np.sqrt(3 + wide)
    )
    np.testing.assert_allclose(y, expected + [math.erf(v) for v in wide], atol=2e-6)
