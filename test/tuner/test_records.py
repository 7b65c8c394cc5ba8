import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import mlsysc
from mlsysc.compiler.options import Options
from mlsysc.compiler.source import Source
from mlsysc.compiler.tuner import records
from mlsysc.ops.gemm.plans import describe

TARGET = "sm_90a"


@pytest.fixture(autouse=True)
def record(folder, source):
    """The records that version 1 wrote, which every later release must find and read."""
    shutil.copytree(Path(__file__).parent / "version1", folder)
    return records.path_of(records.key_of(Source.read(source), Options(TARGET)))


def is_tuned(source, **options):
    launch = mlsysc.compile(source, **{"target": TARGET, **options}).manifest["variants"][0]["launches"][0]
    return {"stages=3", "epilogue=direct"} <= set(launch["schedule"].split(","))


def plan_of_the_op():
    a = np.ones((8, 48), np.float16)
    return describe({"a": a, "b": a.T}, target=TARGET).planner.tuned(16)


def test_compiles_and_ops_use_records(source):
    assert is_tuned(source)
    assert str(plan_of_the_op()) == "tile=64x32x64,stages=3"


def test_comments_spacing_and_the_spelling_of_a_target_do_not_matter(source):
    assert is_tuned("// Tuned before.\n" + source.read_text().replace("  ", "\t"), target="SM_90")


def test_another_request_is_not_served(source):
    assert not is_tuned(source, tuned=False)
    assert not is_tuned(source, schedule="raster=2")
    assert records.applied(Source.read(source), Options("sm_80"))[1] is None


def test_the_command_line_uses_records(cli, source):
    assert "stages=3" in cli(source, "--emit=pipe", f"--target={TARGET}").out
    assert "stages=3" not in cli(source, "--emit=pipe", f"--target={TARGET}", "--no-tuning").out


def edited(**changes):
    return lambda text: json.dumps({k: v for k, v in (json.loads(text) | changes).items() if v is not None})


@pytest.mark.parametrize(
    "damage, reason",
    [
        (lambda text: text[:40], "not valid JSON"),
        (lambda text: "[" * 50_000, "not valid JSON"),
        (lambda text: " " * 100_000, "at most 64 KiB"),
        (lambda text: "[]", "not a tuning record"),
        (edited(version=2), "version 2, and this mlsysc reads version 1"),
        (edited(schedule=3), "schedule is damaged"),
        (edited(schedule="stages=2"), "does not match its checksum"),
        (edited(schedule="gone=1", checksum=None), "does not compile: unknown schedule key 'gone'"),
    ],
)
def test_a_damaged_record_is_reported_and_ignored(source, record, damage, reason):
    record.write_text(damaged := damage(record.read_text()))
    with pytest.warns(RuntimeWarning, match=f"{record.name}: this tuning record is ignored: .*{reason}"):
        assert not is_tuned(source)
    assert record.read_text() == damaged
    assert plan_of_the_op() is not None


def test_the_command_line_reports_damage_in_a_line(cli, source, record):
    record.write_bytes(b"\xff\x00")
    finished = cli(source, "--emit=tile", f"--target={TARGET}")
    assert finished.status == 0
    assert finished.err.startswith(f"warning: {record}: this tuning record is ignored")


def test_an_op_ignores_a_schedule_that_does_not_compile(folder, record):
    (other,) = set(folder.iterdir()) - {record}
    other.write_text(edited(schedule="tile=256x256x64,stages=60", checksum=None)(other.read_text()))
    with pytest.warns(RuntimeWarning, match="does not compile"):
        assert plan_of_the_op() is None
