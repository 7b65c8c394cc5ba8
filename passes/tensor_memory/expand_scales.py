"""Turns `tile.dequantize` into plain arithmetic, where no tensor core can take the scales.

    %x = tile.dequantize %bytes, (tile.load %scales[%i, %j, 0, 0])
becomes
    %x = arith.truncf (arith.extf %bytes * tile.broadcast (tile.gather %scales[...]))

So a block-scaled kernel runs on every target that has its element types, at the speed of bf16 at best.
"""

import math
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, tensor

from mlsysc.dialects import tile
from mlsysc.dialects.target import WARP_SIZE
from mlsysc.passes.analysis.mma import MAX_WGMMA_COLUMNS
from mlsysc.passes.analysis.scales import GROUP, ScaleFormat, scaled_operands
from mlsysc.passes.analysis.tensor_memory import BLOCK_ROWS
from mlsysc.passes.kit import (
    Op,
    V,
    before,
    closure,
    convert,
    erase_dead_ops,
    error,
    index_type,
    int_type,
    producer,
    register_pass,
    replace,
    schedule_of,
    select,
    target_of,
    users,
    walk,
)

_EXPONENT_BIT, _SIGN_BIT = 23, 31
_NAN_POWER = 255
_E2M1_SIGN = 8
_E2M1_MAGNITUDE = 7
_ONE_HALF = 126 << _EXPONENT_BIT
_SMALLEST_POWER = 1 << _EXPONENT_BIT - 1
"""2^-127, which is subnormal."""


@register_pass("expand-scales")
@dataclass(frozen=True)
class ExpandScales:
    """Dequantize in registers, unless only block-scaled MMAs use the result."""

    def run(self, module: ir.Module) -> None:
        for grid in walk(module, tile.GridOp):
            has_mma = target_of(grid).tensor_columns and schedule_of(grid).get("mma", "tcgen05") == "tcgen05"
            ops = walk(grid, tile.DequantizeOp)
            # Expanding one operand leaves the other without a partner.
            while (
                op := next((op for op in ops if not (has_mma and _only_multiplied(op))), None)
            ) is not None:
                with before(op):
                    result = convert(_values(op) * _factors(op), op.result.type.element_type)
                replace(op, [result])
                erase_dead_ops(grid)
                ops = walk(grid, tile.DequantizeOp)


def _only_multiplied(op: Op) -> bool:
    reached = closure(
        users(op.result), lambda user: users(user.result) if isinstance(user, tile.TransposeOp) else []
    )
    return all(
        isinstance(dot, tile.DotOp) and scaled_operands(dot) and dot.b.type.shape[1] <= MAX_WGMMA_COLUMNS
        for dot in reached
        if not isinstance(dot, tile.TransposeOp)
    )


def _tile(shape: list[int], element: ir.Type) -> ir.RankedTensorType:
    return ir.RankedTensorType.get(shape, element)


def _as_floats(bits: V) -> V:
    return V(arith.bitcast(_tile(ir.ShapedType(bits.type).shape, ir.F32Type.get()), bits))


def _values(op: Op) -> V:
    if not ScaleFormat.of(op.input, op.scales).is_packed:
        return convert(op.input, ir.F32Type.get())
    pairs = _tile([*op.input.type.shape, 2], int_type())
    both = V(tile.broadcast(pairs, convert(op.input, int_type()), [2]))
    code = V(tile.reshape(_tile(op.result.type.shape, int_type()), both >> V(tile.iota(pairs, 2)) * 4))
    size = code & _E2M1_MAGNITUDE
    # From 2 on, the code's exponent and mantissa are those of an f32. Below, it counts halves.
    bits = select(size < 2, size * _ONE_HALF, (size << _EXPONENT_BIT - 1) + _ONE_HALF)
    return _as_floats(bits | (code & _E2M1_SIGN) << _SIGN_BIT - 3)


def _factors(op: Op) -> V:
    load, form = producer(op.scales, tile.LoadOp), ScaleFormat.of(op.input, op.scales)
    if load is None or load.bounds:
        raise error(op, "these scales must come straight from a tile.load without bounds")
    rows, columns = op.result.type.shape
    places = _tile([rows, columns // form.run], index_type())
    row, scale = (V(tile.iota(places, axis)) for axis in (0, 1))
    within = [
        row // BLOCK_ROWS,
        scale // GROUP,
        row % WARP_SIZE,
        row % BLOCK_ROWS // WARP_SIZE * GROUP + scale % GROUP,
    ]
    outer, inner = list(load.offsets)[: -len(within)], list(load.offsets)[-len(within) :]
    indices = [
        index + tensor.SplatOp(places, start, []).result for index, start in zip(within, inner, strict=True)
    ]
    scales = tile.gather(
        _tile(places.shape, op.scales.type.element_type), load.source, outer + indices, fill=load.fill
    )
    if form.is_power:
        power = convert(scales, int_type()) & _NAN_POWER
        factors = _as_floats(select(power.equals(0), _SMALLEST_POWER, power << _EXPONENT_BIT))
        factors = select(power.equals(_NAN_POWER), math.nan, factors)
    else:
        factors = convert(scales, ir.F32Type.get())
    spread = tile.broadcast(_tile([*places.shape, form.run], ir.F32Type.get()), factors, [2])
    return V(tile.reshape(_tile([rows, columns], ir.F32Type.get()), spread))
