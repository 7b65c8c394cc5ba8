"""What the general variant gives up, since it may assume nothing of the sizes.

It is plain, which compiles quickly and always fits. But where it runs only because a tile beside the operands
has odd rows, as a bias may, it keeps its pipeline.
"""

from mlir.dialects import scf

from mlsysc.dialects import tile
from mlsysc.dialects.layout import CHUNK_BYTES
from mlsysc.passes.analysis.accesses import memory_of, moved_by
from mlsysc.passes.analysis.alignment import undecided, vector_conditions
from mlsysc.passes.analysis.host import Host
from mlsysc.passes.analysis.operands import dots_fed_by
from mlsysc.passes.kit import (
    Op,
    Schedule,
    element_bytes,
    enclosing,
    request_of,
    schedule_of,
    shape_of,
    target_of,
    walk,
)
from mlsysc.passes.planner.loads import Loads

_PLAIN = Schedule.parse("stages=1,copy=sync,warp_specialize=0,cluster=1x1,epilogue=direct")


def keys_for_any_sizes(grid: Op) -> Schedule:
    """They overrule the user's, which are meant for the fast variant."""
    is_left_open = target_of(grid).wgmma and not request_of(grid).keys() & _PLAIN.keys()
    is_pipelined = is_left_open and _has_aligned_operands(grid) and _may_have_odd_rows(grid)
    plain = Schedule(cluster=_PLAIN.cluster) if is_pipelined else _PLAIN
    return plain | {"scheduler": "static"} if schedule_of(grid).scheduler == "counter" else plain


def _has_aligned_operands(grid: Op) -> bool:
    operands = {op for op in walk(grid, tile.LoadOp, tile.GatherOp) if dots_fed_by(op.result)}
    if not any(enclosing(op, scf.ForOp) for op in operands):
        return False
    return {copy.load for copy in Loads(grid, prefetch=False).copies if copy.run == CHUNK_BYTES} == operands


def _may_have_odd_rows(grid: Op) -> bool:
    host = Host(grid)

    def is_open(access: Op) -> bool:
        moved, memory = moved_by(access), memory_of(access)
        run = CHUNK_BYTES // element_bytes(memory.type)
        is_matrix = sum(extent > 1 for extent in shape_of(moved)) > 1
        return is_matrix and bool(undecided(host, vector_conditions(host, memory, [], [], run)))

    return any(map(is_open, walk(grid, tile.LoadOp, tile.StoreOp, tile.AccumulateOp)))
