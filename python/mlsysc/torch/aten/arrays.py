"""Tensors while they are written in linalg, and the few ways to compute one from others.

A linalg tensor has its dimensions in the order that PyTorch gives them in memory, so kernels read and write
along PyTorch's strides. A permutation or a broadcast is no op: it changes the maps of the ops that follow.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from mlir import ir
from mlir.dialects import linalg, tensor

from mlsysc.passes.kit import V, constant
from mlsysc.torch.aten.function import dynamic, number, stated
from mlsysc.torch.aten.scalars import cast, type_of
from mlsysc.torch.sizes import Size, count, memory_order, static

Index = Sequence[V]
MOST_UNROLLED = 16
"""A fold over so few positions is written out, which makes it elementwise work."""


@dataclass(frozen=True)
class Like:
    """What a result must be."""

    shape: tuple[Size, ...]
    dtype: torch.dtype
    order: tuple[int, ...]
    """Its axes, from the outermost in memory to the innermost."""

    @staticmethod
    def of(example: torch.Tensor) -> "Like":
        return Like(tuple(example.shape), example.dtype, memory_order(example))

    @staticmethod
    def plain(shape: Sequence[Size], dtype: torch.dtype) -> "Like":
        return Like(tuple(shape), dtype, tuple(range(len(shape))))

    def to(self, dtype: torch.dtype) -> "Like":
        return replace(self, dtype=dtype)

    def resized(self, axis: int, size: Size) -> "Like":
        return replace(self, shape=tuple(changed(self.shape, axis, size)))

    @property
    def sizes(self) -> list[Size]:
        """Those of the linalg tensor."""
        return [self.shape[axis] for axis in self.order]

    @property
    def type(self) -> ir.RankedTensorType:
        return ir.RankedTensorType.get(stated(self.sizes), type_of(self.dtype))

    def holding(self, value: ir.Value) -> "Array":
        """The array that the linalg tensor `value` is."""
        value = value if value.type == self.type else tensor.cast(self.type, value)
        return Array(value, self.shape, self.dtype, self.order)


@dataclass(frozen=True, eq=False)
class Array:
    value: ir.Value
    shape: tuple[Size, ...]
    dtype: torch.dtype
    axes: tuple[int | None, ...]
    """The axis that each dimension of `value` runs along. None is a dimension of size one that is no axis.
    Along an axis that is missing here, all elements are the same."""

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def like(self) -> Like:
        """This array, were it stored. Axes that `value` lacks keep their places."""
        held = (axis for axis in self.axes if axis is not None)
        order = (next(held) if axis in self.axes else axis for axis in range(self.rank))
        return Like(self.shape, self.dtype, tuple(order))

    def rearranged(self, shape: Sequence[Size], places: Sequence[int | None]) -> "Array":
        """The array of `shape` in which axis N of this one is axis `places[N]`. Sizes of one broadcast."""

        def moved(axis: int | None) -> int | None:
            if axis is None or (place := places[axis]) is None:
                return None
            return None if static(self.shape[axis]) == 1 != static(shape[place]) else place

        return Array(self.value, tuple(shape), self.dtype, tuple(map(moved, self.axes)))

    def permuted(self, order: Sequence[int]) -> "Array":
        order = [axis % self.rank for axis in order]
        return self.rearranged([self.shape[axis] for axis in order], list(map(order.index, range(self.rank))))

    def expanded(self, shape: Sequence[Size]) -> "Array":
        return self.rearranged(shape, range(len(shape) - self.rank, len(shape)))

    def stored(self, order: Sequence[int] | None = None) -> "Array":
        """The same array with one dimension of `value` for each axis, in `order`."""
        out = self.like if order is None else replace(self.like, order=tuple(order))
        return self if self.axes == out.order else mapped(out, lambda x: x, self)

    def to(self, dtype: torch.dtype) -> "Array":
        if dtype == self.dtype:
            return self
        return mapped(self.like.to(dtype), lambda x: cast(x, self.dtype, dtype), self)

    def at(self, index: Index, dtype: torch.dtype | None = None) -> V:
        """One element, inside the body of an op. Outside the array it is an arbitrary value."""
        places = [constant(0) if axis is None else index[axis] for axis in self.axes]
        return cast(V(tensor.extract(self.value, places)), self.dtype, dtype or self.dtype)


def changed(items: Sequence[Any], axis: int, item: Any) -> list[Any]:
    return [*items[:axis], item, *items[axis + 1 :]]


def empty(out: Like) -> Array:
    return out.holding(ir.Operation.create("tensor.empty", [out.type], dynamic(out.sizes)).result)


def full(out: Like, value: Any) -> Array:
    return out.holding(tensor.splat(out.type, number(value, out.dtype), dynamic(out.sizes)))


def loops(count: int) -> list[Any]:
    """The positions in the loops of `structured`, for writing indices."""
    return [ir.AffineDimExpr.get(loop) for loop in range(count)]


def structured(
    initial: Array, inputs: Sequence[tuple[Array, Sequence[Any]]], body: Callable[..., V], folded: int = 0
) -> Array:
    """A `linalg.generic`, with a loop for each axis of `initial` and then `folded` loops that it folds over.

    `body` takes an element of each input, at the index beside it, and then that of the result so far.
    """
    operands, rank = [*inputs, (initial, loops(initial.rank))], initial.rank
    zero = ir.AffineConstantExpr.get(0)
    maps = [
        ir.AffineMap.get(rank + folded, 0, [zero if axis is None else index[axis] for axis in array.axes])
        for array, index in operands
    ]
    kinds = ["parallel"] * rank + ["reduction"] * folded
    op = linalg.GenericOp(
        [initial.value.type],
        [array.value for array, _ in inputs],
        [initial.value],
        ir.ArrayAttr.get([ir.AffineMapAttr.get(each) for each in maps]),
        ir.ArrayAttr.get([ir.Attribute.parse(f"#linalg.iterator_type<{kind}>") for kind in kinds]),
    )
    block = op.regions[0].blocks.append(*(type_of(array.dtype) for array, _ in operands))
    with ir.InsertionPoint(block):
        linalg.YieldOp([body(*map(V, block.arguments))])
    return replace(initial, value=op.result)


def positions(count: int) -> list[V]:
    """Inside a body: where it is in each of the first loops."""
    return [V(linalg.IndexOp(loop).result) for loop in range(count)]


def mapped(out: Like, body: Callable[..., V], *operands: Array) -> Array:
    """`body` of the operands' elements, with NumPy's broadcasting."""
    inputs = [(operand.expanded(out.shape), loops(len(out.shape))) for operand in operands]
    return structured(empty(out), inputs, lambda *elements: body(*elements[:-1]))


def generated(out: Like, element: Callable[[Index], V]) -> Array:
    """The array that has `element(index)` at each index."""
    return structured(empty(out), [], lambda _: element(positions(len(out.shape))))


def folded(out: Like, extents: Sequence[Size], initial: Any, step: Callable[[Index, Index, V], V]) -> Array:
    """At each index, `total = step(index, position, total)` for every position below `extents`."""
    rank = len(out.shape)
    if (steps := static(count(extents))) is not None and steps <= MOST_UNROLLED:

        def unrolled(index: Index) -> V:
            total = number(initial, out.dtype)
            for position in itertools.product(*(range(int(extent)) for extent in extents)):
                total = step(index, list(map(constant, position)), total)
            return total

        return generated(out, unrolled)

    def body(_: V, total: V) -> V:
        here = positions(rank + len(extents))
        return step(here[:rank], here[rank:], total)

    bounds = empty(Like.plain(extents, torch.bool)), loops(rank + len(extents))[rank:]
    return structured(full(out, initial), [bounds], body, len(extents))
