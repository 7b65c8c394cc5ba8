"""A source in, a program out. MLIR is imported only when the cache cannot answer."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from mlsysc.compiler import cache
from mlsysc.compiler.options import Options
from mlsysc.compiler.source import Source
from mlsysc.compiler.tuner import records
from mlsysc.errors import CompileError

if TYPE_CHECKING:
    from mlsysc.compiler.lowering import Observer
    from mlsysc.runtime import Program


def build(source: Source, options: Options, observe: "Observer | None" = None) -> "Program":
    """Compile a source. `observe` sees the module after each pass."""
    tuned, record = records.applied(source, options)
    if record:
        try:
            return _build(source, tuned, observe)
        except CompileError as error:
            records.ignore_refused(record, error)
    return _build(source, replace(options, tuned=False), observe)


def as_built(source: Source, options: Options) -> Options:
    """The options that `build` ends up with, for tools that run the passes themselves."""
    tuned, record = records.applied(source, options)
    if record:
        try:
            _build(source, tuned, None)
        except CompileError as error:
            records.ignore_refused(record, error)
            return replace(options, tuned=False)
    return tuned


@contextmanager
def collector_paused() -> Iterator[None]:
    """Compiling makes many objects and few cycles, and each full collection scans all of PyTorch too."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _build(source: Source, options: Options, observe: "Observer | None") -> "Program":
    key = cache.key(source, options) if cache.may_hold(source, options) else None
    if key and observe is None and (cached := cache.fetch(key)):
        return cached
    with collector_paused():
        from mlsysc.compiler.lowering import lowering

        with lowering(source, options) as work:
            if observe is not None:
                work.run(work.calls, observe)
            program = work.finish() if observe is None else work.program()
    if key:
        cache.store(key, program)
    return program
