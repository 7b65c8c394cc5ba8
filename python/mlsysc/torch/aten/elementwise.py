"""Ops on single elements. An entry sees its operands in the type that PyTorch computes in."""

import operator
from collections.abc import Callable
from functools import partial
from math import inf, nan
from typing import Any

import torch

from mlsysc.passes.kit import V, constant_value, convert, element_bytes, maximum, minimum, select
from mlsysc.torch.aten.arrays import Array, Like, mapped
from mlsysc.torch.aten.function import number
from mlsysc.torch.aten.scalars import apply, cast, is_float, like, math, type_of, widened
from mlsysc.torch.aten.table import Declined, Lowering, aten, lowers, prims
from mlsysc.torch.sizes import SYMBOLIC

_MOST_MULTIPLIED_POWER = 32
_FUNCTIONS = "exp exp2 expm1 log log2 log10 log1p sqrt rsqrt tanh erf sin cos"
_TESTS = {"eq": V.equals, "ne": V.differs, "lt": V.__lt__, "le": V.__le__, "gt": V.__gt__, "ge": V.__ge__}


def _common_type(*operands: Any) -> torch.dtype:
    def stand_in(x: Any) -> Any:
        if isinstance(x, Array):
            return torch.empty([1] * min(x.rank, 1), dtype=x.dtype, device="meta")
        return x.node.hint if isinstance(x, SYMBOLIC) else x

    return torch.result_type(stand_in(operands[0]), stand_in(operands[-1]))


def applied(out: Like, body: Callable[..., V], types: list[torch.dtype], *args: Any, **kwargs: Any) -> Array:
    """`body` of the arguments. Each tensor and number is converted to all of `types` in turn."""
    arrays = [each for each in args if isinstance(each, Array)]

    def element(*elements: V) -> V:
        def operand(given: Any) -> Any:
            if given is None or isinstance(given, str):
                return given
            is_array = isinstance(given, Array)
            value, dtype = (
                (elements[arrays.index(given)], given.dtype)
                if is_array
                else (number(given, types[0]), types[0])
            )
            for wanted in types:
                value, dtype = cast(value, dtype, wanted), wanted
            return value

        result = body(*map(operand, args), **{name: operand(each) for name, each in kwargs.items()})
        return cast(result, torch.bool if str(result.type) == "i1" else types[-1], out.dtype)

    return mapped(out, element, *arrays)


def _entering(types: Callable[..., list[torch.dtype]]) -> Callable[..., Callable[[Lowering], Lowering]]:
    """A decorator for entries whose operands take the `types` of the result and the arguments."""

    def decorator(*ops: Any) -> Callable[[Lowering], Lowering]:
        def enter(body: Lowering) -> Lowering:
            lowers(*ops)(lambda out, *args, **kwargs: applied(out, body, types(out, *args), *args, **kwargs))
            return body

        return enter

    return decorator


def _wrapping(out: Like, *_: Any) -> list[torch.dtype]:
    """An integer that the result's type cannot hold wraps around first, as -3 does beside a uint8."""
    return [widened(out.dtype)] if out.dtype.is_floating_point else [out.dtype, widened(out.dtype)]


arithmetic = _entering(lambda out, *_: [widened(out.dtype)])
ordered = _entering(_wrapping)
comparison = _entering(lambda _, *args: [(common := _common_type(*args)), widened(common)])
bitwise = _entering(lambda out, *_: [out.dtype])
logical = _entering(lambda *_: [torch.bool])

for _name in _FUNCTIONS.split():
    arithmetic(getattr(aten, _name).default)(partial(math, _name))
for _name, _op in {"floor": "floor", "ceil": "ceil", "trunc": "trunc", "round": "roundeven"}.items():
    arithmetic(getattr(aten, _name).default)(lambda x, op=_op: math(op, x) if is_float(x) else x)
for _name, _test in _TESTS.items():
    comparison(getattr(aten, _name).Tensor, getattr(aten, _name).Scalar)(_test)
for _name, _combine in {"and": operator.and_, "or": operator.or_, "xor": operator.xor}.items():
    bitwise(getattr(aten, f"bitwise_{_name}").Tensor, getattr(aten, f"bitwise_{_name}").Scalar)(_combine)
    logical(getattr(aten, f"logical_{_name}").default)(_combine)

