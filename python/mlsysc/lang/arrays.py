"""Arrays in global memory: allocating and viewing them on the host, reading and writing them in a grid."""

from __future__ import annotations

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any

from mlir import ir

from mlsysc.dialects.tile import AtomicKind
from mlsysc.lang import types
from mlsysc.lang.functions import maximum, minimum, where
from mlsysc.lang.shapes import Shape, broadcast_shapes, tile_shape
from mlsysc.lang.tracing import Mistake, emit, inside_grid, integer_attribute, outside_grid
from mlsysc.lang.types import i1, i32, index, type_of
from mlsysc.lang.values import Value, as_value, default_type

DYNAMIC = -(2**63)
Size = Any
"""A Python number if it is known at compile time, and otherwise a `Value`."""


def as_index(item: Any, what: str = "an index") -> Value:
    """An integer, or a tile of them, as indices."""
    if default_type(item).is_float or default_type(item) == i1:
        raise Mistake(
            f"{what} must be an integer, not {item!r}", "// divides integers, and .to(lang.index) converts"
        )
    return item if isinstance(item, Value) and item.shape and item.dtype == i32 else as_value(item, index)


def scalar_index(item: Any, what: str) -> ir.Value:
    """An integer scalar as an `index`."""
    value = as_index(item, what)
    if value.shape:
        raise Mistake(f"{what} must be a scalar, not {value}", "array[rows, columns] takes tiles of indices")
    return value.ssa


def _listed(items: Any) -> list[Any]:
    return list(items) if isinstance(items, Sequence) else [items]


def _static(sizes: Sequence[Size]) -> list[int]:
    if any(isinstance(size, Integral) and not 0 <= int(size) <= types.MAX_EXTENT for size in sizes):
        raise Mistake(f"sizes run from 0 to {types.MAX_EXTENT}, but these are {list(sizes)}")
    return [int(size) if isinstance(size, Integral) else DYNAMIC for size in sizes]


def _dynamic(sizes: Sequence[Size]) -> list[ir.Value]:
    return [scalar_index(size, "a size") for size in sizes if not isinstance(size, Integral)]


def _segments(*groups: Sequence[Any]) -> dict[str, ir.Attribute]:
    return {"operandSegmentSizes": ir.DenseI32ArrayAttr.get(list(map(len, groups)))}


def _times(*factors: int) -> int:
    return DYNAMIC if DYNAMIC in factors else math.prod(factors)


def _same(left: Size, right: Size) -> bool:
    return left is right or (isinstance(left, Integral) and isinstance(right, Integral) and left == right)


