"""The layouts that the instructions of each dot, and of each gathering copy, demand."""

import math

from mlir import ir

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.layout import BANK_ROW_BYTES, REG, Digit, Layout, coalesced
from mlsysc.dialects.pipe.attributes import WHOLE_ROWS
from mlsysc.dialects.target import WARP_SIZE
from mlsysc.passes.analysis.layouts import tile_of
from mlsysc.passes.analysis.mma import (
    Fragments,
    mma_sync_fragments,
    on_tensor_cores,
    scalar_fragments,
    wgmma_fragments,
)
from mlsysc.passes.analysis.operands import origin
from mlsysc.passes.analysis.rings import role_of
from mlsysc.passes.kit import Op, element_bytes, error, producer, schedule_of, target_of, walk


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
        fragments = mma_sync_fragments(m, n, k, element, warps, chained or bool(walk(role, tile.ReduceOp)))
        if fragments is not None:
            return fragments
    return scalar_fragments(m, n, k, warps, (origin(op.a)[1], origin(op.b)[1]))
