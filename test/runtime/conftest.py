"""The runtime's tests use a program that was written by hand, so that they need no compiler.

fixtures/version1.* is `scale_add(x, y, alpha) -> (alpha * x + y, [the number of elements])`. It has two
variants, two launches and a cleared workspace. It is also the proof that version 1 of the format still
loads, so it is never regenerated. `load(...).ptx` shows its kernels.
"""

import copy
import importlib.util
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from mlsysc.runtime import Program, load


@pytest.fixture
def saved():
    return Path(__file__).parent / "fixtures" / "version1.cubin"


@pytest.fixture
def program(saved):
    return load(saved)


@pytest.fixture
def edited(program):
    """The same program after a function has changed its manifest."""

    def build(edit):
        manifest = copy.deepcopy(program.manifest)
        edit(manifest)
        return Program(manifest, program.cubin)

    return build


@pytest.fixture
def draw():
    """Small integers, so that every result is exact."""
    generator = np.random.default_rng(0)
    return lambda *shape: generator.integers(-9, 10, shape).astype(np.float32)


@pytest.fixture
def c_compiler():
    """Run the C compiler with cuda.h on its path. The package that has ptxas brings that header."""
    nvidia = importlib.util.find_spec("nvidia")
    roots = [*(nvidia.submodule_search_locations if nvidia else ()), "/usr/local"]
    headers = [header for root in roots for header in Path(root).glob("cu*/include/cuda.h")]
    compiler = shutil.which("cc") or shutil.which("gcc")
    if not (headers and compiler):
        pytest.skip("needs a C compiler and cuda.h")

    def run(*arguments):
        command = [compiler, "-isystem", headers[0].parent, *arguments]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    return run
