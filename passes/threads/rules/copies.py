"""Copies between global and shared memory: by TMA, by cp.async, or through registers."""

import math
from collections.abc import Iterator

from mlir import ir
from mlir.dialects import scf

from mlsysc.dialects import pipe
from mlsysc.dialects.layout import ATOM_ROWS, Layout, coalesced
from mlsysc.passes.analysis.dependence import sources
from mlsysc.passes.analysis.fragments import gathering_layout
from mlsysc.passes.analysis.operands import MIN_ASYNC_BYTES
from mlsysc.passes.analysis.rings import buffer_layout, engine_of
from mlsysc.passes.kit import Op, V, each, element_bytes, enclosing, error, select, when
from mlsysc.passes.threads import ptx
from mlsysc.passes.threads.arithmetic import scalar_constant
from mlsysc.passes.threads.rules.global_memory import Memory, element_places, load_run, only_first_copy
from mlsysc.passes.threads.rules.shared_memory import run_pointers, store_run
from mlsysc.passes.threads.rules.tma import copy_by_tma
from mlsysc.passes.threads.team import i32
from mlsysc.passes.threads.thread import Thread, lowers, offset_by
from mlsysc.passes.tile.widen_gathers import run_of

RUNS_IN_FLIGHT = 8
"""How many runs a thread copies in one step. All at once would take more registers than there are."""
CROWDED_RUNS_IN_FLIGHT = 2
"""For a copy through the registers of a role that has few to spare."""


@lowers(pipe.CopyAsyncOp)
def _copy_async(thread: Thread, op: Op) -> None:
    if engine_of(op) == pipe.Engine.TMA:
        copy_by_tma(thread, op)
        return
    if op.indices:
        _gather(thread, op)
        return
    buffer, memory = op.buffer.type, Memory(thread, op)
    run, offsets = memory.choose_run(buffer.shape[-1]), thread.all(op.offsets)
    if engine_of(op) == pipe.Engine.ASYNC and run * memory.size < MIN_ASYNC_BYTES:
        raise error(
            op, f"cp.async needs rows and offsets that are aligned to {MIN_ASYNC_BYTES} bytes", "copy by sync"
        )
    runs = (
        CROWDED_RUNS_IN_FLIGHT if thread.is_crowded and engine_of(op) == pipe.Engine.SYNC else RUNS_IN_FLIGHT
    )
    height = _slab_height(buffer, run * thread.team.threads * runs)
    if height is None:
        _copy_slab(thread, op, memory, buffer.shape, offsets, thread[op.buffer], run)
        return
    row_bytes = buffer_layout(buffer).dims[0][0].stride
    with each(i32(0), buffer.shape[0], height, rolled=True) as row:
        moved = [*offsets[:-2], offsets[-2] + row, offsets[-1]]
        _copy_slab(
            thread, op, memory, [height, buffer.shape[1]], moved, thread[op.buffer] + row * row_bytes, run
        )


def _gather(thread: Thread, op: Op) -> None:
    buffer, run = op.buffer.type, run_of(op)
    layout, size = gathering_layout(buffer, run, thread.team.warps), run * element_bytes(buffer)
    if size < MIN_ASYNC_BYTES:
        raise error(op, f"cp.async needs runs of {MIN_ASYNC_BYTES} bytes", "use tile.gather")
    with when(only_first_copy(thread, layout) if layout.replica else None):
        targets = run_pointers(thread, buffer, thread[op.buffer], layout, run)
        for target, (inside, pointer) in zip(targets, element_places(thread, op, layout, run), strict=True):
            ptx.copy_or_zero(inside, target, pointer, size)


def _slab_height(buffer: ir.MemRefType, elements: int) -> int | None:
    """The rows to copy in each step of a loop; None to copy all at once."""
    if buffer.rank != 2 or math.prod(buffer.shape) <= 2 * elements:
        return None
    rows, columns = buffer.shape
    heights = [n for n in range(ATOM_ROWS, rows, ATOM_ROWS) if rows % n == 0]
    return max((n for n in heights if n * columns <= elements), default=min(heights, default=None))


def _copy_slab(
    thread: Thread, op: Op, memory: Memory, shape: list[int], offsets: list[V], start: V, run: int
) -> None:
    layout = coalesced(shape, run, thread.team.warps, shrink=False)
    size, zero = run * memory.size, scalar_constant(0, op.buffer.type.element_type)
    with when(only_first_copy(thread, layout) if layout.replica else None):
        targets = run_pointers(thread, op.buffer.type, start, layout, run)
        if engine_of(op) == pipe.Engine.SYNC:
            loaded = [load_run(*source, zero, run) for source in memory.runs(layout, offsets, run)]
            for target, values in zip(targets, loaded, strict=True):
                store_run(target, values)
            return
        is_column = len(shape) == 2 and layout.local_shape[1] == run
        places = _down_a_column(memory, layout, offsets) if is_column else memory.runs(layout, offsets, run)
        for target, (inside, pointer) in zip(targets, places, strict=True):
            ptx.copy_or_zero(inside, target, pointer, size)


def _down_a_column(memory: Memory, layout: Layout, offsets: list[V]) -> Iterator[tuple[V, V]]:
    """Like `Memory.runs` for one run a row. Stepping the pointer spares each run a 64-bit product."""
    team, axis = memory.thread.team, len(offsets) - 2
    first = [
        start + layout.thread_offset(dim, team.lane, team.warp) for dim, start in enumerate(offsets[axis:])
    ]
    loop = enclosing(memory.op, scf.ForOp)
    if loop is not None and loop.induction_variable in sources([memory.op.offsets[axis]]):
        first[0] = ptx.pin(first[0])  # Or LLVM keeps each row's distance in a register, throughout the loop.
    indices = [*offsets[:axis], *first]
    limit = memory.limits[axis]
    for other, index in enumerate(indices):
        limit = limit if other == axis else select(index.below(memory.limits[other]), limit, 0)
    pointer, last = memory.element(indices)[1], 0
    for row in layout.register_offsets(0):
        pointer = offset_by(pointer, memory.distance(axis, i32(row - last))) if row else pointer
        last = row
        yield (first[0] + row).below(limit), pointer
