"""`mlsysc export`. What the C does is checked in on_mock_driver/check_export.py."""

import json
import subprocess

import pytest

from mlsysc.runtime import gpus
from mlsysc.runtime.export import default_prefix

STRICT = ("-Wall", "-Wextra", "-Wpedantic", "-Werror")


def test_a_saved_cubin_becomes_strict_c(cli, saved, tmp_path, c_compiler):
    report = json.loads(cli("export", saved, "--json").out)
    assert (report["source"], report["header"], report["prefix"]) == ("version1.c", "version1.h", "scale_add")
    c_compiler("-std=c11", "-O2", *STRICT, "-c", tmp_path / "version1.c", "-o", tmp_path / "version1.o")
    assert cli("export", saved, "--prefix=other", "-o", "other.c").status == 0
    (tmp_path / "both.cpp").write_text('#include "version1.h"\n#include "other.h"\n')
    c_compiler("-fsyntax-only", *STRICT, tmp_path / "both.cpp")


@pytest.mark.parametrize("name", ["*/ #error x\n/*", '"\\', "???/", "größe", "9", "", "int", "\0\ud800"])
def test_names_from_the_input_stay_text(cli, edited, tmp_path, c_compiler, name):
    def rename(manifest):
        for named in (manifest, *manifest["values"], *manifest["variants"]):
            named["name"] = name
        manifest["requires"][0]["message"] = name

    edited(rename).save(tmp_path / 'a"b.cubin')
    assert cli("export", 'a"b.cubin').status == 0
    c_compiler("-std=c11", "-fsyntax-only", *STRICT, tmp_path / 'a"b.c')


def test_prefixes():
    names = ["matmul", "main.forward-1", "_x", "2mm", "乘"]
    assert [*map(default_prefix, names)] == ["matmul", "main_forward_1", "x", "kernel_2mm", "kernel"]


@pytest.mark.parametrize("theirs", ["version1.c", "version1.h"])
def test_only_exported_files_are_overwritten(cli, saved, tmp_path, theirs):
    (tmp_path / theirs).write_text("int mine;")
    done = cli("export", saved)
    assert (done.status, [path.read_text() for path in tmp_path.iterdir()]) == (1, ["int mine;"])
    assert "left as it is" in done.err
    (tmp_path / theirs).unlink()
    assert cli("export", saved).status == cli("export", saved).status == 0


@pytest.mark.parametrize(("flag", "message"), [("--prefix=a b", "should be a letter"), ("-ox.h", "kernel.c")])
def test_wrong_flags(cli, saved, tmp_path, flag, message):
    done = cli("export", saved, flag)
    assert (done.status, list(tmp_path.iterdir())) == (1, [])
    assert message in done.err


@pytest.mark.ptxas
def test_the_example_is_strict_c(cli, examples, tmp_path, c_compiler):
    assert cli("export", examples / "c" / "matmul.mlir", "--target=sm_90a").status == 0
    sources = examples / "c" / "main.c", tmp_path / "matmul.c"
    c_compiler("-std=c11", "-fsyntax-only", *STRICT, "-I", tmp_path, *sources)


@pytest.mark.gpu
@pytest.mark.ptxas
def test_the_example_runs(cli, examples, tmp_path, c_compiler):
    assert cli("export", examples / "c" / "matmul.mlir").status == 0
    sources, program = (examples / "c" / "main.c", tmp_path / "matmul.c"), tmp_path / "matmul"
    assert gpus()
    # A machine without the toolkit has no libcuda.so, so name the driver's own file.
    with open("/proc/self/maps") as maps:
        driver = next(line.split()[-1] for line in maps if "/libcuda.so" in line)
    c_compiler("-I", tmp_path, *sources, driver, "-o", program)
    assert subprocess.check_output([program], text=True, timeout=60) == "0 of 156000 elements are wrong\n"
