"""Sizes, which are numbers or formulas in the symbols of a graph, and the order of axes in memory."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import sympy
import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._sympy.printers import PythonPrinter

Size: TypeAlias = Any
"""An `int` or a `torch.SymInt`."""
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
TYPICAL_SIZE = 64
"""What a size that depends on the data is taken to be."""


def formula(number: Any) -> sympy.Expr:
    return number.node.expr if isinstance(number, SYMBOLIC) else sympy.sympify(number)


def evaluator(expression: sympy.Expr, symbols: Sequence[sympy.Symbol]) -> Callable[..., Any]:
    """A function from the values of `symbols` to that of a formula in them."""
    function = sympy.lambdify(symbols, expression, [{"math": math, "torch": torch}], PythonPrinter())
    function.__module__ = __name__  # An FX graph asks each function for one.
    return function  # type: ignore[no-any-return]


def static(size: Size) -> int | None:
    """The number that a size always is, if there is one."""
    if isinstance(size, int):
        return size
    return int(formula(size)) if formula(size).is_number else None


def example(size: Size) -> int:
    """What a size was when the graph was traced. It may guide a choice, but never a result."""
    if isinstance(size, int):
        return size
    if size.node.hint is not None:
        return int(size.node.hint)
    return int(formula(size).xreplace(dict.fromkeys(formula(size).free_symbols, sympy.Integer(TYPICAL_SIZE))))


def is_known(condition: Any) -> bool:
    """Whether a condition holds for all the sizes that the graph may get."""
    return bool(statically_known_true(condition))


def are_equal(first: Sequence[Size], second: Sequence[Size]) -> bool:
    return len(first) == len(second) and all(is_known(x == y) for x, y in zip(first, second, strict=True))


def count(shape: Sequence[Size]) -> Size:
    return math.prod(shape)


def memory_order(tensor: torch.Tensor) -> tuple[int, ...]:
    """The axes from the outermost in memory to the innermost. Those with no step keep their places."""
    steps = {
        axis: example(stride)
        for axis, (size, stride) in enumerate(zip(tensor.shape, tensor.stride(), strict=True))
        if static(size) != 1 and static(stride) != 0
    }
    outermost_first = iter(sorted(steps, key=lambda axis: -steps[axis]))
    return tuple(next(outermost_first) if axis in steps else axis for axis in range(tensor.dim()))


def dense_strides(shape: Sequence[Size]) -> list[Size]:
    return [count(shape[axis + 1 :]) for axis in range(len(shape))]


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether the elements fill a block of memory, in any order of the axes."""
    order = [axis for axis in memory_order(tensor) if static(tensor.shape[axis]) != 1]
    strides = dense_strides([tensor.shape[axis] for axis in order])
    return static(tensor.numel()) == 0 or are_equal([tensor.stride(axis) for axis in order], strides)


def have_one_layout(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Whether each element is as far from the start in one as in the other."""
    if first.dtype != second.dtype or not are_equal(first.shape, second.shape):
        return False
    wide = [axis for axis, size in enumerate(first.shape) if static(size) != 1]
    return are_equal([first.stride(axis) for axis in wide], [second.stride(axis) for axis in wide])
