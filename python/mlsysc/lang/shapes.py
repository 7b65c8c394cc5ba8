"""The shapes of tiles."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

from mlsysc.lang.tracing import Mistake
from mlsysc.lang.types import MAX_EXTENT

Shape = tuple[int, ...]


def tile_shape(shape: Any) -> Shape:
    """`shape`, or one size, checked to be known at compile time."""
    sizes = tuple(shape) if isinstance(shape, Sequence) else (shape,)
    if not all(isinstance(size, Integral) and 0 < int(size) <= MAX_EXTENT for size in sizes):
        raise Mistake(
            f"a tile's sizes are positive numbers that are known at compile time, not {list(sizes)}",
            "choose a fixed tile: what lies outside an array loads as zero and is not stored",
        )
    return tuple(map(int, sizes))


def unwrapped(arguments: Sequence[Any]) -> tuple[Any, ...]:
    """NumPy takes `f(2, 3)` and `f((2, 3))` alike."""
    is_wrapped = len(arguments) == 1 and isinstance(arguments[0], Sequence)
    return tuple(arguments[0] if is_wrapped else arguments)


def broadcast_shapes(*shapes: Shape) -> Shape:
    """The shape that NumPy would broadcast these to."""
    rank = max(map(len, shapes), default=0)
    columns = [
        set(sizes) - {1}
        for sizes in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
    ]
    if any(len(sizes) > 1 for sizes in columns):
        listed = " and ".join(str(list(shape)) for shape in shapes)
        raise Mistake(
            f"the shapes {listed} do not broadcast", "x[:, None] makes a column and x[None, :] a row"
        )
    return tuple(max(sizes, default=1) for sizes in columns)


def axis_of(value: Any, axis: Any, rank: int | None = None) -> int:
    """An axis of `value`, or of a result of this rank. A negative one counts from the end."""
    rank = len(value.shape) if rank is None else rank
    if not isinstance(axis, Integral) or not -rank <= int(axis) < rank:
        is_operand = not isinstance(axis, Integral | None)
        note = "lang.maximum and lang.minimum take two values" if is_operand else "axes count from 0"
        raise Mistake(f"a {value} has no axis {axis!r}", note)
    return int(axis) % rank


def resized(shape: Shape, axis: int, *sizes: int) -> Shape:
    """`shape` with these sizes in place of the one at `axis`."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])
