"""Helpers for testing passes and kernels. `mlsysc.testing.lit` configures lit."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mlsysc.runtime import Program

__all__ = ["check", "run_passes"]

_GPU_TIMEOUT = 60.0


def check(
    source: Any,
    size: int | Sequence[int] | None = None,
    *,
    inputs: Sequence[Any] | None = None,
    device: str = "sim",
    seed: int = 0,
    rtol: float | None = None,
    atol: float | None = None,
    **options: Any,
) -> "Program":
    """Compile a source, run it, and assert that it agrees with a float64 evaluation. Gives the program.

    `source` and `options` are as for `mlsysc.compile`; a compiled program is taken as it is. Without
    `inputs` they are random, and `size` gives the dynamic extents. A hazard raises `HazardError`.
    """
    __tracebackhide__ = True
    import mlsysc
    from mlsysc.compiler import check as checking

    program = source if isinstance(source, mlsysc.Program) else mlsysc.compile(source, **options)
    if (reference := checking.reference_of(program)) is None:
        raise mlsysc.CompileError(f"error: {program.name} has no linalg or tile source to compare with")
    arguments = checking.random_arguments(program, size, seed) if inputs is None else inputs
    outputs = checking.execute(program, arguments, device, seed, _GPU_TIMEOUT)
    comparisons = checking.compare(checking.evaluate(reference, arguments), outputs, rtol, atol)
    if not comparisons:
        raise AssertionError(f"{program.name} has no result and writes no argument, so nothing was compared")
    if wrong := checking.failures(comparisons):
        raise AssertionError("\n".join(wrong))
    return program


def run_passes(source: Any, passes: str, *, target: str | None = None, schedule: str | None = None) -> str:
    """The IR after some passes, which are written as for `--pass-pipeline`: `"mine{depth=3},cse"`."""
    from mlsysc.compiler import parsing, pipeline, plugins, request, runner
    from mlsysc.compiler.diagnostics import session
    from mlsysc.compiler.options import Options
    from mlsysc.compiler.source import Source

    plugins.load()
    with session():
        module = parsing.parse(Source.of(source))
        request.attach(module, target, request.schedule_from(Options(schedule=schedule or "")))
        for call in pipeline.split_pipeline(passes):
            runner.run_pass(module, call)
        return parsing.to_text(module)
