"""Notices when something that a kernel's Python can read has changed, so that its trace may be out of date.

A snapshot follows globals, closures, defaults and constants into helpers, containers, objects and modules.
Checking it compares identities, and takes a small part of a launch's time. It may report a change that does
not matter, which costs a trace and no compilation.
"""

import dataclasses
import dis
import enum
import functools
import numbers
import operator
import os
import re
import sys
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

MOST_CHECKS = 2000
_MISSING = object()
_LIBRARIES = {*sys.stdlib_module_names, "mlsysc", "mlir", "numpy", "ml_dtypes", "torch"}
_IMMUTABLE = (
    *(types.NoneType, types.EllipsisType, numbers.Number, str, bytes, range, slice, enum.Enum, os.PathLike),
    *(re.Pattern, np.generic, np.dtype, np.ufunc, types.BuiltinFunctionType, types.GenericAlias),
    *(types.GetSetDescriptorType, types.MemberDescriptorType, types.CodeType),
)
# The attributes in which these types keep what they call.
_WRAPPERS: dict[type, tuple[str, ...]] = {
    functools.partial: ("func", "args", "keywords"),
    types.MethodType: ("__self__", "__func__"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget",),
}


def _is_library(module: object) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


def _holds(container: Iterable[Any], items: list[Any]) -> bool:
    now = list(container)
    return len(now) == len(items) and all(map(operator.is_, now, items))


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _instructions(inner)


class Snapshot:
    def __init__(self, *roots: Any) -> None:
        self.unseen: str | None = None
        """Something whose changes cannot be noticed. With one, the snapshot never holds."""
        self._checks: list[tuple[Callable[[], Any], Any]] = []
        self._pending, self._seen = list(roots), dict[int, Any]()
        self._modules: list[types.ModuleType] = []
        self._names: set[str] = set()
        """Every name and string in the code. Of a module, only attributes of these names can be read."""
        self._looked_up: set[tuple[int, str]] = set()
        while self._pending and not self.unseen:
            if id(value := self._pending.pop()) not in self._seen:
                self._seen[id(value)] = value
                self._visit(value)
            if not self._pending:
                self._visit_modules()
            if len(self._checks) > MOST_CHECKS:
                self.unseen = f"more than {MOST_CHECKS} objects"

    def holds(self) -> bool:
        for read, value in self._checks:
            if read() is not value:
                return False
        return not self.unseen

    def watch(self, reader: Callable[..., Any], *args: Any) -> None:
        """Hold only as long as `reader(*args)` gives the very object that it gives now."""
        self._checks.append((functools.partial(reader, *args), value := reader(*args)))
        if value is not _MISSING:
            self._pending.append(value)

    def _look_up(self, namespace: dict[str, Any], name: str) -> None:
        if (id(namespace), name) not in self._looked_up:
            self._looked_up.add((id(namespace), name))
            self.watch(namespace.get, name, _MISSING)

    def _watch_items(self, container: Iterable[Any], follow: bool = True) -> None:
        self.watch(_holds, container, items := list(container))
        self._pending += items if follow else []

    def _visit(self, value: Any) -> None:
        torch = sys.modules.get("torch")
        if isinstance(value, types.BuiltinMethodType) and not isinstance(value.__self__, types.ModuleType):
            self._pending.append(value.__self__)
        elif isinstance(value, _IMMUTABLE) or (
            torch and isinstance(value, torch.dtype | torch.device | torch.Size)
        ):
            pass
        elif isinstance(value, types.FunctionType):
            self._visit_function(value)
        elif isinstance(value, types.ModuleType):
            self._modules.append(value)
        elif isinstance(value, type):
            self._visit_class(value)
        elif type(value) in _WRAPPERS:
            self._pending += [getattr(value, name) for name in _WRAPPERS[type(value)]]
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
            self.watch(
                lambda before: (value.shape, value.tobytes()) == before, (value.shape, value.tobytes())
            )
        elif torch and isinstance(value, torch.Tensor) and not value.is_inference():
            self.watch(lambda before: value._version == before, value._version)
        else:
            self._visit_object(value)

    def _visit_function(self, function: types.FunctionType) -> None:
        for cell in function.__closure__ or ():
            self.watch(_contents, cell)
        if _is_library(function.__globals__.get("__name__")):
            return
        self._pending += [function.__defaults__, *(function.__kwdefaults__ or {}).values()]
        self._pending += [vars(function)] if vars(function).keys() - {"__wrapped__"} else []
        self.watch(getattr, function, "__code__")  # Notebooks replace it when they reload a module.
        for step in _instructions(function.__code__):
            if isinstance(step.argval, str):
                self._names.add(step.argval)
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                self._look_up(function.__globals__, step.argval)
            elif step.opname == "IMPORT_NAME":
                self._pending.append(sys.modules.get(step.argval))

    def _visit_class(self, kind: type) -> None:
        for each in kind.__mro__:
            if not _is_library(each.__module__):
                self._watch_items(vars(each).values(), follow=False)
                self._pending += [
                    value
                    for name, value in vars(each).items()
                    if isinstance(value, types.FunctionType) or not name.startswith(("__", "_abc_"))
                ]

    def _visit_modules(self) -> None:
        """A library's functions stay as they are, but not its data, such as `os.environ`."""
        for module in self._modules:
            is_library = _is_library(module.__name__)
            for name in self._names & vars(module).keys():
                value = vars(module)[name]
                if is_library and isinstance(value, types.ModuleType) and id(value) not in self._seen:
                    self._pending.append(value)
                elif not is_library or (isinstance(value, Mapping) and not name.startswith("__")):
                    self._look_up(vars(module), name)
            if module is os and "getenv" in self._names:
                self._look_up(vars(os), "environ")

    def _visit_object(self, value: Any) -> None:
        self._pending.append(kind := type(value))
        if dataclasses.is_dataclass(value) and kind.__dataclass_params__.frozen:
            self._pending += [getattr(value, each.name) for each in dataclasses.fields(value) if each.compare]
            return
        slots = [
            name
            for each in kind.__mro__
            for name, x in vars(each).items()
            if type(x) is types.MemberDescriptorType
        ]
        if isinstance(value, tuple | frozenset):
            self._pending += value
        elif isinstance(value, dict | types.MappingProxyType):
            self._watch_items(value.keys())
            self._watch_items(value.values())
        elif isinstance(value, list | set | deque | bytearray):
            self._watch_items(value)
        elif hasattr(value, "__slots__") or hasattr(value, "__dict__"):
            for name in slots if hasattr(value, "__slots__") else ():
                self.watch(getattr, value, name, _MISSING)
            self._pending.append(getattr(value, "__dict__", None))
        elif kind is not object:
            self.unseen = f"an object of type {kind.__name__}"


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # The variable has no value yet.
        return _MISSING
