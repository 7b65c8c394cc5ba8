"""Reads `scf.for`, `scf.forall` and `scf.if` on whole tensors.

A loop's body is read once, with an axis for the iteration. If the loop only cuts a computation into tiles,
untiling.py then puts that together again, and it is fused like any other. An elementwise loop stays a
loop within a kernel, and any other is unrolled.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from mlsysc.passes.kit import Op, body, error, index_type, terminator, walk
from mlsysc.passes.linalg.expressions import (
    Expr,
    apply,
    choose,
    compare,
    make,
    new_axis,
    number,
    predicate_of,
    substitute,
)
from mlsysc.passes.linalg.indices import tidied
from mlsysc.passes.linalg.outlining import outlined
from mlsysc.passes.linalg.rules import reads
from mlsysc.passes.linalg.sizes import as_index, not_negative
from mlsysc.passes.linalg.slices import insert_slice
from mlsysc.passes.linalg.supported import NotATiling, unsupported
from mlsysc.passes.linalg.tensors import Function, Tensor, new_axes
from mlsysc.passes.linalg.untiling import Carried, repeated, untiled

if TYPE_CHECKING:
    from mlsysc.passes.linalg.reader import Reader

MAX_UNROLLED_OPS = 20_000

Body = Callable[[Expr, list[Any]], list[Any]]
"""From the induction variable and the carried values to the next carried values."""


@dataclass(frozen=True)
class _Loop:
    op: Op
    start: Expr
    step: Expr
    trips: Expr
    body: Body


def _loop(reader: Reader, op: Op, bounds: Sequence[Expr], read_body: Body) -> _Loop:
    start, stop, step = (reader.size(op, as_index(bound)) for bound in bounds)
    if step.number is not None and step.number <= 0:
        raise error(op, f"a loop's step must be positive, not {step.number}")
    reader.require(compare("sgt", step, number(0)), "a loop's step must be positive")
    span = tidied(stop - start)
    return _Loop(op, start, step, apply("arith.ceildivsi", not_negative(span), step), read_body)


def _run(reader: Reader, loop: _Loop, initial: list[Any]) -> list[Any]:
    """What `loop` makes of the values that it carries."""
    trips = loop.trips.number
    if trips not in (0, 1):
        try:
            return _as_tiling(reader, loop, initial)
        except NotATiling as reason:
            reader.unrolled += (trips or 0) * len(walk(loop.op))
            if trips is None or reader.unrolled > MAX_UNROLLED_OPS:
                if reader.function.loops:
                    raise
                raise unsupported(
                    loop.op,
                    f"since {reason}",
                    "each iteration must write its own slice, add to a sum or work element by element; or "
                    f"the loop must unroll to at most {MAX_UNROLLED_OPS} ops. mlsysc.lang takes any loop",
                ) from None
    for trip in range(trips):
        initial = loop.body(loop.start + loop.step * trip, initial)
    return initial


def _as_tiling(reader: Reader, loop: _Loop, initial: list[Any]) -> list[Any]:
    function, axis = reader.function, new_axis(loop.trips)
    earlier, requested = len(function.checks), len(function.requests)
    if not function.loops:
        function.steps = {}
    function.loops += 1
    try:
        firsts = [v if isinstance(v, Tensor) else function.define((), (), v) for v in initial]
        olds = [Tensor(first.sizes, first.type) for first in firsts]
        given = [old if isinstance(v, Tensor) else old.at(()) for old, v in zip(olds, initial, strict=True)]
        yielded = loop.body(loop.start + axis * loop.step, given)
        news = [v if isinstance(v, Tensor) else function.define((), (), v) for v in yielded]
        for first, new in zip(firsts, news, strict=True):
            reader.require_same_shape(loop.op, first.sizes, new.sizes)
        results = _solved(function, axis, list(map(Carried, firsts, olds, news)))
    except NotATiling:
        function.checks[earlier:] = [c for c in function.checks[earlier:] if axis not in c.condition.axes]
        raise
    finally:
        function.loops -= 1
    checks, function.checks[earlier:] = function.checks[earlier:], []
    for check in checks:
        if axis not in check.condition.axes and predicate_of(check.condition) == "eq":
            function.checks.append(check)  # These sizes are now one, also if the loop never runs.
            continue
        # Slices move steadily, so they fit if the first and the last do.
        ends = [substitute(check.condition, {axis: at}) for at in (number(0), loop.trips - 1)]
        holds = apply("arith.ori", compare("eq", loop.trips, number(0)), ends[0] & ends[1])
        function.checks += [replace(check, condition=holds)] if holds.number != 1 else []
    if not function.loops:
        results = outlined(function, results)
        _hand_up_requests(reader, results, requested)
    return [r if isinstance(v, Tensor) else r.at(()) for r, v in zip(results, initial, strict=True)]


def _solved(function: Function, turn: Expr, carried: list[Carried]) -> list[Tensor]:
    try:
        return untiled(function, turn, carried)
    except NotATiling as reason:
        with suppress(NotATiling):
            return repeated(function, turn, carried)
        raise reason from None


def _hand_up_requests(reader: Reader, results: Sequence[Tensor], earlier: int) -> None:
    """The schedule of the ops in a loop is that of the loop's results."""
    requests = reader.function.requests
    inside = list(requests.values())[earlier:]
    for request in inside[1:]:
        if request.schedule != inside[0].schedule:
            raise error(request.op, "the ops of one loop have different values of mlsysc.schedule")
        del requests[request.op]
    for result in results if inside else ():
        result.request, result.is_pinned = inside[0], True


