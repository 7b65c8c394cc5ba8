"""Turns what a kernel's Python raises into a message with its line and, if one is known, a remedy."""

import inspect
import linecache
import re
import sys
from types import TracebackType

from mlsysc.compiler.messages import nearest
from mlsysc.errors import CompileError
from mlsysc.lang.tracing import Mistake, is_users, position

_PACKAGE = "mlsysc.lang"
_DOCS = "docs/lang.md has the names, and docs/triton.md maps Triton's"


def located(error: Exception, place: tuple[str, int, int]) -> CompileError:
    """`error` as a message about the innermost line of the kernel that it passed through."""
    if isinstance(error, CompileError) and not isinstance(error, Mistake):
        return error
    step: TracebackType | None = error.__traceback__
    while step is not None:
        if is_users(step.tb_frame):
            place = position(step.tb_frame.f_code, step.tb_lasti)
        step = step.tb_next
    mistake = (
        error if isinstance(error, Mistake) else Mistake(f"{type(error).__name__}: {error}", _advice(error))
    )
    headline, *notes = mistake.text.split("\n")
    source = linecache.getline(*place[:2]).strip()
    quoted = [f"    {source}"] if source else []
    return CompileError("\n".join([f"{':'.join(map(str, place))}: error: {headline}", *quoted, *notes]))


def _advice(error: Exception) -> str | None:
    """For Python's own complaints about the language's names and functions."""
    if isinstance(error, AttributeError):
        owner = error.obj if inspect.ismodule(error.obj) else inspect.getmodule(type(error.obj))
        if not getattr(owner, "__name__", "").startswith(_PACKAGE):
            return None

        def is_public(name: str) -> bool:
            return name[0] != "_" and not inspect.ismodule(inspect.getattr_static(error.obj, name, None))

        guess = nearest(error.name or "", filter(is_public, dir(error.obj)))
        return f"{guess} {_DOCS}" if guess else _DOCS
    if not isinstance(error, TypeError):
        return None
    if "'Value' does not support ufuncs" in str(error):
        return "NumPy's functions do not take values; lang has its own"
    if called := re.match(r"(?:(Value|Array)\.)?(\w+)\(\) (got|missing|takes)", str(error)):
        package = sys.modules[_PACKAGE]
        function = getattr(getattr(package, called[1]) if called[1] else package, called[2], None)
        if inspect.isfunction(function):
            names = [name for name in inspect.signature(function).parameters if name != "self"]
            return f"lang's {called[2]} takes {', '.join(names)}; {_DOCS}"
    return None
