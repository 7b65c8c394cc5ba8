"""Moves tiles between shared memory and registers: by ldmatrix and stmatrix where the layout allows."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from mlir import ir
from mlir.dialects import llvm, nvvm

from mlsysc.dialects import pipe
from mlsysc.dialects.layout import CHUNK_BYTES, LANE, REG, Digit, Layout
from mlsysc.dialects.pipe.attributes import BARRIERS, TO_PEERS
from mlsysc.dialects.target import WARP_SIZE
from mlsysc.passes.analysis.layouts import layout_of
from mlsysc.passes.analysis.rings import buffer_layout, cluster_shape, exchange_axis
from mlsysc.passes.kit import Op, V, as_value, convert, element_bytes, int_type, when
from mlsysc.passes.threads import ptx
from mlsysc.passes.threads.rules.global_memory import only_first_copy
from mlsysc.passes.threads.thread import Fragment, Thread, fragment, lowers, offset_by
from mlsysc.passes.threads.words import WORD_BYTES, bitcast, elements_of, pack, scalar_type, unpack, vector_of
from mlsysc.passes.work.lower_work import cluster_position, cluster_stride

MATRIX_ROWS = 8
MOST_MATRICES = 4
_ACROSS_LANES, _WITHIN_QUAD = Digit(LANE, 8, 4), Digit(LANE, 4, 1)


def _position(shape: tuple[int, ...], coordinates: Any) -> Any:
    return sum(index * math.prod(shape[dim + 1 :]) for dim, index in enumerate(coordinates))


def run_pointers(
    thread: Thread, buffer: ir.MemRefType, start: V, layout: Layout, run: int, part: int = 0
) -> list[V]:
    """A pointer for each run of this thread's part of a tile, in row-major order.

    A swizzle is an XOR, so the pointers are usually a few registers plus constants. That is checked here
    on the numbers, for every thread.
    """
    memory, dims, team = buffer_layout(buffer), range(len(layout.dims)), thread.team

    def first(lane: Any, warp: Any) -> Any:
        return _position(layout.shape, [layout.thread_offset(dim, lane, warp) for dim in dims])

    steps = [
        _position(layout.shape, place) for place in itertools.product(*map(layout.register_offsets, dims))
    ][::run]
    steps = [step + part * math.prod(layout.shape) for step in steps]
    everyone = first(np.arange(team.threads) % WARP_SIZE, np.arange(team.threads) // WARP_SIZE)
    mine = first(team.lane, team.warp)
    swizzled_bits = max(memory.swizzle - CHUNK_BYTES, 0)
    my_address, bases, pointers = memory.address(mine), dict[int, V](), []
    for step in steps:
        flip = memory.address(step) & swizzled_bits
        shift = memory.address(step) - flip
        if np.any(memory.address(everyone + step) != (memory.address(everyone) ^ flip) + shift):
            pointers.append(thread.shared_pointer(start + memory.address(mine + step)))
            continue
        if flip not in bases:
            bases[flip] = thread.shared_pointer(start + (my_address ^ flip))
        pointers.append(offset_by(bases[flip], shift))
    return pointers


def _plain_run(layout: Layout, buffer: ir.MemRefType) -> int:
    return math.gcd(layout.run_length, CHUNK_BYTES // element_bytes(buffer), buffer.shape[-1])


def store_run(pointer: V, values: list[V]) -> None:
    size = len(values) * element_bytes(values[0].type)
    words = pack(values)
    stored = vector_of(words) if len(words) > 1 else convert(words[0], int_type(8 * size))
    llvm.store(stored, pointer, alignment=size)


def _load_run(pointer: V, type: ir.Type, run: int) -> list[V]:
    size = run * element_bytes(type)
    if size <= WORD_BYTES or run == 1:
        return unpack([llvm.load(int_type(8 * size), pointer, alignment=size)], type, run)
    words = llvm.load(ir.VectorType.get([size // WORD_BYTES], int_type()), pointer, alignment=size)
    return unpack(elements_of(words), type, run)


@dataclass(frozen=True)
class _Matrices:
    """A tile as 8x8 matrices of 16-bit units, of which an instruction moves up to four."""

    rows: Layout
    """Which lane names which 16-byte row: its runs are the instructions."""
    elements: np.ndarray
    """For each instruction and matrix, the places in the flattened fragment of what one register holds."""
    transposed: bool

    @staticmethod
    def of(layout: Layout, buffer: ir.MemRefType, square: bool = False) -> "_Matrices | None":
        size = element_bytes(buffer)
        if (
            len(layout.dims) != 2
            or size > WORD_BYTES
            or layout.shape[1] != buffer.shape[-1]
            or buffer.shape[-1] * size % CHUNK_BYTES
        ):
            return None
        packed = WORD_BYTES // size
        for transposed in (False, True) if size == 2 else (False,):
            across, within = (list(layout.dims[dim]) for dim in ((1, 0) if transposed else (0, 1)))
            if packed > 1 and within and within[-1].axis == REG and within[-1].extent == packed:
                within.pop()
            elif packed > 1:
                continue
            if across[-1:] == [_ACROSS_LANES] and within[-1:] == [_WITHIN_QUAD]:
                outer = [within[:-1], across[:-1]] if transposed else [across[:-1], within[:-1]]
                return _Matrices._group(layout, outer, packed, transposed, square)
        return None

    @staticmethod
    def _group(
        layout: Layout, outer: list[list[Digit]], packed: int, transposed: bool, square: bool
    ) -> "_Matrices":
        """Hand the two fastest factors of 2 among the matrices' register digits to the upper lanes.

        With `square`, one from each dimension, so that no register waits for a later step of K.
        """
        lanes, dim = MATRIX_ROWS, -1
        while lanes < MATRIX_ROWS * MOST_MATRICES:
            even = [
                (square and along == dim, d.stride, along, n)
                for along in (0, 1)
                for n, d in enumerate(outer[along])
                if d.axis == REG and d.extent % 2 == 0
            ]
            if not even:
                break
            *_, dim, n = min(even)
            outer[dim][n : n + 1] = [outer[dim][n].split(2)[0], Digit(LANE, 2, lanes)]
            lanes *= 2
        rows = Layout(((*outer[0], Digit(LANE, MATRIX_ROWS)), (*outer[1], Digit(REG, 4 * packed))))
        offsets = [layout.register_offsets(dim) for dim in (0, 1)]
        elements = []
        for corner in itertools.product(rows.register_offsets(0), rows.register_offsets(1)[:: 4 * packed]):
            for lane in range(0, lanes, MATRIX_ROWS):
                row, column = (
                    offsets[dim].index(corner[dim] + rows.thread_offset(dim, lane, 0)) for dim in (0, 1)
                )
                step = len(offsets[1]) if transposed else 1
                elements.append([row * len(offsets[1]) + column + n * step for n in range(packed)])
        return _Matrices(rows, np.reshape(elements, (-1, lanes // MATRIX_ROWS, packed)), transposed)

    def pointers(self, thread: Thread, buffer: Any) -> list[V]:
        return run_pointers(thread, buffer.type, thread[buffer], self.rows, self.rows.dims[1][-1].extent)

    def options(self) -> tuple[Any, ...]:
        shape = ir.Attribute.parse("#nvvm.ld_st_matrix_shape<m = 8, n = 8>")
        return (
            nvvm.MMALayout.col if self.transposed else nvvm.MMALayout.row,
            shape,
            nvvm.LdStMatrixEltType.B16,
        )


def _send(thread: Thread, write: Op) -> None:
    """Each run goes to the CTA that its first coordinate names, and counts on the barrier there."""
    layout, memory, team = layout_of(write.value), buffer_layout(write.buffer.type), thread.team
    cluster, axis = cluster_shape(thread.kernel), exchange_axis(write)
    dims, sender = range(len(layout.dims)), cluster_position(cluster, axis)
    first_peer = cluster_position(cluster, 1 - axis) * cluster_stride(cluster, 1 - axis)
    starts = [as_value(layout.thread_offset(dim, team.lane, team.warp), int_type()) for dim in dims]
    barrier = thread.shared_pointer(write.attributes[BARRIERS].value)
    run = _plain_run(layout, write.buffer.type) if len(dims) > 1 else 1
    steps = list(itertools.product(*map(layout.register_offsets, dims)))[::run]
    for offsets, values in zip(steps, thread[write.value].reshape(-1, run), strict=True):
        receiver, *place = (start + offset for start, offset in zip(starts, offsets, strict=True))
        address = thread[write.buffer] + memory.address(_position(layout.shape, [sender, *place]))
        rank = first_peer + receiver * cluster_stride(cluster, axis)
        target, signal = (
            nvvm.mapa(ptx.pointer_type(ptx.CLUSTER_SPACE), own, rank)
            for own in (thread.shared_pointer(address), barrier)
        )
        words = [bitcast(value, int_type(8 * element_bytes(value.type))) for value in values]
        ptx.store_and_signal(target, words, signal)


@lowers(pipe.WriteOp)
def _write(thread: Thread, op: Op) -> None:
    layout, scalars = layout_of(op.value), thread[op.value].reshape(-1)
    matrices = _Matrices.of(layout, op.buffer.type) if thread.target.stmatrix else None
    with when(only_first_copy(thread, layout) if layout.replica else None):
        if TO_PEERS in op.attributes:
            _send(thread, op)
            return
        if matrices is not None:
            for pointer, places in zip(matrices.pointers(thread, op.buffer), matrices.elements, strict=True):
                nvvm.stmatrix(
                    pointer, [pack(list(scalars[place]))[0] for place in places], *matrices.options()
                )
            return
        run = _plain_run(layout, op.buffer.type)
        pointers = run_pointers(thread, op.buffer.type, thread[op.buffer], layout, run)
        for pointer, values in zip(pointers, scalars.reshape(-1, run), strict=True):
            store_run(pointer, list(values))


@lowers(pipe.ReadOp)
def _read(thread: Thread, op: Op) -> list[Fragment]:
    layout, type = layout_of(op.result), scalar_type(op.result.type)
    matrices = _Matrices.of(layout, op.buffer.type, square=thread.is_crowded)
    if matrices is None or op.part is not None:
        run, part = _plain_run(layout, op.buffer.type), 0 if op.part is None else op.part.value
        pointers = run_pointers(thread, op.buffer.type, thread[op.buffer], layout, run, part)
        return [
            fragment(
                (value for pointer in pointers for value in _load_run(pointer, type, run)), layout.local_shape
            )
        ]
    scalars = np.empty(math.prod(layout.local_shape), dtype=object)
    for pointer, places in zip(matrices.pointers(thread, op.buffer), matrices.elements, strict=True):
        types = [int_type()] * len(places)
        loaded = nvvm.ldmatrix(
            ptx.struct_of(types) if len(types) > 1 else types[0], pointer, len(types), *matrices.options()
        )
        for word, place in zip(
            ptx.fields(loaded, types) if len(types) > 1 else [loaded], places, strict=True
        ):
            scalars[place] = fragment(unpack([word], type, len(place)), [-1])
    return [scalars.reshape(layout.local_shape)]
