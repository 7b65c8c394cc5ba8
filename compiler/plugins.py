"""Brings in passes, schedule keys, ops and instructions: ours, installed packages', and those of `--load`."""

import functools
import importlib.metadata
import sys
import types
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from mlsysc.compiler import scripts
from mlsysc.compiler.source import Source
from mlsysc.dialects.schedule import KEYS
from mlsysc.errors import Error
from mlsysc.passes.kit.custom import OPS
from mlsysc.passes.registry import PASSES, load_builtin_passes
from mlsysc.runtime.instructions import INSTRUCTIONS

ENTRY_POINT_GROUP = "mlsysc.passes"


_REGISTRIES: tuple[dict[str, Any], ...] = (PASSES, KEYS, OPS, INSTRUCTIONS)


@dataclass(frozen=True)
class _Registered:
    module: types.ModuleType
    names: list[set[str]]
    """What it added to each registry."""

    def withdraw(self) -> None:
        _withdraw(self.names)


def _withdraw(added: list[set[str]]) -> None:
    for registry, names in zip(_REGISTRIES, added, strict=True):
        for name in names:
            registry.pop(name, None)


_installed: dict[str, _Registered] = {}
_files: dict[Path, tuple[bytes, _Registered]] = {}


def is_builtin(definition: type) -> bool:
    """Whether a pass is one of ours."""
    return definition.__module__.startswith("mlsysc.")


def load(files: Iterable[str] = ()) -> None:
    """Register all passes. A file is run again only if it has changed since this process last ran it."""
    _load_installed()
    for name in files:
        load_file(name)


def files_with_ops(source: Source) -> list[str]:
    """The plugins that define the ops in a source. The running script is not one."""
    modules = [
        definition.__module__ for name, definition in OPS.items() if f'"{name}"' in str(source.content)
    ]
    files = (getattr(sys.modules.get(module), "__file__", None) for module in modules if module != "__main__")
    return list(dict.fromkeys(filter(None, files)))


def unload_files() -> None:
    """Forget all that the loaded files registered."""
    while _files:
        _files.popitem()[1][1].withdraw()


@functools.cache
def _load_installed() -> None:
    load_builtin_passes()
    for entry in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP):
        package = entry.dist.name if entry.dist else entry.name
        remedy = f"mend it, or `pip uninstall {package}`"
        if entry.module not in _installed:
            _installed[entry.module] = _register(
                scripts.importing(f"the plugin {entry.value}", None, remedy)(entry.load)
            )


def load_file(name: str, kind: str = "plugin") -> types.ModuleType:
    """A file's module. It is run unless this process has run or imported it as it is."""
    _load_installed()
    code, path = scripts.read(name, kind), Path(name).resolve()
    if path in _files:
        if _files[path][0] == code:
            return _files[path][1].module
        _files.pop(path)[1].withdraw()
    # The working copy of a plugin stands in for the installed one, whose path ends in the same way.
    dotted = ".".join(path.with_suffix("").parts).removesuffix(".__init__")
    for installed in [module for module in _installed if dotted.endswith(f".{module}")]:
        _installed.pop(installed).withdraw()
    for definition in (*PASSES.values(), *OPS.values()):
        if getattr(module := sys.modules.get(definition.__module__), "__file__", None) == str(path):
            return cast(types.ModuleType, module)  # The program has imported it.
    _files[path] = code, _register(lambda: scripts.run(name, code, f"the {kind} {name}"))
    return _files[path][1].module


def _register(run: Callable[[], types.ModuleType]) -> _Registered:
    """Run a plugin's code. If it fails, nothing of it stays registered."""
    before = [set(registry) for registry in _REGISTRIES]

    def added() -> list[set[str]]:
        return [set(registry) - names for registry, names in zip(_REGISTRIES, before, strict=True)]

    try:
        return _Registered(run(), added())
    except Error:
        _withdraw(added())
        raise
