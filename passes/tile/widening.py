"""Lets one work item do the work of two neighbours, on tiles of twice the width.

    tile.grid (%i, %j) in (%m, %n): ... tile.load %B[%j * 128, %k] -> 128x64 ...
becomes
    tile.grid (%i, %j) in (%m, %n / 2): ... tile.load %B[%j * 256, %k] -> 256x64 ...

What the two have in common, such as the other operand and the work to make it, is then done once, and each
wgmma is wider. It is possible where the coordinate only says where tiles lie along one of their axes.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field

from mlir import ir
from mlir.dialects import arith, scf, tensor

from mlsysc.dialects import tile
from mlsysc.passes.analysis.accesses import OUTPUTS, WRITES
from mlsysc.passes.analysis.dependence import merged_from, merged_into
from mlsysc.passes.analysis.expr import apply
from mlsysc.passes.analysis.host import Host
from mlsysc.passes.analysis.layouts import is_tile
from mlsysc.passes.analysis.runs import axis_of_input
from mlsysc.passes.kit import (
    Op,
    V,
    after,
    before,
    body,
    ceil_div,
    clone,
    closure,
    constant,
    constant_value,
    element_type,
    erase_dead_ops,
    is_elementwise,
    producer,
    shape_of,
    users,
    walk,
)

Use = tuple[Op, int]
"""An op, and the position of one of its operands."""
_DEPTH = 5
"""Of the arithmetic that is made again at twice the width."""


class _Cannot(Exception):
    """The coordinate does more than place tiles."""


@dataclass
class Widening:
    """How to double a grid's tiles along one of its coordinates."""

    grid: Op
    position: int
    axes: dict[ir.Value, int] = field(default_factory=dict)
    """The axis that doubles, for each tile that depends on the coordinate."""
    stretched: dict[Use, int] = field(default_factory=dict)
    """The same for the uses of tiles that do not, such as constants, which are made again."""
    _placed: set[Use] = field(default_factory=set)
    _dependent: set[ir.Value] = field(default_factory=set)

    @staticmethod
    def of(grid: Op, position: int) -> "Widening | None":
        for scattered in (1, 0) if walk(grid, tile.ScatterOp) else (1,):
            with contextlib.suppress(_Cannot):
                (found := Widening(grid, position))._follow_from_stores(scattered)
                return found
        return None

    def apply(self) -> None:
        """The coordinate's extent must be even, unless `may_overhang`."""
        grid, coordinate = self.grid, body(self.grid).arguments[self.position]
        for (op, position), axis in self.stretched.items():
            op.operands[position] = _stretch(op.operands[position], axis)
        for value, axis in self.axes.items():
            value.set_type(_doubled(value, axis))
        uses = [(use.owner, use.operand_number) for use in coordinate.uses]
        with ir.InsertionPoint.at_block_begin(body(grid)), grid.location:
            first = V(coordinate) * 2
        for user, position in uses:
            user.operands[position] = first
        with before(grid):
            grid.operands[self.position] = ceil_div(grid.extents[self.position], 2)
        erase_dead_ops(grid)

    def may_overhang(self) -> bool:
        """Whether an item past the last would store only beyond the ends of its arrays."""
        host, coordinate = Host(self.grid), body(self.grid).arguments[self.position]
        extent = host.formula(self.grid.extents[self.position])

        def is_clipped(store: Op) -> bool:
            for offset, size in zip(getattr(store, "offsets", ()), host.view(store.dest).shape, strict=False):
                if (start := producer(offset, arith.MulIOp)) and coordinate in list(start.operands):
                    return extent == apply("ceildiv", size, self._step(offset))
            return False

        return all(map(is_clipped, walk(self.grid, *WRITES)))

    def _follow_from_stores(self, scattered: int) -> None:
        """`scattered` is the axis to try for scatters, whose indices do not tell which it is."""
        self._dependent = set(closure([body(self.grid).arguments[self.position]], _followers))
        pending: list[tuple[Use, int]] = []
        for store in walk(self.grid, *WRITES, *OUTPUTS):
            if isinstance(store, tile.ScatterOp) and len(shape_of(store.value)) == 2:
                pending += [((store, n), scattered) for n, x in enumerate(store.operands) if is_tile(x)]
            elif isinstance(store, tile.StoreOp | tile.AccumulateOp) and is_tile(store.value):
                pending.append(((store, 0), self._axis_of_window(store, shape_of(store.value))))
            else:
                raise _Cannot
        while pending:
            (user, position), axis = pending.pop()
            value = user.operands[position]
            self._placed.add((user, position))
            if value not in self._dependent:
                if not _can_stretch(value, axis, _is_position(user)):
                    raise _Cannot
                self.stretched[user, position] = axis
            elif value not in self.axes:
                self.axes[value] = axis
                pending += self._needs(value, axis)
            elif self.axes[value] != axis:
                raise _Cannot
        for value in self._dependent:  # Each use of the coordinate must be one that was accounted for.
            if is_tile(value) and value not in self.axes:
                raise _Cannot
            for use in value.uses:
                user = use.owner.opview
                is_sum = not is_tile(value) and is_elementwise(user) and not is_tile(user.results[0])
                if not is_sum and (user, use.operand_number) not in self._placed:
                    raise _Cannot

    def _step(self, value: ir.Value) -> int:
        """How far a scalar moves from one item to the next."""
        op = producer(value)
        if value not in self._dependent or op is None:
            return int(value == body(self.grid).arguments[self.position])
        if isinstance(op, arith.AddIOp):
            return self._step(op.lhs) + self._step(op.rhs)
        factors = [constant_value(operand) for operand in op.operands]
        if not isinstance(op, arith.MulIOp) or factors.count(None) != 1:
            raise _Cannot
        return int(self._step(op.operands[factors.index(None)]) * factors[1 - factors.index(None)])

    def _axis_of_window(self, access: Op, shape: list[int]) -> int:
        """The axis along which the windows of neighbouring items lie side by side."""
        moving = [n for n, offset in enumerate(access.offsets) if offset in self._dependent]
        axis = moving[0] - len(access.offsets) + len(shape) if len(moving) == 1 else -1
        if axis < 0 or self._step(access.offsets[moving[0]]) != shape[axis]:
            raise _Cannot
        self._placed.add((access, moving[0] + 1 + isinstance(access, WRITES)))
        return axis

    def _needs(self, value: ir.Value, axis: int) -> Iterator[tuple[Use, int]]:
        """The operands that must double for a tile to, each with its axis."""
        op = producer(value)
        if op is None or isinstance(op, scf.ForOp | scf.IfOp):
            yield from self._merged(value, axis)
        elif isinstance(op, tile.LoadOp):
            if self._axis_of_window(op, shape_of(value)) != axis:
                raise _Cannot
        elif isinstance(op, tensor.SplatOp):
            if self._step(op.input) != shape_of(value)[axis] or not all(map(_is_position, users(value))):
                raise _Cannot
            self._placed.add((op, 0))
        elif isinstance(op, tile.DotOp):
            yield from (((op, axis), axis), ((op, 2), axis))
        elif isinstance(op, tile.ReduceOp) and len(op.results) == 1:
            yield (op, 0), axis + (axis >= op.axis.value)
        elif isinstance(op, tile.REARRANGING) and (inner := axis_of_input(op, axis)) is not None:
            yield (op, 0), inner
        elif isinstance(op, tile.GatherOp) or (is_elementwise(op) and len(op.results) == 1):
            yield from (((op, n), axis) for n, operand in enumerate(op.operands) if is_tile(operand))
        else:
            raise _Cannot

    def _merged(self, value: ir.Value, axis: int) -> Iterator[tuple[Use, int]]:
        """A carried tile, its first value, what is yielded for it and the loop's result all double."""
        for source in merged_from(value):
            for use in source.uses:
                user = use.owner.opview
                holder = user.operation.parent.opview if isinstance(user, scf.YieldOp) else user
                if not isinstance(holder, scf.ForOp | scf.IfOp):
                    continue
                number = use.operand_number - (len(user.operands) - len(holder.results))
                twins = [
                    holder.results[number],
                    *list(getattr(holder, "inner_iter_args", []))[number : number + 1],
                ]
                if number >= 0 and value in twins:
                    self.axes |= dict.fromkeys(twins, axis)
                    yield (user, use.operand_number), axis


