"""Changes the order in memory of the tensors whose strides nothing can see.

Convolutions get their channels last, and attention writes its result as the next product reads it. A copy
that only reorders a tensor is dropped, and made again where a view or a kernel needs it:

    y = convolution(x, w)        y = convolution(channels_last(x), channels_last(w))
    z = relu(y)                  z = relu(y)
    return z                     return contiguous(z)

Results keep their strides, and so do the operands of ops that are not in the table.
"""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx

from mlsysc.torch import attention
from mlsysc.torch.aten import TABLE, Kind
from mlsysc.torch.decompositions import ROW_BYTES
from mlsysc.torch.nodes import (
    added,
    depends_on_data,
    is_alias,
    is_tensor,
    kind_of,
    results_of,
    root_of,
    traced_value,
    value_of,
)
from mlsysc.torch.sizes import are_equal, is_dense, is_known, memory_order, static

aten = torch.ops.aten
_ATTENTION = {attention.FORWARD: 3, attention.BACKWARD: 5}
"""How many of the first operands are rows of heads."""
_READS_NO_STRIDES = (aten.sym_size.int, aten.sym_numel.default, operator.getitem, *_ATTENTION)
_PARTICULAR = (aten._grouped_mm.default, aten._scaled_mm.default, aten._int_mm.default)
"""PyTorch takes their operands only in some layouts."""
HEADS_INSIDE_TOKENS = (0, 2, 1, 3)


def choose_layouts(graph: fx.Graph) -> None:
    layouts = _Layouts(graph)
    for node in list(graph.nodes):
        if node.op == "call_function" and not _is_rigid(node):
            layouts.visit(node)


def ordered_copy(x: fx.Node, order: Sequence[int], like: fx.Node) -> fx.Node:
    """A copy of `x` with its axes in this order in memory, at the graph's insertion point."""
    permuted = added(like, aten.permute.default, x, list(order))
    copy = added(like, aten.clone.default, permuted, memory_format=torch.contiguous_format)
    return added(like, aten.permute.default, copy, [order.index(axis) for axis in range(len(order))])


def _is_rigid(node: fx.Node) -> bool:
    """Whether it may depend on the strides of its operands."""
    if node.op != "call_function" or (node.target not in TABLE and node.target not in _READS_NO_STRIDES):
        return True
    if node.target in _PARTICULAR:
        return True
    is_plain = all(x.layout == torch.strided and not x.is_nested for x in results_of(node))
    return (
        not is_plain or depends_on_data(node) or not (is_alias(node) or all(map(_is_whole, results_of(node))))
    )


def _is_whole(x: Tensor) -> bool:
    return is_dense(x) and static(x.storage_offset()) == 0


def _has_padded_rows(x: Tensor) -> bool:
    """As a product over a vocabulary of 50,257 has. Those are read faster than the rows of its copy."""
    if x.dim() != 2 or None in (numbers := [*map(static, (x.shape[1], *x.stride(), x.storage_offset()))]):
        return False
    length, unit = int(x.shape[1]), ROW_BYTES // x.itemsize
    return bool(length % unit) and numbers[1:] == [length + -length % unit, 1, 0]


def _has_order(x: Tensor, order: Sequence[int]) -> bool:
    wide = [axis for axis in order if static(x.shape[axis]) != 1]
    return wide == [axis for axis in memory_order(x) if axis in wide]


def _channels_last(x: Tensor) -> tuple[int, ...]:
    return 0, *range(2, x.dim()), 1


