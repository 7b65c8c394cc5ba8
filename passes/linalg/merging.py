"""Joins neighbouring axes that a kernel always walks together.

`y[b, l, n] = sum(x[b, l, k] * w[n, k])` has `b * l` rows, whatever `l` is. Tiles that span both waste less.
"""

from itertools import pairwise

from mlsysc.passes.linalg.expressions import (
    FOLDED_OPERANDS,
    Expr,
    find,
    make,
    new_axis,
    postorder,
    substitute,
)
from mlsysc.passes.linalg.fusion import Kernel
from mlsysc.passes.linalg.indices import flatten, parts_of
from mlsysc.passes.linalg.supported import MAX_EXTENT
from mlsysc.passes.linalg.views import collapsed

FULL_DEPTH = 16
"""An axis this long fills a tensor core's instruction."""


def merge_axes(kernel: Kernel) -> Kernel:
    """`kernel`, with as few axes as its reads allow."""
    with kernel.target.location:
        while True:
            merged = (_merged(kernel, *pair) for pair in _neighbours(kernel) if _fits_an_index(kernel, *pair))
            better = next(filter(None, merged), None)
            if better is None:
                return _longest_sum_last(kernel)
            kernel = better


def _longest_sum_last(kernel: Kernel) -> Kernel:
    """A dot tiles its last axis and steps along the others, as over a convolution's channels and window."""
    reordered = {}
    for dot in find(kernel.value, "dot"):
        axes = sorted(dot.bound, key=lambda axis: min(axis.extent.number or FULL_DEPTH, FULL_DEPTH))
        with dot.location:
            reordered[dot] = make("dot", (*dot.operands[:2], *axes), dot.type)
    return Kernel(kernel.target, kernel.axes, substitute(kernel.value, reordered))


def _neighbours(kernel: Kernel) -> list[tuple[Expr, Expr]]:
    groups = [kernel.axes, *(fold.bound for fold in find(kernel.value, *FOLDED_OPERANDS))]
    return [pair for group in groups for pair in pairwise(axis for axis in group if axis.op == "axis")]


def _fits_an_index(kernel: Kernel, outer: Expr, inner: Expr) -> bool:
    positions = (outer.extent * inner.extent).number
    if positions is not None:
        return bool(positions <= MAX_EXTENT)
    # An array may have more than 2^31 elements, but not that many rows: a launch refuses those.
    return inner in [axis for axis in kernel.axes if axis.op == "axis"][:-1]


def _merged_read(read: Expr, index: list[Expr], outer: Expr, inner: Expr, both: Expr) -> Expr:
    tensor = read.data
    if outer in index and inner in index:
        first, last = index.index(outer), index.index(inner)
        wide = tuple(size for size in tensor.shape[first : last + 1] if size.number != 1)
        if wide == (outer.extent, inner.extent):
            groups: list[tuple[int, ...]] = [(at,) for at in range(len(index))]
            groups[first : last + 1] = [tuple(range(first, last + 1))]
            index[first : last + 1] = [both]
            tensor = collapsed(tensor, tuple(groups))
    return make("read", index, read.type, tensor)


def _joined(axes: list[Expr], outer: Expr, inner: Expr, both: Expr) -> list[Expr]:
    if (outer, inner) not in pairwise(axes):
        return axes
    return [both if axis is outer else axis for axis in axes if axis is not inner]


def _merged(kernel: Kernel, outer: Expr, inner: Expr) -> Kernel | None:
    """`kernel` with one axis for `outer` and `inner`, or None if something tells them apart."""
    both = new_axis(outer.extent * inner.extent)
    store = kernel.target.read(kernel.axes)
    done: dict[Expr, Expr] = {}
    for expr in postorder([kernel.value, store]):
        operands = [done[operand] for operand in expr.operands]
        with expr.location:
            if expr.op == "read":
                new = _merged_read(expr, operands, outer, inner, both)
            elif expr.op == "flat":
                sizes = dict(zip(operands, parts_of(expr)[1], strict=False))
                positions = list(sizes)
                if (sizes.get(outer), sizes.get(inner)) == (outer.extent, inner.extent):
                    positions = _joined(positions, outer, inner, both)
                if len(sizes) != len(operands) // 2:
                    return None
                new = flatten(positions, [sizes.get(position, both.extent) for position in positions])
            else:
                if expr.bound:
                    operands[-len(expr.bound) :] = _joined(list(expr.bound), outer, inner, both)
                new = make(expr.op, operands, expr.type, expr.data)
        if outer in new.operands or inner in new.operands:
            return None
        done[expr] = new
    if done[kernel.value] in (outer, inner):
        return None
    return Kernel(done[store].data, done[store].operands, done[kernel.value])
