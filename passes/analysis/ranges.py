"""The least and the greatest element of a tile of integers, as scalars, without computing the tile.

For a mask, they say whether all of it must be true and whether any of it may be. Integers wrap, so each range
comes with a scalar that says whether it holds. That costs nothing where static limits rule out wrapping.
"""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

from mlir import ir
from mlir.dialects import arith, math, tensor

from mlsysc.dialects import tile
from mlsysc.passes.analysis.limits import Limits, limits_of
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
_REARRANGING = (tensor.SplatOp, *tile.REARRANGING)
_LOGICAL: dict[type, Callable[[V, V], V]] = {arith.AndIOp: operator.and_, arith.OrIOp: operator.or_}
_EXTREMES: dict[type, Callable[[V, V], V]] = {arith.MinSIOp: minimum, arith.MaxSIOp: maximum}
_SIGNED_QUOTIENTS = (arith.DivSIOp, arith.FloorDivSIOp, arith.CeilDivSIOp, arith.ShRSIOp)
_UNSIGNED_QUOTIENTS = (arith.DivUIOp, arith.CeilDivUIOp, arith.ShRUIOp)
_UNSIGNED_CASTS = (arith.ExtUIOp, arith.IndexCastUIOp)
_CASTS = (arith.ExtSIOp, arith.IndexCastOp, arith.TruncIOp, *_UNSIGNED_CASTS)
_WORD = Limits(-(2**31), 2**31 - 1)
"""Sums and products of such numbers are exact in 64 bits."""


class _Found(NamedTuple):
    low: V
    high: V
    conditions: tuple[V, ...] = ()
    """What must hold for no element to have wrapped. A mask has none."""


class Ranges:
    """Builds ranges at the insertion point. `known` gives those of some values beforehand."""

    def __init__(self, known: dict[ir.Value, Range] | None = None) -> None:
        self._found: dict[ir.Value, _Found | None] = {v: _Found(*ends) for v, ends in (known or {}).items()}
        self._limits: dict[ir.Value, Limits] = {}

    def of(self, value: ir.Value) -> Range | None:
        """The range of a value. None if nothing is known of a number; a mask always has one."""
        for part in postorder(value, lambda v: [] if v in self._found else _operands(v)):
            if part not in self._found:
                self._found[part] = self._derive(part) or (_any_mask() if _is_mask(part) else None)
        if (found := self._found[value]) is None:
            return None
        if not found.conditions:
            return found.low, found.high
        holds, whole = reduce(operator.and_, found.conditions), Limits.of_type(found.low.type)
        return select(holds, found.low, whole.low), select(holds, found.high, whole.high)

    def _derive(self, value: ir.Value) -> _Found | None:
        op, element = producer(value), element_type(value.type)
        if isinstance(element, ir.FloatType):
            return None
        if not isinstance(value.type, ir.RankedTensorType):
            return _Found(V(value), V(value))
        if (number := constant_value(value)) is not None:
            return _Found(constant(number, element), constant(number, element))
        if isinstance(op, tile.IotaOp):
            return _Found(constant(0, element), constant(value.type.shape[op.axis.value] - 1, element))
        operands: list[Any] = [self._found[operand] for operand in _operands(value)]
        if not operands or not all(operands):
            return None
        if isinstance(op, _REARRANGING):
            return operands[0]
        if _is_mask(op.operands[-1]):
            return _logical(op, *operands)
        rule = _Rule(self._limits, [condition for found in operands for condition in found.conditions])
        ends = rule.apply(op, element, *((found.low, found.high) for found in operands))
        conditions = tuple(dict.fromkeys(rule.conditions))
        if ends is None or not conditions or not _is_mask(value):
            return ends and _Found(*ends, conditions)
        holds = reduce(operator.and_, conditions)
        return _Found(ends[0] & holds, ends[1] | ~holds)


def _operands(value: ir.Value) -> list[ir.Value]:
    op = producer(value)
    if op is None or not isinstance(value.type, ir.RankedTensorType) or len(op.results) != 1:
        return []
    is_followed = isinstance(op, _REARRANGING) or op.operation.name.startswith(("arith.", "math."))
    return list(op.operands) if is_followed and not isinstance(value.type.element_type, ir.FloatType) else []


def _is_mask(value: ir.Value) -> bool:
    return element_type(value.type) == int_type(1)


def _any_mask() -> _Found:
    return _Found(constant(0, int_type(1)), constant(1, int_type(1)))


