"""Runs a program on example arguments, and compares what it computes with the float64 evaluator."""

import contextlib
import functools
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mlsysc.compiler.messages import counted, refusal
from mlsysc.compiler.source import Source
from mlsysc.errors import LaunchError
from mlsysc.runtime import Program
from mlsysc.runtime.arguments import example_shapes
from mlsysc.runtime.dtypes import DType

Size = int | Sequence[int] | None

# Rows of these lengths are aligned for every copy engine, and no tile divides the larger ones.
DEFAULT_SIZES = (264, 72, 24, 8)
_DEFAULT_ELEMENTS = 2**19
_TIMED_SIZES, _TIMED_ELEMENTS = (4096, 1024, 256, 64, 16), 2**26
# Integers often say where to read or how long to loop, so they are small and not negative.
_INTEGER_LIMIT = 16
_E8M0_ONE, _SCALE_POWERS = 127, 4
GIB = 2**30
LEAST_ROUNDED_RUNS, MOST_ROUNDED_RUNS, FEW_ELEMENTS = 5, 24, 8
"""Where the first runs explain few of many differences, the result is wrong, and no more are made."""


def default_shapes(program: Program) -> list[tuple[int, ...] | None]:
    """The largest default size that keeps arrays with several dynamic extents quick to simulate."""
    candidates = [example_shapes(program.spec, size) for size in DEFAULT_SIZES]
    for shapes in candidates:
        grown = (shape for shape, least in zip(shapes, candidates[-1], strict=True) if shape != least)
        if all(math.prod(shape or ()) <= _DEFAULT_ELEMENTS for shape in grown):
            break
    return shapes


def size_to_time(program: Program, size: Size) -> int | Sequence[int]:
    """`size`, or else the largest default at which each array stays moderate."""
    spec = program.spec
    if size is not None:
        if all(isinstance(extent, int) for value in spec.arguments for extent in value.shape):
            raise refusal(f"there is no size to set: all the sizes of {program.name} are static")
        return size
    for default in _TIMED_SIZES:
        shapes = zip(example_shapes(spec, default), example_shapes(spec, 1), strict=True)
        if all(math.prod(shape or ()) <= _TIMED_ELEMENTS for shape, least in shapes if shape != least):
            break
    return default


def _draw(random: np.random.Generator, shape: tuple[int, ...], dtype: DType) -> Any:
    if not dtype.is_integer:
        return random.standard_normal(shape, np.float32).astype(dtype.numpy)
    low, high = {"i1": (0, 2), "i8": (-_INTEGER_LIMIT, _INTEGER_LIMIT)}.get(dtype.name, (0, _INTEGER_LIMIT))
    return random.integers(low, high, shape, np.int8).astype(dtype.numpy)


