"""`quantized_matmul` as a custom op. A weight crosses PyTorch's dispatcher as a list of its arrays."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mlsysc.errors import LaunchError
from mlsysc.ops import quantized
from mlsysc.ops.quantized.weight import QuantizedWeight
from mlsysc.torch import library

_WEIGHT = "Tensor words, Tensor scales, Tensor? zeros, Tensor? order, int[] shape, str format"


def flattened(weight: QuantizedWeight) -> tuple[Any, ...]:
    return weight.words, weight.scales, weight.zeros, weight.order, list(weight.shape), weight.format


def _weight(parts: Sequence[Any]) -> QuantizedWeight:
    return QuantizedWeight(tuple(parts[4]), parts[5], *parts[:4])


@library.define("dequantize", f"{_WEIGHT}, ScalarType dtype")
def dequantize(*arguments: Any) -> Any:
    return _weight(arguments).dequantize(arguments[6])


@dequantize.register_fake
def _(words: Tensor, *rest: Any) -> Tensor:
    return words.new_empty(rest[3], dtype=rest[5])


@library.define(
    "quantized_matmul",
    f"Tensor x, {_WEIGHT}, Tensor? offsets, Tensor? bias, str? activation, Tensor? gate_words, "
    "Tensor? gate_scales, Tensor? gate_zeros, Tensor? residual, ScalarType dtype",
)
def quantized_matmul(x: Tensor, *rest: Any) -> Any:
    offsets, bias, activation, *gate, residual, dtype = rest[6:14]
    return quantized.quantized_matmul(
        *(x, _weight(rest), offsets),
        bias=bias,
        activation=activation,
        gate=None if gate[0] is None else _weight([*gate, None, *rest[4:6]]),
        residual=residual,
        dtype=dtype,
        **library.placed(*rest[14:]),
    )


@quantized_matmul.register_fake
def _(x: Tensor, *rest: Any) -> Tensor:
    return x.new_empty((*x.shape[:-1], rest[4][-2]), dtype=rest[13])


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.dtype, ctx.layout, (ctx.target, _, ctx.device) = inputs[0].dtype, inputs[5:7], inputs[15:]
    ctx.is_linear = inputs[7] is None and inputs[9] is None and inputs[10] is None
    ctx.save_for_backward(*inputs[1:5])


def _gradients(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    """The weight is constant. It is unpacked for as long as the one product takes."""
    if not ctx.is_linear:
        raise LaunchError("a quantised product with experts has no gradient.\nnote: detach its operands")
    needs, rows = ctx.needs_input_grad, gradient.reshape(-1, gradient.shape[-1])
    gradients: list[Tensor | None] = [None] * len(needs)
    if needs[0]:
        weight = dequantize(*ctx.saved_tensors, *ctx.layout, ctx.dtype)
        settings = ctx.dtype, False, False, ctx.target, None, ctx.device
        product = library.matmul(rows.to(ctx.dtype), weight, *[None] * 6, *settings)
        gradients[0] = product.reshape(*gradient.shape[:-1], weight.shape[1])
    if needs[8]:
        gradients[8] = rows.sum(0, dtype=torch.float32)
    if needs[13]:
        gradients[13] = gradient
    return tuple(gradients)


quantized_matmul.register_autograd(_gradients, setup_context=_save)
