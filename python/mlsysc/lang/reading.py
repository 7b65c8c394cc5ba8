"""Takes a Python function apart into all that it can read: its globals, closure and defaults, and through
them helpers, containers, arrays, objects, classes and modules.

Code that was traced from a function is right for as long as these stay the same. There are three users of the
one walk: watching.py notices a change, snapshots.py looks programs up by the description, and Dynamo traces
the walk in torch/closures.py, which makes it guard on each read.

A description is nested tuples. Whatever can be changed in place has a numbered entry in it, which keeps
cycles finite and shared things shared. The parts of an entry are:

    ("constant", item, ...)         a number, a string, a library's function
    ("entry", number)
    ("tuple", class, *parts)        or a frozenset
    ("wrapper", class, *parts)      a partial, a bound method, a property
    ("original", item, *parts)      what cannot be copied, with what it depends on
    ("slot", number)                an array that a kernel takes as an argument
"""

import dataclasses
import dis
import enum
import functools
import itertools
import logging
import numbers
import os
import re
import sys
import types
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

Part = tuple[Any, ...]
Description = tuple[Part, tuple[Part, ...]]
"""The part that was asked for, and the entries."""

MOST_ENTRIES = 2000
MISSING = type("Missing", (), {})
"""What an unassigned variable or attribute reads as. Dynamo can compare anything with a class."""
CONTAINERS = (OrderedDict, dict, list, deque, set)
WRAPPERS: dict[type, tuple[str, ...]] = {
    functools.partial: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    types.MethodType: ("__func__", "__self__"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget",),
}
"""The attributes in which these types keep what they call."""

_LIBRARIES = frozenset({*sys.stdlib_module_names, "mlsysc", "mlir", "numpy", "ml_dtypes", "torch", "cupy"})
_CONSTANTS = (
    *(types.NoneType, types.EllipsisType, numbers.Number, str, bytes, range, enum.Enum, os.PathLike),
    *(
        re.Pattern,
        logging.Logger,
        np.generic,
        np.dtype,
        np.ufunc,
        types.GenericAlias,
        types.UnionType,
        types.CodeType,
    ),
)
_CONSTANTS_BY_NAME = (
    *("builtins.object", "torch.dtype", "torch.device", "torch.Size"),
    *("mlsysc.DType", "mlsysc.PackedType", "mlsysc.ArrayType"),
)
_BARE = ("object", "ABC", "Generic", "Protocol", "SimpleNamespace", "Namespace", "Module", "tuple")
"""Library classes whose own code needs none of an object's attributes."""
_CONSTRUCTORS = ("__new__", "__init__", "__post_init__")
_PROBES = ("getattr", "hasattr")
_UPKEEP = re.compile(
    r"__(new|(post_)?init.*|del.*|[gs]et(attr|state).*|repr|str|dir|reduce.*|(deep)?copy|class_getitem)__"
)
"""Special methods that reach far and that a computation does not call. The others run without being named."""


class Names(NamedTuple):
    globals: tuple[str, ...]
    attributes: tuple[str, ...]
    """All that the code may use as the name of an attribute."""
    imports: tuple[str, ...]
    operands: tuple[str, ...]
    """The variables and attributes that it does more with than read their attributes."""


def is_library(module: object) -> bool:
    """Whether the functions and classes of the module with this name can be taken never to change."""
    return str(module).partition(".")[0] in _LIBRARIES


@functools.lru_cache(maxsize=1024)
def names_in(code: types.CodeType) -> Names:
    """The names in some code, and in the functions that it defines."""
    steps = list(dis.get_instructions(code))
    read = [step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
    imports = [step.argval for step in steps if step.opname == "IMPORT_NAME"]
    strings = [each for each in code.co_consts if isinstance(each, str) and each.isidentifier()]
    own = Names(
        (*read, *strings * ("globals" in read)), (*code.co_names, *strings), tuple(imports), _operands(steps)
    )
    inner = [names_in(each) for each in code.co_consts if isinstance(each, types.CodeType)]
    return Names(*(tuple(dict.fromkeys(sum(groups, ()))) for groups in zip(own, *inner, strict=True)))


def _operands(steps: list[dis.Instruction]) -> tuple[str, ...]:
    found: list[Any] = []
    in_getattr = False
    for step, following in itertools.pairwise(steps):
        if "LOAD_" in step.opname and step.opname != "LOAD_CLOSURE":
            loaded = step.argval if isinstance(step.argval, tuple) else (step.argval,)
            is_dotted = following.opname in ("LOAD_ATTR", "LOAD_METHOD")
            found += loaded[:-1] if is_dotted or (in_getattr and following.opname == "LOAD_CONST") else loaded
            in_getattr = step.argval in _PROBES or (in_getattr and is_dotted)
    return tuple(name for name in found if isinstance(name, str))


def slots_of(kind: type) -> list[str]:
    """The attributes that a class's instances keep outside their `__dict__`."""
    members = {name: part for each in kind.__mro__ for name, part in vars(each).items()}
    slots = (name for name, part in members.items() if isinstance(part, types.MemberDescriptorType))
    return [name for name in slots if not name.startswith("__")]


def native_base(kind: type) -> type:
    """The class that is written in C, and makes the instances."""
    return next(x for x in kind.__mro__ if isinstance(vars(x).get("__new__"), types.BuiltinFunctionType))


def contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


@functools.lru_cache(maxsize=1024)
def category(kind: type) -> str:
    """How the instances of a class are taken apart."""
    name = f"{kind.__module__.partition('.')[0]}.{kind.__name__}"
    if issubclass(kind, _CONSTANTS) or name in _CONSTANTS_BY_NAME:
        return "constant"
    if hasattr(kind, "__dlpack__"):
        return "array"
    if kind in WRAPPERS:
        return "wrapper"
    for name, base in (
        *(("function", types.FunctionType), ("module", types.ModuleType), ("class", type)),
        *(("builtin", types.BuiltinFunctionType), ("tuple", (tuple, frozenset)), ("object", CONTAINERS)),
    ):
        if issubclass(kind, base):  # type: ignore[arg-type]
            return name
    has_attributes = any("__dict__" in vars(each) or "__slots__" in vars(each) for each in kind.__mro__)
    if has_attributes and native_base(kind) in (object, types.SimpleNamespace):
        return "object"
    return "constant" if hasattr(kind, "__get__") and not has_attributes else "native"


def members(kind: type, names: tuple[str, ...] | None, is_operand: bool) -> tuple[tuple[int, str], ...]:
    """A class's members that are no library's, by place in `__mro__` and name: all, or those named."""

    def counts(name: str, member: Any) -> bool:
        if name.startswith("__") or name == "forward":  # What a call of PyTorch's modules runs.
            is_called = names is None or name in names or (is_operand and not _UPKEEP.fullmatch(name))
            return is_called and isinstance(member, types.FunctionType | staticmethod)
        if names is None:
            return not name.startswith("_abc_")
        return name in names and (callable(member) or not hasattr(member, "__set__"))

    return tuple(
        (place, name)
        for place, owner in enumerate(kind.__mro__)
        if not is_library(owner.__module__)
        for name, member in vars(owner).items()
        if counts(name, member)
    )


def has_library_methods(kind: type) -> bool:
    return any(is_library(each.__module__) and each.__name__ not in _BARE for each in kind.__mro__)


def _is_librarys_cache(kind: type, name: str) -> bool:
    return is_library(kind.__module__) and isinstance(getattr(kind, name, None), functools.cached_property)


@dataclasses.dataclass(frozen=True)
class Original:
    """Stands for one very object, which need not be hashable."""

    identity: int
    item: Any = dataclasses.field(compare=False)


class Walk:
    """An object may be a whole model. So unless `is_whole`, only attributes that some code names are read,
    and its special methods only if it is an operand: if code does more with it than read its attributes.
    """

    is_whole = False

    def describe(self, root: Any) -> Description:
        self.names: dict[str, None] = {}
        self._operands: set[str | type] = set()
        """Names under which objects are operands, and the classes of those."""
        while True:  # A function that is found late may name attributes of an object that was found early.
            self.begin()
            top = self._part(root)
            entries: list[Part] = []
            while len(entries) < len(self._met):
                item, self.is_copied = self._met[len(entries)]
                entries.append(self._entry(item))
            if self._least_known in (None, len(self.names) + len(self._operands)):
                return top, tuple(entries)

    # What the users of the walk do in their own ways

    def begin(self) -> None:
        self.unseen: str | None = None
        """Something whose changes cannot be noticed."""
        self.is_copied = True
        """False below an "original", whose code goes on reading the originals of its parts."""
        self._met: list[tuple[Any, bool]] = []
        self._numbers: dict[tuple[int, bool], int] = {}
        self._least_known: int | None = None

    def array(self, array: Any) -> Part:
        raise NotImplementedError

    def constant(self, item: Any) -> Part:
        return "constant", item, type(item), repr(item)  # As values, 1 equals True and -0.0 equals 0.0.

    def read(self, reader: Callable[..., Any], *args: Any) -> Any:
        """Each read of something that can be assigned."""
        return reader(*args)

    def items(self, container: Iterable[Any]) -> list[Any]:
        """Each read of a container."""
        return list(container)

    def identity(self, item: Any) -> int:
        return id(item)

    def met_again(self, item: Any, earlier: Any) -> None:
        """The description relies on these being one object."""

    def opened(self, function: types.FunctionType) -> tuple[Any, ...]:
        """A function's module and code; and its globals, cells, defaults, keyword defaults and attributes."""
        scope, code = function.__globals__, self.read(getattr, function, "__code__")
        cells = [self.read(contents, cell) for cell in function.__closure__ or ()]
        module = scope.get("__name__")
        if self.is_library(module):
            return module, code, {}, cells, function.__defaults__, function.__kwdefaults__, {}
        used = {name: self.read(scope.get, name, MISSING) for name in self.names_in(code)[0]}
        defaults = [self.read(getattr, function, name) for name in ("__defaults__", "__kwdefaults__")]
        return module, code, used, cells, *defaults, self.own(function)

    def own(self, item: Any) -> Mapping[str, Any]:
        return getattr(item, "__dict__", {})

    def member(self, kind: type, place: int, name: str) -> Any:
        """What `kind` inherits from this place in its `__mro__`."""
        return self.read(vars(kind.__mro__[place]).get, name)

    def hidden(self, item: Any, what: str) -> Part:
        self.unseen = what
        return "original", Original(id(item), item)

    category, members, names_in = staticmethod(category), staticmethod(members), staticmethod(names_in)
    is_library, has_library_methods = staticmethod(is_library), staticmethod(has_library_methods)

    # Parts

    def _part(self, item: Any, name: str | None = None) -> Part:
        """`name` is that of a variable or an attribute which only the walked code reads."""
        kind: type = type(item)
        sort = self.category(kind)
        if sort == "constant":
            if kind is str:  # It may be given to getattr.
                self.names[item] = None
                self._operands.add(item)
            return self.constant(item)
        if sort == "array":
            return self.array(item)
        if sort in ("tuple", "object") and kind not in (tuple, *CONTAINERS) and self._is_operand(name):
            self._operands.add(kind)
        if sort == "tuple":
            return "tuple", self._class(kind), *self._parts(item)
        if kind is types.MethodType:
            return "wrapper", kind, self._part(item.__func__), self._part(item.__self__, "self")
        if sort == "wrapper":
            return "wrapper", kind, *self._parts([getattr(item, each) for each in WRAPPERS[kind]])
        if sort == "class":
            if not self.is_library(item.__module__) and self._is_operand(name):
                self._learn(_CONSTRUCTORS)
                self._operands.add(item)
            return self._class(item)
        if sort == "module" and self.is_library(item.__name__) and item.__name__ != "os":
            return "constant", item
        if sort in ("builtin", "native"):
            return self._native(item, sort == "builtin")
        return self._numbered(item)

    def _parts(self, items: Iterable[Any]) -> Part:
        return tuple([self._part(item) for item in items])

    def _by_name(self, items: Mapping[str, Any], for_library: bool = False) -> Part:
        present = [(name, item) for name, item in items.items() if item is not MISSING]
        return tuple([(name, self._part(item, None if for_library else name)) for name, item in present])

    def _class(self, kind: type) -> Part:
        is_fixed = self.is_library(kind.__module__) or issubclass(kind, enum.Enum)
        return ("constant", kind) if is_fixed else self._numbered(kind)

    def _uncopied(self, items: Iterable[Any]) -> Part:
        was_copied, self.is_copied = self.is_copied, False
        parts = self._parts(items)
        self.is_copied = was_copied
        return parts

    def _native(self, item: Any, is_function: bool) -> Part:
        """Something that is written in C."""
        if is_function:
            if item.__self__ is None or isinstance(item.__self__, types.ModuleType):
                return "constant", item
            return "wrapper", getattr, *self._parts([item.__self__]), ("constant", item.__name__)
        if isinstance(item, slice):
            return "wrapper", slice, *self._parts([item.start, item.stop, item.step])
        if isinstance(item, types.MappingProxyType):
            inner = self.items(item.keys()) + self.items(item.values())
        elif isinstance(item, bytearray):
            inner = self.items(item)
        elif hasattr(item, "__dict__"):
            inner = [vars(item).get("__wrapped__", vars(item))]
        else:
            return self.hidden(item, f"an object of type {type(item).__name__}")
        return "original", Original(id(item), item), *self._uncopied(inner)

    def _numbered(self, item: Any) -> Part:
        key = self.identity(item), self.is_copied
        if key in self._numbers:
            self.met_again(item, self._met[self._numbers[key]][0])
        elif len(self._met) == MOST_ENTRIES:
            return self.hidden(item, f"more than {MOST_ENTRIES} objects")
        else:
            self._numbers[key] = len(self._met)
            self._met.append((item, self.is_copied))
        return "entry", self._numbers[key]

    # Entries

    def _learn(self, names: Iterable[str]) -> None:
        for name in names:
            self.names[name] = None

    def _named(self) -> tuple[str, ...]:
        self._rely()
        return tuple(self.names)

    def _rely(self) -> None:
        """If more is learnt from here on, the walk must be repeated."""
        if self._least_known is None:
            self._least_known = len(self.names) + len(self._operands)

    def _is_operand(self, name: str | None) -> bool:
        """Any method may pass its object on, whatever that is called outside."""
        self._rely()
        return name is None or name in self._operands or "self" in self._operands

    def _entry(self, item: Any) -> Part:
        kind: type = type(item)
        sort = self.category(kind)
        if sort == "function":
            return self._function(item)
        if sort == "module":
            own, may_lack = self.own(item), any(name in self.names for name in _PROBES)
            names = [
                name for name in self._named() if not name.startswith("__") and (may_lack or name in own)
            ]
            values = {name: self.read(own.get, name, MISSING) for name in names}
            return "module", item.__name__, self._by_name(values)
        return self._members(item) if sort == "class" else self._object(item)

    def _function(self, function: types.FunctionType) -> Part:
        module, code, used, cells, defaults, keywords, attributes = self.opened(function)
        beside: list[Any] = [os.environ] if module == "os" else []
        if not self.is_library(module):
            _, names, imports, operands = self.names_in(code)
            self._operands.update(operands)
            self._learn(names)
            package = str(module).rpartition(".")[0]
            for name in imports:
                beside += [sys.modules.get(name), sys.modules.get(f"{package}.{name}".rstrip("."))]
            keywords = {name: self.read(keywords.get, name) for name in keywords or ()}
            attributes = {name: self.read(attributes.get, name) for name in attributes if name[:2] != "__"}
        variables = dict(zip(code.co_freevars, cells, strict=True))
        owner = variables.pop("__class__", None)  # `super()` needs the class itself.
        mappings = [
            self._by_name(each, self.is_library(module))
            for each in (used, variables, keywords or {}, attributes)
        ]
        return "function", module, code, owner, self._part(defaults), *mappings, self._uncopied(beside)

    def _members(self, kind: type) -> Part:
        """Those that a subclass overrides are still there for `super()`."""
        first: dict[str, Any] = {}
        overridden = []
        for place, name in self.members(
            kind, None if self.is_whole else self._named(), kind in self._operands
        ):
            if name in first:
                overridden.append(self.member(kind.__mro__[place], 0, name))
            else:
                first[name] = self.member(kind, place, name)
        for owner in kind.__mro__ if self.is_whole else ():
            if not self.is_library(owner.__module__):
                self.items(vars(owner))
        return "class", kind, self._by_name(first), self._uncopied(overridden)

    def _object(self, item: Any) -> Part:
        kind = type(item)
        items: list[Any] = []
        if isinstance(item, dict):
            items = list(zip(self.items(item.keys()), self.items(item.values()), strict=True))
        elif isinstance(item, CONTAINERS):
            items = self.items(item)
        if kind in CONTAINERS:
            return "object", ("constant", kind), self._parts(items), (), ()
        own = self.own(item)
        is_whole = self.is_whole or self.has_library_methods(kind)
        if is_whole:
            names = [name for name in self.items(own) if not _is_librarys_cache(kind, name)]
            values = {name: self.read(own.get, name) for name in names}
            values |= {name: self.read(getattr, item, name, MISSING) for name in slots_of(kind)}
        else:
            names = [x for x in self._named() if x in own or not callable(getattr(kind, x, None))]
            values = {name: getattr(item, name, MISSING) for name in names if not name.startswith("__")}
        unread = tuple([name for name in own if name not in values and not self.is_whole])
        return "object", self._class(kind), self._parts(items), self._by_name(values, is_whole), unread
