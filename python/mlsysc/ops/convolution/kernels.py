"""Convolution as a product of pixels by filters, summed over the taps and the channels.

The product wants channels last and rows of whole 16 bytes. An argument in another order is copied first.
"""

from typing import Any

from mlsysc import lang
from mlsysc.dialects.schedule import Schedule
from mlsysc.lang import Array, Value
from mlsysc.ops.convolution.depthwise import depthwise
from mlsysc.ops.convolution.forms import ConvolutionForm
from mlsysc.ops.convolution.patches import Pixels
from mlsysc.ops.epilogue import activated
from mlsysc.ops.tiles import HELPER
from mlsysc.ops.variants import by_name

_SIDE = 64
"""Of the tiles that are only copied."""
_ALIGNED_CHANNELS = 8


@lang.function
def _transposed(x: Array) -> Array:
    batch, channels, height, width = x.shape
    copy = lang.empty((batch, height, width, channels), x.dtype)
    planes, pixels = x.reshape(batch, channels, height * width), copy.reshape(batch, height * width, channels)
    for n, i, j in lang.grid(
        batch, lang.cdiv(height * width, _SIDE), lang.cdiv(channels, _SIDE), prefer=HELPER
    ):
        pixels.store((n, i * _SIDE, j * _SIDE), planes.load((n, j * _SIDE, i * _SIDE), (_SIDE, _SIDE)).T)
    return copy


@lang.function
def _folded(x: Array, form: ConvolutionForm) -> Array:
    """For each row of the image and each column of the result, all that a row of the filter sees."""
    (batch, height, _, channels), across, width = x.shape, form.across, form.folded().channels
    copy = lang.empty((batch, height, across.outputs, width), x.dtype)
    step = min(1 << (width - 1).bit_length(), _SIDE)
    pixels = copy.reshape(batch, height * across.outputs, width)
    for n, i, j in lang.grid(
        batch, lang.cdiv(height * across.outputs, 2 * _SIDE), lang.cdiv(width, step), prefer=HELPER
    ):
        pixel, place = i * 2 * _SIDE + lang.arange(2 * _SIDE)[:, None], j * step + lang.arange(step)[None, :]
        column = pixel % across.outputs * across.stride - across.padding + place // channels * across.dilation
        seen = x.gather(
            (n, pixel // across.outputs, column, place % channels), place < channels * across.taps
        )
        pixels.store((n, i * 2 * _SIDE, j * step), seen)
    return copy


@lang.function
def _by_tap(w: Array, form: ConvolutionForm) -> Array:
    """The filters as [taps, filters, channels]."""
    is_last = "w" in form.channels_last
    filters, rows, columns, channels = w.shape if is_last else (w.shape[0], *w.shape[2:], w.shape[1])
    if is_last and channels % _ALIGNED_CHANNELS == 0 and not form.folds:
        return w.reshape(filters, rows * columns, channels).transpose(1, 0, 2)
    w, joined = w if is_last else w.transpose(0, 2, 3, 1), columns if form.folds else 1
    width = lang.cdiv(joined * channels, _ALIGNED_CHANNELS) * _ALIGNED_CHANNELS
    copy = lang.empty((rows * columns // joined, filters, width), w.dtype)
    for i, j, tap in lang.grid(lang.cdiv(filters, 16), lang.cdiv(width, _SIDE), copy.shape[0], prefer=HELPER):
        place = j * _SIDE + lang.arange(_SIDE)[None, :]
        own = tap * joined + place // channels
        indices = i * 16 + lang.arange(16)[:, None], own // columns, own % columns, place % channels
        copy.store((tap, i * 16, j * _SIDE), w.gather(indices, place < joined * channels))
    return copy


@lang.function
def _products(
    pixels: Pixels, w: Array, tile: Value, group: Any, first: Value, shape: tuple[int, int, int]
) -> Value:
    (rows, columns, depth), channels = shape, pixels.form.channels // pixels.form.groups
    steps, total = lang.cdiv(channels, depth), lang.zeros((rows, columns))
    end = (group + 1) * channels if channels % depth and pixels.form.groups > 1 else None
    for step in range(w.shape[0] * steps):
        tap, channel = step // steps, step % steps * depth
        patch = pixels.patch(tile, tap, group * channels + channel, depth, end)
        total += patch @ w.load((tap, first, channel), (columns, depth)).T
    return total


@lang.kernel
def conv2d(*arguments: Array, form: ConvolutionForm, schedule: Schedule) -> Array:
    given, last = by_name(form.arguments, arguments), form.channels_last
    rows, columns, _ = schedule.tile
    x, image = given["x"], (form.down.outputs, form.across.outputs)
    shape = (*image, form.filters) if "out" in last else (form.filters, *image)
    result = lang.empty(
        (x.shape[0], *shape), form.result, may_alias=[given["residual"]] if form.in_place else []
    )
    if form.folds:
        x = _folded(x if "x" in last else x.transpose(0, 2, 3, 1), form)
    elif "x" not in last:
        x = _transposed(x)
    if form.is_depthwise:
        if "residual" in given and "residual" not in last:
            given["residual"] = given["residual"].transpose(0, 2, 3, 1)
        depthwise(form, schedule, x, given, result if "out" in last else result.transpose(0, 2, 3, 1))
        return result
    w = _by_tap(given["w"], form)
    pixels = Pixels(form.folded(), x, rows)
    out = pixels.view(result, "out" in last)
    residual = pixels.view(given["residual"], "residual" in last) if "residual" in given else None
    groups = form.groups
    filters, across = form.filters // groups, lang.cdiv(form.filters // groups, columns)
    for tile, j in lang.grid(pixels.count, groups * across, prefer=str(schedule)):
        group = j // across if groups > 1 else 0
        first = group * filters + j % across * columns if groups > 1 else j * columns
        value = _products(pixels, w, tile, group, first, schedule.tile)
        if "bias" in given:
            value = value + given["bias"].load(first, columns).to(lang.f32)[None, :]
        value = activated(value, form.activation)
        end = (group + 1) * filters if groups > 1 and filters % columns else None
        if residual is not None:
            value = value + pixels.load(residual, tile, first, columns, end).to(lang.f32)
        pixels.store(out, tile, first, value.to(form.result), end)
    return result
