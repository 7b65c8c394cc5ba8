"""Describes a convolution to the compiler's heuristic, as a product of pixels by filters."""

import functools
from dataclasses import replace

from mlsysc.compiler.messages import refusal
from mlsysc.dialects.schedule import Schedule
from mlsysc.dialects.target import Target, find_target
from mlsysc.ops.convolution.forms import BATCHES, FEW_CHANNELS, ConvolutionForm
from mlsysc.passes.analysis.im2col import MOST_REACH, MOST_STRIDE
from mlsysc.passes.heuristic.gemm import sizes_of, times_of
from mlsysc.passes.heuristic.gemm_options import Contraction, Options
from mlsysc.runtime.dtypes import DTYPES

_DEPTHS, _STEP_COST = (64, 32, 16), 8
"""The channels of one step, and what a step costs beside them."""
_MOST_STRIP, _STRIP_ELEMENTS = 8, 512


@functools.lru_cache(maxsize=4096)
def schedule_for(form: ConvolutionForm, batch: int, target: str, request: str) -> Schedule:
    """Its tile is pixels x filters x channels, or for `depthwise.py`, a strip's pixels x elements x 1."""
    asked = Schedule.parse(request)
    if form.is_depthwise:
        strips = -(-form.across.outputs // _MOST_STRIP)
        return Schedule(
            tile=asked.tile or (-(-form.across.outputs // strips), _STRIP_ELEMENTS, 1), prefetch=False
        )
    if asked.tile and any(size % 16 for size in asked.tile):
        raise refusal(
            f"a convolution cannot use {Schedule(tile=asked.tile)}",
            "a tile is pixels x filters x channels, each a multiple of 16",
        )
    return Schedule(tile=asked.tile) if asked.tile else _fastest(form, batch, find_target(target), asked)


def _fastest(form: ConvolutionForm, batch: int, card: Target, asked: Schedule) -> Schedule:
    (down, across), channels = (form.down, form.across), form.channels // form.groups
    dtype, taps = form.arguments[0][1], down.taps * across.taps
    depth = min(
        _DEPTHS[-1:] if dtype == "f32" else _DEPTHS, key=lambda n: -(-channels // n) * (n + _STEP_COST)
    )
    problem = Contraction(
        *(form.groups, batch * down.outputs * across.outputs, form.filters // form.groups),
        *(taps * -(-channels // depth) * depth, dtype),
        result_bytes=DTYPES[form.result].size,
        k_major=(True, True),
        has_epilogue=bool(form.activation) or len(form.arguments) > 2,
    )
    # The last batch size serves all larger ones too, whose workspace would grow without bound.
    limits = Schedule(
        swap=False,
        copy=None if card.im2col and _suits_im2col(form, depth) else "async",
        split_k=1 if batch == BATCHES[-1] else None,
    )
    request, repeats = limits | asked, max(taps / (down.stride * across.stride), 1)
    sizes = replace(sizes_of(problem, request), left_repeats=repeats, straddling=0.0)
    options = [
        each | {"tile": (*each.tile[:2], depth)} if channels % each.tile[2] else each
        for each in Options(problem, card, request, sizes, sizes).all()
    ]
    return options[int(times_of(sizes, options, card, request).argmin())]


def _suits_im2col(form: ConvolutionForm, depth: int) -> bool:
    channels = form.channels // form.groups
    reach = max(max(axis.padding, axis.taps * axis.dilation) for axis in (form.down, form.across))
    return (
        channels % (depth if form.groups > 1 else FEW_CHANNELS // 2) == 0
        and max(form.down.stride, form.across.stride) <= MOST_STRIDE
        and reach <= MOST_REACH
    )
