"""Linear layers with quantised weights, and swapping a model's layers for them."""

from collections.abc import Callable, Collection
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from mlsysc import ops
from mlsysc.errors import LaunchError
from mlsysc.ops.quantized.arrays import as_tensor
from mlsysc.ops.quantized.weight import ARRAYS, QuantizedWeight

Model = TypeVar("Model", bound=nn.Module)
_HALVES = (torch.float16, torch.bfloat16)
_READ_WEIGHTS = (nn.MultiheadAttention, nn.TransformerEncoderLayer)
"""These read their layers' `weight`, and need not call them."""


class QuantizedLinear(nn.Module):  # type: ignore[misc]
    """`torch.nn.Linear` with a `QuantizedWeight`, whose arrays are its buffers."""

    def __init__(self, weight: QuantizedWeight, bias: Tensor | None = None) -> None:
        super().__init__()
        self.out_features, self.in_features = weight.shape
        self.format = weight.format
        state = weight.state_dict()
        for name in ("header", *ARRAYS):
            self.register_buffer(name, as_tensor(state[name]) if name in state else None)
        self.bias = bias if bias is None or isinstance(bias, nn.Parameter) else nn.Parameter(as_tensor(bias))

    @property
    def quantized_weight(self) -> QuantizedWeight:
        arrays = self.words, self.scales, self.zeros, self.order
        return QuantizedWeight((self.out_features, self.in_features), self.format, *arrays)

    def forward(self, x: Tensor) -> Any:
        if x.dtype in _HALVES:
            return ops.quantized_matmul(x, self.quantized_weight, bias=self.bias)
        return ops.quantized_matmul(x.bfloat16(), self.quantized_weight, bias=self.bias, dtype=x.dtype)

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}, format={self.format}, bias={self.bias is not None}"

    def _apply(self, function: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """`model.half()` must not round the scales: they move, as the integers do, and keep their type."""
        floats = {name: each for name in ("scales", "zeros") if (each := self._buffers[name]) is not None}
        self._buffers.update({name: each.view(torch.int8) for name, each in floats.items()})
        super()._apply(function, recurse)
        self._buffers.update({name: getattr(self, name).view(each.dtype) for name, each in floats.items()})
        return self

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        saved, own = state.get(f"{prefix}header"), self.get_buffer("header")
        if saved is not None and saved.tolist() != own.tolist():
            raise LaunchError(
                f"{prefix}header gives the version, format and shape {saved.tolist()}, "
                f"but this layer has {own.tolist()}"
            )
        super()._load_from_state_dict(state, prefix, *rest)


def quantize(
    model: Model,
    bits: int | str = 4,
    group: int | None = 128,
    symmetric: bool = True,
    skip: Collection[str] = (),
) -> Model | QuantizedLinear:
    """Swap each `torch.nn.Linear` for a `QuantizedLinear`, in place, and give the model.

    `skip` names layers or their parents, by the whole path or its end, such as `"lm_head"`.
    """
    skipped = [skip] if isinstance(skip, str) else list(skip)
    layers = dict(model.named_modules(remove_duplicate=False))
    for name in skipped:
        if not any(_is_under(path, name) for path in layers):
            raise LaunchError(f"skip names {name!r}, but the model has no such module")
    skipped += [path for path, each in layers.items() if isinstance(each, _READ_WEIGHTS)]
    chosen = {
        path: layer
        for path, layer in layers.items()
        if type(layer) is nn.Linear and not any(_is_under(path, name) for name in skipped)
    }
    # All are made before any is swapped, so a failure leaves the model as it was.
    made = {
        layer: QuantizedLinear(QuantizedWeight.quantize(layer.weight, bits, group, symmetric), layer.bias)
        for layer in dict.fromkeys(chosen.values())
    }
    for path, layer in chosen.items():
        if path:
            model.set_submodule(path, made[layer].train(layer.training))
    return made.get(model, model)


def _is_under(path: str, name: str) -> bool:
    return not name or f".{name}." in f".{path}."
