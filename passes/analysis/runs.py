"""Whether the indices of a gather or a scatter name runs of neighbouring elements, which move as one vector.

A run is `length` elements along the tile's last axis. Its last index must count up from a multiple of the
length, and the others must stay the same.
"""

import functools
import math

from mlir import ir
from mlir.dialects import arith, tensor

from mlsysc.dialects import tile
from mlsysc.passes.analysis.host import Host
from mlsysc.passes.analysis.multiples import Answer, Multiples, all_of, any_of
from mlsysc.passes.kit import Op, constant_value, element_bytes, is_elementwise, producer, shape_of

_DEPTH = 40
_INDEX_BYTES = 4


def axis_of_input(op: Op, axis: int) -> int | None:
    """The axis of a rearranged tile that became `axis`, with the same elements side by side."""
    if isinstance(op, tile.BroadcastOp):
        return None if axis in op.axes else axis - sum(added < axis for added in op.axes)
    if isinstance(op, tile.TransposeOp):
        return 1 - axis
    old, new = shape_of(op.input), shape_of(op.result)
    fitting = [
        n for n in range(len(old)) if (old[n], math.prod(old[n:])) == (new[axis], math.prod(new[axis:]))
    ]
    return next(iter(fitting), None)


def as_bound(comparison: Op) -> tuple[str, ir.Value, ir.Value]:
    """The predicate and the operands, swapped if need be so that an order is `<` or `>=`."""
    name = arith.CmpIPredicate(comparison.predicate.value).name
    if swapped := {"gt": "lt", "le": "ge"}.get(name[1:]):
        return name[0] + swapped, comparison.rhs, comparison.lhs
    return name, comparison.lhs, comparison.rhs


class Runs:
    """The answers for runs of one length, which is a power of two and so survives any wrapping."""

    def __init__(self, host: Host, length: int) -> None:
        self.host, self.length = host, length
        self._is_steady = functools.cache(self._find_steady)
        self._counts = functools.cache(self._find_counting)
        self._multiples = Multiples(host, any_size=True)

    def are_named_by(self, indices: list[ir.Value]) -> Answer:
        """Whether these indices, one for each axis of an array, name such runs."""
        shape = shape_of(indices[-1]) if indices else []
        if not shape or shape[-1] % self.length:
            return None
        axis, last, masks = len(shape) - 1, indices[-1], []
        while (choice := producer(last, arith.SelectOp)) and constant_value(choice.false_value) == -1:
            last = choice.true_value  # A mask hides an element by an index of -1.
            masks.append(choice.condition)
        steady = [self._is_steady(value, axis, _DEPTH) for value in (*indices[:-1], *masks)]
        return all_of([self._counts(last, axis, _DEPTH), *steady])

    def _find_steady(self, value: ir.Value, axis: int, depth: int) -> Answer:
        op = producer(value)
        if not shape_of(value) or isinstance(op, tensor.SplatOp) or constant_value(value) is not None:
            return []
        if isinstance(op, tile.IotaOp):
            return None if op.axis.value == axis else []
        if op is None or depth == 0:
            return None
        if isinstance(op, tile.BroadcastOp) and axis in op.axes:
            return []
        if isinstance(op, tile.REARRANGING):
            inner = axis_of_input(op, axis)
            return None if inner is None else self._is_steady(op.input, inner, depth - 1)
        if not is_elementwise(op):
            return None
        plain = all_of(self._is_steady(operand, axis, depth - 1) for operand in op.operands)
        if plain is None and isinstance(op, arith.DivUIOp):
            return self._steps_by(op.lhs, op.rhs, axis, depth)
        if plain is None and isinstance(op, arith.CmpIOp) and (bound := as_bound(op))[0] not in ("eq", "ne"):
            return self._steps_by(*bound[1:], axis, depth)
        return plain

    def _steps_by(self, counter: ir.Value, step: ir.Value, axis: int, depth: int) -> Answer:
        """Whether the first counts, and the second is one multiple of the length throughout each run."""
        depth -= 1
        return all_of(
            [
                self._counts(counter, axis, depth),
                self._is_steady(step, axis, depth),
                self._multiples.conditions([step], self.length),
            ]
        )

    def _find_counting(self, value: ir.Value, axis: int, depth: int) -> Answer:
        op = producer(value)
        if op is None or depth == 0 or element_bytes(value.type) < _INDEX_BYTES:
            return None
        if isinstance(op, tile.IotaOp):
            return [] if op.axis.value == axis else None
        if isinstance(op, tile.REARRANGING):
            inner = axis_of_input(op, axis)
            return None if inner is None else self._counts(op.input, inner, depth - 1)
        if isinstance(op, arith.IndexCastOp | arith.ExtSIOp | arith.TruncIOp):
            return self._counts(op.operands[0], axis, depth - 1)
        if isinstance(op, arith.AddIOp):
            return any_of(
                self._steps_by(op.lhs, op.rhs, axis, depth), self._steps_by(op.rhs, op.lhs, axis, depth)
            )
        return (
            self._steps_by(op.lhs, op.rhs, axis, depth)
            if isinstance(op, arith.SubIOp | arith.RemUIOp)
            else None
        )
