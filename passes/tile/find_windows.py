"""Turns gathers, scatters and atomics whose indices name a rectangle into accesses of that window.

    %x = tile.gather %a[broadcast(%i + iota), broadcast(%j + iota)]
becomes
    %x = tile.load %a[%i, %j]

A window needs no tile of indices, and TMA can copy it or add to it. A mask of the form `index < end` becomes
a bound, and one that only repeats the array's own edges is dropped.
"""

import functools
from collections import Counter
from dataclasses import dataclass, field, replace

from mlir import ir
from mlir.dialects import arith, tensor

from mlsysc.dialects import tile
from mlsysc.dialects.tile import AtomicKind
from mlsysc.passes import kit
from mlsysc.passes.analysis.accesses import memory_of, moved_by
from mlsysc.passes.analysis.host import Host
from mlsysc.passes.analysis.runs import as_bound, axis_of_input
from mlsysc.passes.kit import (
    Op,
    V,
    as_value,
    before,
    closure,
    constant,
    constant_value,
    convert,
    element_type,
    index_type,
    minimum,
    producer,
    register_pass,
    shape_of,
    users,
    walk,
)

_DEPTH = 16
_NO_BOUND = 2**31 - 1


@register_pass("find-windows", after="check-tile", before="map-work")
@dataclass(frozen=True)
class FindWindows:
    """Replace each access by indices that count along rows and columns with an access of a window."""

    def run(self, module: ir.Module) -> None:
        for grid in walk(module, tile.GridOp):
            for access in walk(grid, tile.GatherOp, tile.ScatterOp, tile.AtomicOp):
                if not _needs_old_values(access) and (window := _Window.of(access)):
                    window.replace(access)
                    kit.erase_dead_ops(grid)


def _needs_old_values(access: Op) -> bool:
    return isinstance(access, tile.AtomicOp) and (
        bool(users(access.result)) or access.kind.value == AtomicKind.EXCHANGE
    )


@dataclass(frozen=True)
class _Line:
    """A tile of indices as a sum of scalars, to which the position along one of its axes may be added."""

    axis: int | None = None
    start: int = 0
    terms: Counter[ir.Value] = field(default_factory=Counter)

    @staticmethod
    def of(value: ir.Value, depth: int = _DEPTH) -> "_Line | None":
        op = producer(value)
        if depth == 0 or str(element_type(value.type)) not in ("index", "i32"):  # Others wrap elsewhere.
            return None
        if (number := constant_value(value)) is not None:
            return _Line(start=number)
        if not shape_of(value):
            return _Line(terms=Counter([value]))
        if isinstance(op, tile.IotaOp):
            return _Line(op.axis.value if shape_of(value)[op.axis.value] > 1 else None)
        if isinstance(op, tensor.SplatOp | arith.IndexCastOp):
            return _Line.of(op.operands[0], depth - 1)
        if isinstance(op, tile.REARRANGING):
            return _moved(op, _Line.of(op.input, depth - 1))
        if isinstance(op, arith.AddIOp):
            one, other = (_Line.of(operand, depth - 1) for operand in op.operands)
            if one and other and None in (one.axis, other.axis):
                axis = other.axis if one.axis is None else one.axis
                return _Line(axis, one.start + other.start, one.terms + other.terms)
        return None

    def build_start(self) -> V:
        start = (self.start + 2**31) % 2**32 - 2**31
        return as_value(sum((convert(term, index_type()) for term in self.terms.elements()), constant(start)))


def _moved(op: Op, line: _Line | None) -> _Line | None:
    """What a rearrangement makes of a line."""
    if line is None or line.axis is None:
        return line
    axes = (axis for axis in range(len(shape_of(op.result))) if axis_of_input(op, axis) == line.axis)
    return next((replace(line, axis=axis) for axis in axes), None)


