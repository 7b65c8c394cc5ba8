"""Spreads tiles that are too large for one CTA over a cluster, so that a long row is still read once.

    %x = tile.load %a[%i, %j] -> tensor<131072xf32>
    %m = tile.reduce %x axis 0
becomes, in a cluster of 8,
    %x = tile.load %a[%i, %j + 16384 * pipe.cluster_id 0] -> tensor<16384xf32>
    %m = tile.reduce %x axis 0 {pipe.over_cluster}

Every axis of the long extent is cut. Each CTA computes all other values alike, and only the first writes
them. `lower-conversions` completes the marked reductions and scans through the CTAs' shared memory.
"""

import itertools
import math
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, scf, tensor

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.pipe.attributes import OVER_CLUSTER
from mlsysc.passes.analysis.accesses import OUTPUTS, READS, WRITES, buffer_of, storage_of
from mlsysc.passes.analysis.overlap import Window, may_meet, shared_loops
from mlsysc.passes.kit import (
    Op,
    V,
    after,
    before,
    blocks_of,
    body,
    convert,
    index_type,
    move,
    register_pass,
    schedule_of,
    shape_of,
    target_of,
    users,
    walk,
    when,
)
from mlsysc.passes.remarks import remark

CTA_ELEMENTS = 16384
"""What a CTA should hold of a tile: then two fit in an SM, and one loads while the other computes."""
MOST_CTA_ELEMENTS = 32768
"""A tile of several shorter rows stays in one CTA up to this size."""
_LEAST_PART = 16
MOST_CTAS = 16
"""More than eight make a cluster that CUDA calls not portable, which every card with clusters here allows."""
WHOLE_PART = 4096
"""A multiple of this gives each thread of four warpgroups whole vectors."""
_WINDOWS = (tile.LoadOp, tile.StoreOp, tile.AccumulateOp)
_ALONG_AXIS = (tile.SliceOp, tile.ConcatenateOp, tile.TakeOp, tile.SortOp)
_BY_ELEMENT = (
    *(tile.GatherOp, tile.ScatterOp, tile.AtomicOp, tile.CompareExchangeOp, tile.RandomOp, tile.IotaOp),
    *(tile.BroadcastOp, tile.TransposeOp, tile.PermuteOp, tile.ReduceOp, tile.ScanOp, *OUTPUTS, *_WINDOWS),
    *(tensor.SplatOp, scf.ForOp, scf.IfOp, scf.YieldOp),
)


@register_pass("spread-rows", after="map-work", before="persistent")
@dataclass(frozen=True)
class SpreadRows:
    """Give each CTA of a cluster a part of the longest axis."""

    def run(self, module: ir.Module) -> None:
        for kernel in walk(module, pipe.KernelOp):
            roles, schedule = walk(kernel, pipe.RoleOp), schedule_of(kernel)
            is_plain = len(roles) == 1 and not walk(kernel, tile.DotOp, pipe.RingOp)
            if not is_plain or kernel.cluster is not None or not target_of(kernel).clusters:
                continue
            shape = max(map(shape_of, _tiles(roles[0])), key=math.prod, default=[1])
            size, length = math.prod(shape), max(shape)
            count = _count_for(size, length)
            if count == 1 or (length <= CTA_ELEMENTS and size <= MOST_CTA_ELEMENTS):
                continue
            if schedule.cluster != (1, 1) or schedule.warp_specialize:
                remark(
                    kernel, f"a tile of {size} elements stays in one CTA: the schedule has a cluster or roles"
                )
            elif found := _obstacle(roles[0], length):
                remark(found[0], f"a tile of {size} elements stays in one CTA: {found[1]}")
            else:
                _spread(roles[0], length, count)
                kernel.attributes["cluster"] = ir.DenseI64ArrayAttr.get([count, 1])


