"""A user's function with all that it can read, as a value to compile for and to look programs up by.

A function's result depends on its closure, its globals, its defaults and the attributes of what those hold.
A snapshot copies them, so two snapshots are equal when they trace alike, whichever objects they came from.
Arrays are left out: they become numbered slots, which a kernel takes as arguments.
"""

import copy
import dis
import functools
import inspect
import sys
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from numbers import Number
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

_LIBRARIES = frozenset({"mlsysc", "numpy", "torch", "cupy", "ml_dtypes", *sys.stdlib_module_names})
_IMPLICIT_NAMES = frozenset({"__call__", "__getitem__", "forward"})
"""Methods that run without being named."""


@dataclass(frozen=True)
class Snapshot:
    """`make` builds the object again from its rebuilt `parts`. `key` says all else that it depends on."""

    key: Any
    make: Callable[..., Any] = field(compare=False)
    parts: tuple["Snapshot", ...] = ()

    def rebuild(self, slots: Sequence[Any]) -> Any:
        """The object as it was, with `slots` in the place of its arrays."""
        if isinstance(self.key, _Slot):
            return slots[self.key.number]
        return self.make(*(part.rebuild(slots) for part in self.parts))


@dataclass(frozen=True)
class _Slot:
    number: int


def take(function: Any, is_slot: Callable[[Any], bool]) -> tuple[Snapshot, list[Any]]:
    """A snapshot, and the arrays for its slots. Arrays that get no slot are copied, values and all."""
    names: set[str] = set(_IMPLICIT_NAMES)
    while True:  # A function that is found late may name attributes of an object that was found early.
        walk = _Walk(names, is_slot)
        snapshot = walk.of(function)
        if walk.fewest_names in (None, len(names)):
            return snapshot, walk.arrays


def _constant(item: Any, key: Any) -> Snapshot:
    return Snapshot((type(item), key), lambda: item)


def is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES


def _is_filled(cell: CellType) -> bool:
    try:
        cell.cell_contents  # noqa: B018
    except ValueError:
        return False
    return True


@functools.lru_cache(maxsize=1024)
def names_in(code: CodeType) -> tuple[tuple[str, ...], frozenset[str]]:
    """The globals that some code reads, and all that it may use as the name of an attribute."""
    read = [each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"]
    names = {*code.co_names, *(each for each in code.co_consts if isinstance(each, str))}
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            read += names_in(inner)[0]
            names |= names_in(inner)[1]
    return tuple(dict.fromkeys(read)), frozenset(names)


class _Walk:
    """Of an object, only the attributes that some code names are followed: it may be a whole model."""

    def __init__(self, names: set[str], is_slot: Callable[[Any], bool]) -> None:
        self._names, self._is_slot = names, is_slot
        self._open: list[int] = []
        self.arrays: list[Any] = []
        self.fewest_names: int | None = None
        """How many names were known when the first object was read."""

    def of(self, item: Any) -> Snapshot:
        if item is None or isinstance(item, str | Enum | Number | np.generic):
            return _constant(item, repr(item))  # As values, -0.0 equals 0.0 and NaN equals nothing.
        if id(item) in self._open:
            return _constant(item, self._open.index(id(item)))
        self._open.append(id(item))
        try:
            return self._compound(item)
        finally:
            self._open.pop()

    def _made(self, key: Any, make: Callable[..., Any], parts: Sequence[Any]) -> Snapshot:
        return Snapshot(key, make, tuple(map(self.of, parts)))

    def _compound(self, item: Any) -> Snapshot:
        kind = type(item)
        if isinstance(item, FunctionType):
            return _constant(item, item) if is_library(item.__globals__.get("__name__")) else self._code(item)
        if isinstance(item, ModuleType | type):
            is_fixed = is_library(item.__module__ if isinstance(item, type) else item.__name__)
            return _constant(item, item) if is_fixed or isinstance(item, type(Enum)) else self._object(item)
        if hasattr(kind, "__dlpack__"):
            return self._array(item)
        if isinstance(item, MethodType):
            return self._made(kind, MethodType, (item.__func__, item.__self__))
        if isinstance(item, functools.partial):
            parts = item.func, item.args, item.keywords
            return self._made(kind, lambda f, args, keywords: functools.partial(f, *args, **keywords), parts)
        if kind in (list, tuple) or (isinstance(item, tuple) and hasattr(kind, "_make")):
            return self._made(kind, lambda *parts: getattr(kind, "_make", kind)(parts), item)
        if kind is dict:
            keys = tuple(item)
            return self._made(
                (kind, keys), lambda *parts: dict(zip(keys, parts, strict=True)), [*item.values()]
            )
        if isinstance(item, dict | list | set):
            return _constant(copy.copy(item), repr(item))
        has_state = hasattr(item, "__dict__") or bool(getattr(kind, "__slots__", False))
        if (
            has_state
            and not hasattr(item, "cache_info")
            and not str(kind.__module__).startswith(("mlsysc", "numpy"))
        ):
            return self._object(item)
        return _constant(item, item) if isinstance(item, Hashable) else _constant(copy.copy(item), repr(item))

    def _array(self, array: Any) -> Snapshot:
        if not self._is_slot(array):
            kept = array.detach().clone() if hasattr(array, "detach") else array.copy()
            return _constant(kept, (str(array.dtype), repr(array.tolist())))
        number = next((n for n, known in enumerate(self.arrays) if known is array), len(self.arrays))
        self.arrays[number : number + 1] = [array]
        return Snapshot(_Slot(number), tuple)

    def _code(self, function: FunctionType) -> Snapshot:
        code, scope = function.__code__, function.__globals__
        read, names = names_in(code)
        self._names |= names
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        parts = (
            {name: scope[name] for name in read if name in scope},
            {name: cell.cell_contents for name, cell in cells.items() if _is_filled(cell)},
            function.__defaults__,
            function.__kwdefaults__,
        )

        def make(own: dict[str, Any], free: dict[str, Any], defaults: Any, keywords: Any) -> FunctionType:
            closure = tuple(CellType(free[name]) if name in free else CellType() for name in code.co_freevars)
            made = FunctionType(code, scope | own, code.co_name, defaults, closure)
            made.__kwdefaults__ = keywords
            return made

        return self._made(code, make, parts)

    def _object(self, item: Any) -> Snapshot:
        """An instance, a class or a module. Its copy has the rebuilt attributes in front of its own."""
        self.fewest_names = self.fewest_names or len(self._names)
        kind = item if isinstance(item, type) else type(item)
        methods, values = {}, {}
        for name in sorted(self._names):
            if name.startswith("__") and name not in _IMPLICIT_NAMES:
                continue
            method = inspect.getattr_static(kind, name, None)
            if isinstance(method, FunctionType) and name not in getattr(item, "__dict__", ()):
                methods[name] = method
            elif name not in ("__call__", "__getitem__") and hasattr(item, name):
                values[name] = getattr(item, name)

        def make(methods: dict[str, Any], values: dict[str, Any]) -> Any:
            fixed = {name: staticmethod(value) for name, value in values.items()}
            twin: Any = type(kind.__name__, (kind,), methods | fixed)
            if isinstance(item, type):
                return twin
            made = twin.__new__(twin)
            vars(made).update(getattr(item, "__dict__", {}) | values)
            return made

        return self._made(item if isinstance(item, ModuleType | type) else kind, make, (methods, values))