bitwise(aten.bitwise_not.default)(operator.invert)
logical(aten.logical_not.default)(operator.invert)
comparison(aten.isnan.default)(lambda x: x.differs(x))
comparison(aten.isinf.default)(lambda x: math("absf", x).equals(inf) if is_float(x) else x.differs(x))
arithmetic(aten.mul.Tensor, aten.mul.Scalar)(operator.mul)
arithmetic(prims.fma.default)(lambda x, y, z: x * y + z)
arithmetic(aten.neg.default)(operator.neg)
arithmetic(aten.reciprocal.default)(lambda x: 1 / x)
ordered(aten.maximum.default)(maximum)
ordered(aten.minimum.default)(minimum)
ordered(aten.fmax.default)(lambda x, y: apply("arith.maxnumf", x, y) if is_float(x) else maximum(x, y))
ordered(aten.fmin.default)(lambda x, y: apply("arith.minnumf", x, y) if is_float(x) else minimum(x, y))
arithmetic(aten.copysign.Tensor, aten.copysign.Scalar)(partial(math, "copysign"))
arithmetic(aten.relu.default)(lambda x: maximum(x, 0))
arithmetic(aten.abs.default)(lambda x: math("absf" if is_float(x) else "absi", x))
arithmetic(aten.sign.default)(lambda x: select(x > 0, like(x, 1), select(x < 0, like(x, -1), 0)))
arithmetic(aten.tan.default)(lambda x: math("sin", x) / math("cos", x))
arithmetic(aten.cosh.default)(lambda x: _half_exp(x) + _half_exp(-x))


def _half_exp(x: V) -> V:
    root = math("exp", x * 0.5)
    return root * 0.5 * root


def _bits(x: V) -> int:
    return 8 * element_bytes(x.type)


def _scaled(x: V, alpha: V | None) -> V:
    return x if alpha is None or constant_value(alpha) == 1 else x * alpha


@arithmetic(aten.add.Tensor, aten.add.Scalar)
def _add(x: V, y: V, alpha: V | None = None) -> V:
    return x + _scaled(y, alpha)


@arithmetic(aten.sub.Tensor, aten.sub.Scalar)
def _sub(x: V, y: V, alpha: V | None = None) -> V:
    return x - _scaled(y, alpha)


@ordered(aten.div.Tensor, aten.div.Scalar, aten.div.Tensor_mode, aten.div.Scalar_mode)
def _div(x: V, y: V, rounding_mode: str | None = None) -> V:
    if not is_float(x):
        return apply("arith.floordivsi" if rounding_mode == "floor" else "arith.divsi", x, y)
    if rounding_mode is None:
        return x / y
    # Only the quotient of float64 is exact, and one that is a whole number must not fall short of it.
    exact = convert(x, type_of(torch.float64)) / convert(y, type_of(torch.float64))
    if rounding_mode == "trunc":
        return math("trunc", convert(exact, x.type))
    # As in Python, -1 // inf is -1, and inf // 2 is NaN.
    quotient = select(exact.equals(0) & (x * y < 0), -1, convert(math("floor", exact), x.type))
    return select(math("absf", x).equals(inf) & y.differs(0), nan, quotient)


@ordered(aten.fmod.Tensor, aten.fmod.Scalar)
def _fmod(x: V, y: V) -> V:
    if is_float(x):
        raise Declined("kernels have no remainder of floats")
    return apply("arith.remsi", x, y)


@ordered(aten.remainder.Tensor, aten.remainder.Scalar, aten.remainder.Scalar_Tensor)
def _remainder(x: V, y: V) -> V:
    rest = _fmod(x, y)
    return select(rest.differs(0) & ((rest ^ y) < 0), rest + y, rest)


@ordered(aten.bitwise_left_shift.Tensor, aten.bitwise_left_shift.Tensor_Scalar)
@ordered(aten.__lshift__.Tensor, aten.__lshift__.Scalar)
def _left_shift(x: V, places: V) -> V:
    return select(places.below(_bits(x)), x << places, 0)


@ordered(aten.bitwise_right_shift.Tensor, aten.bitwise_right_shift.Tensor_Scalar)
@ordered(aten.__rshift__.Tensor, aten.__rshift__.Scalar)
def _right_shift(x: V, places: V) -> V:
    return apply("arith.shrsi", x, select(places.below(_bits(x)), places, _bits(x) - 1))


@arithmetic(aten.pow.Tensor_Scalar, aten.pow.Tensor_Tensor, aten.pow.Scalar)
def _pow(x: V, exponent: V) -> V:
    fixed = constant_value(exponent)
    if fixed in (0.5, -0.5):
        return math("sqrt" if fixed > 0 else "rsqrt", x)
    if fixed is not None and abs(fixed) <= _MOST_MULTIPLIED_POWER and fixed == int(fixed):
        return _multiplied(x, int(fixed))
    if not is_float(x):
        raise Declined("kernels raise integers only to small, fixed powers")
    return math("powf", x, exponent)


def _multiplied(x: V, times: int) -> V:
    if times < 0:
        return like(x, 1) / _multiplied(x, -times)
    if times < 2:
        return x if times else like(x, 1)
    half = _multiplied(x, times // 2)
    return half * half * x if times % 2 else half * half


@ordered(aten.clamp.default, aten.clamp.Tensor)
def _clamp(x: V, low: V | None = None, high: V | None = None) -> V:
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


@lowers(aten.where.self)
def _where(out: Like, condition: Array, x: Array, y: Array) -> Array:
    return mapped(out, select, condition.to(torch.bool), x.to(out.dtype), y.to(out.dtype))
