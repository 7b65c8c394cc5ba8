"""Blackwell's MMAs, and the loads and stores of tensor memory (PTX ISA, "TensorCore 5th Generation")."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

from mlir import ir
from mlir.dialects import llvm, nvvm

from mlsysc.dialects import pipe
from mlsysc.dialects.layout import ATOM_ROWS, CHUNK_BYTES
from mlsysc.dialects.target import WARP_SIZE, WARPGROUP_WARPS
from mlsysc.passes.analysis.layouts import layout_of
from mlsysc.passes.analysis.mma import DEPTH_BYTES, fits_tcgen05, ptx_type
from mlsysc.passes.analysis.registers import panel_words
from mlsysc.passes.analysis.scales import ATOM_BYTES, GROUP, ScaleFormat
from mlsysc.passes.analysis.tensor_memory import (
    BLOCK_ROWS,
    CELL_BYTES,
    block_columns,
    blocks_of,
    fixed_layout,
)
from mlsysc.passes.kit import Op, V, constant, convert, element_bytes, error, int_type
from mlsysc.passes.threads import ptx
from mlsysc.passes.threads.ptx import TENSOR_SPACE, pointer_type
from mlsysc.passes.threads.rules import shared_memory  # noqa: F401  (its rules come first)
from mlsysc.passes.threads.rules.wgmma import _descriptors as matrix_descriptors
from mlsysc.passes.threads.team import ALL_LANES, i32
from mlsysc.passes.threads.tensor_protocol import PAIR_SIZE, cta_group
from mlsysc.passes.threads.thread import RULES, Thread, fragment, lowers
from mlsysc.passes.threads.words import elements_of, pack, scalar_type, unpack, vector_of

_LANE_BIT = 16
"""An address in tensor memory is a lane above a column."""
_DESCRIPTOR_VERSION = 1 << 46
"""All that a matrix descriptor has beside wgmma's fields."""
_ADDRESS_MASK = 0x3FFFF
_ATOM_DESCRIPTOR = _DESCRIPTOR_VERSION | ATOM_ROWS << 32
"""For 32 rows of 16 bytes without a swizzle: each eight rows are eight chunks after the last."""
_ATOM_COLUMNS = BLOCK_ROWS // WARP_SIZE
_CROWDED_WORDS = 4
"""A load's registers lie side by side. In a crowded role, ptxas spills to clear a longer stretch."""

# The fields of an instruction descriptor.
_SUM_BIT, _A_BIT, _B_BIT, _A_MAJOR_BIT, _B_MAJOR_BIT, _N_BIT, _M_BIT = 4, 7, 10, 15, 16, 17, 24
_B_SCALE_BIT, _SCALE_TYPE_BIT, _A_SCALE_BIT = 4, 23, 29
_N_UNIT, _M_UNIT = 8, 16
_SUM_CODES = {"f32": 1, "i32": 2}
_KINDS = {"f16": "F16", "bf16": "F16", "tf32": "TF32", "e4m3": "F8F6F4", "e5m2": "F8F6F4", "s8": "I8"}
_OPERAND_CODES = {"f16": 0, "bf16": 1, "tf32": 2, "e4m3": 0, "e5m2": 1, "s8": 1}

Operands = Callable[[int], V]
"""From an offset along K to what an instruction takes for its operand."""
_READ_SHARED, _WRITE_SHARED = RULES[pipe.ReadOp.OPERATION_NAME], RULES[pipe.WriteOp.OPERATION_NAME]


def _pointer(address: V) -> V:
    return V(llvm.inttoptr(pointer_type(TENSOR_SPACE), address))


