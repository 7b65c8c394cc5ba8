"""Lets each worker take over those that have not been launched yet, by Cluster Launch Control.

    pipe.kernel workers(min(%items, pipe.resident_workers)) { ... pipe.work { body } }
becomes
    pipe.kernel workers(%items) { ... pipe.work {
      pipe.steal to (pipe.acquire %items); pipe.commit %items          // in the first role
      body
      pipe.next_item (pipe.stolen (pipe.wait %items)); pipe.release %items
    } }

A worker that is slow, or that starts late because its SM was busy, then gets fewer items.
"""

from dataclasses import dataclass

from mlir import ir

from mlsysc.dialects import pipe
from mlsysc.dialects.schedule import record
from mlsysc.passes.analysis.rings import acquire, declare_ring, roles_of, wait
from mlsysc.passes.kit import (
    Op,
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
from mlsysc.passes.work.map_work import item_count

ANSWER_WORDS = 4
ANSWERS = 2
"""The producer may be this many work items ahead of the last role."""


@register_pass("launch-control", after="map-work", before="allocate-shared")
@dataclass(frozen=True)
class LaunchControl:
    """Hand out work items as the workers ask for them."""

    def run(self, module: ir.Module) -> None:
        for kernel in walk(module, pipe.KernelOp):
            if schedule_of(kernel).scheduler == "launch_control" and not walk(kernel, pipe.NextItemOp):
                _steal_items(kernel)


def _steal_items(kernel: Op) -> None:
    schedulers = walk(kernel, pipe.WorkOp)
    if [parent(work) for work in schedulers] != roles_of(kernel):
        raise error(
            kernel,
            "scheduler=launch_control needs one pipe.work at the top of each role",
            "leave the key out",
        )
    answer = pipe.buffer_type([ANSWER_WORDS], int_type(), 0)
    ring = declare_ring(schedulers[0], "items", [answer], ANSWERS)
    with ir.InsertionPoint.at_block_begin(body(schedulers[0])), kernel.location:
        pipe.steal(acquire(ring)[0])
        pipe.commit(ring)
    for work in schedulers:
        with ir.InsertionPoint(body(work)), kernel.location:
            number = pipe.stolen(index_type(), wait(ring)[0])
            pipe.release(ring, [])
            pipe.next_item(number)
    with before(kernel):
        kernel.operands[0] = item_count(list(schedulers[0].extents))
    record(kernel, persistent=True)
    erase_dead_ops(parent(kernel))
