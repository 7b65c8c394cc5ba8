"""Starts the loads that follow a reduction together with those before it.

    %x = tile.load %scores; %peak = tile.reduce %x; %label = tile.load %labels
becomes
    %x = tile.load %scores; %label = tile.load %labels; %peak = tile.reduce %x

ptxas moves no load across the barriers of a reduction, so the work item would wait for memory twice. A load
moves if it takes few registers, or if it is most of what the item loads. Loops are the planner's business.
"""

from dataclasses import dataclass

from mlir import ir

from mlsysc.dialects import tile
from mlsysc.dialects.target import WARP_SIZE
from mlsysc.passes.analysis.accesses import buffer_of, changing_buffers
from mlsysc.passes.analysis.layouts import is_tile
from mlsysc.passes.analysis.rings import buffer_bytes
from mlsysc.passes.heuristic.consumers import count_warps
from mlsysc.passes.kit import Op, body, closure, is_pure, producer, register_pass, schedule_of, walk

FEW_BYTES = 16
"""For each thread."""
_READS = (tile.LoadOp, tile.GatherOp)


@register_pass("hoist-loads", after="check-tile", before="map-work")
@dataclass(frozen=True)
class HoistLoads:
    """Move loads above the first reduction of a kernel without dots."""

    def run(self, module: ir.Module) -> None:
        for grid in walk(module, tile.GridOp):
            ops = list(body(grid).operations)
            fold = next((at for at, op in enumerate(ops) if isinstance(op, tile.ReduceOp | tile.ScanOp)), 0)
            early = [op for op in ops[:fold] if isinstance(op, _READS)]
            if early and schedule_of(grid).prefetch and not walk(grid, tile.DotOp):
                _hoist(grid, ops[ops.index(early[-1]) + 1 :], sum(map(_bytes, early)))


def _bytes(read: Op) -> int:
    return buffer_bytes(read.result.type) if is_tile(read.result) else 0


def _hoist(grid: Op, later: list[Op], loaded: int) -> None:
    """Move the loads among `later` to its front, each with the arithmetic of its address."""
    changing, few = changing_buffers(grid), FEW_BYTES * count_warps(grid) * WARP_SIZE

    def can_move(op: Op) -> bool:
        if isinstance(op, _READS):
            return buffer_of(op) not in changing and not few < _bytes(op) < 2 * loaded
        return is_pure(op) and not op.regions and all(_is_address(value) for value in op.results)

    def makers(op: Op) -> list[Op]:
        return [maker for maker in map(producer, op.operands) if maker in waiting]

    waiting = dict.fromkeys(later)
    for read in (op for op in later if isinstance(op, _READS)):
        needed = set(closure([read], makers))
        if all(map(can_move, needed)):
            moving = [op for op in waiting if op in needed]
            waiting = {op: None for op in waiting if op not in needed}
            for op in moving if waiting else []:
                op.move_before(next(iter(waiting)))


def _is_address(value: ir.Value) -> bool:
    return not is_tile(value) or not isinstance(ir.ShapedType(value.type).element_type, ir.FloatType)
