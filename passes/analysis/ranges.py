"""The least and the greatest element of a tile of integers, as scalars, without computing the tile.

For a mask, they say whether all of it must be true and whether any of it may be. The arithmetic is taken
not to overflow.
"""

import operator
from collections.abc import Callable
from functools import reduce

from mlir import ir
from mlir.dialects import arith, math, tensor

from mlsysc.dialects import tile
from mlsysc.passes.kit import (
    Op,
    V,
    constant,
    constant_value,
    convert,
    element_type,
    int_type,
    maximum,
    minimum,
    postorder,
    producer,
    select,
)

Range = tuple[V, V]
_REARRANGING = (tile.BroadcastOp, tile.ReshapeOp, tile.TransposeOp)
_INCREASING: dict[type, Callable[[V, V], V]] = {
    arith.AddIOp: operator.add,
    arith.MinSIOp: minimum,
    arith.MaxSIOp: maximum,
}
_LOGICAL: dict[type, Callable[[V, V], V]] = {arith.AndIOp: operator.and_, arith.OrIOp: operator.or_}
_DIVISIONS = (arith.DivUIOp, arith.DivSIOp, arith.FloorDivSIOp, arith.CeilDivSIOp, arith.CeilDivUIOp)


class Ranges:
    """Builds ranges at the insertion point. `known` gives those of some values beforehand."""

    def __init__(self, known: dict[ir.Value, Range] | None = None) -> None:
        self._ranges: dict[ir.Value, Range | None] = dict(known or {})

    def of(self, value: ir.Value) -> Range | None:
        """The range of a value. None if nothing is known of a number; a mask always has one."""
        for needed in postorder(value, self._unknown_operands)[:-1]:
            self.of(needed)
        if value not in self._ranges:
            found = (
                self._derive(value)
                if isinstance(element_type(value.type), ir.IntegerType | ir.IndexType)
                else None
            )
            if found is None and element_type(value.type) == int_type(1):
                found = constant(0, int_type(1)), constant(1, int_type(1))
            self._ranges[value] = found
        return self._ranges[value]

    def _unknown_operands(self, value: ir.Value) -> list[ir.Value]:
        op = producer(value)
        is_open = value not in self._ranges and op is not None and not op.regions and _is_integer_tile(value)
        return (
            [operand for operand in op.operands if operand not in self._ranges and _is_integer_tile(operand)]
            if is_open
            else []
        )

    def _derive(self, value: ir.Value) -> Range | None:
        op, element = producer(value), element_type(value.type)
        if not isinstance(value.type, ir.RankedTensorType):
            return V(value), V(value)
        if (number := constant_value(value)) is not None:
            return constant(number, element), constant(number, element)
        if isinstance(op, tile.IotaOp):
            return constant(0, element), constant(value.type.shape[op.axis.value] - 1, element)
        if isinstance(op, (tensor.SplatOp, *_REARRANGING)):
            return self.of(op.operands[0])
        if op is None or not op.operation.name.startswith(("arith.", "math.")):
            return None
        operands = [found for found in map(self.of, op.operands) if found is not None]
        return _combine(op, element, *operands) if len(operands) == len(op.operands) else None


def _is_integer_tile(value: ir.Value) -> bool:
    return isinstance(value.type, ir.RankedTensorType) and not isinstance(
        value.type.element_type, ir.FloatType
    )


def _combine(op: Op, element: ir.Type, a: Range, *rest: Range) -> Range | None:
    is_mask = element_type(op.operands[-1].type) == int_type(1)
    if not rest:
        if isinstance(op, math.AbsIOp):
            return maximum(maximum(a[0], -a[1]), 0), maximum(-a[0], a[1])
        is_exact = isinstance(op, arith.IndexCastOp | arith.ExtSIOp) and not is_mask
        return (convert(a[0], element), convert(a[1], element)) if is_exact else None
    b = rest[0]
    if increasing := (_LOGICAL if is_mask else _INCREASING).get(type(op)):
        return increasing(a[0], b[0]), increasing(a[1], b[1])
    if is_mask:
        return (
            ((a[0] & ~b[1]) | (b[0] & ~a[1]), (a[1] & ~b[0]) | (b[1] & ~a[0]))
            if isinstance(op, arith.XOrIOp)
            else None
        )
    if isinstance(op, arith.SubIOp):
        return a[0] - b[1], a[1] - b[0]
    if isinstance(op, arith.MulIOp):
        corners = [x * y for x in a for y in b]
        return reduce(minimum, corners), reduce(maximum, corners)
    if isinstance(op, _DIVISIONS) and (constant_value(op.rhs) or 0) > 0:
        low, high = (
            V(arith.floordivsi(end, b[0]) if isinstance(op, arith.DivUIOp) else type(op)(end, b[0]).result)
            for end in a
        )
        return low, high
    if isinstance(op, arith.SelectOp):
        other = rest[1]
        return select(a[0], b[0], select(a[1], minimum(b[0], other[0]), other[0])), select(
            a[0], b[1], select(a[1], maximum(b[1], other[1]), other[1])
        )
    return (
        _compare(arith.CmpIPredicate(op.predicate.value).name, a, b) if isinstance(op, arith.CmpIOp) else None
    )


def _compare(predicate: str, a: Range, b: Range) -> Range | None:
    if predicate in ("sgt", "sge"):
        predicate, a, b = predicate.replace("g", "l"), b, a
    if predicate == "slt":
        return a[1] < b[0], a[0] < b[1]
    if predicate == "sle":
        return a[1] <= b[0], a[0] <= b[1]
    if predicate in ("eq", "ne"):
        always, possibly = (a[1] <= b[0]) & (b[1] <= a[0]), (a[0] <= b[1]) & (b[0] <= a[1])
        return (always, possibly) if predicate == "eq" else (~possibly, ~always)
    return None
