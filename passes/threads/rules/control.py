"""Loops, conditions, and the ops that are one thread's already."""

from typing import Any

from mlir import ir
from mlir.dialects import arith, builtin, memref, scf

from mlsysc.dialects import pipe, tile
from mlsysc.passes.analysis.alignment import is_general
from mlsysc.passes.analysis.dependence import branches
from mlsysc.passes.analysis.early_exits import exit_flag, is_endless
from mlsysc.passes.analysis.layouts import is_tile
from mlsysc.passes.kit import (
    Op,
    V,
    constant_value,
    convert,
    error,
    index_type,
    producer,
    terminator,
    walk,
)
from mlsysc.passes.threads import ptx
from mlsysc.passes.threads.loops import counted_loop
from mlsysc.passes.threads.thread import OTHER, Thread, flat_types, lowers


def _lower_block(thread: Thread, block: ir.Block) -> list[V]:
    thread.lower_all(list(block.operations)[:-1])
    return thread.flatten(terminator(block).operands)


def _multiplies(loop: Op) -> bool:
    """Whether a loop has dots, or reads their sums from tensor memory."""
    reads = any(pipe.in_tensor_memory(op.buffer.type) for op in walk(loop, pipe.ReadOp))
    return reads or bool(walk(loop, tile.DotOp, pipe.MmaOp))


@lowers(scf.ForOp)
def _for(thread: Thread, op: Op) -> list[Any]:
    """LLVM keeps in registers, throughout a loop, whatever the code before and after it has in common.

    So around its loops of dots a crowded role derives its addresses afresh. Only the innermost keeps its own,
    and not even that in the variant for any sizes, which has more of them.
    """
    team = thread.team if thread.is_crowded and _multiplies(op) else None

    def inside(counter: V, carried: list[V]) -> list[V]:
        if team is not None:
            counter = ptx.pin(counter)  # Or each value that grows with it gets a counter of its own.
            if any(map(_multiplies, walk(op, scf.ForOp))) or is_general(thread.host.function):
                thread.team = team.afresh()
        thread.bind(op.body.arguments, [counter, *thread.regroup(op.inner_iter_args, carried)])
        return _lower_block(thread, op.body)

    start, stop, step = thread.all([op.lowerBound, op.upperBound, op.step])
    flag = exit_flag(op)
    flat = None if flag is None else len(flat_types(list(op.initArgs)[:flag]))
    results = counted_loop(start, stop, step, thread.flatten(op.initArgs), inside, flat, is_endless(op))
    if team is not None:
        thread.team = team.afresh()
    return thread.regroup(op.results, results)


@lowers(scf.IfOp)
def _if(thread: Thread, op: Op) -> list[Any]:
    lowered = type(op)(thread[op.condition], flat_types(op.results), has_else=len(branches(op)) > 1)
    for old, new in zip(branches(op), branches(lowered), strict=True):
        with ir.InsertionPoint(new):
            scalars = _lower_block(thread, old)
            if walk(op, pipe.MmaOp) and not walk(old, pipe.MmaOp):
                # Otherwise LLVM sets the accumulators before the branch, on the path with the MMAs too.
                scalars = [
                    ptx.pin(s) if s.type == ir.F32Type.get() and producer(s, arith.ConstantOp) else s
                    for s in scalars
                ]
            scf.YieldOp(scalars)
    return thread.regroup(op.results, lowered.results)


@lowers(pipe.SyncOp)
def _sync(thread: Thread, op: Op) -> None:
    thread.team.sync()


@lowers(pipe.BufferOp)
def _buffer(thread: Thread, op: Op) -> list[V]:
    return [thread[op.offset]]


@lowers(memref.DimOp)
def _dim(thread: Thread, op: Op) -> list[V]:
    return [thread.parameters.integer(thread.host.view(op.source).shape[constant_value(op.index)])]


@lowers(builtin.UnrealizedConversionCastOp)
def _cast(thread: Thread, op: Op) -> list[V]:
    """A global memref becomes its address, and a buffer a group of barriers: nvgpu has no op for that."""
    if len(op.inputs) != 1 or len(op.results) != 1 or not isinstance(op.inputs[0].type, ir.MemRefType):
        raise error(op, "only a memref can be cast inside a kernel")
    if not pipe.is_buffer(op.inputs[0].type):
        return [thread.parameters.pointer(thread.host.view(op.inputs[0]))]
    buffer = op.inputs[0].type
    type = ir.MemRefType.get(
        buffer.shape, buffer.element_type, memory_space=thread.shared_memory.type.memory_space
    )
    view = memref.ViewOp(type, thread.shared_memory, convert(thread[op.inputs[0]], index_type()), []).result
    return [
        V(result)
        for result in builtin.UnrealizedConversionCastOp([r.type for r in op.results], [view]).results
    ]


@lowers(OTHER)
def _as_it_is(thread: Thread, op: Op) -> list[V]:
    name = op.operation.name
    if not name.startswith(("llvm.", "nvvm.", "nvgpu.", "scf.", "ub.")) or any(
        map(is_tile, (*op.operands, *op.results))
    ):
        note = "an earlier pass should have lowered it" if name.startswith(("pipe.", "tile.")) else None
        raise error(op, f"{name} cannot be lowered to threads", note)
    keeps_index = name.startswith("nvgpu.")
    operands = [
        convert(thread[v], v.type) if keeps_index and v.type == index_type() else thread[v]
        for v in op.operands
    ]
    attributes = {key: op.attributes[key] for key in op.attributes}
    copy = ir.Operation.create(name, flat_types(op.results), operands, attributes, regions=len(op.regions))
    for old, new in zip(op.regions, copy.regions, strict=True):
        for block in old.blocks:
            lowered = new.blocks.append(*flat_types(block.arguments))
            thread.bind(block.arguments, map(V, lowered.arguments))
            with ir.InsertionPoint(lowered):
                thread.lower_all(block.operations)
    return [V(result) for result in copy.results]
