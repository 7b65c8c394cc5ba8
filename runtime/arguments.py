"""Check one call's arguments and `out=` against a manifest."""

import math
import operator
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from mlsysc.errors import LaunchError
from mlsysc.runtime.arrays.dlpack import DLPack, Exported
from mlsysc.runtime.arrays.interface import CudaInterface
from mlsysc.runtime.arrays.libraries import NUMPY, native_library
from mlsysc.runtime.arrays.view import HOST, Library, StreamedLibrary, UnknownDType, Unusable, View
from mlsysc.runtime.expressions import Expr, subexpressions
from mlsysc.runtime.manifest import MAX_EXTENT, Manifest, Value
from mlsysc.runtime.overlap import check_overlaps
from mlsysc.runtime.plan import Facts, Layout

Operand: TypeAlias = View | int | float

# Array libraries fail in ways of their own on sizes near 2^63, which no machine could hold anyway.
_ADDRESS_SPACE = 2**57


@dataclass(frozen=True)
class Binding:
    library: Library
    """The library that provides the stream and the results."""
    is_native: bool
    """Whether every array is that library's own."""
    given: dict[int, Operand]
    """By value: the arguments, and the results that `out=` gives a place."""
    echoes: list[tuple[View, int]]
    """Entries of `out=` that get a copy of a value: of a returned argument, or of a repeated result."""
    outs: tuple[Any, ...]
    sizes: Facts
    arrays: list[tuple[str, Any, bool]]
    """The caller's own objects, each with its name and with whether the call writes it."""


def bind(manifest: Manifest, args: Sequence[Any], out: Any) -> Binding:
    if len(args) != len(manifest.arguments):
        wanted = ", ".join(f"{value.name}: {type_text(value)}" for value in manifest.arguments)
        raise LaunchError(
            f"{manifest.name} takes {len(manifest.arguments)} arguments ({wanted}), not {len(args)}"
        )
    outs = outs_of(manifest, out)
    arrays = [(v.name, v, x) for v, x in zip(manifest.arguments, args, strict=True) if v.kind == "argument"]
    arrays += [
        ("out" if len(outs) == 1 else f"out[{position}]", manifest.values[index], array)
        for position, (index, array) in enumerate(zip(manifest.results, outs, strict=True))
        if array is not None
    ]
    library, is_native, views = _view_all(arrays)

    remaining = iter(views)
    given: dict[int, Operand] = {}
    for value, argument in zip(manifest.arguments, args, strict=True):
        given[value.index] = _number(value, argument) if value.kind == "scalar" else next(remaining)
    sizes = _check_sizes(manifest, given)

    uses = [(v.name, v, x) for v in manifest.arguments if isinstance(x := given[v.index], View)]
    echoes = []
    for (name, value, _), view in zip(arrays[len(uses) :], remaining, strict=True):
        if view.shape != (shape := sizes.each(value.shape)):
            raise LaunchError(f"{name} has shape {view.shape}, but the result has shape {shape}")
        if value.index in given:
            echoes.append((view, value.index))
        else:
            given[value.index] = view
        uses.append((name, value, view))
    first_out = len(uses) - sum(array is not None for array in outs)
    check_overlaps(uses, first_out)
    own = [(name, array, value.written or at >= first_out) for at, (name, value, array) in enumerate(arrays)]
    return Binding(library, is_native, given, echoes, outs, sizes, own)


def type_text(value: Value) -> str:
    return (
        "".join(f"{extent}x" if isinstance(extent, int) else "?x" for extent in value.shape)
        + value.dtype.name
    )


def outs_of(manifest: Manifest, out: Any) -> tuple[Any, ...]:
    if out is None:
        return (None,) * len(manifest.results)
    outs = tuple(out) if isinstance(out, tuple | list) else (out,)
    if len(outs) != len(manifest.results):
        raise LaunchError(f"{manifest.name} has {len(manifest.results)} results, but out has {len(outs)}")
    return outs


@contextmanager
def _naming(name: str, value: Value) -> Iterator[None]:
    try:
        yield
    except UnknownDType as error:
        raise _wrong_dtype(name, value, str(error)) from None
    except Unusable as error:
        raise LaunchError(f"{name} {error}") from None


def _wrong_dtype(name: str, value: Value, found: str) -> LaunchError:
    home = "numpy" if value.dtype.is_in_numpy else "ml_dtypes"
    return LaunchError(
        f"{name} should have elements of type {value.dtype}, not {found}.\n"
        f"note: convert it to {home}.{value.dtype.torch} or torch.{value.dtype.torch}"
    )


def library_of(array: Any) -> Library:
    if library := native_library(array):
        return library
    if hasattr(array, "__dlpack__") and hasattr(array, "__dlpack_device__"):
        return DLPack.of(array)
    if hasattr(array, "__cuda_array_interface__"):
        return CudaInterface.of(array)
    raise Unusable(f"should be a NumPy, PyTorch, CuPy or DLPack array, not {type(array).__name__}")


