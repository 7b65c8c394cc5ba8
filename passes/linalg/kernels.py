"""A kernel, as the formulas that it stores."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from mlir import ir

from mlsysc.passes.linalg.expressions import FOLDED_OPERANDS, Expr, postorder, rewrite
from mlsysc.passes.linalg.tensors import OpSchedule, Store


@dataclass(eq=False)
class Kernel:
    """Makes `stores`. The first covers all of `axes`, and the others are what it computes on the way."""

    axes: tuple[Expr, ...]
    stores: list[Store]
    requests: list[OpSchedule] = field(default_factory=list)
    tiles: dict[Expr, int] = field(default_factory=dict)
    """The steps in which the source's own loops take some of the axes."""
    is_one_row: bool = False

    @property
    def roots(self) -> list[Expr]:
        """All that it has to compute."""
        return [expr for store in self.stores for expr in (store.value, *store.index)]

    def find(self, *ops: str) -> list[Expr]:
        """Its expressions of the given kinds."""
        return [expr for expr in postorder(self.roots) if expr.op in ops]

    @property
    def folds(self) -> list[Expr]:
        """Its reductions and dots, the outermost last."""
        return self.find(*FOLDED_OPERANDS)

    @property
    def location(self) -> ir.Location:
        """Where the op that does most of its work is in the source."""
        first, folds = self.stores[0], self.folds
        if folds:
            return folds[-1].location
        return first.value.location if first.value.operands else first.target.location

    def rewritten(self, rule: Callable[[Expr], Expr]) -> Kernel:
        """This kernel with `rule` applied to each expression after its operands, and to each axis."""
        roots = [*self.roots, *self.axes, *self.tiles]
        new = dict(zip(roots, rewrite(roots, rule), strict=True))

        def each(exprs: Iterable[Expr]) -> tuple[Expr, ...]:
            return tuple(new[expr] for expr in exprs)

        stores = [
            replace(store, axes=each(store.axes), index=each(store.index), value=new[store.value])
            for store in self.stores
        ]
        tiles = {new[axis]: step for axis, step in self.tiles.items()}
        return replace(self, axes=each(self.axes), stores=stores, tiles=tiles)
