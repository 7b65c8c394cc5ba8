"""Which global buffers a kernel reads and writes."""

from mlir import ir

from mlsysc.dialects import pipe, tile
from mlsysc.passes.analysis.host import base_of
from mlsysc.passes.kit import Op, walk

READS = (tile.LoadOp, tile.GatherOp, pipe.CopyAsyncOp)
WRITES = (tile.StoreOp, tile.ScatterOp, tile.AtomicOp, pipe.StoreAsyncOp)
ORDERED = "pipe.ordered"
"""Marks an atomic that also releases and acquires."""


def memory_of(access: Op) -> ir.Value:
    """The memref that an op reads or writes."""
    memory: ir.Value = access.source if isinstance(access, READS) else access.dest
    return memory


def buffer_of(access: Op) -> ir.Value:
    """The argument or allocation that an op reads or writes."""
    return base_of(memory_of(access))


def written_buffers(root: ir.OpView) -> set[ir.Value]:
    """The arguments and allocations that ops inside `root` write."""
    return {buffer_of(access) for access in walk(root, *WRITES)}
