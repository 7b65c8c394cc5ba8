"""Leaves one kind of loop in a grid: an `scf.for` with a constant step.

    scf.while (%x = %start) { scf.condition(test(%x)) %x } do { scf.yield next(%x) }
becomes
    scf.for ... iter_args(%on = test(%start), %x = %start) {
      scf.if %on { %y = next(%x); scf.yield test(%y), %y } else { scf.yield %on, %x }
    }

`lower-to-threads` leaves that loop as soon as its flag is false. A loop whose step is known only at run time
counts its steps, since its counter could wrap; with a step that is not positive it has none.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, scf

from mlsysc.dialects import tile
from mlsysc.dialects.pipe.attributes import WAS_WHILE
from mlsysc.passes.analysis.early_exits import ENDLESS
from mlsysc.passes.kit import (
    Op,
    V,
    ValueMap,
    before,
    clone,
    constant,
    constant_value,
    for_loop,
    if_else,
    maximum,
    producer,
    register_pass,
    replace,
    select,
    terminator,
    walk,
)


@register_pass("normalize-loops", after="check-tile", before="map-work")
@dataclass(frozen=True)
class NormalizeLoops:
    """Turn `scf.while`, and loops with a run-time step, into counted loops."""

    def run(self, module: ir.Module) -> None:
        for grid in walk(module, tile.GridOp):
            for loop in reversed(walk(grid, scf.ForOp, scf.WhileOp)):
                if isinstance(loop, scf.WhileOp):
                    _carry_the_test(loop)
                elif constant_value(loop.step) is None:
                    _count_steps(loop)


def steps_between(start: V, stop: V, step: V) -> V:
    """Build the length of a range with a positive step, without a sign. No part of that can overflow."""
    return select(start < stop, (stop - start - 1) // step + 1, 0)


def _inline(block: ir.Block, arguments: Sequence[ir.Value]) -> list[ir.Value]:
    mapping: ValueMap = dict(zip(block.arguments, arguments, strict=True))
    for op in list(block.operations)[:-1]:
        clone(op, mapping)
    return [mapping.get(value, value) for value in terminator(block).operands]


def _carry_the_test(loop: Op) -> None:
    test, step = (region.blocks[0] for region in loop.regions)

    def iteration(_: V, carried: list[V]) -> list[V]:
        types = [value.type for value in carried]
        return if_else(carried[0], types, lambda: _inline(test, _inline(step, carried[1:])), lambda: carried)

    with before(loop):
        results = for_loop(0, ENDLESS, 1, _inline(test, list(loop.operands)), iteration)
    producer(results[0]).attributes[WAS_WHILE] = ir.UnitAttr.get()
    replace(loop, results[1:])


def _count_steps(loop: Op) -> None:
    start, stop, step = map(V, list(loop.operands)[:3])
    counter = loop.induction_variable
    uses = [(use.owner, use.operand_number) for use in counter.uses]
    with before(loop):
        count = select(step > 0, steps_between(start, stop, maximum(step, 1)), 0)
        if getattr(step.type, "width", 32) >= 32:
            count = V(arith.minui(count, constant(ENDLESS, step.type)))
        for position, bound in enumerate((constant(0, step.type), count, constant(1, step.type))):
            loop.operands[position] = bound
    with ir.InsertionPoint.at_block_begin(loop.body), loop.location:
        at = start + V(counter) * step
    for user, operand in uses:
        user.operands[operand] = at