def random_arguments(program: Program, size: Size = None, seed: int = 0) -> list[Any]:
    """Arrays and numbers that the program accepts. `size` gives its dynamic extents."""
    shapes = default_shapes(program) if size is None else example_shapes(program.spec, size)
    values = list(zip(program.spec.arguments, shapes, strict=True))
    needed = sum(math.prod(shape or ()) * (value.dtype.size + np.float32().nbytes) for value, shape in values)
    if needed > (memory := os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")):
        message = (
            f"random inputs of these sizes need {needed / GIB:,.0f} GiB; this machine has {memory // GIB} GiB"
        )
        raise refusal(message, "use smaller sizes")
    random = np.random.default_rng(seed)
    arguments = [
        _draw(random, (), value.dtype).item() if shape is None else _draw(random, shape, value.dtype)
        for value, shape in values
    ]
    for position in _block_scales(program):
        drawn = arguments[position]
        arguments[position] = _E8M0_ONE - drawn % _SCALE_POWERS if drawn.dtype == np.int8 else abs(drawn)
    return arguments


def _block_scales(program: Program) -> set[int]:
    """The arguments that `tile.dequantize` takes its scales from. Those are moderate, and not negative."""
    if "tile.dequantize" not in str(program.manifest.get("source")) or not (source := reference_of(program)):
        return set()
    from mlir import ir

    from mlsysc.compiler.diagnostics import session
    from mlsysc.compiler.parsing import parse
    from mlsysc.compiler.request import keep_function
    from mlsysc.dialects import tile
    from mlsysc.passes.kit import producer, walk

    with session():
        module = parse(source)
        keep_function(module, None, source.name)
        loads = [producer(op.scales, tile.LoadOp) for op in walk(module, tile.DequantizeOp)]
        arrays = [load.source for load in loads if load is not None and producer(load.source) is None]
        return {ir.BlockArgument(array).arg_number for array in arrays}


@dataclass(frozen=True)
class Outputs:
    """What one call gave: its results in order, and the arguments that it wrote, by position."""

    results: list[Any]
    written: dict[int, Any]


def execute(
    program: Program, arguments: Sequence[Any], device: str, seed: int = 0, timeout: float | None = None
) -> Outputs:
    """Run a program, leaving `arguments` as they are."""
    written = {
        v.index: np.array(arguments[v.index]) for v in program.spec.arguments[: len(arguments)] if v.written
    }
    given = tuple(written.get(position, argument) for position, argument in enumerate(arguments))
    return Outputs(list(program.execute(given, None, device, seed, timeout).results), written)


def reference_of(program: Program) -> Source | None:
    """The source that a program was compiled from, if it knows."""
    text = program.manifest.get("source")
    return Source.decode(f"<source of {program.name}>", text.encode()) if isinstance(text, str) else None


@dataclass(frozen=True)
class Reference:
    """What a source gives in float64, and a way to run it again with the errors of a kernel."""

    results: list[Any]
    written: dict[int, Any]
    rounded: Callable[[int], Any]
    """Takes the number of a run."""


def evaluate(source: Source, arguments: Sequence[Any], function: str | None = None) -> Reference:
    """What a linalg or tile source gives for these arguments."""
    from mlsysc.compiler import reference
    from mlsysc.compiler.diagnostics import session
    from mlsysc.compiler.parsing import parse
    from mlsysc.compiler.reference.rounding import Rounding
    from mlsysc.compiler.request import keep_function

    with session():
        module = parse(source)
        name = keep_function(module, function, source.name)
        exact = reference.evaluate(module, arguments, name)

    def rounded(number: int) -> Any:
        return reference.evaluate(
            module, arguments, name, lambda _: Rounding(module, number, exact.sum_noise)
        )

    return Reference(exact.results, exact.written, functools.cache(rounded))


def _by_name(side: Any) -> dict[str, Any]:
    results = {f"result{position}": each for position, each in enumerate(side.results)}
    return results | {f"arg{position}": each for position, each in side.written.items()}


def compare(
    expected: Any, outputs: Outputs, rtol: float | None = None, atol: float | None = None
) -> dict[str, Any]:
    """A comparison for each output by name. Without tolerances, the program's own roundings give them."""
    if len(expected.results) != len(outputs.results):
        theirs, ours = (counted(len(side.results), "result") for side in (expected, outputs))
        raise refusal(f"the reference gives {theirs}, but the program gives {ours}")
    wanted, actual = _by_name(expected), _by_name(outputs)
    for name, each in wanted.items():
        if name not in actual:
            raise refusal(f"the reference writes {name}, but the program does not")
        if (shape := np.shape(actual[name])) != np.shape(each.values):
            raise refusal(f"{name} has shape {shape}, but the reference's is {np.shape(each.values)}")
    comparisons = {name: each.compare(actual[name], rtol=rtol, atol=atol) for name, each in wanted.items()}
    at_first = _count_wrong(comparisons)
    for number in range(MOST_ROUNDED_RUNS if rtol is None and atol is None else 0):
        wrong = _count_wrong(comparisons)
        if not wrong or (number == LEAST_ROUNDED_RUNS and wrong > max(at_first // 2, FEW_ELEMENTS)):
            break
        with contextlib.suppress(LaunchError):  # Rounding may take a run where the program refuses to go.
            for name, other in _by_name(expected.rounded(number)).items():
                if name in wanted and other.values.shape == wanted[name].values.shape:
                    wanted[name] = replace(wanted[name], others=(*wanted[name].others, other.values))
        comparisons = {name: each.compare(actual[name]) for name, each in wanted.items()}
    return comparisons


def _count_wrong(comparisons: dict[str, Any]) -> int:
    return sum(comparison.wrong for comparison in comparisons.values())


def failures(comparisons: dict[str, Any]) -> list[str]:
    """A line for each output that is wrong."""
    return [f"{name}: {comparison}" for name, comparison in comparisons.items() if not comparison.ok]
