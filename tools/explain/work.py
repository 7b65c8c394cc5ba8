"""Counts the FLOPs and the traffic of a tile program at some sizes, without running it."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mlir import ir
from mlir.dialects import scf

from mlsysc.dialects import tile
from mlsysc.passes.analysis.expr import Expr, apply, substitute
from mlsysc.passes.analysis.host import Host
from mlsysc.passes.kit import Op, body, element_bytes, enclosing, walk

SAMPLED_ITEMS = 64
_ACCESSES = (tile.LoadOp, tile.GatherOp, tile.StoreOp, tile.ScatterOp, tile.AtomicOp)


class Unknown(Exception):
    """A count depends on the data."""


@dataclass(frozen=True)
class Term:
    """Work that each item of a grid repeats `times` times. The formula may name the item's coordinates."""

    extents: tuple[Expr | None, ...]
    times: Expr | None
    flops: int
    bytes: int


class _Formulas(Host):
    """Also inside a grid, where a loop's position counts as its middle one."""

    def _derive(self, value: ir.Value) -> Expr | None:
        owner = value.owner.owner if isinstance(value.owner, ir.Block) else None
        if isinstance(owner, tile.GridOp):
            return ("coordinate", ir.BlockArgument(value).arg_number)
        if isinstance(owner, scf.ForOp) and value == owner.induction_variable:
            start, stop = self.formula(owner.lowerBound), self.formula(owner.upperBound)
            return None if start is None or stop is None else apply("floordiv", apply("add", start, stop), 2)
        return super()._derive(value)

    def times(self, op: Op) -> Expr | None:
        """How often one work item runs `op`."""
        around = enclosing(op, tile.GridOp, scf.ForOp, scf.IfOp, scf.WhileOp)
        if isinstance(around, tile.GridOp):
            return 1
        parts: list[Any] = [self.times(around), *map(self.formula, list(around.operands)[:3])]
        if None in parts or isinstance(around, scf.WhileOp):
            return None
        if isinstance(around, scf.IfOp):
            in_first = any(op == inner for inner in walk(body(around)))
            return apply("mul", parts[0], apply("ne" if in_first else "eq", parts[1], 0))
        outer, start, stop, step = parts
        return apply("mul", outer, apply("ceildiv", apply("max", apply("sub", stop, start), 0), step))


def terms_of(grids: Sequence[Op]) -> list[Term]:
    """A term for each dot and each access to memory."""
    terms = []
    for grid in grids:
        formulas = _Formulas(grid)
        extents = tuple(map(formulas.formula, grid.extents))
        for op in walk(grid, tile.DotOp, *_ACCESSES):
            moved = (*op.results, *op.operands)[0].type
            elements = math.prod(getattr(moved, "shape", ()))
            if isinstance(op, tile.DotOp):
                terms.append(Term(extents, formulas.times(op), 2 * elements * op.a.type.shape[1], 0))
            else:
                terms.append(Term(extents, formulas.times(op), 0, elements * element_bytes(moved)))
    return terms


def total(terms: Sequence[Term], shapes: Sequence[tuple[int, ...] | None]) -> tuple[float, float]:
    """The FLOPs and bytes for arguments of these shapes, from a sample of each grid's work items."""

    def number(formula: Expr | None, item: Sequence[int] = ()) -> int:
        def leaf(node: tuple[Any, ...]) -> Expr:
            if node[0] == "dim" and node[1] < len(shapes):
                return (shapes[node[1]] or ())[node[2]]
            return item[node[1]] if node[0] == "coordinate" else node

        if formula is None or not isinstance(result := substitute(formula, leaf), int):
            raise Unknown
        return result

    flops = moved = 0.0
    for term in terms:
        extents, draw = [number(extent) for extent in term.extents], random.Random(0)
        if min(extents, default=1) > 0:
            # Each coordinate is spread evenly over its range, so a triangle of work comes out as a half.
            spread = [draw.sample(range(SAMPLED_ITEMS), SAMPLED_ITEMS) for _ in extents]
            items = [
                [
                    (2 * order[n] + 1) * extent // (2 * SAMPLED_ITEMS)
                    for order, extent in zip(spread, extents, strict=True)
                ]
                for n in range(SAMPLED_ITEMS)
            ]
            count = math.prod(extents) * sum(number(term.times, item) for item in items) / SAMPLED_ITEMS
            flops, moved = flops + count * term.flops, moved + count * term.bytes
    return flops, moved
