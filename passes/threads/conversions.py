"""Converts one element to another type, with one rounding, and with the same result for a constant."""

from collections.abc import Callable

from mlir import ir
from mlir.dialects import arith

from mlsysc.passes.analysis.mma import ptx_type
from mlsysc.passes.kit import V, convert, int_type, maximum, minimum, select
from mlsysc.passes.threads import ptx
from mlsysc.passes.threads.words import bitcast, is_fp8, scalar_type, unpack

E8M0 = "f8E8M0FNU"
"""A type of scales. It can be loaded, stored, selected and bitcast."""


def _f32() -> ir.Type:
    return ir.F32Type.get()


def _width(type: ir.Type) -> int:
    return int(getattr(type, "width", 32))


def conversion_of(name: str, source: ir.Type, result: ir.Type) -> Callable[[V], V] | None:
    """What an op does to an element, if it is a conversion that LLVM does not get right by itself."""
    signed = not name.endswith(("ui", "uitofp"))
    if name in ("arith.index_cast", "arith.index_castui"):
        return lambda x: _resize(x, scalar_type(result), signed)
    if name in ("arith.extf", "arith.truncf"):
        return lambda x: narrow(widen(x, source), result)
    if name in ("arith.fptosi", "arith.fptoui") and _width(result) > 1:
        return lambda x: _to_integer(widen(x, source), result, signed)
    if name in ("arith.sitofp", "arith.uitofp") and isinstance(result, ir.BF16Type) and _width(source) >= 32:
        return lambda x: narrow(_to_odd(x, f"{'s' if signed else 'u'}{_width(source)}"), result)
    return None


def _resize(value: V, type: ir.Type, signed: bool) -> V:
    grows = _width(value.type) < _width(type)
    return V((arith.extsi if signed else arith.extui)(type, value)) if grows else convert(value, type)


def _to_integer(value: V, type: ir.Type, signed: bool) -> V:
    """Rounds towards zero and saturates, and NaN gives 0. For LLVM, a value out of range has no result."""
    value = value if _width(value.type) == 64 else convert(value, _f32())
    bits, held = _width(type), max(_width(type), 32)
    letter = "s" if signed or bits < held else "u"
    result = ptx.compute(f"cvt.rzi.{letter}{held}.{value.type}", int_type(held), value)
    if 64 in (bits, _width(value.type)):  # These forms give the least integer for NaN (PTX ISA, cvt).
        result = select(value.differs(value), 0, result)
    if bits < held:
        least = -(1 << bits - 1) if signed else 0
        result = minimum(maximum(result, least), least + (1 << bits) - 1)
    return convert(result, type)


def _to_odd(value: V, kind: str) -> V:
    """An f32 whose last bit is set if it is inexact. Rounding that again is as good as rounding once."""
    cut = ptx.compute(f"cvt.rz.f32.{kind}", _f32(), value)
    back = convert(cut, value.type) if kind == "f64" else ptx.compute(f"cvt.rzi.{kind}.f32", value.type, cut)
    return bitcast(bitcast(cut, int_type()) | convert(back.differs(value), int_type()), _f32())


def widen(value: V, element: ir.Type) -> V:
    """An element as a type that LLVM computes with: an fp8 becomes an f16."""
    if not is_fp8(element):
        return value
    pair = ptx.compute(f"cvt.rn.f16x2.{ptx_type(element)}x2", int_type(), convert(value, int_type(16)))
    return unpack([pair], ir.F16Type.get(), 2)[0]


def narrow(value: V, element: ir.Type) -> V:
    """A value as a thread holds an `element`."""
    if isinstance(value.type, ir.F64Type) and (is_fp8(element) or isinstance(element, ir.BF16Type)):
        value = _to_odd(value, "f64")
    if not is_fp8(element):
        return convert(value, scalar_type(element))
    wide = convert(value, _f32())
    return convert(ptx.narrow_to_fp8(ptx_type(element), wide, wide), int_type(8))
