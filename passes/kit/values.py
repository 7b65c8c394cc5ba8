"""IR values with operators, so that arithmetic reads as arithmetic.

A Python number takes the type of the value beside it, and identities such as `x + 0` fold at once.
On integers, `//`, `%` and `>>` are for values that are not negative; comparisons are signed.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from mlir import ir
from mlir.dialects import arith

from mlsysc.passes.kit.find import producer


def index_type() -> ir.Type:
    """The type `index`."""
    return ir.IndexType.get()


def int_type(bits: int = 32) -> ir.Type:
    """A signless integer type."""
    return ir.IntegerType.get_signless(bits)


def element_type(type: ir.Type) -> ir.Type:
    """The elements of a shaped type, or a scalar type itself."""
    return type.element_type if isinstance(type, ir.ShapedType) else type


def shape_of(value: ir.Value) -> list[int]:
    """The extents of a tile, a vector or a memref; none for a scalar."""
    return list(value.type.shape) if isinstance(value.type, ir.ShapedType) else []


def element_bytes(type: ir.Type) -> int:
    """The bytes that one element of `type` takes in memory."""
    element = element_type(type)
    return (element.width + 7) // 8 if isinstance(element, ir.IntegerType | ir.FloatType) else 4


def constant(number: float, type: ir.Type | None = None) -> V:
    """A scalar constant, or a tile that is filled with one. The default type is `index`."""
    type = index_type() if type is None else type
    element = element_type(type)
    attribute: ir.Attribute
    if isinstance(element, ir.FloatType):
        attribute = ir.FloatAttr.get(element, float(number))
    else:
        attribute = ir.IntegerAttr.get(element, int(number))
    if isinstance(type, ir.ShapedType):
        attribute = ir.DenseElementsAttr.get_splat(type, attribute)
    return V(arith.ConstantOp(type, attribute).result)  # type: ignore[call-arg]


def constant_value(value: ir.Value | float) -> Any:
    """The number that `value` is, or that fills it; None if it is not a constant."""
    if not isinstance(value, ir.Value):
        return value
    op = producer(value, arith.ConstantOp)
    if op is None:
        return None
    attribute = op.attributes["value"]
    if isinstance(attribute, ir.DenseElementsAttr):
        return getattr(attribute.get_splat_value(), "value", None) if attribute.is_splat else None
    return getattr(attribute, "value", None)


def as_value(item: ir.Value | float, type: ir.Type | None = None) -> V:
    """`item` as a value with operators. A number becomes a constant of `type`."""
    return V(item) if isinstance(item, ir.Value) else constant(item, type)


def _pair(left: ir.Value | float, right: ir.Value | float) -> tuple[V, V]:
    type = next(item.type for item in (left, right) if isinstance(item, ir.Value))
    return as_value(left, type), as_value(right, type)


def _is_float(value: ir.Value) -> bool:
    return isinstance(element_type(value.type), ir.FloatType)


def _folded(fold: Callable[[int, int], int], left: Any, right: Any, type: ir.Type) -> V | None:
    """The constant result, for small constants on which every width and signedness agree."""
    a, b = constant_value(left), constant_value(right)
    if not isinstance(a, int) or not isinstance(b, int) or isinstance(type, ir.ShapedType):
        return None
    if (b == 0 and fold in _DIVISIONS) or min(a, b) < 0 or (fold is operator.lshift and b >= _FOLDED_BITS):
        return None
    result, bits = fold(a, b), min(getattr(type, "width", _FOLDED_BITS + 1) - 1, _FOLDED_BITS)
    if isinstance(result, bool):
        return constant(result, int_type(1))
    return constant(result, type) if 0 <= result < 1 << bits else None


def _operator(
    fold: Callable[[Any, Any], Any], on_integers: type, on_floats: Any = None, identity: int | None = None
) -> Callable[[Any, Any], V]:
    commutes = fold in (operator.add, operator.mul, operator.or_, operator.xor)

    def apply(left: Any, right: Any) -> V:
        value = left if isinstance(left, ir.Value) else right
        if _is_float(value):
            return V(on_floats(*_pair(left, right)).result)
        if identity is not None and constant_value(right) == identity:
            return as_value(left, value.type)
        if identity is not None and commutes and constant_value(left) == identity:
            return as_value(right, value.type)
        return _folded(fold, left, right, value.type) or V(on_integers(*_pair(left, right)).result)

    return apply


def _ceil_div(size: int, step: int) -> int:
    return -(-size // step)


_FOLDED_BITS = 31
_DIVISIONS = (operator.floordiv, operator.mod, _ceil_div)


def _reflected(apply: Callable[[Any, Any], V]) -> Callable[[Any, Any], V]:
    return lambda right, left: apply(left, right)


def _comparison(
    fold: Callable[[int, int], bool], on_integers: str, on_floats: str
) -> Callable[[Any, Any], V]:
    def apply(left: Any, right: Any) -> V:
        if (known := _folded(fold, left, right, left.type)) is not None:
            return known
        left, right = _pair(left, right)
        if _is_float(left):
            return V(arith.cmpf(arith.CmpFPredicate[on_floats], left, right))
        return V(arith.cmpi(arith.CmpIPredicate[on_integers], left, right))

    return apply


class V(ir.Value):
    """A value with operators. `==` still asks whether two are the same value: compare with `equals`."""

    __add__ = _operator(operator.add, arith.AddIOp, arith.AddFOp, identity=0)
    __sub__ = _operator(operator.sub, arith.SubIOp, arith.SubFOp, identity=0)
    __mul__ = _operator(operator.mul, arith.MulIOp, arith.MulFOp, identity=1)
    __truediv__ = _operator(operator.floordiv, arith.DivSIOp, arith.DivFOp, identity=1)
    __floordiv__ = _operator(operator.floordiv, arith.DivUIOp, identity=1)
    __mod__ = _operator(operator.mod, arith.RemUIOp)
    __and__ = _operator(operator.and_, arith.AndIOp)
    __or__ = _operator(operator.or_, arith.OrIOp, identity=0)
    __xor__ = _operator(operator.xor, arith.XOrIOp, identity=0)
    __lshift__ = _operator(operator.lshift, arith.ShLIOp, identity=0)
    __rshift__ = _operator(operator.rshift, arith.ShRUIOp, identity=0)
    __radd__ = _reflected(__add__)
    __rsub__ = _reflected(__sub__)
    __rmul__ = _reflected(__mul__)
    __rtruediv__ = _reflected(__truediv__)
    __rfloordiv__ = _reflected(__floordiv__)
    __rmod__ = _reflected(__mod__)
    __rand__ = _reflected(__and__)
    __ror__ = _reflected(__or__)
    __rxor__ = _reflected(__xor__)
    __rlshift__ = _reflected(__lshift__)
    __lt__ = _comparison(operator.lt, "slt", "OLT")
    __le__ = _comparison(operator.le, "sle", "OLE")
    __gt__ = _comparison(operator.gt, "sgt", "OGT")
    __ge__ = _comparison(operator.ge, "sge", "OGE")
    equals = _comparison(operator.eq, "eq", "OEQ")
    differs = _comparison(operator.ne, "ne", "UNE")
    below = _comparison(operator.lt, "ult", "OLT")
    """Whether `0 <= self < limit`."""

    def __neg__(self) -> V:
        return V(arith.negf(self)) if _is_float(self) else constant(0, self.type) - self

    def __invert__(self) -> V:
        return self ^ -1


def minimum(left: ir.Value | float, right: ir.Value | float) -> V:
    """The smaller of two."""
    return _operator(min, arith.MinSIOp, arith.MinimumFOp)(left, right)


def maximum(left: ir.Value | float, right: ir.Value | float) -> V:
    """The larger of two."""
    return _operator(max, arith.MaxSIOp, arith.MaximumFOp)(left, right)


def select(condition: ir.Value, when_true: ir.Value | float, when_false: ir.Value | float) -> V:
    """One of two, of which at least one is a value."""
    return V(arith.select(condition, *_pair(when_true, when_false)))


def ceil_div(size: ir.Value | int, step: ir.Value | int) -> V:
    """`size / step` rounded up, for a size that is not negative."""
    return _operator(_ceil_div, arith.CeilDivUIOp, identity=1)(size, step)


def convert(value: ir.Value, element: ir.Type) -> V:
    """`value` with elements of another type. Integers are signed, except that an i1 is 0 or 1."""
    source = element_type(value.type)
    if source == element:
        return V(value)
    type: ir.Type = element
    if isinstance(value.type, ir.RankedTensorType):
        type = ir.RankedTensorType.get(value.type.shape, element, value.type.encoding)
    elif isinstance(value.type, ir.VectorType):
        type = ir.VectorType.get(value.type.shape, element)
    if isinstance(source, ir.IndexType) or isinstance(element, ir.IndexType):
        if isinstance(source, ir.FloatType) or isinstance(element, ir.FloatType) or source == int_type(1):
            return convert(convert(value, int_type()), element)
        return V(arith.index_cast(type, value))
    assert isinstance(source, ir.IntegerType | ir.FloatType) and isinstance(
        element, ir.IntegerType | ir.FloatType
    )
    if isinstance(source, ir.FloatType) != isinstance(element, ir.FloatType):
        to_float = arith.uitofp if source.width == 1 else arith.sitofp
        return V(to_float(type, value) if isinstance(element, ir.FloatType) else arith.fptosi(type, value))
    if isinstance(source, ir.FloatType):
        if source.width == element.width:
            return convert(convert(value, ir.F32Type.get()), element)
        return V(arith.extf(type, value) if source.width < element.width else arith.truncf(type, value))
    widen = arith.extui if source.width == 1 else arith.extsi
    return V(widen(type, value) if source.width < element.width else arith.trunci(type, value))