def _logical(op: Op, a: _Found, *rest: _Found) -> _Found | None:
    if increasing := _LOGICAL.get(type(op)):
        return _Found(increasing(a.low, rest[0].low), increasing(a.high, rest[0].high))
    if not isinstance(op, arith.XOrIOp):
        return None
    (b,) = rest
    return _Found((a.low & ~b.high) | (b.low & ~a.high), (a.high & ~b.low) | (b.high & ~a.low))


class _Rule:
    """The range of one op on numbers, and the conditions under which it holds."""

    def __init__(self, limits: dict[ir.Value, Limits], conditions: list[V]) -> None:
        self.known, self.conditions = limits, conditions

    def apply(self, op: Op, element: ir.Type, a: Range, *rest: Range) -> Range | None:
        if isinstance(op, math.AbsIOp):
            self.require(a[0], Limits(Limits.of_type(element).low + 1, Limits.of_type(element).high))
            return maximum(maximum(a[0], -a[1]), 0), maximum(-a[0], a[1])
        if isinstance(op, _CASTS) and element != int_type(1):
            self.require_all(a, Limits.of_type(element), natural=isinstance(op, _UNSIGNED_CASTS))
            return convert(a[0], element), convert(a[1], element)
        if not rest:
            return None
        b, number = rest[0], constant_value(op.operands[1])
        if extreme := _EXTREMES.get(type(op)):
            return extreme(a[0], b[0]), extreme(a[1], b[1])
        if isinstance(op, arith.AddIOp):
            return self.exact(operator.add, a[0], b[0]), self.exact(operator.add, a[1], b[1])
        if isinstance(op, arith.SubIOp):
            return self.exact(operator.sub, a[0], b[1]), self.exact(operator.sub, a[1], b[0])
        if isinstance(op, arith.MulIOp):
            corners = [self.exact(operator.mul, x, y) for x in dict.fromkeys(a) for y in dict.fromkeys(b)]
            return reduce(minimum, corners), reduce(maximum, corners)
        if isinstance(op, _SIGNED_QUOTIENTS + _UNSIGNED_QUOTIENTS) and (number or 0) > 0:
            self.require_all(a[:1], Limits.of_type(element), natural=isinstance(op, _UNSIGNED_QUOTIENTS))
            return V(type(op)(a[0], b[0]).result), V(type(op)(a[1], b[0]).result)
        if isinstance(op, arith.SelectOp):
            other = rest[1]
            low = select(a[0], b[0], select(a[1], minimum(b[0], other[0]), other[0]))
            return low, select(a[0], b[1], select(a[1], maximum(b[1], other[1]), other[1]))
        if not isinstance(op, arith.CmpIOp):
            return None
        predicate = arith.CmpIPredicate(op.predicate.value).name
        self.require_all([a[0], b[0]], Limits.of_type(a[0].type), natural=predicate.startswith("u"))
        return _compare(predicate[-2:], a, b)

    def require(self, value: V, allowed: Limits) -> None:
        limits = limits_of(value, self.known)
        if limits.low < allowed.low:
            self.conditions.append(value >= allowed.low)
        if limits.high > allowed.high:
            self.conditions.append(value <= allowed.high)

    def require_all(self, values: Sequence[V], allowed: Limits, natural: bool = False) -> None:
        for value in dict.fromkeys(values):
            self.require(value, Limits(0, allowed.high) if natural else allowed)

    def exact(self, function: Callable[[Any, Any], Any], a: V, b: V) -> V:
        """A sum, difference or product, on condition that it does not wrap."""
        whole, wide = Limits.of_type(a.type), int_type(64)
        if not limits_of(a, self.known).combine(limits_of(b, self.known), function).within(whole):
            self.require_all([a, b], _WORD)
            self.require(function(convert(a, wide), convert(b, wide)), whole)
        return function(a, b)


def _compare(relation: str, a: Range, b: Range) -> Range:
    if relation in ("gt", "ge"):
        relation, a, b = relation.replace("g", "l"), b, a
    if relation == "lt":
        return a[1] < b[0], a[0] < b[1]
    if relation == "le":
        return a[1] <= b[0], a[0] <= b[1]
    always, possibly = (a[1] <= b[0]) & (b[1] <= a[0]), (a[0] <= b[1]) & (b[0] <= a[1])
    return (always, possibly) if relation == "eq" else (~possibly, ~always)
