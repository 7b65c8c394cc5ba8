"""The pixels of one tile: reading what a tap of the filter sees from them, and reaching their results.

Images are [batch, height, width, channels] here. Padding is what a load finds outside them.
"""

import math
from typing import Any

from mlsysc import lang
from mlsysc.lang import Array, Value
from mlsysc.ops.convolution.forms import Axis, ConvolutionForm


def _input(axis: Axis, output: Any, tap: Any) -> Any:
    return output * axis.stride - axis.padding + tap * axis.dilation


def _bounds(view: Array, end: Any) -> Any:
    """The channels from `end` on are another group's, which may be writing them."""
    return None if end is None else (*[None] * (len(view.shape) - 1), end)


class Runs:
    """A tile is `rows` consecutive pixels. Each is a row of a gather."""

    def __init__(self, form: ConvolutionForm, x: Array, rows: int) -> None:
        self.form, self.x, self.rows = form, x, rows
        self.count = lang.cdiv(x.shape[0] * form.down.outputs * form.across.outputs, rows)

    def _pixels(self, tile: Value) -> tuple[Value, Value, Value]:
        height, width = self.form.down.outputs, self.form.across.outputs
        pixel = tile * self.rows + lang.arange(self.rows)[:, None]
        return pixel // (height * width), pixel // width % height, pixel % width

    def patch(
        self, tile: Value, tap: Any, first: Any, count: int, end: Any = None, repeats: int = 1
    ) -> Value:
        """[rows, count] of the channels from `first` up to `end`, each of them `repeats` times."""
        (image, row, column), down, across = self._pixels(tile), self.form.down, self.form.across
        channel = first + lang.arange(count)[None, :]
        place = image, _input(down, row, tap // across.taps), _input(across, column, tap % across.taps)
        return self.x.gather((*place, channel // repeats), None if end is None else channel < end)

    def view(self, array: Array, has_channels_last: bool) -> Array:
        """Of an array of the result's shape, for `load` and `store`."""
        if has_channels_last:
            return array.reshape(math.prod(array.shape[1:3], start=array.shape[0]), array.shape[3])
        return array.transpose(0, 2, 3, 1)

    def load(self, view: Array, tile: Value, first: Value, count: int, end: Any) -> Value:
        if len(view.shape) == 2:
            return view.load((tile * self.rows, first), (self.rows, count), _bounds(view, end))
        channel = first + lang.arange(count)[None, :]
        return view.gather((*self._pixels(tile), channel), None if end is None else channel < end)

    def store(self, view: Array, tile: Value, first: Value, value: Value, end: Any) -> None:
        if len(view.shape) == 2:
            view.store((tile * self.rows, first), value, _bounds(view, end))
        else:
            channel = first + lang.arange(value.shape[1])[None, :]
            view.scatter((*self._pixels(tile), channel), value, None if end is None else channel < end)


class Boxes(Runs):
    """A tile is a box of images, rows and columns. A tap sees another box, which one load can fetch."""

    def __init__(self, form: ConvolutionForm, x: Array, box: tuple[int, int, int]) -> None:
        down, across = form.down, form.across
        self.form, self.box, self.rows = form, box, math.prod(box)
        self._tiles = lang.cdiv(down.outputs, box[1]), lang.cdiv(across.outputs, box[2])
        self.count = lang.cdiv(x.shape[0], box[0]) * math.prod(self._tiles)
        if across.stride > 1:  # The pixels between two steps become further channels.
            x = x.reshape(*x.shape[:2], across.size // across.stride, across.stride * form.channels)
        if down.stride > 1:
            x = x.reshape(x.shape[0], down.size // down.stride, down.stride, *x.shape[2:])
        self.x = x

    def _corner(self, tile: Value) -> list[Value]:
        high, wide = self._tiles
        place = tile // (high * wide), tile // wide % high, tile % wide
        return [at * side for at, side in zip(place, self.box, strict=True)]

    def patch(
        self, tile: Value, tap: Any, first: Any, count: int, end: Any = None, repeats: int = 1
    ) -> Value:
        (image, row, column), down, across = self._corner(tile), self.form.down, self.form.across
        row, column = _input(down, row, tap // across.taps), _input(across, column, tap % across.taps)
        if across.stride > 1:
            column, first = column // across.stride, column % across.stride * self.form.channels + first
        rows = (row // down.stride, row % down.stride) if down.stride > 1 else (row,)
        shape = *self.box[:2], *[1] * (down.stride > 1), self.box[2], count
        return self.x.load((image, *rows, column, first), shape).reshape(self.rows, count)

    def view(self, array: Array, has_channels_last: bool) -> Array:
        return array if has_channels_last else array.transpose(0, 2, 3, 1)

    def load(self, view: Array, tile: Value, first: Value, count: int, end: Any) -> Value:
        box = view.load((*self._corner(tile), first), (*self.box, count), _bounds(view, end))
        return box.reshape(self.rows, count)

    def store(self, view: Array, tile: Value, first: Value, value: Value, end: Any) -> None:
        view.store((*self._corner(tile), first), value.reshape(*self.box, value.shape[1]), _bounds(view, end))
