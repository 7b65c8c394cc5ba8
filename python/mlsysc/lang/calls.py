"""`kernel(a, b)`: from a call's arguments and constants to a program, by one lookup once it has been made."""

import functools
import inspect
import re
import sys
import threading
import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from mlsysc._api import schedule_text
from mlsysc.compiler import cache, driver, ptxas
from mlsysc.compiler.cards import default_target, target_for
from mlsysc.compiler.kernels import source_of
from mlsysc.compiler.messages import refusal
from mlsysc.compiler.options import Options
from mlsysc.compiler.source import Source
from mlsysc.compiler.tuner import records
from mlsysc.errors import LaunchError
from mlsysc.lang import types
from mlsysc.lang.tracing import Mistake
from mlsysc.lang.watching import Watch
from mlsysc.runtime import Program
from mlsysc.runtime.arguments import library_of
from mlsysc.runtime.arrays.pytorch import is_watched
from mlsysc.runtime.arrays.view import HOST, Unusable
from mlsysc.runtime.cuda.driver import gpu_numbered

if TYPE_CHECKING:
    from mlsysc.lang.kernels import Kernel, Type

MOST_ENTRIES = 256
_FOR_COMPILING = ("target", "schedule")
_FOR_RUNNING = ("device", "seed", "timeout")
_NUMBERS = {"bool": types.i1, "int": types.i32, "float": types.f32}
_NUMBERS |= {f"Sym{name.title()}": type for name, type in _NUMBERS.items()}


def frozen(value: Any) -> Any:
    """Equal only for constants that trace alike, which 1, 1.0 and True, or 0.0 and -0.0, do not."""
    kind = type(value)
    if kind is int or kind is str or value is None:
        return value
    if kind is float or kind is bool or isinstance(value, np.generic | types.DType):
        return kind, repr(value)
    if kind is tuple or kind is list or kind is dict:
        return kind, *map(frozen, value.items() if kind is dict else value)
    return object, id(value)


def type_of(name: str, argument: Any) -> "Type":
    """The type of a parameter that has no annotation. An array's sizes stay open."""
    if argument is None:
        return None
    try:
        if isinstance(argument, np.generic):
            return types.dtype(argument.dtype)
        if type(argument).__name__ in _NUMBERS:
            return _NUMBERS[type(argument).__name__]
        library = library_of(argument)
        array = (
            argument if hasattr(argument, "dtype") and hasattr(argument, "shape") else library.view(argument)
        )
        return types.array(array.dtype, *[None] * len(array.shape))
    except Unusable as error:
        raise LaunchError(
            f"{name} {error}.\nnote: a constant goes after the `*`, and is given by keyword"
        ) from None
    except Mistake as error:
        raise LaunchError(f"{name} cannot be an argument: {error.text}") from None


@functools.lru_cache(maxsize=MOST_ENTRIES)
def _build(source: Source, options: Options, generation: int) -> Program:
    """Kernels that trace to the same text share a program."""
    program = driver.build(source, options)
    for concern in ptxas.concerns(program.manifest.get("ptxas", {})):
        warnings.warn(concern, RuntimeWarning, stacklevel=2)
    return program


@dataclass
class _Entry:
    """The programs of one set of keywords, for as long as the watch holds."""

    keywords: Mapping[str, Any]
    """They are kept alive, since the key has their identities."""
    watch: Watch
    programs: dict[Hashable, Program] = field(default_factory=dict)
    """By the arguments' types and the target."""
    repeatable: tuple[Program, ...] = ()
    """Those that may answer a call by repeating an earlier one, which they know by its arrays."""


