"""The styles of `lang` kernels.

Each program has only a few features, drawn anew for it. One with all of them would never be regular enough
for the compiler's fast paths, where most of its faults are.
"""

import random

from mlsysc.dialects.target import Target
from mlsysc.tools.fuzz.draw import control, loops, products, shaping, sources, steps
from mlsysc.tools.fuzz.draw.draft import Draft, Source, Step
from mlsysc.tools.fuzz.draw.tiles import Shape, Tile
from mlsysc.tools.fuzz.draw.writes import write
from mlsysc.tools.fuzz.reference.numbers import FP8, TYPES

FEATURES = {
    "dynamic": 0.5,
    "ragged": 0.5,
    "invariants": 0.5,
    "chains": 0.45,
    "computed": 0.35,
    "reductions": 0.35,
    "several sums": 0.3,
    "stores in loops": 0.3,
    "masks": 0.3,
    "gathers": 0.25,
    "ragged loops": 0.25,
    "nested loops": 0.2,
    "branches": 0.2,
    "rescaling": 0.2,
    "smooth": 0.2,
    "integers": 0.2,
    "types": 0.2,
    "carried tiles": 0.15,
    "carried offsets": 0.15,
    "loops in pieces": 0.15,
    "divided offsets": 0.15,
    "tables": 0.15,
    "reloads": 0.15,
    "rearranging": 0.15,
    "slices": 0.15,
    "scans": 0.1,
    "sorting": 0.06,
    "jumps": 0.1,
    "odd bounds": 0.12,
    "views": 0.1,
    "unpacking": 0.12,
    "previous values": 0.12,
    "recurrences": 0.16,
    "shifts": 0.12,
    "bounds": 0.12,
    "atomics": 0.12,
    "scatters": 0.12,
    "in place": 0.12,
    "grids": 0.12,
}
"""How likely a program is to have each."""
SHARED_SHARE = 0.8
"""How much of shared memory the operands of a kernel's dots may fill, with one copy of each."""


class KernelDraft(Draft):
    """`first` is the type that most arrays have, and `boost` makes every feature more likely."""

    def __init__(
        self, chance: random.Random, target: Target, extents: list[int], first: str, boost: float
    ) -> None:
        types = [name for name in TYPES if name != "index" and (target.fp8 or name not in FP8)]
        super().__init__(chance, extents, [], int(target.shared_bytes * SHARED_SHARE))
        self.features = {
            feature for feature, likelihood in FEATURES.items() if self.maybe(likelihood * boost)
        }
        others = [self.pick(types) for _ in range(3 * ("types" in self.features))]
        self.types = [first if first in types else "f16", "f32", *others]

    def sources(self, shape: Shape, depth: int) -> dict[Source, float]:
        is_deep, weight = depth > 0, self.weight
        return {
            sources.loaded: 3,
            sources.known: 3 * bool(sources.in_scope(self, shape)),
            sources.reloaded: 4 * any(tile.shape == shape for scope in self.scopes for tile in scope.stored),
            sources.gathered: weight("gathers") * bool(shape),
            sources.counted: weight("integers", 0.7),
            sources.invariant: 0.7 * bool(self.loops),
            sources.reduced: weight("reductions", 4) * is_deep * (len(shape) < 2 + ("odd" in self.features)),
            sources.rearranged: weight("rearranging", 1.5) * is_deep * bool(shape),
            shaping.sliced: weight("slices", 2) * is_deep * bool(shape),
            shaping.joined: weight("slices", 2) * is_deep * bool(shape),
            shaping.located: weight("sorting", 3) * is_deep * (len(shape) < 2 + ("odd" in self.features)),
            steps.stepped: 4 * is_deep,
            products.product: weight("dots", 3) * is_deep * (len(shape) == 2),
            loops.looped: weight("nested loops", 2) * is_deep * (self.loops < 2),
        }

    def steps(self, x: Tile, depth: int) -> dict[Step, float]:
        is_tile, weight = bool(x.shape), self.weight
        return {
            steps.combined: 3,
            steps.with_constant: 2,
            steps.with_vector: 2 * is_tile,
            steps.retyped: weight("types"),
            steps.masked: weight("masks", 2) * is_tile,
            steps.centred: weight("reductions", 2) * is_tile,
            steps.wrapped: weight("integers", 2) * x.is_exact,
            steps.smooth: weight("smooth", 2),
            steps.with_transpose: weight("rearranging") * (len(x.shape) == 2 and x.shape[0] == x.shape[1]),
            steps.through_memory: weight("reloads"),
            shaping.moved: weight("slices", 3) * is_tile,
            shaping.scanned: weight("scans", 4) * is_tile,
            shaping.ordered: weight("sorting", 4) * is_tile * (x.count <= shaping.MAX_SORTED),
            control.branched: weight("branches", 1.5) * (depth > 0),
        }


def _grids(d: Draft, shape: Shape) -> Draft:
    """One kernel or two, whose main results have this shape."""
    is_dot = "dots" in d.features and len(shape) == 2
    roots: dict[Source, float] = {
        loops.looped: 6,
        loops.softmax_loop: d.weight("smooth", 4) * is_dot,
        products.product: 0.5 * is_dot,
        products.series: 0.5 * is_dot,
        Draft.tile: 1 + d.weight("odd", 5),
    }
    for _ in range(1 + ("grids" in d.features)):
        with control.grid(d, shape):
            for _ in range(1 + (d.maybe(0.1) or d.maybe(0.3, "recurrences"))):
                write(d, d.weighted(roots)(d, shape, d.pick([0, 1, 1, 2])), 4 if "odd" in d.features else 2)
                d.free_memory()
        shape = shape if d.maybe(0.6) else shape[::-1]
    return d


def dots(chance: random.Random, target: Target) -> Draft:
    """Loops of dots on the tensor cores."""
    first = chance.choices(["f16", "bf16", "i8", *FP8], [10, 6, 1.5, 1, 0.5])[0]
    rows = chance.choices([16, 32, 48, 64, 128, 192, 256], [3, 2, 0.4, 10, 8, 0.5, 1])
    columns = chance.choices([8, 16, 24, 32, 48, 64, 96, 128, 256, 512], [1, 6, 1, 10, 1, 18, 1, 10, 3, 1])
    depth = chance.choices([16, 32, 48, 64, 128], [2, 5, 0.3, 9, 2])
    d = KernelDraft(chance, target, rows + columns + depth, first, 1)
    d.features.add("dots")
    return _grids(d, (*rows, *columns))


def streams(chance: random.Random, target: Target) -> Draft:
    """Loops with no dot, over long vectors or over matrices."""
    if chance.random() < 0.5:
        shape = chance.choices([128, 256, 512, 1024, 2048, 4096])
        extents = [chance.choice([2, 4]), *shape]
    else:
        extents = shape = chance.choices([4, 8, 16, 32, 64, 128], k=2)
    d = KernelDraft(chance, target, extents, chance.choice(["f32", "f32", "f16", "bf16", "i32", "i8"]), 1.3)
    return _grids(d, tuple(shape))


def odd(chance: random.Random, target: Target) -> Draft:
    """Small tiles of any rank, extent and type."""
    extents = chance.choices([1, 2, 3, 4, 5, 8, 8, 12, 16, 16, 24, 32, 32, 48, 64, 96], k=3)
    d = KernelDraft(chance, target, extents, chance.choice([name for name in TYPES if name != "index"]), 2)
    d.features |= {"odd", *["dots"] * d.maybe(0.4)}
    return _grids(d, tuple(extents[: d.pick([0, 1, 2, 2, 2, 3])]))
