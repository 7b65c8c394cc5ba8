"""Sources and steps that move elements within a tile: slices, joins, scans and sorts."""

from dataclasses import replace

from mlsysc.tools.fuzz.draw.conversions import computable, converted, tamed
from mlsysc.tools.fuzz.draw.draft import Draft
from mlsysc.tools.fuzz.draw.tiles import Shape, Tile, listed, merged, resized
from mlsysc.tools.fuzz.reference.numbers import summed_type

MAX_SORTED = 4096
"""The elements of a sorted tile. A sort's code grows faster than any other op's."""


def _axis(d: Draft, shape: Shape) -> int:
    return d.pick([len(shape) - 1, *range(len(shape))])


def _key(axis: int, part: str) -> str:
    return f"[{':, ' * axis}{part}]"


def sliced(d: Draft, shape: Shape, depth: int) -> Tile:
    """Half of a larger tile, or one of its rows."""
    axis = _axis(d, shape)
    half = shape[axis]
    if len(shape) == 1 and d.maybe(0.3):
        x, part = d.tile((4, half), depth), str(d.pick(range(4)))
    else:
        x = d.tile(resized(shape, axis, 2 * half), depth)
        part = d.pick([f":{half}", f"{half}:", "::2", "1::2", f"{half // 2}:{half // 2 + half}", "::-2"])
    return d.let(replace(x, text=f"{x}{_key(axis, part)}", shape=shape))


def joined(d: Draft, shape: Shape, depth: int) -> Tile:
    """Two tiles side by side, or interleaved."""
    axis = _axis(d, shape)
    if shape[axis] % 2:
        return d.tile(shape, depth)
    x = computable(d, d.tile(resized(shape, axis, shape[axis] // 2), depth))
    y = converted(d, d.tile(x.shape, depth), x.dtype)
    text = f"lang.concatenate([{x}, {y}], {axis})"
    if d.maybe(0.3):
        text = f"lang.stack([{x}, {y}], {axis + 1}).reshape{listed(shape)}"
    return d.let(replace(merged(text, x, y), shape=shape))


def located(d: Draft, shape: Shape, depth: int) -> Tile:
    """Where the extremes of a tile lie, or the few largest of each row."""
    extent = d.pick(d.extents)
    if shape and shape[-1] <= min(extent, 16) and d.maybe(0.6):
        x, part = _orderable(d, d.tile((*shape[:-1], extent), depth)), d.pick([0, 1])
        top = replace(x, text=f"lang.topk({x}, {shape[-1]})[{part}]", shape=shape)
        return d.let(Tile(f"{top}.to(i32)", shape, "i32", extent) if part else top)
    axis = d.pick(range(len(shape) + 1))
    x = converted(d, d.tile((*shape[:axis], extent, *shape[axis:]), depth), d.pick(["f32", "i32"]))
    return d.let(Tile(f"{x}.{d.pick(['argmax', 'argmin'])}({axis}).to(i32)", shape, "i32", extent))


def _orderable(d: Draft, x: Tile) -> Tile:
    d.use("sorting", x.count, MAX_SORTED)
    return computable(d, x)


def moved(d: Draft, x: Tile, depth: int) -> Tile:
    """The same elements in other places."""
    axis = _axis(d, x.shape)
    extent = x.shape[axis]
    d.share(x)
    match d.pick(["flip", "rotate", "take"] if extent > 1 else ["flip"]):
        case "flip":
            text = f"lang.flip({x}, {axis})"
        case "rotate":
            cut = d.pick([extent // 2, extent // 2, 1])
            text = f"lang.concatenate([{x}{_key(axis, f'{cut}:')}, {x}{_key(axis, f':{cut}')}], {axis})"
        case _:
            places = converted(d, d.tile(x.shape, 0), "i32")
            text = f"lang.take_along_axis({x}, {places} * 7 % {extent}, {axis})"
    return d.let(replace(x, text=text))


def scanned(d: Draft, x: Tile, depth: int) -> Tile:
    axis = _axis(d, x.shape)
    extent = x.shape[axis]
    d.spend(x.shape, times=4)
    match d.pick(["sum", "sum", "maximum", *["recurrence"] * x.is_exact]):
        case "sum":
            x = tamed(d, x, 2**20 / extent)
            total = Tile(f"{x}.cumsum({axis})", x.shape, summed_type(x.dtype), x.size * extent**0.75)
            return d.let(replace(total, is_exact=x.is_exact))
        case "maximum":
            return d.let(replace(x, text=f"lang.scan({x}, {axis}, lang.maximum)"))
        case _:  # Its function is not commutative, so that the order shows.
            x, function = converted(d, x, "i32"), "lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1])"
            return d.let(Tile(f"lang.scan(({x} | 1, {x}), {axis}, {function})[1]", x.shape, "i32", 2**31))


def ordered(d: Draft, x: Tile, depth: int) -> Tile:
    x, axis = _orderable(d, x), _axis(d, x.shape)
    arguments = f"({x}, {axis}{', descending=True' * d.maybe(0.5)})"
    if x.is_exact and d.maybe(0.4):
        return d.let(Tile(f"lang.argsort{arguments}.to(i32)", x.shape, "i32", x.shape[axis]))
    return d.let(replace(x, text=f"lang.sort{arguments}"))
