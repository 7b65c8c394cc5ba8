"""Asking a target for what it lacks, and `mlsysc report`."""

import pytest

import mlsysc
from mlsysc.tools import trials

WITH_TENSOR_MEMORY = "sm_100a, sm_103a, sm_110a"


@pytest.mark.parametrize(
    ("target", "schedule", "targets"),
    [
        ("sm_90a", "mma=tcgen05", WITH_TENSOR_MEMORY),
        ("sm_120", "pair=1", WITH_TENSOR_MEMORY),
        ("sm_80", "accumulators=2", WITH_TENSOR_MEMORY),
        ("sm_90a", "scheduler=launch_control", WITH_TENSOR_MEMORY),
        ("sm_100a", "mma=wgmma", "sm_90a"),
        ("sm_86", "copy=tma", f"sm_90a, {WITH_TENSOR_MEMORY}, sm_120, sm_121"),
        ("sm_89", "cluster=2x1", f"sm_90a, {WITH_TENSOR_MEMORY}"),
    ],
)
def test_the_error_names_the_targets_that_can(target, schedule, targets, product):
    with pytest.raises(
        mlsysc.CompileError, match=f"{target} cannot do {schedule}\nnote: it needs one of {targets}$"
    ):
        mlsysc.compile(product(256, 256, 256), target=target, schedule=schedule)


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        (
            "tile=256x256x64,accumulators=2",
            "1024 columns of tensor memory; sm_100a has 512\nnote: use accumulators=1",
        ),
        ("tile=384x256x32", "768 columns of tensor memory; sm_100a has 512\nnote: use a smaller tile"),
        ("tile=64x64x64,mma=tcgen05", "mma=tcgen05 needs a consumer for each 128 rows"),
        ("tile=128x48x64,pair=1", "pair=1 needs .* multiples of 32 columns"),
        ("pair=1,cluster=1x2", "pair=1 needs cluster=2x1"),
        ("scheduler=launch_control,ctas=2", "contradicts ctas"),
    ],
)
def test_what_tensor_memory_cannot_do(schedule, message, product):
    with pytest.raises(mlsysc.CompileError, match=message):
        mlsysc.compile(product(512, 512, 256), target="sm_100a", schedule=schedule)


def test_a_report_from_the_simulator(cli, tmp_path):
    finished = cli("report", "--target=sm_100a", "--device=sim", "--only=rung 8", "-o", "mine.md")
    report = (tmp_path / "mine.md").read_text()
    assert finished.status == 0
    assert report.startswith("# sm_100a on the simulator")
    assert "| GEMM, rung 8 | right |" in report
    assert "pair=1" in report


def test_a_failed_trial_is_reported_and_the_rest_go_on(cli, tmp_path, monkeypatch):
    listed = [trials.Trial("first", "copy=tma"), trials.Trial("second", "tile=64x64x32")]
    monkeypatch.setattr(trials, "trials_for", lambda target: listed)
    assert cli("report", "--target=sm_86", "--device=sim").status == 1
    report = (tmp_path / "report.md").read_text()
    assert all(
        text in report for text in ("| first | FAILED |", "sm_86 cannot do copy=tma", "| second | right |")
    )


def test_an_unknown_trial(cli, tmp_path):
    finished = cli("report", "--target=sm_80", "--only=convolution")
    assert finished.status == 2
    assert "the trials are GEMM; GEMM, split K;" in finished.err
    assert not (tmp_path / "report.md").exists()
