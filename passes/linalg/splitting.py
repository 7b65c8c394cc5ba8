"""Splits a long reduction with few results in two, so that its first half fills the GPU.

    total = sum(x[j] for j)    ->    parts[p] = sum(x[p * chunk + j] for j);  total = sum(parts[p] for p)

The order of the sum is still fixed, so results do not change from run to run.
"""

from mlsysc.passes.linalg.convolutions import has_small_window
from mlsysc.passes.linalg.expressions import (
    Expr,
    apply,
    choose,
    compare,
    folds_in,
    make,
    new_axis,
    number,
    product,
    substitute,
)
from mlsysc.passes.linalg.indices import contiguous_axes, flatten
from mlsysc.passes.linalg.reductions import identity_of
from mlsysc.passes.linalg.tensors import Function, Tensor, true_axes
from mlsysc.passes.linalg.tiling import CROSSED_WIDTH, TILE_ELEMENTS

ENOUGH_ITEMS = 128
"""With this many work items, about one for each SM, a reduction is left whole."""
WANTED_ITEMS = 1024
MIN_STEPS = 16
"""A loop over fewer tiles than this takes less time than a second launch."""
DYNAMIC_PARTS = 64
"""The most parts of a sum whose length is not known."""


def split_long_reductions(function: Function) -> None:
    """Split each reduction that would leave most SMs idle."""
    tensors, function.tensors = function.tensors, []
    for tensor in tensors:
        folds = folds_in(tensor.element)
        is_open = not (tensor.is_one_row or tensor.tiles or tensor.request)
        if len(folds) == 1 and folds[0].op == "reduce" and is_open and not has_small_window(folds[0]):
            with tensor.location:
                _split(function, tensor, folds[0])
        function.add(tensor)


def _split(function: Function, tensor: Tensor, fold: Expr) -> None:
    results, length = product(tensor.shape).number, product(axis.extent for axis in fold.bound).number
    value = fold.operands[0]
    is_across = not set(contiguous_axes(value)) <= set(fold.bound)
    if not results or (length is None and results > 1 and not is_across):
        return
    width = min(results, CROSSED_WIDTH) if is_across else 1
    items, step = -(-results // width), TILE_ELEMENTS // width
    if items >= ENOUGH_ITEMS or (length is not None and length < MIN_STEPS * step):
        return
    wanted = min(WANTED_ITEMS // items, DYNAMIC_PARTS if length is None else length // step)
    kept, (outer, *inner) = list[Expr](), fold.bound
    while inner and 2 * (outer.extent.number or wanted) <= wanted:  # A short axis is all parts.
        kept, wanted, (outer, *inner) = [*kept, outer], wanted // outer.extent.number, inner
    multiple = 1 if inner else step
    chunk = apply("arith.ceildivui", outer.extent, wanted * multiple) * multiple
    parts = number(wanted) if chunk.number is None else apply("arith.ceildivui", outer.extent, chunk)
    part, within = new_axis(parts), new_axis(chunk)
    position = flatten([part, within], [parts, chunk])
    value = substitute(value, {outer: position})
    if (outer.extent % chunk).number != 0:
        value = choose(compare("slt", position, outer.extent), value, identity_of(fold.data, fold.type))
    if over := true_axes([within, *inner]):
        value = make("reduce", (value, *over), fold.type, fold.data)
    sizes = [*(axis.extent for axis in kept), parts]
    sums = function.define((*sizes, *tensor.sizes), (*kept, part, *tensor.axes), value)
    again = list(map(new_axis, sizes))
    total = make("reduce", (sums.at((*again, *tensor.axes)), *true_axes(again)), fold.type, fold.data)
    assert tensor.element is not None
    tensor.element = substitute(tensor.element, {fold: total})
