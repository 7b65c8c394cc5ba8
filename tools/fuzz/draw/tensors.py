"""A program on whole tensors while it is being drawn, and its elementwise steps."""

import math
import random
from dataclasses import replace

from mlsysc.dialects.target import Target
from mlsysc.tools.fuzz.draw import steps
from mlsysc.tools.fuzz.draw.draft import CALLS, Draft, Source, Step
from mlsysc.tools.fuzz.draw.places import spread
from mlsysc.tools.fuzz.draw.tiles import Shape, Size, Tile
from mlsysc.tools.fuzz.reference.numbers import FP8, TYPES, UNSIGNED, Invalid

STATIC = (1, 3, 8, 16, 16, 24, 32, 32, 33, 64, 64, 64, 96, 128, 128, 129, 256, 384)
DYNAMIC = (5, 40, 72, 100, 136, 200)
"""An extent that is one of these stands for a dynamic size, which has that value in the first call."""
MAX_ELEMENTS = 70_000


class TensorDraft(Draft):
    def __init__(self, chance: random.Random, target: Target) -> None:
        types = [
            name for name in TYPES if name not in ("index", *UNSIGNED) and (target.fp8 or name not in FP8)
        ]
        first = chance.choice(["f16", "f16", "f16", "bf16", "bf16", "f32", "i8", chance.choice(types)])
        extents = chance.choices(STATIC, k=4) + chance.choices(DYNAMIC, k=chance.choice([0, 0, 1, 2]))
        super().__init__(chance, extents, [first, "f32", chance.choice(types)], room=0)
        self.form = self.pick(["generic", "generic", "named", "arith"])
        self._dynamic: dict[int, str] = {}

    def sizes(self, shape: Shape) -> list[Size]:
        for extent in shape:
            if extent in DYNAMIC and extent not in self._dynamic:
                others = [min(self.pick([1, 7, 8, 64, 130]), 2 * extent) for _ in range(CALLS - 1)]
                self._dynamic[extent] = self.varying("S", [extent, *others])
        return [self._dynamic.get(extent, extent) for extent in shape]

    def spend(self, shape: Shape, times: int = 1) -> None:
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
            masked: 0.7 * (len(x.shape) >= 2),
        }


def argument_of(d: Draft, shape: Shape, dtype: str, contents: tuple[int, int] | None = None) -> Tile:
    assert isinstance(d, TensorDraft)
    d.spend(shape)
    tile = Tile(d.argument(dtype, d.sizes(shape), contents).name, shape, dtype)
    d.scopes[-1].tiles.append(tile)
    return tile


def _argument(d: Draft, shape: Shape, depth: int) -> Tile:
    return argument_of(d, shape, d.pick(d.types))


def _known(d: Draft, shape: Shape, depth: int) -> Tile:
    return d.pick([tile for tile in d.tiles if tile.shape == shape])


def static(shape: Shape) -> Shape:
    """A shape that was computed from static sizes must not look dynamic."""
    if set(shape) & set(DYNAMIC):
        raise Invalid("a static size looks dynamic")
    return shape


def masked(d: Draft, x: Tile, depth: int, fill: object = 0) -> Tile:
    rows, columns = (spread(f"lang.arange({x}.shape[{axis - 2}])", axis, 2) for axis in (0, 1))
    condition = d.pick(["{0} >= {1}", "({0} >= {1}) & ({0} - {1} < 200)", "{1} <= {0} + 20"]).format(
        rows, columns
    )
    return d.let(replace(x, text=f"lang.where({condition}, {x}, {fill})"))
