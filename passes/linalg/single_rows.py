"""Products with one row. Dimensions of size one have no axis, so such a product is read as a reduction.

Where each result sums a contiguous row of the matrix, that is also the fastest form: every work item
streams a few whole rows, needs no second kernel, and can compute the vector for itself. Any other such
product gets its axis back, and is then a dot that is scheduled like any other.
"""

from dataclasses import replace

from mlsysc.passes.kit import Schedule, index_type
from mlsysc.passes.linalg.expressions import (
    Expr,
    bits_of,
    folds_in,
    make,
    narrowest,
    number,
    substitute,
)
from mlsysc.passes.linalg.growing import MAX_PRODUCTS, can_share_a_loop
from mlsysc.passes.linalg.indices import contiguous_axes
from mlsysc.passes.linalg.kernels import Kernel
from mlsysc.passes.linalg.reductions import as_dot
from mlsysc.passes.linalg.tensors import Function

DOT_KEYS = {"tile", "stages", "copy", "mma", "split_k", "stream_k", "swap", "warp_specialize", "cluster"}
"""Schedule keys that ask for a dot."""


def mark_single_rows(function: Function, request: Schedule) -> None:
    """Choose the products with one row that are to be dots."""
    for tensor in function.tensors:
        for fold in folds_in(tensor.element):
            with fold.location:
                dot = _as_dot(fold)
            if dot is not None:
                asked = request | tensor.request.schedule if tensor.request else request
                streams = set(contiguous_axes(fold)) <= set(fold.bound) and bits_of(dot.operands[0].type) > 8
                tensor.is_one_row = not streams or bool(DOT_KEYS & asked.keys())


def _as_dot(fold: Expr) -> Expr | None:
    if fold.op != "reduce" or fold.data not in ("arith.addf", "arith.addi"):
        return None
    term = fold.operands[0]
    for vector in map(narrowest, term.operands):
        if vector.op == "read" and vector.axes < term.axes and number(1) in vector.data.shape[-2:-1]:
            *batch, _, last = vector.operands
            matrix = vector.data.read([*batch, _row_axis(), last])
            dot = as_dot(substitute(term, {vector: matrix}), fold.bound)
            return dot if dot is not None and dot.type == fold.type else None
    return None


def _row_axis() -> Expr:
    """An axis with one position."""
    return make("axis", (), index_type(), ("row", number(1)))


def with_single_rows(kernel: Kernel) -> Kernel:
    """`kernel`, with dots for its reductions if all are products of one row."""
    folds = kernel.folds
    if not kernel.is_one_row or len(folds) > MAX_PRODUCTS:
        return kernel
    if any(store.target.shape[-2:-1] != (number(1),) or store.target.update for store in kernel.stores):
        return kernel
    dots = {}
    for fold in folds:
        with fold.location:
            dot = _as_dot(fold)
        if dot is None or fold.axes != set(kernel.axes):
            return kernel
        dots[fold] = dot
    if not all(can_share_a_loop(dot, dots[folds[0]]) for dot in dots.values()):
        return kernel
    kernel = kernel.rewritten(lambda expr: dots.get(expr, expr))
    axes = (*kernel.axes[:-1], _row_axis(), kernel.axes[-1])
    stores = [
        replace(store, axes=axes, index=(*store.index[:-2], _row_axis(), store.index[-1]))
        for store in kernel.stores
    ]
    return replace(kernel, axes=axes, stores=stores)
