"""An MLIR compiler for GPU tensor kernels. docs/api.md describes the public names."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mlsysc.errors import CompileError, Error, HazardError, LaunchError

if TYPE_CHECKING:
    from mlsysc._api import compile, estimate, tune
    from mlsysc.passes.registry import register_pass
    from mlsysc.runtime import Program, load
    from mlsysc.runtime.instructions import register_instruction

__version__ = "0.1.0"
__all__ = [
    "CompileError",
    "Error",
    "HazardError",
    "LaunchError",
    "Program",
    "compile",
    "estimate",
    "load",
    "register_instruction",
    "register_pass",
    "tune",
]

# Imported on first use: a process that only loads and runs a cubin never pays for MLIR.
_HOMES = {
    "compile": "_api",
    "estimate": "_api",
    "tune": "_api",
    "register_pass": "passes.registry",
    "register_instruction": "runtime.instructions",
    "Program": "runtime",
    "load": "runtime",
}
_MODULES = ("lang", "ops", "runtime", "testing")


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, *_MODULES]
