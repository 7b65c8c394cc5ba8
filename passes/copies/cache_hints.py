"""Tells L2 to evict first the operands that no other work item reads, such as the weights of a skinny GEMM.

    pipe.copy_async tma %B[%column, %k] to %b
becomes, where there is only one row of work items,
    pipe.copy_async tma %B[%column, %k] to %b {pipe.evict_first}

They then do not push out the operands that every work item reads again. Likewise, where a work item goes
over a row several times, the last pass and the results give way to the rows that are still to be read again.
"""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import scf

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.pipe.attributes import EVICT_FIRST, IM2COL
from mlsysc.passes.analysis.accesses import READS, buffer_of
from mlsysc.passes.analysis.dependence import direct_sources
from mlsysc.passes.analysis.host import Host
from mlsysc.passes.analysis.rings import engine_of
from mlsysc.passes.heuristic.consumers import is_chained
from mlsysc.passes.kit import Op, ancestors, body, closure, owner, producer, register_pass, schedule_of, walk


@register_pass("cache-hints", after="map-work", before="assign-layouts")
@dataclass(frozen=True)
class CacheHints:
    """Mark the TMA copies that differ for every work item, and the last of several passes over a row."""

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
            copies = [op for op in walk(work, pipe.CopyAsyncOp) if engine_of(op) == pipe.Engine.TMA]
            for access in (*copies, *_in_last_pass(work)):
                counters = {op.induction_variable for op in ancestors(access) if isinstance(op, scf.ForOp)}
                if IM2COL not in access.attributes and varying | counters <= _moving(
                    access, not is_chained(work)
                ):
                    access.attributes[EVICT_FIRST] = ir.UnitAttr.get()


def _in_last_pass(work: Op) -> list[Op]:
    """The plain loads and stores of the last loop, if that reads an array that an earlier one did."""
    loops = [op for op in body(work).operations if isinstance(op, scf.ForOp)]
    read = [set(map(buffer_of, walk(loop, *READS))) for loop in loops]
    is_repeated = any(earlier & read[-1] for earlier in read[:-1]) and not walk(work, tile.DotOp)
    return walk(loops[-1], tile.LoadOp, tile.StoreOp) if is_repeated else []


def _moving(access: Op, has_parts: bool) -> set[ir.Value]:
    """What its place is computed from. A place that comes from a table may be another item's too.

    So may the range of a loop, unless the items are the parts of a sum.
    """

    def made_of(value: ir.Value) -> list[ir.Value]:
        if isinstance(loop := owner(value), scf.ForOp) and value == loop.induction_variable:
            return [loop.lowerBound] if has_parts else []
        return [] if producer(value, *READS) else direct_sources(value)

    return set(closure(access.offsets, made_of))
