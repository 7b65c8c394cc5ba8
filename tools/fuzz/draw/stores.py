"""Draws stores, scatters and atomics, and the arrays that they write."""

import math
from dataclasses import replace

from mlsysc.tools.fuzz.draw.conversions import tamed
from mlsysc.tools.fuzz.draw.draft import Draft
from mlsysc.tools.fuzz.draw.places import Window, bounds_of, spread, window
from mlsysc.tools.fuzz.draw.tiles import Buffer, Shape, Tile, listed
from mlsysc.tools.fuzz.reference.numbers import FLOATS, size_of


def _output(d: Draft, tile: Tile, place: Window, dtype: str) -> Buffer:
    d.spend(tile.shape)
    if d.maybe(0.15, "in place"):
        array = d.argument(dtype, place.sizes)
    else:
        is_read = bool({"reloads", "grids"} & d.features)
        array = d.allocation(dtype, place.sizes, clear=is_read or d.maybe(0.5))
    array.size, array.is_exact = tile.size, tile.is_exact
    d.written.append(array)
    return array


def shifted(d: Draft, place: Window, shape: Shape) -> list[str]:
    """Offsets at which threads may read back what others stored, without reaching another work item's."""
    offsets, items = list(place.offsets), [position.count for position in d.positions if position.is_item]
    for axis in range(-len(shape), 0):
        if not any(item in offsets[axis] for item in items) and d.maybe(0.6):
            offsets[axis] += f" + {d.pick([1, shape[axis] // 2])}"
    return offsets


def store(d: Draft, tile: Tile, dtype: str, place: Window | None = None, array: Buffer | None = None) -> None:
    place = place or window(d, tile.shape, private=True)
    array = array or _output(d, tile, place, dtype)
    d.emit(f"{array.name}.store({listed(place.offsets)}, {tile}{bounds_of(d, place, tile.shape)})")
    if "reloads" in d.features:
        again = f"{array.name}.load({listed(shifted(d, place, tile.shape))}, {listed(tile.shape)})"
        d.scopes[-1].stored.append(replace(tile, text=again, dtype=dtype))


def _reversed(d: Draft, place: Window, shape: Shape) -> str:
    """Indices for a window's elements, one each, and perhaps a mask."""
    indices = place.indices(shape)
    if shape and d.maybe(0.7):
        axis = d.pick(range(len(shape)))
        at, steps = len(indices) - len(shape) + axis, f"lang.arange({shape[axis]})"
        indices[at] = indices[at].replace(steps, f"(({steps} * 7 + 3) % {shape[axis]})")
    return listed(indices)


def _mask(d: Draft, place: Window, shape: Shape) -> str:
    if not (shape and d.maybe(0.4)):
        return ""
    if d.maybe(0.4):
        axis = d.pick(range(-len(shape), 0))
        return f", mask={place.indices(shape)[axis]} < {d.pick([place.sizes[axis], 13, 40])}"
    return f", mask={spread(f'lang.arange({shape[0]})', 0, len(shape))} % 3 != 1"


def scatter(d: Draft, tile: Tile, dtype: str) -> None:
    place = window(d, tile.shape, private=True)
    array = _output(d, tile, place, dtype)
    d.emit(f"{array.name}.scatter({_reversed(d, place, tile.shape)}, {tile}{_mask(d, place, tile.shape)})")


def atomic(d: Draft, tile: Tile) -> Tile | None:
    """An atomic on elements that work items share, or on its own, which gives the old values."""
    is_private, dtype = d.maybe(0.4), d.pick(["i32", "i32", "u32", "i64", "f32", "f32", "f64", "f16", "bf16"])
    kinds = ["add", "add", "add", "max", "min", *["or", "xor"] * (dtype not in FLOATS)]
    kinds += ["exchange"] * (is_private and size_of(dtype) > 2)
    tile = tamed(d, tile, 2 if size_of(dtype) == 2 else 2000)
    place = window(d, tile.shape, private=is_private)
    array = d.allocation(dtype, place.sizes, clear=True)
    d.spend(tile.shape)
    if not is_private and d.maybe(0.5):
        d.emit(f"{array.name}.store({listed(place.offsets)}, {tile}, combine={d.pick(kinds)!r})")
        return None
    call = f"{array.name}.atomic({d.pick(kinds)!r}, {_reversed(d, place, tile.shape)}, {tile}"
    if not is_private:
        d.emit(f"{call}{_mask(d, place, tile.shape)})")
        return None
    trips = math.prod(scope.trips for scope in d.scopes)
    old = d.let(Tile(f"{call})", tile.shape, dtype, math.inf if dtype == "u32" else tile.size * trips))
    # What an atomic gives outside its array is not defined.
    inside = [
        f"({at} >= 0) & ({at} < {n})" for at, n in zip(place.indices(tile.shape), place.sizes, strict=True)
    ]
    return d.let(replace(old, text=f"lang.where({' & '.join(inside) or True}, {old}, 0)"))
