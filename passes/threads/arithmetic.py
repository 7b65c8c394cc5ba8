"""Arithmetic on one element. Most ops pass through to LLVM; here are those that it cannot lower well.

The functions of floats are computed in f32 from the special-function unit's approximations. They are good
to about 1e-6: relative to the result, or to 1 near the other zeros of sin and cos than 0.
"""

import math
import re
from collections.abc import Callable, Sequence

from mlir import ir
from mlir.dialects import arith

from mlsysc.dialects import pipe, tile
from mlsysc.passes.kit import (
    Op,
    V,
    constant,
    constant_value,
    convert,
    element_type,
    enclosing,
    error,
    int_type,
    producer,
    select,
    target_of,
    users,
    walk,
)
from mlsysc.passes.kit.custom import Custom
from mlsysc.passes.threads import ptx
from mlsysc.passes.threads.conversions import E8M0, conversion_of, narrow, widen
from mlsysc.passes.threads.integers import ON_INTEGERS
from mlsysc.passes.threads.words import bitcast, intrinsic, is_fp8, scalar_type

Lowering = Callable[[Sequence[V]], Sequence[V]]
_CONTRACTED = ("arith.addf", "arith.subf", "arith.mulf")
_UNSUPPORTED = ("arith.remf", "arith.scaling_extf", "arith.scaling_truncf")
_INTRINSICS = {name: name for name in ("floor", "ceil", "trunc", "roundeven", "round", "fma", "copysign")}
_INTRINSICS["absf"] = "fabs"
# Abramowitz and Stegun, Handbook of Mathematical Functions, 7.1.26: erf to within 1.5e-7.
_ERF_SCALE, _ERF_TERMS = 0.3275911, (0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429)
_TO_NEAREST_EVEN = 0
_E8M0_BIAS, _E8M0_NAN = 127, 255
_SMALL = 0.125
"""Below this, a short Taylor series replaces a formula that would cancel."""


def _f32() -> ir.Type:
    return ir.F32Type.get()


def _unit(instruction: str) -> Callable[..., V]:
    return lambda *operands: ptx.compute(f"{instruction}.f32", _f32(), *operands)


def _polynomial(x: V, terms: Sequence[float]) -> V:
    """terms[0] + terms[1] * x + ..."""
    total = constant(terms[-1], _f32())
    for term in reversed(terms[:-1]):
        total = intrinsic("fma", total, x, constant(term, _f32()))
    return total


_exp2, _log2, _reciprocal, _divide = map(
    _unit, ("ex2.approx.ftz", "lg2.approx", "rcp.approx.ftz", "div.full")
)


def _exp(x: V) -> V:
    return _exp2(x * math.log2(math.e))


def _log1p_series(x: V) -> V:
    return x * _polynomial(-x, [1 / n for n in range(1, 9)])


def _logarithm(base: float) -> Callable[[V], V]:
    """The unit's error is absolute, so it would swamp a result near zero."""
    return lambda x: _near_zero(
        x - 1, _log1p_series(x - 1) * (1 / math.log(base)), _log2(x) * math.log(2, base)
    )


def _erf(x: V) -> V:
    series = x * _polynomial(x * x, [2 / math.sqrt(math.pi) * term for term in (1, -1 / 3, 1 / 10, -1 / 42)])
    return select(intrinsic("fabs", x) < 2 * _SMALL, series, _coarse_erf(x))


def _coarse_erf(x: V) -> V:
    """Good to 1.5e-7 of 1, which is all that matters where a constant is added, as in GELU."""
    t = _reciprocal(_polynomial(intrinsic("fabs", x), (1.0, _ERF_SCALE)))
    size = intrinsic(
        "fma", _polynomial(t, _ERF_TERMS) * -t, _exp2(x * -math.log2(math.e) * x), constant(1, _f32())
    )
    return _unit("copysign")(x, size)  # LLVM's own takes three instructions where x was 16 bits wide.


def _near_zero(x: V, series: V, elsewhere: V) -> V:
    return select(intrinsic("fabs", x) < _SMALL, series, elsewhere)


def _tanh(x: V) -> V:
    series = x * _polynomial(x * x, (1, -1 / 3, 2 / 15, -17 / 315))
    return _near_zero(x, series, _polynomial(_reciprocal(_exp2(x * (2 * math.log2(math.e))) + 1), (1, -2)))


