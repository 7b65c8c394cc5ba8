"""Takes out of an attention's mask what hides nothing, and what `is_causal` can say.

`transformers` writes "every key" as `query >= 0`, and padding as `(key <= query) & is_real[key]`. Stored as
it stands, such a mask is a matrix for each sequence, where a row or nothing would do.
"""

import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch._subclasses.fake_tensor import unset_fake_temporarily

from mlsysc.torch import attention
from mlsysc.torch.aten import TABLE, Kind
from mlsysc.torch.nodes import added, is_tensor, kind_of, value_of
from mlsysc.torch.sizes import static

aten = torch.ops.aten
_PLACES = {attention.FORWARD: (0, 3, 5), attention.BACKWARD: (1, 6, 8)}
"""Where the queries, the mask and `causal` are among the arguments. The keys follow the queries."""
MOST_EVALUATED = 2**28
"""A constant with more elements is not worth its memory while compiling."""


class _Mask(NamedTuple):
    rest: fx.Node | None
    """What is left, which broadcasts to the mask."""
    is_causal: bool = False


def narrow_masks(graph: fx.Graph) -> None:
    masks = _Masks(graph)
    for node in graph.nodes:
        if node.target in _PLACES:
            queries, place, causal = _PLACES[node.target]
            mask, lengths = node.args[place], [value_of(x).shape[2] for x in node.args[queries : queries + 2]]
            if mask is not None and value_of(mask).dtype == torch.bool:
                rest, is_causal = masks.narrowed(mask, *map(static, lengths))
                node.update_arg(place, rest)
                node.update_arg(causal, node.args[causal] or is_causal)


class _Masks:
    def __init__(self, graph: fx.Graph) -> None:
        self.graph, self.constants = graph, set[fx.Node]()
        for node in graph.nodes:
            is_fixed = node.target in TABLE and self.constants.issuperset(node.all_input_nodes)
            if is_fixed and is_tensor(node) and 0 < (static(value_of(node).numel()) or 0) <= MOST_EVALUATED:
                self.constants.add(node)
        self.narrowed, self.evaluated = functools.cache(self._narrowed), functools.cache(self._evaluated)

    def _narrowed(self, mask: fx.Node, queries: int | None, keys: int | None) -> _Mask:
        if mask.target in (aten.expand.default, aten.alias.default):
            return self.narrowed(mask.args[0], queries, keys)
        if mask.target is aten.bitwise_and.Tensor and all(isinstance(each, fx.Node) for each in mask.args):
            parts = [self.narrowed(each, queries, keys) for each in mask.args]
            left, right = (part.rest for part in parts)
            rest = left or right
            if left and right:
                with self.graph.inserting_before(mask):
                    rest = mask if (left, right) == mask.args else added(mask, mask.target, left, right)
            return _Mask(rest, any(part.is_causal for part in parts))
        if mask.target is aten.ge.Scalar and mask.args[1] == 0 and _is_position(mask.args[0]):
            return _Mask(None)
        if mask in self.constants:
            with unset_fake_temporarily():
                visible = self.evaluated(mask)
                if visible.all():
                    return _Mask(None)
                is_matrix = visible.shape[-2:] == (queries, keys)
                if is_matrix and visible.equal(torch.ones_like(visible).tril()):
                    return _Mask(None, is_causal=True)
        return _Mask(mask)

    def _evaluated(self, node: fx.Node) -> Tensor:
        args, kwargs = fx.map_arg((node.args, node.kwargs), self.evaluated)
        return node.target(*args, **kwargs)


def _is_position(x: Any) -> bool:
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
