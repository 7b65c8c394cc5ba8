"""Tells L2 to evict first the operands that no other work item reads, such as the weights of a skinny GEMM.

    pipe.copy_async tma %B[%column, %k] to %b
becomes, where there is only one row of work items,
    pipe.copy_async tma %B[%column, %k] to %b {pipe.evict_first}

They then do not push out the operands that every work item reads again.
"""

from dataclasses import dataclass

from mlir import ir

from mlsysc.dialects import pipe
from mlsysc.dialects.pipe.attributes import EVICT_FIRST
from mlsysc.passes.analysis.dependence import sources
from mlsysc.passes.analysis.host import Host
from mlsysc.passes.analysis.rings import engine_of
from mlsysc.passes.kit import body, register_pass, schedule_of, walk


@register_pass("cache-hints", after="map-work", before="assign-layouts")
@dataclass(frozen=True)
class CacheHints:
    """Mark the TMA copies that differ for every work item."""

    def run(self, module: ir.Module) -> None:
        for work in walk(module, pipe.WorkOp):
            schedule, host = schedule_of(work), Host(work)
            if not schedule.l2_hints:
                continue
            sizes = [host.formula(extent) for extent in work.extents]
            if (
                schedule.typical
                and schedule.tile
                and len(sizes) >= 2
                and schedule.typical[0] <= schedule.tile[0]
            ):
                sizes[-2] = 1
            varying = {item for item, size in zip(body(work).arguments, sizes, strict=True) if size != 1}
            for copy in walk(work, pipe.CopyAsyncOp):
                if engine_of(copy) == pipe.Engine.TMA and varying <= set(sources(copy.offsets)):
                    copy.attributes[EVICT_FIRST] = ir.UnitAttr.get()
