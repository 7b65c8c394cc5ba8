"""The host part of a function as formulas: its sizes, and each memref as a view of a buffer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from mlir import ir
from mlir.dialects import arith, cf, func, memref

from mlsysc.dialects import pipe
from mlsysc.passes.analysis.expr import Expr, apply, product, substitute
from mlsysc.passes.analysis.host_arithmetic import Number, formula_of
from mlsysc.passes.kit import (
    Op,
    body,
    constant_value,
    enclosing,
    error,
    is_elementwise,
    parent,
    postorder,
    producer,
    terminator,
    walk,
)

MAX_FORMULA_OPS = 4096
MAX_FORMULA_DEPTH = 128
VIEWS = (
    memref.CastOp,
    memref.TransposeOp,
    memref.SubViewOp,
    memref.ExpandShapeOp,
    memref.CollapseShapeOp,
    memref.ReinterpretCastOp,
)


@dataclass(frozen=True)
class View:
    """A strided part of one of the function's buffers. All its numbers count elements."""

    buffer: int
    """The position in `Host.values`."""
    offset: Expr
    shape: tuple[Expr, ...]
    strides: tuple[Expr, ...]
    assumes: tuple[Expr, ...] = ()
    """What must hold of the caller's array for these formulas to be right. Dense arrays meet it."""


def dense_strides(shape: Sequence[Expr]) -> tuple[Expr, ...]:
    return tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))


def base_of(value: ir.Value) -> ir.Value:
    """The argument or allocation that a memref is a view of."""
    while (op := producer(value, *VIEWS)) is not None:
        value = op.operands[0]
    return value


