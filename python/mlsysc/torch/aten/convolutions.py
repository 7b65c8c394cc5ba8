"""Convolutions of any number of axes, and their gradients."""

from collections.abc import Sequence
from typing import Any

from mlsysc.passes.kit import V, select
from mlsysc.torch.aten.arrays import Array, Index, Like, generated, loops, mapped
from mlsysc.torch.aten.function import number, prefer_pytorch, size
from mlsysc.torch.aten.products import check_speed, contracted
from mlsysc.torch.aten.reductions import fold
from mlsysc.torch.aten.scalars import all_of, cast, widened
from mlsysc.torch.aten.table import Declined, Kind, aten, lowers
from mlsysc.torch.aten.views import padded, reshaped
from mlsysc.torch.sizes import Size, count, static

Steps = Sequence[int]


def for_each_axis(rank: int, *settings: Any) -> list[list[int]]:
    """Strides, paddings and the like, of which one number may stand for all axes."""
    listed = [[each] if isinstance(each, int) else list(each) for each in settings]
    if any(static(item) is None for each in listed for item in each):
        raise Declined("its window depends on sizes")
    return [[int(item) for item in each] * (rank // len(each)) for each in listed]


def _grouped(x: Array, axis: int, groups: int) -> Array:
    """`x`, with an axis for the groups before its axis of channels."""
    return reshaped(x, [*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :]])


def _in_groups(out: Like, axis: int, groups: int) -> Like:
    order = [new for old in out.order for new in ((old, old + 1) if old == axis else (old + (old > axis),))]
    return Like(
        (*out.shape[:axis], groups, out.shape[axis] // groups, *out.shape[axis + 1 :]),
        out.dtype,
        tuple(order),
    )


def _with_margins(x: Array, padding: Steps) -> Array:
    shape = (
        *x.shape[:2],
        *(extent + 2 * margin for extent, margin in zip(x.shape[2:], padding, strict=True)),
    )
    return padded(Like(shape, x.dtype, x.like.order), x, [0, 0, *padding], 0) if any(padding) else x


def _taps(places: Sequence[Any], taps: Sequence[Any], stride: Steps, dilation: Steps) -> list[Any]:
    return [at * step + tap * gap for at, tap, step, gap in zip(places, taps, stride, dilation, strict=True)]


def _correlated(out: Like, x: Array, weight: Array, stride: Steps, dilation: Steps) -> Array:
    """The wide sums, of an `x` that is padded already and a weight of [groups, outputs, inputs, taps...]."""
    groups, rank = int(weight.shape[0]), len(stride)
    image, group, channel, *rest = loops(4 + 2 * rank)
    places, taps, source = rest[:rank], rest[rank:-1], rest[-1]
    if x.like.order[-1] != 1:  # The sum runs through memory in order.
        source, *taps = rest[rank:]
    read = _grouped(x, 1, groups), [image, group, source, *_taps(places, taps, stride, dilation)]
    total = contracted(_in_groups(out, 1, groups), read, (weight, [group, channel, source, *taps]), rank + 1)
    return reshaped(total, out.shape)


def _transposed(
    out: Like, x: Array, weight: Array, stride: Steps, padding: Steps, dilation: Steps, groups: int
) -> Array:
    """A convolution, by the mirrored weight, of `x` with zeros between its elements."""
    reach = [gap * (taps - 1) for gap, taps in zip(dilation, weight.shape[2:], strict=True)]
    shape = (*x.shape[:2], *(extent + more for extent, more in zip(out.shape[2:], reach, strict=True)))

    def spread(index: Index) -> V:
        places = [
            at - size(more - margin) for at, more, margin in zip(index[2:], reach, padding, strict=True)
        ]
        tests = [at.below(size(n * step)) for at, n, step in zip(places, x.shape[2:], stride, strict=True)]
        tests += [(at % step).equals(0) for at, step in zip(places, stride, strict=True) if step > 1]
        element = x.at([*index[:2], *(at // step for at, step in zip(places, stride, strict=True))])
        return select(all_of(tests), element, number(0, x.dtype))

    swapped = _grouped(weight, 0, groups).permuted([0, 2, 1, *range(3, weight.rank + 1)])

    def mirrored(index: Index) -> V:
        return swapped.at(
            [*index[:3], *(size(n - 1) - at for at, n in zip(index[3:], weight.shape[2:], strict=True))]
        )

    spaced = generated(Like(shape, x.dtype, x.like.order), spread)
    return _correlated(out, spaced, generated(swapped.like, mirrored), [1] * len(stride), dilation)


@lowers(aten.convolution.default, kind=Kind.PRODUCT)
def _convolution(
    out: Like,
    x: Array,
    weight: Array,
    bias: Array | None,
    stride: Steps,
    padding: Steps,
    dilation: Steps,
    transposed: bool,
    output_padding: Steps,
    groups: Size,
) -> Array:
    stride, padding, dilation = for_each_axis(x.rank - 2, stride, padding, dilation)
    check_speed(x.dtype, count(out.shape) * count(weight.shape[1:]))
    if transposed or groups != 1:
        prefer_pytorch("for a transposed or grouped convolution")
    if transposed:
        total = _transposed(out, x, weight, stride, padding, dilation, groups)
    else:
        total = _correlated(out, _with_margins(x, padding), _grouped(weight, 0, groups), stride, dilation)
    if bias is None:
        return total.to(out.dtype)
    addend = bias.to(total.dtype).rearranged(out.shape, [1])
    return mapped(out, lambda a, b: cast(a + b, total.dtype, out.dtype), total, addend)


def _weight_gradient(
    out: Like, gradient: Array, x: Array, stride: Steps, padding: Steps, dilation: Steps, groups: int
) -> Array:
    rank = len(stride)
    group, channel, source, *rest = loops(4 + 2 * rank)
    taps, image, places = rest[:rank], rest[rank], rest[rank + 1 :]
    read = (
        _grouped(_with_margins(x, padding), 1, groups),
        [image, group, source, *_taps(places, taps, stride, dilation)],
    )
    weighed = _grouped(gradient, 1, groups), [image, group, channel, *places]
    return reshaped(contracted(_in_groups(out, 0, groups), weighed, read, rank + 1), out.shape)


@lowers(aten.convolution_backward.default, kind=Kind.PRODUCT)
def _gradients(
    out: tuple[Any, ...],
    gradient: Array,
    x: Array,
    weight: Array,
    bias_sizes: Any,
    stride: Steps,
    padding: Steps,
    dilation: Steps,
    transposed: bool,
    output_padding: Steps,
    groups: Size,
    wanted: list[bool],
) -> list[Array | None]:
    prefer_pytorch("for the gradients of a convolution")
    stride, padding, dilation = for_each_axis(x.rank - 2, stride, padding, dilation)
    results: list[Array | None] = [None] * 3
    if wanted[0] and transposed:
        margined = _with_margins(gradient, padding)
        results[0] = _correlated(out[0], margined, _grouped(weight, 0, groups), stride, dilation)
    elif wanted[0]:
        results[0] = _transposed(out[0], gradient, weight, stride, padding, dilation, groups)
    if wanted[1]:
        pair = (x, gradient) if transposed else (gradient, x)
        results[1] = _weight_gradient(out[1], *pair, stride, padding, dilation, groups)
    if wanted[2]:
        others = [axis for axis in gradient.like.order if axis != 1]
        results[2] = reshaped(fold(gradient.to(widened(gradient.dtype)), others, 0, V.__add__), out[2].shape)
    return [result and result.to(like.dtype) for result, like in zip(results, out, strict=True)]
