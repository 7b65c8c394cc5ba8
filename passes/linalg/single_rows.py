"""Gives a matrix of one row its axis back, so that its product is a dot, and is scheduled like any other.

Dimensions of size one have no axis while ops are fused, and such a product is then a plain reduction.
"""

from mlsysc.passes.kit import index_type
from mlsysc.passes.linalg.expressions import (
    FOLDED_OPERANDS,
    Expr,
    axes_of,
    find,
    make,
    narrowest,
    number,
    substitute,
)
from mlsysc.passes.linalg.fusion import MAX_PRODUCTS, Kernel, can_share_a_loop
from mlsysc.passes.linalg.reductions import as_dot


def single_row_dot(fold: Expr, row: Expr) -> Expr | None:
    """`fold` as a dot whose rows are along `row`, if it multiplies a matrix of one row by another."""
    if fold.op != "reduce" or fold.data not in ("arith.addf", "arith.addi"):
        return None
    term = fold.operands[0]
    for vector in map(narrowest, term.operands):
        if vector.op == "read" and vector.axes < term.axes and number(1) in vector.data.shape[-2:-1]:
            *batch, _, last = vector.operands
            matrix = vector.data.read([*batch, row, last])
            dot = as_dot(substitute(term, {vector: matrix}), fold.bound)
            return dot if dot is not None and dot.type == fold.type else None
    return None


def row_axis() -> Expr:
    """An axis with one position."""
    return make("axis", (), index_type(), ("row", number(1)))


def with_single_rows(kernel: Kernel) -> Kernel:
    """`kernel`, with dots for its reductions if all are products of one row."""
    folds = find(kernel.value, *FOLDED_OPERANDS)
    if not 0 < len(folds) <= MAX_PRODUCTS or kernel.target.shape[-2:-1] != (number(1),):
        return kernel
    dots = {}
    for fold in folds:
        with fold.location:
            dot = single_row_dot(fold, row_axis())
        if dot is None or fold.axes != axes_of(kernel.axes):
            return kernel
        dots[fold] = dot
    if not all(can_share_a_loop(dot, dots[folds[0]]) for dot in dots.values()):
        return kernel
    axes = (*kernel.axes[:-2], row_axis(), kernel.axes[-1])
    return Kernel(kernel.target, axes, substitute(kernel.value, dots))
