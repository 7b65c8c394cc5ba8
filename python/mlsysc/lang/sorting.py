"""Sorting. `tile.sort` orders signed integers, so each type is mapped to those and back."""

from numbers import Integral

from mlsysc.lang.conversions import as_value
from mlsysc.lang.operators import where
from mlsysc.lang.reductions import positions
from mlsysc.lang.shapes import axis_of, resized
from mlsysc.lang.shaping import concatenate
from mlsysc.lang.tracing import Mistake, emit, inside_grid, integer_attribute
from mlsysc.lang.types import SIGNED, DType, i1, i32, i64, index, type_of
from mlsysc.lang.values import Value


def sort(x: Value, axis: int = -1, descending: bool = False) -> Value:
    """The elements along an axis, in order. NaN counts as the largest."""
    x = as_value(x)
    axis, key = axis_of(x, axis), _key(x)
    (ordered,) = _smallest([(~key if descending else key).to(i64 if x.dtype.bits > 32 else i32)], axis)
    return _from_key((~ordered if descending else ordered).to(key.dtype), x.dtype)


def argsort(x: Value, axis: int = -1, descending: bool = False) -> Value:
    """The positions that would sort an axis. Equal elements keep their order."""
    x = as_value(x)
    axis = axis_of(x, axis)
    return _ranked(x, axis, x.shape[axis], descending)[1]


def topk(x: Value, k: int) -> tuple[Value, Value]:
    """The `k` largest along the last axis and their positions: largest first, and the earliest of equals."""
    x = as_value(x)
    axis = axis_of(x, -1)
    if not isinstance(k, Integral) or not 1 <= k <= x.shape[axis]:
        raise Mistake(f"k must be a constant from 1 to {x.shape[axis]} for a {x}, not {k!r}")
    return _ranked(x, axis, int(k), True)


def _key(x: Value) -> Value:
    """Signed integers of the same width, in the same order. Negative zero becomes -1."""
    if x.dtype in (i1, index):
        return x.to(i32)
    bits = x.bitcast(SIGNED[x.dtype.bits])
    low, high = bits.dtype.limits
    if x.dtype.is_float:
        return where(x != x, high, _turn_negatives(bits))  # type: ignore[no-any-return]
    return bits ^ low if x.dtype.is_unsigned else bits


def _from_key(key: Value, element: DType) -> Value:
    if element.is_float:
        return _turn_negatives(key).bitcast(element)
    return (key ^ key.dtype.limits[0] if element.is_unsigned else key).to(element)


def _turn_negatives(bits: Value) -> Value:
    """The bits of a negative float grow as it falls."""
    return bits ^ (bits >> bits.dtype.bits - 1 & bits.dtype.limits[1])


def _ranked(x: Value, axis: int, count: int, descending: bool) -> tuple[Value, Value]:
    """Each key is followed by a tag: its position, which breaks ties, and a bit for the sign of a zero."""
    key, tag = _key(x), positions(x.shape, axis).to(i32) << 1
    narrow = key.dtype
    if x.dtype.is_float:
        key, tag = where(key == -1, 0, key), tag | (key == -1)
    key = ~key if descending else key
    if narrow.bits == 64:
        key, tag = _smallest([key, tag.broadcast_to(x.shape)], axis, count)
    else:
        wide = i32 if narrow.bits <= 16 and x.shape[axis] <= 1 << 15 else i64
        half = wide.bits // 2
        (both,) = _smallest([key.to(wide) << half | tag.to(wide)], axis, count)
        key, tag = (both >> half).to(narrow), (both & (1 << half - 1) * 2 - 1).to(i32)
    key = ~key if descending else key
    places = (tag >> 1).to(index)
    places.span = 0, x.shape[axis] - 1
    return _from_key(key - (tag & 1).to(narrow) if x.dtype.is_float else key, x.dtype), places


def _smallest(keys: list[Value], axis: int, count: int | None = None) -> list[Value]:
    """`tile.sort` for any lengths: a row is filled up with the greatest key."""
    inside_grid("sorting")
    shape = keys[0].shape
    count = count or shape[axis]
    length, kept = (1 << (size - 1).bit_length() for size in (shape[axis], count))
    if length > shape[axis]:
        missing = resized(shape, axis, length - shape[axis])
        keys = [
            concatenate([key, as_value(key.dtype.limits[1], key.dtype).broadcast_to(missing)], axis)
            for key in keys
        ]
    types = [type_of(key.dtype, resized(shape, axis, kept)) for key in keys]
    op = emit("tile.sort", [key.spread(key.shape) for key in keys], types, {"axis": integer_attribute(axis)})
    return [Value(result)[(*[slice(None)] * axis, slice(count))] for result in op.results]
