"""Leaves an accumulator in tensor memory alone where all of a warp's factors are 1.

    pipe.write (arith.mulf (pipe.read %sums), (tile.broadcast %factors)) to %sums
becomes
    scf.if (pipe.any_in_warp (%factors != 1)) { the same }

A running maximum soon stops growing, so most of its rescalings then cost no load and no store.
"""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith

from mlsysc.dialects import pipe, tile
from mlsysc.passes.analysis.tensor_memory import fixed_layout
from mlsysc.passes.kit import Op, V, before, int_type, move, producer, register_pass, users, walk, when


@register_pass("skip-updates", after="assign-layouts", before="allocate-shared")
@dataclass(frozen=True)
class SkipUpdates:
    """Guard each scaling in place of tensor memory by a vote of the warp."""

    def run(self, module: ir.Module) -> None:
        for write in walk(module, pipe.WriteOp):
            product = producer(write.value, arith.MulFOp)
            if product is not None and fixed_layout(write) and write.column is None:
                for sums, factors in ((product.lhs, product.rhs), (product.rhs, product.lhs)):
                    read, spread = producer(sums, pipe.ReadOp), producer(factors, tile.BroadcastOp)
                    if read and spread and _scales_in_place(read, product, write):
                        _guard(read, product, write, V(spread.input))


def _scales_in_place(read: Op, product: Op, write: Op) -> bool:
    block = write.operation.block
    if read.buffer != write.buffer or read.column is not None or read.operation.block != block:
        return False
    ops = list(block.operations)
    between = [inner for op in ops[ops.index(read) : ops.index(write)] for inner in (op, *walk(op))]
    is_untouched = not any(isinstance(op, pipe.WriteOp) and op.buffer == write.buffer for op in between)
    is_unguarded = producer(write.buffer) in ops
    return (
        is_untouched and is_unguarded and users(read.result) == [product] and users(product.result) == [write]
    )


def _guard(read: Op, product: Op, write: Op, factors: V) -> None:
    with before(write):
        matters = pipe.any_in_warp(int_type(1), factors.differs(1))
    with ir.InsertionPoint.after(producer(matters)), write.location, when(matters):
        move([read, product, write])
