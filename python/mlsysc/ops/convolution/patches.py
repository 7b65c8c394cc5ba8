"""The pixels of one tile: reading what a tap of the filter sees from them, and reaching their results.

Images are [batch, height, width, channels] here. Padding is what a gather finds outside them.
"""

import math
from typing import Any

from mlsysc import lang
from mlsysc.lang import Array, Value
from mlsysc.ops.convolution.forms import ConvolutionForm


class Pixels:
    """A tile is `rows` consecutive pixels. Each is a row of a gather, which TMA's im2col mode can do."""

    def __init__(self, form: ConvolutionForm, x: Array, rows: int) -> None:
        self.form, self.x, self.rows = form, x, rows
        self.count = lang.cdiv(x.shape[0] * form.down.outputs * form.across.outputs, rows)

    def _places(self, tile: Value) -> tuple[Value, Value, Value]:
        height, width = self.form.down.outputs, self.form.across.outputs
        pixel = tile * self.rows + lang.arange(self.rows)[:, None]
        return pixel // (height * width), pixel // width % height, pixel % width

    def patch(self, tile: Value, tap: Any, first: Any, count: int, end: Any) -> Value:
        """[rows, count] of the channels from `first`. Those from `end` on are another group's."""
        (image, row, column), down, across = self._places(tile), self.form.down, self.form.across
        channel = first + lang.arange(count)[None, :]
        place = image, down.input(row, tap // across.taps), across.input(column, tap % across.taps)
        return self.x.gather((*place, channel), None if end is None else channel < end)

    def view(self, array: Array, has_channels_last: bool) -> Array:
        """Of an array of the result's shape, for `load` and `store`."""
        if has_channels_last:
            return array.reshape(math.prod(array.shape[1:3], start=array.shape[0]), array.shape[3])
        return array.transpose(0, 2, 3, 1)

    def load(self, view: Array, tile: Value, first: Value, count: int, end: Any) -> Value:
        if len(view.shape) == 2:
            return view.load(
                (tile * self.rows, first), (self.rows, count), None if end is None else (None, end)
            )
        channel = first + lang.arange(count)[None, :]
        return view.gather((*self._places(tile), channel), None if end is None else channel < end)

    def store(self, view: Array, tile: Value, first: Value, value: Value, end: Any) -> None:
        if len(view.shape) == 2:
            view.store((tile * self.rows, first), value, None if end is None else (None, end))
        else:
            channel = first + lang.arange(value.shape[1])[None, :]
            view.scatter((*self._places(tile), channel), value, None if end is None else channel < end)
