"""Hopper's warpgroup MMAs (PTX ISA, "Asynchronous Warpgroup Level Matrix Multiply-Accumulate")."""

import itertools
from collections.abc import Callable
from functools import reduce
from operator import xor

import numpy as np
from mlir import ir
from mlir.dialects import llvm, nvvm, scf

from mlsysc.dialects import pipe
from mlsysc.dialects.layout import ATOM_ROWS, CHUNK_BYTES
from mlsysc.dialects.pipe.attributes import AFTER_WORK, COMPLETE
from mlsysc.dialects.target import WARPGROUP_WARPS
from mlsysc.passes.analysis.layouts import layout_of
from mlsysc.passes.analysis.mma import COLUMN_STEP, DEPTH_BYTES, WGMMA_ROWS, ptx_type
from mlsysc.passes.analysis.rings import buffer_layout
from mlsysc.passes.kit import (
    Op,
    V,
    ancestor_in,
    constant_value,
    defined_in,
    element_bytes,
    enclosing,
    error,
    int_type,
    producer,
    users,
)
from mlsysc.passes.threads import ptx
from mlsysc.passes.threads.rules.dot import a_words, accumulator_places
from mlsysc.passes.threads.team import i32
from mlsysc.passes.threads.thread import Fragment, Thread, fragment, lowers
from mlsysc.passes.threads.words import bitcast, vector_of

_FEW_STEPS = 4
"""So many descriptors are better kept in registers than computed between the MMAs."""
# The fields of a matrix descriptor. Addresses and offsets count 16-byte chunks.
_ADDRESS_MASK = 0x3FFFF
_LEADING_OFFSET_BIT, _STRIDE_OFFSET_BIT, _SWIZZLE_BIT = 16, 32, 62
_FULL_REGISTERS = ("f32", "vector<2xf16>", "vector<2xbf16>", "vector<4xi8>")
_SWIZZLE_CODES = {128: 1, 64: 2, 32: 3}


