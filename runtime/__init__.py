"""Run compiled programs on a GPU or on the simulator. Nothing here imports MLIR."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mlsysc.runtime.cuda.driver import gpus, present_target, wait
    from mlsysc.runtime.program import Program, load

__all__ = ["Program", "gpus", "load", "present_target", "wait"]

_HOMES = {
    "Program": "program",
    "load": "program",
    "gpus": "cuda.driver",
    "present_target": "cuda.driver",
    "wait": "cuda.driver",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
