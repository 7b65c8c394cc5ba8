"""`linear_cross_entropy` as custom ops. The backward one finishes in place what the forward one began."""

from typing import Any

import torch
from torch import Tensor

from mlsysc.ops.cross_entropy import Loss, check_reduction
from mlsysc.torch.library import define, delivered, needs_gradient, place_of, placed

_CALL = "Tensor x, Tensor weight, Tensor labels, int ignore_index"


def _checked(call: tuple[Any, ...], place: tuple[Any, ...]) -> Loss:
    return Loss(*call, **placed(*place))


@define("token_losses", f"{_CALL}, bool with_gradients", "(Tensor, Tensor, Tensor, Tensor)")
def _forward(*arguments: Any) -> Any:
    found = _checked(arguments[:4], arguments[5:]).forward(arguments[4])
    return tuple(arguments[0].new_empty(0) if each is None else each for each in found)


@_forward.register_fake
def _(x: Tensor, weight: Tensor, labels: Tensor, ignore_index: int, with_gradients: bool, *place: Any) -> Any:
    tokens = labels.numel()
    shapes = [(tokens, x.shape[-1]), weight.shape] if with_gradients else [(0,)] * 2
    return *(x.new_empty(tokens, dtype=torch.float32) for _ in range(2)), *map(x.new_empty, shapes)


@define(
    "token_losses_backward",
    f"{_CALL}, Tensor lse, Tensor scales, Tensor(a!) dx, Tensor(b!) kept, bool of_weight",
    "()",
    mutates=("dx", "kept"),
)
def _backward(*arguments: Any) -> None:
    _checked(arguments[:4], arguments[9:]).backward(*arguments[4:9])


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    """What will be overwritten is not among the saved tensors, so that a second backward pass can redo it."""
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*inputs[:3])
    ctx.ignore_index, ctx.place, ctx.begun = inputs[3], inputs[5:], [each.detach() for each in output[1:]]


def _gradients(ctx: Any, scales: Tensor, *_: Any) -> tuple[Tensor | None, ...]:
    call, needs = (*ctx.saved_tensors, ctx.ignore_index), ctx.needs_input_grad
    with torch.no_grad():
        (lse, dx, kept), ctx.begun = ctx.begun or _forward(*call, True, *ctx.place)[1:], None
        _backward(*call, lse, scales.contiguous(), dx, kept, needs[1], *ctx.place)
    return dx.view(call[0].shape), kept if needs[1] else None, *[None] * (len(needs) - 2)


_forward.register_autograd(_gradients, setup_context=_save)


def linear_cross_entropy(
    x: Tensor,
    weight: Tensor,
    labels: Tensor,
    ignore_index: int = -100,
    reduction: str = "mean",
    *,
    return_gradients: bool = False,
    out: Tensor | None = None,
    **place: Any,
) -> Any:
    check_reduction(reduction)
    call, where = (x, weight, labels, ignore_index), place_of(**place)
    if return_gradients:
        call = x.detach(), weight.detach(), labels, ignore_index
    losses, lse, dx, kept = _forward(*call, return_gradients or needs_gradient(x, weight), *where)
    count = (labels != ignore_index).sum() if reduction == "mean" else 1
    loss = delivered(losses.view(labels.shape) if reduction == "none" else losses.sum() / count, out)
    if not return_gradients:
        return loss
    _backward(*call, lse, torch.ones_like(lse) / count, dx, kept, True, *where)
    return loss, dx.view(x.shape), kept
