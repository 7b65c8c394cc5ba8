"""The Python state that the body of a run-time loop or branch can change.

Such a body is traced whether it runs or not, and once however often it runs. So all that it assigns must be
found: variables, and the items and attributes of whatever it can reach, also through its helpers. Each is
a part of some holder, which is a cell, a global variable, a container or an object.
"""

import copy
import functools
import itertools
import operator
import sys
import types
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from mlsysc.lang.conversions import is_number
from mlsysc.lang.reading import MISSING, WRAPPERS, contents, names_in, slots_of
from mlsysc.lang.tracing import Mistake, is_internal
from mlsysc.lang.values import Value

Parts = dict[Any, Any]
Slot = tuple[int, Any]
"""A holder's `id`, and the key of one of its parts."""
_CONTENTS = object()
"""The one key of a holder that can only be watched, such as a set."""


class Undefined:
    """Stands in a variable that has no value. Using it says why."""

    def __init__(self, reason: str, note: str | None = None) -> None:
        self._reason, self._note = reason, note

    def fail(self, *_: Any, **__: Any) -> NoReturn:
        raise Mistake(self._reason, self._note)

    __repr__ = __getattr__ = __getitem__ = __call__ = __bool__ = __iter__ = __len__ = __index__ = fail
    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __matmul__ = __and__ = __or__ = fail
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __neg__ = __invert__ = fail
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = fail
    __hash__ = object.__hash__


def is_value(item: Any) -> bool:
    """Whether a run-time loop or branch can give `item` as a result."""
    return is_number(item) or (isinstance(item, Value) and item.is_in_scope)


def is_unset(item: Any) -> bool:
    return (
        item is MISSING or isinstance(item, Undefined) or (isinstance(item, Value) and not item.is_in_scope)
    )


def same(left: Any, right: Any) -> bool:
    """Whether no program could tell two things apart. It can tell 0.0 from -0.0, and 1 from True."""
    if left is right or type(left) is not type(right):
        return left is right
    if isinstance(left, tuple):
        return len(left) == len(right) and all(map(same, left, right))
    return (is_number(left) or isinstance(left, str | bytes | range)) and repr(left) == repr(right)


@dataclass(eq=False)
class _Global:
    namespace: dict[str, Any]
    name: str


def _is_record(thing: Any) -> bool:
    return isinstance(thing, types.SimpleNamespace) or not is_internal(type(thing).__module__)


def parts_of(thing: Any) -> Parts | None:
    """What a tuple or a holder consists of."""
    if isinstance(thing, types.CellType):
        return {0: contents(thing)}
    if isinstance(thing, _Global):
        return {0: thing.namespace.get(thing.name, MISSING)}
    if isinstance(thing, tuple | list | deque):
        return dict(enumerate(thing))
    if isinstance(thing, dict):
        return dict(thing)
    if isinstance(thing, type):
        return {name: part for name, part in vars(thing).items() if not name.startswith("_")}
    if not _is_record(thing):
        return None
    found = {name: getattr(thing, name) for name in slots_of(type(thing)) if hasattr(thing, name)}
    found |= getattr(thing, "__dict__", {})
    cached = [
        name for name in found if isinstance(getattr(type(thing), name, None), functools.cached_property)
    ]
    return {name: part for name, part in found.items() if name not in cached}


def _fingerprint(thing: Any) -> Any:
    """What changes when a thing does whose parts cannot be written back; None for any other thing."""
    if isinstance(thing, set):
        return tuple(thing)
    if isinstance(thing, np.ndarray | bytearray):
        return np.asarray(thing).tobytes()
    if isinstance(thing, types.GeneratorType) and not thing.gi_running:
        frame = thing.gi_frame
        return () if frame is None else (frame.f_lasti, *frame.f_locals.values())
    if isinstance(thing, Iterator) and type(thing).__module__ in ("builtins", "itertools"):
        return repr(thing) if isinstance(thing, itertools.count) else operator.length_hint(thing)
    return None


def _write(holder: Any, parts: Parts) -> None:
    if isinstance(holder, types.CellType):
        holder.cell_contents = parts[0]
        if parts[0] is MISSING:
            del holder.cell_contents
    elif isinstance(holder, _Global):
        holder.namespace[holder.name] = parts[0]
        if parts[0] is MISSING:
            del holder.namespace[holder.name]
    elif isinstance(holder, list | deque):
        holder.clear()
        holder.extend(parts.values())
    elif isinstance(holder, dict):
        holder.clear()
        holder.update(parts)
    else:
        base: Any = type if isinstance(holder, type) else object  # These reach into a frozen dataclass.
        for name in (parts_of(holder) or {}).keys() - parts.keys():
            base.__delattr__(holder, name)
        for name, part in parts.items():
            base.__setattr__(holder, name, part)


def rebuilt(prototype: Any, parts: Parts) -> Any:
    """A new tuple, container or object like `prototype`, with other parts."""
    if isinstance(prototype, tuple):
        return tuple.__new__(type(prototype), parts.values())
    _write(made := copy.copy(prototype), parts)
    return made


def are_alike(left: Any, left_parts: Parts | None, right: Any, right_parts: Parts | None) -> bool:
    """Whether two things differ only in their parts."""
    if left_parts is None or right_parts is None or isinstance(left, type):
        return False
    return type(left) is type(right) and left_parts.keys() == right_parts.keys()


