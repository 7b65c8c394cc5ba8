"""The wording that errors share."""

import difflib
import os
import traceback
from collections.abc import Iterable

from mlsysc.errors import CompileError

MAX_QUOTED = 80


def refusal(message: str, *notes: str | None, at: str | None = None) -> CompileError:
    """An error of the form `place: error: message`, with a line for each note."""
    lines = [f"{at}: error: {message}" if at else f"error: {message}"]
    return CompileError("\n".join(lines + [f"note: {note}" for note in notes if note]))


def quoted(name: str) -> str:
    """A name from the user, cut short and with its control characters escaped."""
    return repr(name if len(name) <= MAX_QUOTED else name[:MAX_QUOTED] + "...")


def nearest(name: str, known: Iterable[str]) -> str | None:
    """A question that suggests the most similar of the known names, if one is close."""
    matches = difflib.get_close_matches(name[:MAX_QUOTED], list(known), n=1)
    return f"did you mean {matches[0]}?" if matches else None


def counted(number: int, noun: str) -> str:
    """`1 launch`, `2 launches`."""
    plural = "es" if noun.endswith(("s", "ch")) else "s"
    return f"{number:,} {noun}{'' if number == 1 else plural}"


def wants_tracebacks() -> bool:
    """Whether the user asked to see Python's own report of an exception."""
    return os.environ.get("MLSYSC_TRACEBACK", "0") not in ("", "0")


def summary(failure: BaseException) -> str:
    """An unexpected exception in a line."""
    return f"{type(failure).__name__}: {failure}".removesuffix(": ")


def raised_at(failure: BaseException, within: str | None = None) -> list[str]:
    """Notes on where an exception arose: its innermost line, and its innermost line in one file."""
    frames = [f for f in traceback.extract_tb(failure.__traceback__) if not f.filename.startswith("<frozen")]
    own = [frame for frame in frames if frame.filename == within]
    places = (f"at {frame.filename}:{frame.lineno}: {frame.line}" for frame in own[-1:] + frames[-1:])
    return list(dict.fromkeys(places))
