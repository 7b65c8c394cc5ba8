"""Reads scalar ops and affine expressions."""

from collections.abc import Sequence
from typing import Any

from mlir import ir

from mlsysc.passes.kit import Op, constant_value
from mlsysc.passes.linalg.expressions import APPROXIMATE, Expr, apply, make, number
from mlsysc.passes.linalg.sizes import simplified
from mlsysc.passes.linalg.supported import SCALAR_OPS, check_type, unsupported

MAX_AFFINE_DEPTH = 64


def _power(base: Expr, exponent: int) -> Expr:
    if exponent < 0:
        return apply("arith.divf", number(1, base.type), _power(base, -exponent))
    if exponent < 2:
        return base if exponent else number(1, base.type)
    half = _power(base, exponent // 2)
    square = apply("arith.mulf", half, half)
    return apply("arith.mulf", square, base) if exponent % 2 else square


def scalar_result(op: Op, operands: Sequence[Expr], type: ir.Type) -> Expr:
    """The result of an `arith` or `math` op, given its operands."""
    name = op.operation.name
    check_type(op, type)
    if name == "arith.constant":
        value = constant_value(op.results[0])
        if not isinstance(value, int | float):
            raise unsupported(op, "with elements that differ", "pass the tensor as an argument")
        return number(value, type)
    if name == "math.fpowi" and operands[1].number is not None:
        return _power(operands[0], operands[1].number)
    if name not in SCALAR_OPS:
        raise unsupported(op)
    if "roundingmode" in op.attributes and op.attributes["roundingmode"].value != 0:
        raise unsupported(op, "with a rounding mode", "conversions round to the nearest even value")
    if "predicate" in op.attributes:
        return simplified(make(name, operands, type, op.attributes["predicate"].value))
    # Flags only permit things. The back end uses this one, and the others can be dropped.
    flags = str(op.attributes["fastmath"]) if "fastmath" in op.attributes else ""
    return simplified(
        make(name, operands, type, APPROXIMATE if "afn" in flags or "<fast>" in flags else None)
    )


def affine_value(
    op: Op, expr: Any, dims: Sequence[Expr], symbols: Sequence[Expr] = (), depth: int = 0
) -> Expr:
    """The value of an affine expression of `op`."""
    if isinstance(expr, ir.AffineConstantExpr):
        return number(expr.value)
    if isinstance(expr, ir.AffineDimExpr):
        return dims[expr.position]
    if isinstance(expr, ir.AffineSymbolExpr):
        return symbols[expr.position]
    if depth == MAX_AFFINE_DEPTH:
        raise unsupported(op, f"with an affine expression nested more than {MAX_AFFINE_DEPTH} deep")
    left, right = (affine_value(op, side, dims, symbols, depth + 1) for side in (expr.lhs, expr.rhs))
    if isinstance(expr, ir.AffineAddExpr):
        return left + right
    if isinstance(expr, ir.AffineMulExpr):
        return left * right
    if isinstance(expr, ir.AffineCeilDivExpr):
        return apply("arith.ceildivsi", left, right)
    quotient = left // right if left.op == "axis" else apply("arith.floordivsi", left, right)
    return quotient if isinstance(expr, ir.AffineFloorDivExpr) else left - quotient * right