def _view_all(arrays: Sequence[tuple[str, Value, Any]]) -> tuple[Library, bool, list[View]]:
    libraries = []
    for name, value, array in arrays:
        with _naming(name, value):
            libraries.append(library_of(array))
        if libraries[-1].device != libraries[0].device:
            first, last = (_place(libraries[i].device) for i in (0, -1))
            raise LaunchError(
                f"{arrays[0][0]} is on {first} but {name} is on {last}.\nnote: move one of them"
            )
    lead = next((x for x in libraries if x.is_asynchronous), libraries[0] if libraries else NUMPY)
    views = []
    for (name, value, array), library in zip(arrays, libraries, strict=True):
        with _naming(name, value):
            if library is not lead and lead.is_asynchronous and isinstance(lead, StreamedLibrary):
                shared = Exported(library.view(array)) if isinstance(library, CudaInterface) else array
                views.append(lead.view(_adopt(lead, shared)))
            else:
                views.append(library.view(array))
        if views[-1].dtype is not value.dtype:
            raise _wrong_dtype(name, value, views[-1].dtype.name)
    return lead, all(type(library) is type(lead) for library in libraries), views


def _adopt(library: StreamedLibrary, array: Any) -> Any:
    try:
        return library.adopt(array)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise Unusable(f"cannot be shared with the library of the other arrays: {error}") from None


def _place(device: int) -> str:
    return "the host" if device == HOST else f"GPU {device}"


def _number(value: Value, argument: Any) -> int | float:
    if isinstance(argument, np.generic):
        argument = argument.item()
    if not isinstance(argument, int if value.dtype.is_integer else int | float):
        kind = "an integer" if value.dtype.is_integer else "a number"
        raise LaunchError(f"{value.name} should be {kind} ({value.dtype}), not {type(argument).__name__}")
    if value.dtype.name == "i1":
        return int(bool(argument))
    try:
        if value.dtype.is_integer:
            return operator.index(value.dtype.numpy.type(argument))
        return float(argument)
    except OverflowError:
        raise LaunchError(f"{value.name} does not fit its type, {value.dtype}") from None


def _check_sizes(manifest: Manifest, given: dict[int, Operand]) -> Facts:
    for value in manifest.arguments:
        if isinstance(view := given[value.index], View):
            extents = zip(value.shape, view.shape, strict=False)
            if len(view.shape) != len(value.shape) or any(isinstance(a, int) and a != b for a, b in extents):
                raise LaunchError(f"{value.name} has shape {view.shape}, but its type is {type_text(value)}")
            check_extents(value, view.shape)
    sizes = Facts([Layout.dense(x.shape) if isinstance(x, View) else x for x in given.values()])
    for requirement in manifest.requires:
        if not sizes(requirement.condition):
            raise LaunchError(_fill(requirement.message, sizes.each(requirement.values)))
    return sizes


def _fill(message: str, numbers: tuple[int, ...]) -> str:
    """Not `str.format`, which would let a manifest reach attributes."""
    texts = {f"{{{position}}}": str(number) for position, number in enumerate(numbers)}
    return re.sub(r"\{[0-9]+\}", lambda field: texts.get(field[0], field[0]), message)


def check_extents(value: Value, shape: tuple[int, ...]) -> None:
    # Kernels reach workspace by formulas of their own, so its extents are only sizes.
    if min(shape, default=0) < 0 or (max(shape, default=0) > MAX_EXTENT and value.kind != "workspace"):
        raise LaunchError(
            f"{value.name} has shape {shape}, but each extent must be from 0 to {MAX_EXTENT}.\n"
            "note: split the array, or give it another axis"
        )
    if not value.is_argument and math.prod(shape) * value.dtype.size > _ADDRESS_SPACE:
        raise LaunchError(f"there is not enough memory for {value.name}, whose shape is {shape}")


def example_shapes(manifest: Manifest, size: int | Sequence[int]) -> list[tuple[int, ...] | None]:
    """Shapes that the program accepts, None for a scalar. `size` gives its free extents.

    They are in the order in which the results have them, and then the arguments: M, N, K for a matmul.
    """
    same: dict[Expr, Expr] = {}

    def root(expr: Expr) -> Expr:
        while expr in same:
            expr = same[expr]
        return expr

    def static(expr: Expr) -> Expr:
        return (
            manifest.values[expr[1]].shape[expr[2]] if isinstance(expr, tuple) and expr[0] == "dim" else expr
        )

    for requirement in manifest.requires:
        for word, *sides in subexpressions(requirement.condition):
            if word == "eq" and all(isinstance(side, int) or side[0] == "dim" for side in sides):
                kept, merged = sorted(
                    (root(static(side)) for side in sides), key=lambda x: isinstance(x, tuple)
                )
                if kept != merged and isinstance(merged, tuple):
                    same[merged] = kept
    roots = [[root(extent) for extent in value.shape] for value in manifest.arguments]
    of_results = [root(static(x)) for index in manifest.results for x in manifest.values[index].shape]
    extents = [*of_results, *(extent for shape in roots for extent in shape)]
    free = list(dict.fromkeys(x for x in extents if isinstance(x, tuple) and x[0] == "dim"))
    numbers = [size] if isinstance(size, int) else list(size)
    if len(numbers) != 1 and len(numbers) != len(free):
        names = ", ".join(f"axis {axis} of {manifest.values[index].name}" for _, index, axis in free)
        raise LaunchError(
            f"{manifest.name} has {len(free)} free sizes ({names or 'none'}), not {len(numbers)}"
        )
    chosen: dict[Expr, int] = dict(zip(free, numbers * len(free), strict=False))
    return [
        tuple(x if isinstance(x, int) else chosen[x] for x in shape) if value.kind == "argument" else None
        for value, shape in zip(manifest.arguments, roots, strict=True)
    ]
