"""Stores a reordered copy of a factor that the tensor cores would get one element at a time.

A convolution of an image with its channels last sums along them. Weights with their taps last then go
through a copy, which is far smaller than the gathers that it saves:

    y[p, f] = sum(x[p + t, c] * k[f, c, t])    ->    k2[f, t, c] = k[f, c, t]
                                                     y[p, f] = sum(x[p + t, c] * k2[f, t, c])
"""

from mlsysc.passes.linalg.convolutions import FULL_DEPTH
from mlsysc.passes.linalg.costs import count
from mlsysc.passes.linalg.expressions import Expr, folds_in, new_axis, postorder, substitute
from mlsysc.passes.linalg.growing import ONE_TILE
from mlsysc.passes.linalg.indices import contiguous_axes
from mlsysc.passes.linalg.tensors import Function


def reorder_factors(function: Function) -> None:
    """Where the factors of a dot are contiguous along different summed axes, copy the smaller one."""
    tensors, function.tensors = function.tensors, []
    for tensor in tensors:
        for dot in folds_in(tensor.element):
            if dot.op == "dot" and len(dot.bound) > 1:
                small, large = sorted(dot.operands[:2], key=_positions)
                if (depth := _better_depth(dot, small, large)) is not None:
                    assert tensor.element is not None
                    with tensor.location:
                        tensor.element = substitute(tensor.element, {small: _copy(function, small, depth)})
        function.add(tensor)


def _positions(factor: Expr) -> int:
    return count(axis.extent for axis in factor.axes)


def _better_depth(dot: Expr, small: Expr, large: Expr) -> Expr | None:
    own, other = contiguous_axes(small), contiguous_axes(large)
    if small.op != "read" or len(own) != 1 or len(other) != 1 or not {*own, *other} <= set(dot.bound):
        return None
    is_reused = count(axis.extent for axis in dot.axes - small.axes) > ONE_TILE
    return other[0] if is_reused and count([own[0].extent]) < FULL_DEPTH <= count([other[0].extent]) else None


def _copy(function: Function, factor: Expr, last: Expr) -> Expr:
    axes = [*(axis for axis in postorder([factor]) if axis in factor.axes and axis is not last), last]
    own = [new_axis(axis.extent) for axis in axes]
    element = substitute(factor, dict(zip(axes, own, strict=True)))
    copy = function.define([axis.extent for axis in axes], own, element)
    copy.is_pinned = True
    return copy.read(axes)
