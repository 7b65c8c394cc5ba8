"""Where in an array a tile lies, and the lines that read or write it there."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from mlsysc.tools.fuzz.draw.draft import CALLS, Buffer, Draft, Position, Shape, Size, Tile, listed

Along = Sequence[Position | None]
"""For each axis of a tile, the position that should move it, as in a GEMM."""

MAX_RANK = 5


@dataclass(frozen=True)
class Window:
    """The offsets of a tile, and the sizes of an array in which it moves."""

    offsets: tuple[str, ...]
    sizes: tuple[Size, ...]

    def indices(self, shape: Shape) -> list[str]:
        """The index of each element, by dimension."""
        leading = len(self.offsets) - len(shape)
        ranges = [spread(f"lang.arange({extent})", axis, len(shape)) for axis, extent in enumerate(shape)]
        moved = zip(self.offsets[leading:], ranges, strict=True)
        return [
            *self.offsets[:leading],
            *(at if start == "0" else f"({start} + {at})" for start, at in moved),
        ]


def spread(vector: str, axis: int, rank: int) -> str:
    """A vector along one axis of a tile."""
    return (
        vector if rank == 1 else f"{vector}[{', '.join(':' if at == axis else 'None' for at in range(rank))}]"
    )


def ragged(d: Draft, size: int) -> int:
    """A size at or near a multiple of the tile."""
    return max(size - d.pick([8, 8, 16, 24, 1, 3, -8]), 1) if d.maybe(0.4, "ragged") else size


def _size(d: Draft, size: int) -> Size:
    return d.varying("S", [size] * CALLS) if d.maybe(0.15, "dynamic") else size


def window(d: Draft, shape: Shape, along: Along = (), private: bool = False) -> Window:
    """A place that moves with some of the positions in scope. A `private` one is each work item's own."""
    left = d.positions
    offsets: list[str] = []
    sizes: list[Size] = []
    for axis, extent in enumerate(shape):
        fitting = [position for position in left if position.step in (extent, None)]
        walking = [position for position in fitting if position.step]
        if along and along[axis] in fitting and d.maybe(0.9):
            position = along[axis]
        elif along:
            position = None
        else:
            position = d.pick(walking) if walking and d.maybe(0.8) else d.pick([*fitting, None, None])
        if position is None:
            offset, size = "0", _size(d, ragged(d, extent))
        elif position.step:
            offset, size = position.offset, position.size
        else:
            offset, size = f"{position.count} * {extent}", _size(d, ragged(d, position.most * extent))
        left = [other for other in left if other != position]
        if extent > 8 and d.maybe(0.15, "shifts"):
            offset = f"{offset} {d.pick(['+ 8', '+ 8', '- 8', '+ 1', '- 1'])}".replace(
                "0 + ", "", offset == "0"
            )
        offsets.append(offset)
        sizes.append(size)
    innermost = d.positions[-1:] if d.loops and not along else []
    leading = [p for p in left if (private and p.is_item) or d.maybe(0.85 if p in innermost else 0.25)]
    leading = leading if private else leading[max(0, len(leading) + len(shape) - MAX_RANK) :]
    return Window((*(p.count for p in leading), *offsets), (*(p.most for p in leading), *sizes))


def _bounds(d: Draft, place: Window, shape: Shape) -> str:
    if not (shape and d.maybe(0.2, "bounds")):
        return ""
    bounds = ["None"] * len(place.sizes)
    axis = d.pick(range(len(bounds) - len(shape), len(bounds)))
    bounds[axis] = f"{place.sizes[axis]} - {d.pick([1, 8, 20])}"
    return f", bounds={listed(bounds)}"


def _source(d: Draft, dtype: str, sizes: tuple[Size, ...]) -> Buffer:
    """A new argument, or an array that the program reads already or that an earlier grid wrote."""
    alike = [b for b in d.readable if b.dtype == dtype and len(b.sizes) == len(sizes)]
    known = [b for b in alike if b.sizes == sizes or b.name.startswith("out")]
    if known and d.maybe(0.7 if known[-1].name.startswith("out") else 0.2):
        buffer = known[-1]
        if buffer.name in d.results and d.maybe(0.3):
            d.results.remove(buffer.name)  # It becomes workspace.
        return buffer
    d.readable.append(d.argument(dtype, sizes))
    return d.readable[-1]