class State:
    """What the holders that some functions can reach have in them at one time."""

    def __init__(self, *roots: Callable[..., Any]) -> None:
        self.holders: dict[int, Any] = {}
        self.parts: dict[int, Parts] = {}
        self.references = Counter[int]()
        self._names: dict[int, str] = {}
        self._globals: dict[tuple[int, str], _Global] = {}
        self._package = roots[0].__module__.partition(".")[0] if roots[0].__module__ else ""
        pending, seen = deque((root, "") for root in roots), dict[int, Any]()
        while pending:
            thing, name = pending.popleft()
            self.references[id(thing)] += 1
            if id(thing) not in seen and not isinstance(thing, Value | Undefined | int | float | str):
                seen[id(thing)], self._names[id(thing)] = thing, name
                pending += self._visit(thing, name)

    def _is_own(self, module: str) -> bool:
        """Other packages, such as PyTorch, hold much and know nothing of kernels."""
        package, file = module.partition(".")[0], str(getattr(sys.modules.get(module), "__file__", ""))
        is_installed = package == "torch" or "site-packages" in file or "dist-packages" in file
        return not is_internal(module) and (not is_installed or package == self._package)

    def _visit(self, thing: Any, name: str) -> list[tuple[Any, str]]:
        """Record a holder. Gives what `thing` leads to."""
        if isinstance(thing, types.FunctionType):
            return self._reached_by(thing, name)
        if isinstance(thing, types.BuiltinMethodType):
            return [(thing.__self__, name)]
        if type(thing) in WRAPPERS:
            return [(getattr(thing, part), name) for part in WRAPPERS[type(thing)]]
        kind = thing if isinstance(thing, type) else type(thing)
        is_own = self._is_own(kind.__module__)
        is_plain = isinstance(
            thing, tuple | list | deque | dict | types.CellType | _Global | types.SimpleNamespace
        )
        parts = self._read(thing) if is_own or is_plain or _fingerprint(thing) is not None else None
        if parts is None:
            return []
        if not isinstance(thing, tuple):
            self.holders[id(thing)], self.parts[id(thing)] = thing, parts
        reached = [(part, self.name_of((id(thing), key), thing)) for key, part in parts.items()]
        methods = [part for part in vars(kind).values() if isinstance(part, types.FunctionType)]
        return reached + [(part, kind.__name__) for part in (kind, *kind.__bases__, *methods) if is_own]

    def _reached_by(self, function: types.FunctionType, name: str) -> list[tuple[Any, str]]:
        if not self._is_own(str(function.__globals__.get("__name__"))):
            return []
        code, namespaces = function.__code__, [function.__globals__]
        reached: list[tuple[Any, str]] = list(zip(function.__closure__ or (), code.co_freevars, strict=True))
        reached += [(part, name) for part in (vars(function), function.__defaults__, function.__kwdefaults__)]
        names = sorted(names_in(code).attributes)
        modules = [item for item in map(namespaces[0].get, names) if isinstance(item, types.ModuleType)]
        namespaces += [vars(module) for module in modules if self._is_own(module.__name__)]
        for namespace, used in itertools.product(namespaces, names):
            if used in namespace:
                reached.append(
                    (self._globals.setdefault((id(namespace), used), _Global(namespace, used)), used)
                )
        return reached

    @staticmethod
    def _read(holder: Any) -> Parts | None:
        mark = _fingerprint(holder)
        return parts_of(holder) if mark is None else {_CONTENTS: mark}

    def name_of(self, slot: Slot, holder: Any = None) -> str:
        """How a message calls a slot."""
        holder, name, key = self.holders.get(slot[0], holder), self._names[slot[0]], slot[1]
        if isinstance(holder, types.CellType | _Global):
            return "the result" if name == "_lang_result" else name
        if not isinstance(holder, tuple | list | deque | dict):
            return f"{name}.{key}"
        return f"{name}[{key!r}]" if isinstance(key, int | str) else f"an item of {name}"

    def earlier(self, thing: Any, changes: Mapping[int, Parts] | None = None) -> Parts | None:
        """The parts that a thing had when this state was recorded, or after `changes`."""
        for recorded in (changes or {}, self.parts):
            if id(thing) in recorded:
                return None if _CONTENTS in recorded[id(thing)] else recorded[id(thing)]
        return parts_of(thing)

    def changes(self) -> dict[int, Parts]:
        """The present parts of the holders that have changed."""
        found = {}
        for number, holder in self.holders.items():
            old, new = self.parts[number], self._read(holder) or {}
            if old.keys() != new.keys() or not all(same(part, new[key]) for key, part in old.items()):
                if _CONTENTS in old:
                    self.refuse(number, f"cannot change this {type(holder).__name__}")
                found[number] = new
        return found

    def refuse(self, number: int, why: str) -> NoReturn:
        raise Mistake(
            f"{self._names[number]}: a run-time loop or branch {why}",
            "its body is traced once. Assign to a fixed set of variables, items or attributes; "
            "lang.unrolled repeats a body at compile time",
        )

    def write(self, changes: Mapping[int, Parts]) -> None:
        for number, parts in changes.items():
            _write(self.holders[number], parts)

    def undo(self, changes: Mapping[int, Parts]) -> None:
        self.write({number: self.parts[number] for number in changes})
