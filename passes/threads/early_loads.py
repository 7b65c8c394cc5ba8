"""Has a kernel that streams a matrix ask L2 for it while the kernel before is still running.

    prefetch.global.L2 [weights + ...]     for each address of the load
    griddepcontrol.wait
    ld.global [weights + ...]

L2 is where all writes land, so that is right even if the kernel before writes the matrix.
"""

import math

from mlir import ir
from mlir.dialects import nvvm, scf

from mlsysc.dialects import pipe, tile
from mlsysc.passes.analysis.accesses import WRITES
from mlsysc.passes.analysis.layouts import is_tile, layout_of
from mlsysc.passes.kit import Op, V, body, defined_in, int_type, is_pure, shape_of, walk, when
from mlsysc.passes.threads import ptx
from mlsysc.passes.threads.rules.global_memory import Memory
from mlsysc.passes.threads.team import Team
from mlsysc.passes.threads.thread import Thread

LEAST_REDUCTION = 256
"""A matrix is streamed if its tile has this many elements for each that the kernel stores."""
MOST_WARPS = 64
"""On one SM. CTAs beyond those start when the kernel before has ended."""


def streamed_loads(roles: list[Op]) -> list[Op]:
    """The matrices of a kernel that multiplies them by a vector, with no loop."""
    if len(roles) > 1 or walk(roles[0], scf.ForOp, scf.WhileOp):
        return []
    stores = walk(roles[0], *WRITES)
    if not stores or not all(isinstance(store, tile.StoreOp) for store in stores):
        return []
    least = LEAST_REDUCTION * max(math.prod(shape_of(store.value)) for store in stores)
    loads = [load for load in walk(roles[0], tile.LoadOp) if is_tile(load.result)]
    return [load for load in loads if load.result.type.rank > 1 and math.prod(shape_of(load.result)) >= least]


def prefetch(thread: Thread, role: Op, loads: list[Op]) -> None:
    """Run the part of `role` that finds the addresses of `loads`, as far as that needs no memory."""
    known: set[ir.Value] = set()

    def follow(block: ir.Block) -> None:
        op: Op
        for op in block.operations:
            if not all(each in known or not defined_in(each, role) for each in op.operands):
                continue
            if op in loads:
                layout = layout_of(op.result)
                for place in Memory(thread, op).runs(layout, thread.all(op.offsets), layout.run_length):
                    ptx.prefetch_line_if(*place)
            elif isinstance(op, scf.IfOp):
                with when(thread[op.condition]):
                    follow(op.then_block)
            elif op.results and not op.regions and not any(map(is_tile, op.results)) and _only_computes(op):
                thread.lower(op)
                known.update(op.results)

    with when(V(nvvm.read_ptx_sreg_ctaid_x(int_type())) < thread.target.sms * MOST_WARPS // role.warps.value):
        thread.team = Team.of(role)
        follow(body(role))


def _only_computes(op: Op) -> bool:
    return is_pure(op) and not pipe.is_buffer(op.results[0].type)
