"""Building loops, conditions and grids."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from mlir import ir
from mlir.dialects import scf

from mlsysc.dialects import tile
from mlsysc.passes.kit.edit import before, move, replace
from mlsysc.passes.kit.find import Op, terminator
from mlsysc.passes.kit.values import V, as_value, ceil_div, constant_value, maximum

# The type checker sees only the generated constructors, which the bindings replace.
_ForOp: Op = scf.ForOp
_IfOp: Op = scf.IfOp


def _loop(
    start: ir.Value | int,
    stop: ir.Value | int,
    step: ir.Value | int,
    initial: Sequence[ir.Value],
    rolled: bool,
) -> Op:
    type = next((bound.type for bound in (start, stop, step) if isinstance(bound, ir.Value)), None)
    loop = _ForOp(*(as_value(bound, type) for bound in (start, stop, step)), list(initial))
    if rolled:
        loop.attributes["loop_annotation"] = ir.Attribute.parse(
            "#llvm.loop_annotation<unroll = <disable = true>>"
        )
    return loop


def for_loop(
    start: ir.Value | int,
    stop: ir.Value | int,
    step: ir.Value | int,
    initial: Sequence[ir.Value],
    build: Callable[[V, list[V]], Sequence[ir.Value]],
    rolled: bool = False,
) -> list[V]:
    """An `scf.for` whose body is `build(position, carried)`, which returns the next carried values.

    Neither LLVM nor ptxas unrolls a `rolled` loop.
    """
    loop = _loop(start, stop, step, initial, rolled)
    with ir.InsertionPoint(loop.body):
        scf.YieldOp(list(build(V(loop.induction_variable), [V(value) for value in loop.inner_iter_args])))
    return [V(result) for result in loop.results]


@contextmanager
def each(
    start: ir.Value | int, stop: ir.Value | int, step: ir.Value | int = 1, rolled: bool = False
) -> Iterator[V]:
    """Build the body of an `scf.for` that carries nothing."""
    loop = _loop(start, stop, step, [], rolled)
    with ir.InsertionPoint(loop.body):
        yield V(loop.induction_variable)
        scf.YieldOp([])


@contextmanager
def when(condition: ir.Value | None) -> Iterator[None]:
    """Build ops that run only if `condition` holds. None always holds."""
    if condition is None or constant_value(condition):
        yield
        return
    with ir.InsertionPoint(_IfOp(condition).then_block):
        yield
        scf.YieldOp([])


def if_else(
    condition: ir.Value,
    types: Sequence[ir.Type],
    then: Callable[[], Sequence[ir.Value]],
    otherwise: Callable[[], Sequence[ir.Value]],
) -> list[V]:
    """An `scf.if` whose branches are built by two functions, which return its results."""
    if (known := constant_value(condition)) is not None:
        return [V(value) for value in (then() if known else otherwise())]
    op = _IfOp(condition, list(types), has_else=True)
    for block, build in ((op.then_block, then), (op.else_block, otherwise)):
        with ir.InsertionPoint(block):
            scf.YieldOp(list(build()))
    return [V(result) for result in op.results]


@contextmanager
def grid(extents: Sequence[ir.Value | int]) -> Iterator[tuple[Op, list[V]]]:
    """Build the body of a `tile.grid`. Gives the op and the work item's coordinates."""
    op = tile.GridOp([as_value(extent) for extent in extents])
    block = op.regions[0].blocks.append(*(extent.type for extent in op.extents))
    with ir.InsertionPoint(block):
        yield op, [V(coordinate) for coordinate in block.arguments]


def trip_count(loop: scf.ForOp) -> V:
    """Build the number of iterations of `loop`."""
    return trips_between(V(loop.lowerBound), V(loop.upperBound), V(loop.step))


def trips_between(start: V, stop: V, step: V) -> V:
    """Internal: the same, for bounds that belong to no loop yet."""
    return ceil_div(maximum(stop, start) - start, step)


def carry_more(loop: scf.ForOp, initial: Sequence[ir.Value]) -> Op:
    """Replace `loop` by one that also carries `initial`, unchanged until the caller edits its yield."""
    with before(loop):
        wider = _ForOp(loop.lowerBound, loop.upperBound, loop.step, [*loop.initArgs, *initial])
        for name in loop.attributes:
            wider.attributes[name] = loop.attributes[name]
        for old, new in zip(loop.body.arguments, wider.body.arguments, strict=False):
            old.replace_all_uses_with(new)
        with ir.InsertionPoint(wider.body):
            move(list(loop.body.operations)[:-1])
            scf.YieldOp([*terminator(loop.body).operands, *list(wider.inner_iter_args)[len(loop.results) :]])
    replace(loop, list(wider.results)[: len(loop.results)])
    return wider
