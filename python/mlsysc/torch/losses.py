"""Saves passes over the logits of a cross-entropy, which are the largest tensor of a language model."""

import math
from functools import partial

import torch
from torch import fx

from mlsysc.passes.linalg.costs import MAX_ROW
from mlsysc.torch.nodes import added, is_tensor, value_of
from mlsysc.torch.sizes import are_equal, static

aten = torch.ops.aten
_FILLS = (aten.full.default, aten.full_like.default)
PIECE = 2048


def sum_one_hot(total: fx.Node) -> None:
    """The gradient sums rows in which only the label's element is not zero."""
    product = total.args[0]
    if product.target is not aten.mul.Tensor or not all(map(is_tensor, product.args)) or total.kwargs:
        return
    hot, weights = product.args
    if hot.target is not aten.scatter.value or hot.args[0].target not in _FILLS or hot.args[0].args[1] != 0:
        return
    _, axis, places, value = hot.args
    is_one_each = all(are_equal(value_of(x).shape, value_of(total).shape) for x in (places, weights))
    is_alike = len({value_of(x).dtype for x in (hot, weights, total)}) == 1
    if total.args[1:] == ([axis], True) and is_one_each and is_alike:
        total.target, total.args = aten.mul.Tensor, (weights, value)


def sum_in_pieces(total: fx.Node) -> None:
    """`exp(x - max(x)).sum()` reads a row that is too long for registers once: each piece has its maximum."""
    if (top := _maximum_before(total)) is None:
        return
    x, call = top.args[0], partial(added, top)
    length, lowest = value_of(x).shape[-1], torch.finfo(torch.float32).min
    with top.graph.inserting_before(top):
        padded = call(aten.constant_pad_nd.default, x, [0, -length % PIECE], -math.inf)
        pieces = call(aten.view.default, padded, [-1, -(-length // PIECE), PIECE])
        tops = call(aten.amax.default, pieces, [2], True)
        shifted = call(aten.sub.Tensor, pieces, call(aten.clamp.default, tops, lowest))
        sums = call(aten.sum.dim_IntList, call(aten.exp.default, shifted), [2], True)
        highest = call(aten.amax.default, tops, [1], True)
        scaled = call(aten.mul.Tensor, sums, call(aten.exp.default, call(aten.sub.Tensor, tops, highest)))
        whole = call(aten.sum.dim_IntList, scaled, [1], True)
    shape = [-1 if static(size) is None else int(size) for size in value_of(top).shape]
    top.target, top.args = aten.view.default, (highest, shape)
    total.target, total.args = aten.view.default, (whole, shape)


def _maximum_before(total: fx.Node) -> fx.Node | None:
    power = total.args[0]
    if power.target is not aten.exp.default or power.args[0].target is not aten.sub.Tensor:
        return None
    (x, top), example = power.args[0].args, value_of(power)
    if not is_tensor(top) or top.target is not aten.amax.default or top.args != (x, *total.args[1:]):
        return None
    is_last = total.args[1:] in (([-1], True), ([example.dim() - 1], True))
    is_plain = example.dtype == torch.float32 and not (total.kwargs or power.args[0].kwargs)
    if not (is_last and is_plain and value_of(x).is_contiguous() and example.dim()):
        return None
    fits = sum(static(size) is None for size in example.shape) < 2 and static(example.numel()) != 0
    return top if fits and (static(example.shape[-1]) or 0) > MAX_ROW else None
