"""Sorting by counting, for each element, those that come before it. That suits a router's short rows."""

from typing import Any

import torch

from mlsysc.passes.kit import V, convert, select
from mlsysc.torch.aten.arrays import Array, Index, Like, changed, folded, generated
from mlsysc.torch.aten.function import prefer_pytorch
from mlsysc.torch.aten.gathers import with_an_axis
from mlsysc.torch.aten.reductions import MOST_COMPARISONS, reduction
from mlsysc.torch.aten.scalars import as_index, cast, widened
from mlsysc.torch.aten.table import aten
from mlsysc.torch.aten.views import reshaped
from mlsysc.torch.sizes import count, example


def _first(out: tuple[Like, Like], x: Array, dim: int, descending: bool) -> tuple[Array, Array]:
    """As many of the sorted elements as `out` holds, and their places. It is stable, and NaN is largest."""
    x, wide = with_an_axis(x), widened(x.dtype)
    dim, kept = dim % x.rank, out[1] if out[1].shape else x.like
    if example(count(x.shape) * x.shape[dim]) > MOST_COMPARISONS:
        prefer_pytorch("for sorting long rows")

    def is_less(a: V, b: V) -> V:
        return (a < b) | (a.equals(a) & b.differs(b))

    def count_earlier(index: Index, other: Index, total: V) -> V:
        own, rival = x.at(index, wide), x.at(changed(index, dim, other[0]), wide)
        wins, loses = (is_less(rival, own), is_less(own, rival))[:: -1 if descending else 1]
        return total + cast(wins | (~loses & (other[0] < index[dim])), torch.bool, torch.int32)

    def find(index: Index, other: Index, total: V) -> V:
        is_here = as_index(ranks.at(changed(index, dim, other[0]))).equals(index[dim])
        return total + select(is_here, convert(other[0], total.type), 0)

    ranks = folded(x.like.to(torch.int32), [x.shape[dim]], 0, count_earlier)
    places = folded(kept.to(torch.int32), [x.shape[dim]], 0, find)
    values = generated(kept.to(x.dtype), lambda index: x.at(changed(index, dim, as_index(places.at(index)))))
    return reshaped(values, out[0].shape), reshaped(places.to(torch.int64), out[1].shape)


@reduction(aten.sort.default, aten.sort.stable)
def _sort(
    out: tuple[Like, Like], x: Array, dim: int = -1, descending: bool = False, stable: Any = None
) -> Any:
    return _first(out, x, dim, descending)


@reduction(aten.topk.default)
def _topk(out: tuple[Like, Like], x: Array, k: Any, dim: int = -1, largest: bool = True, *_: Any) -> Any:
    return _first(out, x, dim, largest)
