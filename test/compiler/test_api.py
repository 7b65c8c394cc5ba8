import subprocess
import sys
import tomllib

import numpy as np
import pytest
from mlir import ir

import mlsysc
from mlsysc.dialects import context
from mlsysc.testing import check, run_passes


def test_importing_is_light():
    script = "import sys, mlsysc; print([name for name in ('mlir', 'numpy') if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def test_public_names(examples):
    promised = {
        "compile",
        "load",
        "register_pass",
        "Program",
        "Error",
        "CompileError",
        "LaunchError",
        "HazardError",
    }
    assert promised <= set(mlsysc.__all__)
    assert all(hasattr(mlsysc, name) for name in dir(mlsysc))
    project = tomllib.loads((examples.parent / "pyproject.toml").read_text())["project"]
    assert mlsysc.__version__ == project["version"]


def test_every_kind_of_source(samples):
    path = samples / "scale.mlir"
    with context():
        module = ir.Module.parse(path.read_text())
    sources = [path, str(path), path.read_text(), path.read_bytes(), module]
    assert len({mlsysc.compile(source).ptx for source in sources}) == 1


@pytest.mark.ptxas
def test_compile_call_save_and_load(samples, tmp_path):
    program = mlsysc.compile(
        samples / "small.mlir", target="SM_90", schedule={"tile": (64, 64, 16), "stages": 2}
    )
    program.save(tmp_path / "small.cubin")
    loaded = mlsysc.load(tmp_path / "small.cubin")
    c = loaded(np.ones((64, 32), np.float16), np.ones((32, 64), np.float16), device="sim")
    np.testing.assert_array_equal(c, np.full((64, 64), 32))
    assert "tile=64x64x16,stages=2" in loaded.last_run.schedule


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"source": 3}, "cannot compile an object of type int"),
        ({"load": 3}, "load must be a string or several, not 3"),
        ({"insert_after": [("cse", "cse")]}, "insert_after must be a string or several"),
        ({"skip": b"cse"}, "skip must be a string or several"),
        ({"source": "missing.mlir"}, "missing.mlir: error: cannot read"),
        ({"target": "sm_75"}, "cards older than sm_80 are not supported"),
        ({"target": "sm_91"}, "unknown target 'sm_91'\nnote: did you mean"),
        ({"target": 90}, "target must be a string"),
        ({"schedule": "stage=3"}, "did you mean stages"),
        ({"schedule": {"stages": "many"}}, "stages takes a whole number"),
        ({"rung": 10}, "no rung 10"),
        ({"skip": "pipelin"}, "did you mean pipeline"),
    ],
)
def test_wrong_options(options, message, samples):
    with pytest.raises(mlsysc.CompileError, match=message):
        mlsysc.compile(**{"source": samples / "small.mlir", **options})


def test_check_fails_on_a_wrong_kernel(samples):
    with pytest.raises(AssertionError, match="result0"):
        check(samples / "scale.mlir", load=samples / "faulty.py", insert_after="tile-linalg:adds-instead")


def test_run_passes(samples):
    assert "tile.dot" in run_passes(samples / "small.mlir", "normalize-linalg,tile-linalg,cse")


def test_keywords_take_none_and_lists(samples):
    plain = mlsysc.compile(samples / "small.mlir", schedule="stages=2,copy=async")
    listed = mlsysc.compile(samples / "small.mlir", schedule=["stages=2", "copy=async"], load=None, skip=None)
    assert listed.ptx == plain.ptx


def test_loading_mlir_points_to_compile(samples):
    with pytest.raises(mlsysc.LaunchError, match=r"not a saved cubin.\nnote: mlsysc.compile"):
        mlsysc.load(samples / "small.mlir")
