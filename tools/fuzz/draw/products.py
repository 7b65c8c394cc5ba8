"""Draws dots, with operands that are loaded, gathered, computed, unpacked or made before the loop."""

import math
from dataclasses import replace

from mlsysc.tools.fuzz.draw import loads, places, sources
from mlsysc.tools.fuzz.draw.conversions import converted
from mlsysc.tools.fuzz.draw.draft import Draft, per_thread
from mlsysc.tools.fuzz.draw.tiles import Position, Shape, Tile
from mlsysc.tools.fuzz.reference.numbers import FP8, Invalid, size_of

MAX_PLAIN = 256
"""The multiply-adds of one thread in a dot that the tensor cores cannot do."""
EXACT_SUM = 2**19


def _unpacked(d: Draft, shape: Shape, dtype: str) -> Tile:
    """Four-bit codes from words, along either axis."""
    (rows, columns), shifts = shape, "(lang.arange(8).to(i32) * 4)"
    if dtype != "i8" and d.maybe(0.3):
        word, kind = d.pick(["i32", "u32", "u8"]), d.pick(["u4", "i4", "f4e2m1"])
        words = loads.load(d, (rows, columns // 2 // size_of(word)), word, contents=(0, 256 ** size_of(word)))
        return d.let(Tile(f"lang.unpack({words}, lang.{kind}, {dtype})", shape, dtype, 15))
    if d.maybe(0.5):
        words = loads.load(d, (rows // 8, columns), "i32", contents=(-(2**31), 2**31))
        codes = f"{words}[:, None, :] >> {shifts}[None, :, None]"
    else:
        words = loads.load(d, (rows, columns // 8), "i32", contents=(-(2**31), 2**31))
        codes = f"{words}[:, :, None] >> {shifts}[None, None, :]"
    tile = converted(
        d, d.let(Tile(f"(({codes}) & 15).reshape({rows}, {columns}) - 8", shape, "i32", 8)), dtype
    )
    if dtype in (*FP8, "i8") or d.maybe(0.3):
        return tile
    axis = d.pick([0, 1])
    scales = places.spread(str(loads.load(d, (shape[axis],), dtype)), axis, 2)
    return d.let(replace(tile, text=f"{tile} * {scales}", size=16))


def _operand(d: Draft, shape: Shape, dtype: str, along: places.Along, depth: int, limit: float) -> Tile:
    known = sources.in_scope(d, shape)
    ways = {
        "loaded": 5,
        "known": 2.5 * bool(known),
        "before": d.weight("invariants", 2) * bool(d.loops),
        "gathered": d.weight("gathers", 2),
        "unpacked": d.weight("unpacking", 2) * (shape[0] % 8 == shape[1] % 8 == 0),
        "adjusted": d.weight("computed", 2),
        "any": d.weight("computed", 1.5) * (depth >= 0),
        "chained": d.weight("chains", 5) * (depth >= 0),
    }
    match d.weighted(ways):
        case "loaded":
            tile = loads.load(d, shape, dtype, along)
        case "known":
            tile = d.pick([tile for tile in known if tile.dtype == dtype] * 3 + known)
        case "before":
            with d.before_loop():
                return _operand(d, shape, dtype, along, depth, limit)
        case "gathered":
            tile = loads.gather(d, shape, dtype, along)
        case "unpacked":
            tile = _unpacked(d, shape, dtype)
        case "adjusted":
            tile = d.step(loads.load(d, shape, d.pick([dtype, dtype, *d.types]), along), 0)
        case "any":
            tile = d.tile(shape, depth + 1)
        case _:
            tile = product(d, shape, depth - 1, along)
            for _ in range(d.pick([0, 1, 1, 2])):
                tile = d.step(tile, 0)
    return converted(d, tile, dtype, limit)


def _walks(d: Draft, shape: Shape) -> list[Position | None]:
    """The positions of the work item that move a result of this shape."""
    items = [position for position in d.positions if position.is_item]
    row = next((position for position in items if position.step == shape[0]), None)
    return [row, next((p for p in reversed(items) if p.step == shape[1] and p != row), None)]


def factors(d: Draft, shape: Shape, depth: int, along: places.Along = (), left: Tile | None = None) -> Tile:
    """The expression `a @ b`, which has no name yet so that an addition can take it."""
    (m, n), (row, column) = shape, along or _walks(d, shape)
    loops = [position for position in d.positions if not position.is_item and position not in (row, column)]
    inner = loops[-1] if loops and d.maybe(0.85) else None
    k = left.shape[1] if left else inner.step if inner and inner.step else d.pick(d.extents)
    dtype = d.types[0] if d.maybe(0.85) else d.pick(d.types)
    if dtype not in ("f16", "bf16", "f32", "i8", *FP8) or (left and not left.is_exact and dtype == "i8"):
        dtype = "f16"
    is_plain = dtype == "f32" or m % 16 or n % 8 or k * size_of(dtype) % 32
    if is_plain and per_thread(shape) * k > MAX_PLAIN:
        raise Invalid("a dot is too large to do without the tensor cores")
    limit = 2 if dtype in FP8 else EXACT_SUM / k / 8
    a = converted(d, left, dtype, limit) if left else _operand(d, (m, k), dtype, (row, inner), depth, limit)
    b = _operand(d, (k, n), dtype, (inner, column), depth - 1, max(2, min(limit, EXACT_SUM / k / a.size)))
    d.share(a)
    d.share(b)
    size = a.size * b.size * math.sqrt(k) * 2
    return Tile(f"{a} @ {b}", shape, "i32" if dtype == "i8" else "f32", size, a.is_exact and b.is_exact)


def product(d: Draft, shape: Shape, depth: int, along: places.Along = ()) -> Tile:
    return d.let(factors(d, shape, depth, along))


def series(d: Draft, shape: Shape, depth: int) -> Tile:
    """The sum of dots that run one after another. Together they may need more shared memory than there is."""
    total = product(d, shape, depth)
    for _ in range(d.pick([1, 2, 4, 7])):
        d.free_memory()
        if (term := factors(d, shape, -1)).dtype == total.dtype:
            size, is_exact = total.size + term.size, total.is_exact and term.is_exact
            total = d.let(Tile(f"{total} + {term}", shape, total.dtype, size, is_exact))
    return total
