"""Which global buffers a kernel reads and writes."""

from mlir import ir
from mlir.dialects import func

from mlsysc.dialects import pipe, tile
from mlsysc.passes.analysis.host import base_of
from mlsysc.passes.kit import Op, body, enclosing, producer, walk

READS = (tile.LoadOp, tile.GatherOp, pipe.CopyAsyncOp)
WRITES = (tile.StoreOp, tile.ScatterOp, tile.AtomicOp, pipe.StoreAsyncOp)
BY_ELEMENT = "pipe.by_element"
"""On a copy: it moves one element at a time, and so assumes no alignment."""
ORDERED = "pipe.ordered"
"""Marks an atomic that also releases and acquires."""
MAY_ALIAS = "mlsysc.may_alias"
"""On an allocation: the positions of the arguments that the caller may pass as that result too."""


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


def changing_reads(root: ir.OpView) -> list[Op]:
    """The loads and gathers inside `root` of what it writes, or of an argument that `out=` may be."""
    written = written_buffers(root)
    arguments = body(enclosing(root, func.FuncOp)).arguments
    for allocation in filter(None, map(producer, list(written))):
        if MAY_ALIAS in allocation.attributes:
            written.update(arguments[position] for position in allocation.attributes[MAY_ALIAS])
    return [op for op in walk(root, tile.LoadOp, tile.GatherOp) if buffer_of(op) in written]
