"""Sends a call through its PyTorch custom op when `torch.compile` or autograd has to see it."""

import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec

Parameters = ParamSpec("Parameters")


def visible_to_pytorch(op: Callable[Parameters, Any]) -> Callable[Parameters, Any]:
    """Other calls go straight to `op`, which spares them the dispatcher's host time."""
    name = op.__name__

    @functools.wraps(op)
    def call(*args: Parameters.args, **settings: Parameters.kwargs) -> Any:
        torch = sys.modules.get("torch")
        if torch is not None and _is_watched(torch, (*args, *settings.values())):
            from mlsysc.torch import functions

            return getattr(functions, name)(*args, **settings)
        return op(*args, **settings)

    return call


def _is_watched(torch: Any, values: tuple[Any, ...]) -> bool:
    if torch.compiler.is_compiling():
        return True
    if torch.is_grad_enabled():
        for value in values:
            if isinstance(value, torch.Tensor) and value.requires_grad:
                return True
    return False
