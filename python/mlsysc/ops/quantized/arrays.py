"""The few operations that packing needs, on arrays of NumPy, PyTorch or CuPy, wherever they are."""

import sys
from typing import Any

from mlsysc.ops.checks import mistake
from mlsysc.runtime.arguments import library_of
from mlsysc.runtime.arrays.libraries import native_library
from mlsysc.runtime.dtypes import DTYPES

WORD_BITS = 32
FLOATS = ("float16", "bfloat16", "float32")


def type_name(array: Any) -> str:
    return str(array.dtype).removeprefix("torch.")


def checked(name: str, array: Any, types: tuple[str, ...], *ranks: int) -> Any:
    """A tensor of a checkpoint, apart from autograd."""
    if native_library(array) is None:
        raise mistake(f"{name} should be a NumPy, PyTorch or CuPy array, not {type(array).__name__}")
    if type_name(array) not in types:
        raise mistake(f"{name} has elements of type {type_name(array)}", f"it must be {' or '.join(types)}")
    if array.ndim not in ranks or 0 in array.shape:
        wanted = " or ".join(map(str, ranks))
        raise mistake(f"{name} has shape {tuple(array.shape)}", f"it needs {wanted} axes, none of them empty")
    return array.detach() if hasattr(array, "detach") else array


def same_home(**arrays: Any) -> None:
    (first, home), *others = ((name, library_of(each)) for name, each in arrays.items() if each is not None)
    for name, library in others:
        if library is not home:
            raise mistake(f"{first} and {name} must be arrays of one library, on one device")


def module_of(array: Any) -> Any:
    return sys.modules[type(array).__module__.partition(".")[0]]


def converted(array: Any, dtype: str, shape: tuple[int, ...] | None = None, like: Any = None) -> Any:
    """A dense copy in another type, padded with zeros to `shape`, beside `like`."""
    copy = library_of(array if like is None else like).empty(tuple(shape or array.shape), DTYPES[dtype])
    if shape:
        copy[...] = 0
    copy[tuple(map(slice, array.shape))] = array if like is None else module_of(copy).asarray(array)
    return copy


def unpacked(words: Any, bits: int, width: int = WORD_BITS) -> Any:
    """The unsigned fields of each word of `width` bits, lowest first, along the last axis."""
    fields = library_of(words).empty((*words.shape, width // bits), DTYPES["i16"])
    words = converted(words, "i32")
    for place in range(width // bits):
        fields[..., place] = (words >> place * bits) & (2**bits - 1)
    return fields.reshape(*words.shape[:-1], -1)


def as_tensor(array: Any) -> Any:
    """As a PyTorch tensor, which PyTorch itself cannot make of NumPy's bf16."""
    import torch

    if module_of(array) is not torch and type_name(array) == "bfloat16":
        return torch.as_tensor(array.view("int16")).view(torch.bfloat16)
    return torch.as_tensor(array)
