"""Draws a program on whole tensors, as a chain of layers, each made from the one before."""

import math
import random
from dataclasses import replace

from mlsysc.dialects.target import Target
from mlsysc.tools.fuzz.draw import steps
from mlsysc.tools.fuzz.draw.conversions import computable, converted, tamed
from mlsysc.tools.fuzz.draw.draft import Draft
from mlsysc.tools.fuzz.draw.tensors import DYNAMIC, TensorDraft, argument_of, masked, static
from mlsysc.tools.fuzz.draw.tiles import Shape, Tile, listed, merged, resized
from mlsysc.tools.fuzz.reference.numbers import FP8, summed_type

MAX_MATRICES = 24
"""Each matrix of a batch takes a work item, and so time on the simulator."""
MAX_KERNELS = 4
"""Products and reductions, each of which takes a kernel and its time to compile."""


def _transposed(d: Draft, x: Tile, order: list[int] | None = None) -> Tile:
    order = order or d.chance.sample(range(len(x.shape)), len(x.shape))
    return d.let(replace(x, text=f"{x}.transpose{listed(order)}", shape=tuple(x.shape[at] for at in order)))


def _product(d: Draft, x: Tile, columns: int | None = None, plain: bool = False) -> Tile:
    d.use("kernels", 1, MAX_KERNELS)
    dtype = d.types[0] if d.types[0] in ("f16", "bf16", "f32", *FP8, *["i8"] * x.is_exact) else "f16"
    *batch, _, k = x.shape
    d.use("matrices", math.prod(batch), MAX_MATRICES)
    x, n = converted(d, x, dtype, 2 if dtype in FP8 else 500), columns or d.pick(d.extents)
    batch = batch if plain or d.maybe(0.6) else []
    if d.maybe(0.5):
        order = [*range(len(batch)), len(batch) + 1, len(batch)]
        w = _transposed(d, argument_of(d, (*batch, n, k), dtype), order)
    elif d.maybe(0.8):
        w = argument_of(d, (*batch, k, n), dtype)
    else:
        w = converted(d, d.tile((*batch, k, n), 1), dtype, 4)
    shape, total = (*x.shape[:-1], n), "i32" if dtype == "i8" else "f32"
    result = Tile("", shape, total, x.size * w.size * math.sqrt(k) * 2, x.is_exact and w.is_exact)
    is_even = all(size % 16 == 0 and size not in DYNAMIC for size in x.shape)
    if len(shape) == 2 and is_even and d.maybe(0.25):
        rows, depth = (math.gcd(size, d.pick([16, 32, 64])) for size in (shape[0], k))
        return d.let(replace(result, text=f"lang.dot_in_tiles({x}, {w}, {rows}, {depth})"))
    if plain or d.maybe(0.6):
        return d.let(replace(result, text=f"lang.dot({x}, {w})"))
    if dtype == "f16" and result.size < 500:
        return d.let(replace(result, text=f"lang.dot({x}, {w}, dtype=f16)", dtype="f16"))
    return d.let(replace(result, text=f"lang.dot({x}, {w}, {argument_of(d, shape, total)})"))


def _gated(d: Draft, x: Tile) -> Tile:
    gate = _product(d, x)
    return steps.combine(d, computable(d, d.step(gate, 0)), _product(d, x, gate.shape[-1]))


def _softmax(d: Draft, x: Tile, axis: int | None = None, is_masked: bool = False) -> Tile:
    x = converted(d, x, "f32")
    x = d.let(replace(x, text=f"{x} * {2.0 ** (2 - int(x.size).bit_length())}", size=4))
    x = masked(d, x, 0, "-inf") if is_masked else x
    axis = d.pick(range(len(x.shape))) if axis is None else axis
    return d.let(Tile(f"lang.softmax({x}, {axis})", x.shape, "f32", 1, is_exact=False))


def _attention(d: Draft, x: Tile) -> Tile:
    scores = _product(d, x, plain=True)
    scores = d.step(scores, 0) if d.maybe(0.3) else scores
    return _product(d, _softmax(d, scores, len(x.shape) - 1, d.maybe(0.5)), x.shape[-1], plain=True)


def _reduced(d: Draft, x: Tile) -> Tile:
    d.use("kernels", 1, MAX_KERNELS)
    return steps.reduced(d, x, d.pick(range(len(x.shape))))


def _located(d: Draft, x: Tile) -> Tile:
    d.use("kernels", 1, MAX_KERNELS)
    x, axis = converted(d, x, "f32"), d.pick(range(len(x.shape)))
    return d.let(Tile(f"{x}.argmax({axis}).to(i32)", resized(x.shape, axis), "i32", x.shape[axis]))


def _scanned(d: Draft, x: Tile) -> Tile:
    d.use("kernels", 1, MAX_KERNELS)
    x, axis = tamed(d, computable(d, x), 1000), d.pick(range(len(x.shape)))
    dtype, size = summed_type(x.dtype), x.size * x.shape[axis]
    return d.let(replace(x, text=f"{x}.cumsum({axis})", dtype=dtype, size=size))


def _scattered(d: Draft, x: Tile) -> Tile:
    """The gradient of an embedding."""
    x = converted(d, x, "f32", 1000)
    table, indices = argument_of(d, (24, x.shape[1]), "f32"), argument_of(d, x.shape[:1], "i32", (0, 24))
    text = f"lang.add_rows({table}, {indices}, {x})"
    return d.let(replace(x, text=text, shape=table.shape, size=8 * x.size))


