"""Lets each worker take over those that have not been launched yet, by Cluster Launch Control.

    pipe.kernel workers(min(%items, pipe.resident_workers)) { ... pipe.work { body } }
becomes
    pipe.kernel workers(%items) { ... pipe.work {
      pipe.steal to (pipe.acquire %items); pipe.commit %items          // in the first role
      body
      pipe.next_item (pipe.stolen (pipe.wait %items)); pipe.release %items
    } }

A worker that is slow, or that starts late because its SM was busy, then gets fewer items.

With `scheduler=counter`, which any card with TMA can do, the workers stay as many as fit. Each asks a counter
in workspace, and only when its first role is done with an item, since the answer takes no long time.
"""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import memref

from mlsysc.dialects import pipe
from mlsysc.dialects.schedule import record
from mlsysc.passes.analysis.host import Host
from mlsysc.passes.analysis.rings import acquire, cluster_shape, declare_ring, roles_of, wait
from mlsysc.passes.kit import (
    Op,
    V,
    after,
    before,
    body,
    erase_dead_ops,
    error,
    index_type,
    int_type,
    parent,
    register_pass,
    schedule_of,
    walk,
)
from mlsysc.passes.manifest import CLEAR, add_notes
from mlsysc.passes.work.map_work import item_count

_COUNTER = "mlsysc.counter"
ANSWER_WORDS = 4
ANSWERS = 2
"""The producer may be this many work items ahead of the last role."""


@register_pass("launch-control", after="map-work", before="allocate-shared")
@dataclass(frozen=True)
class LaunchControl:
    """Hand out work items as the workers ask for them."""

    def run(self, module: ir.Module) -> None:
        for kernel in walk(module, pipe.KernelOp):
            if schedule_of(kernel).scheduler != "static" and not walk(kernel, pipe.NextItemOp):
                _steal_items(kernel)


def add_counter(kernel: Op) -> None:
    """Give a grid or a kernel its counter. All the variants of a function must have the same workspace."""
    with before(kernel):
        counter = memref.AllocOp(ir.MemRefType.get([], int_type()), [], [])
    counter.attributes[CLEAR] = counter.attributes[_COUNTER] = ir.UnitAttr.get()
    with after(kernel):
        memref.dealloc(counter.result)


def is_counted(kernel: Op) -> bool:
    return bool(schedule_of(kernel).scheduler == "counter")


def _counter_of(kernel: Op) -> ir.Value:
    counters = [op for op in walk(parent(kernel), memref.AllocOp) if _COUNTER in op.attributes]
    own = [op.result for op in counters if op.is_before_in_block(kernel)][-1:]
    if not own or cluster_shape(kernel) != (1, 1):
        raise error(kernel, "scheduler=counter needs a tile.grid and no cluster", "leave the key out")
    return V(own[0])


def _steal_items(kernel: Op) -> None:
    schedulers, counter = walk(kernel, pipe.WorkOp), _counter_of(kernel) if is_counted(kernel) else None
    if [parent(work) for work in schedulers] != roles_of(kernel):
        raise error(
            kernel,
            f"scheduler={schedule_of(kernel).scheduler} needs one pipe.work at the top of each role",
            "leave the key out",
        )
    answer, first = pipe.buffer_type([ANSWER_WORDS], int_type(), 0), body(schedulers[0])
    ring = declare_ring(schedulers[0], "items", [answer], ANSWERS)
    with (
        ir.InsertionPoint.at_block_begin(first) if counter is None else ir.InsertionPoint(first),
        kernel.location,
    ):
        pipe.steal(acquire(ring)[0], counter=counter)
        pipe.commit(ring)
    for work in schedulers:
        with ir.InsertionPoint(body(work)), kernel.location:
            number = pipe.stolen(index_type(), wait(ring)[0])
            pipe.release(ring, [])
            pipe.next_item(number)
    with before(kernel):
        items = item_count(list(schedulers[0].extents))
    if counter is None:
        kernel.operands[0] = items
    else:
        add_notes(kernel, items=Host(kernel).required(items))
    record(kernel, persistent=True)
    erase_dead_ops(parent(kernel))
