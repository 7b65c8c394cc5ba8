"""Lowers a module's variants, or else its kernels, on several cores. The PTX is that of a single process."""

import functools
import importlib
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from mlir import ir

from mlsysc.compiler import forking, ptx
from mlsysc.compiler.pipeline import Call
from mlsysc.passes.analysis.alignment import VARIANT
from mlsysc.passes.kit import Op, body

if TYPE_CHECKING:
    from mlsysc.compiler.lowering import Lowering

Translated = tuple[dict[str, Any], str]
"""A manifest, and PTX with line information."""


def _parts(module: ir.Module) -> list[Op]:
    """The ops that the remaining passes treat independently."""
    ops = list(module.body.operations)
    if kernels := [op for op in ops if op.operation.name == "gpu.module"]:
        return [op for op in body(kernels[0]).operations if "nvvm.kernel" in op.attributes]
    return [op for op in ops if VARIANT in op.attributes]


def translate(work: "Lowering", calls: Sequence[Call], cores: int) -> Translated:
    """Run the passes and LLVM."""
    for done, call in enumerate(calls):
        if cores > 1 and len(parts := _parts(work.module)) > 1:
            if translated := _translate_apart(work, calls[done:], parts, cores):
                return translated
            cores = 1
        work.run([call])
    return work.translated()


def _translate_apart(
    work: "Lowering", calls: Sequence[Call], parts: list[Op], cores: int
) -> Translated | None:
    count = min(cores, len(parts))

    def translate_only(start: int, stop: int) -> Translated:
        for other in parts[:start] + parts[stop:]:
            other.operation.erase()
        return translate(work, calls, cores // count)

    ends = itertools.pairwise(number * len(parts) // count for number in range(count + 1))
    tasks = [functools.partial(translate_only, start, stop) for start, stop in ends]
    results = forking.side_by_side(tasks, lambda: importlib.import_module("mlsysc.runtime.program"))
    if results is None or (joined := ptx.joined([text for _, text in results])) is None:
        return None
    manifest = results[0][0]
    if VARIANT in parts[0].attributes:
        manifest["variants"] = [variant for each, _ in results for variant in each["variants"]]
    return manifest, joined
