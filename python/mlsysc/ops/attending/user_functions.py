"""A user's `score` or `mask`, and the arrays that it reads, which become arguments of the kernel."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mlsysc.errors import CompileError
from mlsysc.lang import snapshots
from mlsysc.lang.snapshots import Snapshot
from mlsysc.ops.checks import mistake
from mlsysc.ops.variants import MOST_FORMS, Argument
from mlsysc.runtime.arguments import library_of
from mlsysc.runtime.arrays.view import Unusable


@dataclass(frozen=True)
class UserFunction:
    """All that a kernel depends on. The arrays are named `score.0`, `score.1` and so on."""

    snapshot: Snapshot
    arrays: tuple[Argument, ...]
    uses: frozenset[str]
    """Those of batch, head, query and key that it depends on."""


@dataclass(frozen=True)
class Captured:
    """A function as it was at one call. The ops take this in its place."""

    function: UserFunction
    arrays: Sequence[Any]


def capture(name: str, function: Any, home: int) -> Captured:
    """Arrays on the device `home` are read by the kernel, unless the function needs their values to trace."""
    if isinstance(function, Captured):
        return function
    if not callable(function):
        advice = "pass an array as bias=" if hasattr(function, "shape") else "it is traced with mlsysc.lang"
        raise mistake(f"{name} must be a function, not {type(function).__name__}", advice)
    elsewhere = []

    def is_slot(array: Any) -> bool:
        try:
            is_here = library_of(array).view(array).device == home
        except Unusable:
            is_here = False
        elsewhere.append(not is_here)
        return is_here

    snapshot, arrays = snapshots.take(function, is_slot)
    views = (library_of(array).view(array) for array in arrays)
    types = tuple((f"{name}.{n}", view.dtype.name, (None,) * len(view.shape)) for n, view in enumerate(views))
    if isinstance(found := probed(name, snapshot, types), UserFunction):
        return Captured(found, arrays)
    if arrays and isinstance(
        fixed := probed(name, snapshots.take(function, lambda _: False)[0], ()), UserFunction
    ):
        return Captured(fixed, ())
    note = "\nnote: an array that is read by position must be on the device of q" * any(elsewhere)
    raise CompileError(f"{found}{note}")


@functools.lru_cache(maxsize=MOST_FORMS)
def probed(name: str, snapshot: Snapshot, arrays: tuple[Argument, ...]) -> UserFunction | str:
    """The function once it has been traced alone, or why it cannot be."""
    from mlsysc.ops.attending.tracing import positions_used

    try:
        return UserFunction(snapshot, arrays, positions_used(name, snapshot, arrays))
    except CompileError as error:
        return str(error)
