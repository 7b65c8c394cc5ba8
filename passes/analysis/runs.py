"""Whether the indices of a gather or a scatter name runs of neighbouring elements, which move as one vector.

A run is `length` elements along the tile's last axis. Its last index must count up from a multiple of the
length, and the others must stay the same. Each answer is the conditions on the host's sizes that it takes,
or None for no.
"""

import functools
import math
from collections.abc import Iterable

from mlir import ir
from mlir.dialects import arith, scf, tensor

from mlsysc.dialects import tile
from mlsysc.passes.analysis.alignment import known_divisor
from mlsysc.passes.analysis.expr import Expr, is_multiple
from mlsysc.passes.analysis.host import Host
from mlsysc.passes.kit import Op, constant_value, element_bytes, is_elementwise, owner, producer, shape_of

Answer = list[Expr] | None
_DEPTH = 40
_INDEX_BYTES = 4
_KEEPING_MULTIPLES = (
    arith.AddIOp,
    arith.SubIOp,
    arith.MinSIOp,
    arith.MaxSIOp,
    arith.RemSIOp,
    arith.RemUIOp,
    arith.IndexCastOp,
    tensor.SplatOp,
    tile.BroadcastOp,
    tile.TransposeOp,
    tile.ReshapeOp,
)


def _all(answers: Iterable[Answer]) -> Answer:
    conditions: list[Expr] = []
    for answer in answers:
        if answer is None:
            return None
        conditions += answer
    return list(dict.fromkeys(conditions))


def _any(*answers: Answer) -> Answer:
    return min((answer for answer in answers if answer is not None), key=len, default=None)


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


class Runs:
    """The answers for runs of one length, which is a power of two and so survives any wrapping."""

    def __init__(self, host: Host, length: int) -> None:
        self.host, self.length = host, length
        self._is_steady = functools.cache(self._find_steady)
        self._counts = functools.cache(self._find_counting)
        self._is_multiple = functools.cache(self._find_multiple)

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
        return _all([self._counts(last, axis, _DEPTH), *steady])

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
        if isinstance(op, tile.BroadcastOp | tile.TransposeOp | tile.ReshapeOp):
            inner = axis_of_input(op, axis)
            return None if inner is None else self._is_steady(op.input, inner, depth - 1)
        if not is_elementwise(op):
            return None
        plain = _all(self._is_steady(operand, axis, depth - 1) for operand in op.operands)
        is_bound = isinstance(op, arith.CmpIOp) and arith.CmpIPredicate(op.predicate.value).name[1:] in (
            "lt",
            "ge",
        )
        if plain is None and (is_bound or isinstance(op, arith.DivUIOp)):
            return self._steps_by(op.lhs, op.rhs, axis, depth)
        return plain

    def _steps_by(self, counter: ir.Value, step: ir.Value, axis: int, depth: int) -> Answer:
        """Whether the first counts, and the second is one multiple of the length throughout each run."""
        depth -= 1
        return _all(
            [
                self._counts(counter, axis, depth),
                self._is_steady(step, axis, depth),
                self._is_multiple(step, depth),
            ]
        )

    def _find_counting(self, value: ir.Value, axis: int, depth: int) -> Answer:
        op = producer(value)
        if op is None or depth == 0 or element_bytes(value.type) < _INDEX_BYTES:
            return None
        if isinstance(op, tile.IotaOp):
            return [] if op.axis.value == axis else None
        if isinstance(op, tile.BroadcastOp | tile.TransposeOp | tile.ReshapeOp):
            inner = axis_of_input(op, axis)
            return None if inner is None else self._counts(op.input, inner, depth - 1)
        if isinstance(op, arith.IndexCastOp | arith.ExtSIOp | arith.TruncIOp):
            return self._counts(op.operands[0], axis, depth - 1)
        if isinstance(op, arith.AddIOp):
            return _any(
                self._steps_by(op.lhs, op.rhs, axis, depth), self._steps_by(op.rhs, op.lhs, axis, depth)
            )
        return (
            self._steps_by(op.lhs, op.rhs, axis, depth)
            if isinstance(op, arith.SubIOp | arith.RemUIOp)
            else None
        )

    def _find_multiple(self, value: ir.Value, depth: int) -> Answer:
        op = producer(value)
        if known_divisor(value) % self.length == 0:
            return []
        if constant_value(value) is not None or depth == 0:
            return None
        if not shape_of(value) and (formula := self.host.formula(value)) is not None:
            return [is_multiple(formula, self.length)]
        if op is None:
            loop = owner(value)
            is_counter = isinstance(loop, scf.ForOp) and value == loop.induction_variable
            return (
                _all(self._is_multiple(v, depth - 1) for v in (loop.lowerBound, loop.step))
                if is_counter
                else None
            )
        if isinstance(op, arith.MulIOp):
            return _any(*(self._is_multiple(operand, depth - 1) for operand in op.operands))
        if isinstance(op, (arith.SelectOp, *_KEEPING_MULTIPLES)):
            return _all(self._is_multiple(operand, depth - 1) for operand in list(op.operands)[-2:])
        return None
