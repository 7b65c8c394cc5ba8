"""Runs the user's Python files: plugins, and files of kernels."""

import hashlib
import linecache
import sys
import types
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mlsysc.compiler.activity import doing
from mlsysc.compiler.messages import raised_at, refusal, summary
from mlsysc.errors import Error


def split_name(text: str) -> tuple[str, str | None]:
    """The file and the kernel in `kernels.py:name`."""
    file, _, name = text.rpartition(":")
    return (file, name or None) if file.endswith(".py") else (text, None)


def read(name: str, kind: str) -> bytes:
    try:
        if Path(name).exists() and not Path(name).is_file():
            raise refusal(f"cannot load this {kind}: it is not a file", at=name)
        return Path(name).read_bytes()
    except OSError as failure:
        raise refusal(f"cannot load this {kind}: {failure.strerror}", at=name) from None


def run(name: str, code: bytes, what: str) -> types.ModuleType:
    """Run a file's code as a module that is not `__main__`. It may import the files beside it."""
    path = Path(name).resolve()
    # Not through importlib, whose bytecode cache misses an edit that keeps the size within one second.
    module = types.ModuleType(f"mlsysc_file_{hashlib.sha256(bytes(path)).hexdigest()[:8]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    linecache.cache.pop(str(path), None)
    with importing(what, str(path)):
        exec(compile(code, path, "exec", dont_inherit=True), vars(module))
    return module


@contextmanager
def importing(what: str, file: str | None, remedy: str | None = None) -> Iterator[None]:
    """Report a failure of the user's code with its place."""
    try:
        with doing(f"loading {what}"):
            yield
    except SyntaxError as failure:
        at = f"{failure.filename}:{failure.lineno}:{failure.offset}" if failure.lineno else file
        raise refusal(f"{what} failed to import: {failure.msg}", remedy, at=at) from failure
    except (Exception, SystemExit) as failure:
        reason = str(failure).removeprefix("error: ") if isinstance(failure, Error) else summary(failure)
        raise refusal(
            f"{what} failed to import: {reason}", *raised_at(failure, file)[:1], remedy
        ) from failure
