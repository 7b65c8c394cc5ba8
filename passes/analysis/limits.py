"""The least and the greatest number that an integer scalar can be, as far as the compiler can tell.

Arithmetic wraps, so a result that may not fit its type may be any number of that type.
"""

import operator
from collections.abc import Callable
from typing import NamedTuple

from mlir import ir
from mlir.dialects import arith, memref, scf, tensor

from mlsysc.dialects import pipe, tile
from mlsysc.passes.analysis.expr import INDEX_BITS
from mlsysc.passes.analysis.multiples import known_divisor
from mlsysc.passes.kit import (
    Op,
    constant_value,
    element_bytes,
    element_type,
    is_elementwise,
    owner,
    postorder,
    producer,
)

MAX_EXTENT = 2**31 - 2**20
"""The longest axis of an array that leaves an `index` room to round it up to whole tiles."""
MAX_CLUSTER = 16


class Limits(NamedTuple):
    """Both ends are included."""

    low: int
    high: int

    @staticmethod
    def of_type(type: ir.Type) -> "Limits":
        bits = getattr(type, "width", INDEX_BITS)
        return Limits(0, 1) if bits == 1 else Limits(-(1 << bits - 1), (1 << bits - 1) - 1)

    def within(self, other: "Limits") -> bool:
        return other.low <= self.low and self.high <= other.high

    def combine(self, other: "Limits", function: Callable[[int, int], int]) -> "Limits":
        """The limits of a function that is monotonic in each operand."""
        corners = [function(a, b) for a in self for b in other]
        return Limits(min(corners), max(corners))


def _ceil_div(a: int, b: int) -> int:
    return -(-a // b)


_SIGNED: dict[type, Callable[[int, int], int]] = {
    arith.AddIOp: operator.add,
    arith.SubIOp: operator.sub,
    arith.MulIOp: operator.mul,
    arith.MinSIOp: min,
    arith.MaxSIOp: max,
}
_QUOTIENTS: dict[type, Callable[[int, int], int]] = {
    arith.DivUIOp: operator.floordiv,
    arith.DivSIOp: operator.floordiv,
    arith.FloorDivSIOp: operator.floordiv,
    arith.CeilDivUIOp: _ceil_div,
    arith.CeilDivSIOp: _ceil_div,
}
_REARRANGING = (tensor.SplatOp, *tile.REARRANGING, tile.ConvertLayoutOp)
_SHIFTS: dict[type, Callable[[int, int], int]] = {
    arith.ShLIOp: operator.lshift,
    arith.ShRSIOp: operator.rshift,
    arith.ShRUIOp: operator.rshift,
}


def limits_of(value: ir.Value, known: dict[ir.Value, Limits] | None = None) -> Limits:
    """The limits of an integer, or of a tile's elements. `known` keeps what is found, for later calls."""
    found = {} if known is None else known
    for part in postorder(value, lambda v: [] if v in found else _parts(v)):
        if part not in found:
            whole = Limits.of_type(element_type(part.type))
            derived = _derive(part, [found[inner] for inner in _parts(part)])
            found[part] = derived if derived is not None and derived.within(whole) else whole
    return found[value]


def _parts(value: ir.Value) -> list[ir.Value]:
    """The integers whose limits give those of `value`."""
    op = owner(value)
    if producer(value) is not None:
        are_integers = all(
            isinstance(element_type(x.type), ir.IntegerType | ir.IndexType) for x in op.operands
        )
        return (
            list(op.operands) if (is_elementwise(op) or isinstance(op, _REARRANGING)) and are_integers else []
        )
    if isinstance(op, tile.GridOp | pipe.WorkOp):
        return [op.extents[ir.BlockArgument(value).arg_number]]
    is_counter = isinstance(op, scf.ForOp) and value == op.induction_variable
    return [op.lowerBound, op.upperBound] if is_counter else []


def _derive(value: ir.Value, parts: list[Limits]) -> Limits | None:
    op = owner(value)
    if (number := constant_value(value)) is not None:
        return Limits(int(number), int(number))
    if isinstance(op, memref.DimOp):
        return Limits(0, MAX_EXTENT)
    if isinstance(op, pipe.ClusterIdOp):
        return Limits(0, MAX_CLUSTER - 1)
    if isinstance(op, tile.IotaOp):
        return Limits(0, op.result.type.shape[op.axis.value] - 1)
    if not parts:
        return None
    if isinstance(op, _REARRANGING):
        return parts[0]
    if isinstance(op, tile.GridOp | pipe.WorkOp):
        return Limits(0, max(parts[0].high - 1, 0))
    if isinstance(op, scf.ForOp):
        last, step = parts[1].high - 1, known_divisor(value) or 1
        return Limits(parts[0].low, max(last - last % (step & -step), parts[0].low))
    if isinstance(op, arith.SelectOp):
        return Limits(min(parts[1].low, parts[2].low), max(parts[1].high, parts[2].high))
    if isinstance(op, arith.ExtUIOp | arith.IndexCastUIOp):
        return parts[0] if parts[0].low >= 0 else Limits(0, (1 << 8 * element_bytes(op.operands[0].type)) - 1)
    if str(element_type(op.operands[0].type)) == "i1":  # With a sign, true is -1.
        return None
    if isinstance(op, arith.ExtSIOp | arith.IndexCastOp | arith.TruncIOp):
        return parts[0]
    return _binary(op, *parts) if len(parts) == 2 and len(op.results) == 1 else None


def _binary(op: Op, a: Limits, b: Limits) -> Limits | None:
    kind = type(op)
    if kind in _SIGNED:
        return a.combine(b, _SIGNED[kind])
    if kind is arith.AndIOp and max(a.low, b.low) >= 0:
        return Limits(0, min(side.high for side in (a, b) if side.low >= 0))
    if b.low < 0 or b.high == 0:
        return None
    if kind is arith.RemUIOp or (kind is arith.RemSIOp and a.low >= 0):
        return Limits(0, min(a.high, b.high - 1) if a.low >= 0 else b.high - 1)
    if kind in _QUOTIENTS and (a.low >= 0 or kind in (arith.FloorDivSIOp, arith.CeilDivSIOp)):
        return a.combine(Limits(max(b.low, 1), b.high), _QUOTIENTS[kind])
    if (
        kind in _SHIFTS
        and (a.low >= 0 or kind is arith.ShRSIOp)
        and b.high < getattr(element_type(op.result.type), "width", INDEX_BITS)
    ):
        return a.combine(b, _SHIFTS[kind])
    return None
