"""Conversions that apply a scale."""

from mlsysc.compiler.reference.interpreter import Interpreter, Op, Run, evaluates
from mlsysc.compiler.reference.numbers import element_of, rounded


@evaluates("arith.scaling_extf", "arith.scaling_truncf")
def _scaled(interpreter: Interpreter, op: Op) -> Run:
    type, widens = element_of(op.results[0].type), op.operation.name.endswith("extf")
    return lambda value, scale: rounded(value * scale if widens else value / scale, type)