class _Layouts:
    def __init__(self, graph: fx.Graph) -> None:
        self.graph = graph
        self.changed: set[fx.Node] = set()
        """The nodes that must be traced again, since an operand has moved."""
        self.copies: dict[tuple[fx.Node, tuple[int, ...]], fx.Node] = {}
        self.rigid = set(filter(_is_rigid, graph.nodes))
        """The nodes that must get their operands as they were. That includes the views which they read."""
        for node in reversed(graph.nodes):
            if node in self.rigid:
                self.rigid.update(filter(is_alias, node.all_input_nodes))

    def visit(self, node: fx.Node) -> None:
        if node in self.rigid or kind_of(node) is Kind.CREATION or not results_of(node):
            return
        if self.is_needless_copy(node):
            self.changed.update(node.replace_all_uses_with(node.args[0], lambda user: user not in self.rigid))
        old, args = value_of(node), node.args
        with self.graph.inserting_before(node):
            order = self.suit_operands(node)
        if order is None and node not in self.changed and node.args == args:
            return
        new = node.meta["val"] = traced_value(node, order)
        if not is_tensor(node):
            self.changed.update(node.users)
        elif not are_equal([*old.stride(), old.storage_offset()], [*new.stride(), new.storage_offset()]):
            self.changed.update(node.users)
            self.restore(node, old)

    def is_needless_copy(self, node: fx.Node) -> bool:
        """A copy of an input stays, since the input may change before the copy's last use."""
        if node.target is not aten.clone.default:
            return False
        source, root = value_of(node.args[0]), root_of(node.args[0])
        if root.target not in TABLE and root.target is not operator.getitem:
            return False
        if _has_padded_rows(source):
            return True
        is_all = is_dense(source) and is_known(source.numel() == value_of(root).numel())
        return is_all and self.rigid.isdisjoint(node.users)

    def restore(self, node: fx.Node, old: Tensor) -> None:
        if users := [user for user in node.users if user in self.rigid]:
            following = node.next
            while following.target is operator.getitem:
                following = following.next
            with self.graph.inserting_before(following):
                copy = ordered_copy(node, memory_order(old), node)
            copy.meta["val"] = old  # Axes of size one get their strides back too.
            for user in users:
                user.replace_input_with(node, copy)

    def reorder(self, node: fx.Node, place: int, order: tuple[int, ...]) -> None:
        operand = node.args[place]
        if not (_has_order(value_of(operand), order) and is_dense(value_of(operand))):
            if (operand, order) not in self.copies:
                self.copies[operand, order] = ordered_copy(operand, order, node)
            node.update_arg(place, self.copies[operand, order])

    def suit_operands(self, node: fx.Node) -> tuple[int, ...] | None:
        """Give `node` its operands as it needs them. Gives the order of its result, if we choose that."""
        values: Any = fx.map_arg(node.args, value_of)
        if node.target is aten.convolution.default and _prefers_channels_last(
            values[0], values[1], values[6], values[8]
        ):
            x, weight = values[:2]
            if x.shape[1] * x.itemsize % ROW_BYTES == 0:
                self.reorder(node, 0, _channels_last(x))
            self.reorder(node, 1, _channels_last(weight))
            return _channels_last(x)
        if node.target is aten.convolution_backward.default and values[1].dim() == 4:
            if _prefers_channels_last(values[1], values[2], values[7], values[9]):
                for place in range(3):
                    self.reorder(node, place, _channels_last(values[place]))
        elif node.target is attention.FORWARD and self.is_read_by_tokens(node):
            node.update_arg(len(node.args) - 1, list(HEADS_INSIDE_TOKENS))
        if node in self.changed:
            for place in self.unusable_operands(node, values):
                self.reorder(node, place, tuple(range(values[place].dim())))
        return None

    def unusable_operands(self, node: fx.Node, values: Sequence[Any]) -> list[int]:
        if node.target is aten.view.default:
            with values[0].fake_mode:
                return [] if torch._C._is_alias_of(values[0], values[0].reshape(values[1])) else [0]
        if node.target in _ATTENTION:
            return [at for at in range(_ATTENTION[node.target]) if memory_order(values[at])[-1] != 3]
        if node.target in (aten.bmm.default, aten.baddbmm.default):
            batches = (at for at, x in enumerate(values) if isinstance(x, Tensor) and x.dim() == 3)
            return [at for at in batches if memory_order(values[at])[-1] == 0]
        return []

    def is_read_by_tokens(self, node: fx.Node) -> bool:
        """Whether the result of an attention, or a copy of it, is transposed to join its heads."""
        found = [user for user in node.users if user.args[1:] == (0,)]
        for each in found:
            if self.rigid & each.users.keys():
                return False
            shape = value_of(each).shape
            found += [
                user
                for user in each.users
                if user.target in (aten.alias.default, aten.view.default, aten.clone.default)
                and are_equal(value_of(user).shape, shape)
            ]
        permutes = (user for each in found for user in each.users if user.target is aten.permute.default)
        return any(tuple(permute.args[1]) == HEADS_INSIDE_TOKENS for permute in permutes)


def _prefers_channels_last(x: Tensor, weight: Tensor, transposed: bool, groups: int) -> bool:
    """Tensor cores sum over channels, in our kernels and in PyTorch's for images."""
    if static(x.numel() * weight.numel()) == 0 or None in map(static, weight.shape[:2]):
        return False
    if x.dim() == 4 and x.is_cuda and x.dtype == torch.float32:
        return True
    return x.dtype in (torch.float16, torch.bfloat16) and (x.dim() == 4 or (groups == 1 and not transposed))
