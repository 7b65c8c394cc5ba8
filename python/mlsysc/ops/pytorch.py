"""Sends a call through its PyTorch custom op when autograd, a tracer or a tensor's class has to see it."""

import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec

from mlsysc.runtime.arrays.pytorch import has_own_dispatch, is_intercepted, refuse_tangents

Parameters = ParamSpec("Parameters")


def visible_to_pytorch(op: Callable[Parameters, Any]) -> Callable[Parameters, Any]:
    """Other calls go straight to `op`, which spares them the dispatcher's host time."""
    name = op.__name__

    @functools.wraps(op)
    def call(*args: Parameters.args, **settings: Parameters.kwargs) -> Any:
        torch = sys.modules.get("torch")
        if torch is not None and _is_watched(torch, name, (*args, *settings.values())):
            from mlsysc.torch import functions

            return getattr(functions, name)(*args, **settings)
        return op(*args, **settings)

    return call


def _is_watched(torch: Any, name: str, values: tuple[Any, ...]) -> bool:
    if torch.compiler.is_compiling():
        return True
    if is_intercepted(torch):
        refuse_tangents(torch, name, values)
        return any(isinstance(value, torch.Tensor) for value in values)
    plain, tracks = torch.Tensor, torch.is_grad_enabled()
    for value in values:
        if isinstance(value, plain) and (
            (tracks and value.requires_grad) or (type(value) is not plain and has_own_dispatch(torch, value))
        ):
            return True
    return False
