"""Asks for a work item: of a counter, or of Cluster Launch Control (PTX ISA, "clusterlaunchcontrol")."""

import math

from mlir.dialects import llvm, nvvm

from mlsysc.dialects import pipe
from mlsysc.dialects.target import targets_with
from mlsysc.passes.analysis.rings import cluster_shape
from mlsysc.passes.kit import Op, V, constant, error, if_else, int_type, when
from mlsysc.passes.threads import ptx
from mlsysc.passes.threads.team import i32
from mlsysc.passes.threads.thread import Thread, lowers
from mlsysc.passes.work.launch_control import is_counted
from mlsysc.passes.work.lower_work import cluster_position

_ANSWER_BITS = 128
_QUERY = nvvm.ClusterLaunchControlQueryType


@lowers(pipe.StealOp)
def _steal(thread: Thread, op: Op) -> None:
    if op.counter is not None:
        counter = thread.parameters.pointer(thread.host.view(op.counter))
        taken = ptx.atomic_if(constant(1, int_type(1)), counter, "relaxed.gpu.global.add.u32", i32(1))
        llvm.store(taken + nvvm.read_ptx_sreg_nctaid_x(int_type()), thread.shared_pointer(thread[op.buffer]))
        return
    if not thread.target.launch_control:
        raise error(
            op,
            f"{thread.target.name} has no launch control",
            f"it needs one of {targets_with('launch_control')}",
        )
    if op.barrier is None:
        raise error(
            op, "this request has no barrier", "steal into an acquired slot, and run lower-rings first"
        )
    size = math.prod(cluster_shape(thread.kernel))
    with when(cluster_position((size,), 0).equals(0) if size > 1 else None):
        answer, barrier = (thread.shared_pointer(thread[value]) for value in (op.buffer, op.barrier))
        nvvm.clusterlaunchcontrol_try_cancel(answer, barrier, multicast=size > 1)


@lowers(pipe.StolenOp)
def _stolen(thread: Thread, op: Op) -> list[V]:
    if is_counted(thread.kernel):
        return [V(llvm.load(int_type(), thread.shared_pointer(thread[op.buffer])))]
    answer = llvm.load(
        int_type(_ANSWER_BITS), thread.shared_pointer(thread[op.buffer]), alignment=_ANSWER_BITS // 8
    )

    def worker() -> list[V]:
        return [ptx.cancelled_cta(answer) // math.prod(cluster_shape(thread.kernel))]

    succeeded = nvvm.clusterlaunchcontrol_query_cancel(int_type(1), _QUERY.IS_CANCELED, answer)
    return if_else(succeeded, [int_type()], worker, lambda: [i32(-1)])
