"""Notices when something that a kernel's Python can read has changed, so that its trace may be out of date.

A check repeats the reads of a walk and compares identities, which takes a small part of a launch's time. It
may report a change that does not matter, which costs a trace and no compilation.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from mlsysc.lang.reading import Part, Walk


def _has(container: Iterable[Any], items: list[Any]) -> bool:
    now = list(container)
    return len(now) == len(items) and all(map(operator.is_, now, items))


def _applied(reader: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    return reader(*args)


class Watch(Walk):
    is_whole = True

    def __init__(self, *roots: Any) -> None:
        self.describe(roots)

    def holds(self) -> bool:
        """Whether all is as it was. With something `unseen`, that is never known."""
        for reader, first, second, value in self._checks:
            if reader(first, second) is not value:
                return False
        return not self.unseen

    def begin(self) -> None:
        super().begin()
        self._checks: list[tuple[Callable[[Any, Any], Any], Any, Any, Any]] = []
        """Each calls a reader with two arguments, as most take, which is quicker than through a partial."""

    def read(self, reader: Callable[..., Any], *args: Any) -> Any:
        """Hold only as long as `reader(*args)` gives the very object that it gives now."""
        value = reader(*args)
        if len(args) == 2:
            self._checks.append((reader, *args, value))
        elif len(args) == 1:
            self._checks.append((operator.call, reader, *args, value))
        else:
            self._checks.append((_applied, reader, args, value))
        return value

    def items(self, container: Iterable[Any]) -> list[Any]:
        self.read(_has, container, items := list(container))
        return items

    def array(self, array: Any) -> Part:
        if isinstance(array, np.ndarray) and not array.dtype.hasobject:
            before = array.shape, array.tobytes()
            self.read(lambda: (array.shape, array.tobytes()) == before)
        elif hasattr(array, "is_inference") and not array.is_inference():  # PyTorch counts its changes.
            version = array._version
            self.read(lambda: array._version == version)
        else:
            return self.hidden(array, f"an object of type {type(array).__name__}")
        return ()