@reads("scf.for")
def _for(reader: Reader, op: Op) -> list[Any]:
    block, (counter, *arguments) = body(op), body(op).arguments
    if "unsignedCmp" in op.attributes:
        raise unsupported(op, "with unsigned bounds")
    values = reader.operands(op.operands[3:])
    reader.values.update(zip(arguments, values, strict=True))
    yielded = list(terminator(block).operands)
    changing = [at for at, argument in enumerate(arguments) if yielded[at] != argument]

    def read_body(position: Expr, carried: list[Any]) -> list[Any]:
        is_index = counter.type == index_type()
        reader.values[counter] = position if is_index else make("arith.index_cast", (position,), counter.type)
        reader.values.update(zip((arguments[at] for at in changing), carried, strict=True))
        reader.read_ops(block)
        return reader.operands([yielded[at] for at in changing])

    loop = _loop(reader, op, reader.operands(op.operands[:3]), read_body)
    results = dict(zip(changing, _run(reader, loop, [values[at] for at in changing]), strict=True))
    return [results.get(at, value) for at, value in enumerate(values)]


@reads("scf.forall")
def _forall(reader: Reader, op: Op) -> list[Any]:
    """A nest of loops, in which each iteration sees the shared outputs as they were at first."""
    block, dynamic = body(op), list(op.operands)
    names = ("staticLowerBound", "staticUpperBound", "staticStep")
    bounds = list(zip(*(reader.mixed(op, op.attributes[name], dynamic) for name in names), strict=True))
    shared, initial = list(block.arguments)[len(bounds) :], reader.operands(dynamic)
    reader.values.update(zip(shared, initial, strict=True))

    def nest(depth: int, carried: list[Any]) -> list[Any]:
        def read_body(position: Expr, carried: list[Any]) -> list[Any]:
            reader.values[block.arguments[depth]] = position
            return nest(depth + 1, carried)

        if depth < len(bounds):
            return _run(reader, _loop(reader, op, bounds[depth], read_body), carried)
        reader.read_ops(block)
        carried = list(carried)
        for insert in body(terminator(block)).operations:
            if insert.operation.name != "tensor.parallel_insert_slice":
                raise unsupported(insert)
            with insert.location:
                at = shared.index(insert.operands[1])
                carried[at] = insert_slice(reader, insert, carried[at])
        return carried

    return nest(0, initial)


@reads("scf.if")
def _if(reader: Reader, op: Op) -> list[Any]:
    """Both branches are computed, which is safe: nothing has an effect, and memory is never overrun."""
    condition, branches = reader.values[op.operands[0]], []
    for region, holds in zip(op.regions, (condition, apply("arith.xori", condition, 1)), strict=True):
        if len(region.blocks):
            reader.guards.append(holds)
            try:
                reader.read_ops(region.blocks[0])
            finally:
                reader.guards.pop()
            branches.append(reader.operands(terminator(region.blocks[0]).operands))
    results: list[Any] = []
    for then, otherwise in zip(branches[0], branches[-1], strict=True):
        if not isinstance(then, Tensor):
            results.append(choose(condition, then, otherwise))
            continue
        pairs = zip(then.shape, otherwise.shape, strict=True)
        sizes = [a if a is b else reader.size(op, choose(condition, a, b)) for a, b in pairs]
        axes = new_axes(sizes)
        results.append(
            reader.function.define(sizes, axes, choose(condition, then.at(axes), otherwise.at(axes)))
        )
    return results
