"""One description for every library's arrays, and what the runtime asks of a library."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mlsysc.runtime.dtypes import DType
from mlsysc.runtime.manifest import ALIGNMENT
from mlsysc.runtime.plan import Layout

HOST = -1
"""The device number of host memory. GPUs have their CUDA ordinals."""

Allocator: TypeAlias = Callable[[], tuple[Any, int]]
"""Makes a dense array, and gives it with its address."""

Probe: TypeAlias = Callable[[Any], tuple[Hashable, Any]]
"""Splits an operand, cheaply, into all that a plan depends on and its address (a scalar's number)."""

Recogniser: TypeAlias = Callable[[list[Any]], list[Any] | None]
"""Gives the addresses of arrays that surely probe like certain earlier ones, in less time than probing."""

Announcer: TypeAlias = Callable[[list[Any], bool], bool]
"""Tells a library of a warm call, given its operands and whether autograd should see it. False forbids it."""


class Unusable(Exception):
    """An array that kernels cannot take. The text continues a sentence that starts with its name."""


class UnknownDType(Unusable):
    """The elements have a type, named by the text, that no manifest has."""


def known(dtype: DType | None, name: object) -> DType:
    if dtype is None:
        raise UnknownDType(str(name))
    return dtype


@dataclass(frozen=True, slots=True)
class View:
    array: Any
    """The library's own object, which keeps the memory alive."""
    dtype: DType
    shape: tuple[int, ...]
    byte_strides: tuple[int, ...]
    address: int
    device: int
    writable: bool = True

    @property
    def is_empty(self) -> bool:
        return 0 in self.shape

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.size

    def layout(self) -> Layout | None:
        """None if the strides or the address are ones that no manifest can express."""
        return _layout(self.shape, self.byte_strides, self.dtype.size, self.address % ALIGNMENT)

    def is_dense(self) -> bool:
        layout = self.layout()
        return layout is not None and layout.strides == Layout.dense(self.shape).strides

    def span(self) -> range:
        """The addresses from the lowest element to the end of the highest."""
        start, stop = _reach(self.shape, self.byte_strides, self.dtype.size)
        return range(self.address + start, self.address + stop)

    def part(self, offset: int, shape: tuple[int, ...], dtype: DType) -> "View":
        """A dense array that starts `offset` bytes into this one."""
        strides = tuple(stride * dtype.size for stride in Layout.dense(shape).strides)
        return View(self.array, dtype, shape, strides, self.address + offset, self.device)

    def numpy(self) -> NDArray[Any]:
        return self.words().view(self.dtype.numpy)

    def words(self) -> NDArray[Any]:
        """Unsigned integers at the same address. They may be touched only if that is on the host."""
        if self.is_empty:
            return np.empty(self.shape, f"u{self.dtype.size}")
        interface = {
            "version": 3,
            "typestr": f"u{self.dtype.size}",
            "shape": self.shape,
            "strides": self.byte_strides,
            "data": (self.address, not self.writable),
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface, owner=self.array))


@lru_cache(maxsize=256)
def _layout(
    shape: tuple[int, ...], byte_strides: tuple[int, ...], size: int, misalignment: int
) -> Layout | None:
    dense = Layout.dense(shape)
    if 0 in shape:
        return dense
    # Libraries put anything at all in the stride of an axis that is never stepped along.
    strides = [
        stride if extent > 1 else usual * size
        for extent, stride, usual in zip(shape, byte_strides, dense.strides, strict=True)
    ]
    if misalignment % size or any(stride < 0 or stride % size for stride in strides):
        return None
    return Layout(shape, tuple(stride // size for stride in strides), misalignment)


@lru_cache(maxsize=256)
def _reach(shape: tuple[int, ...], byte_strides: tuple[int, ...], size: int) -> tuple[int, int]:
    if 0 in shape:
        return 0, 0
    steps = [(extent - 1) * stride for extent, stride in zip(shape, byte_strides, strict=True)]
    return sum(step for step in steps if step < 0), sum(step for step in steps if step > 0) + size


class Library(ABC):
    """An array library on one device: the source of a call's stream, results and workspace."""

    device: int
    is_asynchronous = False
    """Whether the library orders its memory by `stream`, so that a call need not wait for its kernels."""

    @abstractmethod
    def view(self, array: Any) -> View: ...

    @abstractmethod
    def empty(self, shape: tuple[int, ...], dtype: DType) -> Any: ...

    def copy(self, target: View, source: View) -> None:
        target.words()[...] = source.words()

    def stream(self) -> int:
        return 0

    def present(self, array: Any) -> Any:
        """Turn what `empty` made into what the caller gets."""
        return array


class StreamedLibrary(Library):
    """A library with current streams and a stream-ordered allocator. Only these get warm calls."""

    probe: Probe

    @abstractmethod
    def adopt(self, array: Any) -> Any:
        """Another library's array as this one's, without a copy, ready on the current stream."""

    @abstractmethod
    def allocator(self, shape: tuple[int, ...], dtype: DType) -> Allocator: ...

    def recogniser(self, arrays: list[Any]) -> Recogniser | None:
        return None

    def announcer(self, arrays: list[Any], written: Sequence[int]) -> Announcer | None:
        """For warm calls on operands that probe like these, of which they write some."""
        return None

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Any:
        return self.allocator(shape, dtype)()[0]