def _reshaped(d: Draft, x: Tile) -> Tile:
    kept = d.pick(range(len(x.shape)))
    count = math.prod(static(x.shape[kept:]))
    rows = d.pick([rows for rows in (1, 2, 3, 4, 8, 16) if count % rows == 0])
    rest = static((rows, count // rows)[rows == 1 :])
    sizes = [*(f"{x}.shape[{axis}]" for axis in range(kept)), *rest]
    return d.let(replace(x, text=f"{x}.reshape{listed(sizes)}", shape=x.shape[:kept] + rest))


def _resized(d: Draft, x: Tile) -> Tile:
    """A slice, a concatenation, a padding, a flip or an update along one axis."""
    axis = d.pick(range(len(x.shape)))
    (size,), axes = static(x.shape[axis : axis + 1]), range(len(x.shape))
    match d.pick(["slice", "slice", "concatenate", "pad", "flip", "update"]):
        case "flip":
            x = replace(x, text=f"lang.flip({x}, {axis})")
        case "update":
            taken = range(d.pick([0, size // 2]), size, d.pick([1, 1, 2]))[: d.pick([1, max(1, size // 4)])]
            part = converted(d, d.tile(resized(x.shape, axis, *static((len(taken),))), 1), x.dtype)
            cut = slice(taken.start, taken.stop, taken.step)
            key = listed([cut if at == axis else "slice(None)" for at in axes])
            x = merged(f"lang.updated({x}, {key}, {part})", x, part)
        case "slice":
            taken = range(d.pick([0, size // 2, min(1, size - 1)]), size, d.pick([1, 1, 2]))
            taken = taken[: d.pick([size, max(1, size // 2)])]
            key = ", ".join(f"{taken.start}:{taken.stop}:{taken.step}" if at == axis else ":" for at in axes)
            x, size = replace(x, text=f"{x}[{key}]"), len(taken)
        case "concatenate":
            other = converted(d, d.tile(x.shape, 1), x.dtype)
            x, size = merged(f"lang.concatenate([{x}, {other}], {axis})", x, other), 2 * size
        case _:
            ends = d.pick([0, 1, 8]), d.pick([1, 8])
            widths = [ends if at == axis else (0, 0) for at in axes]
            x, size = replace(x, text=f"lang.pad({x}, {widths}, {d.pick([0, 1])})"), size + sum(ends)
    return d.let(replace(x, shape=resized(x.shape, axis, *static((size,)))))


def _embedded(d: Draft, shape: Shape) -> Tile:
    table = argument_of(d, (48, shape[1]), d.types[0])
    return d.let(replace(table, text=f"{table}[{argument_of(d, shape[:1], 'i64', (0, 48))}]", shape=shape))


def _convolved(d: Draft) -> Tile:
    dtype = d.pick(["f16", "bf16", "f32"])
    images, channels, filters = d.pick([1, 2, 5]), d.pick([3, 8, 16, 32, 64]), d.pick([4, 16, 32, 64])
    extent, stride, dilation = d.pick([1, 2, 3, 3]), d.pick([1, 1, 2]), d.pick([1, 1, 2])
    x = argument_of(d, (images, channels, d.pick([7, 8, 12]), d.pick([7, 8, 16])), dtype)
    padding = d.pick([0, 1])
    padded = f"lang.pad({x}, {[(0, 0)] * 2 + [(padding, padding)] * 2}, 0)" if padding else x
    sizes = [(size + 2 * padding - (extent - 1) * dilation - 1) // stride + 1 for size in x.shape[2:]]
    w = argument_of(d, (filters, channels, extent, extent), dtype)
    text = f"lang.conv2d({padded}, {w}, {stride}, {dilation})"
    y = d.let(Tile(text, (images, filters, *static(tuple(sizes))), "f32", 8 * extent * math.sqrt(channels)))
    if min(sizes) < 2 or d.maybe(0.6):
        return y
    y = converted(d, d.step(y, 0), "f32")
    halves = static((sizes[0] // 2, sizes[1] // 2))
    return d.let(replace(y, text=f"lang.max_pool({y}, 2, 2)", shape=y.shape[:2] + halves))


def chain(chance: random.Random, target: Target) -> Draft:
    """Programs in linalg."""
    d = TensorDraft(chance, target)
    shape = (*d.pick([(), (), (), (2,), (5,), (2, 2)]), d.pick(d.extents), d.pick(d.extents))
    if d.maybe(0.1):
        x = _convolved(d)
    else:
        x = _embedded(d, shape) if len(shape) == 2 and d.maybe(0.1) else argument_of(d, shape, d.types[0])
    for _ in range(d.pick([1, 2, 3, 4, 5, 6])):
        rank = len(x.shape)
        ways = {_product: 4, _gated: 0.7, _attention: 1, _transposed: 1, _softmax: 0.5} if rank >= 2 else {}
        ways |= {_reduced: 1.5, _reshaped: rank < 4, _resized: 2.5, _scanned: 0.5} if rank else {}
        ways |= {_located: 0.5 * x.is_exact, _scattered: 0.4 * (rank == 2)} if rank else {}
        x = d.weighted(ways)(d, x) if ways and d.maybe(0.55) else d.step(x, 1)
        if d.maybe(0.1):
            d.results.append(str(x))
    d.results.append(str(converted(d, x, d.pick([x.dtype, "f16", "bf16"]))))
    return d
