"""Keeps `scaled_dot_product_attention` whole while a graph is traced, as two ops that `mlsysc.ops` runs.

PyTorch would choose one of its own kernels during tracing, each with other ops and other saved tensors.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch._guards import detect_fake_mode
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import _disable_current_modes, is_traceable_wrapper_subclass

from mlsysc.ops.attending import HEAD_DIMS
from mlsysc.torch import randomness
from mlsysc.torch.decompositions import in_order
from mlsysc.torch.settings import Settings
from mlsysc.torch.sizes import are_equal, is_known, memory_order, static

_PYTORCHS = torch.ops.aten.scaled_dot_product_attention.default
_SETTINGS = "Tensor? bias, Tensor? seed, bool causal, float? scale, float dropout"

torch.library.define(
    "mlsysc::attend", f"(Tensor q, Tensor k, Tensor v, {_SETTINGS}, int[] order) -> (Tensor, Tensor)"
)
torch.library.define(
    "mlsysc::attend_backward",
    f"(Tensor d_out, Tensor q, Tensor k, Tensor v, Tensor out, Tensor lse, {_SETTINGS})"
    " -> (Tensor, Tensor, Tensor)",
)
FORWARD, BACKWARD = torch.ops.mlsysc.attend.default, torch.ops.mlsysc.attend_backward.default


def _empty(like: Tensor, order: Sequence[int]) -> Tensor:
    return torch.empty_permuted(like.shape, order, dtype=like.dtype, device=like.device)


@torch.library.register_fake("mlsysc::attend")
def _(q: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    return _empty(q, rest[-1]), q.new_empty(q.shape[:-1], dtype=torch.float32)


@torch.library.register_fake("mlsysc::attend_backward")
def _(d_out: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    return tuple(_empty(x, [*(axis for axis in memory_order(x) if axis != 3), 3]) for x in rest[:3])


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:3], *output, *inputs[3:5])
    ctx.mark_non_differentiable(output[1])
    ctx.settings = inputs[5:8]


def _gradients(ctx: Any, d_out: Tensor, _: Any) -> tuple[Tensor | None, ...]:
    return *BACKWARD(d_out, *ctx.saved_tensors, *ctx.settings), *[None] * 6


torch.library.register_autograd("mlsysc::attend", _gradients, setup_context=_save)


def _suits_our_kernels(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, dropout: Any, scale: Any
) -> bool:
    if q.dtype not in (torch.float16, torch.bfloat16) or {q.dim(), k.dim(), v.dim()} != {4}:
        return False
    is_plain = (
        mask is None
        and not dropout
        and not (torch.is_grad_enabled() and any(x.requires_grad for x in (q, k, v)))
    )
    sizes_fit = (
        are_equal(k.shape, v.shape) and is_known(q.shape[0] == k.shape[0]) and q.shape[1] % k.shape[1] == 0
    )
    return (
        is_plain
        and sizes_fit
        and int(q.shape[3]) in HEAD_DIMS
        and all(static(x.numel()) != 0 for x in (q, k))
    )


def _order_of_result(*args: Any, **kwargs: Any) -> tuple[int, ...]:
    """That of PyTorch's own kernel, for which the views that follow were written."""
    mode = detect_fake_mode()

    def stand_in(x: Any) -> Any:
        if not isinstance(x, Tensor):
            return x
        empty = torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device)
        return empty.requires_grad_(x.requires_grad)

    with _disable_current_modes(), mode:
        return memory_order(_pytorchs(*map(stand_in, args), **kwargs))


def _pytorchs(*args: Any, **kwargs: Any) -> Tensor:
    return _PYTORCHS._op_dk(DispatchKey.CompositeImplicitAutograd, *args, **kwargs)


@contextmanager
def taking_attention(settings: Settings, uses_kernels: bool = True) -> Iterator[None]:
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
        given, scale = (q, k, v, attn_mask, dropout_p, is_causal), keywords.get("scale")
        is_wrapped = any(is_traceable_wrapper_subclass(x) for x in given[:4])
        if is_wrapped or torch._C._are_functorch_transforms_active() or not settings.takes(q.device):
            return _pytorchs(*given, **keywords)
        is_ours = uses_kernels and _suits_our_kernels(q, k, v, attn_mask, dropout_p, scale)
        if not is_ours and not settings.insists:
            return _pytorchs(*given, **keywords)
        order = _order_of_result(*given, **keywords)
        if is_ours:
            seed = randomness.new_seed(q.device) if dropout_p else None
            return FORWARD(q, k, v, attn_mask, seed, is_causal, scale, dropout_p, order)[0]
        with sdpa_kernel(SDPBackend.MATH):
            return in_order(_pytorchs(*given, **keywords), order)

    # Tracing goes through Python's dispatcher, which looks here first. Eager calls never do.
    _PYTORCHS.py_impl(DispatchKey.CompositeImplicitAutograd)(attend)
    try:
        yield
    finally:
        del _PYTORCHS.py_kernels[DispatchKey.CompositeImplicitAutograd]
        _PYTORCHS._dispatch_cache.clear()
