"""Loops that may end early: those that do nothing more once a flag that they carry is false.

    scf.for ... iter_args(%on = %true, %x = ...) {
      %next:2 = scf.if %on { ... } else { scf.yield %on, %x }
      scf.yield %next#0, %next#1
    }

This is what `break` and `scf.while` become, so the passes need to know only one kind of loop.
"""

from mlir import ir
from mlir.dialects import scf

from mlsysc.dialects.pipe.attributes import WAS_WHILE
from mlsysc.passes.analysis.dependence import branches
from mlsysc.passes.kit import Op, constant_value, int_type, is_pure, producer, terminator, users

ENDLESS = 2**31 - 1
"""The upper bound of a loop that only its flag ends."""


def exit_flag(loop: Op) -> int | None:
    """The position of such a flag among the carried values."""
    carried, yielded = list(loop.inner_iter_args), list(terminator(loop.body).operands)
    for position, flag in enumerate(carried):
        guards = [op for op in loop.body.operations if isinstance(op, scf.IfOp) and op.condition == flag]
        if flag.type != int_type(1) or not guards:
            continue
        if WAS_WHILE in loop.attributes and _when_idle(yielded[position], guards) == flag:
            return position
        idle = [op for op in loop.body.operations if op not in guards]
        idle += [op for guard in guards for block in branches(guard)[1:] for op in block.operations]
        needed = [n for n, result in enumerate(loop.results) if n == position or users(result)]
        if all(map(is_pure, idle)) and all(_when_idle(yielded[n], guards) == carried[n] for n in needed):
            return position
    return None


def _when_idle(value: ir.Value, guards: list[Op]) -> ir.Value:
    while (guard := producer(value)) is not None and guard in guards:
        value = terminator(guard.else_block).operands[ir.OpResult(value).result_number]
    return value


def is_endless(loop: Op) -> bool:
    """Whether a loop stands for an `scf.while`."""
    is_open = constant_value(loop.upperBound) == ENDLESS and not users(loop.induction_variable)
    return is_open and constant_value(loop.step) == 1 and exit_flag(loop) is not None
