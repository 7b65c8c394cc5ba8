"""Arrays in global memory: allocating and viewing them on the host, reading and writing them in a grid."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from numbers import Integral
from typing import Any, NoReturn

from mlir import ir

from mlsysc.dialects.tile import UNSIGNED, AtomicKind
from mlsysc.lang import types
from mlsysc.lang.conversions import as_index, as_value, is_number, scalar_index
from mlsysc.lang.debugging import require
from mlsysc.lang.functions import maximum, minimum
from mlsysc.lang.operators import where
from mlsysc.lang.shapes import Shape, axis_of, broadcast_shapes, resized, tile_shape, unwrapped
from mlsysc.lang.tracing import Mistake, current, emit, inside_grid, integer_attribute, outside_grid, segments
from mlsysc.lang.types import DType, type_of
from mlsysc.lang.values import Value
from mlsysc.passes import kit

DYNAMIC = -(2**63)
Size = Any
"""A Python number if it is known at compile time, and otherwise a `Value`."""
_COMBINATIONS = ("add", "max", "min", "and", "or", "xor")


def _listed(items: Any) -> list[Any]:
    return list(items) if isinstance(items, Sequence) else [items]


def _static(sizes: Sequence[Size]) -> list[int]:
    if any(isinstance(size, Integral) and not 0 <= int(size) <= types.MAX_EXTENT for size in sizes):
        raise Mistake(f"sizes run from 0 to {types.MAX_EXTENT}, but these are {list(sizes)}")
    return [int(size) if isinstance(size, Integral) else DYNAMIC for size in sizes]


def _dynamic(sizes: Sequence[Size]) -> list[ir.Value]:
    return [scalar_index(size, "a size").ssa for size in sizes if not isinstance(size, Integral)]


def _times(*factors: int) -> int:
    return DYNAMIC if DYNAMIC in factors else math.prod(factors)


def _product(sizes: Sequence[Size]) -> Size:
    return math.prod(sizes[1:], start=sizes[0]) if sizes else 1


def _same(left: Size, right: Size) -> bool:
    return left is right or (isinstance(left, Integral) and isinstance(right, Integral) and left == right)


def _from_start(end: Size, size: Size) -> Size:
    """An end of a slice. A negative one counts from the end of the dimension."""
    if (end.span[0] if isinstance(end, Value) else end) >= 0:
        return end
    return maximum(where(end < 0, end + size, end), 0)


class Array:
    """An argument, an allocation or a view of one. A size in `shape` is a number or a run-time scalar."""

    def __init__(self, ssa: Any, shape: Sequence[Size], dtype: DType | None = None) -> None:
        self.ssa, self.shape = ssa, tuple(shape)
        self.dtype = dtype or types.dtype(ssa.type.element_type)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return _product(self.shape)

    def __repr__(self) -> str:
        sizes = ("?" if isinstance(size, Value) else size for size in self.shape)
        return f"array({', '.join(map(str, (self.dtype, *sizes)))})"

    def _one_each(self, items: Any, what: str) -> list[Any]:
        items = _listed(items)
        if len(items) != len(self.shape):
            raise Mistake(
                f"an {self} needs {len(self.shape)} {what}, not {len(items)}",
                "give one for each dimension, as in .load((i, 0), n); gather and scatter take a mask",
            )
        return items

    # Tiles

    def _window(self, offsets: Any, bounds: Any) -> list[list[ir.Value]]:
        inside_grid("reading or writing an array")
        limits = [] if bounds is None else zip(self._one_each(bounds, "bounds"), self.shape, strict=True)
        return [
            [scalar_index(offset, "an offset").ssa for offset in self._one_each(offsets, "offsets")],
            [scalar_index(size if bound is None else bound, "a bound", True).ssa for bound, size in limits],
        ]

    def _fill(self, fill: Any) -> list[ir.Value]:
        return [] if fill is None else [as_value(fill, self.dtype).spread(())]

    def load(
        self, offsets: Any, shape: Sequence[int] | int = (), bounds: Any = None, fill: Any = None
    ) -> Value:
        """The tile at `offsets`, over the last dimensions. Outside the array or `bounds` it is `fill`."""
        groups = [[self.ssa], *self._window(offsets, bounds), self._fill(fill)]
        return Value(self._access("load", groups, tile_shape(shape)).result, dtype=self.dtype)

    def store(self, offsets: Any, value: Any, bounds: Any = None, combine: str | None = None) -> None:
        """Write a tile at `offsets`, in the array's type. What lies outside it or `bounds` is dropped.

        With `combine`, such as "add", each element is combined atomically with what the array holds.
        """
        window, value = self._window(offsets, bounds), as_value(value, self.dtype)
        if combine is None:
            self._access("store", [[value.spread(value.shape)], [self.ssa], *window])
        elif not self.shape:
            self._as_vector().store(0, value, combine=combine)
        else:
            groups = [[value.spread(value.shape or (1,))], [self.ssa], *window]
            self._access("accumulate", groups, kind=self._kind(combine, _COMBINATIONS))

    def _access(
        self, name: str, groups: Sequence[Sequence[ir.Value]], shape: Shape | None = None, **attributes: Any
    ) -> Any:
        operands = [operand for group in groups for operand in group]
        results = [] if shape is None else [type_of(self.dtype, shape)]
        return emit(f"tile.{name}", operands, results, segments(*groups) | attributes)

    def _kind(self, name: str, allowed: Sequence[str]) -> ir.Attribute:
        if str(name).lower() not in allowed:
            raise Mistake(f"the atomics are {', '.join(allowed[:-1])} and {allowed[-1]}, not {name!r}")
        prefix = "U" if self.dtype.is_unsigned and name.lower() in ("max", "min") else ""
        return integer_attribute(AtomicKind[prefix + name.upper()], 32)

    # Scattered elements

    def _as_vector(self) -> Array:
        """An array of rank 0 with one dimension, so that an index can lie outside it."""
        grid = current().blocks[1].owner
        type = ir.MemRefType.get([1], self.ssa.type.element_type)
        attributes = {
            "reassociation": ir.ArrayAttr.get([]),
            "static_output_shape": ir.DenseI64ArrayAttr.get([1]),
        }
        with kit.before(grid):
            view = ir.Operation.create("memref.expand_shape", [type], [self.ssa], attributes)
        return Array(view.result, [1], self.dtype)

    def _places(self, indices: Any, mask: Any, *values: Any) -> tuple[list[ir.Value], Shape]:
        """The values, the memref and the indices as operands, and the shape that they are broadcast to."""
        inside_grid("reading or writing an array")
        places = [as_index(item) for item in self._one_each(indices, "indices")]
        array, places = (self, places) if places or mask is None else (self._as_vector(), [as_index(0)])
        if mask is not None:
            places[0] = as_index(where(mask, places[0], -1))
        given = [as_value(value, self.dtype) for value in values]
        shape = broadcast_shapes(*(item.shape for item in given + places))
        at = [place.spread(shape) if place.shape else place.ssa for place in places]
        return [*(value.spread(shape) for value in given), array.ssa, *at], shape

    def gather(self, indices: Any, mask: Any = None, fill: Any = None) -> Value:
        """The elements at broadcast `indices`. Those outside the array or the `mask` are `fill`."""
        (memory, *places), shape = self._places(indices, mask)
        groups = [[memory], places, *([] if shape else [[]]), self._fill(fill)]
        return Value(self._access("gather" if shape else "load", groups, shape).result, dtype=self.dtype)

    def scatter(self, indices: Any, value: Any, mask: Any = None) -> None:
        """Write elements at broadcast `indices`, except outside the array or where `mask` is false."""
        operands, shape = self._places(indices, mask, value)
        if shape:
            emit("tile.scatter", operands)
        else:
            self._access("store", [operands[:1], operands[1:2], operands[2:], []])

    def atomic(self, kind: str, indices: Any, value: Any, mask: Any = None) -> Value:
        """Update elements atomically, at `indices` as `scatter` takes them. Gives the old values.

        The kinds are "add", "max", "min", "and", "or", "xor" and "exchange".
        """
        attributes = {"kind": self._kind(kind, (*_COMBINATIONS, "exchange"))}
        operands, shape = self._places(indices, mask, value)
        is_tile = isinstance(value, Value) and value.size > 1
        if is_tile and self.shape and not any(as_value(item).shape for item in _listed(indices)):
            warnings.warn(
                f"every element of this {value} goes to the same element of the {self}. To update a window, "
                f"write store(offsets, tile, combine={kind!r}); to keep this meaning, reduce the tile first",
                stacklevel=2,
            )
        return Value(
            emit("tile.atomic", operands, [type_of(self.dtype, shape)], attributes).result, dtype=self.dtype
        )

    def compare_exchange(self, indices: Any, expected: Any, new: Any, mask: Any = None) -> Value:
        """Atomically write `new` where the array holds the bits of `expected`. Gives the old values."""
        operands, shape = self._places(indices, mask, new, expected)
        return Value(
            emit("tile.compare_exchange", operands, [type_of(self.dtype, shape)]).result, dtype=self.dtype
        )

    def __getitem__(self, key: Any) -> Any:
        return self._sliced(key) if self._is_slice(key) else self.gather(key)

    def __setitem__(self, key: Any, value: Any) -> None:
        if self._is_slice(key):
            raise Mistake(f"a slice of an {self} cannot be assigned", "write .store(offsets, tile)")
        self.scatter(key, value)

    def _is_slice(self, key: Any) -> bool:
        if any(isinstance(item, slice) for item in _listed(key)):
            return True
        if any(isinstance(item, Integral) and int(item) < 0 for item in _listed(key)):
            warnings.warn(
                f"a negative index lies outside the {self}. To count from the end, add the size; "
                "to keep this meaning, write .gather(...) or .scatter(...)",
                stacklevel=3,
            )
        return False

    def __iter__(self) -> NoReturn:
        raise Mistake(f"an {self} cannot be unpacked or iterated over", "its sizes are in .shape")

    def _needs_load(self, *_: Any) -> NoReturn:
        raise Mistake(
            f"an {self} is memory, and has no value to compute or decide with",
            "read it with .load(offsets, shape) or [indices]; test for an absent one with `is None`",
        )

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __matmul__ = _needs_load
    __lt__ = __le__ = __gt__ = __ge__ = _needs_load

    def __bool__(self) -> bool:
        """It tells an array from None. Of one with a single element, NumPy would test that element."""
        return self._needs_load() if all(_same(size, 1) for size in self.shape) else True

    def __eq__(self, other: object) -> bool:
        return self._needs_load() if is_number(other) or isinstance(other, Value) else self is other

    __hash__ = object.__hash__

    # Views

    def _view(
        self, name: str, shape: Sequence[Size], layout: Any, operands: Sequence[Any], **attributes: Any
    ) -> Array:
        type = ir.MemRefType.get(_static(shape), self.ssa.type.element_type, layout)
        return Array(
            emit(f"memref.{name}", [self.ssa, *operands], [type], attributes).result, shape, self.dtype
        )

    @property
    def T(self) -> Array:
        """A view with the dimensions reversed."""
        return self.transpose()

    def transpose(self, *axes: Any) -> Array:
        """A view with the dimensions in this order, or reversed."""
        outside_grid("making a view")
        order = [axis_of(self, axis) for axis in unwrapped(axes)] or range(self.ndim)[::-1]
        if sorted(order) != list(range(len(self.shape))):
            raise Mistake(f"{list(order)} is not an order of the dimensions of an {self}")
        strides, offset = self.ssa.type.get_strides_and_offset()
        layout = ir.StridedLayoutAttr.get(offset, [strides[at] for at in order])
        permutation = ir.AffineMapAttr.get(ir.AffineMap.get_permutation(list(order)))
        return self._view("transpose", [self.shape[at] for at in order], layout, [], permutation=permutation)

    def reshape(self, *shape: Size) -> Array:
        """A view in another shape, of an array that is no slice or transpose. One size may be -1."""
        outside_grid("making a view")
        old, new = self.shape, unwrapped(shape)
        open_ = [at for at, size in enumerate(new) if _same(size, -1)]
        if len(open_) == 1:
            new = resized(new, open_[0], self._rest(resized(new, open_[0])))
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
        total = _product(joined)
        require(total == _product(split), "a reshape must keep the number of elements")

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
        flat = (*new[:start], _product(split), *new[len(new) - end :])
        if _static(flat) != view.ssa.type.shape:
            view = view._view("cast", flat, None, [])
        if len(split) == 1:
            return Array(view.ssa, new, self.dtype)
        sizes = ir.DenseI64ArrayAttr.get(_static(new))
        return view._view(
            "expand_shape",
            new,
            None,
            _dynamic(new),
            reassociation=groups(len(split)),
            static_output_shape=sizes,
        )

    def _rest(self, taken: Sequence[Size]) -> Size:
        """The size that the others leave. Equal sizes cancel, so that it may be a constant."""
        own, divisors = list(self.shape), []
        for size in taken:
            at = next((at for at, mine in enumerate(own) if _same(mine, size)), None)
            if at is None:
                divisors.append(size)
            else:
                del own[at]
        return _product(own) // _product(divisors) if divisors else _product(own)

    def _sliced(self, key: Any) -> Array:
        if current().in_grid:
            raise Mistake(
                "making a view works only outside a grid", "inside one, .load(offsets, shape) reads a window"
            )
        offsets, sizes, steps = [], [], []
        for item, size in zip(self._one_each(key, "slices"), self.shape, strict=True):
            step = 1 if not isinstance(item, slice) or item.step is None else item.step
            if not isinstance(item, slice) or not isinstance(step, int) or step < 1:
                raise Mistake("a view takes a slice for each dimension, with a constant, positive step")
            stop = size if item.stop is None else minimum(_from_start(item.stop, size), size)
            start = 0 if item.start is None else minimum(_from_start(item.start, size), stop)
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
            "subview", sizes, layout, groups[0] + groups[1], **attributes, **segments([self], *groups, [])
        )


def empty(shape: Any, dtype: Any, clear: bool = False, may_alias: Sequence[Array] = ()) -> Array:
    """A new array: a result if the kernel returns it, and otherwise workspace.

    `clear` zeroes it before each call. `may_alias` lists the arguments that the caller's `out=` may be.
    """
    outside_grid("allocating")
    sizes = _listed(shape)
    dynamic, element = _dynamic(sizes), types.dtype(dtype)
    attributes = segments(dynamic, [])
    if element.is_unsigned:
        attributes[UNSIGNED] = ir.UnitAttr.get()
    if clear:
        attributes["mlsysc.clear"] = ir.UnitAttr.get()
    if may_alias:
        if not all(isinstance(array, Array) and isinstance(array.ssa.owner, ir.Block) for array in may_alias):
            raise Mistake("may_alias lists arguments of the kernel")
        positions = [ir.BlockArgument(array.ssa).arg_number for array in may_alias]
        attributes["mlsysc.may_alias"] = ir.DenseI64ArrayAttr.get(positions)
    type = ir.MemRefType.get(_static(sizes), type_of(element))
    return Array(emit("memref.alloc", dynamic, [type], attributes).result, sizes, element)
