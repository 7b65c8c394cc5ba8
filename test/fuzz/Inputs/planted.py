"""Faults of the kinds that passes really have, for `mlsysc fuzz` to find."""

import os
import time
from dataclasses import dataclass

from mlir.dialects import arith, math, scf

from mlsysc.dialects import pipe, tile
from mlsysc.passes.kit import V, before, constant, erase, error, maximum, register_pass, replace, walk


def planted(name, op_type):
    """Registers a pass that applies a function to each op of a type."""

    def register(damage):
        @register_pass(name)
        @dataclass(frozen=True)
        class Planted:
            def run(self, module):
                for op in walk(module, op_type):
                    with before(op):
                        damage(op)

    return register


@planted("never-skips-a-loop", scf.ForOp)
def _(loop):
    loop.operands[1] = maximum(loop.upperBound, V(loop.lowerBound) + 1)


@planted("drops-a-ragged-step", scf.ForOp)
def _(loop):
    loop.operands[1] = V(loop.upperBound) - V(loop.step) + 1


@planted("forgets-the-sum", tile.DotOp)
def _(dot):
    dot.operands[2] = constant(0, dot.result.type)


@planted("shifts-in-zeros", arith.ShRSIOp)
def _(shift):
    replace(shift, [arith.shrui(shift.lhs, shift.rhs)])


@planted("is-a-little-off", math.Exp2Op)
def _(exp2):
    exp2.operands[0] = V(exp2.operand) * (1 + 2**-8)


@planted("drops-syncs", pipe.SyncOp)
def _(sync):
    erase(sync)


@planted("refuses-dots", tile.DotOp)
def _(dot):
    raise error(dot, "no dots here")


@planted("aborts", tile.GridOp)
def _(grid):
    os.abort()


@planted("hangs", tile.GridOp)
def _(grid):
    time.sleep(1000)