def _sine(x: V) -> V:
    return _near_zero(x, x * _polynomial(x * x, (1, -1 / 6, 1 / 120)), _periodic("sin.approx")(x))


def _periodic(instruction: str) -> Callable[[V], V]:
    """The unit is accurate only near zero, so take whole turns off first, with 2 pi in two parts."""
    high = 6.2831854820251465

    def compute(x: V) -> V:
        turns = -intrinsic("roundeven", x * (0.5 / math.pi))
        for part in (high, 2 * math.pi - high):
            x = intrinsic("fma", turns, constant(part, _f32()), x)
        return _unit(instruction)(x)

    return compute


def _power(x: V, y: V) -> V:
    base = intrinsic("fabs", x)
    size = select(y.equals(0) | base.equals(1), 1, _exp2(_log2(base) * y))
    is_whole, is_odd = y.equals(intrinsic("floor", y)), (y * 0.5).differs(intrinsic("floor", y * 0.5))
    signed = select(is_whole & is_odd, intrinsic("copysign", size, x), size)
    return select(is_whole | (x >= 0) | base.equals(math.inf), signed, math.nan)


_FUNCTIONS: dict[str, Callable[..., V]] = {
    "arith.divf": _divide,
    "math.exp": _exp,
    "math.exp2": _exp2,
    "math.expm1": lambda x: _near_zero(
        x, x * _polynomial(x, [1 / math.factorial(n) for n in range(1, 7)]), _exp(x) - 1
    ),
    "math.log": _logarithm(math.e),
    "math.log2": _logarithm(2),
    "math.log10": _logarithm(10),
    "math.log1p": lambda x: _near_zero(x, _log1p_series(x), _log2(x + 1) * math.log(2)),
    "math.sqrt": _unit("sqrt.approx"),
    "math.rsqrt": _unit("rsqrt.approx"),
    "math.tanh": _tanh,
    "math.erf": _erf,
    "math.sin": _sine,
    "math.cos": _periodic("cos.approx"),
    "math.powf": _power,
    "math.fpowi": _power,
}
_EXACT: dict[str, Callable[..., V]] = {
    "math.isnan": lambda x: x.differs(x),
    "math.isinf": lambda x: intrinsic("fabs", x).equals(math.inf),
    "math.isfinite": lambda x: intrinsic("fabs", x) < math.inf,
}
_OF_F64: dict[str, Callable[..., V]] = {
    **_EXACT,
    "arith.divf": lambda x, y: x / y,
    "math.sqrt": lambda x: intrinsic("sqrt", x),
    "math.rsqrt": lambda x: constant(1, x.type) / intrinsic("sqrt", x),
}
_FUNCTIONS |= _EXACT
_FAST: dict[str, Callable[..., V]] = {
    "math.tanh": _unit("tanh.approx"),
    "arith.divf": lambda x, y: x * _reciprocal(y),
}
"""For ops with `fastmath<afn>`: one instruction, and about 11 bits for tanh."""


def is_supported(op: Op) -> bool:
    """Whether `lowering_of` can lower this op."""
    name = op.operation.name
    if name.startswith("math."):
        return name in _FUNCTIONS or name in ON_INTEGERS or name.removeprefix("math.") in _INTRINSICS
    return name.startswith(("arith.", "tile.custom")) and name not in _UNSUPPORTED


def check_precision(op: Op) -> None:
    """Refuse an op that would be computed less exactly than it asks for."""
    name = op.operation.name
    if name in _FUNCTIONS and name not in _OF_F64 and str(element_type(op.operands[0].type)) == "f64":
        raise error(op, f"{name} of f64 is not supported", "compute it in f32")
    is_stored_only = any(str(element_type(value.type)) == E8M0 for value in (*op.operands, *op.results))
    if is_stored_only and name not in ("arith.select", "arith.bitcast"):
        raise error(
            op, f"{name} of {E8M0} is not supported", "bitcast it to i8, which is its exponent plus 127"
        )
    if name == "arith.truncf" and op.roundingmode is not None and op.roundingmode.value != _TO_NEAREST_EVEN:
        raise error(op, "arith.truncf rounds only to the nearest value", "leave the rounding mode out")


