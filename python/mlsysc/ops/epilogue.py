"""What products and convolutions do with their sums before they store them."""

import math
from collections.abc import Callable

from mlsysc import lang
from mlsysc.lang import Value


def _times_sigmoid(x: Value, y: Value) -> Value:
    return lang.divide(x, 1 + lang.exp2(y * -math.log2(math.e)), approximate=True)


_ACTIVATIONS: dict[str | None, Callable[[Value], Value]] = {
    None: lambda x: x,
    "relu": lambda x: lang.maximum(x, 0.0),
    "gelu": lambda x: x * (0.5 + 0.5 * lang.erf(x * math.sqrt(0.5))),
    # (1 + tanh(y)) / 2 is sigmoid(2 y).
    "gelu_tanh": lambda x: _times_sigmoid(x, x * (x * x * 0.044715 + 1) * math.sqrt(8 / math.pi)),
    "silu": lambda x: _times_sigmoid(x, x),
}


def activated(value: Value, activation: str | None, gate: Value | None = None) -> Value:
    """`activation(value)`, or with a gate `value * activation(gate)`."""
    if gate is not None:
        return value * _ACTIVATIONS[activation](gate.to(lang.f32))  # type: ignore[no-any-return]
    return value if activation is None else _ACTIVATIONS[activation](value.to(lang.f32))
