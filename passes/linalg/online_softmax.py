"""Folds a softmax between two dots into one pass over its axis, so that the scores are never stored.

    dot(softmax(f(dot(q, k))), v)    ->    softmax_dot(f(dot(q, k)), v)

The result differs by rounding: a constant factor of `q` or `k` is applied to the scores instead, and
the weights are rounded to the type of `v` before they are normalised. A row whose scores are all -inf
gives zeros. The schedule key `online_softmax=0` keeps the input's arithmetic.
"""

import math

from mlir import ir

from mlsysc.dialects.schedule import switch
from mlsysc.passes.kit import register_key
from mlsysc.passes.linalg.expressions import (
    FOLDED_OPERANDS,
    Expr,
    apply,
    bits_of,
    choose,
    compare,
    find,
    make,
    narrowest,
    number,
    postorder,
    predicate_of,
    resize,
    substitute,
)
from mlsysc.passes.linalg.indices import add_terms, sum_of, terms_of
from mlsysc.passes.linalg.reductions import dot_operands
from mlsysc.passes.linalg.tensors import Function

register_key(
    "online_softmax",
    switch,
    True,
    "Fuse dot, softmax, dot into one kernel. This moves scales and rounds the softmax's weights.",
)

MAX_WIDTH = 256
"""The most elements in a row of `q`, `k` or `v`: a tile holds whole rows."""
MAX_DEPTH = 16
"""How many ops deep the search goes from one part of the pattern to the next."""
MAX_OFFSET = 2**30
_OPPOSITE = {"slt": "sge", "sle": "sgt", "sgt": "sle", "sge": "slt"}


def fold_softmaxes(function: Function) -> None:
    """Rewrite every dot of `function` that weighs its other operand by a softmax of a dot."""
    for tensor in function.tensors:
        for dot in [] if tensor.element is None else find(tensor.element, "dot"):
            a, b = dot.operands[:2]
            with dot.location:
                folded = len(dot.bound) == 1 and (_folded(a, b, *dot.bound) or _folded(b, a, *dot.bound))
            if folded and tensor.element is not None:
                tensor.element = substitute(tensor.element, {dot: folded})


def _folded(weights: Expr, values: Expr, along: Expr) -> Expr | None:
    values, columns = narrowest(values), values.axes - weights.axes
    if len(columns) > 1 or not _is_narrow(*columns) or str(values.type) not in ("f16", "bf16", "f32"):
        return None
    scores = _softmax_input(weights, along)
    if scores is None or bits_of(scores.type) > 32:
        return None
    scores = _inlined(scores, along)
    dots = find(scores, *FOLDED_OPERANDS)
    if len(dots) != 1 or dots[0].op != "dot" or not _is_narrow(*dots[0].bound):
        return None
    q, k = sorted(dots[0].operands[:2], key=lambda factor: along in factor.axes)
    rows = weights.axes - values.axes
    if along not in k.axes - q.axes or not rows <= q.axes - k.axes:
        return None
    scores, conditions = _unmasked(substitute(scores, {dots[0]: _scaled_afterwards(dots[0], q, k)}))
    scores, scale = _unscaled(resize(scores, ir.F32Type.get()))
    for condition in conditions:
        scores = choose(_solved_for(along, condition), scores, number(-math.inf, scores.type))
    return make("softmax_dot", (scores, values, along), scores.type, scale)


def _is_narrow(*axes: Expr) -> bool:
    return len(axes) == 1 and 0 < (axes[0].extent.number or 0) <= MAX_WIDTH


def _origin(value: Expr) -> Expr:
    """The op that computes `value`, looking through tensors and changes of precision."""
    for _ in range(MAX_DEPTH):
        if value.op in ("arith.extf", "arith.truncf"):
            value = value.operands[0]
        elif value.op == "read" and (definition := value.data.definition(value.operands)) is not None:
            value = definition
        else:
            break
    return value


def _folded_along(value: Expr, combiner: str, along: Expr) -> Expr | None:
    """What `value` folds, if it is a reduction over a whole row."""
    fold = _origin(value)
    if (fold.op, fold.data) != ("reduce", combiner) or along in fold.axes:
        return None
    if [axis.extent for axis in fold.bound] != [along.extent]:
        return None
    return _origin(substitute(fold.operands[0], {fold.bound[0]: along}))


def _softmax_input(weights: Expr, along: Expr) -> Expr | None:
    """The scores that `weights` are the softmax of."""
    weights, guard = _origin(weights), None
    if weights.op == "arith.select" and weights.operands[1].number == 0:
        guard, weights = weights.operands[0], _origin(weights.operands[2])
    if weights.op == "arith.mulf":
        power, inverse = sorted(map(_origin, weights.operands), key=lambda factor: factor.op == "arith.divf")
        if inverse.op != "arith.divf" or inverse.operands[0].number != 1:
            return None
        total = inverse.operands[1]
    elif weights.op == "arith.divf":
        power, total = _origin(weights.operands[0]), weights.operands[1]
    else:
        return None
    if power.op != "math.exp" or _folded_along(total, "arith.addf", along) is not power:
        return None
    scores, shifted = power.operands[0], _origin(power.operands[0])
    if shifted.op == "arith.subf" and along not in shifted.operands[1].axes:
        scores = shifted.operands[0]  # Whatever is taken from a whole row cancels out.
    if guard is not None:  # It may only ask for the zeros that we give a row of -inf anyway.
        test = _folded_along(guard, "arith.andi", along)
        if test is None or predicate_of(test) != "oeq" or test.operands[1].number != -math.inf:
            return None
        if _origin(test.operands[0]) is not _origin(scores):
            return None
    return scores


