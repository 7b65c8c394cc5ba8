"""Checks of arguments that all the ops share."""

import re
from collections.abc import Iterable
from typing import Any

from mlsysc.errors import LaunchError
from mlsysc.runtime.arguments import library_of
from mlsysc.runtime.arrays.view import UnknownDType, Unusable, View
from mlsysc.runtime.dtypes import DTYPES

HALVES = ("f16", "bf16")
FP8 = ("f8E4M3FN", "f8E5M2")
WIDE_FLOATS = (*HALVES, "f32")
FLOAT_TYPES = (*WIDE_FLOATS, *FP8)
ACTIVATIONS = ("relu", "gelu", "gelu_tanh", "silu")


def mistake(message: str, note: str = "") -> LaunchError:
    return LaunchError(message + (f".\nnote: {note}" if note else ""))


def name_arguments(error: LaunchError, names: Iterable[str]) -> None:
    """A program numbers its arguments, but the caller of an op knows them by name."""
    known = {f"arg{position}": name for position, name in enumerate(names) if name}
    error.args = (re.sub(r"\barg\d+\b", lambda found: known.get(found[0], found[0]), str(error)),)


def view_of(name: str, array: Any, types: tuple[str, ...]) -> View:
    """Describe an array whose elements must have one of some types."""
    try:
        view = library_of(array).view(array)
        found = view.dtype.name
    except UnknownDType as error:
        found = str(error)
    except Unusable as error:
        raise mistake(f"{name} {error}") from None
    if found not in types:
        raise mistake(f"{name} has elements of type {found}, which is not supported", _offer(types))
    return view


def _offer(types: tuple[str, ...]) -> str:
    return f"it may be {', '.join(DTYPES[name].torch for name in types)}"


def shaped(name: str, array: Any, types: tuple[str, ...], shape: tuple[int, ...]) -> View:
    """Describe an array whose shape is known."""
    view = view_of(name, array, types)
    if view.shape != shape:
        raise mistake(f"{name} has shape {view.shape}, but it should have {shape}")
    return view


def with_axes(name: str, array: Any, types: tuple[str, ...], axes: tuple[str, ...]) -> View:
    """Describe an array of which only the meaning of each axis is known."""
    view = view_of(name, array, types)
    if len(view.shape) != len(axes):
        raise mistake(f"{name} has the shape {list(view.shape)}", f"it must be [{', '.join(axes)}]")
    return view


def result_type(dtype: Any, out: Any, factor: str, is_exact: bool) -> str:
    allowed = (*FLOAT_TYPES, "i32") if is_exact else FLOAT_TYPES
    if dtype is None and out is not None:
        return view_of("out", out, allowed).dtype.name
    if dtype is None:
        return "i32" if is_exact else "bf16" if DTYPES[factor].size == 1 else factor
    name = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
    found = next((each for each in allowed if name in (each, DTYPES[each].torch)), None)
    if found is None:
        raise mistake(f"this product cannot have a result of type {name}", _offer(allowed))
    return found


def check_activation(activation: Any) -> None:
    if activation is not None and activation not in ACTIVATIONS:
        raise mistake(f"there is no activation {activation!r}", f"they are {', '.join(ACTIVATIONS)}")


def empty_result(like: Any, shape: tuple[int, ...], dtype: str) -> Any:
    """A new array of the library of `like`, on its device."""
    library = library_of(like)
    return library.present(library.empty(shape, DTYPES[dtype]))
