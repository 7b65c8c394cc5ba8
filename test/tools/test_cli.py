import json
import os
import subprocess
import sys
from importlib import import_module

import pytest

import mlsysc
from mlsysc.tools.cli import COMMANDS
from mlsysc.tools.flags import Parser

pytestmark = pytest.mark.ptxas


def test_the_main_job(examples, tmp_path):
    command = ["mlsysc", examples / "matmul.mlir", "--target=sm_90a"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert sorted(os.listdir(tmp_path)) == ["matmul.cubin", "matmul.json"]
    assert len(done.stdout.splitlines()) == 2
    assert all(part in done.stdout for part in ("tile=", "registers, no spills", "KiB of shared memory"))
    assert mlsysc.load(tmp_path / "matmul.cubin").target == "sm_90a"


def test_the_manifest_follows_the_output(cli, samples, tmp_path):
    (tmp_path / "out").mkdir()
    report = json.loads(cli(samples / "scale.mlir", "-o", "out/k.cubin", "--json").out)
    assert (report["cubin"], report["manifest"]) == ("out/k.cubin", "out/k.json")
    assert report["kernels"][0]["registers"] > 0
    assert cli(samples / "scale.mlir", "-o", "out").status == 0
    assert sorted(os.listdir("out")) == ["k.cubin", "k.json", "scale.cubin", "scale.json"]
    assert cli(samples / "scale.mlir", "-o", os.devnull).status == 0


def test_other_files_are_never_overwritten(cli, samples, tmp_path):
    text = (samples / "scale.mlir").read_text()
    (tmp_path / "scale.mlir").write_text(text)
    (tmp_path / "scale.json").write_text('{"mine": 1}')
    assert "is not an mlsysc manifest" in cli("scale.mlir").err
    assert "would overwrite an input" in cli("scale.mlir", "--emit=cubin", "-o", "./scale.mlir").err
    assert "would overwrite an input" in cli("scale.mlir", "--emit=tile", "-o", "scale.mlir").err
    assert "cannot write" in cli("scale.mlir", "--emit=tile", "-o", "missing/x.mlir").err
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "scale.mlir": text,
        "scale.json": '{"mine": 1}',
    }


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        ([], "no input FILE"),
        (["--target=sm_80"], "no input FILE"),
        (["rum", "x.mlir"], "did you mean run?"),
        (["x.mlir", "--shedule=stages=2"], "did you mean --schedule?"),
        (["x.mlir", "--emit=sass"], "invalid choice"),
        (["x.mlir", "--rung=10"], "invalid choice"),
        (["x.mlir", "-o", "x.ptx"], "--emit=STAGE"),
        (["run"], "required: FILE"),
        (["run", "x.mlir", "--size=-1"], "expected sizes"),
        (["run", "x.mlir", "--seed=-1"], "not negative"),
        (["run", "x.mlir", "--rtol=nan"], "not negative"),
    ],
)
def test_wrong_usage(argv, message, cli):
    finished = cli(*argv)
    assert finished.status == 2
    assert message in finished.err


@pytest.mark.parametrize("command", [[], *([name] for name in COMMANDS)], ids=str)
def test_help(command, cli):
    finished = cli(*command, "--help")
    assert finished.status == 0
    assert finished.out.startswith(" ".join(["usage: mlsysc", *command]))


def test_the_schedule_overrides_the_rung(cli, examples):
    text = cli(examples / "matmul.mlir", "--rung=5", "--schedule=stages=3", "--emit=tile").out
    assert "stages=3,copy=tma" in text


def test_looking_inside(cli, samples):
    finished = cli(
        samples / "small.mlir", "--stop-before=async-copy", "--print-ir-after-all", "--time-passes"
    )
    assert "tile.dot" in finished.out
    assert "IR Dump After tile-linalg" in finished.err
    assert " ms  tile-linalg" in finished.err
    assert "async-copy" not in finished.err


def test_doctor(cli, monkeypatch):
    finished = cli("doctor", "--json")
    report = json.loads(finished.out)
    assert finished.status == 0, report
    assert {report[part]["state"] for part in ("MLIR", "ptxas", "cache", "trial")} == {"ok"}


def test_doctor_sees_a_driver_that_is_older_than_ptxas(cli, monkeypatch):
    monkeypatch.setattr("mlsysc.runtime.cuda.driver.driver_version", lambda: (11, 8))
    finished = cli("doctor")
    assert finished.status == 1
    assert "CUDA 11.8 cannot load the cubins of ptxas" in finished.out
    assert "cu12" in finished.out


@pytest.mark.parametrize(
    ("argv", "status", "advice"),
    [
        (["--target=sm_80", "run", "x.mlir"], 2, "the command run must come first"),
        (["--json", "doctor"], 2, "the command doctor must come first"),
        (["run", "--input", "a.npy", "x.mlir"], 2, "FILE goes before --input and --output"),
        (["kernel.py"], 1, "kernel.py: error: this is Python, not MLIR"),
    ],
)
def test_slips_get_advice(cli, tmp_path, argv, status, advice):
    (tmp_path / "kernel.py").write_text("import mlsysc\n")
    done = cli(*argv)
    assert done.status == status and advice in done.err


def test_help_as_a_word_and_the_package_as_a_command():
    shown = subprocess.check_output([sys.executable, "-m", "mlsysc", "help", "run"], text=True)
    assert shown.startswith("usage: mlsysc run")


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_is_in_the_manual_and_explains_its_flags(command, examples):
    assert f"| `mlsysc {command}" in (examples.parent / "docs" / "cli.md").read_text()
    import_module(f"mlsysc.tools.{command}").add_arguments(parser := Parser())
    assert [action.dest for action in parser._actions if not action.help] == []
