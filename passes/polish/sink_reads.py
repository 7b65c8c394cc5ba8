"""Reads a large operand from shared memory in each iteration, where holding it would crowd the registers.

    %q = pipe.read %buffer
    scf.for ... { tile.dot %q, ... }
becomes
    scf.for ... { tile.dot (pipe.read %buffer), ... }

The registers that this frees let a warp take more rows, and so use each fragment of the other operand twice.
"""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import scf

from mlsysc.dialects import pipe, tile
from mlsysc.passes.analysis.operands import origin
from mlsysc.passes.analysis.registers import WORKING_REGISTERS, available_registers, registers_of
from mlsysc.passes.analysis.rings import is_released_between
from mlsysc.passes.kit import Op, ancestor_in, before, closure, move, producer, register_pass, users, walk


@register_pass("sink-reads", after="assign-layouts", before="allocate-shared")
@dataclass(frozen=True)
class SinkReads:
    """Move reads of shared memory into the loops that multiply them, where registers are short."""

    def run(self, module: ir.Module) -> None:
        for role in walk(module, pipe.RoleOp):
            for dot in walk(role, tile.DotOp):
                for operand in (dot.a, dot.b):
                    if (read := producer(origin(operand)[0], pipe.ReadOp)) is not None:
                        _sink(read, dot, available_registers(role))


def _sink(read: Op, dot: Op, available: int) -> None:
    way = closure([read], lambda op: [user for result in op.results for user in users(result) if user != dot])
    loop = ancestor_in(read.operation.block, dot)
    if not isinstance(loop, scf.ForOp) or is_released_between(read, dot):
        return
    if not all(isinstance(op, tile.ReshapeOp | tile.TransposeOp) for op in way[1:]):
        return
    held = sum(registers_of(op.result) for op in (read, *walk(loop, tile.DotOp)))
    if held + WORKING_REGISTERS > available:
        with before(dot):
            move(way)
