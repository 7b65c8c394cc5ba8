"""Exchanges the operands of a dot with few rows, since wgmma needs 64 rows but only 8 columns.

    %d = tile.dot %a, %b, %acc                      // 16 x 128
becomes
    %t = tile.dot (transpose %b), (transpose %a), (transpose %acc)     // 128 x 16
    %d = tile.transpose %t

A transpose only renames a layout, so this moves no data. A loop carries the transposed accumulator.
"""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import scf

from mlsysc.dialects import tile
from mlsysc.passes.analysis.mma import COLUMN_STEP, WGMMA_ROWS, on_tensor_cores
from mlsysc.passes.analysis.operands import origin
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


@register_pass("swap-operands")
@dataclass(frozen=True)
class SwapOperands:
    """Compute the transpose of a dot that has fewer than 64 rows."""

    def run(self, module: ir.Module) -> None:
        for grid in walk(module, tile.GridOp):
            dots = [dot for dot in walk(grid, tile.DotOp) if _gains(dot)]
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


def _gains(dot: Op) -> bool:
    schedule, target, (rows, columns) = schedule_of(dot), target_of(dot), dot.result.type.shape
    return (
        schedule.swap
        and target.wgmma
        and schedule.mma == "wgmma"
        and on_tensor_cores(dot.a.type.element_type, target, schedule.tf32)
        and rows % WGMMA_ROWS != 0
        and rows % COLUMN_STEP == 0
        and columns % WGMMA_ROWS == 0
        and all(producer(origin(operand)[0], tile.LoadOp) for operand in (dot.a, dot.b))
    )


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
