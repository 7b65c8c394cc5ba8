"""Ops that fold axes."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from mlsysc.passes.kit import V, convert, maximum, minimum, select
from mlsysc.torch.aten.arrays import Array, Index, Like, folded, full, loops, mapped, positions, structured
from mlsysc.torch.aten.function import number, prefer_pytorch
from mlsysc.torch.aten.scalars import cast, type_of, widened
from mlsysc.torch.aten.table import Declined, Kind, aten, lowers, prims
from mlsysc.torch.aten.views import reshaped
from mlsysc.torch.sizes import count, example

MOST_COMPARISONS = 2**28
"""Beyond this, comparing each element with every bin, or with every other element, is too slow."""
Dims = int | Sequence[int] | None
reduction = partial(lowers, kind=Kind.REDUCTION)


def _axes(x: Array, dims: Dims) -> list[int]:
    """No dimensions stand for all. They come in the order of memory."""
    listed = [dims] if isinstance(dims, int) else dims or range(x.rank)
    return [axis for axis in x.like.order if axis in {dim % x.rank for dim in listed}]


def fold(x: Array, axes: Sequence[int], initial: Any, combine: Callable[[V, V], V]) -> Array:
    """Fold `axes`, which stay with a size of one."""
    x, at = x.stored(), loops(x.rank + len(axes))
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    index = [at[x.rank + axes.index(axis)] if axis in axes else at[axis] for axis in range(x.rank)]
    return structured(
        full(Like(tuple(shape), x.dtype, x.like.order), initial), [(x, index)], combine, len(axes)
    )


def _delivered(x: Array, out: Like) -> Array:
    return reshaped(x.to(out.dtype), out.shape)


def _sum(x: Array, axes: Sequence[int]) -> Array:
    return fold(x.to(widened(x.dtype)), axes, 0, operator.add)


def _average(total: Array, divisor: Any) -> Array:
    return mapped(total.like, lambda element: element / number(divisor, total.dtype), total)


@reduction(aten.sum.dim_IntList, aten.sum.default)
def _total(out: Like, x: Array, dim: Dims = None, keepdim: bool = False, dtype: Any = None) -> Array:
    return _delivered(_sum(x.to(out.dtype), _axes(x, dim)), out)


@reduction(aten.mean.dim, aten.mean.default)
def _mean(out: Like, x: Array, dim: Dims = None, keepdim: bool = False, dtype: Any = None) -> Array:
    axes = _axes(x, dim)
    return _delivered(_average(_sum(x.to(widened(out.dtype)), axes), count([x.shape[a] for a in axes])), out)


@reduction(aten.prod.dim_int, aten.prod.default)
def _prod(out: Like, x: Array, dim: Dims = None, keepdim: bool = False, dtype: Any = None) -> Array:
    return _delivered(fold(x.to(out.dtype).to(widened(out.dtype)), _axes(x, dim), 1, operator.mul), out)


@reduction(aten.any.default, aten.any.dim, aten.any.dims)
def _any(out: Like, x: Array, dim: Dims = None, keepdim: bool = False) -> Array:
    return _delivered(fold(x.to(torch.bool), [] if dim == [] else _axes(x, dim), False, operator.or_), out)


@reduction(aten.var_mean.correction)
def _var_mean(
    out: tuple[Like, ...], x: Array, dim: Dims = None, correction: Any = None, keepdim: bool = False
) -> tuple[Array, ...]:
    """The mean is taken off before squaring, so a large mean loses no digits."""
    x, axes = x.to(widened(x.dtype)), _axes(x, dim)
    size = count([x.shape[axis] for axis in axes])
    mean = _average(_sum(x, axes), size)
    squares = mapped(x.like, lambda each, middle: (each - middle) * (each - middle), x, mean)
    freedom = torch.sym_max(size - (1 if correction is None else correction), 0)
    return tuple(map(_delivered, (_average(_sum(squares, axes), freedom), mean), out))


@reduction(aten.var.correction, prims.var.default)
def _var(out: Like, x: Array, *args: Any, **kwargs: Any) -> Array:
    return _var_mean((out,), x, *args, **kwargs)[0]


def _best(x: Array, axes: Sequence[int], is_largest: bool) -> Array:
    x = x.to(widened(x.dtype))
    if x.dtype.is_floating_point:
        worst = -math.inf if is_largest else math.inf
    else:
        worst = torch.iinfo(x.dtype).min if is_largest else torch.iinfo(x.dtype).max
    return fold(x, axes, worst, maximum if is_largest else minimum)


def _extreme(is_largest: bool, out: Like, x: Array, dim: Dims = None, keepdim: bool = False) -> Array:
    return _delivered(_best(x, _axes(x, dim), is_largest), out)


def _extreme_and_place(
    is_largest: bool, out: tuple[Like, Like], x: Array, dim: int | None = None, keepdim: bool = False
) -> tuple[Array, Array]:
    """The place is the first that has the best value, or NaN."""
    if dim is None or x.rank == 0:
        x, dim = reshaped(x, [count(x.shape)]), 0
    x, axis, nowhere = x.to(widened(x.dtype)).stored(), dim % x.rank, torch.iinfo(torch.int32).max
    best = _best(x, [axis], is_largest)

    def candidate(each: V, wanted: V) -> V:
        place = convert(positions(x.rank)[axis], type_of(torch.int32))
        return select(each.equals(wanted) | each.differs(each), place, nowhere)

    first = fold(mapped(x.like.to(torch.int32), candidate, x, best), [axis], nowhere, minimum)
    return _delivered(best, out[0]), _delivered(first, out[1])


def _place(is_largest: bool, out: Like, x: Array, *args: Any) -> Array:
    return _extreme_and_place(is_largest, (out, out), x, *args)[1]


reduction(aten.amax.default, aten.max.default)(partial(_extreme, True))
reduction(aten.amin.default, aten.min.default)(partial(_extreme, False))
reduction(aten.max.dim)(partial(_extreme_and_place, True))
reduction(aten.min.dim)(partial(_extreme_and_place, False))
reduction(aten.argmax.default)(partial(_place, True))
reduction(aten.argmin.default)(partial(_place, False))


@reduction(aten.histc.default)
def _histc(out: Like, x: Array, bins: int = 100, low: float = 0, high: float = 0) -> Array:
    """Each bin counts its own elements, which suits the few bins of a router."""
    if low == high:
        raise Declined("the range of the histogram depends on the data")
    if x.dtype.is_floating_point and x.dtype.itemsize < 4:
        raise Declined("PyTorch finds its bins in 16 bits, and kernels in float32 only")
    if example(count(x.shape)) * bins > MOST_COMPARISONS:
        prefer_pytorch("for large histograms")
    x = reshaped(x, [count(x.shape)])
    wide = torch.float64 if x.dtype.is_floating_point else torch.int64

    def step(index: Index, position: Index, total: V) -> V:
        at = convert(index[0], type_of(wide))
        scaled, span = (x.at(position, wide) - number(low, wide)) * bins, number(high - low, wide)
        ends = (scaled < (at + 1) * span) | (at.equals(bins - 1) & scaled.equals((at + 1) * span))
        return total + cast((scaled >= at * span) & ends, torch.bool, torch.int32)

    return folded(out.to(torch.int32), x.shape, 0, step).to(out.dtype)
