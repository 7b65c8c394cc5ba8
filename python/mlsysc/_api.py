"""`mlsysc.compile`, `mlsysc.estimate` and `mlsysc.tune`."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, get_args

from mlsysc.compiler import driver, kernels, ptxas
from mlsysc.compiler.messages import refusal
from mlsysc.compiler.options import Edit, EditKind, Options
from mlsysc.runtime import Program

if TYPE_CHECKING:
    from mlsysc.compiler.estimate import Estimate
    from mlsysc.compiler.tuner.search import Tuning

Names = str | Iterable[str] | None
Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | None


def listed(keyword: str, given: Any) -> tuple[str, ...]:
    """A keyword that takes one string or path, several, or `None`."""
    if given is None:
        return ()
    items = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    if not all(isinstance(item, str | os.PathLike) for item in items):
        raise refusal(f"{keyword} must be a string or several, not {given!r}")
    return tuple(map(os.fspath, items))


def schedule_text(schedule: str | Mapping[str, Any] | None) -> str:
    """A schedule as `KEY=VALUE,...`."""
    if isinstance(schedule, list | tuple):  # As if the flag were repeated.
        return ",".join(listed("schedule", schedule))
    if not isinstance(schedule, Mapping):
        return "" if schedule is None else str(schedule)
    return ",".join(
        f"{key}={'x'.join(map(str, value)) if isinstance(value, tuple | list) else value}"
        for key, value in schedule.items()
        if value is not None
    )


def edits_from(keywords: Mapping[str, Names]) -> tuple[Edit, ...]:
    """The changes to the pipeline that the keywords `insert_after` and its like ask for."""
    names = {kind: kind.replace("-", "_") for kind in get_args(EditKind)}
    return tuple(
        Edit(kind, text) for kind, name in names.items() for text in listed(name, keywords.get(name))
    )


def _check_names(**names: Any) -> None:
    for name, value in names.items():
        if not isinstance(value, str | None):
            raise refusal(f"{name} must be a string, not {value!r}")


def compile(
    source: Any,
    *,
    target: str | None = None,
    schedule: str | Mapping[str, Any] | None = None,
    rung: int | None = None,
    function: str | None = None,
    line_info: bool = False,
    cache: bool = True,
    tuned: bool = True,
    load: Paths = (),
    insert_after: Names = (),
    insert_before: Names = (),
    replace: Names = (),
    skip: Names = (),
) -> Program:
    """Compile a path, MLIR text or bytecode, an `ir.Module` or a function of `mlsysc.lang`.

    The keywords are the flags of the `mlsysc` command. `schedule` is text, such as `"stages=3"`, or a
    dictionary. Raises `CompileError`, and warns if ptxas spilled registers or undid an optimisation.
    """
    _check_names(target=target, function=function)
    source, function = kernels.named_by(source, function)
    edits = {"insert_after": insert_after, "insert_before": insert_before, "replace": replace, "skip": skip}
    options = Options(
        target,
        schedule_text(schedule),
        rung,
        function,
        line_info,
        cache,
        listed("load", load),
        edits_from(edits),
        tuned,
    )
    program = driver.build(kernels.source_of(source, options), options)
    for concern in ptxas.concerns(program.manifest.get("ptxas", {})):
        warnings.warn(concern, RuntimeWarning, stacklevel=2)
    return program


def estimate(
    program: Program, *arguments: Any, size: int | Sequence[int] | None = None, card: str = "h100"
) -> "Estimate":
    """Predict the time of one call on a Hopper card, with no card.

    An argument is a number, an array or just an array's shape. Without any, `size` gives the dynamic sizes.
    """
    from mlsysc.compiler import estimate as estimating
    from mlsysc.compiler.estimate.examples import example_arguments

    if not isinstance(program, Program) or (arguments and size is not None):
        raise refusal("estimate takes a compiled program, and either its arguments or a size")
    return estimating.estimate(program, arguments or example_arguments(program, size), card)


def tune(
    source: Any,
    *arguments: Any,
    vary: Mapping[str, Iterable[Any]] | None = None,
    size: int | Sequence[int] | None = None,
    seconds: float = 60.0,
    target: str | None = None,
    schedule: str | Mapping[str, Any] | None = None,
    function: str | None = None,
    save: bool = True,
    progress: bool | None = None,
) -> "Tuning":
    """Search the GPU for the fastest schedule, and record it for later compiles with the same keywords.

    Candidates run on copies of `arguments`, or on random inputs whose dynamic sizes are `size`. `vary`
    lists the values to try for constants of a kernel, or for schedule keys.
    """
    from mlsysc.compiler.tuner.sources import tune_source

    _check_names(target=target, function=function)
    source, function = kernels.named_by(source, function)
    options = Options(target, schedule_text(schedule), function=function)
    texts = kernels.spelled(source, vary or {})
    return tune_source(
        source, options, arguments, vary=texts, size=size, seconds=seconds, save=save, progress=progress
    )
