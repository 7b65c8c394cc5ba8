"""Draws a program on whole tensors, as a chain of layers, each made from the one before."""

import math
import random
from dataclasses import replace

from mlsysc.dialects.target import Target
from mlsysc.tools.fuzz.draw import steps
from mlsysc.tools.fuzz.draw.conversions import computable, converted
from mlsysc.tools.fuzz.draw.draft import CALLS, Draft, Shape, Size, Source, Step, Tile, listed
from mlsysc.tools.fuzz.draw.places import spread
from mlsysc.tools.fuzz.reference.numbers import FP8, TYPES, Invalid

STATIC = (1, 3, 8, 16, 16, 24, 32, 32, 33, 64, 64, 64, 96, 128, 128, 129, 256, 384)
DYNAMIC = (5, 40, 72, 100, 136, 200)
"""An extent that is one of these stands for a dynamic size, which has that value in the first call."""
MAX_ELEMENTS = 70_000
MAX_KERNELS = 4
"""Products and reductions, each of which takes a kernel and its time to compile."""


class TensorDraft(Draft):
    def __init__(self, chance: random.Random, target: Target) -> None:
        types = [name for name in TYPES if name != "index" and (target.fp8 or name not in FP8)]
        first = chance.choice(["f16", "f16", "f16", "bf16", "bf16", "f32", "i8", chance.choice(types)])
        extents = chance.choices(STATIC, k=4) + chance.choices(DYNAMIC, k=chance.choice([0, 0, 1, 2]))
        super().__init__(chance, extents, [first, "f32", chance.choice(types)], room=0)
        self.form = self.pick(["generic", "generic", "named", "arith"])
        self._dynamic: dict[int, str] = {}

    def sizes(self, shape: Shape) -> list[Size]:
        for extent in shape:
            if extent in DYNAMIC and extent not in self._dynamic:
                others = [self.pick([1, 7, 8, 64, 130]) for _ in range(CALLS - 1)]
                self._dynamic[extent] = self.varying("S", [extent, *others])
        return [self._dynamic.get(extent, extent) for extent in shape]

    def spend(self, shape: Shape) -> None:
        if math.prod(shape) > MAX_ELEMENTS:
            raise Invalid("a tensor is too large")

    def sources(self, shape: Shape, depth: int) -> dict[Source, float]:
        is_known = any(tile.shape == shape for tile in self.tiles)
        return {_argument: 5, _known: 3 * is_known, steps.stepped: depth > 0}

    def steps(self, x: Tile, depth: int) -> dict[Step, float]:
        return {
            steps.combined: 3,
            steps.with_constant: 2,
            steps.with_vector: 3 * bool(x.shape),
            steps.retyped: 1,
            steps.centred: bool(x.shape),
            steps.wrapped: 0.5 * x.is_exact,
            steps.smooth: 1.5,
            _masked: 0.7 * (len(x.shape) >= 2),
        }


def _new(d: Draft, shape: Shape, dtype: str, contents: tuple[int, int] | None = None) -> Tile:
    assert isinstance(d, TensorDraft)
    d.spend(shape)
    tile = Tile(d.argument(dtype, d.sizes(shape), contents).name, shape, dtype)
    d.scopes[-1].tiles.append(tile)
    return tile


def _argument(d: Draft, shape: Shape, depth: int) -> Tile:
    return _new(d, shape, d.pick(d.types))


def _known(d: Draft, shape: Shape, depth: int) -> Tile:
    return d.pick([tile for tile in d.tiles if tile.shape == shape])


def _static(shape: Shape) -> Shape:
    """A shape that was computed from static sizes must not look dynamic."""
    if set(shape) & set(DYNAMIC):
        raise Invalid("a static size looks dynamic")
    return shape


def _masked(d: Draft, x: Tile, depth: int, fill: object = 0) -> Tile:
    rows, columns = (spread(f"lang.arange({x}.shape[{axis - 2}])", axis, 2) for axis in (0, 1))
    condition = d.pick(["{0} >= {1}", "({0} >= {1}) & ({0} - {1} < 200)", "{1} <= {0} + 20"]).format(
        rows, columns
    )
    return d.let(replace(x, text=f"lang.where({condition}, {x}, {fill})"))


