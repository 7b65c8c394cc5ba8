"""`conv2d` as a custom op, with its gradients."""

from typing import Any

import torch
from torch import Tensor

from mlsysc.ops import convolution
from mlsysc.torch.library import ACTIVATIONS, define, delivered, epilogue, needs_gradient, place_of, placed


def _result(x: Tensor, w: Tensor, settings: tuple[Any, ...], dtype: torch.dtype) -> Tensor:
    """`settings` are the stride, the padding of both sides together, and the dilation."""
    axes = zip(x.shape[2:], w.shape[2:], *settings, strict=True)
    sizes = [(size + added - (taps - 1) * gap - 1) // step + 1 for size, taps, step, added, gap in axes]
    order = torch.channels_last if x.stride(1) == 1 and x.shape[1] > 1 else torch.contiguous_format
    return torch.empty((x.shape[0], w.shape[0], *sizes), dtype=dtype, device=x.device, memory_format=order)


@define(
    "conv2d",
    "Tensor x, Tensor w, Tensor? bias, int[] stride, int[] padding, int[] dilation, int groups, "
    "str? activation, Tensor? residual, ScalarType dtype",
)
def _conv2d(x: Tensor, w: Tensor, bias: Tensor | None, *rest: Any) -> Any:
    stride, padding, dilation, groups, activation, residual, dtype = rest[:7]
    keywords = {"activation": activation, "residual": residual, "out": _result(x, w, rest[:3], dtype)}
    each_side = "same" if any(n % 2 for n in padding) else [n // 2 for n in padding]
    return convolution.conv2d(
        x, w, bias, stride, each_side, dilation, groups, **keywords, **placed(*rest[7:])
    )


@_conv2d.register_fake
def _(x: Tensor, w: Tensor, bias: Tensor | None, *rest: Any) -> Tensor:
    return _result(x, w, rest[:3], rest[6])


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.settings = inputs[3:7]


def _gradients(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    """By PyTorch's kernels, which pad both sides alike. `conv2d` keeps activations out of this op."""
    (x, w), (stride, padding, dilation, groups), needs = ctx.saved_tensors, ctx.settings, ctx.needs_input_grad
    wider = (
        torch.nn.functional.pad(x, (0, padding[1] % 2, 0, padding[0] % 2))
        if any(n % 2 for n in padding)
        else x
    )
    dx, dw, d_bias = torch.ops.aten.convolution_backward(
        *(gradient.to(x.dtype), wider, w, [w.shape[0]], stride, [n // 2 for n in padding], dilation),
        *(False, [0, 0], groups, needs[:3]),
    )
    gradients: list[Tensor | None] = [None] * len(needs)
    gradients[:3] = (
        dx[:, :, : x.shape[2], : x.shape[3]] if needs[0] else None,
        dw,
        d_bias if needs[2] else None,
    )
    if len(needs) > 8 and needs[8]:
        gradients[8] = gradient
    return tuple(gradients)


_conv2d.register_autograd(_gradients, setup_context=_save)


def conv2d(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    *,
    activation: str | None = None,
    residual: Tensor | None = None,
    out: Tensor | None = None,
    **place: Any,
) -> Tensor:
    strides, added, dilations = convolution.settings_of(w.shape, stride, padding, dilation)
    settings, rest = (
        (strides, added, dilations, groups),
        (x.dtype if out is None else out.dtype, *place_of(**place)),
    )
    if activation is not None and activation in ACTIVATIONS and needs_gradient(x, w, bias, residual):
        return delivered(
            epilogue(_conv2d(x, w, bias, *settings, None, None, *rest), activation, None, residual), out
        )
    return delivered(_conv2d(x, w, bias, *settings, activation, residual, *rest), out)