class Calls:
    def __init__(self, kernel: "Kernel") -> None:
        self._kernel, self._name = kernel, kernel.function.__name__
        parameters = inspect.signature(kernel.function).parameters
        self._named = [x for x in parameters.values() if x.kind <= x.POSITIONAL_OR_KEYWORD]
        self._has_rest = any(x.kind == x.VAR_POSITIONAL for x in parameters.values())
        self._own = frozenset(parameters)
        """A parameter of the kernel takes its keyword, even if that is `out` or `seed`."""
        self._entries: dict[Hashable, _Entry] = {}
        self._lock = threading.Lock()

    def arrange(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[tuple[Any, ...], Any]:
        """All the arguments by position, and `out=`. What stays in `keywords` picks the program."""
        if len(args) != len(self._named):
            rest = [keywords.pop(x.name, x.default) for x in self._named[len(args) :]]
            if any(x is inspect.Parameter.empty for x in rest) or (not rest and not self._has_rest):
                wanted = ", ".join(x.name for x in self._named)
                raise LaunchError(
                    f"{self._name} takes {len(self._named)} arguments ({wanted}), not {len(args)}.\n"
                    "note: constants are given by keyword"
                )
            args = (*args, *rest)
        return args, keywords.pop("out", None) if keywords and "out" not in self._own else None

    def call(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Host time matters here. Usually all arguments come by position, and a program repeats a call."""
        out = keywords.pop("out", None) if keywords and "out" not in self._own else None
        if done := self._repeat(len(args), args, keywords, out):
            return done[0]
        args = self.arrange(args, keywords)[0]
        torch = sys.modules.get("torch")
        if torch is not None and is_watched(torch, self._name, (*args, out)):
            from mlsysc.torch.kernels import watched_call

            return watched_call(self._kernel, args, keywords, out)
        return self.run(args, keywords, out)

    def _repeat(self, present: Hashable, given: Sequence[Any], keywords: Mapping[str, Any], out: Any) -> Any:
        """A program declines unless its operands are like earlier ones, and PyTorch need not see them."""
        entry = self._entries.get(_key(present, keywords) if keywords else present)
        if entry is not None and entry.watch.holds():
            for program in entry.repeatable:
                if done := program.warm.repeat(given, out, True):
                    program.last_run = done[1]
                    return done
        return None

    def run(self, args: tuple[Any, ...], keywords: Mapping[str, Any], out: Any) -> Any:
        """The call itself, which PyTorch does not see."""
        given = [argument for argument in args if argument is not None]
        if done := self._repeat(_present(args), given, keywords, out):
            return done[0]
        program = self.program(args, keywords)
        try:
            return program(*given, out=out, **self.options(keywords, _FOR_RUNNING))
        except LaunchError as error:  # The program numbers its arguments, but the caller knows them by name.
            given_names = (name for name, x in zip(self.names(args), args, strict=True) if x is not None)
            names = {f"arg{position}": name for position, name in enumerate(given_names)}
            error.args = (re.sub(r"\barg\d+\b", lambda found: names.get(found[0], found[0]), str(error)),)
            raise

    def names(self, args: Sequence[Any]) -> list[str]:
        return [
            self._named[at].name if at < len(self._named) else f"argument {at}" for at in range(len(args))
        ]

    def options(self, keywords: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
        return {name: keywords[name] for name in names if name in keywords and name not in self._own}

    def types_of(self, args: Sequence[Any]) -> "tuple[Type, ...]":
        """A declared type counts, unless the argument is None."""
        declared = self._kernel.declared_types
        return tuple(
            declared[at]
            if at < len(declared) and declared[at] and argument is not None
            else type_of(name, argument)
            for at, (name, argument) in enumerate(zip(self.names(args), args, strict=True))
        )

    def program(self, args: tuple[Any, ...], keywords: Mapping[str, Any]) -> Program:
        options = self.options(keywords, _FOR_COMPILING + _FOR_RUNNING)
        argument_types, target = self.types_of(args), _target(options.get("target"), args)
        key = _key(_present(args), keywords)
        with self._lock:
            entry = self._entries.get(key)
            programs = entry.programs if entry is not None and entry.watch.holds() else {}
            if (argument_types, target) in programs:
                return programs[argument_types, target]
            constants = {name: value for name, value in keywords.items() if name not in options}
            kernel = self._kernel.specialize(*argument_types, **constants)
            request, generation = Options(target, schedule_text(options.get("schedule"))), records.generation
            source = source_of(kernel, request)
            build = _build if cache.may_hold(source, request) else _build.__wrapped__
            program = build(source, request, generation)
            # After the trace, so that what a kernel's Python itself changes does not count.
            entry = _Entry(keywords, self._watch(kernel), programs | {(argument_types, target): program})
            if options.get("device") in ("auto", "gpu", None) and options.get("timeout") is None:
                entry.repeatable = tuple(entry.programs.values())
            self._entries[key] = entry
            if len(self._entries) > MOST_ENTRIES:
                del self._entries[next(iter(self._entries))]
        return program

    def _watch(self, kernel: "Kernel") -> Watch:
        watch = Watch(kernel.function, *kernel.constants.values())
        watch.read(vars(records).get, "generation")
        if watch.unseen:
            warnings.warn(
                f"{self._name} is traced again at every call, since it can read {watch.unseen}, "
                "whose changes cannot be noticed. Pass what it needs as constants, or use mlsysc.compile",
                RuntimeWarning,
                stacklevel=2,
            )
        return watch


def _present(args: Sequence[Any]) -> Hashable:
    """Which arguments are not None; their number, if all are."""
    flags = tuple([argument is not None for argument in args])
    return len(args) if all(flags) else flags


def _key(present: Hashable, keywords: Mapping[str, Any]) -> Hashable:
    return (present, *keywords, *map(frozen, keywords.values())) if keywords else present


def _target(asked: Any, args: Sequence[Any]) -> str:
    """The one that was asked for, or that of the GPU that holds the arrays or is present."""
    if not isinstance(asked, str | None):
        raise refusal(f"target must be a string, not {asked!r}")
    if asked:
        return asked
    for argument in args:
        try:
            if (home := library_of(argument).device) != HOST:
                return target_for(gpu_numbered(home))
        except Unusable:  # A scalar, or something that the program will refuse by name.
            continue
    return default_target()
