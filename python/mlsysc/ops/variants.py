"""From a checked call of an op to the program that serves it.

A *form* is all that an op's kernels are specialised on, such as types and a head dimension. The sizes that
stay open, such as a length, pick one of the form's few *variants*, each of which is a program.
"""

import functools
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol

from mlsysc._api import schedule_text
from mlsysc.compiler.driver import build
from mlsysc.compiler.options import Options
from mlsysc.compiler.parallel import Job, build_all
from mlsysc.compiler.source import Source
from mlsysc.ops.places import gpu_for, resolve_target
from mlsysc.runtime import Program

MOST_PROGRAMS = 1024


class OpForm(Hashable, Protocol):
    def variants(self, target: str, request: str) -> Sequence[Hashable]:
        """All that `choose` can give."""

    def choose(self, sizes: Any, target: str, request: str) -> Hashable:
        """The variant for some sizes."""

    def kernel(self, variant: Any, target: str, request: str) -> Any:
        """A specialised `lang.Kernel`."""


@dataclass(frozen=True)
class Variant:
    form: OpForm
    choice: Hashable
    target: str
    request: str = ""

    def job(self) -> Job:
        kernel = self.form.kernel(self.choice, self.target, self.request)
        return Source.of(kernel), Options(self.target, self.request)


def variant_for(form: OpForm, sizes: Any, target: str, request: str = "") -> Variant:
    return Variant(form, form.choose(sizes, target, request), target, request)


@functools.lru_cache(maxsize=MOST_PROGRAMS)
def program_of(variant: Variant) -> Program:
    return build(*variant.job())


@functools.lru_cache(maxsize=MOST_PROGRAMS)
def _on_gpu(form: OpForm, target: str, request: str, gpu: int) -> dict[Hashable, Program]:
    """The first call readies every variant, since even loading a module may synchronise."""
    choices = form.variants(target, request)
    built = build_all([Variant(form, choice, target, request).job() for choice in choices])
    programs = {
        choice: each for choice, each in zip(choices, built, strict=True) if isinstance(each, Program)
    }
    for program in programs.values():
        program.preload(gpu)
    return programs


@functools.lru_cache(maxsize=4 * MOST_PROGRAMS)
def _program_for(form: OpForm, sizes: Hashable, target: str, request: str, gpu: int | None) -> Program:
    variant = variant_for(form, sizes, target, request)
    ready = None if gpu is None else _on_gpu(form, target, request, gpu).get(variant.choice)
    return ready or program_of(variant)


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
            raise _Reached(variant_for(form, sizes, target, request), arguments)
        program = _program_for(form, sizes, target, request, gpu_for(target, self.home, self.device))
        return program(*arguments, out=out, device=self.device)


class _Reached(Exception):
    pass


_is_asking = ContextVar("is_asking", default=False)


def first_launch(call: Callable[[], object]) -> tuple[Variant, Sequence[Any]]:
    """What a call of an op would run first, and on which arguments. Nothing is compiled or run."""
    token = _is_asking.set(True)
    try:
        call()
    except _Reached as reached:
        return reached.args
    finally:
        _is_asking.reset(token)
    raise ValueError("this call runs no kernel")
