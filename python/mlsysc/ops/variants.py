"""From a checked call of an op to the program that serves it.

A *form* is all that an op's kernels are specialised on, such as types and a head dimension. The sizes that
stay open, such as a length, pick one of the form's few *variants*, each of which is a program.
"""

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from mlsysc._api import schedule_text
from mlsysc.compiler.options import Options
from mlsysc.compiler.parallel import Job
from mlsysc.compiler.source import Source
from mlsysc.errors import LaunchError
from mlsysc.ops.checks import name_arguments
from mlsysc.ops.places import gpu_for, resolve_target
from mlsysc.ops.programs import Programs
from mlsysc.runtime import Program

MOST_FORMS, MOST_SIZES = 512, 4096

Argument = tuple[str, str, tuple[int | None, ...] | None]
"""A kernel's argument: its name, its element type, and its shape, or None for a number."""


def types_of(arguments: Sequence[Argument]) -> list[Any]:
    from mlsysc import lang

    return [lang.dtype(each) if shape is None else lang.array(each, *shape) for _, each, shape in arguments]


def by_name(arguments: Sequence[Argument], values: Sequence[Any]) -> dict[str, Any]:
    return {name: value for (name, _, _), value in zip(arguments, values, strict=True)}


class OpForm(Hashable, Protocol):
    @property
    def arguments(self) -> tuple[Argument, ...]:
        """Those of its kernel."""

    def variants(self, target: str, request: str) -> Sequence[Hashable]:
        """All that `choose` can give."""

    def choose(self, sizes: Any, target: str, request: str) -> Hashable:
        """The variant for some sizes."""

    def kernel(self, variant: Any, target: str, request: str) -> Any:
        """A specialised `lang.Kernel`."""


@dataclass(frozen=True)
class OpVariant:
    form: OpForm
    choice: Hashable
    target: str
    request: str = ""

    def job(self) -> Job:
        kernel = self.form.kernel(self.choice, self.target, self.request)
        return Source.of(kernel), Options(self.target, self.request)


def variant_for(form: OpForm, sizes: Any, target: str, request: str = "") -> OpVariant:
    return OpVariant(form, form.choose(sizes, target, request), target, request)


@functools.lru_cache(maxsize=MOST_FORMS)
def _programs(
    form: OpForm, target: str, request: str, gpu: int | None
) -> tuple[Programs[Hashable], Sequence[Hashable]]:
    """With the variants to compile ahead, which the simulator does not do."""
    programs = Programs[Hashable](lambda choice: OpVariant(form, choice, target, request).job(), gpu)
    return programs, () if gpu is None else form.variants(target, request)


@functools.lru_cache(maxsize=MOST_SIZES)
def program_for(form: OpForm, sizes: Any, target: str, request: str = "", gpu: int | None = None) -> Program:
    """No variant stands in for another, so a call's bits never depend on what has been compiled so far."""
    programs, variants = _programs(form, target, request, gpu)
    return programs.best([form.choose(sizes, target, request)], variants)[0]


@dataclass(frozen=True)
class Placement:
    """The `target`, `schedule` and `device` of a call, and the device that holds its arrays."""

    target: str | None
    schedule: Any
    device: str | None
    home: int

    def run(self, form: OpForm, sizes: Hashable, arguments: Sequence[Any], out: Any = None) -> Any:
        target, request = resolve_target(self.target, self.home), schedule_text(self.schedule)
        if _is_asking.get():
            raise _Reached(OpLaunch(variant_for(form, sizes, target, request), arguments, out))
        program = program_for(form, sizes, target, request, gpu_for(target, self.home, self.device))
        try:
            result = program(*arguments, out=out, device=self.device)
        except LaunchError as error:
            name_arguments(error, (name for name, _, _ in form.arguments))
            raise
        if (runs := _runs.get()) is not None:
            runs.append(OpRun(program, arguments, out, result))
        return result


class OpLaunch(NamedTuple):
    variant: OpVariant
    arguments: Sequence[Any]
    out: Any


class OpRun(NamedTuple):
    program: Program
    arguments: Sequence[Any]
    out: Any
    result: Any


_runs: ContextVar[list[OpRun] | None] = ContextVar("runs", default=None)


@contextmanager
def recording() -> Iterator[list[OpRun]]:
    """The programs that ops run within this."""
    token = _runs.set(runs := list[OpRun]())
    try:
        yield runs
    finally:
        _runs.reset(token)


class _Reached(Exception):
    pass


_is_asking = ContextVar("is_asking", default=False)


def first_launch(call: Callable[[], object]) -> OpLaunch:
    """What a call of an op would run first, and on which arguments. Nothing is compiled or run."""
    token = _is_asking.set(True)
    try:
        call()
    except _Reached as reached:
        return OpLaunch(*reached.args[0])
    finally:
        _is_asking.reset(token)
    raise ValueError("this call runs no kernel")
