"""How a tensor of PyTorch is handed to a program: with its axes in the order of memory."""

from dataclasses import dataclass

import sympy
import torch
from torch import fx

from mlsysc.runtime.manifest import ALIGNMENT
from mlsysc.torch.nodes import value_of
from mlsysc.torch.sizes import are_equal, dense_strides, formula, is_known, memory_order, static


@dataclass(frozen=True)
class Window:
    """A strided part of the memory of `base`. Its numbers count elements, and may be formulas."""

    base: fx.Node
    shape: tuple[sympy.Expr, ...]
    strides: tuple[sympy.Expr, ...]
    offset: sympy.Expr

    @staticmethod
    def of(node: fx.Node, base: fx.Node, axes: tuple[int, ...] | None = None) -> "Window":
        """A view of `base`, or those of its axes."""
        view = value_of(node)
        shape, strides = (
            [numbers[axis] for axis in axes] if axes is not None else numbers
            for numbers in (view.shape, view.stride())
        )
        offset = view.storage_offset() - value_of(base).storage_offset()
        return Window(base, tuple(map(formula, shape)), tuple(map(formula, strides)), formula(offset))

    @property
    def is_whole(self) -> bool:
        return self == Window.of(self.base, self.base)


@dataclass(frozen=True)
class Item:
    """The number in a tensor of no axes on the CPU, which PyTorch lets an op on a GPU take."""

    node: fx.Node


def stored_axes(tensor: torch.Tensor) -> tuple[int, ...]:
    """The axes in the order of memory, without those along which the tensor is broadcast."""
    return tuple(
        axis
        for axis in memory_order(tensor)
        if static(tensor.stride(axis)) != 0 or static(tensor.shape[axis]) == 1
    )


def is_block(view: torch.Tensor, base: torch.Tensor) -> bool:
    """Whether a view is dense and aligned, which is what the compiler expects of an argument."""
    axes = [axis for axis in stored_axes(view) if static(view.shape[axis]) != 1]
    offset = (view.storage_offset() - base.storage_offset()) * view.itemsize
    strides = dense_strides([view.shape[axis] for axis in axes])
    return are_equal([view.stride(axis) for axis in axes], strides) and is_known(offset % ALIGNMENT == 0)
