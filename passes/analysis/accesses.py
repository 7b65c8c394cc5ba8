"""Which global buffers a kernel reads and writes."""

from mlir import ir
from mlir.dialects import func, scf

from mlsysc.dialects import pipe, tile
from mlsysc.passes.analysis.host import base_of
from mlsysc.passes.kit import Op, ancestors, body, enclosing, producer, walk

READS = (tile.LoadOp, tile.GatherOp, pipe.CopyAsyncOp)
ATOMICS = (tile.AtomicOp, tile.CompareExchangeOp)
WRITES = (tile.StoreOp, tile.ScatterOp, tile.AccumulateOp, *ATOMICS, pipe.StoreAsyncOp)
OUTPUTS = (tile.PrintOp, tile.AssertOp)
"""Ops that touch no buffer, and still must run once for each work item."""
MAY_ALIAS = "mlsysc.may_alias"
"""On an allocation: the positions of the arguments that the caller may pass as that result too."""


def memory_of(access: Op) -> ir.Value:
    """The memref that an op reads or writes."""
    memory: ir.Value = access.source if isinstance(access, READS) else access.dest
    return memory


def moved_by(access: Op) -> ir.Value:
    """The tile, the scalar or the buffer in shared memory that an op reads into or writes from."""
    if isinstance(access, pipe.CopyAsyncOp | pipe.StoreAsyncOp):
        return access.buffer
    return access.result if isinstance(access, READS) else access.value


def buffer_of(access: Op) -> ir.Value:
    """The argument or allocation that an op reads or writes."""
    return base_of(memory_of(access))


def written_buffers(root: ir.OpView) -> set[ir.Value]:
    """The arguments and allocations that ops inside `root` write."""
    return {buffer_of(access) for access in walk(root, *WRITES)}


def storage_of(access: Op) -> set[ir.Value]:
    """The buffer of an access and, for a result, the arguments that the caller may pass as that result."""
    buffer = buffer_of(access)
    allocation = producer(buffer)
    if allocation is None or MAY_ALIAS not in allocation.attributes:
        return {buffer}
    arguments = body(enclosing(allocation, func.FuncOp)).arguments
    return {buffer, *(arguments[position] for position in allocation.attributes[MAY_ALIAS])}


def changing_reads(root: ir.OpView) -> list[Op]:
    """The loads and gathers inside `root` of what it writes, or of an argument that `out=` may be."""
    written = {buffer for write in walk(root, *WRITES) for buffer in storage_of(write)}
    return [op for op in walk(root, tile.LoadOp, tile.GatherOp) if buffer_of(op) in written]


def changing_buffers(root: ir.OpView) -> set[ir.Value]:
    """The buffers whose reads inside `root` must not move to an earlier place.

    An argument that `out=` may be is among them only if it can be read after that result is written.
    """
    changing, written, reads = written_buffers(root), set[ir.Value](), list[Op]()
    for op in walk(root, *READS, *WRITES):
        if isinstance(op, WRITES):
            written |= storage_of(op)
        elif buffer_of(op) in written:
            changing.add(buffer_of(op))
        else:
            reads.append(op)
    for op in reads:
        loops = [loop for loop in ancestors(op) if isinstance(loop, scf.ForOp)]
        if loops and buffer_of(op) in written - changing:
            changing.update(*(storage_of(write) for write in walk(loops[-1], *WRITES)))
    return changing
