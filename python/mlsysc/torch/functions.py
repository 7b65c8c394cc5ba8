"""The functions of `mlsysc.ops` as custom ops, which is how `torch.compile` and autograd see them."""

from typing import Any

import torch
from torch import Tensor

from mlsysc.errors import LaunchError
from mlsysc.ops import gemm, quantized
from mlsysc.ops.quantized.weight import QuantizedWeight
from mlsysc.runtime.dtypes import DTYPES
from mlsysc.torch import library, quantized_ops
from mlsysc.torch.attention_ops import attention, attention_backward, latent_attention, paged_attention
from mlsysc.torch.convolution_ops import conv2d
from mlsysc.torch.delta_rule_ops import gated_delta_rule
from mlsysc.torch.library import ACTIVATIONS, delivered, epilogue, needs_gradient, place_of
from mlsysc.torch.loss_ops import linear_cross_entropy

__all__ = [
    "attention",
    "attention_backward",
    "conv2d",
    "gated_delta_rule",
    "grouped_matmul",
    "latent_attention",
    "linear_cross_entropy",
    "matmul",
    "paged_attention",
    "quantized_matmul",
    "scaled_matmul",
]

_TYPES = {name: getattr(torch, each.torch) for each in DTYPES.values() for name in (each.name, each.torch)}


def _result_type(dtype: Any, out: Tensor | None, a: Tensor, *extras: Any) -> torch.dtype:
    """As gemm/forms.py decides it, since an op's result must be known before it runs."""
    if isinstance(dtype, torch.dtype):
        return dtype
    if dtype is not None:
        if (name := getattr(dtype, "__name__", str(dtype))) not in _TYPES:
            raise LaunchError(f"this product cannot have a result of type {name}")
        return _TYPES[name]
    if out is not None:
        return out.dtype
    if a.dtype == torch.int8 and all(extra is None for extra in extras):
        return torch.int32
    return torch.bfloat16 if a.element_size() == 1 else a.dtype


def _as_tensor(scale: Any, a: Tensor) -> Any:
    return a.new_full((), scale, dtype=torch.float32) if isinstance(scale, int | float) else scale


def matmul(
    a: Tensor,
    b: Tensor,
    *,
    bias: Tensor | None = None,
    activation: str | None = None,
    gate: Tensor | None = None,
    residual: Tensor | None = None,
    dtype: Any = None,
    tf32: bool = False,
    out: Tensor | None = None,
    **place: Any,
) -> Tensor:
    dtype = _result_type(dtype, out, a, bias, activation, gate, residual)
    settings = dtype, bool(tf32), False, *place_of(**place)
    is_nonlinear = gate is not None or activation is not None
    in_steps = is_nonlinear and activation in ACTIVATIONS and needs_gradient(a, b, bias, gate, residual)

    def product(arrays: dict[str, Any]) -> Tensor:
        a, b, gate, residual = (arrays[name] for name in ("a", "b", "gate", "residual"))
        if not in_steps:
            return library.matmul(a, b, None, None, bias, activation, gate, residual, *settings)
        result = library.matmul(a, b, None, None, bias, None, None, None, *settings)
        gated = None if gate is None else library.matmul(a, gate, *[None] * 6, *settings)
        return epilogue(result, activation, gated, residual)

    return delivered(gemm.on_matrices(product, {"a": a, "b": b, "gate": gate, "residual": residual}), out)


def scaled_matmul(
    a: Tensor,
    b: Tensor,
    a_scale: Any,
    b_scale: Any,
    *,
    bias: Tensor | None = None,
    activation: str | None = None,
    residual: Tensor | None = None,
    dtype: Any = None,
    out: Tensor | None = None,
    **place: Any,
) -> Tensor:
    scales, dtype = (
        (_as_tensor(a_scale, a), _as_tensor(b_scale, a)),
        _result_type(dtype, out, a, a_scale, b_scale),
    )
    result = library.matmul(
        a, b, *scales, bias, activation, None, residual, dtype, False, False, *place_of(**place)
    )
    return delivered(result, out)


def grouped_matmul(
    a: Tensor,
    b: Tensor,
    offsets: Tensor,
    *,
    a_scale: Any = None,
    b_scale: Any = None,
    bias: Tensor | None = None,
    activation: str | None = None,
    gate: Tensor | None = None,
    dtype: Any = None,
    tf32: bool = False,
    out: Tensor | None = None,
    **place: Any,
) -> Tensor:
    extras = _as_tensor(a_scale, a), _as_tensor(b_scale, a), bias, activation, gate
    dtype = _result_type(dtype, out, a, *extras)
    return delivered(
        library.grouped_matmul(a, b, offsets, *extras, dtype, bool(tf32), *place_of(**place)), out
    )


def quantized_matmul(
    x: Tensor,
    weight: QuantizedWeight,
    offsets: Tensor | None = None,
    *,
    bias: Tensor | None = None,
    activation: str | None = None,
    gate: QuantizedWeight | None = None,
    residual: Tensor | None = None,
    dtype: Any = None,
    out: Tensor | None = None,
    **place: Any,
) -> Tensor:
    quantized.check_weights({"weight": weight} if gate is None else {"weight": weight, "gate": gate})
    settings = _result_type(dtype, out, x), *place_of(**place)

    def product(each: QuantizedWeight, bias: Tensor | None, rest: tuple[Any, ...] = (None,) * 5) -> Any:
        parts = quantized_ops.flattened(each)
        return quantized_ops.quantized_matmul(x, *parts, offsets, bias, *rest, *settings)

    is_nonlinear = gate is not None or activation is not None
    if is_nonlinear and activation in ACTIVATIONS and needs_gradient(x, bias, residual):
        gated = None if gate is None else product(gate, None)
        return delivered(epilogue(product(weight, bias), activation, gated, residual), out)
    gate_arrays = (None,) * 3 if gate is None else quantized_ops.flattened(gate)[:3]
    return delivered(product(weight, bias, (activation, *gate_arrays, residual)), out)
