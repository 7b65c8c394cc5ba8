"""`arith` and `math` ops. They work alike on scalars and on arrays."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from mlir import ir

from mlsysc.compiler.reference.interpreter import Interpreter, Op, Run, evaluates, failure
from mlsysc.compiler.reference.numbers import (
    FLOATS,
    INTEGERS,
    element_of,
    held_as,
    rounded,
    signed,
    unsigned,
    wrapped,
)
from mlsysc.dialects.constants import elements_of

ERF_STEP = 2.0**-8
_ERF_POINTS = np.arange(0, 6 + ERF_STEP, ERF_STEP)
_ERF = np.array(list(map(math.erf, _ERF_POINTS)))


def _erf(x: Any) -> Any:
    """NumPy has no erf. Three terms of its series around a tabulated point are good to 1e-11."""
    size = np.minimum(np.abs(x), _ERF_POINTS[-1])
    nearest = np.rint(np.nan_to_num(size) / ERF_STEP).astype(np.intp)
    point, step = _ERF_POINTS[nearest], size - _ERF_POINTS[nearest]
    series = step * (1 - step * (point - step * (2 * point * point - 1) / 3))
    return np.copysign(_ERF[nearest] + 2 / math.sqrt(math.pi) * np.exp(-point * point) * series, x)


def _quotient(a: Any, b: Any) -> Any:
    return (a - np.fmod(a, b)) // b


def _rounded_up(a: Any, b: Any) -> Any:
    return a // b + (a % b != 0)


def _leading_zeros(x: Any) -> Any:
    for shift in (1, 2, 4, 8, 16, 32):
        x = x | x >> shift
    return np.bitwise_count(~x)


EXACT_ON_FLOATS: dict[str, Run] = {
    "arith.negf": np.negative,
    "arith.maximumf": np.maximum,
    "arith.minimumf": np.minimum,
    "arith.maxnumf": np.fmax,
    "arith.minnumf": np.fmin,
    "arith.extf": lambda x: x,
    "math.absf": np.abs,
    "math.copysign": np.copysign,
    "math.floor": np.floor,
    "math.ceil": np.ceil,
    "math.trunc": np.trunc,
    "math.roundeven": np.rint,
    "math.round": lambda x: np.trunc(x + np.copysign(np.nextafter(0.5, 0), x)),
    "math.isfinite": np.isfinite,
    "math.isnan": np.isnan,
    "math.isinf": np.isinf,
}
ON_FLOATS: dict[str, Run] = {
    "arith.addf": np.add,
    "arith.subf": np.subtract,
    "arith.mulf": np.multiply,
    "arith.divf": np.divide,
    "arith.remf": np.fmod,
    "math.powf": np.power,
    "math.fpowi": np.power,
    "math.fma": lambda a, b, c: a * b + c,
    "math.rsqrt": lambda x: 1 / np.sqrt(x),
    "math.erf": _erf,
    **{
        f"math.{name}": getattr(np, name)
        for name in (
            "exp",
            "exp2",
            "expm1",
            "log",
            "log2",
            "log10",
            "log1p",
            "sqrt",
            "tanh",
            "sin",
            "cos",
            "tan",
        )
    },
}
ON_BITS: dict[str, Run] = {
    "arith.andi": np.bitwise_and,
    "arith.ori": np.bitwise_or,
    "arith.xori": np.bitwise_xor,
}
ON_SIGNED: dict[str, Run] = {
    "arith.addi": np.add,
    "arith.subi": np.subtract,
    "arith.muli": np.multiply,
    "arith.divsi": _quotient,
    "arith.remsi": np.fmod,
    "arith.floordivsi": np.floor_divide,
    "arith.ceildivsi": _rounded_up,
    "arith.maxsi": np.maximum,
    "arith.minsi": np.minimum,
    "arith.shli": np.left_shift,
    "arith.shrsi": np.right_shift,
    "math.absi": np.abs,
    **dict.fromkeys(("arith.extsi", "arith.trunci", "arith.index_cast"), lambda x: x),
}
ON_UNSIGNED: dict[str, Run] = {
    "arith.divui": np.floor_divide,
    "arith.remui": np.remainder,
    "arith.ceildivui": _rounded_up,
    "arith.maxui": np.maximum,
    "arith.minui": np.minimum,
    "arith.shrui": np.right_shift,
    "math.ctpop": np.bitwise_count,
    "math.ctlz": _leading_zeros,
    "math.cttz": lambda x: np.bitwise_count(~x & x - 1),
    **dict.fromkeys(("arith.extui", "arith.index_castui"), lambda x: x),
}
_ORDERS = (operator.lt, operator.le, operator.gt, operator.ge)
_FLOAT_TESTS = (operator.eq, operator.gt, operator.ge, operator.lt, operator.le, operator.ne)


@evaluates("arith.*", "math.*")
def _arithmetic(interpreter: Interpreter, op: Op) -> Run:
    name = op.operation.name
    exact = EXACT_ON_FLOATS | ON_BITS | {"arith.select": np.where}
    if name in exact:
        return exact[name]
    if name not in ON_FLOATS | ON_SIGNED | ON_UNSIGNED:
        raise failure(op, f"cannot evaluate '{name}'")
    type = element_of(op.results[0].type)
    if name in ON_FLOATS:
        interpreter.precision.roundings[type] += 1
        interpreter.precision.exponentials |= name in ("math.exp", "math.exp2")
        return ON_FLOATS[name]
    compute, view = (ON_SIGNED[name], signed) if name in ON_SIGNED else (ON_UNSIGNED[name], unsigned)
    if not _is_in_grid(op):
        return lambda *operands: wrapped(compute(*map(view, operands)), type)
    *sources, narrow = (element_of(value.type).replace("index", "i32") for value in (*op.operands, op.result))
    return lambda *operands: wrapped(
        wrapped(compute(*map(view, map(wrapped, operands, sources))), narrow), type
    )


def _is_in_grid(op: Op) -> bool:
    """There, an index has 32 bits."""
    around = op.operation.parent
    return around is not None and (around.name == "tile.grid" or _is_in_grid(around))


@evaluates("arith.cmpi")
def _compare_integers(interpreter: Interpreter, op: Op) -> Run:
    predicate = op.attributes["predicate"].value  # eq, ne, four signed orders, four unsigned ones
    test = (operator.eq, operator.ne, *_ORDERS, *_ORDERS)[predicate]
    view = signed if predicate < 6 else unsigned
    return lambda a, b: test(view(a), view(b))


@evaluates("arith.cmpf")
def _compare_floats(interpreter: Interpreter, op: Op) -> Run:
    predicate = op.attributes["predicate"].value  # false, six ordered tests, ord, six unordered, uno, true
    never, always = (lambda a, b: False), (lambda a, b: True)
    test: Run = (never, *_FLOAT_TESTS, always, *_FLOAT_TESTS, never, always)[predicate]
    return lambda a, b: np.where(np.isnan(a) | np.isnan(b), predicate >= 8, test(a, b))


@evaluates("arith.truncf", "arith.sitofp", "arith.uitofp")
def _to_float(interpreter: Interpreter, op: Op) -> Run:
    type = element_of(op.results[0].type)
    view = unsigned if op.operation.name == "arith.uitofp" else signed
    interpreter.precision.roundings[type] += element_of(op.operands[0].type) not in ("i1", "i8")
    return lambda x: rounded(view(x).astype(np.float64, copy=False), type)


@evaluates("arith.fptosi", "arith.fptoui")
def _to_integer(interpreter: Interpreter, op: Op) -> Run:
    source, type = element_of(op.operands[0].type), element_of(op.results[0].type)
    held = np.dtype(np.int8 if type == "i1" else INTEGERS[type])
    limits = np.iinfo(held if op.operation.name == "arith.fptosi" else f"u{held.itemsize}")

    def saturated(x: Any) -> Any:
        whole = np.trunc(np.where(np.isnan(x), 0, rounded(x, source)))
        inside = np.maximum(whole, limits.min).astype(limits.dtype)
        return wrapped(np.where(whole >= limits.max, limits.max, inside), type)

    return saturated


@evaluates("arith.bitcast")
def _bitcast(interpreter: Interpreter, op: Op) -> Run:
    source, type = element_of(op.operands[0].type), element_of(op.results[0].type)
    stored = FLOATS | INTEGERS
    return lambda x: np.asarray(x).astype(stored[source]).view(stored[type]).astype(held_as(type))


@evaluates("arith.constant")
def _constant(interpreter: Interpreter, op: Op) -> Run:
    attribute, type = op.attributes["value"], op.results[0].type
    held = held_as(element_of(type))
    if not isinstance(type, ir.ShapedType):
        value = held(attribute.value)
    elif isinstance(attribute, ir.DenseElementsAttr) and attribute.is_splat:
        value = np.broadcast_to(held(attribute.get_splat_value().value), type.shape)  # type: ignore[attr-defined]
    elif (elements := elements_of(attribute)) is not None:
        value = elements.astype(held)
    else:
        raise failure(op, "cannot evaluate a constant without all its elements")
    return lambda: value


def affine(expr: Any, dims: Sequence[Any], symbols: Sequence[Any] = ()) -> Any:
    """The value of an affine expression."""
    if isinstance(expr, ir.AffineConstantExpr):
        return np.int64(expr.value)
    if isinstance(expr, ir.AffineDimExpr | ir.AffineSymbolExpr):
        return (dims if isinstance(expr, ir.AffineDimExpr) else symbols)[expr.position]
    operations: dict[type, Run] = {
        ir.AffineAddExpr: np.add,
        ir.AffineMulExpr: np.multiply,
        ir.AffineModExpr: np.remainder,
        ir.AffineFloorDivExpr: np.floor_divide,
        ir.AffineCeilDivExpr: _rounded_up,
    }
    return operations[type(expr)](affine(expr.lhs, dims, symbols), affine(expr.rhs, dims, symbols))


@evaluates("affine.apply")
def _apply(interpreter: Interpreter, op: Op) -> Run:
    indexing = op.attributes["map"].value
    expr, dims = indexing.results[0], indexing.n_dims
    return lambda *operands: affine(expr, operands[:dims], operands[dims:])
