"""`mlsysc estimate`, and the commands that use it."""

import json
import time

import numpy as np
import pytest

import mlsysc
from mlsysc import lang
from mlsysc.lang import array, f32, i32


@pytest.fixture(scope="module")
def gemm(examples):
    return mlsysc.compile(f"{examples}/lang/gemm.py", target="sm_90a")


def test_a_large_product_keeps_the_tensor_cores_busy_and_takes_no_longer_to_estimate(gemm):
    """The survey jumps over loops, and must count the rounds that it leaves out."""
    moderate = mlsysc.estimate(gemm, size=(8448, 8192, 8192))
    start = time.process_time()
    huge = mlsysc.estimate(gemm, size=(8448 * 10, 8192 * 100, 8192 * 1000))
    assert time.process_time() - start < 10
    assert moderate.limit == huge.limit == "tensor cores"
    assert huge.microseconds == pytest.approx(1e6 * moderate.microseconds, rel=0.1)
    assert not huge.assumptions


def test_a_skinny_product_waits_for_dram_which_an_h200_has_more_of(gemm):
    slow, fast = (mlsysc.estimate(gemm, size=(16, 132 * 256, 4096), card=card) for card in ("h100", "h200"))
    assert slow.limit == "DRAM"
    assert fast.microseconds < slow.microseconds
    assert slow.microseconds > 132 * 256 * 4096 * 2 / 3.35e6
    assert any(wait.waits_for.endswith(".full") and "gemm.py:" in wait.line for wait in slow.kernels[0].waits)


def test_loaded_bounds_are_assumed_or_taken_from_the_inputs():
    @lang.kernel
    def sums(x: array(f32, "N"), length: array(i32, 1)):
        out = lang.empty(512, f32)
        for _ in lang.grid(1):
            total = lang.zeros(512)
            for at in range(0, length[0], 512):
                total += x.load(at, 512)
            out.store(0, total)
        return out

    program = mlsysc.compile(sums, target="sm_90a")
    assumed = mlsysc.estimate(program, (2**24,), (1,))
    half, whole = (mlsysc.estimate(program, (2**24,), np.array([n], np.int32)) for n in (2**23, 2**24))
    assert "loaded integers" in assumed.assumptions[0]
    assert not whole.assumptions
    assert whole.microseconds == pytest.approx(2 * half.microseconds, rel=0.05)
    assert whole.microseconds > 100 * assumed.microseconds


def test_bad_arguments(gemm):
    for arguments, message in (
        ([(8, 8)], "takes 2 arguments"),
        ([(8, 8), (8,)], "its type is"),
        ([(8, 8), (8, 9)], "refuses"),
    ):
        with pytest.raises(mlsysc.Error, match=message):
            mlsysc.estimate(gemm, *arguments)
    assert mlsysc.estimate(gemm, size=(0, 8, 8)).microseconds == 0


def test_the_command_gives_json_and_a_trace(cli, samples, tmp_path):
    finished = cli("estimate", samples / "small.mlir", "--target=sm_90a", "--json", "--trace=t.json")
    report = json.loads(finished.out)
    assert 0.5 < report["microseconds"] < 10
    assert report["limit"] in report["kernels"][0]["loads"]
    spans = [x for x in json.loads((tmp_path / "t.json").read_text())["traceEvents"] if x["ph"] == "X"]
    assert {"work", "wait for operands.full"} <= {span["name"] for span in spans}


def test_another_target_is_refused(cli, samples):
    finished = cli("estimate", samples / "small.mlir", "--target=sm_80")
    assert finished.status == 1
    assert "calibrated for sm_90a alone" in finished.err


def test_a_sweep_and_a_search_say_that_they_estimate(cli, examples):
    flags = [examples / "lang" / "softmax.py", "--target=sm_90a", "--size=256", "--estimate", "--json"]
    swept = json.loads(cli("bench", *flags, "--sweep", "ctas=1,132", "--schedule=persistent=1").out)
    alone, everywhere = (row["microseconds"] for row in swept["rows"])
    assert swept["estimated"]
    assert alone > everywhere
    tuned = json.loads(cli("tune", *flags, "--seconds=0.1", "--jobs=1").out)
    assert tuned["estimated"]
    assert tuned["record"] is None
    assert tuned["microseconds"] > 0