def _descriptors(
    thread: Thread, op: Op, buffer: ir.Value, k_major: bool, first: V | int
) -> Callable[[int, int], V]:
    """Gives a descriptor for an offset along M or N, after this warpgroup's `first`, and one along K."""
    type = ir.MemRefType(buffer.type)
    memory, width = buffer_layout(type), pipe.panel_width(type)
    rows, columns = memory.shape
    if width not in _SWIZZLE_CODES or rows % ATOM_ROWS or not (k_major or element_bytes(buffer.type) == 2):
        raise error(
            op,
            f"wgmma cannot read {buffer.type} this way",
            "it needs a swizzle, and K contiguous unless elements have 16 bits",
        )

    def offset(across: V | int, k: int) -> V | int:
        return memory.address(across * columns + k if k_major else across + k * columns)  # type: ignore[no-any-return]

    next_panel = 1 if k_major else rows * width // CHUNK_BYTES
    fixed = next_panel << _LEADING_OFFSET_BIT | ATOM_ROWS * width // CHUNK_BYTES << _STRIDE_OFFSET_BIT
    fixed |= _SWIZZLE_CODES[width] << _SWIZZLE_BIT
    start = ((thread.shared_address & _ADDRESS_MASK) + thread[buffer] + offset(first, 0)) // CHUNK_BYTES
    loop = enclosing(op, scf.ForOp)
    is_deep = (columns if k_major else rows) * element_bytes(type) > _FEW_STEPS * DEPTH_BYTES
    if is_deep and loop is not None and not defined_in(buffer, loop):
        start = ptx.pin(start)  # Or LLVM keeps every descriptor in registers of its own, throughout the loop.
    low, high = start + (fixed & 0xFFFFFFFF), i32(int(np.uint32(fixed >> 32).astype(np.int32)))
    return lambda across, k: bitcast(vector_of([low + offset(across, k) // CHUNK_BYTES, high]), int_type(64))


def _starts_from_zero(acc: ir.Value) -> bool:
    ready = producer(acc, pipe.ReadyOp)
    return bool(constant_value(acc if ready is None else ready.input) == 0)


def _pinned(scalars: Fragment) -> Fragment:
    return fragment(map(ptx.pin, scalars.ravel().tolist()), scalars.shape)


@lowers(pipe.ReadyOp)
def _ready(thread: Thread, op: Op) -> list[Fragment]:
    return [thread[op.input]]


@lowers(pipe.MmaOp)
def _mma(thread: Thread, op: Op) -> list[Fragment]:
    if AFTER_WORK in op.attributes:
        _finish_vector_work(thread, op)
    layout, element = layout_of(op.result), op.b.type.element_type
    depth = DEPTH_BYTES // element_bytes(element)
    steps = int(np.prod(op.b.type.shape)) // layout.shape[1] // depth
    leader = thread.team.warp // WARPGROUP_WARPS * WARPGROUP_WARPS
    first_row, first_column = (layout.thread_offset(dim, 0, leader) for dim in (0, 1))
    slabs = layout.register_offsets(0)[::2]

    # Registers that were last written by other instructions must be complete before the fence.
    is_zero, acc = _starts_from_zero(op.acc), thread[op.acc]
    is_running = pipe.is_token(op.acc.type) and not producer(op.acc, pipe.ReadyOp)
    acc = acc.copy() if is_zero or is_running else _pinned(acc)
    b = _descriptors(thread, op, op.b, bool(op.transpose_b), first_column)
    if pipe.is_buffer(op.a.type):
        a = _descriptors(thread, op, op.a, not op.transpose_a, first_row)
    else:  # LLVM may compute the next iteration's operand in place, while this one is still being read.
        words = {
            (s, k): [*map(ptx.copy_of, a_words(thread[op.a], s, k, element))]
            for s in range(len(slabs))
            for k in range(steps)
        }

    nvvm.wgmma_fence_aligned()
    for slab, row in enumerate(slabs):
        places = accumulator_places(slab, range(acc.shape[1] // 2))
        instruction = _Instruction(op, depth, list(acc[places]))
        for step in range(steps):
            accumulate = step > 0 or not is_zero
            if pipe.is_buffer(op.a.type):
                instruction.from_shared(a(row, step * depth), b(0, step * depth), accumulate)
            else:
                instruction.from_registers(words[slab, step], b(0, step * depth), accumulate)
        acc[places] = fragment(instruction.sums(), [-1])
    nvvm.wgmma_commit_group_sync_aligned()
    return [acc]


class _Instruction:
    """Chains wgmma instructions on one accumulator of 64 rows."""

    def __init__(self, op: Op, depth: int, sums: list[V]) -> None:
        self.op, self._sums, self._struct = op, sums, None
        self.types = [value.type for value in sums]
        self.shape = WGMMA_ROWS, len(sums) * COLUMN_STEP // 4, depth
        self.sum_type = "f32" if isinstance(self.types[0], ir.FloatType) else "s32"
        self.operand_types = ptx_type(op.a.type.element_type), ptx_type(op.b.type.element_type)

    def sums(self) -> list[V]:
        return self._sums if self._struct is None else ptx.fields(self._struct, self.types)

    def from_shared(self, a: V, b: V, accumulate: bool) -> None:
        type = ptx.struct_of(self.types)
        if self._struct is None:
            self._struct = llvm.mlir_undef(type)
            for position, value in enumerate(self._sums if accumulate else []):
                self._struct = llvm.insertvalue(self._struct, value, [position])
        self._struct = nvvm.wgmma_mma_async(
            type,
            self._struct,
            a,
            b,
            ir.Attribute.parse("#nvvm.shape<m = {}, n = {}, k = {}>".format(*self.shape)),
            nvvm.WGMMATypes[self.operand_types[0]],
            nvvm.WGMMATypes[self.operand_types[1]],
            nvvm.WGMMATypes[self.sum_type],
            nvvm.WGMMAScaleOut.one if accumulate else nvvm.WGMMAScaleOut.zero,
            nvvm.WGMMAScaleIn.one,
            nvvm.WGMMAScaleIn.one,
            nvvm.MMALayout.col if self.op.transpose_a else nvvm.MMALayout.row,
            nvvm.MMALayout.col if self.op.transpose_b else nvvm.MMALayout.row,
        )

    def from_registers(self, a: list[V], b: V, accumulate: bool) -> None:
        signature = "m{}n{}k{}.{}.{}.{}".format(*self.shape, self.sum_type, *self.operand_types)
        transposes = not self.op.transpose_b if element_bytes(self.op.b.type) == 2 else None
        self._sums = ptx.wgmma_from_registers(signature, self._sums, a, b, accumulate, transposes)


@lowers(pipe.MmaWaitOp)
def _mma_wait(thread: Thread, op: Op) -> list[Fragment]:
    if op.pending is None:
        raise error(op, "this wait has no count", "run derive-waits first")
    if AFTER_WORK in op.attributes:
        _finish_vector_work(thread, op)
    if COMPLETE not in op.attributes:
        nvvm.wgmma_wait_group_sync_aligned(op.pending.value)
    return [_pinned(thread[op.token]) if users(op.result) else thread[op.token]]


def _finish_vector_work(thread: Thread, last: Op) -> None:
    """Keep the arithmetic since the previous wait ahead of `last`.

    ptxas would hoist a wait or an MMA to the top of its basic block, so `last` gets a block of its own,
    behind a loop that never runs. That loop uses the results, or LLVM and ptxas would sink them past it.
    """
    block = last.operation.block
    ops = list(block.operations)
    earlier = reversed(ops[: ops.index(last)])
    work = list(itertools.takewhile(lambda op: not isinstance(op, pipe.MmaWaitOp), earlier))
    tiles = [result for op in work for result in op.results if isinstance(result.type, ir.RankedTensorType)]
    needed_later = [
        tile for tile in tiles if any(ancestor_in(block, user) not in work for user in users(tile))
    ]
    floats = [s for s in dict.fromkeys(thread.flatten(needed_later)) if str(s.type) in _FULL_REGISTERS]
    spin = scf.WhileOp([], [])
    with ir.InsertionPoint(spin.regions[0].blocks.append()):
        scf.condition(
            ptx.pin(nvvm.read_ptx_sreg_nctaid_z(int_type())) > 1, []
        )  # Our grids have one dimension.
    with ir.InsertionPoint(spin.regions[1].blocks.append()):
        nvvm.nanosleep(reduce(xor, (bitcast(scalar, int_type()) for scalar in floats), i32(1)))
        scf.yield_([])
