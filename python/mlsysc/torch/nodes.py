"""Reads the nodes of an ATen graph."""

import operator
from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import fx
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._pytree import tree_leaves

from mlsysc.torch.aten import TABLE, Kind
from mlsysc.torch.sizes import SYMBOLIC, formula

WRITE = torch.ops.aten.copy_.default
"""The one op by which a graph changes its inputs."""
_INHERITED = ("val", "stack_trace", "partitioner_tag", "recompute", "ac_graph_id")


def value_of(node: fx.Node) -> Any:
    """What a node gave during tracing. Its tensors have shapes, strides and types, but no data."""
    if node.op == "get_attr" and "val" not in node.meta:
        return operator.attrgetter(node.target)(node.graph.owning_module)
    return node.meta.get("val")


def is_tensor(node: Any) -> bool:
    return isinstance(node, fx.Node) and isinstance(value_of(node), torch.Tensor)


def results_of(node: fx.Node) -> list[torch.Tensor]:
    value = value_of(node)
    return (
        [value]
        if isinstance(value, torch.Tensor)
        else [x for x in tree_leaves(value) if isinstance(x, torch.Tensor)]
    )


def device_of(node: fx.Node) -> torch.device:
    return results_of(node)[0].device


def signature_of(node: fx.Node) -> Hashable:
    """Equal for calls of one op on like operands. Formulas stay out of its text, since they print slowly."""
    inputs = node.all_input_nodes
    text = repr(fx.map_arg((node.args, node.kwargs), lambda each: f"%{inputs.index(each)}"))

    def plain(number: Any) -> Any:
        return formula(number) if isinstance(number, SYMBOLIC) else repr(number)

    def described(each: fx.Node) -> Any:
        tensors = [(x.dtype, x.device, *map(plain, (*x.shape, *x.stride()))) for x in results_of(each)]
        return tuple(tensors) or plain(value_of(each))

    return node.target, text, *map(described, (node, *inputs))


def kind_of(node: fx.Node) -> Kind | None:
    entry = TABLE.get(node.target) if node.op == "call_function" else None
    return entry.kind if entry else None


def operands_of(node: fx.Node) -> list[fx.Node]:
    """The nodes whose tensors it reads."""
    return (
        [] if kind_of(node) is Kind.CREATION else [each for each in node.all_input_nodes if results_of(each)]
    )


def depends_on_data(node: fx.Node) -> bool:
    """Whether its sizes, or the number that it is, are known only once an op has run."""
    numbers = [value_of(node)] if isinstance(value_of(node), SYMBOLIC) else []
    for tensor in results_of(node):
        if tensor.layout == torch.strided:
            numbers += [
                each
                for each in (*tensor.shape, *tensor.stride(), tensor.storage_offset())
                if type(each) is not int
            ]
    return bool(numbers and free_unbacked_symbols(numbers))


def is_alias(node: fx.Node) -> bool:
    """Whether its result shares the memory of its first operand."""
    if node.target is operator.getitem:
        return is_alias(node.args[0])
    return getattr(node.target, "is_view", False) or kind_of(node) is Kind.VIEW


def root_of(node: fx.Node) -> fx.Node:
    """The node whose memory it shares."""
    while is_alias(node):
        node = node.args[0]
    return node


def aliases_of(node: fx.Node) -> list[fx.Node]:
    """A node and all its views."""
    found = [node]
    for alias in found:
        found += [user for user in alias.users if is_alias(user) and user.args[0] is alias]
    return found


def traced_value(node: fx.Node, order: Sequence[int] | None = None) -> Any:
    """What a node gives for its present operands. With `order`, its result has that order in memory."""
    args, kwargs = fx.map_arg((node.args, node.kwargs), value_of)
    with detect_fake_mode([args, value_of(node)]), enable_python_dispatcher(), torch.no_grad():
        if order is None:
            return node.target(*args, **kwargs)
        old = value_of(node)
        return torch.empty_permuted(old.shape, order, dtype=old.dtype, device=old.device)


def added(like: fx.Node, op: Any, *args: Any, **kwargs: Any) -> fx.Node:
    """A new node at the graph's insertion point. It has `like`'s source line and side of autograd."""
    node = like.graph.call_function(op, args, kwargs)
    node.meta = {key: value for key, value in like.meta.items() if key in _INHERITED}
    node.meta["val"] = traced_value(node)
    return node


def source_line(node: fx.Node) -> str | None:
    """The innermost line of the model that the node comes from, as `file:line`."""
    frames = [
        line.split('"') for line in (node.stack_trace or "").splitlines() if line.strip().startswith('File "')
    ]
    return f"{frames[-1][1]}:{frames[-1][2].split()[2].rstrip(',')}" if frames else None
