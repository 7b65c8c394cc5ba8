"""A function as a list of tensors, each defined by an expression for its elements."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from mlir import ir

from mlsysc.passes.linalg.expressions import (
    Expr,
    current_location,
    make,
    narrowest,
    new_axis,
    number,
    substitute,
)
from mlsysc.passes.linalg.indices import unflatten

MAX_FREE_SIZE = 48
"""The largest expression that is repeated at every use for costing nothing."""

Groups = tuple[tuple[int, ...], ...]
"""For each dimension of a collapsed tensor, the dimensions of its source that it joins."""


@dataclass(eq=False)
class Tensor:
    """The element at `axes` is `element`. With none, this is an argument or `source` collapsed."""

    sizes: tuple[Expr, ...]
    type: ir.Type
    axes: tuple[Expr, ...] = ()
    element: Expr | None = None
    argument: int | None = None
    source: Tensor | None = None
    groups: Groups = ()
    location: ir.Location = field(default_factory=current_location)

    @property
    def shape(self) -> tuple[Expr, ...]:
        """The sizes, such that those known to be equal are the same object."""
        return tuple(size.canonical for size in self.sizes)

    @property
    def is_free(self) -> bool:
        """Whether this is a view, a widened view or a small function of the position alone."""
        element = self.element
        if element is None or element.size > MAX_FREE_SIZE or element.bound:
            return False
        inner = narrowest(element)
        return not any(part.reads for part in (inner.operands if inner.op == "read" else [inner]))

    def at(self, index: Sequence[Expr]) -> Expr:
        """The element at `index`. Tensors that are free never appear in it."""
        index = [number(0) if size.number == 1 else at for at, size in zip(index, self.shape, strict=True)]
        definition = self.definition(index, divide=False) if self.is_free or self.source else None
        return self.read(index) if definition is None else definition

    def read(self, index: Sequence[Expr]) -> Expr:
        """The element at `index`, as a read of this very tensor."""
        return make("read", index, self.type, self)

    def definition(
        self, index: Sequence[Expr], divide: bool = True, bound: Sequence[tuple[Expr, Expr]] = ()
    ) -> Expr | None:
        """How the element at `index` is computed, with bound axes renamed as the pairs in `bound` say."""
        if self.element is not None:
            places = {axis: at for axis, at in zip(self.axes, index, strict=True) if axis.op == "axis"}
            return substitute(self.element, places | dict(bound))
        if self.source is None:
            return None
        expanded = [number(0)] * len(self.source.sizes)
        for position, group in zip(index, self.groups, strict=True):
            parts = unflatten(position, [self.source.sizes[at] for at in group], divide)
            if parts is None:
                return None
            expanded[group[0] : group[-1] + 1] = parts
        return self.source.at(expanded)


def new_axes(sizes: Sequence[Expr]) -> tuple[Expr, ...]:
    """A fresh position in each dimension."""
    return tuple(map(new_axis, sizes))


def copy_of(tensor: Tensor) -> Tensor:
    """Another tensor with the same elements."""
    axes = new_axes(tensor.sizes)
    return Tensor(tensor.sizes, tensor.type, axes, tensor.at(axes))


@dataclass(frozen=True)
class Check:
    """A condition on the arguments."""

    condition: Expr
    message: str
    location: ir.Location = field(default_factory=current_location)


@dataclass(eq=False)
class Output:
    """A tensor that the caller sees: a result of the type `result`, or the new contents of `argument`."""

    tensor: Tensor
    result: ir.MemRefType | None = None
    argument: Tensor | None = None


@dataclass
class Function:
    """Tensors come after those that they read. `returned` holds results, and memrefs by their position."""

    tensors: list[Tensor] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    outputs: list[Output] = field(default_factory=list)
    returned: list[Output | int] = field(default_factory=list)

    def add(self, tensor: Tensor) -> Tensor:
        """Append `tensor`."""
        self.tensors.append(tensor)
        return tensor

    def define(self, sizes: Sequence[Expr], axes: Sequence[Expr], element: Expr) -> Tensor:
        """Append the tensor whose element at `axes` is `element`."""
        return self.add(Tensor(tuple(sizes), element.type, tuple(axes), element))
