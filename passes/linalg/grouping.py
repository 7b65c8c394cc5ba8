"""Starts kernels that do not depend on each other in one launch.

Two that walk the same axes and read some of the same memory become one, which loads it once. Other small
ones run side by side, each on its own range of a grid's work items.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from mlsysc.passes.linalg.costs import MAX_ROW, count
from mlsysc.passes.linalg.expressions import Expr
from mlsysc.passes.linalg.growing import MAX_STORES, can_share_a_loop
from mlsysc.passes.linalg.kernels import Kernel
from mlsysc.passes.linalg.tensors import Tensor
from mlsysc.passes.linalg.updates import Homes

Launch = list[Kernel]
"""Kernels that share one grid."""

MAX_MOVE = 8
"""How many launches a kernel may move ahead. It keeps compile time linear, and temporaries short-lived."""
MAX_SIDE_BY_SIDE = 6
TINY_WORK = 4096
"""A kernel over so few positions fits into any launch. Larger ones need one with the same registers."""
MAX_SHORT_WORK = 1 << 22
"""A kernel over more positions than this gains less from saving a launch than from a plan of its own."""
MAX_STREAMED_WORK = 1 << 25
"""The same for a kernel with one axis, as a product with one row has, which needs no plan."""


@dataclass
class _Group:
    kernels: Launch
    reads: set[Tensor]
    writes: set[Tensor]


def group_kernels(
    kernels: Sequence[Kernel], homes: Homes, is_faster: Callable[[Kernel, Sequence[Kernel]], bool]
) -> list[Launch]:
    """The launches that run `kernels`. `is_faster` says if a kernel of dots beats those that it joins."""
    groups: list[_Group] = []
    for kernel in kernels:
        reads = {homes.get(read.data.base, read.data.base) for read in kernel.find("read")}
        writes = {homes.get(store.target.base, store.target.base) for store in kernel.stores}
        free = []
        for group in reversed(groups[-MAX_MOVE:]):
            if group.writes & (reads | writes) or group.reads & writes:
                break
            free.append(group)
        for group in reversed(free):
            if (launch := _with(group.kernels, kernel, is_faster)) is not None:
                group.kernels, group.reads, group.writes = launch, group.reads | reads, group.writes | writes
                break
        else:
            groups.append(_Group([kernel], reads, writes))
    return [group.kernels for group in groups]


def _with(
    launch: Launch, kernel: Kernel, is_faster: Callable[[Kernel, Sequence[Kernel]], bool]
) -> Launch | None:
    if any(each.requests or each.tiles for each in (*launch, kernel)):
        return None
    for at, other in enumerate(launch):
        joined = _joined(other, kernel)
        if joined is not None and (not joined.find("dot") or is_faster(joined, [other, kernel])):
            return [*launch[:at], joined, *launch[at + 1 :]]
    is_tiny = min(count(axis.extent for axis in _all_axes(each)) for each in (launch[0], kernel)) <= TINY_WORK
    is_alike = is_tiny or bool(launch[0].folds) == bool(kernel.folds)
    fits = len(launch) < MAX_SIDE_BY_SIDE and all(map(_is_short, (launch[0], kernel)))
    return [*launch, kernel] if is_alike and fits else None


def _all_axes(kernel: Kernel) -> list[Expr]:
    return list(dict.fromkeys([*kernel.axes, *(axis for fold in kernel.folds for axis in fold.bound)]))


def _is_short(kernel: Kernel) -> bool:
    """Dots are left out, since their loops are planned for a whole kernel, and so are rows for a cluster."""
    if any((fold.bound[-1].extent.number or 0) > MAX_ROW for fold in kernel.folds if fold.bound):
        return False
    extents = [axis.extent for axis in _all_axes(kernel)]
    is_static = all(extent.number for extent in extents)
    most = MAX_STREAMED_WORK if len(kernel.axes) == 1 else MAX_SHORT_WORK
    return is_static and count(extents) <= most and not kernel.find("dot", "softmax_dot", "scan")


def _joined(first: Kernel, second: Kernel) -> Kernel | None:
    """One kernel for the stores of both, if they are alike and share a load."""
    ours, theirs = _all_axes(first), _all_axes(second)
    if [axis.extent for axis in ours] != [axis.extent for axis in theirs] or len(first.axes) != len(
        second.axes
    ):
        return None
    renamed = dict(zip(theirs, ours, strict=True))
    second = second.rewritten(lambda expr: renamed.get(expr, expr))
    joined = replace(first, stores=first.stores + second.stores)
    if len(joined.stores) > MAX_STORES or joined.find("softmax_dot", "scan"):
        return None
    if bool(first.folds) != bool(second.folds) or len({(f.op, f.bound, f.axes) for f in joined.folds}) > 1:
        return None
    if dots := joined.find("dot"):
        return joined if all(can_share_a_loop(dot, dots[0]) for dot in dots) else None
    shared = set(first.find("read")) & set(second.find("read"))
    return joined if any(read.axes == set(ours) for read in shared) else None
