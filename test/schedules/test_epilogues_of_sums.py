"""Passes that move or cut what follows a sum leave alone what they cannot move or cut."""

import pytest

from mlsysc import lang, testing
from mlsysc.lang import array, f16, f32, i32


@lang.kernel
def product(a: array(f16, 64, 64), w: array(f32, 64), *, finish):
    out = lang.empty((64, 64), f32)
    for _ in lang.grid(1):
        total = lang.zeros((64, 64))
        for at in range(0, 64, 32):
            total += a.load((0, at), (64, 32)) @ a.load((0, 32 - at), (64, 32)).T
        out.store((0, 0), finish(total, w))
    return out


@lang.function
def reduced_in_a_loop(total, w):
    weights = abs(w.load(0, 64))
    for _ in range(2):
        weights = weights / weights.sum()
    return total * weights[:, None]


@lang.function
def transposed_in_a_loop(total, w):
    for _ in range(2):
        total = total + total.T
    return total


@lang.function
def first_value_used_in_a_loop(total, w):
    first = total
    for _ in range(2):
        total = total * 0.5 + first
    return total


@pytest.mark.parametrize("finish", [reduced_in_a_loop, transposed_in_a_loop, first_value_used_in_a_loop])
def test_split_k(finish):
    testing.check(product.specialize(finish=finish), target="sm_90a", schedule="split_k=2")


@lang.kernel
def rescaled(q: array(f16, 128, 64), k: array(f16, 128, 64), floor: i32, *, finish):
    """Its accumulator is updated in place, as attention's is."""
    out, other = lang.empty(128, f32, clear=True), lang.empty((128, 64), f32)
    for _ in lang.grid(1):
        other.store((0, 0), lang.full((128, 64), 2.0))
        queries, total = q.load((0, 0), (128, 64)), lang.zeros((128, 64))
        for at in range(0, 128, 64):
            scores = queries @ k.load((at, 0), (64, 64)).T
            decay = 1 / (1 + abs(scores).max(1) / 16)
            total = total * decay[:, None] + scores.to(f16) @ k.load((at + 8, 0), (64, 64))
        finish(out, total, other, floor.to(f32))
    return out


ENDINGS = {
    "a load of what was stored": lambda out, x, other, _: out.store(
        0, (x + other.load((0, 0), x.shape)).sum(1)
    ),
    "a captured scalar": lambda out, x, _, least: out.store(
        0, lang.reduce(x, 1, lambda a, b: lang.maximum(lang.maximum(a, b), least))
    ),
    "an atomic": lambda out, x, *_: out.atomic("add", lang.arange(128), x.sum(1)),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_specialize_updates(ending):
    testing.check(rescaled.specialize(finish=ENDINGS[ending]), target="sm_100a")