def _inlined(scores: Expr, along: Expr) -> Expr:
    """`scores`, with the tensors between it and a dot replaced by their definitions."""
    for _ in range(MAX_DEPTH):
        outside = postorder([scores], lambda expr: () if expr.bound or expr.op == "read" else expr.operands)
        if any(expr.bound for expr in outside):
            break
        definitions = {
            read: definition
            for read in outside
            if read.op == "read" and along in read.axes and len(read.axes) > 1
            if (definition := read.data.definition(read.operands)) is not None
        }
        if not definitions or len(definitions) > MAX_DEPTH:
            break
        scores = substitute(scores, definitions)
    return scores


def _factored(value: Expr) -> tuple[Expr, Expr] | None:
    """`value` as something times a constant."""
    if value.op == "arith.mulf":
        other, scale = sorted(value.operands, key=lambda factor: factor.number is not None)
        return None if scale.number is None else (other, resize(scale, ir.F32Type.get()))
    if value.op == "arith.divf" and value.operands[1].number:
        return value.operands[0], number(1 / value.operands[1].number, ir.F32Type.get())
    return None


def _scaled_afterwards(dot: Expr, *factors: Expr) -> Expr:
    """`dot` with constants moved out of its factors, which may then come straight from memory."""
    plain, scales = [], []
    for factor in factors:
        other, scale = _factored(_origin(factor)) or (factor, None)
        movable = (
            scale is not None and other.op != "dot" and bits_of(narrowest(other).type) <= bits_of(factor.type)
        )
        movable = movable and not find(other, *FOLDED_OPERANDS) and other.axes == factor.axes
        plain.append(other if movable else factor)
        scales += [scale] if movable and scale is not None else []
    result = make("dot", (*dot_operands(*plain), *dot.bound), dot.type)
    if len(scales) == 2:
        scales = [apply("arith.mulf", *scales)]
    return apply("arith.mulf", result, *scales) if scales else result


def _unscaled(scores: Expr) -> tuple[Expr, float]:
    """`scores` as something times a positive number, which does not change which score is the largest."""
    total = 1.0
    while (parts := _factored(scores)) is not None and 0 < parts[1].number < math.inf:
        scores, total = parts[0], total * parts[1].number
    return scores, total


def _negated(condition: Expr) -> Expr:
    if condition.op == "arith.xori" and condition.operands[1].number == 1:
        return condition.operands[0]
    opposite = _OPPOSITE.get(predicate_of(condition) or "")
    return compare(opposite, *condition.operands) if opposite else apply("arith.xori", condition, 1)


def _as_mask(value: Expr) -> tuple[Expr, Expr] | None:
    """The condition under which `value` is not -inf, and what it then is."""
    if value.op != "arith.select":
        return None
    condition, when_true, when_false = value.operands
    if when_false.number == -math.inf:
        return condition, when_true
    return (_negated(condition), when_false) if when_true.number == -math.inf else None


def _unmasked(scores: Expr) -> tuple[Expr, list[Expr]]:
    """The scores before masks were applied to them, and the conditions of those masks."""
    conditions: list[Expr] = []
    for _ in range(MAX_DEPTH):
        scores = narrowest(scores)
        mask = _as_mask(scores)
        if scores.op == "arith.addf":
            for added, other in (scores.operands, scores.operands[::-1]):
                if (found := _as_mask(narrowest(added))) is not None and found[1].number == 0:
                    mask = found[0], other
        if mask is None:
            break
        parts = postorder([mask[0]], lambda part: part.operands if part.op == "arith.andi" else ())
        conditions += [part for part in parts if part.op != "arith.andi"]
        scores = mask[1]
    return scores, conditions


def _solved_for(axis: Expr, condition: Expr) -> Expr:
    """A comparison of positions as `axis <= bound` or `axis >= bound`, in 32 bits. Others are unchanged."""
    if condition.op == "arith.xori" and condition.operands[1].number == 1:
        condition = _negated(condition.operands[0])
    predicate = predicate_of(condition)
    if predicate not in _OPPOSITE:
        return condition
    low, high = map(terms_of, condition.operands[:: 1 if predicate in ("slt", "sle") else -1])
    slack = add_terms(add_terms(high, low, -1), {number(1): predicate in ("slt", "sgt")}, -1)  # slack >= 0
    slope = slack.pop(axis, 0)
    small = all(abs(by) < (MAX_OFFSET if term.number else 2) for term, by in slack.items())
    if abs(slope) != 1 or not small or any(term.reads or axis in term.axes for term in slack):
        return condition
    if any(bits_of(term.type) > 32 for term in slack):
        return condition
    return compare("sge" if slope > 0 else "sle", axis, sum_of(add_terms({}, slack, -slope)))
