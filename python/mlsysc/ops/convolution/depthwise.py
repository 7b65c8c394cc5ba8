"""Convolution where each filter has one channel, so that there is nothing for the tensor cores to sum.

A thread computes a strip of neighbouring pixels for a few channels. Each input that it loads then serves all
the taps of a filter's row that see it. The strips and their channels are numbered together, so that no lane
idles whatever the number of channels.
"""

from typing import Any

from mlsysc import lang
from mlsysc.dialects.schedule import Schedule
from mlsysc.lang import Array, Value
from mlsysc.ops.convolution.forms import ConvolutionForm
from mlsysc.ops.epilogue import activated
from mlsysc.ops.tiles import HELPER

_COPIED = 128
_MOST_UNROLLED = 9
"""With so few taps, all of a strip's loads are in flight at once."""


@lang.function
def _by_tap(w: Array) -> Array:
    """The filters as [rows, columns, filters], in f32."""
    filters, _, rows, columns = w.shape
    copy = lang.empty((rows, columns, filters), lang.f32)
    for row, column, j in lang.grid(rows, columns, lang.cdiv(filters, _COPIED), prefer=HELPER):
        copy.store((row, column, j * _COPIED), w[j * _COPIED + lang.arange(_COPIED), 0, row, column])
    return copy


def _add_row(
    totals: list[Value], form: ConvolutionForm, x: Array, w: Array, tap_row: Any, place: tuple[Value, ...]
) -> list[Value]:
    """What one row of the filters adds to a strip, which starts at an image, a row, a column and a filter."""
    (image, row, column, channel), down, across = place, form.down, form.across
    row, column = down.input(row, tap_row), across.input(column, 0)
    weights, totals = [w[tap_row, tap, channel] for tap in range(across.taps)], list(totals)
    source = channel if form.filters == form.channels else channel // (form.filters // form.channels)
    readers: dict[int, list[tuple[int, int]]] = {}
    for pixel in range(len(totals)):
        for tap in range(across.taps):
            readers.setdefault(pixel * across.stride + tap * across.dilation, []).append((pixel, tap))
    for distance in sorted(readers):
        seen = x[image, row, column + distance, source].to(lang.f32)
        for pixel, tap in readers[distance]:
            totals[pixel] = lang.fma(seen, weights[tap], totals[pixel])
    return totals


@lang.function
def depthwise(
    form: ConvolutionForm, schedule: Schedule, x: Array, given: dict[str, Array], out: Array
) -> None:
    """`x`, `out` and the residual are [images, height, width, channels]."""
    (pixels, elements, _), w = schedule.tile, _by_tap(given["w"])
    strips = lang.cdiv(form.across.outputs, pixels)
    per_image = form.down.outputs * strips * form.filters
    for image, i in lang.grid(x.shape[0], lang.cdiv(per_image, elements), prefer=str(schedule)):
        number = i * elements + lang.arange(elements)
        strip, channel = number // form.filters, number % form.filters
        row, column = strip // strips, strip % strips * pixels
        totals = [lang.zeros(elements) for _ in range(pixels)]
        taps = range(form.down.taps)
        for tap_row in tuple(taps) if form.down.taps * form.across.taps <= _MOST_UNROLLED else taps:
            totals = _add_row(totals, form, x, w, tap_row, (image, row, column, channel))
        for pixel, value in enumerate(totals):
            place = image, row, column + pixel, channel
            if "bias" in given:
                value = value + given["bias"][channel].to(lang.f32)
            value = activated(value, form.activation)
            if "residual" in given:
                value = value + given["residual"][place].to(lang.f32)
            out.scatter(place, value.to(form.result))
