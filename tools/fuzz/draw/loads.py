"""Draws loads and gathers, and the arrays that they read."""

from dataclasses import replace

from mlsysc.tools.fuzz.draw.draft import Draft
from mlsysc.tools.fuzz.draw.places import Along, bounds_of, spread, window
from mlsysc.tools.fuzz.draw.tiles import Buffer, Shape, Size, Tile, listed


def _source(d: Draft, dtype: str, sizes: tuple[Size, ...]) -> Buffer:
    """A new argument, or an array that the program reads already or that an earlier grid wrote."""
    alike = [b for b in d.readable if b.dtype == dtype and len(b.sizes) == len(sizes)]
    known = [b for b in alike if b.sizes == sizes or b.name.startswith("out")]
    if known and d.maybe(0.7 if known[-1].name.startswith("out") else 0.2):
        buffer = known[-1]
        if buffer.name in d.results and d.maybe(0.3):
            d.results.remove(buffer.name)  # It becomes workspace.
        return buffer
    d.readable.append(_view(d, dtype, sizes) if sizes and d.maybe(0.5, "views") else d.argument(dtype, sizes))
    return d.readable[-1]


def _view(d: Draft, dtype: str, sizes: tuple[Size, ...]) -> Buffer:
    """A transpose, a slice or a reshape of a new argument."""
    *rest, last = sizes
    if len(sizes) > 1 and (isinstance(last, str) or d.maybe(0.5)):
        order = d.chance.sample(range(len(sizes)), len(sizes))
        whole = d.argument(dtype, [sizes[order.index(axis)] for axis in range(len(sizes))])
        text = f".transpose{listed(order)}"
    elif isinstance(last, str):
        return d.argument(dtype, sizes)
    elif last % 2 == 0 and d.maybe(0.3):
        whole, text = d.argument(dtype, [*rest, 2, last // 2]), f".reshape{listed(sizes)}"
    else:
        start, step = d.pick([0, 16, 16, 1]), d.pick([1, 1, 1, 2])
        whole = d.argument(dtype, [*rest, start + last * step + 16])
        text = f"[{':, ' * len(rest)}{start}:{start + last * step}:{step}]"
    view = replace(whole, name=d.name("view"), sizes=sizes)
    d.scopes[0].lines.append(f"{view.name} = {whole.name}{text}")
    return view


def load(
    d: Draft, shape: Shape, dtype: str, along: Along = (), contents: tuple[int, int] | None = None
) -> Tile:
    """A tile from memory, which may hold it transposed."""
    is_flipped = len(shape) == 2 and d.maybe(0.4 if along else 0.1)
    stored, along = (shape[::-1], along[::-1]) if is_flipped else (shape, along)
    place = window(d, stored, along)
    array = d.argument(dtype, place.sizes, contents) if contents else _source(d, dtype, place.sizes)
    extras = bounds_of(d, place, stored) + ", fill=1" * (dtype != "i1" and d.maybe(0.15, "bounds"))
    text = f"{array.name}.load({listed(place.offsets)}, {listed(stored)}{extras})"
    tile = d.let(Tile(text, stored, dtype, array.size, array.is_exact))
    return replace(tile, text=f"{tile}.T", shape=shape) if is_flipped else tile


def _scrambled(d: Draft, index: str, size: Size, shape: Shape, axis: int) -> str:
    """Other indices for an axis: from a table, by arithmetic, or with a stride."""
    if d.maybe(0.5):
        most = size if isinstance(size, int) else max(d.values[size])
        table = load(d, (shape[axis],), d.pick(["i32", "i32", "i64"]), contents=(-1, most + 2))
        return spread(str(table), axis, len(shape))
    scattered = ["{} * 2", "{} // 3 - 1", "({} * 5 + 3) % 37", "{} ^ 5"]
    in_runs = ["{} + 1", "{} - 4", "{} - 8", "({} + 8) % 24", "{} % 20", "{} ^ 8", "{0} // 8 * 16 + {0} % 8"]
    return d.pick([*scattered, *in_runs, "lang.minimum({}, 43)"]).format(index)


def gather(d: Draft, shape: Shape, dtype: str, along: Along = ()) -> Tile:
    """A tile by indices. Its rows are most often contiguous, as in a convolution or a paged cache."""
    place = window(d, shape, along)
    array, indices = _source(d, dtype, place.sizes), place.indices(shape)
    leading, mask = len(indices) - len(shape), ""
    for axis in range(len(shape)):
        at = leading + axis
        if d.maybe(0.15):
            mask = f", mask={indices[at]} {d.pick(['% 3 != 1', '< 40', '< 13', '>= 8', '>= 2'])}"
        if d.maybe(0.8 if axis < len(shape) - 1 or len(shape) == 1 else 0.35):
            indices[at] = _scrambled(d, indices[at], place.sizes[at], shape, axis)
    text = f"{array.name}.gather({listed(indices)}{mask}{', fill=1' * (dtype != 'i1' and d.maybe(0.1))})"
    return d.let(Tile(text, shape, dtype, array.size, array.is_exact))
