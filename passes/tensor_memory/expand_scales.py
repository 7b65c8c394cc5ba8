"""Turns `tile.dequantize` into plain arithmetic, where no tensor core can take the scales.

    %x = tile.dequantize %bytes, (tile.load %scales[%i, %j, 0, 0])
becomes
    %x = arith.truncf (arith.extf %bytes * tile.broadcast (tile.gather %scales[...]))

So a block-scaled kernel runs on every target that has its element types, at the speed of bf16 at best.
Whole operands would not fit in the registers as f32, so a dot of loaded tiles also becomes a loop along K:

    scf.for %k = 0 to 128 step 32 { tile.dot (32 columns of %x, from a narrower load), ... }
"""

import contextlib
import math
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, tensor

from mlsysc.dialects import tile
from mlsysc.dialects.schedule import record
from mlsysc.dialects.target import WARP_SIZE
from mlsysc.passes.analysis.accesses import changing_reads
from mlsysc.passes.analysis.mma import MAX_WGMMA_COLUMNS
from mlsysc.passes.analysis.operands import dots_fed_by
from mlsysc.passes.analysis.scales import GROUP, ScaleFormat, scaled_operands
from mlsysc.passes.analysis.tensor_memory import BLOCK_ROWS
from mlsysc.passes.kit import (
    Op,
    V,
    before,
    clone,
    closure,
    convert,
    element_type,
    enclosing,
    erase_dead_ops,
    error,
    for_loop,
    index_type,
    int_type,
    parent,
    producer,
    register_pass,
    replace,
    request_of,
    schedule_of,
    select,
    shape_of,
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
STEP = 32
"""How much of K is dequantized at a time: a multiple of every format's run."""


@register_pass("expand-scales", after="check-tile", before="map-work")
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
                if dots := [dot for dot in dots_fed_by(op.result) if _can_step(dot)]:
                    _step_along_k(dots[0])
                else:
                    with before(op):
                        result = _expanded(op, op.input, 0)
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


def _can_step(dot: Op) -> bool:
    """Whether both operands can be loaded in steps where the dot stands."""

    def is_loaded(value: ir.Value, axis: int) -> bool:
        op = producer(value)
        if isinstance(op, tile.TransposeOp):
            return is_loaded(op.input, 1 - axis)
        if isinstance(op, tile.DequantizeOp):
            return axis == 1 and is_loaded(op.input, axis) and is_loaded(op.scales, axis)
        return isinstance(op, tile.LoadOp) and parent(op) == parent(dot) and op not in changing

    changing, depth = changing_reads(enclosing(dot, tile.GridOp)), dot.a.type.shape[1]
    return depth % STEP == 0 and is_loaded(dot.a, 1) and is_loaded(dot.b, 0)


def _step_along_k(dot: Op) -> None:
    def step(first: V, carried: list[V]) -> list[ir.Value]:
        copy = clone(dot, {dot.acc: carried[0]})
        with before(copy):
            copy.operands[0], copy.operands[1] = (
                _loaded(dot.a, 1, first, STEP),
                _loaded(dot.b, 0, first, STEP),
            )
        return [copy.result]

    grid, depth = enclosing(dot, tile.GridOp), dot.a.type.shape[1]
    if request_of(grid).get("tile") == (*dot.result.type.shape, depth):
        record(grid, tile=request_of(grid).tile)  # It is met, though no dot has this shape any more.
    with before(dot):
        results = for_loop(0, depth, STEP, [dot.acc], step)
    replace(dot, results)


def _loaded(value: ir.Value, axis: int, first: V, count: int) -> ir.Value:
    """Build `count` rows or columns of an operand, from `first` on."""
    op, shape = producer(value), list(shape_of(value))
    shape[axis] = count
    type = _tile(shape, element_type(value.type))
    if isinstance(op, tile.TransposeOp):
        part = _loaded(op.input, 1 - axis, first, count)
        if producer(op.input, tile.DequantizeOp) and not target_of(op).wgmma:
            # Each warp of mma.sync needs all of a right operand. This way they share the work of making it.
            part = tile.convert_layout(part.type, part)
        return V(tile.transpose(type, part))
    if isinstance(op, tile.DequantizeOp):
        packed = 2 if ScaleFormat.of(op.input, op.scales).is_packed else 1
        return _expanded(op, _loaded(op.input, axis, first // packed, count // packed), first)
    offsets = list(op.offsets)
    offsets[axis - 2] = first + offsets[axis - 2]
    return V(tile.load(type, op.source, offsets, op.bounds, fill=op.fill))


def _expanded(op: Op, input: ir.Value, first: V | int) -> V:
    """The columns of a dequantized tile that start at `first`, from their part of its input."""
    form = ScaleFormat.of(op.input, op.scales)
    values = _unpacked(input) if form.is_packed else convert(input, ir.F32Type.get())
    load = producer(op.scales, tile.LoadOp)
    # Scales that the kernel overwrites must be read where the program reads them.
    with before(load) if load in changing_reads(enclosing(op, tile.GridOp)) else contextlib.nullcontext():
        factors = _factors(op, shape_of(values)[1], first)
    return convert(values * factors, op.result.type.element_type)


def _tile(shape: list[int], element: ir.Type) -> ir.RankedTensorType:
    return ir.RankedTensorType.get(shape, element)


def _as_floats(bits: V) -> V:
    return V(arith.bitcast(_tile(ir.ShapedType(bits.type).shape, ir.F32Type.get()), bits))


def _unpacked(input: ir.Value) -> V:
    rows, columns = shape_of(input)
    pairs = _tile([rows, columns, 2], int_type())
    both = V(tile.broadcast(pairs, convert(input, int_type()), [2]))
    code = V(tile.reshape(_tile([rows, 2 * columns], int_type()), both >> V(tile.iota(pairs, 2)) * 4))
    size = code & _E2M1_MAGNITUDE
    # From 2 on, the code's exponent and mantissa are those of an f32. Below, it counts halves.
    bits = select(size < 2, size * _ONE_HALF, (size << _EXPONENT_BIT - 1) + _ONE_HALF)
    return _as_floats(bits | (code & _E2M1_SIGN) << _SIGN_BIT - 3)


def _factors(op: Op, columns: int, first: V | int) -> V:
    load, form = producer(op.scales, tile.LoadOp), ScaleFormat.of(op.input, op.scales)
    if load is None or load.bounds:
        raise error(op, "these scales must come straight from a tile.load without bounds")
    rows = op.result.type.shape[0]
    places = _tile([rows, columns // form.run], index_type())
    row, scale = (V(tile.iota(places, axis)) for axis in (0, 1))
    if isinstance(first, V):
        scale += tensor.SplatOp(places, first // form.run, []).result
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
