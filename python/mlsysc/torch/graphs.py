"""Reads the graphs that Dynamo captures, where one operation has several spellings."""

import operator
from typing import Any

import torch
from torch import fx
from torch.nn import functional

_SPELLINGS: dict[str, tuple[Any, ...]] = {
    "linear": (functional.linear,),
    "matmul": (operator.matmul, torch.matmul, torch.mm, torch.bmm, "matmul", "mm", "bmm"),
    "add": (operator.add, torch.add, "add"),
    "mul": (operator.mul, torch.mul, "mul"),
    "relu": (functional.relu, torch.relu, "relu"),
    "gelu": (functional.gelu,),
    "silu": (functional.silu,),
    "attention": (functional.scaled_dot_product_attention,),
}
_NAMES = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings}
_VIEWS = (getattr, operator.getitem, torch.t, torch.transpose, "t", "transpose", "view", "reshape")


def operation(node: Any) -> str | None:
    """What a node computes, if it is something that a kernel of ours can be part of."""
    is_call = isinstance(node, fx.Node) and node.op in ("call_function", "call_method")
    return _NAMES.get(node.target) if is_call else None


def example(node: Any) -> Any:
    """A tensor without data, with the shape, strides and type of a node's value, if that is a tensor."""
    value = node.meta.get("example_value") if isinstance(node, fx.Node) else None
    is_plain = isinstance(value, torch._subclasses.FakeTensor) and value.layout == torch.strided
    return value if is_plain else None


def arguments(node: fx.Node, *names: str) -> dict[str, Any]:
    """A call's arguments by name, however they were passed."""
    return {**dict(zip(names, node.args, strict=False)), **node.kwargs}


def is_known(condition: Any) -> bool:
    """Whether a condition on sizes holds for all the sizes that the graph may get."""
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    return bool(statically_known_true(condition))


def same_shape(first: Any, second: Any) -> bool:
    return len(first) == len(second) and all(is_known(x == y) for x, y in zip(first, second, strict=True))


def only_user(node: fx.Node) -> fx.Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def _only_reads(node: fx.Node) -> bool:
    if node.op in ("placeholder", "get_attr"):
        return True
    is_in_place = node.kwargs.get("inplace") or "out" in node.kwargs
    if is_in_place or (operation(node) in ("relu", "silu") and any(node.args[1:])):
        return False
    is_ours = getattr(node.target, "namespace", None) == "mlsysc"
    return is_ours or operation(node) is not None or node.target in _VIEWS


def may_delay(first: fx.Node, last: fx.Node) -> bool:
    """Whether what `first` reads is surely unchanged at `last`. Dynamo's graphs may write in place."""
    node = first
    while node is not last and _only_reads(node):
        node = node.next
    return node is last and _only_reads(last)
