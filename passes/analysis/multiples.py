"""What an integer is a multiple of: always, or if the host's sizes are multiples of something.

at // 2, where `at` steps by 128        is always a multiple of 64
x.shape[1] // 2 + at                    is a multiple of 8 if x.shape[1] is one of 16
"""

import functools
import math
from collections.abc import Iterable

from mlir import ir
from mlir.dialects import arith, memref, scf, tensor

from mlsysc.dialects import tile
from mlsysc.passes.analysis.expr import INDEX_BITS, Expr, is_multiple
from mlsysc.passes.analysis.host import Host
from mlsysc.passes.kit import Op, constant_value, owner, producer, shape_of, terminator

Answer = list[Expr] | None
"""The conditions on the host's sizes under which something is so, or None for no."""
_SEARCH_DEPTH = 12
_ASSUMING_DEPTH = 40
_ADDING = (arith.AddIOp, arith.SubIOp, arith.MinSIOp, arith.MaxSIOp, arith.MinUIOp, arith.MaxUIOp)
_DIVIDING = (arith.DivUIOp, arith.DivSIOp, arith.FloorDivSIOp, arith.CeilDivUIOp, arith.CeilDivSIOp)
_CASTS = (arith.ExtSIOp, arith.ExtUIOp, arith.TruncIOp, arith.IndexCastUIOp)
_ON_BITS = (arith.RemSIOp, arith.RemUIOp, arith.OrIOp, arith.XOrIOp, *_CASTS)
"""Where the low bits of all the operands are zero, so are those of the result."""
_REARRANGING = (tensor.SplatOp, *tile.REARRANGING)


def all_of(answers: Iterable[Answer]) -> Answer:
    conditions: list[Expr] = []
    for answer in answers:
        if answer is None:
            return None
        conditions += answer
    return list(dict.fromkeys(conditions))


def any_of(*answers: Answer) -> Answer:
    return min((answer for answer in answers if answer is not None), key=len, default=None)


def known_divisor(value: ir.Value, depth: int = _SEARCH_DEPTH) -> int:
    """A number that divides an integer value; 0 if the value is 0. Only its factors of 2 survive wrapping."""
    number = constant_value(value)
    if number is not None:
        return abs(number)
    op = producer(value)
    if depth == 0:
        return 1
    if op is None:
        loop = owner(value)
        if isinstance(loop, scf.ForOp) and value == loop.induction_variable:
            return math.gcd(known_divisor(loop.lowerBound, depth - 1), known_divisor(loop.step, depth - 1))
        return _carried_divisor(loop, value, depth - 1) if isinstance(loop, scf.ForOp) else 1
    if isinstance(op, arith.ShLIOp) and constant_value(op.rhs) in range(INDEX_BITS):
        return known_divisor(op.lhs, depth - 1) << constant_value(op.rhs)
    if (divisor := _divided_by(op)) is not None:
        twos = _twos(known_divisor(op.lhs, depth - 1))
        return twos // divisor if twos % divisor == 0 else 1
    if isinstance(op, arith.AndIOp):
        return math.lcm(*(_twos(known_divisor(operand, depth - 1)) for operand in op.operands))
    if isinstance(op, _ON_BITS):
        return math.gcd(*(_twos(known_divisor(operand, depth - 1)) for operand in op.operands))
    if isinstance(op, arith.MulIOp | arith.IndexCastOp):
        return math.prod(known_divisor(operand, depth - 1) for operand in op.operands)
    if isinstance(op, _ADDING):
        return math.gcd(*(known_divisor(operand, depth - 1) for operand in op.operands))
    if isinstance(op, arith.SelectOp):
        return math.gcd(known_divisor(op.true_value, depth - 1), known_divisor(op.false_value, depth - 1))
    if isinstance(op, scf.IfOp):
        position = ir.OpResult(value).result_number
        yielded = (terminator(region.blocks[0]).operands[position] for region in op.regions)
        return math.gcd(*(known_divisor(each, depth - 1) for each in yielded))
    if isinstance(op, scf.ForOp):
        return _carried_divisor(op, op.inner_iter_args[ir.OpResult(value).result_number], depth - 1)
    return 1


def _carried_divisor(loop: Op, value: ir.Value, depth: int) -> int:
    """For a carried value that each iteration adds something to, or replaces, as a pipeline's stages do."""
    position = list(loop.inner_iter_args).index(value)
    yielded = terminator(loop.body).operands[position]
    update = producer(yielded, arith.AddIOp)
    if update is None or value not in list(update.operands):
        return math.gcd(known_divisor(loop.initArgs[position], depth), known_divisor(yielded, depth))
    step = update.rhs if update.lhs == value else update.lhs
    return math.gcd(known_divisor(loop.initArgs[position], depth), known_divisor(step, depth // 2))


def _twos(number: int) -> int:
    return number & -number


def _divided_by(op: Op) -> int | None:
    """The positive constant that an op divides by, also as a shift."""
    if isinstance(op, arith.ShRSIOp | arith.ShRUIOp) and constant_value(op.rhs) in range(INDEX_BITS):
        return 1 << int(constant_value(op.rhs))
    is_dividing = isinstance(op, _DIVIDING) and (constant_value(op.rhs) or 0) > 0
    return int(constant_value(op.rhs)) if is_dividing else None


class Multiples:
    """Finds what must be assumed of the host's sizes for values to be multiples of a power of two.

    A call that fails an assumption gets the slow variant. So only the lengths of rows are assumed anything
    of, which seldom costs more than their own alignment does, unless `any_size` is set.
    """

    def __init__(self, host: Host, any_size: bool = False) -> None:
        self.host, self.any_size = host, any_size
        self._of = functools.cache(self._find)

    def conditions(self, values: Iterable[ir.Value], of: int) -> Answer:
        return all_of(self._of(value, of, _ASSUMING_DEPTH) for value in values)

    def _find(self, value: ir.Value, of: int, depth: int) -> Answer:
        op = producer(value)
        if known_divisor(value) % of == 0:
            return []
        if constant_value(value) is not None or depth == 0:
            return None
        if (formula := self._assumable(value)) is not None:
            return [is_multiple(formula, of)]
        if op is None:
            loop = owner(value)
            if isinstance(loop, scf.ForOp) and value == loop.induction_variable:
                return all_of(self._of(part, of, depth - 1) for part in (loop.lowerBound, loop.step))
            return None
        if isinstance(op, arith.MulIOp):
            return any_of(*(self._of(operand, of, depth - 1) for operand in op.operands))
        if isinstance(op, (arith.SelectOp, arith.IndexCastOp, *_ADDING, *_ON_BITS, *_REARRANGING)):
            return all_of(self._of(operand, of, depth - 1) for operand in list(op.operands)[-2:])
        divisor = _divided_by(op)
        # Only factors of 2 survive wrapping, and a size has not wrapped.
        if divisor is not None and (divisor == _twos(divisor) or self._is_row_length(op.lhs)):
            return self._of(op.lhs, of * divisor, depth - 1)
        return None

    def _assumable(self, value: ir.Value) -> Expr | None:
        may_assume = not shape_of(value) if self.any_size else self._is_row_length(value)
        return self.host.formula(value) if may_assume else None

    def _is_row_length(self, value: ir.Value) -> bool:
        size = producer(value, memref.DimOp)
        return size is not None and constant_value(size.index) == size.source.type.rank - 1
