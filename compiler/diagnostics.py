"""Turns MLIR's diagnostics into text of the form `file:line:col: error: ...`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from mlir import ir

from mlsysc.dialects import context
from mlsysc.errors import CompileError
from mlsysc.passes.kit.errors import place

UNNAMED = "-"
"""What MLIR calls a file that it parsed from memory."""
MLIRError: Any = ir.MLIRError  # type: ignore[attr-defined]  # The stubs lack it.
MAX_MESSAGE = 1000
_OP_DUMP = "see current operation"


def _lines(diagnostic: Any, file: str | None) -> Iterator[str]:
    at = place(diagnostic.location) or file
    if file and at and at.startswith(f"{UNNAMED}:"):
        at = file + at.removeprefix(UNNAMED).removesuffix(":0:0")
    try:
        message = diagnostic.message
    except UnicodeDecodeError as failure:
        message = failure.object.decode(errors="replace")
    if message.startswith(_OP_DUMP):
        return
    if len(message) > MAX_MESSAGE:
        message = message[:MAX_MESSAGE] + "..."
    yield f"{at + ': ' if at else ''}{diagnostic.severity.name.lower()}: {message}"
    for note in diagnostic.notes:
        yield from _lines(note, file)


def as_error(failure: Any, file: str | None = None) -> CompileError:
    """An `ir.MLIRError` as ours. `file` names the text that was being parsed."""
    lines = [line for diagnostic in failure.error_diagnostics for line in _lines(diagnostic, file)]
    return CompileError("\n".join(lines) or f"{file + ': ' if file else ''}error: {failure.message}")


def _print(text: str) -> None:
    print(text, file=sys.stderr)


@contextmanager
def session(report: Callable[[str], None] = _print) -> Iterator[None]:
    """Work in a new MLIR context. `report` gets the diagnostics that raise no exception."""

    def handle(diagnostic: ir.Diagnostic) -> bool:
        report("\n".join(_lines(diagnostic, None)))
        return True

    made: Any = context()
    with made, ir.Location.unknown(), made.attach_diagnostic_handler(handle):
        yield
