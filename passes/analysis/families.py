"""Groups a kernel's dots by the matrices that they make.

Results that meet element by element, or in a loop's accumulator, must lie in the same threads. They and all
that is computed from them are a family, which is transposed and shared between warpgroups as one.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from mlir import ir

from mlsysc.dialects import tile
from mlsysc.passes.analysis.dependence import merged_into
from mlsysc.passes.kit import Op, closure, is_elementwise, producer, users, walk

Link = tuple[ir.Value, bool]
"""A tile, and whether it is the transpose of the one that it is linked to."""


@dataclass(eq=False)
class Family:
    """Each tile, with whether it is the transpose of the first dot's result."""

    tiles: dict[ir.Value, bool] = field(default_factory=dict)

    @property
    def dots(self) -> list[Op]:
        return [op for value in self.tiles if (op := producer(value, tile.DotOp))]

    @property
    def folds(self) -> list[tuple[Op, int]]:
        """The ops that look along an axis, such as reductions, each with that axis of the first dot."""
        return [
            (op, (op.axis.value if "axis" in op.attributes else 1) ^ is_flipped)
            for value, is_flipped in self.tiles.items()
            for op in users(value)
            if isinstance(op, tile.ReshapeOp) or "axis" in op.attributes
        ]


def _followers(value: ir.Value) -> Iterator[Link]:
    for op in users(value):
        if isinstance(op, tile.TransposeOp):
            yield op.result, True
        elif is_elementwise(op) or (isinstance(op, tile.DotOp) and op.acc == value):
            yield from ((result, False) for result in op.results)
    yield from ((merged, False) for merged in merged_into(value))


def families_of(root: Op) -> list[Family]:
    """The families of the dots inside `root`, in the order of their first dots."""
    results = [dot.result for dot in walk(root, tile.DotOp)]
    links: dict[ir.Value, list[Link]] = {}

    def follow(value: ir.Value) -> Iterator[ir.Value]:
        for other, flips in _followers(value):
            links.setdefault(value, []).append((other, flips))
            links.setdefault(other, []).append((value, flips))
            yield other

    closure(results, follow)
    families: list[Family] = []
    placed: set[ir.Value] = set()
    for result in results:
        if result in placed:
            continue
        family, pending = Family({result: False}), [result]
        while pending:
            value = pending.pop()
            for other, flips in links.get(value, []):
                if other not in family.tiles:
                    family.tiles[other] = family.tiles[value] ^ flips
                    pending.append(other)
        families.append(family)
        placed.update(family.tiles)
    return families
