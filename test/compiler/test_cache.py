import os
import subprocess
import sys

import pytest

import mlsysc
from mlsysc.compiler import cache, lowering


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MLSYSC_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compilations(monkeypatch):
    started, real = [], lowering.lowering
    monkeypatch.setattr(lowering, "lowering", lambda *args: started.append(args) or real(*args))
    return started


def test_a_hit_needs_the_same_source_options_and_compiler(samples, compilations, monkeypatch):
    text = (samples / "scale.mlir").read_text()
    first, again = mlsysc.compile(text), mlsysc.compile(text)
    assert len(compilations) == 1
    assert (again.cubin, again.manifest) == (first.cubin, first.manifest)
    assert mlsysc.compile(text.replace("mulf", "addf")).ptx != first.ptx
    assert mlsysc.compile(text, target="sm_86").target == "sm_86"
    mlsysc.compile(text, cache=False)
    monkeypatch.setattr(cache, "compiler_digest", lambda: "another release")
    mlsysc.compile(text)
    assert len(compilations) == 5


@pytest.mark.parametrize(
    "damage", [lambda x: x[: len(x) // 2], lambda x: b"", lambda x: x.replace(b"f32", b"i32")]
)
def test_a_damaged_entry_is_replaced(damage, samples, folder, compilations):
    first = mlsysc.compile(samples / "scale.mlir")
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert mlsysc.compile(samples / "scale.mlir").manifest == first.manifest
    mlsysc.compile(samples / "scale.mlir")
    assert len(compilations) == 2


def test_a_folder_that_cannot_be_written(samples, folder):
    folder.write_text("a file, which stops even root")
    assert ".entry" in mlsysc.compile(samples / "scale.mlir").ptx


def test_eight_processes_share_an_empty_cache_and_a_hit_imports_no_mlir(samples, folder):
    script = "import sys, mlsysc; print(mlsysc.compile(sys.argv[1]).ptx, 'mlir' in sys.modules)"
    command = [sys.executable, "-c", script, samples / "scale.mlir"]
    racers = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(8)]
    texts = {racer.communicate()[0].rpartition(" ")[0] for racer in racers}
    assert [racer.returncode for racer in racers] == [0] * 8
    assert len(list(folder.iterdir())) == 1
    assert subprocess.check_output(command, text=True) == f"{texts.pop()} False\n"
    assert not texts


def test_compiling_does_not_import_ml_dtypes_which_takes_half_a_second(samples):
    script = "import sys, mlsysc; mlsysc.compile(sys.argv[1]); print('ml_dtypes' in sys.modules)"
    assert (
        subprocess.check_output([sys.executable, "-c", script, samples / "small.mlir"], text=True)
        == "False\n"
    )


def test_trimming_keeps_the_most_recently_used(folder):
    folder.mkdir()
    for age, name in enumerate(["new.program", "middle.program", "old.program", "other.txt"]):
        (folder / name).write_bytes(bytes(100))
        os.utime(folder / name, (1000 - age, 1000 - age))
    cache.trim(250)
    assert {path.name for path in folder.iterdir()} == {"new.program", "middle.program", "other.txt"}
