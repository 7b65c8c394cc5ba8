"""The functions of `mlsysc.ops` as custom ops, which is how `torch.compile` and autograd see them."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from mlsysc._api import schedule_text
from mlsysc.errors import LaunchError
from mlsysc.ops import attending, gemm, quantized
from mlsysc.ops.quantized.weight import QuantizedWeight
from mlsysc.runtime.dtypes import DTYPES
from mlsysc.torch import library, quantized_ops

_ACTIVATIONS: dict[str | None, Callable[[Tensor], Tensor]] = {
    None: lambda x: x,
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_tanh": functools.partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
}
_TYPES = {name: getattr(torch, each.torch) for each in DTYPES.values() for name in (each.name, each.torch)}


def _needs_gradient(*operands: Any) -> bool:
    return torch.is_grad_enabled() and any(isinstance(x, Tensor) and x.requires_grad for x in operands)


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


def _place(target: str | None = None, schedule: Any = None, device: str | None = None) -> tuple[Any, ...]:
    return target, schedule_text(schedule) or None, device


def _delivered(result: Tensor, out: Tensor | None) -> Tensor:
    if out is not None and out.shape != result.shape:
        raise LaunchError(f"out has shape {tuple(out.shape)}, but the result has shape {tuple(result.shape)}")
    return result if out is None else out.copy_(result)


def _as_tensor(scale: Any, a: Tensor) -> Any:
    return a.new_full((), scale, dtype=torch.float32) if isinstance(scale, int | float) else scale


def _epilogue(sums: Tensor, activation: str | None, gated: Tensor | None, residual: Tensor | None) -> Tensor:
    """In steps of PyTorch's, since the gradient needs the values before the activation."""
    activate = _ACTIVATIONS[activation]
    result = activate(sums) if gated is None else sums * activate(gated)
    return result if residual is None else (result + residual).to(sums.dtype)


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
    settings = dtype, bool(tf32), False, *_place(**place)
    is_nonlinear = gate is not None or activation is not None
    in_steps = is_nonlinear and activation in _ACTIVATIONS and _needs_gradient(a, b, bias, gate, residual)

    def product(arrays: dict[str, Any]) -> Tensor:
        a, b, gate, residual = (arrays[name] for name in ("a", "b", "gate", "residual"))
        if not in_steps:
            return library.matmul(a, b, None, None, bias, activation, gate, residual, *settings)
        result = library.matmul(a, b, None, None, bias, None, None, None, *settings)
        gated = None if gate is None else library.matmul(a, gate, *[None] * 6, *settings)
        return _epilogue(result, activation, gated, residual)

    return _delivered(gemm.on_matrices(product, {"a": a, "b": b, "gate": gate, "residual": residual}), out)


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
        a, b, *scales, bias, activation, None, residual, dtype, False, False, *_place(**place)
    )
    return _delivered(result, out)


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
    return _delivered(
        library.grouped_matmul(a, b, offsets, *extras, dtype, bool(tf32), *_place(**place)), out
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
    settings = _result_type(dtype, out, x), *_place(**place)

    def product(each: QuantizedWeight, bias: Tensor | None, epilogue: tuple[Any, ...] = (None,) * 5) -> Any:
        parts = quantized_ops.flattened(each)
        return quantized_ops.quantized_matmul(x, *parts, offsets, bias, *epilogue, *settings)

    is_nonlinear = gate is not None or activation is not None
    if is_nonlinear and activation in _ACTIVATIONS and _needs_gradient(x, bias, residual):
        gated = None if gate is None else product(gate, None)
        return _delivered(_epilogue(product(weight, bias), activation, gated, residual), out)
    gate_arrays = (None,) * 3 if gate is None else quantized_ops.flattened(gate)[:3]
    return _delivered(product(weight, bias, (activation, *gate_arrays, residual)), out)


_eager_attention = torch.compiler.disable(attending.attention)


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: Any = False,
    scale: Any = None,
    *,
    out: Any = None,
    **settings: Any,
) -> Any:
    """A custom op cannot hold a function, so the variants of attention break the graph."""
    place = {name: settings[name] for name in ("target", "schedule", "device") if name in settings}
    if any(value is not None and value is not False for name, value in settings.items() if name not in place):
        return _eager_attention(q, k, v, causal, scale, out=out, **settings)
    aligned = "bottom_right" if causal is True else causal or None
    return _delivered(library.attention(q, k, v, aligned, scale, False, *_place(**place)), out)


def paged_attention(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    block_table: Tensor,
    seq_lens: Tensor,
    scale: float | None = None,
    *,
    out: Tensor | None = None,
    **place: Any,
) -> Tensor:
    result = library.paged_attention(q, k_cache, v_cache, block_table, seq_lens, scale, *_place(**place))
    return _delivered(result, out)
