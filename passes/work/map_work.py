"""Turns each grid into a kernel with one CTA for each work item, and one role.

    tile.grid (%i, %j) in (%m, %n) { ... }
becomes
    pipe.kernel workers(%m * %n) {
      pipe.role "main" warps 8 {
        pipe.work (%i, %j) in (%m, %n) { ... }
      }
    }
"""

import math
from dataclasses import dataclass

from mlir import ir

from mlsysc.dialects import IR_VERSION, pipe, tile
from mlsysc.passes.heuristic.consumers import count_warps
from mlsysc.passes.kit import (
    Op,
    ValueMap,
    as_value,
    before,
    body,
    clone,
    erase,
    erase_dead_ops,
    inputs,
    int_type,
    maximum,
    move,
    postorder,
    producer,
    register_pass,
    schedule_of,
    walk,
)
from mlsysc.passes.kit.values import V

VERSION = "mlsysc.version"


@register_pass("map-work", after="check-tile", before="order-memory")
@dataclass(frozen=True)
class MapWork:
    """Give each work item of a grid its own CTA."""

    def run(self, module: ir.Module) -> None:
        for grid in walk(module, tile.GridOp):
            _make_kernel(grid)
        for role in walk(module, pipe.RoleOp):
            _sink_tiles(role)
        if walk(module, pipe.KernelOp):
            module.operation.attributes[VERSION] = ir.IntegerAttr.get(int_type(64), IR_VERSION)
            erase_dead_ops(module)


def item_count(extents: list[ir.Value]) -> V:
    """Build the number of work items in a grid."""
    return as_value(math.prod(maximum(extent, 0) for extent in extents))


def _make_kernel(grid: Op) -> None:
    schedule = schedule_of(grid)
    warps = count_warps(grid)
    with before(grid):
        kernel = pipe.KernelOp(item_count(list(grid.extents)))
        for name in grid.attributes:
            if name.startswith("mlsysc."):
                kernel.attributes[name] = grid.attributes[name]
        schedule.attach(kernel)
        with ir.InsertionPoint(kernel.regions[0].blocks.append()):
            role = pipe.RoleOp("main", warps)
        with ir.InsertionPoint(role.regions[0].blocks.append()):
            work = pipe.WorkOp(list(grid.extents))
    body(grid).append_to(work.regions[0])
    erase(grid)


def _sink_tiles(role: Op) -> None:
    """A tile belongs to the warps of one role, so a role gets its own copy of those made outside it."""
    mapping: ValueMap = {}

    def tile_makers(op: Op) -> list[Op]:
        return [producer(value) for value in inputs(op) if isinstance(value.type, ir.RankedTensorType)]

    with before(role):
        copies = [clone(op, mapping) for op in postorder(role, tile_makers)[:-1]]
    for op in walk(role) if mapping else []:
        for position, operand in enumerate(op.operands):
            op.operands[position] = mapping.get(operand, operand)
    with ir.InsertionPoint.at_block_begin(body(role)):
        move(copies)
