"""The layouts that the instructions of each dot, and of each gathering copy, demand."""

import math

from mlir import ir
from mlir.dialects import scf

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.layout import BANK_ROW_BYTES, REG, Digit, Layout, coalesced
from mlsysc.dialects.pipe.attributes import WHOLE_ROWS
from mlsysc.dialects.target import MAX_REGISTERS_PER_THREAD, WARP_SIZE
from mlsysc.passes.analysis.layouts import is_tile, tile_of
from mlsysc.passes.analysis.mma import (
    WARP_ROWS,
    Fragments,
    mma_sync_fragments,
    on_tensor_cores,
    scalar_fragments,
    wgmma_fragments,
)
from mlsysc.passes.analysis.operands import origin
from mlsysc.passes.analysis.registers import SPARE_REGISTERS
from mlsysc.passes.analysis.rings import role_of
from mlsysc.passes.kit import Op, element_bytes, enclosing, error, producer, schedule_of, target_of, walk


def gathering_layout(buffer: ir.MemRefType, run: int, warps: int) -> Layout:
    """Each row has its own address, so a thread keeps to few rows. Neighbours take 128 bytes together."""
    *rows, columns = buffer.shape
    narrow = math.gcd(columns, BANK_ROW_BYTES // element_bytes(buffer))
    while narrow * math.prod(rows) < run * warps * WARP_SIZE and columns % (2 * narrow) == 0:
        narrow *= 2
    strip = coalesced([*rows, narrow], run, warps, shrink=False)
    return Layout.build(
        [*strip.dims[:-1], [Digit(REG, columns // narrow, 1 << 16), *strip.dims[-1]]], strip.replica
    )


def fragments_of(op: Op) -> Fragments:
    """The layouts that the instructions of a `pipe.mma` or a `tile.dot` need."""
    role, element = role_of(op), op.b.type.element_type
    m, n = tile_of(op.result).shape
    k, warps = math.prod(op.b.type.shape) // n, role.warps.value
    if isinstance(op, pipe.MmaOp):
        fragments = (
            wgmma_fragments(m, n, k, element, warps, WHOLE_ROWS in op.attributes)
            if on_tensor_cores(element, target_of(op), True)
            else None
        )
        if fragments is None or not target_of(op).wgmma:
            raise error(
                op,
                f"{warps} warps of {target_of(op).name} cannot run a {m}x{n}x{k} wgmma of {element}",
                "use tile.dot",
            )
        return fragments
    if on_tensor_cores(element, target_of(op), schedule_of(op).tf32):
        # A result that is reduced along its rows, or multiplied again, should not cross warps.
        chained = any(
            not producer(origin(dot.a)[0], pipe.ReadOp, tile.LoadOp) for dot in walk(role, tile.DotOp)
        )
        whole_rows = (chained or bool(walk(role, tile.ReduceOp))) and _may_repeat_rows(op, warps)
        fragments = mma_sync_fragments(m, n, k, element, warps, whole_rows)
        if fragments is not None:
            return fragments
    return scalar_fragments(m, n, k, warps, (origin(op.a)[1], origin(op.b)[1]))


def _may_repeat_rows(dot: Op, warps: int) -> bool:
    """Warps that get no rows of their own repeat another's, and so each needs room for more of the sums."""
    loop, down = enclosing(dot, scf.ForOp), math.gcd(dot.result.type.shape[0] // WARP_ROWS, warps)
    held = [value for value in loop.results if is_tile(value)] if loop else []
    elements = max(sum(math.prod(tile_of(value).shape) for value in held), math.prod(dot.result.type.shape))
    return down == warps or elements // (down * WARP_SIZE) + SPARE_REGISTERS <= MAX_REGISTERS_PER_THREAD
