"""Brings in the passes and schedule keys: ours, those of installed packages, and those of `--load`."""

import functools
import importlib.metadata
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from mlsysc.compiler import scripts
from mlsysc.dialects.schedule import KEYS
from mlsysc.errors import Error
from mlsysc.passes.registry import PASSES, load_builtin_passes

ENTRY_POINT_GROUP = "mlsysc.passes"


@dataclass(frozen=True)
class _Registered:
    passes: frozenset[str]
    keys: frozenset[str]

    def withdraw(self) -> None:
        for name in self.passes:
            PASSES.pop(name, None)
        for name in self.keys:
            KEYS.pop(name, None)


_installed: dict[str, _Registered] = {}
_files: dict[Path, tuple[bytes, _Registered]] = {}


def is_builtin(definition: type) -> bool:
    """Whether a pass is one of ours."""
    return definition.__module__.startswith("mlsysc.")


def load(files: Iterable[str] = ()) -> None:
    """Register all passes. A file is run again only if it has changed since this process last ran it."""
    _load_installed()
    for name in files:
        _load_file(name)


def unload_files() -> None:
    """Forget the passes and keys of all the files that were loaded."""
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


def _load_file(name: str) -> None:
    code, path = scripts.read(name, "plugin"), Path(name).resolve()
    if path in _files:
        if _files[path][0] == code:
            return
        _files.pop(path)[1].withdraw()
    # The working copy of a plugin stands in for the installed one, whose path ends in the same way.
    dotted = ".".join(path.with_suffix("").parts).removesuffix(".__init__")
    for installed in [module for module in _installed if dotted.endswith(f".{module}")]:
        _installed.pop(installed).withdraw()
    if any(getattr(sys.modules.get(d.__module__), "__file__", None) == str(path) for d in PASSES.values()):
        return  # The program has imported it.
    _files[path] = code, _register(lambda: scripts.run(name, code, f"the plugin {name}"))


def _register(run: Callable[[], object]) -> _Registered:
    """Run a plugin's code. If it fails, nothing of it stays registered."""
    passes, keys = frozenset(PASSES), frozenset(KEYS)

    def added() -> _Registered:
        return _Registered(frozenset(PASSES) - passes, frozenset(KEYS) - keys)

    try:
        run()
    except Error:
        added().withdraw()
        raise
    return added()
