"""What the compiler is doing, kept where a parent process can read it after a crash in native code."""

import mmap
from collections.abc import Iterator
from contextlib import contextmanager

_SIZE = 4096
_note = mmap.mmap(-1, _SIZE)  # Anonymous and shared, so it survives the death of a forked child.


def current() -> str:
    """What was last being done, by this process or a child of it; empty if nothing."""
    return _note[:].rstrip(b"\0").decode(errors="replace")


def _record(text: str) -> None:
    _note[:] = text.encode(errors="replace")[:_SIZE].ljust(_SIZE, b"\0")


@contextmanager
def doing(what: str) -> Iterator[None]:
    """Name a piece of work, in words that follow "while"."""
    outer = current()
    _record(what)
    try:
        yield
    finally:
        _record(outer)
