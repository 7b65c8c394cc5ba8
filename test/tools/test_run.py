import json
import re

import ml_dtypes
import numpy as np
import pytest

from mlsysc.tools.inputs import read_array, write_arrays


@pytest.fixture
def run(cli):
    return lambda *argv, **more: cli("run", *argv, "--device=sim", **more)


def test_random_inputs_of_given_sizes(run, examples):
    finished = run(examples / "matmul.mlir", "--check", "--size=16x24x8", "--counters")
    assert finished.status == 0
    assert "matmul(16x8xbfloat16, 24x8xbfloat16) -> 16x24xbfloat16" in finished.out
    assert all(part in finished.out for part in ("ran on simulator", "check passed", "bank conflicts"))


def test_the_seed_decides_the_inputs(run, samples):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        run(samples / "scale.mlir", f"--seed={seed}", "--output", f"{name}.npy")
    assert np.array_equal(np.load("a.npy"), np.load("b.npy"))
    assert not np.array_equal(np.load("a.npy"), np.load("c.npy"))


def test_files_and_scalars(run, samples):
    np.save("x.npy", np.arange(512, dtype=">f4"))
    assert run(samples / "scale.mlir", "--input", "x.npy", "-2.5", "--output", "y.npy").status == 0
    np.testing.assert_array_equal(np.load("y.npy"), np.arange(512) * -2.5)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
def test_types_that_numpy_saves_as_raw_bytes(dtype, tmp_path):
    array = np.asfortranarray(np.arange(6).reshape(2, 3).astype(dtype))
    np.save(tmp_path / "theirs.npy", array)
    write_arrays([tmp_path / "ours.npy"], [array])
    np.testing.assert_array_equal(read_array(tmp_path / "theirs.npy", np.dtype(dtype)), array)
    np.testing.assert_array_equal(np.load(tmp_path / "ours.npy").view(dtype), array)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ("good.npy", r"takes 2 arguments \(512xf32, f32\), but --input gives 1"),
        ("missing.npy 1", "missing.npy: error: cannot read"),
        ("text.npy 1", "text.npy: error: this is not a .npy file"),
        ("cut.npy 1", "cut.npy: error: cannot read an array"),
        ("pickled.npy 1", "pickled.npy: error: cannot read an array"),
        ("double.npy 1", "double.npy: error: .* float64 elements, but the argument takes float32"),
        ("short.npy 1", r"error: arg0 has shape \(5,\)"),
        ("good.npy good.npy", "arg1 is a scalar"),
    ],
)
def test_wrong_inputs_leave_the_output(inputs, message, run, samples, tmp_path):
    np.save("good.npy", np.zeros(512, np.float32))
    np.save("double.npy", np.zeros(512))
    np.save("short.npy", np.zeros(5, np.float32))
    np.save("pickled.npy", np.array([{}], object))
    (tmp_path / "text.npy").write_text("1, 2, 3")
    (tmp_path / "cut.npy").write_bytes((tmp_path / "good.npy").read_bytes()[:200])
    (tmp_path / "y.npy").write_text("earlier")
    finished = run(samples / "scale.mlir", "--input", *inputs.split(), "--output", "y.npy")
    assert finished.status == 1
    assert re.search(message, finished.err), finished.err
    assert (tmp_path / "y.npy").read_text() == "earlier"


def test_sizes_that_cannot_be(run, examples, samples):
    assert "GiB; this machine has" in run(examples / "matmul.mlir", "--size=2000000000").err
    assert "3 free sizes" in run(examples / "matmul.mlir", "--size=8x8").err
    assert "static" in run(samples / "scale.mlir", "--size=8").err


def test_a_wrong_result_fails_the_check(run, samples):
    wrong = [samples / "scale.mlir", f"--load={samples}/faulty.py", "--insert-after=tile-linalg:adds-instead"]
    finished = run(*wrong, "--check", "--json")
    assert finished.status == 1
    assert "scale.mlir: error: check failed: result0" in finished.err
    assert json.loads(finished.out)["checks"]["result0"]["wrong"] > 500
    assert run(*wrong, "--check", "--atol=1000").status == 0


@pytest.mark.ptxas
def test_a_saved_cubin_is_checked_against_its_source(cli, run, samples, tmp_path):
    cli(samples / "scale.mlir", "--target=sm_90a")
    assert "check passed" in run("scale.cubin", "--check", "--target=sm_90").out
    assert "this cubin is for sm_90a" in run("scale.cubin", "--target=sm_80").err
    assert run("scale.cubin", "--schedule=stages=2").status == 2
    (tmp_path / "scale.cubin").write_bytes((tmp_path / "scale.cubin").read_bytes()[:100])
    finished = run("scale.cubin")
    assert finished.status == 1
    assert "cut short" in finished.err


def test_hand_written_low_level_ir(cli, run, samples, tmp_path):
    emitted = cli(samples / "scale.mlir", "--emit=nvgpu").out
    (tmp_path / "hand.mlir").write_text(emitted.partition("// mlsysc.source")[0])
    assert "only hazards were checked" in run("hand.mlir", "--check").out
    assert "check passed" in run("hand.mlir", "--reference", samples / "scale.mlir").out
    assert "nothing can be checked on a GPU" in cli("run", "hand.mlir", "--check", "--device=gpu").err


@pytest.mark.gpu
def test_on_a_gpu(cli, examples):
    report = json.loads(cli("run", examples / "matmul.mlir", "--check", "--size=1000", "--json").out)
    assert (report["device"], report["ok"]) == ("gpu", True)
