"""Sends a call through its PyTorch custom op when autograd, a tracer or a tensor's class has to see it."""

import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec

from mlsysc.runtime.arrays.pytorch import is_watched

Parameters = ParamSpec("Parameters")


def visible_to_pytorch(op: Callable[Parameters, Any]) -> Callable[Parameters, Any]:
    """Other calls go straight to `op`, which spares them the dispatcher's host time."""
    name = op.__name__

    @functools.wraps(op)
    def call(*args: Parameters.args, **settings: Parameters.kwargs) -> Any:
        torch = sys.modules.get("torch")
        if torch is not None and (
            torch.compiler.is_compiling() or is_watched(torch, name, (*args, *settings.values()))
        ):
            from mlsysc.torch import functions

            return getattr(functions, name)(*args, **settings)
        return op(*args, **settings)

    return call
