"""Kernels of `mlsysc.lang` as sources: from Python files, with constants from flags and tuning records."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from mlsysc.compiler import scripts
from mlsysc.compiler.messages import nearest, quoted, refusal
from mlsysc.compiler.options import Options
from mlsysc.compiler.source import Source
from mlsysc.compiler.tuner import records
from mlsysc.errors import CompileError

if TYPE_CHECKING:
    from mlsysc.lang import Kernel


def is_kernel(source: Any) -> TypeGuard[Kernel]:
    return any(kind.__module__ == "mlsysc.lang.kernels" for kind in type(source).__mro__)


def read(file: str, name: str | None) -> Kernel:
    """Run a Python file, and give the kernel of this name in it, or its only one."""
    from mlsysc.compiler.plugins import load_file  # It imports MLIR, which a hit in the cache is spared.

    module = load_file(file, "kernel file")
    found = {key: value for key, value in vars(module).items() if is_kernel(value)}
    own = {key: each for key, each in found.items() if each.function.__globals__ is vars(module)} or found
    if name in found:
        return found[name]
    if not found:
        note = "decorate a function with @lang.kernel; --load takes a plugin"
        raise refusal("this is Python, not MLIR, and it has no kernel", note, at=file)
    if name is None and len(set(own.values())) == 1:
        return next(iter(own.values()))
    listed = f"the kernels are {', '.join(own)}"
    if name is None:
        raise refusal(
            f"there are {len(own)} kernels", listed, f"pick one as in {file}:{next(iter(own))}", at=file
        )
    raise refusal(f"there is no kernel {quoted(name)}", nearest(name, found), listed, at=file)


def named_by(source: Any, function: str | None) -> tuple[Any, str | None]:
    """The kernel that a path such as `kernels.py:name` names, and no function. Other sources stay."""
    if isinstance(source, os.PathLike | str) and "\n" not in (text := str(os.fspath(source))):
        file, name = scripts.split_name(text)
        if Path(file).suffix == ".py":
            return read(file, name or function), None
    return source, function


def with_constants(kernel: Kernel, texts: Mapping[str, str]) -> Kernel:
    return kernel.specialize(**{name: kernel.constant_from(name, text) for name, text in texts.items()})


def spelled(source: Any, vary: Mapping[str, Iterable[Any]]) -> dict[str, list[str]]:
    """The values of constants and schedule keys as text, which is what a tuning record can hold."""

    def spell(name: str, value: Any) -> str:
        if not is_kernel(source) or name not in source.defaults:
            return "x".join(map(str, value)) if isinstance(value, tuple | list) else str(value)
        value = value.item() if isinstance(value, np.generic) else value
        text = str(getattr(value, "__name__", repr(value)))
        with contextlib.suppress(CompileError):
            if source.constant_from(name, text) == value:
                return text
        note = "vary literals, element types of lang, or functions that have a name in the kernel's file"
        raise refusal(f"a tuning record cannot hold {name}={value!r}", note)

    for name, values in vary.items():
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise refusal(f"vary takes a list of values for {name}, not {values!r}")
    return {name: [spell(name, value) for value in values] for name, values in vary.items()}


def source_of(source: Any, options: Options) -> Source:
    """What to compile. A kernel takes the constants of its tuning record, unless the user set one of them."""
    asked = Source.of(source)
    if not is_kernel(source) or not (found := records.constants_for(asked, options)):
        return asked
    record, texts = found
    if texts.keys() & source.constants.keys():
        return asked
    try:
        return Source.of(with_constants(source, texts))
    except CompileError as error:
        records.ignore_refused(record, error)
        return asked
