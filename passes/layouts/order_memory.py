"""Keeps a work item's accesses to global memory in order, although different threads make them.

    tile.store %x, %scratch[...]
    %y = tile.load %scratch[...]
gets a `pipe.sync` before each of the two. Accesses that cannot touch the same elements need none, nor do
atomics that only accumulate. An argument that `out=` may be counts as that result.

An atomic on a scalar becomes one on a tile of one element, between two syncs: one thread then releases
and acquires for the whole role.
"""

import itertools
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import tensor

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.pipe.attributes import ORDERED
from mlsysc.passes.analysis.accesses import ATOMICS, READS, WRITES
from mlsysc.passes.analysis.overlap import meeting
from mlsysc.passes.kit import (
    Op,
    ValueMap,
    before,
    clone,
    erase_dead_ops,
    register_pass,
    replace,
    walk,
)


@register_pass("order-memory", after="map-work", before="assign-layouts")
@dataclass(frozen=True)
class OrderMemory:
    """Synchronise a role's threads between accesses to a buffer that it writes."""

    def run(self, module: ir.Module) -> None:
        for role in walk(module, pipe.RoleOp):
            for atomic in walk(role, *ATOMICS):
                if not isinstance(atomic.result.type, ir.RankedTensorType):
                    _order_by(atomic)
            erase_dead_ops(role)
            ops = walk(role)
            racing = set(meeting([op for op in ops if isinstance(op, READS + WRITES)]))
            for earlier, op in itertools.pairwise([role, *ops]):
                is_synced = isinstance(earlier, pipe.SyncOp) and earlier.operation.block == op.operation.block
                if op in racing and not is_synced and not isinstance(op, pipe.StoreAsyncOp):
                    with before(op):
                        pipe.sync()


def _order_by(atomic: Op) -> None:
    element = atomic.result.type
    one = ir.RankedTensorType.get([1], element)
    with before(atomic):
        values = [value for value in atomic.operands if value.type == element]
        splats: ValueMap = {value: tensor.SplatOp(one, value, []).result for value in values}
        pipe.sync()
        ordered = clone(atomic, splats)
        ordered.result.set_type(one)
        ordered.attributes[ORDERED] = ir.UnitAttr.get()
        pipe.sync()
        only = tile.ReduceOp([element], [ordered.result], 0)
        block = only.regions[0].blocks.append(element, element)
        with ir.InsertionPoint(block):
            tile.yield_([block.arguments[0]])
    replace(atomic, list(only.results))
