import json

import pytest


@pytest.fixture
def bisect(cli, samples):
    return lambda *argv: cli("bisect", f"--load={samples}/faulty.py", *argv)


def test_a_right_program(bisect, samples):
    finished = bisect(samples / "scale.mlir", "--insert-after=tile-linalg:swaps-factors")
    assert finished.status == 0
    assert "no pass is at fault" in finished.out


def test_a_wrong_result_among_harmless_passes(bisect, samples):
    finished = bisect(samples / "scale.mlir", "--insert-after=tile-linalg:swaps-factors,adds-instead,sccp")
    assert finished.status == 1
    assert "the first bad pass is adds-instead\n" in finished.out
    changed = [
        line.split()[0] + line.split()[3] for line in finished.out.splitlines() if line[:2] in ("+ ", "- ")
    ]
    assert changed == ["-arith.mulf", "+arith.addf"]


def test_a_replaced_pass(bisect, samples):
    finished = bisect(samples / "scale.mlir", "--replace=tile-linalg:adds-instead", "--json")
    assert json.loads(finished.out)["pass"] == "adds-instead"


def test_a_hazard(bisect, cli, examples, samples):
    flags = ["--target=sm_90a", "--schedule=tile=64x64x64,stages=2", "--size=64x64x512", "--json"]
    flags += [examples / "matmul.mlir", "--insert-after=warp-specialize:releases-early"]
    report = json.loads(bisect(*flags).out)
    assert report["pass"] == "releases-early"
    assert "matmul.mlir:12" in report["symptom"]
    finished = cli("run", f"--load={samples}/faulty.py", "--device=sim", *flags)
    assert finished.status == 1
    assert json.loads(finished.out)["hazard"]["message"] in finished.err


def test_a_required_pass_of_the_tile_stage(bisect, samples, monkeypatch):
    from mlsysc.compiler.stages import STAGES, Step

    monkeypatch.setitem(STAGES, "tile", (*STAGES["tile"], Step("adds-instead")))
    assert json.loads(bisect(samples / "scale.mlir", "--json").out)["pass"] == "adds-instead"


def test_a_fault_in_the_input_blames_no_single_pass(bisect, cli, samples, tmp_path):
    (tmp_path / "edited.mlir").write_text(
        cli(samples / "scale.mlir", "--emit=pipe").out.replace("mulf", "addf")
    )
    finished = bisect("edited.mlir")
    assert finished.status == 1
    assert "no trial separates: the input itself" in finished.out
