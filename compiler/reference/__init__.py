"""Evaluates a linalg function or a tile program with NumPy, in float64, to check compiled kernels against.

It shares no code with the passes. Arithmetic is never rounded; a conversion that the program asks for is.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from mlir import ir

from mlsysc.compiler.reference import arrays, custom, loops, scalars, scales, structured, tiles, tm_tensor  # noqa: F401
from mlsysc.compiler.reference.interpreter import Interpreter, failure
from mlsysc.compiler.reference.numbers import element_of, held_as, rounded, unsigned
from mlsysc.compiler.reference.tolerance import TF32_NOISE, Comparison, Expected
from mlsysc.dialects import context
from mlsysc.dialects.foreign import convert_foreign
from mlsysc.dialects.tile import is_unsigned
from mlsysc.errors import CompileError, LaunchError

__all__ = ["Comparison", "Evaluation", "Expected", "evaluate"]


@dataclass(frozen=True)
class Evaluation:
    """What a function returns, and what it leaves in the memref arguments that it writes."""

    results: list[Expected]
    written: dict[int, Expected]
    sum_noise: float = 0.0
    """The error of its sums, relative to a typical one."""


def evaluate(
    source: str | ir.Module,
    args: Sequence[Any],
    function: str | None = None,
    interpreter_for: Callable[[ir.Module], Interpreter] = Interpreter,
) -> Evaluation:
    """Run `function`, or the only public one, on NumPy arrays and numbers, which stay unchanged."""
    if isinstance(source, str):
        try:
            source = ir.Module.parse(source, context())
        except ir.MLIRError as error:  # type: ignore[attr-defined]
            raise CompileError(f"error: {error}") from None
    with source.context, np.errstate(all="ignore"):
        convert_foreign(source)
        interpreter = interpreter_for(source)
        entry = interpreter.entry(function)
        signature: Any = entry.attributes["function_type"].value
        if len(args) != len(signature.inputs):
            raise LaunchError(f"error: the function takes {len(signature.inputs)} arguments, not {len(args)}")
        held = [
            _argument(entry, at, *pair) for at, pair in enumerate(zip(args, signature.inputs, strict=True))
        ]
        results = interpreter.block(entry.regions[0].blocks[0])(*held)
        written = [at for at, value in enumerate(held) if interpreter.has_written(value)]
        outputs = [
            *zip(results, signature.results, strict=True),
            *((held[at], signature.inputs[at]) for at in written),
        ]
        block = entry.regions[0].blocks[0]
        buffers = [
            *block.operations[len(block.operations) - 1].operands,
            *(block.arguments[at] for at in written),
        ]
        outputs = [
            (unsigned(value) if is_unsigned(buffer) else value, type)
            for (value, type), buffer in zip(outputs, buffers, strict=True)
        ]
        types = [element_of(type) for _, type in outputs]
        noise = interpreter.precision.noise(types, list(map(element_of, signature.inputs)))
        cut = TF32_NOISE if interpreter.precision.factors and _asks_for_tf32(source) else 0.0
        sum_noise = interpreter.precision.sum_noise(list(map(element_of, signature.inputs))) + cut
        expected = [
            Expected.of(np.asarray(rounded(value, type)), type, noise + cut)
            for (value, _), type in zip(outputs, types, strict=True)
        ]
    in_place = dict(zip(written, expected[len(results) :], strict=True))
    return Evaluation(expected[: len(results)], in_place, sum_noise)


def _asks_for_tf32(module: ir.Module) -> bool:
    attributes = module.operation.attributes
    return "mlsysc.schedule" in attributes and "tf32=1" in str(attributes["mlsysc.schedule"])


def _argument(entry: Any, position: int, given: Any, type: ir.Type) -> Any:
    value = np.array(given).astype(held_as(element_of(type)), order="C")
    if not isinstance(type, ir.ShapedType):
        return rounded(value, element_of(type))[()]
    if value.ndim != type.rank or any(
        size >= 0 and size != got for size, got in zip(type.shape, value.shape, strict=True)
    ):
        raise failure(entry, f"argument {position} must be a {type}, not of shape {value.shape}", LaunchError)
    return value