def _transposed(d: Draft, x: Tile, order: list[int] | None = None) -> Tile:
    order = order or d.chance.sample(range(len(x.shape)), len(x.shape))
    return d.let(replace(x, text=f"{x}.transpose{listed(order)}", shape=tuple(x.shape[at] for at in order)))


def _product(d: Draft, x: Tile, columns: int | None = None, plain: bool = False) -> Tile:
    d.use("kernels", 1, MAX_KERNELS)
    dtype = d.types[0] if d.types[0] in ("f16", "bf16", "f32", *FP8, *["i8"] * x.is_exact) else "f16"
    *batch, _, k = x.shape
    x, n = converted(d, x, dtype, 2 if dtype in FP8 else 500), columns or d.pick(d.extents)
    batch = batch if plain or d.maybe(0.6) else []
    if d.maybe(0.5):
        order = [*range(len(batch)), len(batch) + 1, len(batch)]
        w = _transposed(d, _new(d, (*batch, n, k), dtype), order)
    else:
        w = (
            _new(d, (*batch, k, n), dtype)
            if d.maybe(0.8)
            else converted(d, d.tile((*batch, k, n), 1), dtype, 4)
        )
    shape, total = (*x.shape[:-1], n), "i32" if dtype == "i8" else "f32"
    result = Tile("", shape, total, x.size * w.size * math.sqrt(k) * 2, x.is_exact and w.is_exact)
    if plain or d.maybe(0.6):
        return d.let(replace(result, text=f"lang.dot({x}, {w})"))
    if dtype == "f16" and result.size < 500:
        return d.let(replace(result, text=f"lang.dot({x}, {w}, dtype=f16)", dtype="f16"))
    return d.let(replace(result, text=f"lang.dot({x}, {w}, {_new(d, shape, total)})"))


def _gated(d: Draft, x: Tile) -> Tile:
    gate = _product(d, x)
    return steps.combine(d, computable(d, d.step(gate, 0)), _product(d, x, gate.shape[-1]))


def _softmax(d: Draft, x: Tile, axis: int | None = None, masked: bool = False) -> Tile:
    x = converted(d, x, "f32")
    x = d.let(replace(x, text=f"{x} * {2.0 ** (2 - int(x.size).bit_length())}", size=4))
    x = _masked(d, x, 0, "-inf") if masked else x
    axis = d.pick(range(len(x.shape))) if axis is None else axis
    return d.let(Tile(f"lang.softmax({x}, {axis})", x.shape, "f32", 1, is_exact=False))


def _attention(d: Draft, x: Tile) -> Tile:
    scores = _product(d, x, plain=True)
    scores = d.step(scores, 0) if d.maybe(0.3) else scores
    return _product(d, _softmax(d, scores, len(x.shape) - 1, d.maybe(0.5)), x.shape[-1], plain=True)


def _reduced(d: Draft, x: Tile) -> Tile:
    d.use("kernels", 1, MAX_KERNELS)
    return steps.reduced(d, x, d.pick(range(len(x.shape))))


