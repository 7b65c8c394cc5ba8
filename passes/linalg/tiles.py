"""Builds the tiles that expressions stand for, at the current tile along each axis."""

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from mlir import ir
from mlir.dialects import tensor

from mlsysc.dialects import tile
from mlsysc.passes.kit import V, constant, constant_value, element_type, for_loop, index_type
from mlsysc.passes.linalg.expressions import Expr, choose, compare, make, narrowest, number, postorder
from mlsysc.passes.linalg.host import HostCode, build_op
from mlsysc.passes.linalg.indices import Terms, add_terms, spelled_out, sum_of, terms_of
from mlsysc.passes.linalg.sizes import divisor_of
from mlsysc.passes.linalg.tiling import GridPlan

Axes = tuple[Expr, ...]


@dataclass(frozen=True)
class TileValue:
    """A value with a dimension for each of `axes`: a scalar if there is none."""

    value: V
    axes: Axes = ()


@dataclass(frozen=True)
class LoadedBox:
    """A box of memory. With the dimensions in `order`, the last ones run along `axes`."""

    order: tuple[int, ...]
    offsets: list[Expr]
    axes: Axes


def start_of(axis: Expr) -> Expr:
    """Where the current tile along `axis` starts."""
    return make("start", (axis,), index_type())


def _counts(term: Expr) -> bool:
    """Whether `term` goes up by one from each element of a tile to the next."""
    return term.op in ("axis", "within")


def by_tiles(expr: Expr, tiling: GridPlan) -> Expr:
    """Shows that a division by a multiple of the tile gives one quotient for a whole tile."""
    if expr.op not in ("arith.divui", "arith.remui") or expr.operands[0] not in tiling.tiles:
        return expr
    axis, divisor = expr.operands
    if not divisor.number or divisor.number % tiling.tiles[axis]:
        return expr
    if expr.op == "arith.divui":
        return start_of(axis) // divisor
    return start_of(axis) % divisor + make("within", (axis,), axis.type)


