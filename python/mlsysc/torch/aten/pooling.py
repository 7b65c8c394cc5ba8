"""Maxima and averages over windows, and their gradients."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from mlsysc.passes.kit import V, convert, maximum, minimum, select
from mlsysc.torch.aten.arrays import Array, Index, Like, folded, generated
from mlsysc.torch.aten.convolutions import for_each_axis
from mlsysc.torch.aten.function import number, size
from mlsysc.torch.aten.scalars import all_of, as_index, cast, type_of, widened
from mlsysc.torch.aten.table import Declined, aten, lowers
from mlsysc.torch.sizes import Size


@dataclass(frozen=True)
class Window:
    """It slides over the last axes, whose sizes are `image`."""

    image: Sequence[Size]
    taps: list[int]
    stride: list[int]
    padding: list[int]
    dilation: list[int]

    @staticmethod
    def of(x: Array, rank: int, taps: Any, stride: Any, padding: Any, dilation: Any = 1) -> "Window":
        return Window(x.shape[-rank:], *for_each_axis(rank, taps, stride or taps, padding, dilation))

    def source(self, index: Index, tap: Index) -> tuple[list[V], V]:
        """The element that a tap of the window at `index` reads, and whether that is inside the image."""
        rank = len(self.taps)
        steps = zip(index[-rank:], tap, self.stride, self.dilation, self.padding, strict=True)
        places = [at * step + within * gap - margin for at, within, step, gap, margin in steps]
        inside = all_of([at.below(size(extent)) for at, extent in zip(places, self.image, strict=True)])
        return [*index[:-rank], *places], inside

    def flat(self, index: Index) -> V:
        position = size(0)
        for at, extent in zip(index[-len(self.taps) :], self.image, strict=True):
            position = position * size(extent) + at
        return position

    def gathered(self, out: Like, gradient: Array, share: Callable[[Index, Index], V]) -> Array:
        """At each index, the sum of `share(index, window)` over the windows whose span covers it."""
        rank, wide = len(self.taps), widened(out.dtype)
        spans = [(taps - 1) * gap + 1 for taps, gap in zip(self.taps, self.dilation, strict=True)]

        def step(index: Index, back: Index, total: V) -> V:
            window, tests = list(index[:-rank]), []
            for axis in range(-rank, 0):
                at = index[axis] + self.padding[axis]
                window.append(at // self.stride[axis] - back[axis])
                tests += [
                    window[-1].below(size(gradient.shape[axis])),
                    at - window[-1] * self.stride[axis] < spans[axis],
                ]
            return total + select(all_of(tests), share(index, window), 0)

        counts = [-(-span // step) for span, step in zip(spans, self.stride, strict=True)]
        return folded(out.to(wide), counts, 0, step).to(out.dtype)


def _max_pool(
    rank: int,
    out: tuple[Like, Like],
    x: Array,
    taps: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    *_: Any,
) -> tuple[Array, Array]:
    if not x.dtype.is_floating_point:
        raise Declined("it pools integers")
    window, wide, nowhere = Window.of(x, rank, taps, stride, padding, dilation), widened(x.dtype), 2**31 - 1

    def larger(index: Index, tap: Index, best: V) -> V:
        place, inside = window.source(index, tap)
        return maximum(best, select(inside, x.at(place, wide), -math.inf))

    def earlier(index: Index, tap: Index, first: V) -> V:
        place, inside = window.source(index, tap)
        each, position = x.at(place, wide), convert(window.flat(place), first.type)
        return minimum(
            first, select(inside & (each.equals(best.at(index)) | each.differs(each)), position, nowhere)
        )

    best = folded(out[0].to(wide), window.taps, -math.inf, larger)
    return best.to(x.dtype), folded(out[1].to(torch.int32), window.taps, nowhere, earlier).to(torch.int64)


def _max_pool_gradient(rank: int, out: Like, gradient: Array, x: Array, *settings: Any) -> Array:
    *geometry, _, chosen = settings
    window = Window.of(x, rank, *geometry)

    def share(index: Index, at: Index) -> V:
        return select(
            as_index(chosen.at(at)).equals(window.flat(index)), gradient.at(at, widened(x.dtype)), 0
        )

    return window.gathered(out, gradient, share)


def _divisor(window: Window, index: Index, dtype: torch.dtype, counts_padding: bool, fixed: int | None) -> V:
    if fixed is not None:
        return number(fixed, dtype)
    elements = size(1)
    for axis in range(-len(window.taps), 0):
        start, margin = (
            index[axis] * window.stride[axis] - window.padding[axis],
            window.padding[axis] * counts_padding,
        )
        end = minimum(start + window.taps[axis], size(window.image[axis] + margin))
        elements = elements * (end - maximum(start, -margin))
    return convert(elements, type_of(dtype))


def _average_pool(
    rank: int,
    out: Like,
    x: Array,
    taps: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> Array:
    window, wide = Window.of(x, rank, taps, stride, padding), widened(x.dtype)

    def step(index: Index, tap: Index, total: V) -> V:
        place, inside = window.source(index, tap)
        return total + select(inside, x.at(place, wide), 0)

    def average(index: Index) -> V:
        return cast(totals.at(index) / _divisor(window, index, wide, counts_padding, divisor), wide, x.dtype)

    totals = folded(out.to(wide), window.taps, 0, step)
    return generated(out, average)


def _average_pool_gradient(rank: int, out: Like, gradient: Array, x: Array, *settings: Any) -> Array:
    window, wide = Window.of(x, rank, *settings[:3]), widened(x.dtype)
    return window.gathered(
        out, gradient, lambda _, at: gradient.at(at, wide) / _divisor(window, at, wide, *settings[4:])
    )


for _rank in (2, 3):
    lowers(getattr(aten, f"max_pool{_rank}d_with_indices").default)(partial(_max_pool, _rank))
    lowers(getattr(aten, f"max_pool{_rank}d_with_indices_backward").default)(
        partial(_max_pool_gradient, _rank)
    )
    lowers(getattr(aten, f"avg_pool{_rank}d").default)(partial(_average_pool, _rank))
    lowers(getattr(aten, f"avg_pool{_rank}d_backward").default)(partial(_average_pool_gradient, _rank))
