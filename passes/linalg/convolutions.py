"""Makes a convolution a product whose one factor gathers its rows, and never stores padding.

    y[n, h, w, f] = sum(x[n, h + r - 1, w + s - 1, c] * k[f, r, s, c] for r, s, c)
    y[p, f] = sum(x[p // HW, p // W % H + t // SC - 1, p % W + t // C % S - 1, t % C] * k[f, t] for t)

Every tile is then full, whatever the image's size, and the sum is one loop. Where a tile's depth divides
the channels, `t // C` is the same throughout a tile, so each row of the gather is contiguous. Pooling and
depthwise convolutions have no dot, but their pixels are joined in the same way.
"""

import math
from collections.abc import Collection, Sequence
from itertools import pairwise

from mlsysc.passes.linalg.expressions import Expr, axes_of, find, make, new_axis, postorder, predicate_of
from mlsysc.passes.linalg.indices import plain_axes, terms_of
from mlsysc.passes.linalg.kernels import Kernel
from mlsysc.passes.linalg.merging import merged
from mlsysc.passes.linalg.supported import MAX_EXTENT

FULL_DEPTH = 16
"""An axis this long fills a tensor core's instruction."""
MAX_WINDOW = 256
"""The most positions in a window that is summed one position at a time."""


def without_padding(expr: Expr) -> Expr:
    """A read in place of its test against the bounds, since memory gives zeros outside them anyway."""
    if expr.op != "arith.select" or predicate_of(expr.operands[0]) != "ult":
        return expr
    inside, read, padding = expr.operands
    places = zip(read.operands, read.data.shape, strict=True) if read.op == "read" else ()
    return read if repr(padding.number) in ("0", "0.0") and inside.operands in places else expr


def sliding_axes(fold: Expr) -> frozenset[Expr]:
    """The axes along which `fold` moves a window, or takes steps of more than one, through its input."""
    positions = [at for read in find(fold, "read") for at in read.operands if not at.reads]
    if fold.op == "dot":
        return fold.axes & axes_of(at for at in positions if _is_window(at, fold) or _is_strided(at))
    return fold.axes & axes_of(at for at in positions if _is_window(at, fold))


def _is_window(position: Expr, fold: Expr) -> bool:
    is_mixed = position.axes & fold.axes and position.axes & set(fold.bound)
    return bool(is_mixed) and plain_axes([position]) is None


def _is_strided(position: Expr) -> bool:
    return position.op != "flat" and any(
        term.op == "axis" and by > 1 for term, by in terms_of(position).items()
    )


def with_joined_pixels(kernel: Kernel) -> Kernel:
    """`kernel` with one axis for the positions of its window, and for a dot, one axis for its sum."""
    kernel = kernel.rewritten(_longest_sum_last)
    folds = kernel.folds
    if len(folds) != 1 or kernel.tiles or not has_small_window(folds[0]):
        return kernel
    sliding = sliding_axes(folds[0])
    with kernel.location:
        if folds[0].op == "reduce":
            others = set() if kernel.axes[-1] in sliding else set(kernel.axes[:-1])
            return _with_one_axis(kernel, kernel.axes, sliding | others)
        image, weights = sorted(folds[0].operands[:2], key=lambda factor: not factor.axes & sliding)
        order = _order_of_sum(folds[0], image, weights)
        if order is not None:
            dot = folds[0]
            ordered = make("dot", (*dot.operands[:2], *order), dot.type)
            kernel = _with_one_axis(kernel.rewritten(lambda x: ordered if x is dot else x), order, order)
        return _with_one_axis(kernel, kernel.axes, image.axes - weights.axes)


def has_small_window(fold: Expr) -> bool:
    """Whether `fold` is a convolution or a pooling, with more places for its window than it has inside."""
    sliding = sliding_axes(fold) if fold.op in ("dot", "reduce") else frozenset()
    sizes = [axis.extent.number or FULL_DEPTH for axis in fold.bound]
    return bool(sliding) and (fold.op == "dot" or math.prod(sizes) <= MAX_WINDOW)


def _longest_sum_last(expr: Expr) -> Expr:
    """A dot tiles its last axis and steps along the others."""
    if expr.op != "dot":
        return expr
    axes = sorted(expr.bound, key=lambda axis: min(axis.extent.number or FULL_DEPTH, FULL_DEPTH))
    return make("dot", (*expr.operands[:2], *axes), expr.type)


def _order_of_sum(dot: Expr, image: Expr, weights: Expr) -> list[Expr] | None:
    """The weights' order, but with the image's channels last if they are so in memory.

    None leaves a loop for each axis, which is better if a tile would then reach from one pixel to the next.
    """
    if any(not axis.extent.number for axis in dot.bound):
        return None
    order = [axis for axis in postorder([weights]) if axis in dot.bound]
    last = [read.operands[-1] for read in find(image, "read") if read.operands]
    channels = next((axis for axis in order if axis in last), None)
    if channels is None:
        return order
    if channels.extent.number > FULL_DEPTH and channels.extent.number % FULL_DEPTH:
        return None
    return sorted(order, key=lambda axis: axis is channels)


def _with_one_axis(kernel: Kernel, axes: Sequence[Expr], among: Collection[Expr]) -> Kernel:
    """Joins those neighbours in `axes` that are both in `among`."""
    run: Expr | None = None
    for outer, inner in pairwise(axes):
        outer, run = run or outer, None
        if inner in among and (outer in among or outer not in axes):
            positions = (outer.extent * inner.extent).number
            if positions is None or 0 < positions <= MAX_EXTENT:
                run = new_axis(outer.extent * inner.extent)
                kernel = merged(kernel, outer, inner, run)
    return kernel
