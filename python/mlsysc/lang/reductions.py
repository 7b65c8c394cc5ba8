"""Reductions and scans."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from mlsysc.lang.conversions import as_value
from mlsysc.lang.operators import binary, where
from mlsysc.lang.shapes import Shape, axis_of, broadcast_shapes, resized
from mlsysc.lang.tracing import (
    Mistake,
    close_block,
    emit,
    emit_with_regions,
    inside_grid,
    integer_attribute,
    open_block,
    verified,
)
from mlsysc.lang.types import f32, i32, index, type_of, u32
from mlsysc.lang.values import Axes, Value

Combine = Callable[[Any, Any], Any]


def axes_of(value: Value, axis: Axes) -> list[int]:
    """One axis, several or all, the last first."""
    given = range(value.ndim) if axis is None else axis if isinstance(axis, Sequence) else [axis]
    axes = [axis_of(value, at) for at in given]
    if len(set(axes)) < len(axes):
        raise Mistake(f"{axis} names an axis of a {value} twice")
    return sorted(axes, reverse=True)


def positions(shape: Shape, axis: int) -> Value:
    """Each element's position along one axis, ready to be broadcast to `shape`."""
    op = emit("tile.iota", [], [type_of(index, [shape[axis]])], {"axis": integer_attribute(0)})
    return Value(op.result, resized((1,) * len(shape), axis, shape[axis]), (axis,), span=(0, shape[axis] - 1))


def _broadcast(tiles: Any) -> list[Value]:
    values = list(map(as_value, tiles if isinstance(tiles, Sequence) else [tiles]))
    if not values:
        raise Mistake("expected a tile, or a tuple with at least one")
    shape = broadcast_shapes(*(value.shape for value in values))
    return [value.broadcast_to(shape) for value in values]


def _combined(name: str, values: Sequence[Value], axis: int, combine: Combine, several: bool) -> list[Value]:
    """A `tile.reduce` or a `tile.scan`."""
    shape = resized(values[0].shape, axis) if name == "tile.reduce" else values[0].shape
    results, count = [type_of(value.dtype, shape) for value in values], len(values)
    op = emit_with_regions(name, [value.ssa for value in values], results, axis=integer_attribute(axis))
    elements = [value.dtype for value in values]
    arguments = open_block(op, types=list(map(type_of, elements * 2)))
    both = tuple(Value(ssa, dtype=element) for ssa, element in zip(arguments, elements * 2, strict=True))
    combined = combine(both[:count], both[count:]) if several else [combine(*both)]
    if not isinstance(combined, Sequence) or len(combined) != count:
        raise Mistake(f"the function that combines must return {count} values, not {combined!r}")
    close_block("tile.yield", [as_value(*pair).spread(()) for pair in zip(combined, elements, strict=True)])
    return [Value(ssa, dtype=element) for ssa, element in zip(verified(op).results, elements, strict=True)]


def reduce(tiles: Any, axis: Axes, combine: Combine, *, keepdims: bool = False) -> Any:
    """Fold some axes, or all, of a tile or of a tuple. `combine` must be associative and commutative."""
    inside_grid("a reduction")
    values, several = _broadcast(tiles), isinstance(tiles, Sequence)
    rank, axes = values[0].ndim, axes_of(values[0], axis)
    for at in axes:
        values = _combined("tile.reduce", values, at, combine, several)
    if keepdims:
        values = [value[tuple(None if at in axes else slice(None) for at in range(rank))] for value in values]
    return tuple(values) if several else values[0]


def scan(tiles: Any, axis: int, combine: Combine) -> Any:
    """Each element combined with all before it, as `combine(earlier, later)`, which must be associative."""
    inside_grid("a scan")
    values, several = _broadcast(tiles), isinstance(tiles, Sequence)
    values = _combined("tile.scan", values, axis_of(values[0], axis), combine, several)
    return tuple(values) if several else values[0]


def widened(value: Value) -> Value:
    """`value` in the type that it is summed in."""
    element = value.dtype
    return (
        value
        if element.bits >= 32
        else value.to(f32 if element.is_float else u32 if element.is_unsigned else i32)
    )


def fold(value: Value, axis: Axes, symbol: str, keepdims: bool) -> Value:
    """A reduction by one of the binary operators."""
    result: Value = reduce(value, axis, partial(binary, symbol), keepdims=keepdims)
    if symbol.endswith(("max", "min")):
        result.span = value.span
    return result


def running(value: Value, axis: int | None, symbol: str) -> Value:
    """A scan by one of the binary operators."""
    value, axis = (value.reshape(-1), 0) if axis is None else (value, axis)
    return scan(widened(value), axis, partial(binary, symbol))  # type: ignore[no-any-return]


def position_of(which: str, value: Value, axis: int | None, keepdims: bool) -> Value:
    """Where the "max" or the "min" first occurs."""
    if axis is None:
        found = position_of(which, value.reshape(-1), 0, False)
        return found[(None,) * value.ndim] if keepdims else found
    axis = axis_of(value, axis)
    wins = value == fold(value, axis, which, True)
    if value.dtype.is_float:
        wins |= value != value
    return fold(where(wins, positions(value.shape, axis), value.shape[axis] - 1), axis, "min", keepdims)
