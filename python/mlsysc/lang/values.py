"""Scalars and tiles. The modules that are imported at the end give their methods a meaning."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from mlir import ir

from mlsysc.lang import spans, types
from mlsysc.lang.shapes import Shape, axis_of, broadcast_shapes, tile_shape
from mlsysc.lang.tracing import Mistake, current, emit, here
from mlsysc.lang.types import DType, type_of
from mlsysc.passes import kit

Axes = int | Sequence[int] | None


def _binary(symbol: str) -> tuple[Callable[[Value, Any], Value], Callable[[Value, Any], Value]]:
    return (
        lambda left, right: operators.binary(symbol, left, right),
        lambda right, left: operators.binary(symbol, left, right),
    )


def _comparison(symbol: str) -> Any:
    return lambda left, right: operators.compare(symbol, left, right)


class Value:
    """A scalar or a tile whose contents are known only at run time.

    A dimension that `None` added is not in the IR until it is broadcast: `axes` lists those that are.
    """

    __array_ufunc__ = None  # Makes NumPy's scalars defer to the reflected operators.

    def __init__(
        self,
        ssa: ir.Value,
        shape: Shape | None = None,
        axes: Shape | None = None,
        *,
        dtype: DType | None = None,
        span: spans.Span | None = None,
    ) -> None:
        self._ssa, self._block = ssa, current().blocks[-1]
        self.dtype = dtype or types.dtype(kit.element_type(ssa.type))
        own = tuple(ssa.type.shape) if isinstance(ssa.type, ir.ShapedType) else ()
        self.shape = own if shape is None else shape
        self.axes = tuple(range(len(own))) if axes is None else axes
        self.span = spans.fitted(span, self.dtype, is_scalar=not own)
        """The range of an integer. Internal."""
        self.precise: Value | None = None
        """Of a choice between Python floats: the same choice in f64. Internal."""

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape) if self.shape else ''}"

    @property
    def is_in_scope(self) -> bool:
        return any(block is self._block for block in current().blocks)

    @property
    def ssa(self) -> ir.Value:
        if not self.is_in_scope:
            raise Mistake(
                f"this {self} was computed inside a grid, loop or branch that has ended",
                "assign it to a variable that exists before the loop or branch; grids share only arrays",
            )
        return self._ssa

    def rearranged(self, ssa: ir.Value, shape: Shape | None = None, axes: Shape | None = None) -> Value:
        """The value of `ssa`, all of whose elements are among this one's. Internal."""
        return Value(ssa, shape, axes, dtype=self.dtype, span=self.span)

    def spread(self, shape: Shape, axes: Shape | None = None) -> ir.Value:
        """The IR value for this one broadcast to `shape`, with the given dimensions or with all. Internal."""
        axes = tuple(range(len(shape))) if axes is None else axes
        if broadcast_shapes(self.shape, shape) != shape:
            raise Mistake(f"cannot broadcast {self} to {list(shape)}")
        shift = len(shape) - len(self.shape)
        kept = [at + shift for at in self.axes if self.shape[at] == shape[at + shift] and at + shift in axes]
        ssa, type = self.ssa, type_of(self.dtype, [shape[at] for at in axes])
        if len(kept) < len(self.axes):
            ssa = self.reshape([shape[at] for at in kept]).ssa
        if len(kept) == len(axes):
            return ssa
        if kept:
            added = ir.DenseI64ArrayAttr.get([place for place, at in enumerate(axes) if at not in kept])
            return emit("tile.broadcast", [ssa], [type], {"axes": added}).result  # type: ignore[no-any-return]
        with here():
            number = kit.constant_value(ssa)
            return (
                emit("tensor.splat", [ssa], [type]).result if number is None else kit.constant(number, type)
            )

    # Types

    def to(self, element: Any) -> Value:
        """The same values in another type. As a condition, any that is not zero holds."""
        return conversions.converted(self, types.dtype(element))

    astype = to

    def bitcast(self, element: Any) -> Value:
        """The same bits as another type of the same width."""
        return conversions.reinterpreted(self, types.dtype(element))

    # Shapes

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[axis_of(self, 0)]

    def __getitem__(self, key: Any) -> Value:
        return shaping.indexed(self, key)

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise Mistake(f"a {self} cannot be changed in place", "make a new one with lang.where")

    def transpose(self, *axes: Any) -> Value:
        """The tile with its axes in this order, or reversed."""
        return shaping.transposed(self, axes)

    @property
    def T(self) -> Value:
        """The tile with its axes reversed."""
        return self.transpose()

    def swapaxes(self, one: int, other: int) -> Value:
        """The tile with two of its axes exchanged."""
        one, other = axis_of(self, one), axis_of(self, other)
        return self.transpose([{one: other, other: one}.get(at, at) for at in range(self.ndim)])

    @property
    def mT(self) -> Value:
        """Each matrix of a batch transposed."""
        return self.swapaxes(-2, -1)

    def ravel(self) -> Value:
        """All the elements along one axis."""
        return self.reshape(-1)

    def squeeze(self, axis: Axes = None) -> Value:
        """The tile without these axes, or without all that have one element."""
        return shaping.squeezed(self, axis)

    def reshape(self, *shape: Any) -> Value:
        """The same elements, in row-major order, in another shape. One size may be -1."""
        return shaping.reshaped(self, shape)

    def broadcast_to(self, shape: Sequence[int]) -> Value:
        """This value repeated to fill `shape`."""
        return self.rearranged(self.spread(tile_shape(shape)))

    # Reductions, along some axes or all

    def sum(self, axis: Axes = None, *, keepdims: bool = False) -> Value:
        """The sum, in at least 32 bits."""
        return reductions.fold(reductions.widened(self), axis, "+", keepdims)

    def prod(self, axis: Axes = None, *, keepdims: bool = False) -> Value:
        """The product, in at least 32 bits."""
        return reductions.fold(reductions.widened(self), axis, "*", keepdims)

    def mean(self, axis: Axes = None, *, keepdims: bool = False) -> Value:
        """The mean, in f32 or f64."""
        total = (self if self.dtype.is_float else self.to(types.f32)).sum(axis, keepdims=keepdims)
        return total / (self.size // total.size)

    def var(self, axis: Axes = None, *, ddof: int = 0, keepdims: bool = False) -> Value:
        """The variance, in f32 or f64. The divisor is the count less `ddof`."""
        mean = self.mean(axis, keepdims=True)
        centred = self - mean
        return (centred * centred).sum(axis, keepdims=keepdims) / (self.size // mean.size - ddof)

    def std(self, axis: Axes = None, *, ddof: int = 0, keepdims: bool = False) -> Value:
        """The square root of that."""
        return elementwise("math.sqrt", [self.var(axis, ddof=ddof, keepdims=keepdims)])

    def max(self, axis: Axes = None, skip_nan: bool = False, *, keepdims: bool = False) -> Value:
        """The largest."""
        return reductions.fold(self, axis, "fmax" if skip_nan else "max", keepdims)

    def min(self, axis: Axes = None, skip_nan: bool = False, *, keepdims: bool = False) -> Value:
        """The smallest."""
        return reductions.fold(self, axis, "fmin" if skip_nan else "min", keepdims)

    def any(self, axis: Axes = None, *, keepdims: bool = False) -> Value:
        """Whether some element is not zero."""
        return reductions.fold(self.to(types.i1), axis, "|", keepdims)

    def all(self, axis: Axes = None, *, keepdims: bool = False) -> Value:
        """Whether no element is zero."""
        return reductions.fold(self.to(types.i1), axis, "&", keepdims)

    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> Value:
        """The first position of the largest, or of a NaN."""
        return reductions.position_of("max", self, axis, keepdims)

    def argmin(self, axis: int | None = None, *, keepdims: bool = False) -> Value:
        """The first position of the smallest, or of a NaN."""
        return reductions.position_of("min", self, axis, keepdims)

    def cumsum(self, axis: int | None = None) -> Value:
        """The running sum along an axis, or through all elements, in at least 32 bits."""
        return reductions.running(self, axis, "+")

    def cumprod(self, axis: int | None = None) -> Value:
        """The running product, likewise."""
        return reductions.running(self, axis, "*")

    # Operators

    def __add__(self, other: Any) -> Value:
        fused = products.added_to_product(self, other)
        return operators.binary("+", self, other) if fused is None else fused

    __radd__ = _binary("+")[1]
    __sub__, __rsub__ = _binary("-")
    __mul__, __rmul__ = _binary("*")
    __truediv__, __rtruediv__ = _binary("/")
    __pow__, __rpow__ = _binary("**")
    __floordiv__, __rfloordiv__ = _binary("//")
    __mod__, __rmod__ = _binary("%")
    __and__, __rand__ = _binary("&")
    __or__, __ror__ = _binary("|")
    __xor__, __rxor__ = _binary("^")
    __lshift__, __rlshift__ = _binary("<<")
    __rshift__, __rrshift__ = _binary(">>")
    __eq__, __ne__ = _comparison("=="), _comparison("!=")
    __lt__, __le__ = _comparison("<"), _comparison("<=")
    __gt__, __ge__ = _comparison(">"), _comparison(">=")

    def __hash__(self) -> NoReturn:
        raise Mistake(
            f"a set or a dict cannot look for this {self}, which is known only at run time",
            "compare with == and choose with lang.where; `in` in a helper needs @lang.function",
        )

    def __divmod__(self, other: Any) -> tuple[Value, Value]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Value, Value]:
        return self.__rfloordiv__(other), self.__rmod__(other)

    def __matmul__(self, other: Value) -> Value:
        return products.dot(self, other)

    def __pos__(self) -> Value:
        return self

    def __neg__(self) -> Value:
        return elementwise("arith.negf", [self]) if self.dtype.is_float else self.__rsub__(0)

    def __abs__(self) -> Value:
        if self.dtype.is_float:
            return elementwise("math.absf", [self])
        return self if self.span[0] >= 0 else operators.binary("max", self, -self)

    def __invert__(self) -> Value:
        low, high = self.dtype.limits
        return self ^ (True if self.dtype == types.i1 else low + high)

    def __bool__(self) -> NoReturn:
        raise Mistake(
            f"Python needs to know whether this {self} is true, but it is known only at run time",
            "use &, |, ~, lang.where, lang.minimum or lang.maximum; for `if`, `while`, `and`, `or` or `not` "
            "in a helper, decorate it with @lang.function",
        )

    def __index__(self) -> NoReturn:
        raise Mistake(
            f"Python needs a number here, but this {self} is known only at run time",
            "use lang's functions on it. To index a list, loop over lang.unrolled(n). A run-time loop is "
            "`for i in range(...)` with nothing around the range, and in a helper it needs @lang.function",
        )

    __round__ = __index__

    def __iter__(self) -> NoReturn:
        raise Mistake(f"a {self} cannot be unpacked or iterated over", "index it, as in x[0] or x[:, 0]")


def elementwise(
    name: str,
    operands: Sequence[Value],
    element: DType | None = None,
    span: spans.Span | None = None,
    **attributes: Any,
) -> Value:
    """An op on each element of its broadcast operands. It gives the type of the last, or `element`."""
    element, shape = element or operands[-1].dtype, broadcast_shapes(*(value.shape for value in operands))
    axes = tuple(
        sorted({at + len(shape) - len(operand.shape) for operand in operands for at in operand.axes})
    )
    type = type_of(element, [shape[at] for at in axes])
    op = emit(name, [operand.spread(shape, axes) for operand in operands], [type], attributes)
    return Value(op.result, shape, axes, dtype=element, span=span)


from mlsysc.lang import conversions, operators, products, reductions, shaping  # noqa: E402  (they need Value)