def _followers(value: ir.Value) -> list[ir.Value]:
    plain = [op for op in users(value) if not isinstance(op, scf.ForOp | scf.IfOp)]
    return [*(result for op in plain for result in op.results), *merged_into(value)]


def _is_position(op: Op) -> bool:
    """Whether it adds an iota to a scalar, as in `j * 128 + lang.arange(128)`."""
    kinds = {type(producer(operand)) for operand in op.operands}
    return isinstance(op, arith.AddIOp) and kinds == {tensor.SplatOp, tile.IotaOp}


def _doubled(value: ir.Value, axis: int) -> ir.RankedTensorType:
    shape = [size * 2 if n == axis else size for n, size in enumerate(shape_of(value))]
    return ir.RankedTensorType.get(shape, element_type(value.type))


def _can_stretch(value: ir.Value, axis: int, is_position: bool = False, depth: int = _DEPTH) -> bool:
    """Whether the tile is the same all along an axis, or is the iota of a position."""
    op = producer(value)
    if isinstance(op, tile.IotaOp):
        return bool(op.axis.value == axis) == is_position
    if isinstance(op, tile.BroadcastOp) and axis in op.axes:
        return True
    if isinstance(op, tile.REARRANGING):
        return (inner := axis_of_input(op, axis)) is not None and _can_stretch(op.input, inner, depth=depth)
    if op is not None and is_elementwise(op) and len(op.results) == 1 and op.operands and depth:
        return all(_can_stretch(tile, axis, depth=depth - 1) for tile in filter(is_tile, op.operands))
    return isinstance(op, tensor.SplatOp) or constant_value(value) is not None


def _stretch(value: ir.Value, axis: int) -> ir.Value:
    op = producer(value)
    with after(op):
        if (number := constant_value(value)) is not None:
            return constant(number, _doubled(value, axis))
        copy = clone(op, {})
    if isinstance(op, tile.REARRANGING) and (inner := axis_of_input(op, axis)) is not None:
        copy.operands[0] = _stretch(op.input, inner)
    elif is_elementwise(op):
        for position, operand in enumerate(op.operands):
            copy.operands[position] = _stretch(operand, axis) if is_tile(operand) else operand
    copy.result.set_type(_doubled(value, axis))
    return V(copy.result)
