"""What may be done before its turn: by a role that runs ahead, or some iterations early."""

from collections.abc import Iterable
from functools import cached_property

from mlir import ir
from mlir.dialects import arith, scf, tensor

from mlsysc.dialects import pipe, tile
from mlsysc.passes.analysis.accesses import WRITES, buffer_of, changing_buffers, storage_of
from mlsysc.passes.analysis.dependence import sources
from mlsysc.passes.analysis.overlap import may_meet_later
from mlsysc.passes.kit import (
    Op,
    ancestor_in,
    ancestors,
    defined_in,
    enclosing,
    is_elementwise,
    is_pure,
    owner,
    parent,
    walk,
)

_STRUCTURE = (scf.ForOp, scf.IfOp, pipe.WorkOp, pipe.RoleOp, pipe.KernelOp, tile.GridOp)
_ON_INDICES = (
    arith.ConstantOp,
    tensor.SplatOp,
    tile.IotaOp,
    tile.BroadcastOp,
    tile.TransposeOp,
    tile.ReshapeOp,
)


class Ahead:
    """Answers for one grid or kernel."""

    def __init__(self, kernel: Op) -> None:
        self.kernel = kernel

    @cached_property
    def changing(self) -> set[ir.Value]:
        return changing_buffers(self.kernel)

    def can_repeat(self, values: Iterable[ir.Value], at: Op) -> bool:
        """Whether another role can follow the control flow to `at`, and compute these values on its way."""
        around = [op for op in ancestors(at) if op == self.kernel or self.kernel in ancestors(op)]
        scope = enclosing(at, pipe.RoleOp) or self.kernel
        inside = [value for value in sources(values) if defined_in(value, scope)]
        return all(isinstance(op, _STRUCTURE) for op in around) and all(map(self.is_repeatable, inside))

    def is_repeatable(self, value: ir.Value) -> bool:
        """Whether another role, given the same operands, computes the same value whenever it does so."""
        op = owner(value)
        if isinstance(op, tile.LoadOp | tile.GatherOp):
            return buffer_of(op) not in self.changing
        if isinstance(value.type, ir.RankedTensorType):
            return is_elementwise(op) or isinstance(op, (*_STRUCTURE, *_ON_INDICES))
        is_scalar = isinstance(value.type, ir.IntegerType | ir.IndexType | ir.FloatType)
        return is_scalar and (isinstance(op, _STRUCTURE) or (is_pure(op) and not op.regions))

    def reads_the_same(self, read: Op) -> bool:
        """Whether a load or a copy reads the same however early in its work item it starts."""
        if buffer_of(read) not in self.changing:
            return True
        loop = parent(read)
        if not isinstance(loop, scf.ForOp) or enclosing(loop, scf.ForOp, scf.WhileOp):
            return False
        writes = [op for op in walk(self.kernel, *WRITES) if storage_of(op) & storage_of(read)]
        return all(_comes_after(write, read, loop) for write in writes)


def _comes_after(write: Op, read: Op, loop: Op) -> bool:
    """Whether whatever they both touch is read first, as where a loop updates an array in place."""
    if (beside := ancestor_in(loop.body, write)) is not None:
        return bool(read.is_before_in_block(beside)) and not may_meet_later(write, read, loop)
    beside = ancestor_in(loop.operation.block, write)
    return beside is not None and bool(loop.is_before_in_block(beside))
