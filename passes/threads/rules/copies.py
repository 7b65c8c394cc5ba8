"""Copies between global and shared memory: by TMA, by cp.async, or through registers."""

import math
from collections.abc import Iterator

from mlir import ir
from mlir.dialects import llvm, nvvm, scf

from mlsysc.dialects import pipe
from mlsysc.dialects.layout import ATOM_ROWS, CHUNK_BYTES, Layout, coalesced
from mlsysc.dialects.pipe.attributes import EVICT_FIRST
from mlsysc.passes.analysis.accesses import memory_of
from mlsysc.passes.analysis.alignment import may_assume, tma_conditions
from mlsysc.passes.analysis.dependence import sources
from mlsysc.passes.analysis.fragments import gathering_layout
from mlsysc.passes.analysis.operands import MAX_BOX_EXTENT, MIN_ASYNC_BYTES, fits_tma
from mlsysc.passes.analysis.rings import buffer_layout, cluster_shape, engine_of
from mlsysc.passes.kit import Op, V, convert, each, element_bytes, enclosing, error, int_type, select, when
from mlsysc.passes.tensor_memory.pair_mmas import PAIRED
from mlsysc.passes.threads import ptx
from mlsysc.passes.threads.arithmetic import scalar_constant
from mlsysc.passes.threads.ptx import CLUSTER_SPACE, SHARED_SPACE, pointer_type
from mlsysc.passes.threads.rules.global_memory import Memory, element_places, load_run, only_first_copy
from mlsysc.passes.threads.rules.shared_memory import run_pointers, store_run
from mlsysc.passes.threads.team import i32
from mlsysc.passes.threads.thread import Thread, lowers, offset_by
from mlsysc.passes.tile.widen_gathers import assumed_by, run_of
from mlsysc.passes.work.lower_work import cluster_mask, cluster_position

RUNS_IN_FLIGHT = 8
"""How many runs a thread copies in one step. All at once would take more registers than there are."""
CROWDED_RUNS_IN_FLIGHT = 2
"""For a copy through the registers of a role that has few to spare."""


def _boxes(thread: Thread, op: Op, first_row: V | int, rows: int) -> Iterator[tuple[V, V, list[V]]]:
    """The tensor map, shared offset and coordinates of each box that covers some rows of a buffer."""
    buffer, memory = op.buffer.type, memory_of(op)
    is_aligned = run_of(op) * element_bytes(buffer) == CHUNK_BYTES
    conditions = tma_conditions(thread.host, op, memory, [i32(0)] if is_aligned else op.offsets)
    is_possible = thread.target.tma and fits_tma(buffer) and not getattr(op, "bounds", None)
    if not is_possible or not may_assume(thread.host, conditions):
        raise error(
            op,
            f"TMA on {thread.target.name} cannot copy between {memory.type} and {buffer}",
            "it needs 16-byte aligned rows and offsets, and a buffer with panels",
        )
    thread.parameters.assume([*conditions, *assumed_by(op)])
    width, columns = pipe.panel_width(buffer), buffer.shape[-1]
    if not width:
        tensor_map = thread.parameters.tensor_map(thread.host.view(memory), buffer.shape, 0)
        yield tensor_map, thread[op.buffer], thread.all(op.offsets)[::-1]
        return
    height = (
        rows
        if buffer.rank > 2
        else max(n for n in range(ATOM_ROWS, MAX_BOX_EXTENT + 1, ATOM_ROWS) if rows % n == 0)
    )
    box = [*(buffer.shape[:-1] if buffer.rank > 2 else [height]), width // element_bytes(buffer)]
    tensor_map = thread.parameters.tensor_map(
        thread.host.view(memory), box, width if width > CHUNK_BYTES else 0
    )
    *outer, top, left = thread.all(op.offsets)
    start = thread[op.buffer] + first_row * width
    for column in range(0, columns, box[-1]):
        for row in range(0, rows, height):
            offset = start + buffer_layout(buffer).address(row * columns + column)
            yield tensor_map, offset, [left + column, top + first_row + row, *reversed(outer)]


def _copy_by_tma(thread: Thread, op: Op) -> None:
    if op.barrier is None:
        raise error(op, "this copy has no barrier", "copy into an acquired slot, and run lower-rings first")
    rows, first_row, mask = math.prod(op.buffer.type.shape[:-1]), i32(0), None
    if op.multicast is not None:
        shape, axis = cluster_shape(thread.kernel), op.multicast.value
        if op.buffer.type.rank != 2 or rows % (shape[axis] * ATOM_ROWS):
            raise error(
                op, f"{shape[axis]} CTAs cannot share {op.buffer.type} by multiples of {ATOM_ROWS} rows"
            )
        rows //= shape[axis]
        first_row = cluster_position(shape, axis) * rows
        mask = convert(cluster_mask(shape, axis), int_type(16))
    barrier = thread.shared_pointer(thread[op.barrier])
    group = None
    if PAIRED in op.attributes:  # The bytes count on the barrier of the pair's first CTA.
        first = nvvm.mapa(pointer_type(CLUSTER_SPACE), barrier, i32(0))
        barrier, group = (
            V(llvm.inttoptr(barrier.type, llvm.ptrtoint(int_type(), first))),
            nvvm.CTAGroupKind.CTA_2,
        )
    policy = ptx.evict_first_policy() if EVICT_FIRST in op.attributes else None
    # Without clusters, ptxas makes a copy to a cluster's address a call, and spills around it.
    space = CLUSTER_SPACE if thread.target.clusters else SHARED_SPACE
    for tensor_map, offset, coordinates in _boxes(thread, op, first_row, rows):
        destination = llvm.inttoptr(pointer_type(space), thread.shared_address + offset)
        nvvm.cp_async_bulk_tensor_shared_cluster_global(
            destination,
            tensor_map,
            coordinates,
            barrier,
            [],
            multicast_mask=mask,
            l2_cache_hint=policy,
            group=group,
            is_cta_only=not thread.target.clusters,
        )


@lowers(pipe.StoreAsyncOp)
def _store_async(thread: Thread, op: Op) -> None:
    rows = math.prod(op.buffer.type.shape[:-1])
    if op.warp_rows is not None and (
        op.warp_rows.value * thread.team.warps != rows or op.warp_rows.value % ATOM_ROWS
    ):
        raise error(op, f"{thread.team.warps} warps cannot store {rows} rows by {op.warp_rows.value} each")
    part = (0, rows) if op.warp_rows is None else (thread.team.warp * op.warp_rows.value, op.warp_rows.value)
    for tensor_map, offset, coordinates in _boxes(thread, op, *part):
        source = thread.shared_pointer(offset)
        if op.add:
            nvvm.cp_async_bulk_tensor_reduce(tensor_map, source, nvvm.TMAReduxKind.ADD, coordinates)
        else:
            nvvm.cp_async_bulk_tensor_global_shared_cta(tensor_map, source, coordinates)


@lowers(pipe.CopyAsyncOp)
def _copy_async(thread: Thread, op: Op) -> None:
    if engine_of(op) == pipe.Engine.TMA:
        _copy_by_tma(thread, op)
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
