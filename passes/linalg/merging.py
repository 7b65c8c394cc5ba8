"""Joins neighbouring axes that a kernel always walks together.

`y[b, l, n] = sum(x[b, l, k] * w[n, k])` has `b * l` rows, whatever `l` is. Tiles that span both waste less.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import pairwise

from mlsysc.passes.kit import element_bytes
from mlsysc.passes.linalg.expressions import Expr, make, new_axis, number, postorder
from mlsysc.passes.linalg.indices import flatten, parts_of, rejoined
from mlsysc.passes.linalg.kernels import Kernel
from mlsysc.passes.linalg.supported import ALIGNED_BYTES, MAX_EXTENT
from mlsysc.passes.linalg.tensors import Tensor, joined_view

LONG_ROW = 256


def merge_axes(kernel: Kernel) -> Kernel:
    """`kernel`, with as few axes as it can have without dividing."""
    with kernel.location:
        kernel = kernel.rewritten(_without_divisions)
        while True:
            pairs = (pair for pair in _neighbours(kernel) if _can_merge(kernel, *pair))
            pair = next((pair for pair in pairs if not _tells_apart(kernel, *pair)), None)
            if pair is None:
                return kernel
            kernel = merged(kernel, *pair, new_axis(pair[0].extent * pair[1].extent))


def _neighbours(kernel: Kernel) -> list[tuple[Expr, Expr]]:
    return [
        pair for group in (kernel.axes, *(fold.bound for fold in kernel.folds)) for pair in pairwise(group)
    ]


def _can_merge(kernel: Kernel, outer: Expr, inner: Expr) -> bool:
    if outer in kernel.tiles or inner in kernel.tiles:
        return False
    positions = (outer.extent * inner.extent).number
    if positions is not None:
        return bool(0 < positions <= MAX_EXTENT)
    # An array may have more than 2^31 elements, but not that many rows: a launch refuses those.
    return inner in kernel.axes[:-1]


def _is_split_by(axes: Sequence[Expr], outer: Expr, inner: Expr) -> bool:
    return (outer in axes or inner in axes) and (outer, inner) not in pairwise(axes)


def _tells_apart(kernel: Kernel, outer: Expr, inner: Expr) -> bool:
    """Whether anything needs one of the two axes without the other."""
    places = [store.target.read(store.index) for store in kernel.stores]
    for expr in postorder([*kernel.roots, *places]):
        operands = expr.operands[: len(expr.operands) - len(expr.bound)]
        if expr.op in ("read", "flat"):
            positions, sizes = parts_of(expr) if expr.op == "flat" else (operands, expr.data.shape)
            wide = [pair for pair in zip(positions, sizes, strict=True) if pair[1].number != 1]
            uses = positions.count(outer) + positions.count(inner)
            if uses and (uses > 2 or ((outer, outer.extent), (inner, inner.extent)) not in pairwise(wide)):
                return True
        elif outer in operands or inner in operands or _is_split_by(expr.bound, outer, inner):
            return True
    return any(
        store.value in (outer, inner) or _is_split_by(store.axes, outer, inner) for store in kernel.stores
    )


def merged(kernel: Kernel, outer: Expr, inner: Expr, both: Expr) -> Kernel:
    """`kernel` with the axis `both` for two neighbours. What tells them apart gets them by division."""
    parts = {outer: both // inner.extent, inner: both % inner.extent}

    def joined(axes: Sequence[Expr]) -> tuple[Expr, ...]:
        return tuple(both if axis is parts[outer] else axis for axis in axes if axis is not parts[inner])

    def rule(expr: Expr) -> Expr:
        if expr.bound:
            folded = expr.operands[: -len(expr.bound)]
            return make(expr.op, (*folded, *joined(expr.bound)), expr.type, expr.data)
        return parts.get(expr) or _without_divisions(expr)

    kernel = kernel.rewritten(rule)
    stores = []
    for store in kernel.stores:
        target, index = _joined_place(store.target, store.index)
        stores.append(replace(store, target=target, axes=joined(store.axes), index=index))
    return replace(kernel, axes=joined(kernel.axes), stores=stores)


def with_aligned_stores(kernel: Kernel, outputs: Collection[Tensor]) -> Kernel:
    """An elementwise kernel whose results have long rows of an odd length walks them as one row.

    Its loads are then the narrow ones, and the L1 cache makes those cheaper than narrow stores.
    """
    if len(kernel.axes) != 2 or any(root.walks for root in kernel.roots):
        return kernel
    rows, length = (axis.extent.number for axis in kernel.axes)
    is_odd = all(
        store.target.base in outputs
        and (store.index, store.target.base.update) == (kernel.axes, None)
        and (length or 0) * element_bytes(store.value.type) % ALIGNED_BYTES
        for store in kernel.stores
    )
    with kernel.location:
        is_worth = is_odd and rows and length >= LONG_ROW and _can_merge(kernel, *kernel.axes)
        return merged(kernel, *kernel.axes, new_axis(number(rows * length))) if is_worth else kernel


def without_unit_dimensions(expr: Expr) -> Expr:
    """Joins each dimension of size one with the one before. Its stride may be one that TMA cannot take."""
    if expr.op != "read":
        return expr
    groups: list[tuple[int, ...]] = []
    for at, (position, size) in enumerate(zip(expr.operands, expr.data.shape, strict=True)):
        if groups and (position.number, size.number) == (0, 1):
            groups[-1] += (at,)
        else:
            groups.append((at,))
    if len(groups) == len(expr.operands):
        return expr
    return joined_view(expr.data, tuple(groups)).read([expr.operands[group[0]] for group in groups])


def _without_divisions(expr: Expr) -> Expr:
    if expr.op == "flat":
        return flatten(*parts_of(expr))
    if expr.op == "read":
        tensor, index = _joined_place(expr.data, expr.operands)
        return tensor.read(index)
    return expr


def _joined_place(tensor: Tensor, index: Sequence[Expr]) -> tuple[Tensor, tuple[Expr, ...]]:
    joined, groups = rejoined(index, tensor.shape)
    is_plain = len(joined) == len(index) and (tensor.source is None or not groups)
    return (tensor if is_plain else joined_view(tensor, groups)), tuple(joined)
