"""Finds the small loads of a loop that can ride in the ring of its operands, such as block scales.

    %s = tile.gather %scales[%k, splat(%i) + iota]
becomes, in the operands' slot,
    pipe.copy_async async %scales[%k, %i] to %buffer {pipe.by_element}
    %s = pipe.read %buffer

A consumer that loads them itself stalls its MMAs: ptxas waits for a prefetched value long before its use.
The copies go element by element, so they assume no alignment and the rows of a batch may be any number.
"""

import math
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, scf, tensor

from mlsysc.dialects import pipe, tile
from mlsysc.passes.analysis.accesses import BY_ELEMENT, written_buffers
from mlsysc.passes.analysis.dependence import sources
from mlsysc.passes.analysis.layouts import is_tile
from mlsysc.passes.analysis.operands import can_be_copied, dots_fed_by
from mlsysc.passes.analysis.rings import is_repeatable
from mlsysc.passes.kit import (
    Op,
    before,
    defined_in,
    element_type,
    enclosing,
    erase,
    parent,
    producer,
    replace,
    users,
)

MOST_ELEMENTS = 256
MOST_RIDERS = 4
"""The producer has few registers for their addresses."""


@dataclass(frozen=True)
class Rider:
    """A load or gather of one run of elements, along one of the last two axes of its source."""

    load: Op
    offsets: list[ir.Value]
    shape: list[int]

    @property
    def buffer(self) -> ir.MemRefType:
        return pipe.buffer_type(self.shape, ir.F32Type.get(), 0)

    def copy_to(self, buffer: ir.Value) -> None:
        copy = pipe.CopyAsyncOp(
            pipe.Engine.ASYNC, self.load.source, self.offsets, [], buffer, [], loc=self.load.location
        )
        copy.attributes[BY_ELEMENT] = ir.UnitAttr.get()

    def read_from(self, buffer: ir.Value) -> None:
        """Replace the load."""
        if is_tile(self.load.result):
            replace(self.load, [pipe.read(self.load.result.type, buffer)])
            return
        one = pipe.read(_tile([1]), buffer)
        for splat in users(self.load.result):
            shape = splat.result.type.shape
            with before(splat):
                spread = tile.broadcast(_tile([*shape, 1]), one, list(range(len(shape))))
                replace(splat, [tile.reshape(splat.result.type, spread)])
        erase(self.load)


def _tile(shape: list[int]) -> ir.RankedTensorType:
    return ir.RankedTensorType.get(shape, ir.F32Type.get())


def riders_beside(operand: Op) -> list[Rider]:
    """Those in the loop of an operand's load."""
    loop = parent(operand)
    if not isinstance(loop, scf.ForOp):
        return []
    written = written_buffers(enclosing(loop, pipe.KernelOp))
    loads = [
        op
        for op in loop.body.operations
        if isinstance(op, tile.LoadOp | tile.GatherOp)
        and element_type(op.result.type) == ir.F32Type.get()
        and not dots_fed_by(op.result)
        and can_be_copied(op, written)
    ]
    riders = [rider for rider in map(_rider, loads) if rider and _is_known_to_producer(rider, loop)]
    return riders if len(riders) <= MOST_RIDERS else []


def _is_known_to_producer(rider: Rider, loop: Op) -> bool:
    needed, role = sources(rider.offsets), enclosing(loop, pipe.RoleOp)
    return loop.induction_variable in needed and all(is_repeatable(v) for v in needed if defined_in(v, role))


def _rider(load: Op) -> Rider | None:
    if isinstance(load, tile.GatherOp):
        return _gathered_run(load)
    if load.bounds or not load.offsets:
        return None
    if not is_tile(load.result):
        is_spread = all(isinstance(op, tensor.SplatOp) for op in users(load.result))
        return Rider(load, list(load.offsets), [1]) if is_spread else None
    shape = load.result.type.shape
    return Rider(load, list(load.offsets), shape) if _is_short_run(shape) and len(shape) <= 2 else None


def _is_short_run(shape: list[int]) -> bool:
    return math.prod(shape) == max(shape) <= MOST_ELEMENTS


def _gathered_run(gather: Op) -> Rider | None:
    offsets, shape = list(gather.indices), gather.result.type.shape
    axes = [axis for axis, index in enumerate(offsets) if is_tile(index)]
    if len(axes) != 1 or axes[0] < len(offsets) - 2 or not _is_short_run(shape):
        return None
    if (start := _start_of_run(offsets[axes[0]])) is None:
        return None
    offsets[axes[0]] = start
    return Rider(gather, offsets, [max(shape), 1][: len(offsets) - axes[0]])


def _start_of_run(index: ir.Value) -> ir.Value | None:
    """The scalar that an index tile counts up from."""
    index = _without_unit_axes(index)
    addition = producer(index, arith.AddIOp)
    if addition is None:
        return None
    for start, count in ((addition.lhs, addition.rhs), (addition.rhs, addition.lhs)):
        splat, iota = (producer(_without_unit_axes(value)) for value in (start, count))
        if isinstance(splat, tensor.SplatOp) and isinstance(iota, tile.IotaOp):
            shape = iota.result.type.shape
            is_index = isinstance(splat.input.type, ir.IndexType)
            return splat.input if is_index and shape[iota.axis.value] == math.prod(shape) else None
    return None


def _without_unit_axes(value: ir.Value) -> ir.Value:
    while op := producer(value, tile.BroadcastOp, tile.ReshapeOp, tile.TransposeOp):
        if math.prod(op.input.type.shape) != math.prod(op.result.type.shape):
            break
        value = op.input
    return value
