"""Reads an accumulator from tensor memory a few columns at a time, just before they are used.

    tile.store (arith.truncf (pipe.read %sums)), %C[%i, %j]
becomes, for each 32 columns that a thread holds,
    tile.store (arith.truncf (pipe.read %sums {column = 32})), %C[%i, %j + 32]

A thread holds whole rows, and a row can be longer than it has registers. The loads and broadcasts that the
arithmetic needs are cut in the same way. The slot is released after the last read.
"""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, scf, tensor

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.layout import Layout
from mlsysc.passes.analysis.accesses import buffer_of, written_buffers
from mlsysc.passes.analysis.layouts import is_tile, layout_of
from mlsysc.passes.analysis.tensor_memory import RUN, fixed_layout
from mlsysc.passes.kit import (
    Op,
    V,
    ancestor_in,
    before,
    clone,
    closure,
    constant,
    constant_value,
    enclosing,
    erase,
    erase_dead_ops,
    int_type,
    is_elementwise,
    producer,
    register_pass,
    replace,
    users,
    walk,
)


@register_pass("cut-reads")
@dataclass(frozen=True)
class CutReads:
    """Cut the elementwise work between a read of tensor memory and its stores into panels of columns."""

    def run(self, module: ir.Module) -> None:
        for role in walk(module, pipe.RoleOp):
            reads = [op for op in walk(role, pipe.ReadOp) if fixed_layout(op) and op.column is None]
            ends = {read: sinks for read in reads if (sinks := _sinks(read))}
            if not ends:
                continue
            for read, sinks in ends.items():
                _hold_until(read, sinks)
            written = written_buffers(enclosing(role, pipe.KernelOp))
            for sink in dict.fromkeys(sink for sinks in ends.values() for sink in sinks):
                with before(sink):
                    _cut_sink(sink, set(ends), written)
            erase_dead_ops(role)


def _following(read: Op, sinks: list[Op]) -> list[Op]:
    """The ops of a read's block after it, up to the last of its sinks."""
    ops = list(read.operation.block.operations)
    return ops[
        ops.index(read) + 1 : 1 + max(ops.index(ancestor_in(read.operation.block, op)) for op in sinks)
    ]


def _sinks(read: Op) -> list[Op]:
    """Where a read ends up through elementwise ops; nothing unless all of those can take it in panels."""
    reached = closure(users(read.result), lambda op: users(op.result) if _is_simple(op) else [])
    sinks = [op for op in reached if not _is_simple(op)]
    if not sinks or not producer(read.buffer, pipe.WaitOp) or not all(map(_takes_panels, sinks)):
        return []
    spanned = [inner for op in _following(read, sinks) for inner in (op, *walk(op))]
    overwrites = [op for op in spanned if isinstance(op, pipe.WriteOp) and op.buffer == read.buffer]
    if overwrites and overwrites != sinks:
        return []
    # In a loop, the MMA that a wait is for may be started only after the one that needs this slot again.
    ring = producer(read.buffer).ring
    for op in spanned:
        if (
            isinstance(op, pipe.WaitOp)
            and pipe.in_tensor_memory(op.results[0].type)
            and enclosing(op, scf.ForOp)
        ):
            return []
        if isinstance(op, pipe.WaitOp | pipe.AcquireOp) and op.ring == ring:
            return []
    return sinks


def _is_simple(op: Op) -> bool:
    return is_elementwise(op) and len(op.results) == 1


def _takes_panels(op: Op) -> bool:
    if isinstance(op, pipe.SliceOp):
        return bool(op.result.type.shape[0] == op.input.type.shape[0])
    return isinstance(op, tile.StoreOp) or (isinstance(op, pipe.WriteOp) and fixed_layout(op) is not None)


def _hold_until(read: Op, sinks: list[Op]) -> None:
    ops, ring = _following(read, sinks), producer(read.buffer).ring
    for release in [op for op in ops if isinstance(op, pipe.ReleaseOp) and op.ring == ring]:
        release.move_after(ops[-1])


def _cut_sink(sink: Op, reads: set[Op], written: set[ir.Value]) -> None:
    if isinstance(sink, pipe.SliceOp):
        replace(sink, [_Panel(reads, written, sink.offsets[1]).cut(sink.input, layout_of(sink.result))])
        return
    whole = layout_of(sink.value)
    rows, columns = whole.shape
    panel = whole.sliced([rows, RUN * columns // whole.local_shape[1]]) or whole
    for column in range(0, columns, panel.shape[1]):
        part = _Panel(reads, written, column).cut(sink.value, panel)
        if isinstance(sink, tile.StoreOp):
            _shift(clone(sink, {sink.value: part}), 2, column)
        else:
            pipe.write(part, sink.buffer, column=column + (sink.column.value if sink.column else 0))
    erase(sink)


def _shift(access: Op, first_offset: int, column: int) -> None:
    """Move a load or a store to the right. Its offsets start at the operand `first_offset`."""
    last = first_offset + len(access.offsets) - 1
    with before(access):
        access.operands[last] = V(access.operands[last]) + column


class _Panel:
    """Builds the columns of tiles from `column` on."""

    def __init__(self, reads: set[Op], written: set[ir.Value], column: int) -> None:
        self.reads, self.written, self.column = reads, written, column
        self.parts: dict[ir.Value, ir.Value] = {}

    def cut(self, value: ir.Value, layout: Layout) -> ir.Value:
        if value not in self.parts:
            self.parts[value] = self._build(value, layout)
        return self.parts[value]

    def _is_repeatable(self, op: Op) -> bool:
        """Whether the whole tile of an op is better not made at all."""
        if op is None or isinstance(op, tile.BroadcastOp | tensor.SplatOp | arith.ConstantOp):
            return op is not None
        if _is_simple(op):
            return all(self._is_repeatable(producer(v)) for v in filter(is_tile, op.operands)) or any(
                maker in self.reads for maker in closure([op], _elementwise_makers)
            )
        return op in self.reads or (isinstance(op, tile.LoadOp) and buffer_of(op) not in self.written)

    def _build(self, value: ir.Value, layout: Layout) -> ir.Value:
        op, type = producer(value), layout.tensor(value.type.element_type)
        if not self._is_repeatable(op):
            return V(pipe.slice(type, value, [0] * (type.rank - 1) + [self.column]))
        if isinstance(op, arith.ConstantOp):
            return constant(constant_value(value), type)
        if isinstance(op, tile.BroadcastOp):
            is_along_columns = type.rank - 1 in op.axes
            parts = {} if is_along_columns else {op.input: self.cut(op.input, layout.without(list(op.axes)))}
        else:
            parts = {operand: self.cut(operand, layout) for operand in filter(is_tile, op.operands)}
        copy = clone(op, parts)
        copy.result.set_type(type)
        if isinstance(op, pipe.ReadOp):
            copy.attributes["column"] = ir.IntegerAttr.get(int_type(64), self.column)
        elif isinstance(op, tile.LoadOp):
            _shift(copy, 1, self.column)
        return V(copy.result)


def _elementwise_makers(op: Op) -> list[Op]:
    return [maker for maker in map(producer, op.operands) if maker is not None] if _is_simple(op) else []