def scalar_constant(number: float, element: ir.Type) -> V:
    """A constant as a thread holds it."""
    if str(element) == E8M0:
        bits = _E8M0_NAN if math.isnan(number) else math.frexp(number)[1] + _E8M0_BIAS - 1 if number else 0
        return convert(constant(bits, int_type()), int_type(8))
    if is_fp8(element):
        return narrow(constant(number, _f32()), element)
    return constant(number, scalar_type(element))


def lowering_of(op: Op) -> Lowering:
    """A function from one element of each operand of `op` to one element of each result."""
    name, source, result = (
        op.operation.name,
        element_type(op.operands[-1].type),
        element_type(op.results[0].type),
    )
    if not is_supported(op):
        raise error(op, f"{name} is not supported inside a kernel")
    check_precision(op)
    if name == "tile.custom":
        custom, target = Custom(op), target_of(op)
        return lambda x: custom.checked("lower", custom.call("lower", target, *x), [scalar_type(result)])
    if conversion := conversion_of(name, source, result):
        return lambda x: [conversion(x[0])]
    if name == "arith.bitcast":
        return lambda x: [bitcast(x[0], scalar_type(result))]
    if name in ON_INTEGERS:
        return lambda x: [ON_INTEGERS[name](*x)]
    if name in _OF_F64 and str(source) == "f64":
        return lambda x: [_OF_F64[name](*x)]
    if name in _FUNCTIONS:
        function = _FUNCTIONS[name]
        if name in _FAST and re.search(r"afn|fast>", str(op.attributes["fastmath"])):
            function = _FAST[name]
        if name == "math.erf" and all(map(_adds_one, users(op.result))):
            function = _coarse_erf
        if function is _divide and constant_value(op.lhs) == 1:
            function = lambda _, y: _unit("rcp.approx")(y)  # noqa: E731
        if name == "arith.divf" and _is_one_plus_power(producer(op.rhs)):
            function = _FAST[name]
        types = [element_type(operand.type) for operand in op.operands]
        return lambda x: [
            narrow(function(*(convert(widen(v, t), _f32()) for v, t in zip(x, types, strict=True))), result)
        ]
    if name == "arith.select" and result == _f32() and producer(op.condition, arith.AndIOp, arith.OrIOp):
        # LLVM would make a select of each side, where a comparison takes the other side for free.
        return lambda x: [ptx.compute("selp.f32", result, x[1], x[2], x[0])]
    if name != "arith.select" and (is_fp8(source) or is_fp8(result)):
        wide = _passed_through(op, [_f32() if is_fp8(result) else scalar_type(result)])
        return lambda x: [
            narrow(wide([convert(widen(v, source), _f32()) if is_fp8(source) else v for v in x])[0], result)
        ]
    return _passed_through(op, [scalar_type(value.type) for value in op.results])


def _is_one_plus_power(op: Op) -> bool:
    """As in a sigmoid. Such a divisor is never tiny, and where it is huge the quotient rounds to nothing."""
    makers = filter(None, map(producer, op.operands)) if _adds_one(op) else ()
    return any(maker.operation.name in ("math.exp", "math.exp2") for maker in makers)


def _adds_one(op: Op) -> bool:
    return isinstance(op, arith.AddFOp) and 1 in map(constant_value, op.operands)


def _may_fuse(op: Op) -> bool:
    """Whether a product may go unrounded into a sum. Then nothing else may see it rounded.

    A kernel may subtract the largest of the rounded products from the exact ones, which for large values
    overflows. It may compute those products twice, so no difference is fused beside a maximum.
    """
    if isinstance(op, arith.MulFOp):
        return len(set(users(op.result))) == 1
    if not isinstance(op, arith.SubFOp) or not producer(op.lhs, arith.MulFOp) or constant_value(op.rhs):
        return True
    role = enclosing(op, pipe.RoleOp)
    folds = [] if role is None else walk(role, tile.ReduceOp)
    return not any(walk(fold, arith.MaximumFOp, arith.MaxNumFOp) for fold in folds)


def _passed_through(op: Op, types: list[ir.Type]) -> Lowering:
    name, attributes = op.operation.name, {key: op.attributes[key] for key in op.attributes}
    if name.startswith("math."):
        return lambda x: [intrinsic(_INTRINSICS[name.removeprefix("math.")], *x)]
    if name in _CONTRACTED and types == [_f32()] and _may_fuse(op):
        attributes["fastmath"] = ir.Attribute.parse("#arith.fastmath<contract>")
    return lambda x: [V(value) for value in ir.Operation.create(name, types, list(x), attributes).results]
