"""Takes out of an attention's mask what hides nothing.

`transformers` writes "every key" as `query >= 0`, and padding as `(query >= 0) & is_real[key]`. Stored as it
stands, such a mask is a matrix for each sequence, where a row or nothing would do.
"""

import torch
from torch import fx

from mlsysc.torch import attention
from mlsysc.torch.aten import Kind
from mlsysc.torch.nodes import kind_of, value_of

aten = torch.ops.aten
_PLACES = {attention.FORWARD: 3, attention.BACKWARD: 6}


def narrow_masks(graph: fx.Graph) -> None:
    for node in graph.nodes:
        mask = node.args[_PLACES[node.target]] if node.target in _PLACES else None
        if mask is not None and value_of(mask).dtype == torch.bool:
            node.update_arg(_PLACES[node.target], _narrowed(mask))


def _narrowed(mask: fx.Node) -> fx.Node | None:
    """A mask that broadcasts to this one, or None if it is true everywhere."""
    if mask.target in (aten.expand.default, aten.alias.default):
        return _narrowed(mask.args[0])
    if mask.target is aten.bitwise_and.Tensor and all(isinstance(each, fx.Node) for each in mask.args):
        left, right = map(_narrowed, mask.args)
        return mask if left and right else left or right
    if mask.target is aten.full.default and mask.args[1] is True:
        return None
    is_test = mask.target is aten.ge.Scalar and mask.args[1] == 0
    return None if is_test and _is_position(mask.args[0]) else mask


def _is_position(x: object) -> bool:
    """Whether it is a whole number that is not negative, or a tensor of such."""
    if not isinstance(x, fx.Node):
        return isinstance(x, int) and 0 <= x < 2**31
    if kind_of(x) is Kind.VIEW:
        return _is_position(x.args[0])
    if getattr(value_of(x), "dtype", None) != torch.int64:
        return False
    if x.target is torch.ops.prims.iota.default:
        return _is_position(x.kwargs["start"]) and _is_position(x.kwargs["step"])
    if x.target is aten.arange.start_step:
        return _is_position(x.args[0]) and all(map(_is_position, x.args[2:]))
    return x.target is aten.add.Tensor and not x.kwargs and all(map(_is_position, x.args))
