"""Draws a tile of a given shape, from the top down. `depth` says how many more levels it may have.

A source makes a tile from nothing, and a step makes one from another. To add an op to the generator, write a
source or a step for it, and list that in `tile` or `step`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

from mlsysc.tools.fuzz.draw import control, places, products
from mlsysc.tools.fuzz.draw.conversions import computable, converted, tamed
from mlsysc.tools.fuzz.draw.draft import CALLS, Draft, Shape, Tile, listed

Source = Callable[[Draft, Shape, int], Tile]
Step = Callable[[Draft, Tile, int], Tile]


def tile(d: Draft, shape: Shape, depth: int) -> Tile:
    """A tile of any type."""
    is_deep, is_matrix = depth > 0, len(shape) == 2
    sources: dict[Source, float] = {
        _loaded: 3,
        _known: 3 * bool(known(d, shape)),
        _reloaded: 4 * any(tile.shape == shape for scope in d.scopes for tile in scope.stored),
        _gathered: d.weight("gathers") * bool(shape),
        _counted: d.weight("integers", 0.7),
        _invariant: 0.7 * bool(d.loops),
        _stepped: 4 * is_deep,
        _reduced: d.weight("reductions", 4) * is_deep * (len(shape) < max(2, 3 * ("odd" in d.features))),
        _rearranged: d.weight("rearranging", 1.5) * is_deep * bool(shape),
        products.product: d.weight("dots", 3) * is_deep * is_matrix,
        control.looped: d.weight("nested loops", 2) * is_deep * (d.loops < 2),
    }
    return d.weighted(sources)(d, shape, depth - 1)


def step(d: Draft, x: Tile, depth: int) -> Tile:
    """Something computed from `x`, in its shape."""
    steps: dict[Step, float] = {
        _combined: 3,
        _with_constant: 2,
        _with_vector: 2 * bool(x.shape),
        _retyped: d.weight("types"),
        _masked: d.weight("masks", 2) * bool(x.shape),
        _centred: d.weight("reductions", 2) * bool(x.shape),
        _wrapped: d.weight("integers", 2) * x.is_exact,
        _smooth: d.weight("smooth", 2),
        _with_transpose: d.weight("rearranging") * (len(x.shape) == 2 and x.shape[0] == x.shape[1]),
        _through_memory: d.weight("reloads"),
        control.branched: d.weight("branches", 1.5) * (depth > 0),
    }
    return d.weighted(steps)(d, computable(d, x), depth)


# Sources


def known(d: Draft, shape: Shape) -> list[Tile]:
    """The tiles in scope that have this shape, as they are or transposed."""
    flipped = [t for t in d.tiles if len(shape) == 2 and t.shape == shape[::-1] and t.text.startswith("v")]
    return [t for t in d.tiles if t.shape == shape] * 2 + [
        replace(t, text=f"{t}.T", shape=shape) for t in flipped
    ]


def _known(d: Draft, shape: Shape, depth: int) -> Tile:
    return d.pick(known(d, shape))


def _loaded(d: Draft, shape: Shape, depth: int) -> Tile:
    if not shape and d.maybe(0.3):
        dtype = d.pick(["f32", "i32", "i8"])
        return Tile(d.scalar(dtype, [d.pick([-2, 1, 2]) for _ in range(CALLS)]), (), dtype)
    return places.load(d, shape, d.pick(d.types))


def _reloaded(d: Draft, shape: Shape, depth: int) -> Tile:
    return d.let(d.pick([tile for scope in d.scopes for tile in scope.stored if tile.shape == shape]))


def _gathered(d: Draft, shape: Shape, depth: int) -> Tile:
    return places.gather(d, shape, d.pick(d.types))


def _counted(d: Draft, shape: Shape, depth: int) -> Tile:
    indices = places.window(d, shape).indices(shape) or ["lang.full((), 3)"]
    return d.let(
        Tile(
            f"lang.full({listed(shape)}, {' * 3 + '.join(f'({at})' for at in indices)}, i32)",
            shape,
            "i32",
            2000,
        )
    )


def _invariant(d: Draft, shape: Shape, depth: int) -> Tile:
    with d.before_loop():
        return tile(d, shape, depth)


def _stepped(d: Draft, shape: Shape, depth: int) -> Tile:
    return step(d, tile(d, shape, depth), depth)


def reduced(d: Draft, x: Tile, axis: int) -> Tile:
    x, kind = computable(d, x), d.pick(["sum", "sum", "max", "min"])
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    if kind != "sum":
        return d.let(replace(x, text=f"{x}.{kind}({axis})", shape=shape))
    x = tamed(d, x, 2**20 / x.shape[axis]) if x.is_float else x
    dtype = x.dtype if x.dtype in ("f64", "i64") else "f32" if x.is_float else "i32"
    return d.let(Tile(f"{x}.sum({axis})", shape, dtype, x.size * x.shape[axis] ** 0.75, x.is_exact))


def _reduced(d: Draft, shape: Shape, depth: int) -> Tile:
    axis = d.pick(range(len(shape) + 1))
    return reduced(d, tile(d, (*shape[:axis], d.pick(d.extents), *shape[axis:]), depth), axis)


def _rearranged(d: Draft, shape: Shape, depth: int) -> Tile:
    if len(shape) == 2 and d.maybe(0.6):
        x = tile(d, shape[::-1], depth)
        text = f"{x}.T"
    else:
        count = math.prod(shape)
        rows = d.pick([rows for rows in (1, 2, 3, 4, 8, 16, 64, *shape) if count % rows == 0])
        x = tile(d, (rows, count // rows) if rows > 1 else (count,), depth)
        text = f"{x}.reshape({', '.join(map(str, shape))})"
    d.share(x)
    return d.let(replace(x, text=text, shape=shape))


# Steps


def combine(d: Draft, x: Tile, y: Tile, view: str = "{}") -> Tile:
    """A binary op. `view` lines `y` up with `x`."""
    form = d.pick(
        ["{} + {}", "{} + {}", "{} - {}", "{} * {}", "lang.maximum({}, {})", "lang.minimum({}, {})"]
    )
    dtype = x.dtype if y.is_exact or x.is_float else "f32"
    limit = 40 if "*" in form and (x.is_float or not y.is_exact) else None
    x, y = (
        converted(d, x, dtype, limit and (limit if dtype.endswith("16") else 4000)),
        converted(d, y, dtype, limit),
    )
    size = x.size * y.size if "*" in form else x.size + y.size
    return d.let(Tile(form.format(x, view.format(y)), x.shape, dtype, size, _stays_exact(dtype, size, x, y)))


def _stays_exact(dtype: str, size: float, *operands: Tile) -> bool:
    return all(x.is_exact for x in operands) and size <= {"bf16": 128, "f16": 1024}.get(dtype, math.inf)


def _combined(d: Draft, x: Tile, depth: int) -> Tile:
    return combine(d, x, tile(d, x.shape, depth))


def _with_constant(d: Draft, x: Tile, depth: int) -> Tile:
    forms = ["{} * 2", "{} + 1", "-{}", "abs({})", "lang.maximum({}, 0)", "1 - {}"]
    forms += ["{} * 0.5", "lang.floor({} * 0.25)", "lang.fma({0}, 2, {0})"] * x.is_float
    size = x.size * 2
    return d.let(Tile(d.pick(forms).format(x), x.shape, x.dtype, size, _stays_exact(x.dtype, size, x)))


def _with_vector(d: Draft, x: Tile, depth: int) -> Tile:
    if d.maybe(0.2):
        return combine(d, x, tile(d, (), depth))
    axis = d.pick(range(len(x.shape)))
    return combine(d, x, tile(d, (x.shape[axis],), depth), places.spread("{}", axis, len(x.shape)))


def _retyped(d: Draft, x: Tile, depth: int) -> Tile:
    return converted(d, x, d.pick(d.types) if x.is_exact else d.pick(["f16", "bf16", "f32"]))


def _masked(d: Draft, x: Tile, depth: int) -> Tile:
    indices = places.window(d, x.shape).indices(x.shape)[-len(x.shape) :]
    edge = (
        d.scalar("index", [d.pick([0, 5, 40, 64, 100, 1000]) for _ in range(CALLS)]) if d.maybe(0.4) else 40
    )
    forms = ["{0} >= {1}", "{0} + {2} > {1}", "{1} < {2}", "({0} >= {1}) & ({0} - {1} < {2})"]
    forms += ["({1} * 1103515245 + 12345 > 0) | ({0} < 3)", "({1} + 100).to(i8) >= 0"] * (
        "integers" in d.features
    )
    condition = d.pick(forms).format(indices[0], indices[-1], edge)
    if d.maybe(0.25) and (other := tile(d, x.shape, 0)).is_exact:
        condition = f"{computable(d, other)} > 0"
    return d.let(replace(x, text=f"lang.where({condition}, {x}, {d.pick([0, 0, -1])})"))


def _centred(d: Draft, x: Tile, depth: int) -> Tile:
    axis = d.pick(range(len(x.shape)))
    key = ", ".join("None" if at == axis else ":" for at in range(len(x.shape)))
    return combine(d, x, reduced(d, x, axis), f"{{}}[{key}]" if len(x.shape) > 1 else "{}")


def _wrapped(d: Draft, x: Tile, depth: int) -> Tile:
    dtype = d.pick(["i8", "i16", "i32", "i32", "i64"])
    x = converted(d, x, dtype)
    large = {"i8": 77, "i16": 25173, "i32": 1103515245, "i64": 6364136223846793005}[dtype]
    forms = [
        "{0} // {2}",
        "{0} % {2}",
        "{0} >> {2}",
        "{0} << {2}",
        "{0} ^ ({0} >> 3)",
        "~{0} & {1}",
        "abs({0})",
    ]
    forms += ["lang.maximum({0}, 0) // {2}", "{0} << ({0} & 7)", "{0} // (({0} & 3) + 1)", "{0} | {2}"]
    x = d.let(replace(x, text=f"{x} * {large} + {d.pick([0, 1, 100])}", size=math.inf))
    return d.let(replace(x, text=d.pick(forms).format(x, large, d.pick([1, 2, 3, 4, 7]))))


def _smooth(d: Draft, x: Tile, depth: int) -> Tile:
    x = converted(d, x, "f32")
    x = d.let(replace(x, text=f"{x} * {2.0 ** (1 - int(x.size).bit_length())}"))
    forms = ["lang.exp2({})", "lang.exp({})", "lang.tanh({})", "lang.erf({})", "{0} / (1 + lang.exp(-{0}))"]
    forms += ["lang.rsqrt(abs({}) + 1)", "lang.log(abs({}) + 1)", "lang.sqrt(abs({}))"]
    return d.let(Tile(d.pick(forms).format(x), x.shape, "f32", 4, is_exact=False))


def _with_transpose(d: Draft, x: Tile, depth: int) -> Tile:
    d.share(x)
    return combine(d, x, x, "{}.T")


def _through_memory(d: Draft, x: Tile, depth: int) -> Tile:
    places.store(d, x, x.dtype)
    return d.let(d.scopes[-1].stored[-1])
