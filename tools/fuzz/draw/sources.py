"""Sources: each makes a tile of a given shape. Dots and loops have modules of their own."""

import math
from dataclasses import replace

from mlsysc.tools.fuzz.draw import loads, places, steps
from mlsysc.tools.fuzz.draw.draft import CALLS, Draft
from mlsysc.tools.fuzz.draw.tiles import Shape, Tile, listed


def in_scope(d: Draft, shape: Shape) -> list[Tile]:
    """The tiles in scope that have this shape, as they are or transposed."""
    flipped = [t for t in d.tiles if len(shape) == 2 and t.shape == shape[::-1] and t.text.startswith("v")]
    return [t for t in d.tiles if t.shape == shape] * 2 + [
        replace(t, text=f"{t}.T", shape=shape) for t in flipped
    ]


def known(d: Draft, shape: Shape, depth: int) -> Tile:
    return d.pick(in_scope(d, shape))


def loaded(d: Draft, shape: Shape, depth: int) -> Tile:
    if not shape and d.maybe(0.3):
        dtype = d.pick(["f32", "i32", "i8"])
        return Tile(d.scalar(dtype, [d.pick([-2, 1, 2]) for _ in range(CALLS)]), (), dtype)
    return loads.load(d, shape, d.pick(d.types))


def reloaded(d: Draft, shape: Shape, depth: int) -> Tile:
    return d.let(d.pick([tile for scope in d.scopes for tile in scope.stored if tile.shape == shape]))


def gathered(d: Draft, shape: Shape, depth: int) -> Tile:
    return loads.gather(d, shape, d.pick(d.types))


def counted(d: Draft, shape: Shape, depth: int) -> Tile:
    indices = places.window(d, shape).indices(shape) or ["lang.full((), 3)"]
    total = " * 3 + ".join(f"({at})" for at in indices)
    return d.let(Tile(f"lang.full({listed(shape)}, {total}, i32)", shape, "i32", 2000))


def invariant(d: Draft, shape: Shape, depth: int) -> Tile:
    with d.before_loop():
        return d.tile(shape, depth)


def reduced(d: Draft, shape: Shape, depth: int) -> Tile:
    axis = d.pick(range(len(shape) + 1))
    return steps.reduced(d, d.tile((*shape[:axis], d.pick(d.extents), *shape[axis:]), depth), axis)


def rearranged(d: Draft, shape: Shape, depth: int) -> Tile:
    if len(shape) == 2 and d.maybe(0.6):
        x = d.tile(shape[::-1], depth)
        text = f"{x}.T"
    else:
        count = math.prod(shape)
        rows = d.pick([rows for rows in (1, 2, 3, 4, 8, 16, 64, *shape) if count % rows == 0])
        x = d.tile((rows, count // rows) if rows > 1 else (count,), depth)
        text = f"{x}.reshape({', '.join(map(str, shape))})"
    d.share(x)
    return d.let(replace(x, text=text, shape=shape))
