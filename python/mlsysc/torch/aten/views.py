"""Ops that only rearrange elements."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from mlir import ir
from mlir.dialects import tensor

from mlsysc.passes.kit import V, select
from mlsysc.torch.aten.arrays import Array, Index, Like, changed, empty, generated, mapped
from mlsysc.torch.aten.function import dynamic, number, size, stated
from mlsysc.torch.aten.scalars import all_of, type_of
from mlsysc.torch.aten.table import Declined, Kind, aten, lowers, prims
from mlsysc.torch.sizes import Size, count, example, is_known, static

Groups = list[tuple[list[int], list[int]]]


@lowers(aten.alias.default, aten.detach.default, prims.view_of.default, kind=Kind.VIEW)
def _alias(out: Like, x: Array) -> Array:
    return x


@lowers(aten.permute.default, kind=Kind.VIEW)
def _permute(out: Like, x: Array, dims: list[int]) -> Array:
    return x.permuted(dims)


@lowers(aten.expand.default, kind=Kind.VIEW)
def _expand(out: Like, x: Array, *_: Any, **__: Any) -> Array:
    return x.expanded(out.shape)


@lowers(aten.view.default, aten.unsqueeze.default, aten.squeeze.dims, kind=Kind.VIEW)
def _view(out: Like, x: Array, *_: Any) -> Array:
    return reshaped(x, out.shape)


def _groups(old: Sequence[Size], new: Sequence[Size]) -> Groups:
    """The shortest runs of axes of two shapes that have the same elements. Axes of size one are in none."""
    left = [[axis for axis, each in enumerate(shape) if static(each) != 1] for shape in (old, new)]
    groups: Groups = []
    while left[0] or left[1]:
        group: tuple[list[int], list[int]] = [], []
        sizes = [1, 1]
        while not (group[0] and group[1] and is_known(sizes[0] == sizes[1])):
            side = int(not left[0] or (bool(left[1]) and example(sizes[1]) < example(sizes[0])))
            if not left[side]:
                break
            group[side].append(left[side].pop(0))
            sizes[side] *= (old, new)[side][group[side][-1]]
        if not (group[0] and group[1]):
            raise Declined("the sizes of a view cannot be matched")
        groups.append(group)
    return groups


def reshaped(x: Array, shape: Sequence[Size]) -> Array:
    """Each run of axes is joined and split where it lies in memory."""
    if static(count(shape)) == 0:
        return empty(Like.plain(shape, x.dtype))
    groups = _groups(x.shape, shape)
    if all(len(old) == len(new) == 1 for old, new in groups):
        places: dict[int, int | None] = {old[0]: new[0] for old, new in groups}
        return x.rearranged(shape, [places.get(axis) for axis in range(x.rank)])
    groups.sort(key=lambda group: x.like.order.index(group[0][-1]))
    before, after = (
        _with_units([group[side] for group in groups], s) for side, s in enumerate((x.shape, shape))
    )
    value = x.stored([axis for run in before for axis in run]).value
    if len(before) < x.rank:
        sizes = [count([x.shape[axis] for axis in run]) for run in before]
        value = tensor.collapse_shape(_type(sizes, x.dtype), value, _reassociation(before))
    out = Like(tuple(shape), x.dtype, tuple(axis for run in after for axis in run))
    if len(after) < len(shape):
        joined = _type([count([shape[axis] for axis in run]) for run in after], x.dtype)
        value = value if value.type == joined else tensor.cast(joined, value)
        sizes = out.sizes
        value = tensor.expand_shape(out.type, value, _reassociation(after), dynamic(sizes), stated(sizes))
    return out.holding(value)


def _with_units(runs: list[list[int]], shape: Sequence[Size]) -> list[list[int]]:
    """`runs`, with each axis of size one in the run of the next wider axis, or else in that of the last."""
    wide = sorted(axis for run in runs for axis in run)
    beside = [next((other for other in wide if other >= axis), wide[-1]) for axis in range(len(shape))]
    return [[axis for axis, other in enumerate(beside) if other in run] for run in runs]


def _reassociation(runs: list[list[int]]) -> list[list[int]]:
    dimensions = iter(range(sum(map(len, runs))))
    return [[next(dimensions) for _ in run] for run in runs]


def _type(sizes: Sequence[Size], dtype: torch.dtype) -> ir.Type:
    return ir.RankedTensorType.get(stated(sizes), type_of(dtype))


def first_position(start: Size | None, extent: Size) -> Size:
    """Where a slice that is not empty starts."""
    if start is None:
        return 0
    return torch.sym_max(start + extent, 0) if start < 0 else start


def sliced(x: Array, axis: int, start: Size, length: Size, step: Size = 1) -> Array:
    shape = tuple(changed(x.shape, axis, length))
    if axis not in x.axes or is_known(length == x.shape[axis]):
        return replace(x, shape=shape)
    offsets = [start if each == axis else 0 for each in x.axes]
    sizes = [1 if each is None else shape[each] for each in x.axes]
    steps = [step if each == axis else 1 for each in x.axes]
    window = offsets, sizes, steps
    value = tensor.extract_slice(_type(sizes, x.dtype), x.value, *map(dynamic, window), *map(stated, window))
    return replace(x, value=value, shape=shape)


@lowers(aten.slice.Tensor, kind=Kind.VIEW)
def _slice(out: Like, x: Array, dim: int = 0, start: Size = None, end: Size = None, step: Size = 1) -> Array:
    return sliced(x, dim % x.rank, first_position(start, x.shape[dim]), out.shape[dim], step)


@lowers(aten.select.int, kind=Kind.VIEW)
def _select(out: Like, x: Array, dim: int, index: Size) -> Array:
    return reshaped(sliced(x, dim % x.rank, first_position(index, x.shape[dim]), 1), out.shape)


@lowers(aten.cat.default)
def _cat(out: Like, parts: list[Array], dim: int = 0) -> Array:
    parts = [part.to(out.dtype).stored(out.order) for part in parts if static(count(part.shape)) != 0]
    joined = out.order.index(dim % len(out.shape))
    return out.holding(tensor.concat(out.type, joined, [part.value for part in parts]))


@lowers(aten.slice_scatter.default)
def _slice_scatter(
    out: Like, x: Array, part: Array, dim: int = 0, start: Size = None, end: Size = None, step: Size = 1
) -> Array:
    dim, first = dim % x.rank, first_position(start, x.shape[dim])
    if static(part.shape[dim]) == 0:
        return x

    def element(index: Index) -> V:
        at = index[dim] - size(first)
        inside = at.below(size((part.shape[dim] - 1) * step + 1))
        if static(step) != 1:
            inside, at = inside & (at % size(step)).equals(0), at // size(step)
        return select(inside, part.at(changed(index, dim, at), out.dtype), x.at(index))

    return generated(out, element)


def padded(out: Like, x: Array, before: Sequence[Size], value: Any) -> Array:
    """`x`, moved by `before` along each axis, with `value` around it."""

    def element(index: Index) -> V:
        at = [each - size(offset) for each, offset in zip(index, before, strict=True)]
        inside = [at[axis].below(size(x.shape[axis])) for axis in grown]
        return select(all_of(inside), x.at(at), number(value, x.dtype))

    grown = [
        axis
        for axis in range(x.rank)
        if not (static(before[axis]) == 0 and is_known(out.shape[axis] <= x.shape[axis]))
    ]
    return generated(out, element)


@lowers(aten.constant_pad_nd.default)
def _pad(out: Like, x: Array, pad: list[Size], value: Any = 0) -> Array:
    return padded(out, x, [*[0] * (x.rank - len(pad) // 2), *pad[::2][::-1]], value)


@lowers(aten.flip.default, prims.rev.default)
def _flip(out: Like, x: Array, dims: list[int]) -> Array:
    flipped = {dim % max(x.rank, 1) for dim in dims}

    def mirrored(axis: int, at: V) -> V:
        return size(x.shape[axis] - 1) - at if axis in flipped else at

    return generated(out, lambda index: x.at([mirrored(*each) for each in enumerate(index)]))


@lowers(aten.repeat.default)
def _repeat(out: Like, x: Array, repeats: list[Size]) -> Array:
    x = x.expanded([*[1] * (len(repeats) - x.rank), *x.shape])

    def wrapped(at: V, extent: Size, times: Size) -> V:
        return at if static(times) == 1 else at % size(extent)

    return generated(out, lambda index: x.at(list(map(wrapped, index, x.shape, repeats))))


@lowers(aten.clone.default, aten.lift_fresh_copy.default)
def _clone(out: Like, x: Array, **_: Any) -> Array:
    return x.stored(out.order)


@lowers(aten._to_copy.default, prims.convert_element_type.default)
def _convert(out: Like, x: Array, *_: Any, **__: Any) -> Array:
    return x.to(out.dtype).stored(out.order)


@lowers(aten.copy.default)
def _copy(out: Like, old: Array, new: Array, non_blocking: bool = False) -> Array:
    return mapped(out, lambda element: element, new.to(out.dtype))
