import functools
import json
import time
from pathlib import Path

import numpy as np
import pytest

import mlsysc
from mlsysc.compiler import driver
from mlsysc.compiler.options import Options
from mlsysc.compiler.parallel import Compilers
from mlsysc.compiler.source import Source
from mlsysc.compiler.tuner import neighbours, sources
from mlsysc.compiler.tuner.search import Search, Space
from mlsysc.compiler.tuner.trials import Trials, mismatch
from mlsysc.dialects.schedule import Schedule
from mlsysc.runtime import gpus
from mlsysc.runtime.plan import Facts, Layout

REQUEST = ["--target=sm_90a", "--schedule=tile=64x64x64"]
AMPLE = 600
DYNAMIC = (Path(__file__).parent / "Inputs" / "matmul.mlir").read_text().replace("64x64", "?x?")


def search(source, track, favourites, seconds=AMPLE, **trials):
    def job(schedule):
        return Source.read(source), Options("sm_90a", f"tile=64x64x64,{schedule}")

    default = driver.build(*job(""))
    runner = Trials(track, default, **trials)
    space = Space(job, list(map(Schedule.parse, favourites)), frozenset(neighbours._STEPS))
    try:
        with Compilers(1) as compilers:
            return Search(space, default, compilers, runner).run(seconds, time.monotonic() + seconds, print)
    finally:
        runner.close()


def test_every_kind_of_failure_is_survived(source, track):
    favourites = [f"stages={stages}" for stages in (2, 3, 4, 5, 6, 7, 8, 64)]
    tuning = search(source, functools.partial(track, mishaps=True), favourites, patience=8)
    found = {each.schedule: f"{each.outcome} {each.detail}" for each in tuning.candidates}
    assert found["stages=2"].startswith("wrong 1 of 4096 elements differ")
    assert found["stages=3"] == "failed an illegal address"
    assert found["stages=4"] == "failed its process ended: status 3"
    assert found["stages=5"] == "failed it did not finish in 8 s"
    assert found["stages=6"] == "failed an illegal instruction"
    assert found["stages=8"] == "duplicate "
    assert found["stages=64"].startswith("refused")
    assert (tuning.schedule, tuning.speedup) == ("stages=7", pytest.approx(10 / 8))


def test_a_spent_budget_keeps_the_default(source, track):
    tuning = search(source, track, ["stages=7"], seconds=1e-3)
    assert (tuning.schedule, len(tuning.candidates)) == ("", 1)


def test_the_command_combines_steps_and_later_compiles_use_them(cli, source, simulated):
    finished = cli("tune", source, *REQUEST, f"--seconds={AMPLE}", "--jobs=1", "--json")
    report = json.loads(finished.out)
    assert report["schedule"] == "stages=7,epilogue=direct"
    assert report["default_microseconds"] / report["microseconds"] == pytest.approx(10 / 7)
    assert "stages=7" in cli(source, *REQUEST, "--emit=pipe").out


def test_favourites_follow_the_sizes():
    source = Source.of(DYNAMIC)
    sizes = Facts([Layout.dense(shape) for shape in ((128, 32768), (32768, 128), (128, 128))])
    assert sources.space_of(source, Options("sm_90a"), sizes).favourites[0].split_k > 1
    space = sources.space_of(source, Options("sm_90a", "split_k=1"), sizes)
    assert space.fixed == {"split_k"} and all(each.split_k == 1 for each in space.favourites)


def test_steps_leave_accuracy_and_fixed_keys_alone():
    got = Schedule.parse("tile=128x256x64,stages=4,consumers=2")
    steps = list(neighbours.neighbours(Schedule(stages=4), got, {"cluster"}))
    assert not {"cluster", "promote", "tf32", "polynomial_exp2"} & {key for step in steps for key in step}
    assert Schedule(tile=(128, 128, 64)) in steps and Schedule(stages=4, l2_hints=False) in steps


def test_results_may_differ_by_rounding_only():
    wanted = np.float16([100, 1, 0, np.nan, np.inf])
    assert not mismatch(wanted + np.float16([0.0625, 0, 0.01, 0, 0]), wanted)
    assert "element 1 is nan" in mismatch(np.float16([100, np.nan, 0, np.nan, np.inf]), wanted)
    assert "element 0 is 101" in mismatch(np.int32([101]), np.int32([100]))


def test_mistakes(cli, source, tmp_path, folder):
    (tmp_path / "dynamic.mlir").write_text(DYNAMIC)
    cli(source, "--emit=pipe", "-o", "lowered.mlir")
    for arguments, status, message in [
        (["dynamic.mlir"], 1, "the best schedule depends on them"),
        ([source, "--size=8"], 1, "no size to set"),
        (["lowered.mlir"], 1, "already lowered"),
        (["matmul.cubin"], 2, "tune its source"),
        ([source, "--seconds=0"], 2, "positive number"),
        *([] if gpus() else [([source], 1, "tuning needs a GPU")]),
    ]:
        finished = cli("tune", *arguments)
        assert (finished.status, message in finished.err) == (status, True), finished.err
    assert not folder.exists()


def test_an_unwritable_folder_is_refused_before_the_search(source, simulated, folder):
    folder.write_text("")
    with pytest.raises(mlsysc.Error, match="cannot keep tuning records"):
        mlsysc.tune(source)


@pytest.mark.gpu
def test_tuning_on_a_gpu():
    started = time.monotonic()
    tuning = mlsysc.tune(DYNAMIC, size=(256, 256, 8192), seconds=12)
    assert time.monotonic() - started < 15
    assert {each.outcome for each in tuning.candidates} <= {"timed", "refused", "duplicate"}, tuning
    assert tuning.speedup > 1  # The default does not know that K is long.
    assert mlsysc.compile(DYNAMIC).ptx == tuning.program.ptx


@pytest.mark.gpu
def test_tuning_an_op_on_a_gpu(folder):
    a = np.ones((100, 2048), np.float16)
    with mlsysc.ops.tuning(seconds=8):
        for rows in (100, 99):
            assert (mlsysc.ops.matmul(a[:rows], a[:96].T) == 2048).all()
    assert len(list(folder.iterdir())) == 1
