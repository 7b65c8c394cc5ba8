"""Launches only as many workers as fit on the device, and orders their work items for L2.

    pipe.kernel workers(%items) { ... pipe.work ... }
becomes
    pipe.kernel workers(min(%items, pipe.resident_workers)) { ... pipe.work ... {group = 8} }

Each worker then sets up its barriers once, and its producer runs ahead into the next item.
"""

import math
from dataclasses import dataclass

from mlir import ir

from mlsysc.dialects import pipe
from mlsysc.dialects.schedule import record
from mlsysc.passes.analysis.dependence import sources
from mlsysc.passes.analysis.rings import cluster_shape
from mlsysc.passes.kit import (
    before,
    error,
    index_type,
    int_type,
    minimum,
    producer,
    register_pass,
    schedule_of,
    walk,
)


@register_pass("persistent", after="map-work", before="assign-layouts")
@dataclass(frozen=True)
class Persistent:
    """Let each CTA loop over work items, taken in an order that reuses L2."""

    raster: int = 0
    """Rows of work items that are taken together. The default is the schedule's `raster`."""

    def run(self, module: ir.Module) -> None:
        for kernel in walk(module, pipe.KernelOp):
            schedule, cluster = schedule_of(kernel), cluster_shape(kernel)
            rows = (self.raster or schedule.raster) // cluster[0]
            schedulers = walk(kernel, pipe.WorkOp)
            for work in schedulers:
                if rows > 1 and len(work.extents) >= 2 and work.group is None:
                    work.attributes["group"] = ir.IntegerAttr.get(int_type(64), rows)
            is_done = any(producer(value, pipe.ResidentWorkersOp) for value in sources([kernel.workers]))
            if is_done or not schedulers or not schedule.get("persistent", True):
                continue
            size = math.prod(cluster)
            if schedule.ctas is not None and schedule.ctas < size:
                raise error(
                    kernel,
                    f"ctas={schedule.ctas} is less than one cluster of {size}",
                    f"use ctas={size} or cluster=1x1",
                )
            with before(kernel):
                workers = minimum(kernel.workers, pipe.resident_workers(index_type()))
                kernel.operands[0] = (
                    workers if schedule.ctas is None else minimum(workers, schedule.ctas // size)
                )
            record(kernel, persistent=True)
