"""The custom ops in `torch.ops.mlsysc`: what each runs, the shape that it gives, and matmul's gradients."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from mlsysc._api import schedule_text
from mlsysc.errors import LaunchError
from mlsysc.ops import attending, gemm

ACTIVATIONS: dict[str | None, Callable[[Tensor], Tensor]] = {
    None: lambda x: x,
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_tanh": functools.partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
}
# Every op ends with these, as every function of mlsysc.ops does.
_PLACE = "str? target=None, str? schedule=None, str? device=None"


def define(name: str, parameters: str, results: str = "Tensor", mutates: tuple[str, ...] = ()) -> Any:
    return torch.library.custom_op(
        f"mlsysc::{name}", mutates_args=mutates, schema=f"({parameters}, {_PLACE}) -> {results}"
    )


def placed(
    target: str | None = None, schedule: str | None = None, device: str | None = None
) -> dict[str, Any]:
    return {"target": target, "schedule": schedule, "device": device}


def place_of(target: str | None = None, schedule: Any = None, device: str | None = None) -> tuple[Any, ...]:
    return target, schedule_text(schedule) or None, device


def needs_gradient(*operands: Any) -> bool:
    return torch.is_grad_enabled() and any(isinstance(x, Tensor) and x.requires_grad for x in operands)


def epilogue(sums: Tensor, activation: str | None, gated: Tensor | None, residual: Tensor | None) -> Tensor:
    """In steps of PyTorch's, since the gradient needs the values before the activation."""
    activate = ACTIVATIONS[activation]
    result = activate(sums) if gated is None else sums * activate(gated)
    return result if residual is None else (result + residual).to(sums.dtype)


def delivered(result: Tensor, out: Tensor | None) -> Tensor:
    if out is not None and out.shape != result.shape:
        raise LaunchError(f"out has shape {tuple(out.shape)}, but the result has shape {tuple(result.shape)}")
    return result if out is None else out.copy_(result)


@define(
    "matmul",
    "Tensor a, Tensor b, Tensor? a_scale, Tensor? b_scale, Tensor? bias, str? activation, Tensor? gate, "
    "Tensor? residual, ScalarType dtype, bool tf32, bool open_k",
)
def matmul(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor | None,
    b_scale: Tensor | None,
    bias: Tensor | None,
    activation: str | None,
    gate: Tensor | None,
    residual: Tensor | None,
    dtype: torch.dtype,
    tf32: bool,
    open_k: bool,
    *place: Any,
) -> Tensor:
    arrays = {"a": a, "b": b, "a_scale": a_scale, "b_scale": b_scale, "gate": gate}
    arrays |= {"bias": bias, "residual": residual}
    return gemm.calls.call(arrays, None, activation, dtype, tf32, **placed(*place), open_k=open_k)


@matmul.register_fake
def _(a: Tensor, b: Tensor, *rest: Any) -> Tensor:
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return a.new_empty((*batch, a.shape[-2], b.shape[-1]), dtype=rest[6])


def _save_factors(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    a, b, a_scale, b_scale, _, activation, gate, _, _, ctx.tf32, _, ctx.target, _, ctx.device = inputs
    ctx.is_linear = a.element_size() > 1 and all(
        each is None for each in (a_scale, b_scale, activation, gate)
    )
    ctx.save_for_backward(a, b)


def _gradients(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    """The forward schedule is not used, since it was chosen for other shapes."""
    if not ctx.is_linear:
        raise LaunchError(
            "a product with scales or 8-bit factors has no gradient.\nnote: detach its operands"
        )
    (a, b), needs = ctx.saved_tensors, ctx.needs_input_grad
    narrow = gradient.to(a.dtype)

    def product(left: Tensor, right: Tensor, like: Tensor, open_k: bool = False) -> Tensor:
        """Broadcast batches are added in f32. A weight's gradient gets its layout, which saves a copy."""
        if like.stride(-1) != 1 and like.stride(-2) == 1 and like is b:
            return product(right.mT, left.mT, like.mT, open_k).mT
        is_summed = like.shape[:-2] != torch.broadcast_shapes(left.shape[:-2], right.shape[:-2])
        settings = torch.float32 if is_summed else a.dtype, ctx.tf32, open_k, ctx.target, None, ctx.device
        return matmul(left, right, *[None] * 6, *settings).sum_to_size(like.shape).to(like.dtype)

    gradients: list[Tensor | None] = [None] * len(needs)
    if needs[0]:
        gradients[0] = product(narrow, b.mT, a)
    if needs[1] and b.dim() == 2:  # The sum runs over the tokens, so K is the size that must stay open.
        gradients[1] = product(a.flatten(0, -2).mT, narrow.flatten(0, -2), b, open_k=True)
    elif needs[1]:
        gradients[1] = product(a.mT, narrow, b)
    if needs[4]:
        gradients[4] = gradient.flatten(0, -2).sum(0, dtype=torch.float32)
    if needs[7]:
        gradients[7] = gradient
    return tuple(gradients)


matmul.register_autograd(_gradients, setup_context=_save_factors)


@define(
    "grouped_matmul",
    "Tensor a, Tensor b, Tensor offsets, Tensor? a_scale, Tensor? b_scale, Tensor? bias, str? activation, "
    "Tensor? gate, ScalarType dtype, bool tf32",
)
def grouped_matmul(a: Tensor, b: Tensor, offsets: Tensor, *rest: Any) -> Tensor:
    names = (
        "a_scale",
        "b_scale",
        "bias",
        "activation",
        "gate",
        "dtype",
        "tf32",
        "target",
        "schedule",
        "device",
    )
    return gemm.grouped_matmul(a, b, offsets, **dict(zip(names, rest, strict=False)))


@grouped_matmul.register_fake
def _(a: Tensor, b: Tensor, offsets: Tensor, *rest: Any) -> Tensor:
    return a.new_empty((a.shape[0], b.shape[-1]), dtype=rest[5])


def _attention_result(q: Tensor, v: Tensor, heads_inside: bool) -> Tensor:
    _, heads, length, width = shape = *q.shape[:-1], v.shape[-1]
    if not heads_inside:
        return q.new_empty(shape)
    return q.new_empty_strided(shape, (length * heads * width, width, heads * width, 1))


@define("attention", "Tensor q, Tensor k, Tensor v, str? causal, float? scale, bool heads_inside")
def attention(
    q: Tensor, k: Tensor, v: Tensor, causal: str | None, scale: float | None, heads_inside: bool, *place: Any
) -> Tensor:
    """With `heads_inside`, the result lies in memory as [batch, length, heads, dim]."""
    out = _attention_result(q, v, heads_inside)
    return attending.attention(q, k, v, causal or False, scale, out=out, **placed(*place))


@attention.register_fake
def _(q: Tensor, k: Tensor, v: Tensor, causal: Any, scale: Any, heads_inside: bool, *place: Any) -> Tensor:
    return _attention_result(q, v, heads_inside)


@define(
    "paged_attention",
    "Tensor q, Tensor k_cache, Tensor v_cache, Tensor block_table, Tensor seq_lens, float? scale",
)
def paged_attention(*arguments: Any) -> Tensor:
    return attending.paged_attention(*arguments[:6], **placed(*arguments[6:]))


@paged_attention.register_fake
def _(q: Tensor, k_cache: Tensor, v_cache: Tensor, *rest: Any) -> Tensor:
    return q.new_empty((*q.shape[:-1], v_cache.shape[-1]))
