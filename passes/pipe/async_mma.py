"""Turns dots into asynchronous MMAs that read their operands from shared memory.

    %a = pipe.read %a_buffer
    %b = tile.transpose (pipe.read %b_buffer)
    %d = tile.dot %a, %b, %acc
becomes
    %token = pipe.mma %a_buffer, %b_buffer transposed, %acc
    %d = pipe.mma_wait %token

A computed left operand stays in registers; a computed right operand is written to a ring of its own.
Dots that wgmma cannot take stay as they are, and become mma.sync or plain multiply-adds.
"""

from dataclasses import dataclass

from mlir import ir

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.layout import CHUNK_BYTES
from mlsysc.dialects.schedule import record
from mlsysc.passes.analysis.mma import on_tensor_cores, wgmma_fragments
from mlsysc.passes.analysis.operands import origin
from mlsysc.passes.analysis.rings import acquire, buffer_for, declare_ring, is_released_between, role_of, wait
from mlsysc.passes.kit import (
    Op,
    before,
    element_bytes,
    erase_dead_ops,
    error,
    producer,
    register_pass,
    replace,
    request_of,
    schedule_of,
    shape_of,
    target_of,
    walk,
)


@register_pass("async-mma")
@dataclass(frozen=True)
class AsyncMma:
    """Run dots on the target's asynchronous tensor cores, where their shapes allow."""

    def run(self, module: ir.Module) -> None:
        for kernel in walk(module, pipe.KernelOp):
            if not target_of(kernel).wgmma or schedule_of(kernel).mma != "wgmma":
                continue
            dots = walk(kernel, tile.DotOp)
            for dot in filter(_fits_wgmma, dots):
                _start_and_wait(dot)
            if dots and not walk(kernel, pipe.MmaOp):
                if "mma" in request_of(kernel):
                    raise error(
                        dots[0],
                        "mma=wgmma needs multiples of 64 rows, 8 columns and 32 bytes of K",
                        "change the tile, or leave the key out",
                    )
                record(kernel, mma="sync")
            erase_dead_ops(kernel)


def _fits_wgmma(dot: Op) -> bool:
    (m, k), n, element = dot.a.type.shape, dot.b.type.shape[1], dot.a.type.element_type
    if not on_tensor_cores(element, target_of(dot), schedule_of(dot).tf32):
        return False
    return wgmma_fragments(m, n, k, element, role_of(dot).warps.value) is not None


def _in_place(dot: Op, operand: ir.Value, k_major_when_transposed: bool) -> tuple[ir.Value, bool] | None:
    """The buffer that an operand was read from, and whether it is transposed, if wgmma can use it there."""
    source, transposed = origin(operand)
    read = producer(source, pipe.ReadOp)
    if read is None or pipe.panel_width(read.buffer.type) <= CHUNK_BYTES or is_released_between(read, dot):
        return None
    if read.buffer.type.shape[-1] != shape_of(source)[-1]:
        return None
    # Only 16-bit operands can be read with M or N as their contiguous axis.
    if transposed != k_major_when_transposed and element_bytes(operand.type) != 2:
        return None
    return read.buffer, transposed


def _start_and_wait(dot: Op) -> None:
    a, transpose_a = _in_place(dot, dot.a, k_major_when_transposed=False) or (dot.a, False)
    in_place, staging = _in_place(dot, dot.b, k_major_when_transposed=True), None
    with before(dot):
        if in_place is None:
            k, n = dot.b.type.shape
            k_major = tile.transpose(ir.RankedTensorType.get([n, k], dot.b.type.element_type), dot.b)
            staging = declare_ring(dot, "computed", [buffer_for(k_major.type)])
            pipe.write(k_major, acquire(staging)[0])
            pipe.commit(staging)
            in_place = wait(staging)[0], True
        b, transpose_b = in_place
        token_type = pipe.token_type(dot.result.type)
        token = pipe.mma(token_type, a, b, dot.acc, transpose_a=transpose_a, transpose_b=transpose_b)
        result = pipe.mma_wait(dot.result.type, token)
        if staging is not None:
            pipe.release(staging, [])
    replace(dot, [result])
