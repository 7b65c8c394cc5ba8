"""Exchanges the operands of the dots that `planner/dots.py` would rather compute as their transposes.

    %d = tile.dot %a, %b, %acc                      // 16 x 128
becomes
    %t = tile.dot (transpose %b), (transpose %a), (transpose %acc)     // 128 x 16
    %d = tile.transpose %t

wgmma needs 64 rows but only 8 columns, and takes only its left operand from registers. A transpose only
renames a layout, so this moves no data. A loop carries the transposed accumulator.
"""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import scf

from mlsysc.dialects import tile
from mlsysc.dialects.pipe.attributes import ROLE
from mlsysc.passes.heuristic.consumers import consumer_options
from mlsysc.passes.kit import (
    Op,
    after,
    before,
    constant,
    constant_value,
    element_type,
    erase_dead_ops,
    producer,
    register_pass,
    replace,
    schedule_of,
    shape_of,
    target_of,
    terminator,
    users,
    walk,
)
from mlsysc.passes.planner.dots import place_dots


@register_pass("swap-operands", after="check-tile", before="map-work")
@dataclass(frozen=True)
class SwapOperands:
    """Compute the transpose of a dot where that suits the tensor cores better."""

    def run(self, module: ir.Module) -> None:
        for grid in walk(module, tile.GridOp):
            dots = _better_transposed(grid)
            for dot in dots:
                with before(dot):
                    operands = [_transposed(value) for value in (dot.b, dot.a, dot.acc)]
                    result = _transposed(tile.dot(operands[2].type, *operands))
                replace(dot, [result])
            for loop in walk(grid, scf.ForOp) if dots else []:
                erase_dead_ops(loop)
                for position in range(len(loop.results)):
                    _carry_transposed(loop, position)
            erase_dead_ops(grid)


def _better_transposed(grid: Op) -> list[Op]:
    schedule, dots = schedule_of(grid), walk(grid, tile.DotOp)
    if not (dots and schedule.swap and target_of(grid).wgmma and schedule.mma == "wgmma"):
        return []
    placement = place_dots(grid, consumer_options(grid), may_transpose=True)
    return [dot for dot in dots if placement.is_flipped(dot.result) and ROLE not in dot.attributes]


def _transposed(value: ir.Value) -> ir.Value:
    type = ir.RankedTensorType.get(shape_of(value)[::-1], element_type(value.type))
    if (number := constant_value(value)) is not None:
        return constant(number, type)
    inverse = producer(value, tile.TransposeOp)
    result: ir.Value = tile.transpose(type, value) if inverse is None else inverse.input
    return result


def _carry_transposed(loop: Op, position: int) -> None:
    carried, result, end = loop.inner_iter_args[position], loop.results[position], terminator(loop.body)
    first, last = users(carried), producer(end.operands[position], tile.TransposeOp)
    if last is None or len(first) != 1 or not isinstance(first[0], tile.TransposeOp) or first[0] == last:
        return
    type = last.input.type
    with before(loop):
        loop.operands[position - len(loop.results) + len(loop.operands)] = _transposed(
            loop.initArgs[position]
        )
    end.operands[position] = last.input
    carried.set_type(type)
    replace(first[0], [carried])
    result.set_type(type)
    with after(loop):
        back = _transposed(result)
    result.replace_all_uses_except(back, producer(back).operation)
