"""What a program on whole tensors has beyond the language of kernels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mlsysc.tools.fuzz.reference.language import Language
from mlsysc.tools.fuzz.reference.numbers import Invalid, Numbers
from mlsysc.tools.fuzz.reference.values import Value, computed, dot

WEIGHT_ERROR = 2.0**-7
"""A softmax before a product may round its weights to bf16 before it divides them by their sum."""


def _windows(x: Value, extent: int, stride: int, dilation: int) -> Value:
    """The axes are image, channel, row and column, and then those of the window."""
    span = (extent - 1) * dilation + 1
    every = x.mapped(lambda end: sliding_window_view(end, (span, span), (2, 3)))
    return every[:, :, ::stride, ::stride, ::dilation, ::dilation]


class TensorLanguage(Language):
    def argument(self, dtype: str, contents: Numbers) -> Value:
        return Value(dtype, contents)

    def arange(self, size: int) -> Value:
        return super().arange(size).to("i32")

    def dot(self, a: Value, b: Value, acc: Value | None = None, dtype: str | None = None) -> Value:
        total = dot(a, b, acc)
        return computed(dtype, total.low, total.high) if dtype else total

    def softmax(self, x: Value, axis: int) -> Any:
        weights = self.exp(x - x.max(axis, keepdims=True))
        if np.isnan(weights.low).any():
            raise Invalid("attention gives zeros where a softmax has NaN")
        return (weights / weights.sum(axis, keepdims=True)).widened(WEIGHT_ERROR, 2.0**-24)

    def pad(self, x: Value, widths: Sequence[tuple[int, int]], fill: float) -> Value:
        return x.mapped(lambda end: np.pad(end, widths, constant_values=fill))

    def updated(self, x: Value, key: tuple[slice, ...], part: Value) -> Value:
        low, high = x.low.copy(), x.high.copy()
        low[key], high[key] = part.low, part.high
        return Value(x.dtype, low, high)

    def add_rows(self, x: Value, indices: Value, rows: Value) -> Any:
        chosen = Value(rows.dtype, np.arange(x.shape[0])[:, None] == indices.low)
        if rows.finite() is not rows:
            raise Invalid("zero times these rows is not zero")
        return dot(chosen, rows, x)

    def dot_in_tiles(self, a: Value, b: Value, rows: int, depth: int) -> Value:
        return dot(a, b)

    def conv2d(self, x: Value, w: Value, stride: int, dilation: int) -> Value:
        patches = _windows(x, w.shape[2], stride, dilation).transpose(0, 2, 3, 1, 4, 5)
        return dot(patches.reshape(*patches.shape[:3], -1), w.reshape(w.shape[0], -1).T).transpose(0, 3, 1, 2)

    def max_pool(self, x: Value, extent: int, stride: int) -> Value:
        return _windows(x, extent, stride, 1).max(5).max(4)
