"""Run on_mock_driver/ in a process of its own, since a process cannot unload a CUDA driver."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("cuda.bindings")

HERE = Path(__file__).parent


def test_the_cuda_path_on_a_mock_driver(tmp_path, c_compiler):
    library = tmp_path / "libcuda.so.1"
    c_compiler("-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", HERE / "mock_driver.c", "-o", library, "-ldl")
    (tmp_path / "libcuda.so").symlink_to(library)
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path), "LIBRARY_PATH": str(tmp_path)}
    checks = sorted((HERE / "on_mock_driver").glob("check_*.py"))
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *checks]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "skipped" not in done.stdout