def _reshaped(d: Draft, x: Tile) -> Tile:
    kept = d.pick(range(len(x.shape)))
    count = math.prod(_static(x.shape[kept:]))
    rows = d.pick([rows for rows in (1, 2, 3, 4, 8, 16) if count % rows == 0])
    rest = _static((rows, count // rows)[rows == 1 :])
    sizes = [*(f"{x}.shape[{axis}]" for axis in range(kept)), *rest]
    return d.let(replace(x, text=f"{x}.reshape{listed(sizes)}", shape=x.shape[:kept] + rest))


def _resized(d: Draft, x: Tile) -> Tile:
    """A slice, a concatenation or a padding along one axis."""
    axis = d.pick(range(len(x.shape)))
    (size,), axes = _static(x.shape[axis : axis + 1]), range(len(x.shape))
    match d.pick(["slice", "slice", "concatenate", "pad"]):
        case "slice":
            taken = range(d.pick([0, size // 2, min(1, size - 1)]), size, d.pick([1, 1, 2]))
            taken = taken[: d.pick([size, max(1, size // 2)])]
            key = (f"{taken.start}:{taken.stop}:{taken.step}" if at == axis else ":" for at in axes)
            x, size = replace(x, text=f"{x}[{', '.join(key)}]"), len(taken)
        case "concatenate":
            other = converted(d, d.tile(x.shape, 1), x.dtype)
            text = f"lang.concatenate([{x}, {other}], {axis})"
            x, size = (
                Tile(text, x.shape, x.dtype, max(x.size, other.size), x.is_exact and other.is_exact),
                2 * size,
            )
        case _:
            ends = d.pick([0, 1, 8]), d.pick([1, 8])
            widths = [ends if at == axis else (0, 0) for at in axes]
            x, size = replace(x, text=f"lang.pad({x}, {widths}, {d.pick([0, 1])})"), size + sum(ends)
    return d.let(replace(x, shape=x.shape[:axis] + _static((size,)) + x.shape[axis + 1 :]))


def _embedded(d: Draft, shape: Shape) -> Tile:
    table = _new(d, (48, shape[1]), d.types[0])
    return d.let(replace(table, text=f"{table}[{_new(d, shape[:1], 'i64', (0, 48))}]", shape=shape))


def _convolved(d: Draft) -> Tile:
    dtype = d.pick(["f16", "bf16", "f32"])
    images, channels, filters = d.pick([1, 2, 5]), d.pick([3, 8, 16, 32, 64]), d.pick([4, 16, 32, 64])
    extent, stride, dilation = d.pick([1, 2, 3, 3]), d.pick([1, 1, 2]), d.pick([1, 1, 2])
    x, padding = _new(d, (images, channels, d.pick([7, 8, 12]), d.pick([7, 8, 16])), dtype), d.pick([0, 1])
    padded = f"lang.pad({x}, {[(0, 0)] * 2 + [(padding, padding)] * 2}, 0)" if padding else x
    sizes = [(size + 2 * padding - (extent - 1) * dilation - 1) // stride + 1 for size in x.shape[2:]]
    text = (
        f"lang.conv2d({padded}, {_new(d, (filters, channels, extent, extent), dtype)}, {stride}, {dilation})"
    )
    y = d.let(Tile(text, (images, filters, *_static(tuple(sizes))), "f32", 8 * extent * math.sqrt(channels)))
    if min(sizes) < 2 or d.maybe(0.6):
        return y
    y = converted(d, d.step(y, 0), "f32")
    return d.let(
        replace(
            y, text=f"lang.max_pool({y}, 2, 2)", shape=y.shape[:2] + _static((sizes[0] // 2, sizes[1] // 2))
        )
    )


def layers(chance: random.Random, target: Target) -> Draft:
    """Programs in linalg."""
    d = TensorDraft(chance, target)
    shape = (*d.pick([(), (), (), (2,), (5,), (2, 2)]), d.pick(d.extents), d.pick(d.extents))
    if d.maybe(0.1):
        x = _convolved(d)
    else:
        x = _embedded(d, shape) if len(shape) == 2 and d.maybe(0.1) else _new(d, shape, d.types[0])
    for _ in range(d.pick([1, 2, 3, 4, 5, 6])):
        rank = len(x.shape)
        ways = {_product: 4, _gated: 0.7, _attention: 1, _transposed: 1, _softmax: 0.5} if rank >= 2 else {}
        ways |= {_reduced: 1.5, _reshaped: rank < 4, _resized: 1.5} if rank else {}
        x = d.weighted(ways)(d, x) if ways and d.maybe(0.55) else d.step(x, 1)
        if d.maybe(0.1):
            d.results.append(str(x))
    d.results.append(str(converted(d, x, d.pick([x.dtype, "f16", "bf16"]))))
    return d
