"""Arguments to estimate a program for, when the user gives at most its sizes. No array is made."""

from typing import Any

from mlsysc.compiler.check import Size, size_to_time
from mlsysc.runtime import Program
from mlsysc.runtime.arguments import example_shapes

ASSUMED_SCALAR = 1


def example_arguments(program: Program, size: Size) -> list[Any]:
    """Shapes and numbers."""
    shapes = example_shapes(program.spec, size_to_time(program, size))
    return [ASSUMED_SCALAR if shape is None else shape for shape in shapes]


def describe(arguments: list[Any]) -> str:
    """As in `4096x64, 0.5`."""
    shapes = (getattr(argument, "shape", argument) for argument in arguments)
    return ", ".join(
        "x".join(map(str, shape)) if isinstance(shape, tuple) else str(shape) for shape in shapes
    )
