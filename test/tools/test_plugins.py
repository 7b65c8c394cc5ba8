import json
import os
import re
import shlex
import shutil
import subprocess

import pytest

PLUGIN = '''\
from __future__ import annotations
from dataclasses import dataclass
from typing import Literal
import mlsysc
from mlsysc.dialects.schedule import integer
from mlsysc.passes.kit import register_key, schedule_of

register_key("volume", integer(0, 11), 5, "How loud.")

@mlsysc.register_pass("say")
@dataclass(frozen=True)
class Say:
    """Print the options."""
    word: str = "hello"
    times: int | None = None
    loud: bool = False
    tile: tuple[int, ...] = ()
    mood: Literal["glad", "sad"] = "glad"

    def run(self, module):
        print(self.word, self.times, self.loud, self.tile, self.mood, schedule_of(module.operation).volume)
'''


@pytest.fixture
def say(cli, samples, tmp_path):
    (tmp_path / "say.py").write_text(PLUGIN)
    return lambda *argv: cli(samples / "scale.mlir", "--load=say.py", "--emit=tile", "-o", os.devnull, *argv)


def test_options_and_schedule_keys(say):
    assert say("--insert-after=tile-linalg:say").out == "hello None False () glad 5\n"
    options = "word='a b' loud times=3,tile=2x4 mood=sad"
    finished = say(f"--insert-before=tile-linalg:say{{{options}}}", "--schedule=volume=11")
    assert finished.out == "a b 3 True (2, 4) sad 11\n"


def test_edits_apply_in_order(say):
    edits = ["--insert-after=pipeline:say", "--insert-after=pipeline:sccp", "--insert-before=say:say"]
    edits += ["--replace=async-copy:symbol-dce", "--skip=warp-specialize"]
    names = [
        row["name"]
        for row in json.loads(say(*edits, "--list-passes", "--json").out)
        if row["stage"] == "pipe"
    ]
    assert names[names.index("pipeline") :][:4] == ["pipeline", "say#2", "say", "sccp"]
    assert "symbol-dce" in names
    assert not {"async-copy", "warp-specialize"} & set(names)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--insert-after=tile-linalg:sayy", "unknown pass 'sayy'\nnote: did you mean say?"),
        ("--insert-after=tile-linal:say", "no pass 'tile-linal'\nnote: did you mean tile-linalg?"),
        ("--insert-after=say", "takes PASS:NEW"),
        ("--insert-after=pipeline:say{wort=x}", "no option 'wort'\nnote: did you mean word?"),
        ("--insert-after=pipeline:say{times=x}", "takes a whole number"),
        ("--insert-after=pipeline:say{mood=mad}", "takes glad or sad"),
        ("--skip=tile-linalg", "is required"),
        ("--schedule=volume=12", "from 0 to 11"),
    ],
)
def test_wrong_edits(flag, message, say):
    finished = say(flag)
    assert finished.status == 1
    assert message in finished.err


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (None, "bad.py: error: cannot load this plugin: No such file"),
        ("x = (\n", r"bad.py:1:5: error: the plugin bad.py failed to import"),
        ("\nimport absent", r"failed to import: ModuleNotFoundError.*\nnote: at .*bad.py:2: import absent"),
        ("raise SystemExit(0)", "failed to import: SystemExit"),
        (PLUGIN.replace('"say"', '"pipeline"').replace("volume", "v"), "'pipeline' is already registered"),
        (PLUGIN, "'volume' is already registered"),
        (PLUGIN.replace("@dataclass", "#").replace("volume", "v"), "must be a dataclass"),
    ],
    ids=["missing", "syntax", "import", "exit", "same pass", "same key", "no dataclass"],
)
def test_plugins_that_do_not_load(code, message, say, tmp_path):
    if code:
        (tmp_path / "bad.py").write_text(code)
    finished = say("--load=bad.py")
    assert finished.status == 1
    assert re.search(message, finished.err), finished.err


def test_an_edit_to_a_plugin_takes_effect_at_once(cli, samples, tmp_path):
    argv = ["run", samples / "scale.mlir", "--device=sim", "--check", "--load=mine.py"]
    for operator, status in (("*", 0), ("+", 1), ("*", 0)):
        text = (samples / "faulty.py").read_text()
        (tmp_path / "mine.py").write_text(text.replace("V(op.rhs) *", f"V(op.rhs) {operator}"))
        os.utime(tmp_path / "mine.py", (0, 0))
        assert cli(*argv, "--insert-after=tile-linalg:swaps-factors").status == status


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("throws", r"error: the pass throws raised KeyError: 'missing'\nnote: at .*faulty.py:\d+: return"),
        ("invalidates", r"scale.mlir:\d+:\d+: error: the pass invalidates left invalid IR: "),
    ],
)
def test_a_faulty_pass_gives_a_reproducer(name, message, cli, opt, samples):
    finished = cli(
        samples / "scale.mlir", f"--load={samples}/faulty.py", f"--insert-after=tile-linalg:{name}"
    )
    assert finished.status == 1
    assert re.search(message, finished.err), finished.err
    again = opt(*shlex.split(re.search("to reproduce: mlsysc-opt (.*)", finished.err)[1]))
    assert again.err.splitlines()[0] == finished.err.splitlines()[0]


def test_a_pass_that_crashes_native_code_is_named(samples, tmp_path):
    command = [
        "mlsysc",
        samples / "scale.mlir",
        f"--load={samples}/faulty.py",
        "--insert-after=tile-linalg:aborts",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert "error: native code crashed (SIGABRT) while running the pass aborts" in done.stderr
    again = subprocess.run(
        re.search("to reproduce: (.*)", done.stderr)[1], shell=True, capture_output=True, text=True
    )
    assert "while running the pass aborts" in again.stderr


def test_an_installed_plugin_needs_no_flag(samples, tmp_path):
    (tmp_path / "say.py").write_text(PLUGIN)
    metadata = tmp_path / "say-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: say\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[mlsysc.passes]\nsay = say\n")

    def run(*more):
        path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
        command = ["mlsysc-opt", samples / "scale.mlir", "--say=word=installed", *more]
        return subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)

    assert "installed None" in run().stdout
    (tmp_path / "work").mkdir()
    (tmp_path / "work" / "say.py").write_text(PLUGIN.replace("print(", "print('edited', "))
    assert "edited installed None" in run(f"--load={tmp_path}/work/say.py").stdout
    (tmp_path / "say.py").write_text("import absent")
    assert re.search("the plugin say failed to import.*pip uninstall say", run().stderr, re.DOTALL)


def test_lit_runs_in_a_folder_with_a_space(examples, tmp_path):
    pytest.importorskip("lit")
    folder = shutil.copytree(examples / "plugin", tmp_path / "my plugin")
    done = subprocess.run(["lit", "-v", folder / "test"], capture_output=True, text=True)
    assert "Passed: 1" in done.stdout, done.stdout + done.stderr
