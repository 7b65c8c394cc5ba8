"""Saving and loading lose nothing, and notice damage."""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlsysc import LaunchError
from mlsysc.runtime import Program, load, storage


@pytest.fixture
def cubin(program, tmp_path):
    program.save(tmp_path / "größe.cubin")
    return tmp_path / "größe.cubin"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_round_trips(program, cubin):
    for other in (load(cubin), load(str(cubin.with_suffix(".json"))), pickle.loads(pickle.dumps(program))):
        assert (other.manifest, other.cubin, other.ptx) == (program.manifest, program.cubin, program.ptx)


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.text("a+- \n\r"), st.text("a+- \n\r"))
def test_any_two_ptx_texts_come_back(plain, located):
    assert storage.unpack_ptx(storage.pack_ptx(plain, located)) == (plain, located)


def test_the_ptx_is_stored_once(program):
    located = program.ptx.replace(";\n", ";\n.loc 1 2 3\n")
    both = Program(program.manifest, program.cubin, program.ptx, located)
    assert (both.ptx, both.located_ptx) == (program.ptx, located)
    assert len(both.manifest["ptx"]) < 1.1 * len(program.manifest["ptx"]) < len(program.ptx)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_reformatted_manifest_loads(program, cubin, encoding):
    path = cubin.with_suffix(".json")
    path.write_text(
        json.dumps(json.loads(path.read_text()), indent=3, sort_keys=True), encoding, newline="\r\n"
    )
    assert load(cubin).manifest == program.manifest


@pytest.mark.parametrize(
    ("suffix", "damage", "message"),
    [
        (".cubin", lambda data: data[:1000], "cut short"),
        (".cubin", lambda data: b"", "cut short"),
        (".json", lambda data: data[:1000], "not valid JSON"),
        (".json", lambda data: bytes(range(128, 256)), "not valid JSON"),
        (".json", lambda data: b"[" * 200_000, "nested too deeply"),
        (".json", lambda data: b"[1]", "not an mlsysc manifest"),
        (".json", lambda data: data.replace(b"[32, 1, 1]", b"[33, 1, 1]"), "does not match its checksum"),
        (".json", lambda data: data.replace(b'"version": 1', b'"version": 9'), "upgrade mlsysc"),
    ],
)
def test_damage_is_noticed(cubin, suffix, damage, message):
    path = cubin.with_suffix(suffix)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(LaunchError, match=f"größe.json: error: .*(?s:.*){message}"):
        load(cubin)


def test_missing_files(cubin, tmp_path):
    cubin.with_suffix(".json").unlink()
    os.mkfifo(tmp_path / "pipe")
    cases = {
        cubin: "größe.json is missing",
        tmp_path / "none": "No such file",
        tmp_path / "pipe": "not a regular",
    }
    for path, message in cases.items():
        with pytest.raises(LaunchError, match=message):
            load(path)


@pytest.mark.parametrize("theirs", [b'{"name": "my package"}', b"not even JSON", b'"mlsysc-manifest"'])
def test_another_json_file_is_never_overwritten(program, tmp_path, theirs):
    (tmp_path / "package.json").write_bytes(theirs)
    with pytest.raises(LaunchError, match="is not an mlsysc manifest"):
        program.save(tmp_path / "package.cubin")
    assert contents(tmp_path) == {"package.json": theirs}


def test_a_truncated_manifest_is_overwritten(program, cubin):
    path = cubin.with_suffix(".json")
    path.write_bytes(path.read_bytes()[:200])
    assert load(program.save(cubin)).cubin == program.cubin


def test_a_failed_save_leaves_the_old_files(program, cubin, monkeypatch):
    before, write = contents(cubin.parent), Path.write_bytes

    def fill_the_disk(path, data):
        if data.startswith(b"{"):
            write(path, data[:10])
            raise OSError(28, "No space left on device")
        write(path, data)

    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    with pytest.raises(LaunchError, match="No space left"):
        Program(program.manifest, b"other", "other").save(cubin)
    assert contents(cubin.parent) == before


def test_places_that_cannot_take_a_cubin(program, tmp_path):
    (tmp_path / "folder").mkdir()
    for name, message in {
        "a.json": "cubin's name",
        "no/a.cubin": "No such file",
        "folder": "regular",
    }.items():
        with pytest.raises(LaunchError, match=message):
            program.save(tmp_path / name)
    assert contents(tmp_path) == {}


def test_running_a_saved_program_imports_no_compiler(saved):
    script = f"""
import sys, numpy, mlsysc.runtime
program, x = mlsysc.runtime.load({str(saved)!r}), numpy.ones((1, 4), "f4")
assert "ml_dtypes" not in sys.modules
assert program(x, x, 1, device="sim")[1] == 4
print([name for name in ("mlir", "mlsysc.compiler", "torch", "cuda.bindings") if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def test_version_2_loads_with_its_constant(saved, draw):
    """fixtures/version2.* is version1.* reading a constant, 0 to 7, for y. It is never regenerated."""
    program, x = load(saved.with_name("version2.cubin")), draw(2, 4)
    assert program.spec.least_version == 2
    assert (program(x, x, 2, device="sim")[0] == 2 * x + np.arange(8).reshape(2, 4)).all()
    program.manifest["values"][-1]["shape"] = [3, 4]
    with pytest.raises(LaunchError, match="data should hold 48 bytes, not 32"):
        Program(program.manifest, program.cubin)
