"""Steps: each makes a tile from another one of the same shape."""

import math
from dataclasses import replace

from mlsysc.tools.fuzz.draw import places, stores
from mlsysc.tools.fuzz.draw.conversions import computable, converted, tamed
from mlsysc.tools.fuzz.draw.draft import CALLS, Draft
from mlsysc.tools.fuzz.draw.tiles import Shape, Tile, resized
from mlsysc.tools.fuzz.reference.numbers import FLOATS, UNSIGNED, size_of, summed_type

BINARY = ["{} + {}", "{} + {}", "{} - {}", "{} * {}", "lang.maximum({}, {})", "lang.minimum({}, {})"]
MASKS = ["{0} >= {1}", "{0} + {2} > {1}", "{1} < {2}", "({0} >= {1}) & ({0} - {1} < {2})"]
"""Conditions on the row, the column and an edge."""
WRAPPING_MASKS = ["({1} * 1103515245 + 12345 > 0) | ({0} < 3)", "({1} + 100).to(i8) >= 0"]
ON_INTEGERS = [
    *("{0} // {2}", "{0} % {2}", "{0} >> {2}", "{0} << {2}", "{0} ^ ({0} >> 3)", "~{0} & {1}", "abs({0})"),
    *("lang.maximum({0}, 0) // {2}", "{0} << ({0} & 7)", "{0} // (({0} & 3) + 1)", "{0} | {2}"),
]
"""Expressions in a tile, a large number and a small one."""
SMOOTH = [
    *("lang.exp2({})", "lang.exp({})", "lang.tanh({})", "lang.erf({})", "{0} / (1 + lang.exp(-{0}))"),
    *("lang.rsqrt(abs({}) + 1)", "lang.log(abs({}) + 1)", "lang.sqrt(abs({}))"),
]


def stepped(d: Draft, shape: Shape, depth: int) -> Tile:
    return d.step(d.tile(shape, depth), depth)


def combine(d: Draft, x: Tile, y: Tile, view: str = "{}") -> Tile:
    """A binary op. `view` lines `y` up with `x`."""
    form = d.pick(BINARY)
    dtype = x.dtype if y.is_exact or x.is_float else "f32"
    if "*" in form and dtype in FLOATS:
        x, y = converted(d, x, dtype, 40 if size_of(dtype) == 2 else 4000), converted(d, y, dtype, 40)
    else:
        x, y = converted(d, x, dtype), converted(d, y, dtype)
    size = x.size * y.size if "*" in form else x.size + y.size
    return d.let(Tile(form.format(x, view.format(y)), x.shape, dtype, size, _stays_exact(dtype, size, x, y)))


def _stays_exact(dtype: str, size: float, *operands: Tile) -> bool:
    return all(x.is_exact for x in operands) and size <= {"bf16": 128, "f16": 1024}.get(dtype, math.inf)


def reduced(d: Draft, x: Tile, axis: int) -> Tile:
    x, kind = computable(d, x), d.pick(["sum", "sum", "max", "min"])
    shape = resized(x.shape, axis)
    if kind != "sum":
        return d.let(replace(x, text=f"{x}.{kind}({axis})", shape=shape))
    x = tamed(d, x, 2**20 / x.shape[axis]) if x.is_float else x
    dtype = summed_type(x.dtype)
    return d.let(Tile(f"{x}.sum({axis})", shape, dtype, x.size * x.shape[axis] ** 0.75, x.is_exact))


def combined(d: Draft, x: Tile, depth: int) -> Tile:
    return combine(d, x, d.tile(x.shape, depth))


def with_constant(d: Draft, x: Tile, depth: int) -> Tile:
    forms = ["{} * 2", "{} + 1", "-{}", "abs({})", "lang.maximum({}, 0)", "1 - {}"]
    forms += ["{} * 0.5", "lang.floor({} * 0.25)", "lang.fma({0}, 2, {0})"] * x.is_float
    size = x.size * 2
    return d.let(Tile(d.pick(forms).format(x), x.shape, x.dtype, size, _stays_exact(x.dtype, size, x)))


def with_vector(d: Draft, x: Tile, depth: int) -> Tile:
    if d.maybe(0.2):
        return combine(d, x, d.tile((), depth))
    axis = d.pick(range(len(x.shape)))
    return combine(d, x, d.tile((x.shape[axis],), depth), places.spread("{}", axis, len(x.shape)))


def retyped(d: Draft, x: Tile, depth: int) -> Tile:
    return converted(d, x, d.pick(d.types) if x.is_exact else d.pick(["f16", "bf16", "f32"]))


def masked(d: Draft, x: Tile, depth: int) -> Tile:
    indices = places.window(d, x.shape).indices(x.shape)[-len(x.shape) :]
    edges = [0, 5, 40, 64, 100, 1000]
    edge = d.scalar("index", [d.pick(edges) for _ in range(CALLS)]) if d.maybe(0.4) else 40
    forms = MASKS + WRAPPING_MASKS * ("integers" in d.features)
    condition = d.pick(forms).format(indices[0], indices[-1], edge)
    if d.maybe(0.25) and (other := d.tile(x.shape, 0)).is_exact:
        condition = f"{computable(d, other)} > 0"
    return d.let(replace(x, text=f"lang.where({condition}, {x}, {d.pick([0, 0, 1])})"))


def centred(d: Draft, x: Tile, depth: int) -> Tile:
    axis = d.pick(range(len(x.shape)))
    key = ", ".join("None" if at == axis else ":" for at in range(len(x.shape)))
    return combine(d, x, reduced(d, x, axis), f"{{}}[{key}]" if len(x.shape) > 1 else "{}")


def wrapped(d: Draft, x: Tile, depth: int) -> Tile:
    dtype = d.pick(["i8", "i16", "i32", "i32", "i64", *[d.pick(list(UNSIGNED))] * 3 * (d.form == "lang")])
    x = converted(d, x, dtype)
    large = {1: 77, 2: 25173, 4: 1103515245, 8: 6364136223846793005}[size_of(dtype)]
    x = d.let(replace(x, text=f"{x} * {large} + {d.pick([0, 1, 100])}", size=math.inf))
    return d.let(replace(x, text=d.pick(ON_INTEGERS).format(x, large, d.pick([1, 2, 3, 4, 7]))))


def smooth(d: Draft, x: Tile, depth: int) -> Tile:
    x = converted(d, x, "f32")
    x = d.let(replace(x, text=f"{x} * {2.0 ** (1 - int(x.size).bit_length())}"))
    return d.let(Tile(d.pick(SMOOTH).format(x), x.shape, "f32", 4, is_exact=False))


def with_transpose(d: Draft, x: Tile, depth: int) -> Tile:
    d.share(x)
    return combine(d, x, x, "{}.T")


def through_memory(d: Draft, x: Tile, depth: int) -> Tile:
    stores.store(d, x, x.dtype)
    return d.let(d.scopes[-1].stored[-1])