class Host:
    """Formulas for the values at the top level of one function."""

    def __init__(self, op: ir.OpView) -> None:
        self.function: Op = op if isinstance(op, func.FuncOp) else enclosing(op, func.FuncOp)
        top = body(self.function)
        self.values: list[ir.Value] = list(top.arguments)
        """The arguments, then the allocations."""
        self.values += [op.result for op in top.operations if isinstance(op, memref.AllocOp)]
        self.returned = [base_of(value) for value in terminator(top).operands]
        self._positions = {value: position for position, value in enumerate(self.values)}
        self._formulas: dict[ir.Value, Expr | None] = {}
        self._sizes: set[ir.Value] = set()
        """The values whose formulas name no scalar argument."""
        self._extents: dict[int, tuple[Expr, int, int]] = {}

    def formula(self, value: ir.Value) -> Expr | None:
        """An integer value as a formula, if the runtime can compute it."""
        if value not in self._formulas:
            for part in postorder(value, lambda v: [x for x in _terms(v) if x not in self._formulas]):
                formula = self._derive(part)
                size, depth = self._extent(formula or 0)
                is_short = size <= MAX_FORMULA_OPS and depth <= MAX_FORMULA_DEPTH
                self._formulas[part] = formula if is_short else None
                if producer(part) is not None and self._sizes.issuperset(_terms(part)):
                    self._sizes.add(part)
        return self._formulas[value]

    def _extent(self, formula: Expr) -> tuple[int, int]:
        """Size and depth. A formula is a tree, so one whose ops share operands can be exponentially long."""
        if isinstance(formula, int):
            return 1, 1
        if id(formula) not in self._extents:
            sizes, depths = zip((0, 0), *map(self._extent, formula[1:]), strict=True)
            self._extents[id(formula)] = formula, 1 + sum(sizes), 1 + max(depths)
        return self._extents[id(formula)][1:]

    def asserted(self) -> set[Expr | None]:
        """The formulas that the function checks before each launch."""
        return {
            self.formula(op.arg) for op in walk(self.function, cf.AssertOp) if parent(op) == self.function
        }

    def required(self, value: ir.Value) -> Expr:
        """Like `formula`, for a value that must be known before the launch."""
        formula = self.formula(value)
        if formula is None:
            raise error(
                producer(value) or self.function,
                "this value must be known before the launch",
                "compute it from sizes and integer arguments, with a few dozen integer operations at most",
            )
        return formula

    def _derive(self, value: ir.Value) -> Expr | None:
        op = producer(value)
        if not _is_integer(value):
            return None
        if op is None:
            return ("scalar", self._positions[value]) if value in self._positions else None
        if isinstance(op, arith.ConstantOp):
            return int(constant_value(value))
        if isinstance(op, pipe.ResidentWorkersOp):
            return ("resident",)
        if isinstance(op, memref.DimOp):
            shape, axis = self.view(op.source).shape, constant_value(op.index)
            return shape[axis] if axis in range(len(shape)) else None
        formulas: list[Any] = [self.formula(operand) for operand in _terms(value)]
        if not formulas or None in formulas:
            return None
        pairs = zip(op.operands, formulas, strict=True)
        return formula_of(op, [Number.of(term, formula, term in self._sizes) for term, formula in pairs])

    def view(self, value: ir.Value) -> View:
        """A memref value as a view."""
        if value in self._positions:
            return self._whole(value)
        op = producer(value, *VIEWS)
        if op is None:
            culprit = producer(value) or self.function
            raise error(culprit, "a memref must be an argument, an allocation or a view of one")
        source = self.view(op.operands[0])
        if isinstance(op, memref.TransposeOp):
            order = [ir.AffineDimExpr(result).position for result in op.permutation.value.results]
            return _picked(source, order)
        if isinstance(op, memref.SubViewOp):
            return self._subview(op, source)
        if isinstance(op, memref.ExpandShapeOp):
            shape = self._mixed(op.static_output_shape, op.output_shape)
            strides = [
                apply("mul", stride, inner)
                for stride, group in zip(source.strides, _groups(op), strict=True)
                for inner in dense_strides([shape[axis] for axis in group])
            ]
            return replace(source, shape=shape, strides=tuple(strides) or (1,) * len(shape))
        if isinstance(op, memref.CollapseShapeOp):
            return _collapsed(source, _groups(op))
        if isinstance(op, memref.ReinterpretCastOp):
            whole = self._whole(self.values[source.buffer])
            dense = [
                apply("eq", a, b) for a, b in zip(whole.strides, dense_strides(whole.shape), strict=True)
            ]
            offset, shape, strides_given = self._window(op)
            return View(source.buffer, offset[0], shape, strides_given, (*whole.assumes, *dense))
        return source

    def _whole(self, value: ir.Value) -> View:
        position, type = self._positions[value], ir.MemRefType(value.type)
        allocation = producer(value)
        if allocation is not None:
            shape = self._mixed(type.shape, allocation.dynamicSizes)
            if value not in self.returned:
                return View(position, 0, shape, dense_strides(shape))
        else:
            dynamic = map(ir.ShapedType.is_dynamic_size, type.shape)
            shape = tuple(
                ("dim", position, axis) if d else type.shape[axis] for axis, d in enumerate(dynamic)
            )
        strides: list[Expr] = [("stride", position, axis) for axis in range(type.rank)]
        unit = [apply("eq", stride, 1) for stride in strides[-1:]]
        return View(position, 0, shape, (*strides[:-1], 1)[: type.rank], tuple(unit))

    def _mixed(self, static: Sequence[int], dynamic: Sequence[ir.Value]) -> tuple[Expr, ...]:
        given = iter(dynamic)
        return tuple(self.required(next(given)) if ir.ShapedType.is_dynamic_size(n) else n for n in static)

    def _window(self, op: Op) -> tuple[tuple[Expr, ...], ...]:
        parts = (op.static_offsets, op.offsets), (op.static_sizes, op.sizes), (op.static_strides, op.strides)
        return tuple(self._mixed(static, dynamic) for static, dynamic in parts)

    def _subview(self, op: Op, source: View) -> View:
        offsets, sizes, steps = self._window(op)
        offset = source.offset
        for start, stride in zip(offsets, source.strides, strict=True):
            offset = apply("add", offset, apply("mul", start, stride))
        strides = tuple(
            apply("mul", stride, step) for stride, step in zip(source.strides, steps, strict=True)
        )
        wanted, kept = list(op.result.type.shape), list[int]()
        for axis, size in enumerate(op.static_sizes):
            if wanted[len(kept) : len(kept) + 1] == [size]:
                kept.append(axis)
        return _picked(replace(source, offset=offset, shape=sizes, strides=strides), kept)

    def if_dense(self, formula: Expr) -> Expr:
        """What `formula` is when the caller's arrays are dense and aligned."""

        def leaf(node: tuple[Any, ...]) -> Expr:
            if node[0] == "stride":
                return dense_strides(self._whole(self.values[node[1]]).shape)[node[2]]
            return 0 if node[0] == "misalignment" else node

        return substitute(formula, leaf)


def _is_integer(value: ir.Value) -> bool:
    return isinstance(value.type, ir.IntegerType | ir.IndexType)


def _terms(value: ir.Value) -> list[ir.Value]:
    """What the formula of an integer is made of."""
    op = producer(value)
    return list(op.operands) if op is not None and _is_integer(value) and is_elementwise(op) else []


def _picked(view: View, axes: Sequence[int]) -> View:
    return replace(
        view, shape=tuple(view.shape[a] for a in axes), strides=tuple(view.strides[a] for a in axes)
    )


def _groups(op: Op) -> list[list[int]]:
    return [[axis.value for axis in group] for group in op.reassociation]


def _collapsed(source: View, groups: list[list[int]]) -> View:
    shape, strides, assumes = [], [], list(source.assumes)
    for group in groups:
        *outer, inner = [axis for axis in group if source.shape[axis] != 1] or group[-1:]
        size = source.shape[inner]
        for axis in reversed(outer):
            assumes.append(apply("eq", source.strides[axis], apply("mul", source.strides[inner], size)))
            size = apply("mul", source.shape[axis], size)
        shape.append(size)
        strides.append(source.strides[inner])
    return View(source.buffer, source.offset, tuple(shape), tuple(strides), tuple(assumes))