def _count_for(size: int, length: int) -> int:
    """The fewest CTAs that hold a tile well, if possible in parts that fill all their threads alike."""
    needed = min(math.ceil(size / CTA_ELEMENTS), MOST_CTAS)
    for count in range(needed, min(2 * needed, MOST_CTAS + 1)):
        if length % (count * WHOLE_PART) == 0:
            return count
    return math.gcd(1 << (needed - 1).bit_length(), length // math.gcd(length, _LEAST_PART))


def _tiles(role: Op) -> list[ir.Value]:
    made = [
        x
        for op in walk(role)
        for x in (*op.results, *(a for block in blocks_of(op) for a in block.arguments))
    ]
    return [value for value in made if isinstance(value.type, ir.RankedTensorType)]


def _long_shapes(op: Op, length: int) -> list[list[int]]:
    values = [x for x in (*op.operands, *op.results) if isinstance(x.type, ir.RankedTensorType)]
    return [shape for shape in map(shape_of, values) if length in shape]


def _obstacle(role: Op, length: int) -> tuple[Op, str] | None:
    """An op that the CTAs cannot share, and why."""
    for op in walk(role):
        shapes, name = _long_shapes(op, length), op.operation.name
        if any(shape.count(length) > 1 for shape in shapes):
            return op, f"this tile has two axes of {length}"
        if not shapes and isinstance(op, WRITES) and any(map(users, op.results)):
            return op, "all CTAs would need the result of this atomic"
        if isinstance(op, tile.ReshapeOp):
            starts = [math.prod(shape[: shape.index(length)]) for shape in shapes]
            mixes = bool(shapes) and starts != [starts[0]] * 2
        elif isinstance(op, _ALONG_AXIS):
            mixes = any(shape[op.axis.value] == length for shape in shapes)
        else:
            mixes = (
                bool(shapes) and not isinstance(op, _BY_ELEMENT) and not name.startswith(("arith.", "math."))
            )
        if mixes:
            return op, f"this {name} moves elements along its axis of {length}"
    for one, other in itertools.product(walk(role, *WRITES), walk(role, *READS, *WRITES)):
        is_aliased = buffer_of(one) != buffer_of(other) and storage_of(one) & storage_of(other)
        if (is_aliased or may_meet(one, other)) and not _in_same_cta(one, other, length):
            return other, "this access would race with another CTA's"
    return None


def _in_same_cta(one: Op, other: Op, length: int) -> bool:
    """Whether each element that two accesses share is the same CTA's in both."""
    window, loops = Window.of(one), shared_loops(one, other)
    if not _long_shapes(one, length) and not _long_shapes(other, length):
        return isinstance(other, WRITES)
    return window is not None and window == Window.of(other) and window.moves_on(window, loops)


def _spread(role: Op, length: int, count: int) -> None:
    part, ops = length // count, [(op, _long_shapes(op, length)) for op in walk(role)]
    with ir.InsertionPoint.at_block_begin(body(role)), role.location:
        rank = V(pipe.cluster_id(index_type(), 0))
        start, is_first = rank * part, rank.equals(0)
    for value in _tiles(role):
        shape = [part if size == length else size for size in shape_of(value)]
        value.set_type(ir.RankedTensorType.get(shape, ir.RankedTensorType(value.type).element_type))
    for op, shapes in ops:
        if not shapes:
            if isinstance(op, (*WRITES, *OUTPUTS)):
                with after(op), when(is_first):
                    move([op])
        elif isinstance(op, _WINDOWS):
            behind = len(shapes[0]) - shapes[0].index(length) + len(op.bounds)
            position = len(op.operands) - behind - (getattr(op, "fill", None) is not None)
            with before(op):
                op.operands[position] = start + op.operands[position]
        elif isinstance(op, arith.ConstantOp):
            number = op.attributes["value"].get_splat_value()
            op.attributes["value"] = ir.DenseElementsAttr.get_splat(op.result.type, number)
        elif isinstance(op, tile.IotaOp | tile.ReduceOp | tile.ScanOp) and shapes[0][op.axis.value] == length:
            _continue_along(op, start)


def _continue_along(op: Op, start: V) -> None:
    if not isinstance(op, tile.IotaOp):
        op.attributes[OVER_CLUSTER] = ir.UnitAttr.get()
        return
    uses, type = [(use.owner, use.operand_number) for use in op.result.uses], op.result.type
    with after(op):
        moved = V(op.result) + tensor.SplatOp(type, convert(start, type.element_type), []).result
    for user, position in uses:
        user.operands[position] = moved