class Array:
    """An argument, an allocation or a view of one. A size in `shape` is a number or a run-time scalar."""

    def __init__(self, ssa: Any, shape: Sequence[Size]) -> None:
        self.ssa, self.shape = ssa, tuple(shape)
        self.dtype = types.dtype(ssa.type.element_type)

    def __repr__(self) -> str:
        sizes = ("?" if isinstance(size, Value) else size for size in self.shape)
        return f"array({', '.join(map(str, (self.dtype, *sizes)))})"

    def _one_each(self, items: Any, what: str) -> list[Any]:
        items = _listed(items)
        if len(items) != len(self.shape):
            raise Mistake(f"an {self} needs {len(self.shape)} {what}, not {len(items)}")
        return items

    # Tiles

    def _window(self, offsets: Any, bounds: Any) -> list[list[ir.Value]]:
        inside_grid("reading or writing an array")
        limits = [] if bounds is None else zip(self._one_each(bounds, "bounds"), self.shape, strict=True)
        return [
            [scalar_index(offset, "an offset") for offset in self._one_each(offsets, "offsets")],
            [scalar_index(size if bound is None else bound, "a bound") for bound, size in limits],
        ]

    def _fill(self, fill: Any) -> list[ir.Value]:
        return [] if fill is None else [as_value(fill, self.dtype).spread(())]

    def load(
        self, offsets: Any, shape: Sequence[int] | int = (), bounds: Any = None, fill: Any = None
    ) -> Value:
        """The tile at `offsets`, over the last dimensions. Outside the array or `bounds` it is `fill`."""
        groups = [[self.ssa], *self._window(offsets, bounds), self._fill(fill)]
        operands = [operand for group in groups for operand in group]
        return Value(
            emit("tile.load", operands, [type_of(self.dtype, tile_shape(shape))], _segments(*groups)).result
        )

    def store(self, offsets: Any, value: Any, bounds: Any = None) -> None:
        """Write a tile at `offsets`, in the array's type. What lies outside it or `bounds` is dropped."""
        window, value = self._window(offsets, bounds), as_value(value, self.dtype)
        groups = [[value.spread(value.shape)], [self.ssa], *window]
        emit("tile.store", [operand for group in groups for operand in group], [], _segments(*groups))

    # Scattered elements

    def _places(self, indices: Any, *shapes: Shape) -> tuple[list[ir.Value], Shape]:
        inside_grid("reading or writing an array")
        places = [as_index(item) for item in self._one_each(indices, "indices")]
        shape = broadcast_shapes(*shapes, *(place.shape for place in places))
        return [place.spread(shape) if place.shape else place.ssa for place in places], shape

    def _masked(self, indices: Any, mask: Any) -> list[Any]:
        first, *rest = self._one_each(indices, "indices")
        return [first if mask is None else where(mask, first, -1), *rest]

    def gather(self, indices: Any, mask: Any = None, fill: Any = None) -> Value:
        """The elements at broadcast `indices`. Those outside the array or the `mask` are `fill`."""
        indices = self._masked(indices, mask) if self.shape else indices
        places, shape = self._places(indices)
        if not shape:
            return self.load(indices, fill=fill)
        groups = [[self.ssa], places, self._fill(fill)]
        operands = [operand for group in groups for operand in group]
        return Value(emit("tile.gather", operands, [type_of(self.dtype, shape)], _segments(*groups)).result)

    def scatter(self, indices: Any, value: Any, mask: Any = None) -> None:
        """Write elements at broadcast `indices`, except outside the array or where `mask` is false."""
        indices, value = self._masked(indices, mask) if self.shape else indices, as_value(value, self.dtype)
        places, shape = self._places(indices, value.shape)
        if shape:
            emit("tile.scatter", [value.spread(shape), self.ssa, *places])
        else:
            self.store(indices, value)

    def atomic(self, kind: str, indices: Any, value: Any, mask: Any = None) -> Value:
        """Apply "add", "max", "min" or "exchange" at `indices`, as `scatter` writes. Gives the old values."""
        if str(kind).upper() not in AtomicKind.__members__:
            raise Mistake(f"the atomics are add, max, min and exchange, not {kind!r}")
        indices, value = self._masked(indices, mask) if self.shape else indices, as_value(value, self.dtype)
        places, shape = self._places(indices, value.shape)
        attributes = {"kind": integer_attribute(AtomicKind[kind.upper()], 32)}
        operands = [value.spread(shape), self.ssa, *places]
        return Value(emit("tile.atomic", operands, [type_of(self.dtype, shape)], attributes).result)

    def __getitem__(self, key: Any) -> Any:
        return (
            self._sliced(key) if any(isinstance(item, slice) for item in _listed(key)) else self.gather(key)
        )

    def __setitem__(self, key: Any, value: Any) -> None:
        self.scatter(key, value)

    def __iter__(self) -> Any:
        raise Mistake(f"an {self} cannot be unpacked or iterated over", "its sizes are in .shape")

    # Views

    def _view(
        self, name: str, shape: Sequence[Size], layout: Any, operands: Sequence[Any], **attributes: Any
    ) -> Array:
        type = ir.MemRefType.get(_static(shape), self.ssa.type.element_type, layout)
        return Array(emit(f"memref.{name}", [self.ssa, *operands], [type], attributes).result, shape)

    def transpose(self, *order: int) -> Array:
        """A view with the dimensions in `order`."""
        outside_grid("making a view")
        if sorted(order) != list(range(len(self.shape))):
            raise Mistake(f"{list(order)} is not an order of the dimensions of an {self}")
        strides, offset = self.ssa.type.get_strides_and_offset()
        layout = ir.StridedLayoutAttr.get(offset, [strides[at] for at in order])
        permutation = ir.AffineMapAttr.get(ir.AffineMap.get_permutation(list(order)))
        return self._view("transpose", [self.shape[at] for at in order], layout, [], permutation=permutation)

    def reshape(self, *shape: Size) -> Array:
        """A view in another shape, of an array that is not itself a slice or a transpose."""
        outside_grid("making a view")
        old, new = self.shape, shape
        if self.ssa.type != ir.MemRefType.get(self.ssa.type.shape, self.ssa.type.element_type) or not (
            old and new
        ):
            raise Mistake(
                f"cannot reshape this {self}", "reshape an array of rank 1 or more, then slice or transpose"
            )
        # Only the dimensions between a common start and a common end are joined and split again.
        room = min(len(old), len(new)) - 1
        start = next((at for at in range(room) if not _same(old[at], new[at])), room)
        end = next((at for at in range(room - start) if not _same(old[-1 - at], new[-1 - at])), room - start)
        joined, split = old[start : len(old) - end], new[start : len(new) - end]
        total = math.prod(joined[1:], start=joined[0])
        require(total == math.prod(split[1:], start=split[0]), "a reshape must keep the number of elements")

        def groups(count: int) -> ir.Attribute:
            lists = [[at] for at in range(start + count + end)]
            lists[start : start + count] = [list(range(start, start + count))]
            return ir.ArrayAttr.get(
                [ir.ArrayAttr.get(list(map(integer_attribute, group))) for group in lists]
            )

        view = self
        if len(joined) > 1:
            flat = (*old[:start], total, *old[len(old) - end :])
            view = view._view("collapse_shape", flat, None, [], reassociation=groups(len(joined)))
        flat = (*new[:start], math.prod(split[1:], start=split[0]), *new[len(new) - end :])
        if _static(flat) != view.ssa.type.shape:
            view = view._view("cast", flat, None, [])
        if len(split) == 1:
            return Array(view.ssa, new)
        sizes = ir.DenseI64ArrayAttr.get(_static(new))
        return view._view(
            "expand_shape",
            new,
            None,
            _dynamic(new),
            reassociation=groups(len(split)),
            static_output_shape=sizes,
        )

    def _sliced(self, key: Any) -> Array:
        outside_grid("making a view")
        offsets, sizes, steps = [], [], []
        for item, size in zip(self._one_each(key, "slices"), self.shape, strict=True):
            step = 1 if not isinstance(item, slice) or item.step is None else item.step
            ends = (item.start, item.stop) if isinstance(item, slice) else (-1,)
            if (
                not isinstance(step, int)
                or min([step - 1, *(end for end in ends if isinstance(end, int))]) < 0
            ):
                raise Mistake(
                    "a view takes a slice for each dimension, with no negative number and a constant step"
                )
            stop = size if item.stop is None else minimum(maximum(item.stop, 0), size)
            start = 0 if item.start is None else minimum(maximum(item.start, 0), stop)
            length = stop if item.start is None else maximum(stop - start, 0)
            offsets.append(start)
            sizes.append(length if step == 1 else (length + (step - 1)) // step)
            steps.append(int(step))
        strides, base = self.ssa.type.get_strides_and_offset()
        moves = [
            _times(offset, stride) for offset, stride in zip(_static(offsets), strides, strict=True) if offset
        ]
        base = DYNAMIC if DYNAMIC in (base, *moves) else base + sum(moves)
        layout = ir.StridedLayoutAttr.get(base, list(map(_times, strides, steps)))
        box = {"static_offsets": _static(offsets), "static_sizes": _static(sizes), "static_strides": steps}
        groups = [_dynamic(offsets), _dynamic(sizes)]
        attributes = {name: ir.DenseI64ArrayAttr.get(numbers) for name, numbers in box.items()}
        return self._view(
            "subview", sizes, layout, groups[0] + groups[1], **attributes, **_segments([self], *groups, [])
        )


def empty(shape: Any, dtype: Any, clear: bool = False, may_alias: Sequence[Array] = ()) -> Array:
    """A new array: a result if the kernel returns it, and otherwise workspace.

    `clear` zeroes it before each call. `may_alias` lists the arguments that the caller's `out=` may be.
    """
    outside_grid("allocating")
    sizes = _listed(shape)
    dynamic = _dynamic(sizes)
    attributes = _segments(dynamic, [])
    if clear:
        attributes["mlsysc.clear"] = ir.UnitAttr.get()
    if may_alias:
        if not all(isinstance(array, Array) and isinstance(array.ssa.owner, ir.Block) for array in may_alias):
            raise Mistake("may_alias lists arguments of the kernel")
        positions = [ir.BlockArgument(array.ssa).arg_number for array in may_alias]
        attributes["mlsysc.may_alias"] = ir.DenseI64ArrayAttr.get(positions)
    type = ir.MemRefType.get(_static(sizes), type_of(types.dtype(dtype)))
    return Array(emit("memref.alloc", dynamic, [type], attributes).result, sizes)


def require(condition: Any, message: str) -> None:
    """Refuse a call whose sizes or integer arguments do not meet `condition`."""
    if isinstance(condition, Value):
        outside_grid("a run-time requirement")
        emit("cf.assert", [as_value(condition, i1).spread(())], [], {"msg": ir.StringAttr.get(message)})
    elif not condition:
        raise Mistake(message)
