"""A source in, a program out. MLIR is imported only when the cache cannot answer."""

from typing import TYPE_CHECKING

from mlsysc.compiler import cache
from mlsysc.compiler.options import Options
from mlsysc.compiler.source import Source
from mlsysc.runtime import Program

if TYPE_CHECKING:
    from mlsysc.compiler.lowering import Observer


def build(source: Source, options: Options, observe: "Observer | None" = None) -> Program:
    """Compile a source. `observe` sees the module after each pass."""
    # A plugin may import, read or print anything, so no key could say that its result still holds.
    key = cache.key(source, options) if options.cache and not options.runs_plugins else None
    if key and observe is None and (cached := cache.fetch(key)):
        return cached
    from mlsysc.compiler.lowering import lowering

    with lowering(source, options) as work:
        work.run(work.calls, observe)
        program = work.program()
    if key:
        cache.store(key, program)
    return program
