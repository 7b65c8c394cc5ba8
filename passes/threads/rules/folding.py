"""Reductions and scans inside a warp: first in each thread's registers, then by shuffles."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mlsysc.dialects import tile
from mlsysc.dialects.layout import LANE, REG, Digit
from mlsysc.passes.analysis.axes import crosses_warps, thread_bits
from mlsysc.passes.analysis.layouts import layout_of
from mlsysc.passes.kit import Op, V, body, error, select, terminator
from mlsysc.passes.threads.shuffles import from_below, from_lane, from_partner
from mlsysc.passes.threads.thread import Fragment, Thread, fragment, lowers

Item = Sequence[V]
"""One element of each of an op's inputs."""


def along_rows(thread: Thread, op: Op, compute: Callable[[list[Item]], Sequence[Item]]) -> list[Fragment]:
    """Apply `compute` to what this thread holds of each row along the axis of `op`."""
    axis = op.axis.value
    if crosses_warps(layout_of(op.inputs[0]), axis):
        raise error(op, f"this {op.operation.name} crosses warps", "run lower-conversions first")
    arrays = [np.moveaxis(thread[value], axis, -1) for value in op.inputs]
    shape = arrays[0].shape[:-1]
    items = [x for at in np.ndindex(shape) for x in compute(list(zip(*(a[at] for a in arrays), strict=True)))]
    return [
        np.moveaxis(fragment((item[n] for item in items), (*shape, -1)), -1, axis) for n in range(len(arrays))
    ]


def _combine(thread: Thread, op: Op, left: Item, right: Item) -> Item:
    thread.bind(body(op).arguments, [*left, *right])
    thread.lower_all(list(body(op).operations)[:-1])
    return thread.all(terminator(body(op)).operands)


def _fold(combine: Callable[[Item, Item], Item], items: Sequence[Item]) -> Item:
    """As a tree, so that the steps do not wait for each other."""
    half = len(items) // 2
    return combine(_fold(combine, items[:half]), _fold(combine, items[half:])) if half else items[0]


@lowers(tile.ReduceOp)
def _reduce(thread: Thread, op: Op) -> list[Any]:
    axis, combine = op.axis.value, functools.partial(_combine, thread, op)
    folded = [x.squeeze(axis) for x in along_rows(thread, op, lambda items: [_fold(combine, items)])]
    shape, totals = folded[0].shape, list[Item](zip(*(x.flat for x in folded), strict=True))
    for bit in thread_bits(layout_of(op.inputs[0]).dims[axis], LANE):
        totals = [combine(total, [from_partner(value, bit) for value in total]) for total in totals]
    return [fragment((x[n] for x in totals), shape) if shape else totals[0][n] for n in range(len(folded))]


class _Prefix(NamedTuple):
    """The combination of all that comes before an item. In some lanes nothing may: no identity is known."""

    item: Item
    exists: V | None = None


def _chosen(condition: V | None, one: Item, other: Item) -> Item:
    return one if condition is None else [select(condition, *pair) for pair in zip(one, other, strict=True)]


class _Scan:
    def __init__(self, thread: Thread, op: Op) -> None:
        self.lane, self.combine = thread.team.lane, functools.partial(_combine, thread, op)
        self.digits = layout_of(op.inputs[0]).dims[op.axis.value]

    def __call__(self, items: list[Item]) -> list[Item]:
        return list(map(self.after, self.prefixes(items, self.digits), items))

    def after(self, prefix: _Prefix | None, item: Item) -> Item:
        return item if prefix is None else _chosen(prefix.exists, self.combine(prefix.item, item), item)

    def prefixes(self, items: list[Item], digits: Sequence[Digit]) -> list[_Prefix | None]:
        """Fold the fastest digit, find the prefixes of those totals, and spread them over the digit again."""
        if not digits:
            return [None]
        *outer, digit = digits
        if digit.axis != REG:
            return self._over_lanes(items, outer, digit)
        groups = [items[start : start + digit.extent] for start in range(0, len(items), digit.extent)]
        found: list[_Prefix | None] = []
        for prefix, group in zip(
            self.prefixes([_fold(self.combine, x) for x in groups], outer), groups, strict=True
        ):
            found.append(prefix)
            for item in group[:-1]:
                found.append(_Prefix(self.after(found[-1], item)))
        return found

    def _over_lanes(self, items: list[Item], outer: Sequence[Digit], digit: Digit) -> list[_Prefix | None]:
        place, last = self.lane // digit.stride % digit.extent, self.lane | (digit.extent - 1) * digit.stride

        def below(item: Item, steps: int) -> _Prefix:
            return _Prefix([from_below(value, steps * digit.stride) for value in item], place >= steps)

        for level in range(digit.extent.bit_length() - 1):
            items = [self.after(below(item, 1 << level), item) for item in items]
        totals: list[Item] = (
            [[from_lane(value, last) for value in item] for item in items] if outer else items
        )
        found: list[_Prefix | None] = []
        for far, near in zip(self.prefixes(totals, outer), (below(item, 1) for item in items), strict=True):
            if far is not None:
                exists = None if far.exists is None else far.exists | near.exists
                near = _Prefix(_chosen(near.exists, self.after(far, near.item), far.item), exists)
            found.append(near)
        return found


@lowers(tile.ScanOp)
def _scan(thread: Thread, op: Op) -> list[Fragment]:
    return along_rows(thread, op, _Scan(thread, op))
