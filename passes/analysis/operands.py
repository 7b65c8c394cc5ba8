"""The loads that feed dots."""

import math

from mlir import ir

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.layout import BANK_ROW_BYTES, CHUNK_BYTES
from mlsysc.passes.analysis.accesses import memory_of
from mlsysc.passes.analysis.alignment import may_assume, tma_conditions, widest_run
from mlsysc.passes.analysis.host import Host
from mlsysc.passes.analysis.limits import MAX_EXTENT
from mlsysc.passes.kit import Op, Target, closure, constant_value, element_bytes, producer, users

MAX_BOX_EXTENT = 256
MIN_ASYNC_BYTES = 4


def _is_rearrangement(op: Op) -> bool:
    """A transpose, or a reshape that keeps the rows whole. A buffer needs no change for either."""
    if isinstance(op, tile.ReshapeOp):
        return bool(op.input.type.shape[-1] == op.result.type.shape[-1]) and not producer(
            op.input, tile.TransposeOp
        )
    return isinstance(op, tile.TransposeOp)


def dots_fed_by(value: ir.Value) -> list[Op]:
    """The dots that multiply `value`, perhaps transposed, or that take it as scales."""
    forms = closure(
        [value],
        lambda form: [
            op.result for op in users(form) if _is_rearrangement(op) or isinstance(op, tile.DequantizeOp)
        ],
    )
    return [op for form in forms for op in users(form) if isinstance(op, tile.DotOp) and form in (op.a, op.b)]


def origin(operand: ir.Value) -> tuple[ir.Value, bool]:
    """The value that a dot's operand is a rearrangement of, and whether it is transposed."""
    transposed = False
    while (op := producer(operand)) is not None and _is_rearrangement(op):
        operand, transposed = op.input, transposed ^ isinstance(op, tile.TransposeOp)
    return operand, transposed


def fits_tma(buffer: ir.MemRefType) -> bool:
    """Whether TMA boxes can cover a buffer: one for each panel, or a single one if it has no panels."""
    rows = buffer.shape[:-1]
    if pipe.panel_width(buffer):
        return len(rows) == 1 or all(n <= MAX_BOX_EXTENT for n in rows)
    row_bytes = buffer.shape[-1] * element_bytes(buffer)
    is_one_box = all(n <= MAX_BOX_EXTENT for n in buffer.shape)
    return is_one_box and row_bytes % CHUNK_BYTES == 0 and row_bytes * math.prod(rows) > CHUNK_BYTES


def binding_axes(host: Host, access: Op) -> list[int]:
    """The axes whose bounds may end before the array does."""
    pairs = zip(getattr(access, "bounds", ()), host.view(memory_of(access)).shape, strict=False)
    return [
        axis
        for axis, (bound, extent) in enumerate(pairs)
        if host.formula(bound) != extent and (constant_value(bound) or 0) < MAX_EXTENT
    ]


def tma_keeps_bounds(host: Host, target: Target, access: Op, buffer: ir.MemRefType) -> bool:
    """It can end a matrix at any row. At times that takes a copy of each row by itself."""
    if not getattr(access, "bounds", ()):
        return True
    rank, is_matrix = len(access.offsets), buffer.rank == 2 and pipe.panel_width(buffer) == BANK_ROW_BYTES
    is_possible = target.bounded_tma and is_matrix
    return is_possible and rank - 1 not in binding_axes(host, access)


def best_engine(
    host: Host, target: Target, access: Op, buffer: ir.MemRefType, limit: pipe.Engine = pipe.Engine.TMA
) -> pipe.Engine:
    """The fastest engine, up to `limit`, that can copy what a load or an existing copy reads."""
    source, offsets, bounds = access.source, access.offsets, access.bounds
    has_tma = limit == pipe.Engine.TMA and target.tma and fits_tma(buffer)
    has_tma = has_tma and tma_keeps_bounds(host, target, access, buffer)
    if has_tma and may_assume(host, tma_conditions(host, access, source, offsets)):
        return pipe.Engine.TMA
    run = widest_run(host, source, offsets, bounds, buffer.shape[-1])
    return (
        min(limit, pipe.Engine.ASYNC) if run * element_bytes(buffer) >= MIN_ASYNC_BYTES else pipe.Engine.SYNC
    )
