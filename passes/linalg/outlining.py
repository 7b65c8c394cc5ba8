"""Cuts the one large formula that a loop leaves into tensors of the kind that ops make.

Each fold and each factor of a dot becomes a tensor, so that fusion can again choose which to store.
"""

from collections.abc import Sequence

from mlsysc.passes.kit import index_type
from mlsysc.passes.linalg.expressions import Expr, find, make, narrowest, resize, rewrite, substitute
from mlsysc.passes.linalg.reductions import fold, identity_of, summand_of
from mlsysc.passes.linalg.supported import NotATiling
from mlsysc.passes.linalg.tensors import Function, Tensor


def outlined(function: Function, results: Sequence[Tensor]) -> list[Tensor]:
    """Add the results of a loop to `function`, with the loop's steps as their tiles."""
    known: dict[Expr, Tensor] = {}
    return [_outlined(function, result, known) for result in results]


def _outlined(function: Function, result: Tensor, known: dict[Expr, Tensor]) -> Tensor:
    rank, steps = len(result.axes), function.steps
    steps = steps | {axis: steps[at - rank] for at, axis in enumerate(result.axes) if at - rank in steps}

    def tensor_for(element: Expr) -> Expr:
        """Formulas that differ only in the names of their axes share a tensor."""
        others = sorted(element.axes - set(result.axes), key=lambda axis: axis.serial)
        axes = [axis for axis in (*result.axes[:-1], *others, *result.axes[-1:]) if axis in element.axes]
        own = [
            make("axis", (), index_type(), (("outlined", at), axis.extent)) for at, axis in enumerate(axes)
        ]
        key = substitute(element, dict(zip(axes, own, strict=True)))
        if key not in known:
            known[key] = function.define([axis.extent for axis in axes], own, key)
            names = dict(zip(axes, own, strict=True)) | {axis: axis for axis in narrowest(element).bound}
            known[key].tiles = {names[axis]: steps[axis] for axis in names if steps.get(axis, 1) > 1}
        return known[key].at(axes)

    def rule(expr: Expr) -> Expr:
        if not expr.bound:
            return expr
        if any(not old.operands for old in find(expr, "carried")):
            raise NotATiling("it needs the output of the op around it")
        if expr.op == "recurrence":
            return tensor_for(expr)
        combiner, value = summand_of(expr)  # Whether it is a dot depends on the axes that it has now.
        expr = fold(combiner, value, expr.bound, identity_of(combiner, value.type))
        if expr.op == "dot":
            factors = [resize(tensor_for(narrowest(each)), each.type) for each in expr.operands[:2]]
            expr = make("dot", (*factors, *expr.bound), expr.type)
        return tensor_for(expr)

    assert result.element is not None
    (element,) = rewrite([result.element], rule)
    if element.op == "read" and element.operands == result.axes and element.data in known.values():
        return element.data  # type: ignore[no-any-return]
    tensor = function.define(result.sizes, result.axes, element)
    tensor.is_local = not element.axes <= set(result.axes)  # A loop in the body of a linalg op.
    tensor.tiles = {axis: steps[axis] for axis in result.axes if steps.get(axis, 1) > 1}
    return tensor
