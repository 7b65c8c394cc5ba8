"""`gated_delta_rule` as a custom op. It has no gradient."""

from typing import Any

import torch
from torch import Tensor

from mlsysc.ops import delta_rule
from mlsysc.torch.library import define, delivered, place_of, placed


@define(
    "gated_delta_rule",
    "Tensor q, Tensor k, Tensor v, Tensor g, Tensor beta, float? scale, Tensor? initial_state, "
    "bool return_state",
    "(Tensor, Tensor)",
)
def _gated_delta_rule(*arguments: Any) -> Any:
    results = delta_rule.gated_delta_rule(*arguments[:8], **placed(*arguments[8:]))
    return results if arguments[7] else (results, results.new_empty(0, dtype=torch.float32))


@_gated_delta_rule.register_fake
def _(q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> Any:
    state = (v.shape[0], v.shape[2], k.shape[3], v.shape[3]) if rest[4] else (0,)
    return v.new_empty(v.shape), v.new_empty(state, dtype=torch.float32)


def gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    return_state: bool = False,
    *,
    out: Tensor | None = None,
    **place: Any,
) -> Any:
    result, state = _gated_delta_rule(
        q, k, v, g, beta, scale, initial_state, return_state, *place_of(**place)
    )
    return (delivered(result, out), state) if return_state else delivered(result, out)
