"""Writes nodes of an ATen graph as a linalg function, by the table."""

import operator
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from mlir import ir
from mlir.dialects import bufferization, tensor
from torch import fx
from torch.fx.node import map_aggregate

from mlsysc.torch.aten import TABLE, Kind
from mlsysc.torch.aten.arrays import Array, Like, empty
from mlsysc.torch.aten.function import Function, writing
from mlsysc.torch.aten.scalars import type_of
from mlsysc.torch.nodes import WRITE, is_tensor, kind_of, results_of, value_of
from mlsysc.torch.sizes import are_equal, static
from mlsysc.torch.windows import Item, Window, is_block, stored_axes

aten = torch.ops.aten
FUNCTION = "region"
_HALVES = (torch.float16, torch.bfloat16)
_SMOOTH = {
    *(getattr(op, form) for op in (aten.add, aten.sub, aten.mul) for form in ("Tensor", "Scalar")),
    *(op.default for op in (aten.neg, aten.exp, aten.tanh, aten.erf, aten.sigmoid, aten.relu, aten.gelu)),
    aten.pow.Tensor_Scalar,
}
"""Ops with no jump, which a more exact operand would move."""


@dataclass(frozen=True)
class Linalg:
    text: str
    arguments: list[Any]
    """What the function takes: each a `Window`, an `Item` or a formula."""
    results: list[fx.Node]


def _is_empty(example: torch.Tensor) -> bool:
    return static(example.numel()) == 0


class Writer:
    """`source_of` gives the node in memory that a node is or is a view of, or None if it is computed here."""

    def __init__(
        self, function: Function, nodes: Collection[fx.Node], source_of: Callable[[fx.Node], fx.Node | None]
    ) -> None:
        self.function, self.source_of, self.device = (
            function,
            source_of,
            results_of(next(iter(nodes)))[0].device,
        )
        self.nodes = set(nodes)
        self.values: dict[fx.Node, Any] = {}
        self.arguments: dict[Window, ir.Value] = {}
        self.buffers: dict[fx.Node, ir.Value | None] = {
            node.args[0]: None for node in nodes if node.target is WRITE
        }
        """The inputs that are written. Each is one argument, since no other may overlap it."""

    def value(self, node: fx.Node) -> Any:
        if node not in self.values:
            self.values[node] = self.operand(node)
        return self.values[node]

    def operand(self, node: fx.Node) -> Any:
        example = value_of(node)
        if not results_of(node):
            return example
        if is_tensor(node) and _is_empty(example):
            return empty(Like.of(example))
        base = self.source_of(node)
        if base is None:
            return self.computed(node)
        if example.device != self.device:
            number = self.function.argument(Item(node), type_of(example.dtype))
            return Like.of(example).holding(tensor.splat(Like.of(example).type, number, []))
        if base is not node and (base in self.buffers or not is_block(example, value_of(base))):
            return self.computed(node)
        return self.argument(node, base, stored_axes(example))

    def argument(self, node: fx.Node, base: fx.Node, axes: tuple[int, ...]) -> Array:
        """A view of `base` as an argument, with these of its axes."""
        example = value_of(node)
        window, like = (
            Window.of(node, base, axes),
            Like.plain([example.shape[axis] for axis in axes], example.dtype),
        )
        if node in self.buffers:
            buffer = self.buffers[node] = self.function.argument(
                window, ir.MemRefType.get(like.type.shape, like.type.element_type)
            )
            self.arguments[window] = bufferization.to_tensor(like.type, buffer, restrict=True)
        elif window not in self.arguments:
            self.arguments[window] = self.function.argument(window, like.type, like.shape)
        return Array(self.arguments[window], tuple(example.shape), example.dtype, axes)

    def computed(self, node: fx.Node) -> Any:
        if node.target is operator.getitem:
            return self.value(node.args[0])[node.args[1]]
        if node.target is WRITE:
            return self.written(*node.args[:2])
        out = map_aggregate(value_of(node), lambda example: None if example is None else Like.of(example))
        if all(map(_is_empty, results_of(node))):
            return map_aggregate(out, lambda like: like and empty(like))
        if self.stays_wide(node):
            out = out.to(torch.float32)
        args, kwargs = fx.map_arg(
            (node.args, node.kwargs), value_of if kind_of(node) is Kind.CREATION else self.value
        )
        return TABLE[node.target].lower(out, *args, **kwargs)

    def stays_wide(self, node: fx.Node) -> bool:
        """A step inside a formula of 16-bit floats is not rounded, which saves two conversions."""
        if len(node.users) != 1 or node.target not in _SMOOTH:
            return False
        (user,), own = node.users, value_of(node)
        if user.target not in _SMOOTH or user not in self.nodes:
            return False
        return (
            own.dtype in _HALVES
            and value_of(user).dtype == own.dtype
            and are_equal(own.shape, value_of(user).shape)
        )

    def written(self, old: fx.Node, new: fx.Node) -> Array:
        like = self.value(old).like
        array: Array = self.value(new).to(like.dtype).expanded(like.shape).stored(like.order)
        if not _is_empty(value_of(old)):
            bufferization.MaterializeInDestinationOp(None, array.value, self.buffers[old], writable=True)
        return array

    def result(self, node: fx.Node, order: Sequence[int] | None = None) -> ir.Value:
        """A node's tensor with its axes in `order`, which is that of its memory by default."""
        like = Like.of(value_of(node))
        like = like if order is None else Like(like.shape, like.dtype, tuple(order))
        return like.holding(self.value(node).stored(like.order).value).value


def linalg_of(
    nodes: Sequence[fx.Node],
    results: Sequence[fx.Node],
    source_of: Callable[[fx.Node], fx.Node | None],
    insists: bool,
) -> Linalg:
    with writing(FUNCTION, insists) as function:
        writer = Writer(function, nodes, source_of)
        for node in nodes:
            writer.value(node)
        returned = [node for node in results if not _is_empty(value_of(node))]
        return Linalg(function.finish(list(map(writer.result, returned))), function.sources, returned)


def try_alone(node: fx.Node, insists: bool) -> None:
    """Write one node with all its operands as arguments, to learn whether its entry takes it."""
    with writing("trial", insists) as function:
        Writer(function, [node], lambda each: None if each is node else each).value(node)
        function.finish([])
