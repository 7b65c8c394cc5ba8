"""A user's function with all that it can read, as a value to compile for and to look programs up by.

Two snapshots are equal when they trace alike, whichever objects they came from. What is traced is a copy of
the function, built from the snapshot alone, so it cannot depend on anything else. Arrays are left out: they
become numbered slots, which a kernel takes as arguments.
"""

import functools
import inspect
import sys
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import CellType, FunctionType, ModuleType
from typing import Any

from mlsysc.lang.reading import (
    CONTAINERS,
    Description,
    Original,
    Part,
    Walk,
    has_library_methods,
    is_library,
    native_base,
)
from mlsysc.lang.state import Undefined


@dataclass(frozen=True)
class Snapshot:
    description: Description
    call: object = field(default=None, repr=False)
    """Sets a snapshot apart from all others, if the function can read something that it does not describe."""

    def rebuild(self, slots: Sequence[Any]) -> Any:
        """The function as it was, with `slots` in the place of its arrays."""
        top, entries = self.description
        return _Copy(entries, slots).of(top)


def take(function: Any, is_slot: Callable[[Any], bool]) -> tuple[Snapshot, list[Any]]:
    """A snapshot, and the arrays for its slots. Arrays that get no slot are copied, values and all."""
    walk = _Taking(is_slot)
    description = walk.describe(function)
    if walk.unseen:
        name = getattr(function, "__name__", type(function).__name__)
        warnings.warn(
            f"{name} is traced again at every call, since it can read {walk.unseen}, "
            "whose changes cannot be noticed",
            RuntimeWarning,
            stacklevel=2,
        )
    return Snapshot(description, object() if walk.unseen else None), walk.arrays


class _Taking(Walk):
    def __init__(self, is_slot: Callable[[Any], bool]) -> None:
        self._is_slot = is_slot

    def begin(self) -> None:
        super().begin()
        self.arrays: list[Any] = []

    def array(self, array: Any) -> Part:
        if not (self.is_copied and self._is_slot(array)):
            kept = array.detach().clone() if hasattr(array, "detach") else array.copy()
            return "original", Original(0, kept), type(array), str(array.dtype), repr(array.tolist())
        number = next((n for n, known in enumerate(self.arrays) if known is array), len(self.arrays))
        self.arrays[number : number + 1] = [array]
        return "slot", number


class _Copy:
    """Entries may form cycles, so all are first made empty and then filled, the classes before the others."""

    def __init__(self, entries: Sequence[Part], slots: Sequence[Any]) -> None:
        self._slots, self._made = slots, dict[int, Any]()
        order = sorted(range(len(entries)), key=lambda number: (entries[number][0] != "class", -number))
        for number in order:
            self._made[number] = self._empty(entries[number])
        for number in order:
            self._fill(self._made[number], entries[number])

    def of(self, part: Part) -> Any:
        match part:
            case ("entry", number):
                return self._made[number]
            case ("slot", number):
                return self._slots[number]
            case ("original", original, *_):
                return original.item
            case ("tuple", kind, *parts):
                return native_base(self.of(kind)).__new__(self.of(kind), map(self.of, parts))  # type: ignore[call-overload]
            case ("wrapper", functools.partial, function, args, keywords):
                return _partial(self.of(function), self.of(args), self.of(keywords))
            case ("wrapper", functools.cached_property, function):
                return property(self.of(function))
            case ("wrapper", make, *parts):
                return make(*map(self.of, parts))
        return part[1]

    def _by_name(self, pairs: Part) -> dict[str, Any]:
        return {name: self.of(part) for name, part in pairs}

    def _empty(self, entry: Part) -> Any:
        match entry:
            case ("function", module, code, owner, *_):
                scope = vars(sys.modules[module]) if is_library(module) else _scope(module)
                cells = (CellType(owner) if name == "__class__" else CellType() for name in code.co_freevars)
                return FunctionType(code, scope, None, None, tuple(cells))
            case ("module", name, _):
                return ModuleType(name)
            case ("class", kind, *_):
                return _twin(kind)
        kind = self.of(entry[1])
        return native_base(kind).__new__(kind)  # type: ignore[call-overload]

    def _fill(self, made: Any, entry: Part) -> None:
        match entry:
            case ("function", _, code, _, defaults, used, variables, keywords, attributes, _):
                made.__defaults__, made.__kwdefaults__ = self.of(defaults), self._by_name(keywords)
                made.__globals__.update(self._by_name(used))
                vars(made).update(self._by_name(attributes))
                for name, value in self._by_name(variables).items():
                    made.__closure__[code.co_freevars.index(name)].cell_contents = value
            case ("module", _, members):
                vars(made).update(self._by_name(members))
            case ("class", kind, members, _):
                for name, value in self._by_name(members).items():
                    setattr(made, name, _bound_like(inspect.getattr_static(kind, name, None), value))
            case ("object", (sort, *_), items, attributes, unread):
                if base := next((each for each in CONTAINERS if isinstance(made, each)), None):
                    base.__init__(made, map(self.of, items))  # type: ignore[misc]
                for name, value in ({x: _unread(x) for x in unread} | self._by_name(attributes)).items():
                    if sort == "entry":
                        vars(made)[name] = value
                    else:
                        object.__setattr__(made, name, value)


def _partial(function: Any, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """The containers may not be filled yet, and `functools.partial` would copy them."""
    return lambda *more, **others: function(*args, *more, **keywords | others)


def _bound_like(original: Any, member: Any) -> Any:
    """Under Dynamo, a static method or a class method is described as a plain function."""
    is_bare = isinstance(original, staticmethod | classmethod) and isinstance(member, FunctionType)
    return type(original)(member) if is_bare else member


def _scope(module: str | None) -> dict[str, Any]:
    return {"__name__": module, "__package__": getattr(sys.modules.get(str(module)), "__package__", None)}


def _unread(name: str) -> Undefined:
    return Undefined(f"the attribute {name} is read by a computed name; read it before, outside the function")


def _twin(kind: type) -> type:
    """A subclass to put a class's copied members in. An instance's attributes come before all of them."""

    def attribute(self: Any, name: str) -> Any:
        own = object.__getattribute__(self, "__dict__")
        return own[name] if name in own else object.__getattribute__(self, name)

    members: dict[str, Any] = {"__module__": kind.__module__, "__getattribute__": attribute}
    if "torch" in sys.modules and issubclass(kind, sys.modules["torch"].nn.Module):
        members["__call__"] = lambda self, *args, **keywords: self.forward(*args, **keywords)
        if not has_library_methods(kind):  # Its parameters and buffers have become plain attributes.
            members["__getattr__"] = object.__getattribute__
    checks = {  # An abstract class asks its subclasses, so these must not ask it in turn.
        "__instancecheck__": lambda _, item: kind in type(item).__mro__,
        "__subclasscheck__": lambda _, other: kind in other.__mro__,
    }
    return type("Twin", (type(kind),), checks)(kind.__name__, (kind,), members)  # type: ignore[no-any-return]
