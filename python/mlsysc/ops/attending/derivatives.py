"""The derivative of elementwise arithmetic, found by walking the ops that were traced for it.

Each op gets a tangent of its own shape, by the chain rule, from the one input onwards.
"""

import math
from collections.abc import Callable
from typing import Any

from mlir import ir

from mlsysc import lang
from mlsysc.lang import Value
from mlsysc.lang.tracing import Mistake, emit
from mlsysc.ops.tiles import times
from mlsysc.passes.kit import Op, element_type, postorder, producer, walk

_REARRANGING = ("tile.broadcast", "tile.reshape", "tile.transpose", "tensor.splat")


def _of_extreme(y: Value, a: Value, b: Value) -> tuple[Value, Value]:
    """At a tie, each gets half, as in PyTorch."""
    first = lang.where(a == b, 0.5, lang.where(y == a, 1.0, 0.0))
    return first, 1 - first


def _sign(x: Value) -> Any:
    return lang.where(x > 0, 1.0, lang.where(x < 0, -1.0, 0.0))


_PARTIALS: dict[str, Callable[..., tuple[Any, ...]]] = {
    "arith.addf": lambda y, a, b: (1, 1),
    "arith.subf": lambda y, a, b: (1, -1),
    "arith.mulf": lambda y, a, b: (b, a),
    "arith.divf": lambda y, a, b: (1 / b, -y / b),
    "arith.remf": lambda y, a, b: (1, (y - a) / b),
    "arith.negf": lambda y, x: (-1,),
    **dict.fromkeys(("arith.extf", "arith.truncf"), lambda y, x: (1,)),
    **dict.fromkeys(("arith.maximumf", "arith.minimumf", "arith.maxnumf", "arith.minnumf"), _of_extreme),
    **dict.fromkeys(
        ("math.floor", "math.ceil", "math.round", "math.roundeven", "math.trunc"), lambda y, x: (0,)
    ),
    "math.fma": lambda y, a, b, c: (b, a, 1),
    "math.absf": lambda y, x: (_sign(x),),
    "math.copysign": lambda y, a, b: (_sign(y) * _sign(a), 0),
    "math.exp": lambda y, x: (y,),
    "math.exp2": lambda y, x: (y * math.log(2),),
    "math.expm1": lambda y, x: (y + 1,),
    "math.log": lambda y, x: (1 / x,),
    "math.log2": lambda y, x: (1 / (x * math.log(2)),),
    "math.log10": lambda y, x: (1 / (x * math.log(10)),),
    "math.log1p": lambda y, x: (1 / (1 + x),),
    "math.sqrt": lambda y, x: (0.5 / y,),
    "math.rsqrt": lambda y, x: (-0.5 * y * y * y,),
    "math.powf": lambda y, a, b: (b * a ** (b - 1), lang.where(y == 0, 0.0, y * lang.log(a))),
    "math.fpowi": lambda y, a, b: (b * a ** (b - 1), 0),
    "math.tanh": lambda y, x: (1 - y * y,),
    "math.erf": lambda y, x: (lang.exp(-x * x) * (2 / math.sqrt(math.pi)),),
    "math.sin": lambda y, x: (lang.cos(x),),
    "math.cos": lambda y, x: (-lang.sin(x),),
}
"""From an op's result and its operands, to its derivative by each operand."""

Tangent = Value | float | None
"""A number stands for a tile of it, and None for zero."""


def derivative(result: Value, by: Value) -> Tangent:
    """How each element of `result` changes with the element of `by` that it was computed from."""
    tangents: dict[ir.Value, Tangent] = {by.ssa: 1.0}

    def inputs(value: ir.Value) -> list[ir.Value]:
        op = None if value == by.ssa else producer(value)
        if op is None or op.operation.block != result.ssa.owner.operation.block:
            return []
        return [operand for inner in (op, *walk(op)) for operand in inner.operands]

    for value in postorder(result.ssa, inputs):
        op = producer(value)
        if value not in tangents and any(tangents.get(each) is not None for each in inputs(value)):
            is_float = isinstance(element_type(value.type), ir.FloatType)
            if is_float or op.operation.name == "arith.bitcast":
                tangents[value] = _through(op, [tangents.get(each) for each in op.operands])
    return tangents.get(result.ssa)


def _through(op: Op, tangents: list[Tangent]) -> Tangent:
    name = op.operation.name
    if name not in (*_PARTIALS, *_REARRANGING, "arith.select"):
        raise Mistake(
            f"score has no gradient, since it passes a score or a learned array through {name}",
            "use arithmetic, lang.where and lang's elementwise functions",
        )
    result, operands = Value(op.result), [Value(each) for each in op.operands]
    if name == "arith.select":
        return lang.where(operands[0], *(0.0 if each is None else each for each in tangents[1:]))  # type: ignore[no-any-return]
    if name in _REARRANGING:
        if not isinstance(tangents[0], Value):
            return tangents[0]
        wide = ir.RankedTensorType.get(list(result.shape), ir.F32Type.get())
        operand = lang.full(operands[0].shape, tangents[0], lang.f32).ssa
        return Value(emit(name, [operand], [wide], {key: op.attributes[key] for key in op.attributes}).result)
    partials = _PARTIALS[name](*(each.to(lang.f32) for each in (result, *operands)))
    terms = [times(a, b) for a, b in zip(partials, tangents, strict=True) if b is not None]
    return sum(terms[1:], start=terms[0])  # type: ignore[no-any-return]
