"""Cutting, joining and rearranging tiles."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any

from mlir import ir

from mlsysc.dialects import tile
from mlsysc.dialects.target import WARP_SIZE, WARPGROUP_WARPS
from mlsysc.lang import reductions, spans
from mlsysc.lang.conversions import as_index, as_integer, as_value, common_type
from mlsysc.lang.operators import where
from mlsysc.lang.shapes import Shape, axis_of, broadcast_shapes, resized, tile_shape, unwrapped
from mlsysc.lang.tracing import Mistake, emit, inside_grid, integer_attribute
from mlsysc.lang.types import index, type_of
from mlsysc.lang.values import Value
from mlsysc.passes.kit import producer, shape_of

_THREADS = WARPGROUP_WARPS * WARP_SIZE


def whole(value: Value) -> ir.Value:
    """The IR value with all the dimensions of `value`. Layouts pass both ways through a reshape."""
    return reshaped(value, value.shape).ssa


def reshaped(value: Value, sizes: Sequence[Any]) -> Value:
    """`value.reshape(*sizes)`."""
    sizes = unwrapped(sizes)
    open_ = [at for at, size in enumerate(sizes) if isinstance(size, Integral) and size == -1]
    if len(open_) == 1:
        known = math.prod(tile_shape(resized(sizes, open_[0])))
        sizes = resized(sizes, open_[0], max(value.size // known, 1))
    shape = tile_shape(sizes)
    if math.prod(shape) != value.size:
        raise Mistake(
            f"cannot turn {value.size} elements into {math.prod(shape)}: {value} into {list(shape)}"
        )
    held = value.rearranged(value.ssa)
    if held.shape == shape:
        return held
    if not held.shape:
        return held.broadcast_to(shape)
    if not shape:
        return value.rearranged(reductions.reduce(held, None, lambda first, _: first).ssa)
    return value.rearranged(emit("tile.reshape", [held.ssa], [type_of(value.dtype, shape)]).result)


def squeezed(value: Value, axis: int | Sequence[int] | None) -> Value:
    """`value.squeeze(axis)`."""
    axes = reductions.axes_of(value, axis)
    if axis is not None and any(value.shape[at] > 1 for at in axes):
        raise Mistake(f"cannot squeeze axis {axis} of a {value}", "it must have just one element")
    return reshaped(value, [size for at, size in enumerate(value.shape) if size > 1 or at not in axes])


def transposed(value: Value, axes: Sequence[Any]) -> Value:
    """`value.transpose(*axes)`."""
    order = [axis_of(value, axis) for axis in unwrapped(axes)] or list(reversed(range(value.ndim)))
    if sorted(order) != list(range(value.ndim)):
        raise Mistake(f"{order} is not an order of the axes of a {value}")
    inner = [value.axes.index(axis) for axis in order if axis in value.axes]
    ssa, type = value.ssa, type_of(value.dtype, [value.shape[value.axes[at]] for at in inner])
    if inner == [1, 0]:
        ssa = emit("tile.transpose", [ssa], [type]).result
    elif inner != sorted(inner):
        ssa = emit("tile.permute", [ssa], [type], {"order": ir.DenseI64ArrayAttr.get(inner)}).result
    kept = tuple(at for at, axis in enumerate(order) if axis in value.axes)
    return value.rearranged(ssa, tuple(value.shape[axis] for axis in order), kept)


def indexed(value: Value, key: Any) -> Value:
    """`value[key]`."""
    items = _one_for_each_axis(value, list(key) if isinstance(key, tuple) else [key])
    result, axis = value, 0
    for item in items:
        if item is None:
            axes = tuple(at + (at >= axis) for at in result.axes)
            result = result.rearranged(result.ssa, (*result.shape[:axis], 1, *result.shape[axis:]), axes)
        elif isinstance(item, slice):
            result = _sliced(result, axis, _positions(result, axis, item))
        elif isinstance(item, Value):
            places = item.reshape(resized((1,) * result.ndim, axis, item.size))
            result = take_along_axis(result, places, axis)
        else:
            at = range(result.shape[axis])[item]
            result = _sliced(result, axis, range(at, at + 1))
        if item is None or isinstance(item, slice) or (isinstance(item, Value) and item.shape):
            axis += 1
        else:
            result = result.reshape(resized(result.shape, axis))
    if value.precise is not None:
        result.precise = value.precise[key]
    return result


def _one_for_each_axis(value: Value, items: list[Any]) -> list[Any]:
    given = [item for item in items if item is not None and item is not ...]
    gaps = [at for at, item in enumerate(items) if item is ...] or [len(items)]
    picks = [item for item in given if not isinstance(item, slice)]
    tiles = [item for item in picks if isinstance(item, Value) and item.shape]
    if (
        len(given) > value.ndim
        or len(gaps) > 1
        or not all(isinstance(item, Value | Integral) and not isinstance(item, bool) for item in picks)
        or (tiles and (len(picks) > 1 or tiles[0].ndim > 1))
    ):
        raise Mistake(
            f"a {value} is indexed with up to {value.ndim} slices or integers, with None and with `...`",
            "a vector of positions may stand among slices; lang.take_along_axis takes more",
        )
    items[gaps[0] : gaps[0] + 1] = [slice(None)] * (value.ndim - len(given))
    for size, item in zip(value.shape, (item for item in items if item is not None), strict=True):
        if isinstance(item, Integral) and not -size <= int(item) < size:
            raise Mistake(f"{item} is outside an axis of {size} elements in a {value}")
    return items


def _positions(value: Value, axis: int, part: slice) -> range:
    if not all(end is None or isinstance(end, Integral) for end in (part.start, part.stop, part.step)):
        raise Mistake(
            f"a slice of a {value} must be known at compile time",
            "x[start + lang.arange(size)] takes positions that are known only at run time",
        )
    positions = range(value.shape[axis])[part]
    if not positions:
        raise Mistake(f"this slice of axis {axis} of a {value} is empty", "a tile has at least one element")
    return positions


def _sliced(value: Value, axis: int, positions: range) -> Value:
    if positions == range(value.shape[axis]):
        return value
    inside_grid("slicing a tile")
    shape = resized(value.shape, axis, len(positions))
    attributes = {
        "axis": integer_attribute(value.axes.index(axis)),
        "start": integer_attribute(positions.start, 32),
        "step": integer_attribute(positions.step if len(positions) > 1 else 1, 32),
    }
    type = type_of(value.dtype, [shape[at] for at in value.axes])
    return value.rearranged(emit("tile.slice", [value.ssa], [type], attributes).result, shape, value.axes)


def flip(x: Value, axis: int | Sequence[int] | None = None) -> Value:
    """The tile reversed along some axes, or along all."""
    x = as_value(x)
    for at in reductions.axes_of(x, axis):
        x = _sliced(x, at, range(x.shape[at])[::-1])
    return x


def _tiles(tiles: Sequence[Any], what: str) -> list[Value]:
    if not isinstance(tiles, Sequence) or not tiles:
        raise Mistake(f"{what} takes a list of tiles, not {tiles!r}")
    return [as_value(item, common_type(*tiles)) for item in tiles]


def concatenate(tiles: Sequence[Any], axis: int = 0) -> Value:
    """Tiles joined along an axis that they have."""
    inside_grid("joining tiles")
    parts = _tiles(tiles, "concatenate")
    first, axis = parts[0], axis_of(parts[0], axis)
    if any(x.ndim != first.ndim or resized(x.shape, axis) != resized(first.shape, axis) for x in parts):
        raise Mistake(f"cannot join {parts} along axis {axis}", "all their other sizes must agree")
    if len(parts) == 1:
        return first
    shape, span = (
        resized(first.shape, axis, sum(part.shape[axis] for part in parts)),
        spans.union(*(part.span for part in parts)),
    )
    if len(parts) == 2 and (rotated := _rotated(parts[0], parts[1], axis)) is not None:
        return Value(rotated, dtype=first.dtype, span=span)
    op = emit(
        "tile.concatenate",
        list(map(whole, parts)),
        [type_of(first.dtype, shape)],
        {"axis": integer_attribute(axis)},
    )
    return Value(op.result, dtype=first.dtype, span=span)


def _rotated(end: Value, start: Value, axis: int) -> ir.Value | None:
    """The end of a tile and then its start, as one take, where threads could not share the parts."""
    slices, cut = [producer(part.ssa, tile.SliceOp) for part in (end, start)], start.shape[axis]
    if (
        any(op is None for op in slices)
        or slices[0].input != slices[1].input
        or len(shape_of(end.ssa)) != end.ndim
    ):
        return None
    source, length = Value(slices[0].input, dtype=end.dtype), end.shape[axis] + cut
    found = [(op.axis.value, op.start.value, op.step.value) for op in slices]
    is_shared = all(math.prod(part.shape) % _THREADS == 0 for part in (end, start))
    if (
        is_shared
        or found != [(axis, cut, 1), (axis, 0, 1)]
        or source.shape != resized(end.shape, axis, length)
    ):
        return None
    places = (reductions.positions((length,), 0) + cut) % length
    return take_along_axis(source, reshaped(places, resized((1,) * end.ndim, axis, length)), axis).ssa


def stack(tiles: Sequence[Any], axis: int = 0) -> Value:
    """Tiles or scalars of one shape, joined along a new axis."""
    parts = _tiles(tiles, "stack")
    if any(part.shape != parts[0].shape for part in parts):
        raise Mistake(f"cannot stack {parts}", "they must have one shape; .broadcast_to(...) repeats a tile")
    axis = axis_of(parts[0], axis, parts[0].ndim + 1)
    return concatenate([part[(*[slice(None)] * axis, None)] for part in parts], axis)


def take_along_axis(x: Value, places: Value, axis: int = -1) -> Value:
    """The elements of `x` at `places` along an axis. A negative place counts from the end."""
    inside_grid("taking from a tile")
    x, places = as_value(x), as_integer(places, "a place")
    axis = axis_of(x, axis)
    if places.ndim != x.ndim:
        raise Mistake(f"the places in a {x} need {x.ndim} axes, but they are {places}", "None adds an axis")
    others: Shape = broadcast_shapes(resized(x.shape, axis, 1), resized(places.shape, axis, 1))
    shape, may_be_negative = resized(others, axis, places.shape[axis]), places.span[0] < 0
    places = as_index(places).to(index)
    if may_be_negative:
        places = where(places < 0, places + x.shape[axis], places)
    operands = [x.spread(resized(others, axis, x.shape[axis])), places.spread(shape)]
    op = emit("tile.take", operands, [type_of(x.dtype, shape)], {"axis": integer_attribute(axis)})
    return Value(op.result, dtype=x.dtype, span=spans.union(x.span, (0, 0)))