def _limits(mask: ir.Value, depth: int = _DEPTH) -> list[tuple[_Line, _Line | None]] | None:
    """A mask as pairs of a line and the end that it must stay below. With no end, it must not be negative."""
    op = producer(mask) if depth else None
    if isinstance(op, arith.AndIOp):
        one, other = (_limits(operand, depth - 1) for operand in op.operands)
        return one and other and one + other
    if isinstance(op, tile.REARRANGING) and (inner := _limits(op.input, depth - 1)):
        moved = [(turned, end) for line, end in inner if (turned := _moved(op, line))]
        return moved if len(moved) == len(inner) else None
    if not isinstance(op, arith.CmpIOp):
        return None
    test, left, right = as_bound(op)
    line, end = _Line.of(left), _Line.of(right)
    if line and end and end.axis is None and (test == "slt" or (test, end) == ("sge", _Line())):
        return [(line, end if test == "slt" else None)]
    return None


@dataclass(frozen=True)
class _Window:
    """For each dimension of an array, its index and the ends that the index must stay below."""

    lines: list[_Line]
    ends: list[list[_Line]]

    @staticmethod
    def of(access: Op) -> "_Window | None":
        lines, limits = [], []
        for index in access.indices:
            # A mask hides an element by an index of -1.
            *masked, plain = closure([index], lambda value: [op.true_value] if (op := _hiding(value)) else [])
            masks = [_limits(producer(value).condition) for value in masked]
            if None in masks or (line := _Line.of(plain)) is None:
                return None
            lines.append(line)
            limits += [limit for mask in masks for limit in mask or []]
        axes = [line.axis for line in lines if line.axis is not None]
        shape = shape_of(moved_by(access))
        is_covered = axes == [axis for axis, size in enumerate(shape) if size > 1]
        if not axes or lines[-1].axis is None or not (is_covered or (len(shape), axes) == (2, [1, 0])):
            return None
        if any(line not in lines for line, _ in limits):
            return None
        return _Window(lines, [[end for line, end in limits if line == own and end] for own in lines])

    def replace(self, access: Op) -> None:
        memory, moved = memory_of(access), moved_by(access)
        axes = [line.axis for line in self.lines]
        first = next(dim for dim, axis in enumerate(axes) if axis is not None)
        shape = [1 if axis is None else shape_of(moved)[axis] for axis in axes[first:]]
        is_turned = axes[first] != min(axis for axis in axes if axis is not None)
        with before(access):
            offsets, bounds = [line.build_start() for line in self.lines], self._build_bounds(access)
            if isinstance(access, tile.GatherOp):
                type = ir.RankedTensorType.get(shape, element_type(moved.type))
                loaded = tile.load(type, memory, offsets, bounds, fill=access.fill)
                loaded = _reshaped(loaded, shape_of(moved)[:: -1 if is_turned else 1])
                moved.replace_all_uses_with(_turned(loaded) if is_turned else loaded)
            else:
                value = _reshaped(_turned(moved) if is_turned else moved, shape)
                if isinstance(access, tile.ScatterOp):
                    tile.store(value, memory, offsets, bounds)
                else:
                    tile.accumulate(access.kind, value, memory, offsets, bounds)
        kit.erase(access)

    def _build_bounds(self, access: Op) -> list[V]:
        host = Host(access)
        sizes = host.view(memory_of(access)).shape
        inside = [
            [end for end in map(_Line.build_start, ends) if host.formula(end) != size]
            for ends, size in zip(self.ends, sizes, strict=True)
        ]
        if not any(inside):
            return []
        return [functools.reduce(minimum, ends) if ends else constant(_NO_BOUND) for ends in inside]


def _hiding(index: ir.Value) -> Op:
    choice = producer(index, arith.SelectOp)
    return choice if choice and constant_value(choice.false_value) == -1 else None


def _reshaped(value: ir.Value, shape: list[int]) -> ir.Value:
    type = ir.RankedTensorType.get(shape, element_type(value.type))
    return value if value.type == type else tile.reshape(type, value)


def _turned(value: ir.Value) -> ir.Value:
    turned: ir.Value = tile.transpose(
        ir.RankedTensorType.get(shape_of(value)[::-1], element_type(value.type)), value
    )
    return turned
