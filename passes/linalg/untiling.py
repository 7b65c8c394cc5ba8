"""Finds the formula for what a loop computes, from the formula for what one iteration does.

An iteration that writes its own slice gives each element to one iteration, which a division finds:

    new[p] = f(i, p - 32 i) if 0 <= p - 32 i < 32 else old[p]    ->    result[p] = f(p // 32, p % 32)

One that adds to what is there gives a sum, over the iterations and the tile together:

    new[p] = old[p] + sum(g(32 i + k) for k < 32)                ->    result[p] = first[p] + sum(g(k) for k)

Since `f` reads its own slices at `32 i + (p - 32 i)`, the iteration mostly cancels out.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from mlsysc.passes.linalg.expressions import (
    Expr,
    all_of,
    apply,
    choose,
    compare,
    find,
    folds_in,
    make,
    new_axis,
    number,
    predicate_of,
    resize,
    rewrite,
    substitute,
)
from mlsysc.passes.linalg.indices import terms_of, tidied
from mlsysc.passes.linalg.reductions import as_combination, fold, identity_of, recurrence, summand_of
from mlsysc.passes.linalg.sizes import not_negative
from mlsysc.passes.linalg.supported import NotATiling
from mlsysc.passes.linalg.tensors import Function, Tensor, new_axes


@dataclass(frozen=True)
class Carried:
    """A value before the loop, and before and after one iteration."""

    first: Tensor
    old: Tensor
    new: Tensor


@dataclass(frozen=True)
class _Slice:
    """The part of one dimension that an iteration writes. It starts `stride` after that of the one before."""

    dimension: int
    start: Expr
    size: Expr
    stride: int


@dataclass
class _Step:
    """At `axes`, one iteration gives `value` where all `conditions` hold, and changes nothing elsewhere."""

    carried: Carried
    axes: tuple[Expr, ...]
    conditions: list[Expr]
    value: Expr
    slice: _Slice | None = None


def untiled(function: Function, turn: Expr, carried: Sequence[Carried]) -> list[Tensor]:
    """The carried values after all iterations. `turn` is the axis that counts those."""
    steps = {each.old: _step_of(each, turn) for each in carried}
    results = []
    for step in steps.values():
        first, axes = step.carried.first, step.axes
        solve = _summed if step.slice is None else _gathered
        conditions, element = solve(function, step, turn, steps)
        for condition in conditions:
            element = choose(condition, element, first.at(axes))
        if any(turn in axis.extent.axes for each in folds_in(element) for axis in each.bound):
            raise NotATiling("it sums over a slice whose size changes")
        results.append(function.define(first.sizes, axes, element))
    return results


def repeated(function: Function, turn: Expr, carried: Sequence[Carried]) -> list[Tensor]:
    """The same, for a loop in which each element depends only on its own earlier values."""
    sizes = carried[0].first.shape
    axes, olds = new_axes(sizes), {each.old for each in carried}
    if any(each.first.shape != sizes for each in carried) or turn.extent.axes:
        raise NotATiling("it carries tensors of different shapes")
    names = {
        each.old.at(axes): make("carried", (), each.old.type, (turn, at)) for at, each in enumerate(carried)
    }
    updates = [substitute(tidied(each.new.at(axes)), names) for each in carried]
    if any(folds_in(update) or any(read.data in olds for read in find(update, "read")) for update in updates):
        raise NotATiling("it is not elementwise")
    elements = recurrence(updates, list(names.values()), [each.first.at(axes) for each in carried], [turn])
    return [function.define(sizes, axes, element) for element in elements]


def _step_of(carried: Carried, turn: Expr) -> _Step:
    axes = new_axes(carried.first.sizes)
    step = _Step(carried, axes, [], tidied(carried.new.at(axes)))
    while step.value.op == "arith.select" and step.value.operands[2] is carried.old.at(axes):
        condition, step.value, _ = step.value.operands
        step.conditions.append(condition)
        step.slice = step.slice or _slice_of(condition, axes, turn)
    return step


def _slice_of(condition: Expr, axes: Sequence[Expr], turn: Expr) -> _Slice | None:
    if predicate_of(condition) != "ult":
        return None
    inside, size = condition.operands
    for dimension, axis in enumerate(axes):
        start = tidied(axis - inside)
        stride = terms_of(start).get(turn, 0)
        is_steady = not tidied(start - turn * stride).axes & {turn, *axes}
        if axis.op == "axis" and is_steady and 0 < (_most(size) or 0) <= stride:
            return _Slice(dimension, start, size, stride)
    return None


def _limits(size: Expr) -> list[Expr]:
    """The numbers of which `size` is the least, leaving aside that it is kept from being negative."""
    if size.op == "arith.maxsi" and number(0) in size.operands:
        return _limits(size.operands[size.operands[0] is number(0)])
    return [part for each in size.operands for part in _limits(each)] if size.op == "arith.minsi" else [size]


def _most(size: Expr) -> int | None:
    return min((limit.number for limit in _limits(size) if limit.number is not None), default=None)


def _covered(size: Expr, stride: int, turn: Expr) -> Expr | None:
    """The length that slices of `size`, `stride` apart, cover together. None if they leave gaps."""
    limits = [tidied(limit + turn * stride) for limit in _limits(size) if limit.number is None]
    if (_most(size) or stride) < stride or any(turn in limit.axes for limit in limits):
        return None
    trips = turn.extent
    if trips.op == "arith.ceildivsi" and trips.operands[1].number == stride:
        counted = set(map(tidied, _limits(trips.operands[0])))
        if counted <= {tidied(part) for limit in limits for part in _limits(limit)}:
            return reduce(
                lambda a, b: apply("arith.minsi", a, b), limits
            )  # The trips were counted to cover it.
    return reduce(lambda a, b: apply("arith.minsi", a, b), limits, trips * stride)


def _without_tile_bounds(roots: Sequence[Expr], inside: Expr, stride: int, turn: Expr) -> list[Expr]:
    """Tests of `inside`, a position in the iteration's tile, as tests of the position in the whole."""

    def rule(expr: Expr) -> Expr:
        if predicate_of(expr) != "ult" or expr.operands[0] is not inside:
            return expr
        whole, length = tidied(inside + turn * stride), _covered(expr.operands[1], stride, turn)
        if length is None:
            return expr
        is_all = whole.op == "axis" and _is_at_least(length, whole.extent)
        return number(1, expr.type) if is_all else compare("ult", whole, not_negative(length))

    return rewrite(roots, rule)


