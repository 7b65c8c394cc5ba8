"""Reads an accumulator from tensor memory a few columns at a time, just before they are used.

    tile.store (arith.truncf (pipe.read %sums)), %C[%i, %j]
becomes, for each 32 columns that a thread holds,
    tile.store (arith.truncf (pipe.read %sums {column = 32})), %C[%i, %j + 32]

A thread holds whole rows, and a row can be longer than it has registers. The loads and broadcasts that the
arithmetic needs are cut in the same way. The slot is released after the last read.
"""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import scf

from mlsysc.dialects import pipe, tile
from mlsysc.passes.analysis.layouts import layout_of
from mlsysc.passes.analysis.registers import panel_words
from mlsysc.passes.analysis.rings import guest_of, role_of
from mlsysc.passes.analysis.tensor_memory import fixed_layout
from mlsysc.passes.kit import (
    Op,
    ancestor_in,
    before,
    closure,
    enclosing,
    erase,
    erase_dead_ops,
    producer,
    register_pass,
    replace,
    users,
    walk,
)
from mlsysc.passes.stores.parts import Parts, keeps_columns, store_part


@register_pass("cut-reads", after="assign-layouts", before="allocate-shared")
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
            for sink in dict.fromkeys(sink for sinks in ends.values() for sink in sinks):
                with before(sink):
                    _cut_sink(sink, Parts(sink, ends))
            erase_dead_ops(role)


def _following(read: Op, sinks: list[Op]) -> list[Op]:
    """The ops of a read's block after it, up to the last of its sinks."""
    ops = list(read.operation.block.operations)
    return ops[
        ops.index(read) + 1 : 1 + max(ops.index(ancestor_in(read.operation.block, op)) for op in sinks)
    ]


def _sinks(read: Op) -> list[Op]:
    """Where a read ends up through elementwise ops; nothing unless all of those can take it in panels."""
    reached = closure(users(read.result), lambda op: users(op.result) if keeps_columns(op) else [])
    sinks = [op for op in reached if not keeps_columns(op)]
    if not sinks or not producer(read.buffer, pipe.WaitOp) or not all(map(_takes_panels, sinks)):
        return []
    if guest_of(producer(producer(read.buffer).ring)) is not None:  # It would overwrite the later panels.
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


def _takes_panels(op: Op) -> bool:
    if isinstance(op, pipe.SliceOp):
        return bool(op.result.type.shape[:-1] == op.input.type.shape[:-1])
    return isinstance(op, tile.StoreOp) or (isinstance(op, pipe.WriteOp) and fixed_layout(op) is not None)


def _hold_until(read: Op, sinks: list[Op]) -> None:
    ops, ring = _following(read, sinks), producer(read.buffer).ring
    for release in [op for op in ops if isinstance(op, pipe.ReleaseOp) and op.ring == ring]:
        release.move_after(ops[-1])


def _cut_sink(sink: Op, parts: Parts) -> None:
    if isinstance(sink, pipe.SliceOp):
        replace(sink, [parts.cut(sink.input, layout_of(sink.result), list(sink.offsets))])
        return
    whole = layout_of(sink.value)
    *rows, columns = whole.shape
    panel = whole.sliced([*rows, panel_words(role_of(sink)) * columns // whole.local_shape[-1]]) or whole
    if panel.shape == whole.shape:
        return
    for column in range(0, columns, panel.shape[-1]):
        part = parts.cut(sink.value, panel, [0] * len(rows) + [column])
        if isinstance(sink, tile.StoreOp):
            store_part(sink, part, [column])
        else:
            pipe.write(part, sink.buffer, column=column + (sink.column.value if sink.column else 0))
    erase(sink)
