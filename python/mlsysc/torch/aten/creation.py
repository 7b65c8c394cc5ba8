"""Ops that read no tensor, and random numbers, which read only a seed."""

from math import tau
from typing import Any

import torch

from mlsysc.dialects import tile
from mlsysc.passes.kit import V, convert, int_type
from mlsysc.torch.aten.arrays import Array, Index, Like, full, generated
from mlsysc.torch.aten.function import number, size
from mlsysc.torch.aten.scalars import cast, literal, math, type_of
from mlsysc.torch.aten.table import Kind, aten, lowers, prims
from mlsysc.torch.randomness import fraction_bits


@lowers(aten.empty.memory_format, aten.empty_permuted.default, aten.empty_strided.default, kind=Kind.CREATION)
@lowers(aten.new_empty_strided.default, kind=Kind.CREATION)
def _empty(out: Like, *_: Any, **__: Any) -> Array:
    return full(out, 0)


@lowers(aten.full.default, aten.full_like.default, kind=Kind.CREATION)
def _full(out: Like, shape: Any, value: Any, **_: Any) -> Array:
    return full(out, value)


@lowers(aten.scalar_tensor.default, kind=Kind.CREATION)
def _scalar(out: Like, value: Any, **_: Any) -> Array:
    return full(out, value)


@lowers(aten.arange.start_step, kind=Kind.CREATION)
def _arange(out: Like, start: Any, end: Any, step: Any = 1, **_: Any) -> Array:
    is_whole = not any(isinstance(each, float | torch.SymFloat) for each in (start, step))
    wide = torch.int64 if is_whole or not out.dtype.is_floating_point else torch.float64

    def element(index: Index) -> V:
        value = convert(index[0], type_of(wide)) * number(step, wide) + number(start, wide)
        return cast(value, wide, out.dtype)

    return generated(out, element)


@lowers(prims.iota.default, kind=Kind.CREATION)
def _iota(out: Like, length: Any, *, start: Any, step: Any, **_: Any) -> Array:
    return _arange(out, start, None, step)


def _random_words(out: Like, seed: Array, index: Index, count: int) -> list[V]:
    """Words that depend only on the seed and on the element's row-major position."""
    position = literal(0, torch.int64)
    for at, extent in zip(index, out.shape, strict=True):
        position = position * convert(size(extent), position.type) + convert(at, position.type)
    return [V(tile.random(int_type(), seed.at([]), position * count + word)) for word in range(count)]


def _fraction(word: V, dtype: torch.dtype = torch.float32) -> V:
    bits = fraction_bits(dtype)
    return cast(convert(word >> (32 - bits), type_of(torch.float32)) * 2.0**-bits, torch.float32, dtype)


@lowers(torch.ops.mlsysc.uniform.default)
def _uniform(out: Like, seed: Array, *_: Any) -> Array:
    return generated(out, lambda index: _fraction(_random_words(out, seed, index, 1)[0], out.dtype))


@lowers(torch.ops.mlsysc.normal.default)
def _normal(out: Like, seed: Array, *_: Any) -> Array:
    def element(index: Index) -> V:
        distance, angle = map(_fraction, _random_words(out, seed, index, 2))
        radius = math("sqrt", math("absf", math("log", -distance + 1) * 2))
        return cast(radius * math("cos", angle * tau), torch.float32, out.dtype)

    return generated(out, element)