def _is_at_least(length: Expr, extent: Expr) -> bool:
    if None not in (length.number, extent.number):
        return bool(length.number >= extent.number)
    return set(map(tidied, _limits(length))) <= set(map(tidied, _limits(extent)))


def _gathered(
    function: Function, step: _Step, turn: Expr, steps: dict[Tensor, _Step]
) -> tuple[list[Expr], Expr]:
    """For a loop whose iterations each write their own slice."""
    part = step.slice
    assert part is not None
    position = step.axes[part.dimension]

    def before_the_loop(expr: Expr) -> Expr:
        if expr.op != "read" or expr.data not in steps:
            return expr
        if not _is_untouched(expr, steps[expr.data].slice, part, position):
            raise NotATiling("an iteration reads what another wrote")
        return steps[expr.data].carried.first.at(expr.operands)

    inside = tidied(position - part.start)
    whole = tidied(inside + turn * part.stride)
    roots = rewrite([step.value, *step.conditions], before_the_loop)
    if _covered(part.size, part.stride, turn) is None:
        roots.append(compare("ult", whole, turn.extent * part.stride))
    roots = _without_tile_bounds(list(map(tidied, roots)), inside, part.stride, turn)
    value, *conditions = (tidied(substitute(root, {turn: whole // part.stride})) for root in roots)
    function.steps[part.dimension - len(step.axes)] = part.stride
    return conditions, value


def _is_untouched(read: Expr, theirs: _Slice | None, ours: _Slice, position: Expr) -> bool:
    """Whether `read` is in the slice that this iteration writes, so that no other has written it."""
    if theirs is None:
        return False
    inside = tidied(read.operands[theirs.dimension] - theirs.start)
    most = _most(inside.extent) if inside.op == "axis" else 1 if inside.number == 0 else None
    if inside is tidied(position - ours.start):
        most = _most(ours.size)
    return most is not None and most <= theirs.stride


def _summed(
    function: Function, step: _Step, turn: Expr, steps: dict[Tensor, _Step]
) -> tuple[list[Expr], Expr]:
    """For a loop whose iterations each fold something into what is there."""
    old, first = step.carried.old.at(step.axes), step.carried.first.at(step.axes)
    so_far = make("carried", (), old.type, turn)
    index = list(step.axes)  # Where only one position is written, the iteration may name that instead.
    for condition in step.conditions:
        if predicate_of(condition) == "ult" and condition.operands[1].number == 1:
            starts = [tidied(axis - condition.operands[0]) for axis in step.axes]
            index = [
                at if start.axes & set(step.axes) else start for at, start in zip(index, starts, strict=True)
            ]
    update = substitute(step.value, {old: so_far, step.carried.old.at(index): so_far})
    if update.op in ("arith.truncf", "arith.trunci") and folds_in(update):
        update = update.operands[0]
    combination = as_combination(update, resize(so_far, update.type))
    reads = [read for root in (update, *step.conditions) for read in find(root, "read")]
    if combination is None or any(read.data in steps for read in reads):
        raise NotATiling("each iteration needs the result of the one before")
    combiner, value = combination
    over, inner = [turn], value
    while inner.op in ("arith.extf", "arith.truncf"):
        inner = inner.operands[0]
    if changing := [condition for condition in step.conditions if turn in condition.axes]:
        value = choose(all_of(changing), value, identity_of(combiner, value.type))
    elif inner.op in ("dot", "reduce") and summand_of(inner)[0] == combiner:
        value, over = _joined(function, summand_of(inner)[1], inner.bound, turn)
    total = resize(fold(combiner, value, over, resize(first, value.type)), old.type)
    return [condition for condition in step.conditions if condition not in changing], total


def _joined(function: Function, value: Expr, over: Sequence[Expr], turn: Expr) -> tuple[Expr, list[Expr]]:
    """A summand and its axes, with one axis for `turn` and that of `over` which it moves, if there is one."""
    for axis in over:
        stride = _most(axis.extent)
        if not stride or (length := _covered(axis.extent, stride, turn)) is None:
            continue
        whole = new_axis(not_negative(length))
        inside = tidied(whole - turn * stride)
        (joined,) = _without_tile_bounds([tidied(substitute(value, {axis: inside}))], inside, stride, turn)
        if turn not in joined.axes and whole.op == "axis":
            function.steps[whole] = stride
            return joined, [whole if other is axis else other for other in over]
    return value, [turn, *over]
