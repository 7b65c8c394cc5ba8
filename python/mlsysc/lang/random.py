"""Random numbers that are a function of a seed and an offset, so that a later kernel can draw them again."""

import math
from numbers import Integral
from typing import Any

from mlsysc.lang.conversions import as_integer
from mlsysc.lang.functions import cos, log, sqrt
from mlsysc.lang.tracing import inside_grid
from mlsysc.lang.types import f32, i64, u32
from mlsysc.lang.values import Value, elementwise

_FRACTION_BITS = 24
_SECOND_STREAM = -0x61C8864680B583EB
"""Sets apart the seed of the second number that a normal one is made of."""


def _wide(item: Any, what: str) -> Value:
    if isinstance(item, Integral) and 2**63 <= int(item) < 2**64:
        item = int(item) - 2**64
    return as_integer(item, what).to(i64)


def randint(seed: Any, offsets: Any) -> Value:
    """32 random bits for each offset, as u32: word `offset % 4` of Philox4x32-10's block `offset // 4`."""
    inside_grid("drawing random numbers")
    return elementwise("tile.random", [_wide(seed, "a seed"), _wide(offsets, "an offset")], u32)


def rand(seed: Any, offsets: Any) -> Value:
    """An f32 in [0, 1) for each offset: the high 24 bits of `randint`."""
    return (randint(seed, offsets) >> 32 - _FRACTION_BITS).to(f32) * 2.0**-_FRACTION_BITS


def randn(seed: Any, offsets: Any) -> Value:
    """An f32 from the standard normal distribution for each offset, by the method of Box and Muller."""
    turn = rand(_wide(seed, "a seed") ^ _SECOND_STREAM, offsets)
    return sqrt(-2 * log(1 - rand(seed, offsets))) * cos(2 * math.pi * turn)
