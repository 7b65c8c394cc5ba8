"""The Python passes by name."""

import dataclasses
import importlib
import pkgutil
from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeVar

from mlir import ir

from mlsysc.errors import CompileError


class Pass(Protocol):
    """A frozen dataclass whose fields are its options."""

    def run(self, module: ir.Module) -> None: ...


P = TypeVar("P", bound=type[Pass])
PASSES: dict[str, type[Pass]] = {}


class Needs(NamedTuple):
    """The passes between which another can do its work. Either may be empty."""

    after: str = ""
    before: str = ""


NEEDS: dict[str, Needs] = {}


def register_pass(name: str, *, after: str = "", before: str = "") -> Callable[[P], P]:
    """Make a pass known to `mlsysc-opt` and to the flags that edit the pipeline.

    It is then an error to run it ahead of the pass named by `after`, or behind the one named by `before`.
    """

    def register(definition: P) -> P:
        if not dataclasses.is_dataclass(definition) or not callable(getattr(definition, "run", None)):
            raise CompileError(
                f"error: the pass {name!r} must be a dataclass with a run(self, module) method"
            )
        if name in PASSES:
            raise CompileError(
                f"error: a pass named {name!r} is already registered by {PASSES[name].__module__}"
            )
        PASSES[name], NEEDS[name] = definition, Needs(after, before)
        return definition

    return register


def load_builtin_passes() -> None:
    """Import every module of `mlsysc.passes`, so that each registers its pass."""
    package = importlib.import_module("mlsysc.passes")
    for module in pkgutil.walk_packages(package.__path__, "mlsysc.passes."):
        importlib.import_module(module.name)
