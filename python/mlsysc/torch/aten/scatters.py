"""Ops that linalg cannot say, written in `tm_tensor`: writes at places that a tensor gives, and scans."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from mlir import ir
from mlir.dialects import tensor

from mlsysc.passes.kit import V, constant, convert, int_type, select
from mlsysc.torch.aten.arrays import Array, Index, Like, changed, empty, full, generated
from mlsysc.torch.aten.function import dynamic, stated
from mlsysc.torch.aten.gathers import Indexing, with_an_axis
from mlsysc.torch.aten.scalars import as_index, type_of, widened
from mlsysc.torch.aten.table import Declined, Kind, aten, lowers
from mlsysc.torch.aten.views import reshaped
from mlsysc.torch.sizes import are_equal, count, static

Combine = Callable[[V, V], V]
MOST_COMPARED = 8
"""A scatter of so few elements to each row compares positions instead, which is elementwise work."""


def _with_body(
    name: str, inputs: list[Array], outputs: list[Array], combine: Combine, **attributes: Any
) -> Any:
    attributes["operandSegmentSizes"] = ir.DenseI32ArrayAttr.get([len(inputs), len(outputs)])
    types, operands = [each.value.type for each in outputs], [each.value for each in (*inputs, *outputs)]
    op = ir.Operation.create(f"tm_tensor.{name}", types, operands, attributes, regions=1)
    block = op.regions[0].blocks.append(*[type_of(outputs[0].dtype)] * 2)
    with ir.InsertionPoint(block):
        ir.Operation.create("tm_tensor.yield", [], [combine(*map(V, block.arguments))])
    return op.results[0]


def _scattered(
    x: Array, values: Array, place: Callable[[Index], Sequence[V]], whole: dict[int, int], adds: bool
) -> Array:
    """`x`, with the element of `values` at each index written or added at `place(index)`.

    `whole` maps the axes of `x` that are covered from end to end to those of `values`. The innermost of
    them are written as slices.
    """
    is_deterministic = torch.are_deterministic_algorithms_enabled()
    if adds and is_deterministic:
        raise Declined("our kernel adds in no fixed order, and deterministic algorithms are asked for")
    x = x.to(widened(x.dtype) if adds else x.dtype).stored()
    order = x.like.order
    depth = 1 + max(at for at, axis in enumerate(order) if axis not in whole)
    inner = [whole[axis] for axis in order[depth:]]
    outer = [axis for axis in range(values.rank) if axis not in inner]
    rows = [values.shape[axis] for axis in outer]

    def coordinate(index: Index) -> V:
        known = dict(zip(outer, index, strict=False))
        places = place([known[axis] if axis in known else constant(0) for axis in range(values.rank)])
        chosen = places[order[0]]
        for at in range(1, depth):
            chosen = select(index[-1].equals(at), places[order[at]], chosen)
        return convert(chosen, int_type())

    indices = reshaped(generated(Like.plain([*rows, depth], torch.int32), coordinate), [count(rows), depth])
    updates = values.to(x.dtype).permuted([*outer, *inner])
    updates = reshaped(updates, [count(rows), *updates.shape[len(rows) :]])
    value = _with_body(
        "scatter",
        [each.stored(range(each.rank)) for each in (updates, indices)],
        [x],
        operator.add if adds else lambda new, _: new,
        dimension_map=ir.DenseI64ArrayAttr.get(list(range(depth))),
        # Of values for one place, PyTorch lets any win, or the last if it must be deterministic.
        unique_indices=ir.BoolAttr.get(not adds and not is_deterministic),
    )
    return replace(x, value=value)


def _inserted(x: Array, values: Array, axis: int, start: V) -> Array:
    """`x`, with `values` at one position along an axis."""
    x = x.stored()
    part = reshaped(values, changed(x.shape, axis, 1)).stored(x.like.order)
    offsets = [ir.ShapedType.get_dynamic_size() if each == axis else 0 for each in x.axes]
    sizes = part.like.sizes
    value = tensor.insert_slice(
        part.value, x.value, [start], dynamic(sizes), [], offsets, stated(sizes), [1] * x.rank
    )
    return replace(x, value=value)


def _permuted_slices(x: Array, values: Array, indexing: Indexing, axis: int) -> Array:
    """As many slices as `x` has. Only their numbers are scattered, so that a reader can gather the slices."""
    numbers = Like.plain([x.shape[axis]], torch.int32)

    def place(index: Index) -> list[V]:
        return [indexing.place([index[0]] * x.rank)[axis]]

    turns = generated(numbers, lambda index: convert(index[0], int_type()))
    sources = _scattered(full(numbers, -1), turns, place, {}, adds=False)

    def element(index: Index) -> V:
        source = as_index(sources.at([index[axis]]))
        return select(source >= 0, values.at(changed(index, axis, source), x.dtype), x.at(index))

    return generated(x.like, element)


@lowers(aten.index_put.default)
def _index_put(
    out: Like, x: Array, indices: list[Array | None], values: Array, accumulate: bool = False
) -> Array:
    indexing = Indexing.of(with_an_axis(x), indices)
    selection, (axis, index), *others = indexing.selection, *indexing.indices.items()
    if static(count(selection)) == 0:
        return x
    values = reshaped(values, values.shape[max(values.rank - len(selection), 0) :]).expanded(selection)
    if not others and not accumulate and static(count(index.shape)) == 1:
        start = indexing.place([constant(0)] * len(selection))[axis]
        return reshaped(_inserted(with_an_axis(x), values.to(x.dtype), axis, start), out.shape)
    if not others and not accumulate and x.rank > 1 and are_equal(selection, x.shape):
        return _permuted_slices(x, values, indexing, axis)
    kept = (axis for axis in range(x.rank) if axis not in indexing.indices)
    whole = zip(
        kept, (axis for axis in range(len(selection)) if axis not in indexing.selected_axes), strict=True
    )
    result = _scattered(with_an_axis(x), values, indexing.place, dict(whole), accumulate)
    return reshaped(result.to(out.dtype), out.shape)


def _scatter(adds: bool, out: Like, x: Array, dim: int, places: Array, source: Any) -> Array:
    if static(count(places.shape)) == 0:
        return x
    x, places = with_an_axis(x), with_an_axis(places)
    dim %= x.rank
    source = with_an_axis(source) if isinstance(source, Array) else full(places.like.to(x.dtype), source)
    each = static(places.shape[dim])

    def compared(index: Index) -> V:
        element = x.at(index)
        for at in (changed(index, dim, constant(number)) for number in range(each or 0)):
            new = element + source.at(at) if adds else source.at(at)
            element = select(as_index(places.at(at)).equals(index[dim]), new, element)
        return element

    covers_rows = are_equal(changed(places.shape, dim, 1), changed(x.shape, dim, 1))
    if each is not None and each <= MOST_COMPARED and covers_rows and x.dtype != torch.bool:
        return reshaped(generated(x.like, compared), out.shape)
    values = generated(places.like.to(x.dtype), source.at)
    result = _scattered(x, values, lambda index: changed(index, dim, as_index(places.at(index))), {}, adds)
    return reshaped(result.to(out.dtype), out.shape)


lowers(aten.scatter.src, aten.scatter.value)(partial(_scatter, False))
lowers(aten.scatter_add.default)(partial(_scatter, True))


def _scan(combine: Combine, out: Like, x: Array, dim: int, dtype: Any = None) -> Array:
    x = with_an_axis(x).to(out.dtype).to(widened(out.dtype)).stored()
    along = x.axes.index(dim % x.rank)
    last = Like.plain([size for at, size in enumerate(x.like.sizes) if at != along], x.dtype)
    value = _with_body(
        "scan",
        [x],
        [empty(x.like), full(last, int(combine is operator.mul))],
        combine,
        dimension=ir.IntegerAttr.get(int_type(64), along),
        inclusive=ir.BoolAttr.get(True),
    )
    return reshaped(replace(x, value=value).to(out.dtype), out.shape)


lowers(aten.cumsum.default, kind=Kind.REDUCTION)(partial(_scan, operator.add))
lowers(aten.cumprod.default, kind=Kind.REDUCTION)(partial(_scan, operator.mul))
