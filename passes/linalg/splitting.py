"""Splits a long reduction with few results in two, so that its first half fills the GPU.

    total = sum(x[j] for j)    ->    parts[p] = sum(x[p * chunk + j] for j);  total = sum(parts[p] for p)

The order of the sum is still fixed, so results do not change from run to run.
"""

from mlsysc.passes.linalg.expressions import (
    FOLDED_OPERANDS,
    Expr,
    choose,
    compare,
    find,
    make,
    new_axis,
    number,
    product,
    substitute,
)
from mlsysc.passes.linalg.reductions import identity_of
from mlsysc.passes.linalg.single_rows import row_axis, single_row_dot
from mlsysc.passes.linalg.tensors import Function, Tensor
from mlsysc.passes.linalg.tiling import CROSSED_WIDTH, TILE_ELEMENTS, contiguous_axes

ENOUGH_ITEMS = 128
"""With this many work items, about one for each SM, a reduction is left whole."""
WANTED_ITEMS = 1024
MIN_STEPS = 16
"""A loop over fewer tiles than this takes less time than a second launch."""


def split_long_reductions(function: Function) -> None:
    """Split each reduction of static sizes that would leave most SMs idle."""
    tensors, function.tensors = function.tensors, []
    for tensor in tensors:
        folds = [] if tensor.element is None else find(tensor.element, *FOLDED_OPERANDS)
        if len(folds) == 1 and folds[0].op == "reduce":
            with tensor.location:
                _split(function, tensor, folds[0])
        function.add(tensor)


def _split(function: Function, tensor: Tensor, fold: Expr) -> None:
    items, length = product(tensor.shape).number, product(axis.extent for axis in fold.bound).number
    if not items or not length or single_row_dot(fold, row_axis()) is not None:
        return
    value, (outer, *inner) = fold.operands[0], fold.bound
    width = 1 if set(contiguous_axes(value)) <= set(fold.bound) else min(items, CROSSED_WIDTH)
    items, step = -(-items // width), TILE_ELEMENTS // width
    if items >= ENOUGH_ITEMS or length < MIN_STEPS * step:
        return
    extent = outer.extent.number
    chunk = -(-extent // min(WANTED_ITEMS // items, length // step))
    chunk += 0 if inner else -chunk % step
    count = number(-(-extent // chunk))
    part, within, again = new_axis(count), new_axis(number(chunk)), new_axis(count)
    position = part * chunk + within
    value = substitute(value, {outer: position})
    if extent % chunk:
        value = choose(compare("slt", position, outer.extent), value, identity_of(fold.data, fold.type))
    over = [axis for axis in (within, *inner) if axis.op == "axis"]
    element = make("reduce", (value, *over), fold.type, fold.data)
    parts = function.define((*tensor.sizes, count), (*tensor.axes, part), element)
    total = make("reduce", (parts.at((*tensor.axes, again)), again), fold.type, fold.data)
    assert tensor.element is not None
    tensor.element = substitute(tensor.element, {fold: total})
