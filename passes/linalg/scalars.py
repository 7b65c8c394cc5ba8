"""Reads scalar ops and affine expressions."""

import re
from collections.abc import Sequence
from typing import Any

from mlir import ir

from mlsysc.passes.kit import Op, int_type
from mlsysc.passes.linalg.expressions import APPROXIMATE, Expr, apply, choose, compare, make, number, resize
from mlsysc.passes.linalg.sizes import simplified
from mlsysc.passes.linalg.supported import SCALAR_OPS, check_type, unsupported

MAX_AFFINE_DEPTH = 64
SCALE = "f8E8M0FNU"
"""A power of two, stored as the exponent of an f32. Kernels only move it, so conversions use its bits."""
_MOVES = ("arith.bitcast", "arith.select")
_FRACTION_BITS = 23
_HALF = 1 << (_FRACTION_BITS - 1)
_TOWARD_ZERO = 3


def _in_f32(value: Expr) -> Expr:
    f32 = ir.F32Type.get()
    if str(value.type) != SCALE or value.number is not None:
        return resize(value, f32)
    exponent = make("arith.extui", (make("arith.bitcast", (value,), int_type(8)),), int_type())
    # The least exponent needs a subnormal number and the greatest is NaN: both have the top fraction bit.
    is_edge = compare("uge", exponent - 1, number(254, int_type()))
    fraction = choose(is_edge, number(_HALF, int_type()), number(0, int_type()))
    return make("arith.bitcast", (apply("arith.shli", exponent, _FRACTION_BITS) + fraction,), f32)


def _as_scale(op: Op, value: Expr, type: ir.Type) -> Expr:
    """The nearest power of two, or the next below. What is not positive gives NaN."""
    mode = op.attributes["roundingmode"].value if "roundingmode" in op.attributes else 0
    if mode not in (0, _TOWARD_ZERO):
        raise unsupported(op, "with this rounding mode", "it rounds to the nearest value, or toward zero")
    bits = make("arith.bitcast", (apply("arith.minimumf", value, 2.0**127),), int_type())
    exponent = apply("arith.shrui", bits + (0 if mode else _HALF), _FRACTION_BITS)
    exponent = choose(compare("sle", bits, number(_HALF, bits.type)), number(0, bits.type), exponent)
    exponent = choose(compare("ogt", value, number(0, value.type)), exponent, number(255, bits.type))
    return make("arith.bitcast", (resize(exponent, int_type(8)),), type)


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
    if name in ("arith.scaling_extf", "arith.scaling_truncf"):
        value, scale = (_in_f32(operand) for operand in operands)
        if str(operands[1].type) != SCALE:
            raise unsupported(op, f"with scales of {operands[1].type}", f"convert them to {SCALE} first")
        return resize(apply("arith.mulf" if name.endswith("extf") else "arith.divf", value, scale), type)
    if name == "arith.extf" and str(operands[0].type) == SCALE:
        return resize(_in_f32(operands[0]), type)
    if name == "arith.truncf" and str(type) == SCALE:
        return _as_scale(op, resize(operands[0], ir.F32Type.get()), type)
    if SCALE in map(str, (type, *(operand.type for operand in operands))) and name not in _MOVES:
        raise unsupported(op, f"on {SCALE}", "convert it to f32 with arith.extf first")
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
    if left.op == "axis":
        return left // right if isinstance(expr, ir.AffineFloorDivExpr) else left % right
    quotient = apply("arith.floordivsi", left, right)
    return quotient if isinstance(expr, ir.AffineFloorDivExpr) else left - quotient * right


def affine_range(expr: Any, sizes: Sequence[Expr]) -> tuple[Expr, Expr] | None:
    """The least and the greatest value of an index over loops of these sizes, where its form shows them."""
    loops = re.findall(r"d\d+", str(expr))
    if len(set(loops)) < len(loops):
        return None
    if isinstance(expr, ir.AffineConstantExpr):
        return number(expr.value), number(expr.value)
    if isinstance(expr, ir.AffineDimExpr):
        return number(0), sizes[expr.position] - 1
    left, right = affine_range(expr.lhs, sizes), affine_range(expr.rhs, sizes)
    if left is None or right is None:
        return None
    (low, high), by = left, right[0]
    if isinstance(expr, ir.AffineAddExpr):
        return low + right[0], high + right[1]
    if by.number is None:
        return None
    if isinstance(expr, ir.AffineMulExpr):
        return (low * by, high * by) if by.number >= 0 else (high * by, low * by)
    if isinstance(expr, ir.AffineModExpr):
        return (low, apply("arith.minsi", high, by - 1)) if isinstance(expr.lhs, ir.AffineDimExpr) else None
    divide = "arith.ceildivsi" if isinstance(expr, ir.AffineCeilDivExpr) else "arith.floordivsi"
    return apply(divide, low, by), apply(divide, high, by)