def _runs(thread: Thread, op: Op, tile: ir.Value) -> Iterator[tuple[V, slice]]:
    """The address of each instruction's words, and which of this thread's elements they hold."""
    layout, buffer, team = layout_of(tile), op.buffer.type, thread.team
    packed, first = CELL_BYTES // element_bytes(buffer), 0 if op.column is None else op.column.value
    if layout != fixed_layout(op) or first % packed or layout.run_length % packed:
        raise error(
            op, f"tensor memory cannot be moved as {tile.type}", "a thread holds whole words of one row"
        )
    lane = team.warp % WARPGROUP_WARPS * WARP_SIZE
    column = (i32(first) + layout.thread_offset(1, 0, team.warp)) // packed
    start = (
        thread[op.buffer]
        + (lane << _LANE_BIT)
        + team.block(blocks_of(buffer)) * block_columns(buffer)
        + column
    )
    words = _CROWDED_WORDS if thread.is_crowded and isinstance(op, pipe.ReadOp) else panel_words(team.role)
    count = min(layout.run_length & -layout.run_length, words * packed)
    for position, offset in list(enumerate(layout.register_offsets(1)))[::count]:
        yield _pointer(start + offset // packed), slice(position, position + count)


@lowers(pipe.ReadOp)
def _read(thread: Thread, op: Op) -> Any:
    if not pipe.in_tensor_memory(op.buffer.type):
        return _READ_SHARED(thread, op)
    scalars: list[V] = []
    for pointer, part in _runs(thread, op, op.result):
        count = part.stop - part.start
        words = count * element_bytes(op.result.type) // CELL_BYTES
        type = ir.VectorType.get([words], int_type()) if words > 1 else int_type()
        loaded = nvvm.tcgen05_ld(type, nvvm.Tcgen05LdStShape.SHAPE_32X32B, pointer)
        scalars += unpack(elements_of(loaded) if words > 1 else [loaded], scalar_type(op.result.type), count)
    nvvm.tcgen05_wait(nvvm.Tcgen05WaitKind.LOAD)
    return [fragment(scalars, layout_of(op.result).local_shape)]


@lowers(pipe.WriteOp)
def _write(thread: Thread, op: Op) -> Any:
    if not pipe.in_tensor_memory(op.buffer.type):
        return _WRITE_SHARED(thread, op)
    for pointer, part in _runs(thread, op, op.value):
        words = pack(list(thread[op.value][0, part]))
        nvvm.tcgen05_st(
            nvvm.Tcgen05LdStShape.SHAPE_32X32B, pointer, vector_of(words) if len(words) > 1 else words[0]
        )
    nvvm.tcgen05_wait(nvvm.Tcgen05WaitKind.STORE)
    return None


@lowers(pipe.AnyInWarpOp)
def _any_in_warp(thread: Thread, op: Op) -> list[V]:
    mine = functools.reduce(operator.or_, thread[op.mask].flat)
    return [V(nvvm.vote_sync(int_type(1), i32(ALL_LANES), mine, nvvm.VoteSyncKind.any))]


def _shape_fields(op: Op) -> int:
    rows = BLOCK_ROWS * (PAIR_SIZE if op.paired else 1)
    return int(op.acc.type.shape[1] // _N_UNIT << _N_BIT | rows // _M_UNIT << _M_BIT)


def _operand_fields(op: Op) -> int:
    """E2M1 in bytes has the code of s8."""
    a, b = (_OPERAND_CODES[ptx_type(operand.type.element_type)] for operand in (op.a, op.b))
    return (
        a << _A_BIT
        | b << _B_BIT
        | bool(op.transpose_a) << _A_MAJOR_BIT
        | (not op.transpose_b) << _B_MAJOR_BIT
    )


@lowers(pipe.MmaIntoOp)
def _mma_into(thread: Thread, op: Op) -> None:
    if op.block is None:
        raise error(op, "this MMA has no block", "multiply into an acquired slot, and run lower-rings first")
    (m, n), element, block = op.acc.type.shape, op.b.type.element_type, thread[op.block]
    k = math.prod(op.a.type.shape) // m
    if not fits_tcgen05(m, n, k, element, m // WARP_SIZE):
        raise error(op, f"tcgen05 cannot run a {m}x{n}x{k} MMA of {element}", "use tile.dot")
    depth = DEPTH_BYTES // element_bytes(element)
    sums = thread[op.acc] + block * block_columns(op.acc.type)
    left = _left_operands(thread, op, block)
    right = _shared_operands(thread, op, op.b, bool(op.transpose_b), 0)
    fields, scales = (
        _shape_fields(op) | _operand_fields(op),
        _Scales(thread, op, block) if op.scales else None,
    )
    for step, at in enumerate(range(0, k, depth)):
        accumulate = constant(1, int_type(1)) if step else thread[op.accumulate]
        if scales is not None:
            scales.multiply(step, sums, left(at), right(at), fields, accumulate)
            continue
        kind, sum_type = (
            nvvm.Tcgen05MMAKind[_KINDS[ptx_type(element)]],
            _SUM_CODES[str(op.acc.type.element_type)],
        )
        descriptor = i32(fields | sum_type << _SUM_BIT)
        nvvm.tcgen05_mma(
            kind, cta_group(bool(op.paired)), _pointer(sums), left(at), right(at), descriptor, accumulate
        )


class _Scales:
    """Copies one MMA's scales to tensor memory: for each group, the block's and then the columns'.

    The copies overwrite what the MMAs before them read. This relies on a thread's work running in order.
    """

    def __init__(self, thread: Thread, op: Op, block: V) -> None:
        left, right, room = op.scales
        self.format, self.ctas = ScaleFormat.of(op.a, left), PAIR_SIZE if op.paired else 1
        atoms, groups = right.type.shape[:2]
        self.start, self.stride = thread[room] + block * block_columns(room.type), (1 + atoms) * _ATOM_COLUMNS
        self.per_step = DEPTH_BYTES * (2 if self.format.is_packed else 1) // self.format.run
        if groups * self.stride > block_columns(room.type):
            raise error(op, f"the scales need {groups * self.stride} columns, which {room.type} lacks")
        firsts = [thread[left] + block * (groups * ATOM_BYTES)]
        firsts += [thread[right] + atom * groups * ATOM_BYTES for atom in range(atoms)]
        for group, (atom, first) in itertools.product(range(groups), enumerate(firsts)):
            source = (thread.shared_address + first + group * ATOM_BYTES & _ADDRESS_MASK) // CHUNK_BYTES
            nvvm.tcgen05_cp(
                nvvm.Tcgen05CpShape.SHAPE_32x128b,
                _pointer(self.start + (group * self.stride + atom * _ATOM_COLUMNS)),
                convert(source, int_type(64)) | _ATOM_DESCRIPTOR,
                group=cta_group(bool(op.paired)),
                multicast=nvvm.Tcgen05CpMulticast.WARPX4,
            )

    def multiply(self, step: int, sums: V, a: V, b: V, fields: int, accumulate: V) -> None:
        group, byte = divmod(step * self.per_step, GROUP)
        fields |= self.format.is_power << _SCALE_TYPE_BIT | byte << _A_SCALE_BIT | byte << _B_SCALE_BIT
        kind = "mxf4nvf4" if self.format.is_packed else "mxf8f6f4"
        form = f"cta_group::{self.ctas}.kind::{kind}.block_scale.scale_vec::{self.per_step}X"
        first = self.start + group * self.stride
        ptx.scaled_mma(form, sums, a, b, i32(fields), first, first + _ATOM_COLUMNS, accumulate)


def _shared_operands(thread: Thread, op: Op, buffer: ir.Value, k_major: bool, first: V | int) -> Operands:
    """Pinning the address keeps LLVM from hoisting every descriptor out of the loop, into registers."""
    address = thread[buffer]
    thread.bind([buffer], [ptx.pin(address)])
    descriptors = matrix_descriptors(thread, op, buffer, k_major, first)
    thread.bind([buffer], [address])
    return lambda at: descriptors(0, at) | _DESCRIPTOR_VERSION


def _left_operands(thread: Thread, op: Op, block: V) -> Operands:
    if not pipe.in_tensor_memory(op.a.type):
        return _shared_operands(thread, op, op.a, not op.transpose_a, block * BLOCK_ROWS)
    start = ptx.pin(thread[op.a] + block * block_columns(op.a.type))
    return lambda at: _pointer(start + at * element_bytes(op.a.type) // CELL_BYTES)
