"""Floating-point arithmetic (PTX ISA 9.7.3 and 9.7.4).

Approximate instructions give the correctly rounded result here, which is within their tolerance.
"""

from fractions import Fraction
from functools import reduce

import numpy as np

from ..decoder import Decoder, instruction
from ..grid import Run
from ..values import PRED, TYPES, Array, Type
from .pure import Function, simple
from .rounding import FLOAT32, FLOAT64, MODES, clamp, flush, round_to, sticky_sum

FLOATS = "f16 bf16 f32 f64 f16x2 bf16x2 f32x2"

_NATIVE: dict[str, Function] = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}
# In float64, precisely enough to round once more.
_PRECISE: dict[str, tuple[int, Function]] = {
    "add": (2, sticky_sum),
    "sub": (2, lambda a, b: sticky_sum(a, -b)),
    "mul": (2, np.multiply),
    "div": (2, np.divide),
    "fma": (3, lambda a, b, c: sticky_sum(a * b, c)),
    "rcp": (1, np.reciprocal),
    "sqrt": (1, np.sqrt),
    "rsqrt": (1, lambda a: 1 / np.sqrt(a)),
    "ex2": (1, np.exp2),
    "lg2": (1, np.log2),
    "sin": (1, np.sin),
    "cos": (1, np.cos),
    "tanh": (1, np.tanh),
}
_LOW_29_BITS, _HALFWAY = (1 << 29) - 1, 1 << 28  # What a float64 has beyond a float32.


def _fma32(a: Array, b: Array, c: Array) -> Array:
    product = np.multiply(a, b, dtype=FLOAT64)
    total = product + c
    # Rounding twice goes wrong only from exactly halfway between two float32s.
    if _HALFWAY in (total.view(np.int64) & _LOW_29_BITS).tolist():
        total = sticky_sum(product, c.astype(FLOAT64))
    return total.astype(FLOAT32)


def _fma64(a: Array, b: Array, c: Array) -> Array:
    result: Array = a * b + c
    for lane in np.flatnonzero(np.abs(result) < np.finfo(FLOAT64).max / 2):
        result[lane] = float(Fraction(a[lane]) * Fraction(b[lane]) + Fraction(c[lane])) or result[lane] * 0
    return result


def _rounded(d: Decoder, name: str, type: Type) -> tuple[int, Function]:
    mode = d.option(*MODES, "approx", "full")
    if (name, mode) == ("div", "approx"):
        return 2, _quick_quotient
    mode = mode if mode in MODES else "rn"
    arity, precise = _PRECISE[name]
    if mode == "rn" and name in _NATIVE:
        return arity, _NATIVE[name]
    if mode == "rn" and name == "fma" and type.dtype in (FLOAT32, FLOAT64):
        return arity, _fma32 if type.dtype == FLOAT32 else _fma64
    if type.dtype == FLOAT64 and mode != "rn":
        raise d.unsupported(" (.f64 is simulated only with .rn)")

    def function(*values: Array) -> Array:
        wide = [value.astype(FLOAT64) for value in values]
        if mode == "rm" and name in ("add", "sub", "fma"):
            # Terms that cancel give -0 in this mode alone, so negate them and round the other way.
            return -round_to(precise(-wide[0], *wide[1:-1], -wide[-1]), type.dtype, "rp")
        return round_to(precise(*wide), type.dtype, mode)

    return arity, function


def _quick_quotient(a: Array, b: Array) -> Array:
    """`div.approx` multiplies by a reciprocal, which is zero for the largest divisors."""
    return a / np.where(np.abs(b) > 2.0**126, b * np.inf, b)


def _extreme(d: Decoder, type: Type) -> Function:
    keep_nan, greatest = d.flag("NaN"), d.name == "max"
    pick = ((np.fmin, np.fmax), (np.minimum, np.maximum))[keep_nan][greatest]
    merge = np.bitwise_and if greatest else np.bitwise_or
    bits = TYPES[f"b{8 * type.dtype.itemsize}"].dtype

    def pair(a: Array, b: Array) -> Array:
        result: Array = pick(a, b)
        if not result.all():  # PTX puts -0 below +0, where NumPy takes either.
            return np.where(a == b, merge(a.view(bits), b.view(bits)).view(type.dtype), result)
        return result

    return lambda *values: reduce(pair, values)


@instruction("fma", "rcp", "sqrt", "rsqrt", "ex2", "lg2", "sin", "cos", "tanh")
def arithmetic(d: Decoder) -> Run:
    type, name = d.type(FLOATS), "fma" if d.name == "mad" else d.name
    core: Function
    if name in ("abs", "neg"):
        arity, core = 1, np.abs if name == "abs" else np.negative
    elif name in ("min", "max"):
        arity, core = len(d.operands(3, 4)) - 1, _extreme(d, type)
    else:
        arity, core = _rounded(d, name, type)
    ftz, ceiling = d.flag("ftz"), {"sat": 1.0, "relu": np.inf}.get(d.option("sat", "relu"))

    def modified(*values: Array) -> Array:
        result: Array = flush(core(*map(flush, values))) if ftz else core(*values)
        return clamp(result, ceiling) if ceiling else result

    function = modified if ftz or ceiling else core
    if type.dtype == FLOAT32 and name in ("add", "sub", "fma") and (narrow := d.option("f16", "bf16")):
        # Mixed precision (PTX ISA 9.7.5): all operands but the last are converted first.
        types = [*[TYPES[narrow]] * (arity - 1), type]
        return simple(d, lambda *values: function(*(value.astype(FLOAT32) for value in values)), type, *types)
    return simple(d, function, type, *[type] * arity)


@instruction("copysign")
def copy_sign(d: Decoder) -> Run:
    type = d.type("f32 f64")
    return simple(d, lambda sign, magnitude: np.copysign(magnitude, sign), type, type, type)


def _is_subnormal(a: Array) -> Array:
    return (a != 0) & (np.abs(a) < np.finfo(a.dtype).smallest_normal)


_TESTS: dict[str, Function] = {
    "finite": np.isfinite,
    "infinite": np.isinf,
    "number": lambda a: ~np.isnan(a),
    "notanumber": np.isnan,
    "normal": lambda a: np.isfinite(a) & ~_is_subnormal(a),
    "subnormal": _is_subnormal,
}


@instruction("testp")
def test_property(d: Decoder) -> Run:
    return simple(d, _TESTS[d.choice(*_TESTS)], PRED, d.type("f32 f64"))
