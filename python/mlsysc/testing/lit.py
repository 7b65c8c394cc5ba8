"""A lit configuration for tests of passes. A whole `lit.cfg.py` is

from mlsysc.testing.lit import configure

configure(config, __file__)
"""

import atexit
import importlib.util
import os
import shlex
import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from mlsysc.compiler import ptxas

DATA_FOLDERS = ("Inputs", "inputs")
_PASSED_ON = ("PYTHONPATH", "HOME", "CUDA_HOME", "CUDA_VISIBLE_DEVICES", "MLSYSC_PTXAS", "MLSYSC_TRACEBACK")


def tool_folders() -> list[str]:
    """Where `mlsysc` and `mlsysc-opt` are, and the wheel's `FileCheck`, `not`, `count` and `split-file`."""
    inside = [os.path.join(folder, part) for folder in sys.path if folder for part in ("llvm/bin", "bin")]
    wanted = [
        folder for folder in inside if any(Path(folder, tool).exists() for tool in ("FileCheck", "mlsysc"))
    ]
    return [sysconfig.get_path("scripts"), *wanted]


def features() -> set[str]:
    """What a test may name in `REQUIRES`: `ptxas`, `torch`, and `gpu` for a Hopper."""
    from mlsysc.runtime import present_target

    found = {"ptxas": ptxas.locate() is not None, "gpu": present_target() == "sm_90a"}
    found["torch"] = importlib.util.find_spec("torch") is not None
    return {name for name, present in found.items() if present}


def configure(config: Any, file: str, name: str | None = None) -> None:
    """Make each `.mlir` file in or below the folder of `file` a test. Outputs go to a temporary folder."""
    import lit.formats

    root = Path(file).resolve().parent
    scratch = tempfile.mkdtemp(prefix="mlsysc-lit-")
    owner = os.getpid()

    @atexit.register
    def remove_scratch() -> None:
        if os.getpid() == owner:  # Not in lit's forked workers.
            shutil.rmtree(scratch, ignore_errors=True)

    config.name = name or root.parent.name
    config.test_format = lit.formats.ShTest(execute_external=False)
    config.suffixes = [".mlir"]
    config.excludes = list(DATA_FOLDERS)
    config.test_source_root = str(root)
    config.test_exec_root = scratch
    config.available_features |= features()
    config.substitutions.append(("%python", shlex.quote(sys.executable)))
    if any(shlex.quote(path) != path for path in (str(root), scratch)):
        # lit leaves a path with spaces unquoted.
        config.substitutions += [(rf"%{letter}\b", f'"%{letter}"') for letter in "sSpt"]
    config.environment.update({key: os.environ[key] for key in _PASSED_ON if key in os.environ})
    config.environment["MLSYSC_CACHE_DIR"] = os.path.join(scratch, "cache")
    config.environment["TMPDIR"] = scratch
    config.environment["PATH"] = os.pathsep.join([*tool_folders(), os.environ.get("PATH", os.defpath)])