class TileBuilder:
    """`known` has what has been built in this scope. `build_folds` adds folds that share their axes."""

    def __init__(
        self, host: HostCode, tiling: GridPlan, build_folds: Callable[["TileBuilder", list[Expr]], None]
    ) -> None:
        self.host, self.tiling, self.build_folds = host, tiling, build_folds
        self.known: dict[Expr, TileValue] = {start_of(axis): TileValue(constant(0)) for axis in tiling.whole}

    def tiled(self, axes: Iterable[Expr]) -> Axes:
        """Those of `axes` that have tiles, in the kernel's order."""
        among = set(axes)
        return tuple(axis for axis in self.tiling.tiles if axis in among)

    def type_of(self, axes: Axes, element: ir.Type) -> Any:
        return (
            ir.RankedTensorType.get([self.tiling.tiles[axis] for axis in axes], element) if axes else element
        )

    def value(self, expr: Expr, axes: Axes = ()) -> V:
        """`expr` as a tile with exactly these axes."""
        if expr.number is not None:
            return constant(expr.number, self.type_of(axes, expr.type))
        self.build([expr])
        return self.spread(self.known[expr], axes)

    def spread(self, source: TileValue, axes: Axes) -> V:
        """`source`, transposed or repeated so that it has `axes`."""
        if source.axes == axes:
            return source.value
        type = self.type_of(axes, element_type(source.value.type))
        if not source.axes:
            number = constant_value(source.value)
            return V(tensor.splat(type, source.value, [])) if number is None else constant(number, type)
        if len(source.axes) == len(axes):
            return V(tile.transpose(type, source.value))
        return V(
            tile.broadcast(
                type, source.value, [at for at, axis in enumerate(axes) if axis not in source.axes]
            )
        )

    def build(self, roots: Sequence[Expr]) -> None:
        """Build `roots`. Folds go first, so that nothing else waits in registers during their loops."""
        pending = [expr for expr in postorder(roots, self.needs) if expr not in self.known]
        folds = [expr for expr in pending if expr.bound]
        for fold in folds:
            if fold not in self.known:
                with fold.location:
                    self.build_folds(self, [other for other in folds if self.can_join(other, fold)])
        for expr in postorder(roots, self.needs) if folds else pending:
            if expr not in self.known:
                with expr.location:
                    self.known[expr] = self.build_one(expr)

    def can_join(self, other: Expr, fold: Expr) -> bool:
        if other in self.known or (other.op, other.bound) != (fold.op, fold.bound):
            return False
        inner = postorder([other], self.needs)[:-1]
        return not any(expr.bound and expr not in self.known for expr in inner)

    def needs(self, expr: Expr) -> Sequence[Expr]:
        """What must be built before `expr`."""
        if expr in self.known or expr.op in ("start", "within"):
            return ()
        if expr.bound:
            parts = [
                part.operands if part.op == "list" else [part] for part in expr.operands[: -len(expr.bound)]
            ]
            return self.invariants([each for part in parts for each in part], expr.bound)
        if expr.op == "flat":
            return [spelled_out(expr)]
        if expr.op == "read" and (window := self.window(expr.operands)) is not None:
            return window.offsets
        return [operand for operand in expr.operands if operand.number is None]

    def invariants(self, roots: Sequence[Expr], axes: Iterable[Expr]) -> list[Expr]:
        """The largest parts of `roots` that do not change along `axes`."""
        changing = set(axes) - set(self.tiling.whole)

        def parts(expr: Expr) -> Sequence[Expr]:
            return self.needs(expr) if expr.axes & changing else ()

        return [expr for expr in postorder(roots, parts) if not expr.axes & changing]

    def build_one(self, expr: Expr) -> TileValue:
        if expr.op == "constant":
            return TileValue(constant(expr.data, expr.type))
        if expr.op in ("argument", "dim"):
            return TileValue(self.host.value(expr))
        if expr.op == "flat":
            return self.known[spelled_out(expr)]
        if expr.op == "read":
            return self.read(expr)
        if expr.op == "within":
            return TileValue(V(tile.iota(self.type_of(expr.operands, expr.type), 0)), expr.operands)
        if expr.op == "axis":
            start, axes = self.known[start_of(expr)], self.tiled([expr])
            if not axes:
                return start
            return TileValue(V(tile.iota(self.type_of(axes, expr.type), 0)) + self.spread(start, axes), axes)
        orders = [self.known[operand].axes for operand in expr.operands if operand in self.known]
        axes = self.tiled(axis for order in orders for axis in order)
        if axes not in orders and axes[::-1] in orders:
            axes = axes[::-1]  # All that are this large are transposed, so the result may be too.
        operands = [self.value(operand, axes) for operand in expr.operands]
        return TileValue(build_op(expr, operands, self.type_of(axes, expr.type)), axes)

    def window(self, index: Sequence[Expr]) -> LoadedBox | None:
        """The box that a tile at `index` covers, or None if its elements are scattered."""
        spans: dict[int, Expr] = {}
        offsets = []
        for at, position in enumerate(index):
            terms = terms_of(position)
            moving = [term for term in terms if self.tiled(term.moving)]
            if moving and (len(moving) > 1 or not _counts(moving[0]) or terms[moving[0]] != 1):
                return None
            for term in moving:
                (spans[at],) = term.axes
                terms = add_terms(terms, {term: 1, **({start_of(term): -1} if term.op == "axis" else {})}, -1)
            offsets.append(sum_of(terms))
        if len(set(spans.values())) < len(spans):
            return None
        order = (*(at for at in range(len(index)) if at not in spans), *spans)
        return LoadedBox(order, [offsets[at] for at in order], tuple(spans.values()))

    def read(self, expr: Expr) -> TileValue:
        window = self.window(expr.operands)
        if window is not None:
            source, offsets = self.host.buffer(expr.data, window.order), map(self.value, window.offsets)
            return TileValue(
                V(tile.load(self.type_of(window.axes, expr.type), source, list(offsets), [])), window.axes
            )
        axes = self.tiled(expr.moving)
        steps = [term.moving for term, by in terms_of(expr.operands[-1]).items() if by == 1 and _counts(term)]
        if len(axes) == 2 and steps == [{axes[0]}]:
            axes = axes[::-1]  # In the order of memory, its rows are contiguous.
        indices = [self.index(at, axes) for at in expr.operands]
        return TileValue(
            V(tile.gather(self.type_of(axes, expr.type), self.host.buffer(expr.data), indices)), axes
        )

    def index(self, position: Expr, axes: Axes) -> V:
        """An index of a gather, as a sum of parts that each change along fewer axes, or as a scalar."""
        parts: dict[Axes, Terms] = {}
        for term, by in terms_of(position).items():
            parts.setdefault(self.tiled(term.moving), {})[term] = by
        if len(parts.keys() - {()}) < 2:
            return self.value(position, axes if self.tiled(position.moving) else ())
        fixed, last = parts.pop((), {}), max(parts, key=lambda own: axes[-1] in own)
        parts[last] = fixed | parts[last]
        return reduce(operator.add, (self.value(sum_of(terms), axes) for terms in parts.values()))

    def is_even(self, axis: Expr) -> bool:
        """Whether no tile reaches past the end of `axis`."""
        return divisor_of(axis.extent) % self.tiling.tiles.get(axis, 1) == 0

    def masked(self, value: Expr, axis: Expr, padding: Expr) -> Expr:
        """`value`, with `padding` where a tile reaches past the end of `axis`."""
        if self.is_even(axis):
            return value
        inside, read = compare("slt", axis, axis.extent), narrowest(value)
        if padding.number == 0 and read.op == "read":  # Memory gives zeros outside its bounds.
            if (axis, axis.extent) in zip(read.operands, read.data.shape, strict=True):
                return value
            if read is value and self.window(read.operands) is None:
                return read.data.read([*read.operands[:-1], choose(inside, read.operands[-1], number(-1))])
        return choose(inside, value, padding)

    def loop(
        self,
        axes: Sequence[Expr],
        initial: Sequence[V],
        body: Callable[[Sequence[V]], Sequence[V]],
        start: V | None = None,
        stop: V | None = None,
    ) -> Sequence[V]:
        """Run `body` on the carried values at each tile along `axes`. The first has its own bounds."""
        if not axes:
            return body(initial)
        axis, outside = axes[0], self.known
        if axis in self.tiling.whole:
            return self.loop(axes[1:], initial, body)

        def step(position: V, carried: Sequence[V]) -> Sequence[V]:
            self.known = {expr: built for expr, built in outside.items() if axis not in expr.axes}
            self.known[start_of(axis)] = TileValue(position)
            return self.loop(axes[1:], carried, body)

        end = self.host.value(axis.extent) if stop is None else stop
        results = for_loop(0 if start is None else start, end, self.tiling.tiles.get(axis, 1), initial, step)
        self.known = outside
        return results