def load(
    d: Draft, shape: Shape, dtype: str, along: Along = (), contents: tuple[int, int] | None = None
) -> Tile:
    """A tile from memory, which may hold it transposed."""
    is_flipped = len(shape) == 2 and d.maybe(0.4 if along else 0.1)
    stored, along = (shape[::-1], along[::-1]) if is_flipped else (shape, along)
    place = window(d, stored, along)
    array = d.argument(dtype, place.sizes, contents) if contents else _source(d, dtype, place.sizes)
    extras = _bounds(d, place, stored) + ", fill=1" * (dtype != "i1" and d.maybe(0.15, "bounds"))
    text = f"{array.name}.load({listed(place.offsets)}, {listed(stored)}{extras})"
    tile = d.let(Tile(text, stored, dtype, array.size, array.is_exact))
    return replace(tile, text=f"{tile}.T", shape=shape) if is_flipped else tile


def _scrambled(d: Draft, index: str, size: Size, shape: Shape, axis: int) -> str:
    """Other indices for an axis: from a table, by arithmetic, or with a stride."""
    if d.maybe(0.5):
        most = size if isinstance(size, int) else max(d.values[size])
        table = load(d, (shape[axis],), d.pick(["i32", "i32", "i64"]), contents=(-1, most + 2))
        return spread(str(table), axis, len(shape))
    return d.pick(["{} * 2", "{} // 3 - 1", "({} * 5 + 3) % 37", "{} ^ 5", "{} + 1"]).format(index)


def gather(d: Draft, shape: Shape, dtype: str, along: Along = ()) -> Tile:
    """A tile by indices. Its rows are most often contiguous, as in a convolution or a paged cache."""
    place = window(d, shape, along)
    array, indices = _source(d, dtype, place.sizes), place.indices(shape)
    leading, mask = len(indices) - len(shape), ""
    for axis in range(len(shape)):
        at = leading + axis
        if d.maybe(0.15):
            mask = f", mask={indices[at]} {d.pick(['% 3 != 1', '< 40', '>= 8'])}"
        if d.maybe(0.8 if axis < len(shape) - 1 or len(shape) == 1 else 0.2):
            indices[at] = _scrambled(d, indices[at], place.sizes[at], shape, axis)
    text = f"{array.name}.gather({listed(indices)}{mask}{', fill=1' * (dtype != 'i1' and d.maybe(0.1))})"
    return d.let(Tile(text, shape, dtype, array.size, array.is_exact))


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
    d.emit(f"{array.name}.store({listed(place.offsets)}, {tile}{_bounds(d, place, tile.shape)})")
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


def _mask(d: Draft, shape: Shape) -> str:
    if not (shape and d.maybe(0.3)):
        return ""
    return f", mask={spread(f'lang.arange({shape[0]})', 0, len(shape))} % 3 != 1"


def scatter(d: Draft, tile: Tile, dtype: str) -> None:
    place = window(d, tile.shape, private=True)
    array = _output(d, tile, place, dtype)
    d.emit(f"{array.name}.scatter({_reversed(d, place, tile.shape)}, {tile}{_mask(d, tile.shape)})")


def atomic(d: Draft, tile: Tile) -> Tile | None:
    """An atomic on elements that work items share, or on its own, which gives the old values."""
    is_private, dtype = d.maybe(0.4), d.pick(["i32", "i32", "i64", "f32"])
    kinds = ["add", "add", *["max", "min"] * (dtype != "f32"), *["exchange"] * is_private]
    place = window(d, tile.shape, private=is_private)
    array = d.allocation(dtype, place.sizes, clear=True)
    call = f"{array.name}.atomic({d.pick(kinds)!r}, {_reversed(d, place, tile.shape)}, {tile}"
    d.spend(tile.shape)
    if not is_private:
        d.emit(f"{call}{_mask(d, tile.shape)})")
        return None
    trips = math.prod(scope.trips for scope in d.scopes)
    old = d.let(Tile(f"{call})", tile.shape, dtype, tile.size * trips))
    # What an atomic gives outside its array is not defined.
    inside = [
        f"({at} >= 0) & ({at} < {n})" for at, n in zip(place.indices(tile.shape), place.sizes, strict=True)
    ]
    return d.let(replace(old, text=f"lang.where({' & '.join(inside) or True}, {old}, 0)"))
