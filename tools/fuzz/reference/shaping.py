"""The functions of `lang` that move elements within a tile."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mlsysc.tools.fuzz.reference.numbers import Numbers
from mlsysc.tools.fuzz.reference.values import Value

CODES = {
    "u4": np.arange(16),
    "i4": (np.arange(16) ^ 8) - 8,
    "f4e2m1": np.outer([1, -1], [0, 0.5, 1, 1.5, 2, 3, 4, 6]).flatten(),
}
"""What each pattern of four bits stands for."""


def _joined(join: Callable[[list[Numbers], int], Numbers], parts: Sequence[Value], axis: int) -> Value:
    (dtype,) = {part.dtype for part in parts}
    return Value(dtype, join([x.low for x in parts], axis), join([x.high for x in parts], axis))


class Shaping:
    u4, i4, f4e2m1 = CODES

    def concatenate(self, parts: Sequence[Value], axis: int) -> Value:
        return _joined(np.concatenate, parts, axis)

    def stack(self, parts: Sequence[Value], axis: int) -> Value:
        return _joined(np.stack, parts, axis)

    def flip(self, x: Value, axis: int) -> Value:
        return x.mapped(lambda end: np.flip(end, axis))

    def take_along_axis(self, x: Value, places: Value, axis: int) -> Value:
        return x.mapped(lambda end: np.take_along_axis(end, places.low, axis))

    def scan(self, tiles: Any, axis: int, combine: Callable[[Any, Any], Any]) -> Any:
        """Each round doubles the run of elements that every element stands for."""
        if not isinstance(tiles, tuple):
            return self.scan((tiles,), axis, lambda a, b: (combine(*a, *b),))[0]

        def parts(start: int | None, stop: int | None) -> tuple[Value, ...]:
            return tuple(x[(slice(None),) * axis + (slice(start, stop),)] for x in tiles)

        for run in (1 << bit for bit in range((tiles[0].shape[axis] - 1).bit_length())):
            pairs = zip(parts(None, run), combine(parts(None, -run), parts(run, None)), strict=True)
            tiles = tuple(self.concatenate(pair, axis) for pair in pairs)
        return tiles

    def sort(self, x: Value, axis: int, descending: bool = False) -> Value:
        rising = x.mapped(lambda end: np.sort(end, axis))
        return self.flip(rising, axis) if descending else rising

    def argsort(self, x: Value, axis: int, descending: bool = False) -> Value:
        keys = x.exactly() if not descending else -x.exactly() if x.is_float else ~x.low
        return Value("index", np.lexsort([keys, np.isnan(keys) != descending], axis))

    def topk(self, x: Value, k: int) -> tuple[Value, Value]:
        return self.sort(x, -1, descending=True)[..., :k], self.argsort(x, -1, descending=True)[..., :k]

    def unpack(self, words: Value, kind: str, dtype: str) -> Value:
        octets = np.ascontiguousarray(words.low).view(np.uint8)
        codes = np.stack([octets & 15, octets >> 4], -1).reshape(*words.shape[:-1], -1)
        return Value("f32", CODES[kind][codes]).to(dtype)
