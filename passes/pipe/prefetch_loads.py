"""Loads a loop's small tiles and scalars one iteration early, such as the scales of a block-scaled product.

    for k: %s = tile.load %scales[k]; ... %s ...
becomes
    for k iter_args(%s = tile.load %scales[0]): %next = tile.load %scales[k + 1]; ... %s ...; yield %next

The load past the end is harmless, since a load outside its memref gives the fill. In a
warp-specialised loop, most such loads have joined the ring by now (`riders.py`).
"""

import math

from mlir import ir

from mlsysc.dialects import pipe, tile
from mlsysc.passes.analysis.accesses import buffer_of, written_buffers
from mlsysc.passes.analysis.rings import Fill
from mlsysc.passes.kit import (
    Op,
    V,
    ValueMap,
    before,
    carry_more,
    clone,
    closure,
    defined_in,
    enclosing,
    is_pure,
    producer,
    replace,
    terminator,
)
from mlsysc.passes.pipe.plan import loop_ops

MOST_ELEMENTS = 512
"""A larger tile would take too many registers when there are two of it."""


def prefetch_loads(loop: Op, fills: list[Fill]) -> Op:
    """Gives the loop that replaces `loop`. What the copies of `fills` need is left to them."""
    written = written_buffers(enclosing(loop, pipe.KernelOp))
    for_copies = {value for fill in fills for value in fill.needs()}
    for load in loop_ops(loop):
        if (
            not isinstance(load, tile.LoadOp | tile.GatherOp)
            or buffer_of(load) in written
            or load.result in for_copies
        ):
            continue
        is_small = math.prod(getattr(load.result.type, "shape", [])) <= MOST_ELEMENTS
        if is_small and (recipe := _from_counter(load, loop)):
            with before(loop):
                first = _repeat(recipe, loop, loop.lowerBound)
            loop = carry_more(loop, [first])
            # A thread is idle while it waits for the last MMA, and has used the values before by then.
            with before(
                next((op for op in reversed(loop_ops(loop)) if isinstance(op, pipe.MmaWaitOp)), load)
            ):
                following = _repeat(recipe, loop, V(loop.induction_variable) + loop.step)
            terminator(loop.body).operands[len(loop.results) - 1] = following
            replace(load, list(loop.inner_iter_args)[-1:])
    return loop


def _from_counter(load: Op, loop: Op) -> list[Op] | None:
    """The ops that lead to a load, ending with it, if they need only the loop's counter."""

    def inside(op: Op) -> list[ir.Value]:
        return [
            value for value in op.operands if defined_in(value, loop) and value != loop.induction_variable
        ]

    needed = closure([load], lambda op: filter(None, map(producer, inside(op))))
    if any(producer(value) is None for op in needed for value in inside(op)):
        return None
    return (
        [op for op in loop_ops(loop) if op in needed]
        if all(is_pure(op) and not op.regions for op in needed[1:])
        else None
    )


def _repeat(recipe: list[Op], loop: Op, counter: ir.Value) -> ir.Value:
    mapping: ValueMap = {loop.induction_variable: counter}
    for op in recipe:
        clone(op, mapping)
    return mapping[recipe[-1].result]
