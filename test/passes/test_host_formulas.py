"""A formula for the host gives what the op gives in a kernel, at every width."""

import itertools
import operator

import pytest
from mlir import ir

from mlsysc.compiler.diagnostics import session
from mlsysc.passes.analysis.host import Host
from mlsysc.passes.analysis.limits import limits_of
from mlsysc.passes.kit import body, terminator
from mlsysc.runtime.expressions import evaluate


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


SIGNED = {
    "addi": operator.add,
    "muli": operator.mul,
    "andi": operator.and_,
    "ori": operator.or_,
    "xori": operator.xor,
    "shli": operator.lshift,
    "shrsi": operator.rshift,
    "divsi": truncated,
    "remsi": lambda a, b: a - b * truncated(a, b),
    "floordivsi": operator.floordiv,
    "maxsi": max,
}
UNSIGNED = {"shrui": operator.rshift, "divui": operator.floordiv, "remui": operator.mod, "maxui": max}
SOURCE = """func.func @f(%a: i{bits}, %b: i{bits}) -> i64 {{
  %constant = arith.constant {constant} : i{bits}
  %left = arith.addi %a, %a : i{bits}
  %result = arith.{op} %left, {right} : i{bits}
  %wide = arith.extsi %result : i{bits} to i64
  return %wide : i64
}}"""


@pytest.mark.parametrize("bits", [8, 32])
@pytest.mark.parametrize("op", SIGNED | UNSIGNED)
def test_each_op(op, bits):
    half = 1 << bits - 1

    def signed(number):
        return (number + half) % (2 * half) - half

    numbers = [-half, -half // 2 - 1, -7, -1, 0, 1, 3, 45, half // 2 + 5, half - 1]
    rights = [0, 1, 5, bits - 1] if op.startswith("sh") else [n for n in numbers if n]
    for b, right in itertools.product(rights, ["%b", "%constant"]):
        with session():
            module = ir.Module.parse(SOURCE.format(bits=bits, op=op, constant=b, right=right))
            function = module.body.operations[0]
            (result,) = terminator(body(function)).operands
            formula, limits = Host(function).required(result), limits_of(result)
        for a in numbers:
            pair = signed(2 * a), b
            exact = SIGNED[op](*pair) if op in SIGNED else UNSIGNED[op](*(n % (2 * half) for n in pair))
            if exact == half and "div" in op and op in SIGNED:
                continue  # The one quotient that overflows is undefined.
            assert evaluate(formula, lambda leaf, known=(a, b): known[leaf[1]]) == signed(exact), (a, b)
            assert limits.low <= signed(exact) <= limits.high
