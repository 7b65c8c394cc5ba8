"""Keeps `scaled_dot_product_attention` whole while a graph is traced, as two ops that `mlsysc.ops` runs.

PyTorch would choose one of its own kernels during tracing, each with other ops and other saved tensors.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch._guards import detect_fake_mode
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import _disable_current_modes, is_traceable_wrapper_subclass

from mlsysc.ops.attending import HEAD_DIMS
from mlsysc.torch import randomness
from mlsysc.torch.decompositions import in_order
from mlsysc.torch.settings import Settings
from mlsysc.torch.sizes import Size, are_equal, memory_order, static

PYTORCHS = torch.ops.aten.scaled_dot_product_attention.default
_SETTINGS = "Tensor? bias, Tensor? seed, bool causal, float? scale, float dropout"

torch.library.define(
    "mlsysc::attend", f"(Tensor q, Tensor k, Tensor v, {_SETTINGS}, int[] order) -> (Tensor, Tensor)"
)
torch.library.define(
    "mlsysc::attend_backward",
    f"(Tensor d_out, Tensor q, Tensor k, Tensor v, Tensor out, Tensor lse, {_SETTINGS}, bool learns_bias)"
    " -> Tensor[]",
)
FORWARD, BACKWARD = torch.ops.mlsysc.attend.default, torch.ops.mlsysc.attend_backward.default


def _empty(shape: Sequence[Size], order: Sequence[int], like: Tensor) -> Tensor:
    return torch.empty_permuted(shape, order, dtype=like.dtype, device=like.device)


@torch.library.register_fake("mlsysc::attend")
def empty_results(q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    """`order` is that of the result's axes in memory."""
    return _empty([*q.shape[:3], v.shape[3]], rest[-1], q), q.new_empty(q.shape[:3], dtype=torch.float32)


@torch.library.register_fake("mlsysc::attend_backward")
def empty_gradients(d_out: Tensor, *rest: Any) -> list[Tensor]:
    bias, learns_bias = rest[5], rest[-1]
    gradients = [_empty(x.shape, [*(axis for axis in memory_order(x) if axis != 3), 3], x) for x in rest[:3]]
    return [*gradients, bias.new_empty(bias.shape)] if learns_bias else gradients


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:3], *output, *inputs[3:5])
    ctx.mark_non_differentiable(output[1])
    ctx.settings = *inputs[5:8], inputs[3] is not None and inputs[3].requires_grad


def _gradients(ctx: Any, d_out: Tensor, _: Any) -> tuple[Tensor | None, ...]:
    gradients = BACKWARD(d_out, *ctx.saved_tensors, *ctx.settings)
    return *gradients, *[None] * (len(ctx.needs_input_grad) - len(gradients))


torch.library.register_autograd("mlsysc::attend", _gradients, setup_context=_save)


def _suits_our_kernels(q: Tensor, k: Tensor, v: Tensor) -> bool:
    if q.dtype not in (torch.float16, torch.bfloat16) or {q.dim(), k.dim(), v.dim()} != {4}:
        return False
    if not are_equal([q.shape[0], *k.shape[:3]], [k.shape[0], *v.shape[:3]]) or 0 in map(
        static, (q.numel(), k.numel())
    ):
        return False
    # Kernels are compiled for these sizes, so they become fixed.
    return int(q.shape[1]) % int(k.shape[1]) == 0 and all(int(x.shape[3]) in HEAD_DIMS for x in (q, v))


def _order_of_result(*args: Any, **kwargs: Any) -> tuple[int, ...]:
    """That of PyTorch's own kernel, for which the views that follow were written."""
    mode = detect_fake_mode(args)

    def stand_in(x: Any) -> Any:
        if not isinstance(x, Tensor):
            return x
        empty = torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device)
        return empty.requires_grad_(x.requires_grad)

    with _disable_current_modes(), mode:
        return memory_order(_pytorchs(*map(stand_in, args), **kwargs))


def _pytorchs(*args: Any, **kwargs: Any) -> Tensor:
    return PYTORCHS._op_dk(DispatchKey.CompositeImplicitAutograd, *args, **kwargs)


def attention_for(settings: Settings, uses_kernels: bool = True) -> Callable[..., Tensor]:
    """What our kernels cannot take is PyTorch's, or if nothing may be, two products and a softmax."""

    def attend(
        q: Tensor,
        k: Tensor,
        v: Tensor,
        attn_mask: Tensor | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        **keywords: Any,
    ) -> Tensor:
        given = q, k, v, attn_mask, dropout_p, is_causal
        is_wrapped = (
            any(map(is_traceable_wrapper_subclass, given[:4])) or torch._C._are_functorch_transforms_active()
        )
        if is_wrapped or not settings.takes(q.device) or free_unbacked_symbols([q.shape, k.shape]):
            return _pytorchs(*given, **keywords)
        is_ours = uses_kernels and _suits_our_kernels(q, k, v)
        is_ours = is_ours and not (dropout_p and settings.of_inductor("fallback_random"))
        if not is_ours and not settings.insists:
            return _pytorchs(*given, **keywords)
        order = _order_of_result(*given, **keywords)
        if is_ours:
            seed = randomness.new_seed(q.device) if dropout_p else None
            return FORWARD(q, k, v, attn_mask, seed, is_causal, keywords.get("scale"), dropout_p, order)[0]
        with sdpa_kernel(SDPBackend.MATH):
            return in_order(_pytorchs(*given, **keywords), order)

    return attend


@contextmanager
def taking_attention(settings: Settings) -> Iterator[None]:
    """Tracing goes through Python's dispatcher, which finds ours first. Eager calls never do."""
    PYTORCHS.py_impl(DispatchKey.CompositeImplicitAutograd)(attention_for(settings))
    try:
        yield
    finally:
        del PYTORCHS.py_kernels[DispatchKey.CompositeImplicitAutograd]
        PYTORCHS._dispatch_cache.clear()
