"""Ops that read at places that a tensor gives. A place outside the tensor reads as NaN, or 0 for integers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from mlsysc.passes.kit import V, select
from mlsysc.torch.aten.arrays import Array, Index, Like, changed, generated
from mlsysc.torch.aten.function import number, size
from mlsysc.torch.aten.scalars import all_of, as_index
from mlsysc.torch.aten.table import Declined, aten, lowers
from mlsysc.torch.aten.views import reshaped
from mlsysc.torch.sizes import Size, count


def _checked(x: Array, index: Index, axes: Sequence[int]) -> V:
    inside = all_of([index[axis].below(size(x.shape[axis])) for axis in axes])
    return select(inside, x.at(index), number(math.nan if x.dtype.is_floating_point else 0, x.dtype))


def with_an_axis(x: Array) -> Array:
    """PyTorch indexes a tensor of no axes as if it had one."""
    return x if x.rank else x.expanded([1])


@dataclass(frozen=True)
class Indexing:
    """NumPy's `x[indices]`, where None stands for a whole axis."""

    shape: Sequence[Size]
    indices: dict[int, Array]
    """By axis of `x`, and broadcast to one shape."""
    start: int
    """Where the axes of the indices are among those of the selection."""

    @staticmethod
    def of(x: Array, indices: Sequence[Array | None]) -> "Indexing":
        given = {axis: index for axis, index in enumerate(indices) if index is not None}
        if any(index.dtype in (torch.bool, torch.uint8) for index in given.values()):
            raise Declined("the number of elements that a mask selects depends on the data")
        common = torch.broadcast_shapes(*(index.shape for index in given.values()))
        are_neighbours = max(given) - min(given) + 1 == len(given)
        broadcast = {axis: index.expanded(common) for axis, index in given.items()}
        return Indexing(x.shape, broadcast, min(given) if are_neighbours else 0)

    @property
    def selected_axes(self) -> range:
        return range(self.start, self.start + next(iter(self.indices.values())).rank)

    @property
    def selection(self) -> list[Size]:
        """The shape of `x[indices]`."""
        whole = [extent for axis, extent in enumerate(self.shape) if axis not in self.indices]
        return [*whole[: self.start], *next(iter(self.indices.values())).shape, *whole[self.start :]]

    def place(self, index: Index) -> list[V]:
        """Where in `x` an element of the selection is. Negative indices count from the end."""
        inner = [index[axis] for axis in self.selected_axes]
        whole = (at for axis, at in enumerate(index) if axis not in self.selected_axes)

        def along(axis: int) -> V:
            at = as_index(self.indices[axis].at(inner))
            return select(at < 0, at + size(self.shape[axis]), at)

        return [along(axis) if axis in self.indices else next(whole) for axis in range(len(self.shape))]


@lowers(aten.index.Tensor)
def _index(out: Like, x: Array, indices: list[Array | None]) -> Array:
    indexing = Indexing.of(x, indices)
    return generated(out, lambda index: _checked(x, indexing.place(index), list(indexing.indices)))


@lowers(aten.embedding.default)
def _embedding(out: Like, weight: Array, words: Array, *_: Any) -> Array:
    return generated(out, lambda index: _checked(weight, [as_index(words.at(index[:-1])), index[-1]], [0]))


@lowers(aten.gather.default)
def _gather(out: Like, x: Array, dim: int, places: Array, sparse_grad: bool = False) -> Array:
    x, places = with_an_axis(x), with_an_axis(places)
    dim %= x.rank
    gathered = generated(
        out if out.shape else Like.plain([1], out.dtype),
        lambda index: _checked(x, changed(index, dim, as_index(places.at(index))), [dim]),
    )
    return reshaped(gathered, out.shape)


@lowers(aten.index_select.default)
def _index_select(out: Like, x: Array, dim: int, places: Array) -> Array:
    rank = max(x.rank, 1)
    along = reshaped(places, changed([1] * rank, dim % rank, count(places.shape)))
    return _gather(out, x, dim, along.expanded(out.shape or [1]))
