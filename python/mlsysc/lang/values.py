"""Scalars and tiles, with NumPy's operators and broadcasting."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from numbers import Integral, Real
from typing import Any, NoReturn

from mlir import ir

from mlsysc.lang import types
from mlsysc.lang.shapes import Shape, broadcast_shapes, tile_shape
from mlsysc.lang.tracing import Mistake, current, emit, here, inside_grid, integer_attribute, verified
from mlsysc.lang.types import DType, f32, i1, i32, index, promoted, type_of
from mlsysc.passes import kit


def _binary(on_integers: str | None, on_floats: str | None, symbol: str) -> tuple[Any, Any]:
    def apply(left: Any, right: Any) -> Value:
        return arithmetic(symbol, on_integers, on_floats, left, right)

    return apply, lambda right, left: apply(left, right)


def _comparison(on_integers: int, on_floats: int, swapped: bool = False) -> Any:
    def apply(left: Value, right: Any) -> Value:
        operands = unified(left, right)
        if operands[0].dtype.is_float:
            return elementwise("arith.cmpf", operands, i1, predicate=integer_attribute(on_floats))
        if operands[0].dtype == i1:  # A signed i1 would put True below False.
            operands = [operand.to(i32) for operand in operands]
        operands = operands[::-1] if swapped else operands
        return elementwise("arith.cmpi", operands, i1, predicate=integer_attribute(on_integers))

    return apply


class Value:
    """A scalar or a tile whose contents are known only at run time.

    A dimension that `None` added is not in the IR until it is broadcast: `axes` lists those that are.
    """

    __array_ufunc__ = None  # Makes NumPy's scalars defer to the reflected operators.

    def __init__(
        self, ssa: ir.Value, shape: Shape | None = None, axes: Shape | None = None, natural: bool = False
    ) -> None:
        self._ssa, self._block = ssa, current().blocks[-1]
        self.dtype = types.dtype(kit.element_type(ssa.type))
        own = tuple(ssa.type.shape) if isinstance(ssa.type, ir.ShapedType) else ()
        self.shape = own if shape is None else shape
        self.axes = tuple(range(len(own))) if axes is None else axes
        self.natural = natural
        """Whether it is known not to be negative, so that it divides more cheaply."""

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape) if self.shape else ''}"

    @property
    def is_in_scope(self) -> bool:
        return self._block in current().blocks

    @property
    def ssa(self) -> ir.Value:
        if not self.is_in_scope:
            raise Mistake(
                f"this {self} was computed inside a grid, loop or branch that has ended",
                "assign it to a variable that exists before the loop or branch; grids share only arrays",
            )
        return self._ssa

    def spread(self, shape: Shape, axes: Shape | None = None) -> ir.Value:
        """The IR value for this one broadcast to `shape`, with the given dimensions or with all."""
        axes = tuple(range(len(shape))) if axes is None else axes
        if broadcast_shapes(self.shape, shape) != shape:
            raise Mistake(f"cannot broadcast {self} to {list(shape)}")
        shift = len(shape) - len(self.shape)
        kept = [at + shift for at in self.axes if self.shape[at] == shape[at + shift] and at + shift in axes]
        ssa, type = self.ssa, type_of(self.dtype, [shape[at] for at in axes])
        if len(kept) < len(self.axes):
            ssa = self.reshape(*(shape[at] for at in kept)).ssa if kept else self.max().ssa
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

    def to(self, element: Any) -> Value:
        """The same values in another type. As a condition, any that is not zero holds."""
        element = types.dtype(element)
        if element == i1 and self.dtype != i1:
            return self != 0  # type: ignore[no-any-return]
        with here():
            return Value(
                kit.convert(self.ssa, type_of(element)),
                self.shape,
                self.axes,
                self.natural and element.bits >= 32,
            )

    def bitcast(self, element: Any) -> Value:
        """The same bits as another type of the same width."""
        return elementwise("arith.bitcast", [self], types.dtype(element))

    def __getitem__(self, key: Any) -> Value:
        key = key if isinstance(key, tuple) else (key,)
        kept = [at for at, item in enumerate(key) if isinstance(item, slice) and item == slice(None)]
        if len(kept) != len(self.shape) or len(kept) + sum(item is None for item in key) != len(key):
            raise Mistake(
                f"a {self} is indexed with a `:` for each dimension, and None to add one", "as in x[:, None]"
            )
        sizes = dict(zip(kept, self.shape, strict=True))
        shape = tuple(sizes.get(at, 1) for at in range(len(key)))
        return Value(self.ssa, shape, tuple(kept[at] for at in self.axes), self.natural)

    @property
    def T(self) -> Value:
        """The transpose of a matrix."""
        if len(self.shape) != 2:
            raise Mistake(f"only a matrix has a transpose, and this is a {self}")
        return Value(
            emit("tile.transpose", [self.spread(self.shape)], [type_of(self.dtype, self.shape[::-1])]).result
        )

    def reshape(self, *shape: int) -> Value:
        """The same elements, in row-major order, in another shape."""
        return Value(emit("tile.reshape", [self.ssa], [type_of(self.dtype, tile_shape(shape))]).result)

    def broadcast_to(self, shape: Sequence[int]) -> Value:
        """This value repeated to fill `shape`."""
        return Value(self.spread(tile_shape(shape)), natural=self.natural)

    def sum(self, axis: int | None = None) -> Value:
        """The sum along an axis, or of all elements, in at least 32 bits."""
        wide = self if self.dtype.bits >= 32 else self.to(f32 if self.dtype.is_float else i32)
        return reduce(wide, axis, lambda a, b: a + b)  # type: ignore[no-any-return]

    def max(self, axis: int | None = None, skip_nan: bool = False) -> Value:
        """The largest along an axis, or of all elements."""
        return reduce(self, axis, lambda a, b: extreme("max", a, b, skip_nan))  # type: ignore[no-any-return]

    def min(self, axis: int | None = None, skip_nan: bool = False) -> Value:
        """The smallest along an axis, or of all elements."""
        return reduce(self, axis, lambda a, b: extreme("min", a, b, skip_nan))  # type: ignore[no-any-return]

    def __add__(self, other: Any) -> Value:
        for product, addend in ((other, self), (self, other)):
            op = kit.producer(product.ssa) if isinstance(product, Value) else None
            if op is None or op.operation.name != "tile.dot" or kit.constant_value(op.operands[2]) != 0:
                continue
            alike = isinstance(addend, Value) and (addend.shape, addend.dtype) == (
                product.shape,
                product.dtype,
            )
            if alike and len(product.shape) == 2 and not any(op.result.uses):
                return dot(Value(op.operands[0]), Value(op.operands[1]), addend)  # One instruction does both.
        return arithmetic("+", "addi", "arith.addf", self, other)

    def __radd__(self, other: Any) -> Value:
        return arithmetic("+", "addi", "arith.addf", other, self)

    __sub__, __rsub__ = _binary("subi", "arith.subf", "-")
    __mul__, __rmul__ = _binary("muli", "arith.mulf", "*")
    __truediv__, __rtruediv__ = _binary(None, "arith.divf", "/")
    __pow__, __rpow__ = _binary(None, "math.powf", "**")
    __floordiv__, __rfloordiv__ = _binary("floordivsi", None, "//")
    __mod__, __rmod__ = _binary("remui", None, "%")
    __and__, __rand__ = _binary("andi", None, "&")
    __or__, __ror__ = _binary("ori", None, "|")
    __xor__, __rxor__ = _binary("xori", None, "^")
    __lshift__, __rlshift__ = _binary("shli", None, "<<")
    __rshift__, __rrshift__ = _binary("shrsi", None, ">>")
    # The numbers are arith's signed and ordered predicates, except that NaN differs from everything.
    __eq__, __ne__ = _comparison(0, 1), _comparison(1, 13)
    __lt__, __le__ = _comparison(2, 4), _comparison(3, 5)
    __gt__, __ge__ = _comparison(2, 2, swapped=True), _comparison(3, 3, swapped=True)
    __hash__ = object.__hash__

    def __matmul__(self, other: Value) -> Value:
        return dot(self, other)

    def __neg__(self) -> Value:
        return elementwise("arith.negf", [self]) if self.dtype.is_float else 0 - self

    def __abs__(self) -> Value:
        return elementwise("math.absf", [self]) if self.dtype.is_float else extreme("max", self, -self)

    def __invert__(self) -> Value:
        return self ^ (True if self.dtype == i1 else -1)  # type: ignore[no-any-return]

    def __bool__(self) -> NoReturn:
        raise Mistake(
            f"Python needs to know whether this {self} is true, but it is known only at run time",
            "use &, |, ~, lang.where, lang.minimum or lang.maximum; for an `if` statement in a helper, "
            "decorate it with @lang.function",
        )

    def __index__(self) -> NoReturn:
        raise Mistake(
            f"Python needs a number here, but this {self} is known only at run time",
            "use lang's functions on it; for a `range` in a helper, decorate that with @lang.function",
        )

    def __iter__(self) -> NoReturn:
        raise Mistake(f"a {self} cannot be unpacked or iterated over")


def default_type(item: Any) -> DType:
    """The type of a value, or the one that a Python number has when nothing else decides."""
    if isinstance(item, Value):
        return item.dtype
    if not isinstance(item, Real):
        raise Mistake(f"expected a number, a scalar or a tile, not {item!r}")
    return i1 if isinstance(item, bool) else index if isinstance(item, Integral) else f32


def as_value(item: Any, element: DType | None = None) -> Value:
    """A value or a Python number as a value, of type `element` if one is given."""
    own = default_type(item)
    element = element or own
    if isinstance(item, Value):
        return item if own == element else item.to(element)
    half = 1 << (element.bits - 1)
    lowest, limit = (0, 2) if element == i1 else (-half, half)
    if not element.is_float and not (lowest <= item < limit and item == int(item)):
        raise Mistake(f"{item} does not fit in {element}", "integers are signed; convert with .to(...) first")
    with here():
        return Value(kit.constant(item, type_of(element)), natural=item >= 0)


def common_type(*items: Any) -> DType:
    """The type that holds all items. A Python number takes that of the values beside it, if it can."""
    kinds = [item.dtype for item in items if isinstance(item, Value)] or list(map(default_type, items))
    element = kinds[0]
    for kind in kinds:
        element = promoted(element, kind)
    if not element.is_float and any(default_type(item).is_float for item in items):
        return f32
    return i32 if element == i1 and any(default_type(item) != i1 for item in items) else element


def unified(*items: Any, as_float: bool = False) -> list[Value]:
    """Operands in one type that arithmetic can be done in, which rules out fp8."""
    element = common_type(*items)
    to_f32 = element.bits == 8 if element.is_float else as_float
    return [as_value(item, f32 if to_f32 else element) for item in items]


def elementwise(
    name: str, operands: Sequence[Value], element: DType | None = None, **attributes: Any
) -> Value:
    """An op on each element of its broadcast operands. It gives the type of the last, or `element`."""
    shape = broadcast_shapes(*(operand.shape for operand in operands))
    axes = tuple(
        sorted({at + len(shape) - len(operand.shape) for operand in operands for at in operand.axes})
    )
    type = type_of(element or operands[-1].dtype, [shape[at] for at in axes])
    return Value(
        emit(name, [operand.spread(shape, axes) for operand in operands], [type], attributes).result,
        shape,
        axes,
    )


def arithmetic(symbol: str, on_integers: str | None, on_floats: str | None, left: Any, right: Any) -> Value:
    """A binary operator. As in Python, `//` rounds down and `%` has the sign of the divisor."""
    a, b = unified(left, right, as_float=on_integers is None)
    if a.dtype.is_float:
        if on_floats is None:
            raise Mistake(f"{symbol} takes integers, not {a} and {b}")
        square = symbol == "**" and kit.constant_value(b.ssa) == 2
        return a * a if square else elementwise(on_floats, [a, b])
    if a.dtype == i1 and symbol not in "&|^":
        a, b = a.to(i32), b.to(i32)
    natural = a.natural and b.natural
    if symbol in ("//", "%") and kit.constant_value(b.ssa) == 0:
        raise Mistake("division by zero")
    if symbol == "%" and not natural:
        return a - a // b * b  # type: ignore[no-any-return]
    result = elementwise("arith.divui" if symbol == "//" and natural else f"arith.{on_integers}", [a, b])
    result.natural = natural and a.dtype == index and symbol in ("+", "*", "//", "%")
    return result


def extreme(which: str, left: Any, right: Any, skip_nan: bool = False) -> Value:
    """The "max" or "min" of two."""
    a, b = unified(left, right)
    suffix = ("numf" if skip_nan else "imumf") if a.dtype.is_float else "ui" if a.dtype == i1 else "si"
    result = elementwise(f"arith.{which}{suffix}", [a, b])
    result.natural = (any if which == "max" else all)((a.natural, b.natural))
    return result


def dot(a: Value, b: Value, acc: Value | None = None) -> Value:
    """`acc + a @ b` on the tensor cores. Floats add up in f32 and integers in i32."""
    inside_grid("a dot")
    if not all(isinstance(matrix, Value) and len(matrix.shape) == 2 for matrix in (a, b)):
        raise Mistake(f"a dot takes two matrices, not {a!r} and {b!r}")
    if a.shape[1] != b.shape[0]:
        raise Mistake(
            f"cannot multiply {a} by {b}", "the shapes must be [M, K] and [K, N]; .T transposes a tile"
        )
    if a.dtype != b.dtype and not all(x.dtype.is_float and x.dtype.bits == 8 for x in (a, b)):
        raise Mistake(f"cannot multiply {a} by {b}", "convert one with .to(...) so that they have one type")
    total = as_value(0, f32 if a.dtype.is_float else i32) if acc is None else as_value(acc)
    operands = [a.spread(a.shape), b.spread(b.shape), total.spread((a.shape[0], b.shape[1]))]
    return Value(emit("tile.dot", operands, [operands[2].type]).result)


def reduce(tiles: Any, axis: int | None, combine: Callable[[Any, Any], Any]) -> Any:
    """Fold an axis, or all, of a tile or a tuple of tiles. `combine` must be associative and commutative."""
    inside_grid("a reduction")
    several = isinstance(tiles, Sequence)
    values = list(map(as_value, tiles if several else [tiles]))
    shape = broadcast_shapes(*(value.shape for value in values))
    if axis is None:
        for _ in shape:
            tiles = reduce(tiles, -1, combine)
        return tiles
    if not isinstance(axis, Integral) or not -len(shape) <= axis < len(shape):
        raise Mistake(f"a {values[0]} has no axis {axis!r}")
    axis %= len(shape)
    results = [type_of(value.dtype, shape[:axis] + shape[axis + 1 :]) for value in values]
    operands = [value.spread(shape) for value in values]
    with here():
        op = ir.Operation.create(
            "tile.reduce", results, operands, {"axis": integer_attribute(axis)}, regions=1
        )
        block = op.regions[0].blocks.append(*(type_of(value.dtype) for value in values * 2))
    current().blocks.append(block)
    both = tuple(map(Value, block.arguments))
    combined = combine(both[: len(values)], both[len(values) :]) if several else [combine(*both)]
    if not isinstance(combined, Sequence) or len(combined) != len(values):
        raise Mistake(f"the function that combines must return {len(values)} values, not {combined!r}")
    emit(
        "tile.yield",
        [as_value(item, value.dtype).spread(()) for item, value in zip(combined, values, strict=True)],
    )
    current().blocks.pop()
    folded = tuple(map(Value, verified(op).results))
    return folded if several else folded[0]
