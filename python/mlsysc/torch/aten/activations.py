"""Activations. They end up in the epilogues of products, where every instruction counts."""

from math import pi, tau
from typing import Any

from mlir import ir

from mlsysc.passes.kit import V, maximum, select
from mlsysc.passes.linalg.expressions import APPROXIMATE
from mlsysc.torch.aten.arrays import Array, Like
from mlsysc.torch.aten.elementwise import applied, arithmetic
from mlsysc.torch.aten.scalars import apply, like, math, widened
from mlsysc.torch.aten.table import aten, lowers

_TAIL = (2.8943751e-05, -7.0375193e-04, 7.7318803e-03, -5.2607641e-02, -0.45956829, -1.1509344, -1.0)
"""A fit of log2 of the normal distribution's tail. Up to 4, the tail is then within 1.5e-5 of itself."""
_FAR = 14.0
"""Up to here that polynomial keeps falling, to below -110."""
_CUBIC, _STEEPNESS = 0.044715, (8 / pi) ** 0.5


@arithmetic(aten.sigmoid.default)
def _sigmoid(x: V) -> V:
    quotient = like(x, 1) / (math("exp", -x) + 1)
    quotient.owner.attributes["fastmath"] = ir.Attribute.parse(APPROXIMATE)  # It only drops subnormals.
    return quotient


def _tail(x: V) -> tuple[V, V]:
    """The size of `x`, and the chance that a normal number exceeds that, well enough for 16 bits."""
    size, total = apply("arith.minnumf", math("absf", x), like(x, _FAR)), like(x, _TAIL[0])
    for term in _TAIL[1:]:
        total = math("fma", total, size, like(x, term))
    return size, math("exp2", total)


def _gelu(x: V, approximate: str, is_narrow: bool) -> V:
    if approximate != "none":
        return x * _sigmoid(x * (x * x * _CUBIC + 1) * _STEEPNESS)  # (1 + tanh(y)) / 2 is sigmoid(2 y).
    if not is_narrow:
        return x * 0.5 * (math("erf", x * 0.5**0.5) + 1)
    size, tail = _tail(x)
    return math("fma", -size, tail, maximum(x, 0))


def _gelu_slope(x: V, approximate: str, is_narrow: bool) -> V:
    if approximate != "none":
        share = _sigmoid(x * (x * x * _CUBIC + 1) * _STEEPNESS)
        return share + x * share * (-share + 1) * (x * x * (3 * _CUBIC * _STEEPNESS) + _STEEPNESS)
    if is_narrow:
        tail = _tail(x)[1]
        share = select(x < 0, tail, -tail + 1)
    else:
        share = (math("erf", x * 0.5**0.5) + 1) * 0.5
    return share + x * tau**-0.5 * math("exp", x * x * -0.5)


@lowers(aten.gelu.default)
def _(out: Like, x: Array, approximate: str = "none") -> Array:
    is_narrow = min(out.dtype.itemsize, x.dtype.itemsize) == 2
    return applied(out, lambda each: _gelu(each, approximate, is_narrow), [widened(out.dtype)], x)


@lowers(aten.gelu_backward.default)
def _(out: Like, gradient: Array, x: Array, approximate: Any = "none") -> Array:
    def element(change: V, each: V) -> V:
        return change * _gelu_slope(each, approximate, out.dtype.itemsize == 2)

    return applied(out, element, [widened(out.dtype)], gradient, x)
