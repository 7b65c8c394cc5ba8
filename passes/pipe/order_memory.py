"""Keeps a work item's accesses to global memory in order, although different threads make them.

    tile.store %x, %scratch[...]
    %y = tile.load %scratch[...]
gets a `pipe.sync` before each of the two. Stores that cannot touch the same elements need none.

An atomic on a scalar becomes one on a tile of one element, between two syncs: one thread then releases
and acquires for the whole role.
"""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import scf, tensor

from mlsysc.dialects import pipe, tile
from mlsysc.passes.analysis.accesses import ORDERED, READS, WRITES, buffer_of, written_buffers
from mlsysc.passes.analysis.overlap import may_meet
from mlsysc.passes.kit import (
    Op,
    before,
    enclosing,
    erase_dead_ops,
    previous,
    register_pass,
    replace,
    walk,
)


@register_pass("order-memory")
@dataclass(frozen=True)
class OrderMemory:
    """Synchronise a role's threads between accesses to a buffer that it writes."""

    def run(self, module: ir.Module) -> None:
        for role in walk(module, pipe.RoleOp):
            for atomic in walk(role, tile.AtomicOp):
                if not isinstance(atomic.result.type, ir.RankedTensorType):
                    _order_by(atomic)
                    erase_dead_ops(role)
            written = written_buffers(role)
            accesses = [op for op in walk(role, *READS, *WRITES) if buffer_of(op) in written]
            for op in accesses:
                repeats = enclosing(op, scf.ForOp) is not None and not isinstance(op, tile.AtomicOp)
                others = (other for other in accesses if other != op and buffer_of(other) == buffer_of(op))
                is_racing = repeats or any(may_meet(op, other) for other in others)
                if is_racing and not isinstance(op, pipe.StoreAsyncOp):
                    _sync_before(op)


def _sync_before(op: Op) -> None:
    if not isinstance(previous(op), pipe.SyncOp):
        with before(op):
            pipe.sync()


def _order_by(atomic: Op) -> None:
    element = atomic.result.type
    one = ir.RankedTensorType.get([1], element)
    with before(atomic):
        value = tensor.SplatOp(one, atomic.value, []).result
        pipe.sync()
        ordered = tile.AtomicOp(one, atomic.kind, value, atomic.dest, atomic.indices)
        ordered.attributes[ORDERED] = ir.UnitAttr.get()
        pipe.sync()
        only = tile.ReduceOp([element], [ordered.result], 0)
        block = only.regions[0].blocks.append(element, element)
        with ir.InsertionPoint(block):
            tile.yield_([block.arguments[0]])
    replace(atomic, list(only.results))
