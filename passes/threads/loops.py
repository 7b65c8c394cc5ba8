"""Builds one thread's loops: their counters do not wrap, and a flag can end them early."""

from collections.abc import Callable, Sequence

from mlir import ir
from mlir.dialects import arith, scf

from mlsysc.passes.kit import Op, V, constant, constant_value, for_loop, maximum, owner
from mlsysc.passes.tile.normalize_loops import steps_between

Body = Callable[[V, list[V]], Sequence[ir.Value]]
_ROLLED = "#llvm.loop_annotation<unroll = <disable = true>>"


def counted_loop(
    start: V, stop: V, step: V, initial: Sequence[V], build: Body, flag: int | None, is_endless: bool
) -> list[V]:
    """Like `for_loop`, until the carried value at `flag` is false. It is never unrolled.

    A counter that could wrap is compared without a sign, or counts steps. Unrolling a loop over tiles
    gains little, and costs registers and compile time.
    """
    first, last, stride = map(constant_value, (start, stop, step))
    largest = (1 << ir.IntegerType(start.type).width - 1) - 1
    may_wrap = stride is not None and (largest if last is None else last) - 1 + stride > largest
    if may_wrap and (first is None or first < 0):
        zero, one, count = constant(0, start.type), constant(1, start.type), steps_between(start, stop, step)
        return _loop(
            zero, count, one, initial, lambda n, carried: build(start + n * step, carried), flag, True
        )
    # Without a sign, there is room for the step after the last.
    end = None if is_endless else maximum(stop, 0) if may_wrap else stop
    return _loop(start, end, step, initial, build, flag, may_wrap)


def _loop(
    start: V, stop: V | None, step: V, initial: Sequence[V], build: Body, flag: int | None, unsigned: bool
) -> list[V]:
    if flag is None:

        def inside(counter: V, carried: list[V]) -> Sequence[ir.Value]:
            if unsigned:
                owner(counter).attributes["unsignedCmp"] = ir.UnitAttr.get()
            return build(counter, carried)

        assert stop is not None
        return for_loop(start, stop, step, initial, inside, rolled=True)

    def goes_on(counter: V, *carried: V) -> V:
        if stop is None:
            return carried[flag]
        return V(arith.andi(carried[flag], counter.below(stop) if unsigned else counter < stop))

    return while_loop(
        [start, *initial], goes_on, lambda at, *carried: [at + step, *build(at, list(carried))]
    )[1:]


def while_loop(
    initial: Sequence[V], test: Callable[..., V], build: Callable[..., Sequence[ir.Value]]
) -> list[V]:
    """An `scf.while`. Both functions take the carried values, and `build` gives the next."""
    types = [value.type for value in initial]
    loop: Op = scf.WhileOp(types, list(initial))
    loop.attributes["loop_annotation"] = ir.Attribute.parse(_ROLLED)
    before, after = (region.blocks.append(*types) for region in loop.regions)
    with ir.InsertionPoint(before):
        scf.ConditionOp(test(*map(V, before.arguments)), list(before.arguments))
    with ir.InsertionPoint(after):
        scf.YieldOp(list(build(*map(V, after.arguments))))
    return [V(result) for result in loop.results]
