"""Where a buffer's elements are in tensor memory, and which threads reach them (PTX ISA, "Tensor Memory").

Tensor memory has 128 lanes of 512 words. A buffer is cut into blocks of 128 rows, which lie side by side.
Each block has its own MMAs, warpgroups and barriers, so that one can be multiplied while another is read.
"""

from mlir import ir

from mlsysc.dialects import pipe
from mlsysc.dialects.layout import LANE, REG, WARP, Digit, Layout
from mlsysc.dialects.target import WARP_SIZE, WARPGROUP_WARPS
from mlsysc.passes.kit import Op, element_bytes, enclosing, error

BLOCK_ROWS = 128
CELL_BYTES = 4
_COLUMN_ALIGNMENT = 4
RUN = 32
"""The neighbouring columns that a thread holds, where several warpgroups share a block."""


def blocks_of(buffer: ir.ShapedType) -> int:
    return int(buffer.shape[0]) // BLOCK_ROWS


def block_columns(buffer: ir.ShapedType) -> int:
    """The words of each lane that one block takes. Narrow elements are packed."""
    return int(buffer.shape[1]) * element_bytes(buffer) // CELL_BYTES


def buffer_columns(buffer: ir.ShapedType) -> int:
    """The distance between the slots of a buffer."""
    return -(-blocks_of(buffer) * block_columns(buffer) // _COLUMN_ALIGNMENT) * _COLUMN_ALIGNMENT


def can_overwrite(sums: ir.ShapedType, operand: ir.ShapedType, warps: int) -> bool:
    """Whether an operand fits in an accumulator's columns, with each thread writing only what it has read."""
    return sums.shape[0] == operand.shape[0] == warps * WARP_SIZE and block_columns(operand) <= block_columns(
        sums
    )


def row_layout(rows: int, columns: int, warps: int) -> Layout | None:
    """A thread holds one row, since a warp reaches only its 32 lanes. Spare warpgroups share columns."""
    down = rows // WARP_SIZE
    if rows % BLOCK_ROWS or warps % down or (warps > down and columns % (warps // down * RUN)):
        return None
    across = warps // down
    run = RUN if across > 1 else columns
    shared = [Digit(REG, columns // across // run, 2), Digit(WARP, across, down), Digit(REG, run)]
    return Layout.build([[Digit(WARP, down), Digit(LANE, WARP_SIZE)], shared])


def fixed_layout(op: Op) -> Layout | None:
    """The layout that a `pipe.read` or `pipe.write` of tensor memory needs; None for any other op."""
    if not isinstance(op, pipe.ReadOp | pipe.WriteOp) or not pipe.in_tensor_memory(op.buffer.type):
        return None
    tile, role = (op.result if isinstance(op, pipe.ReadOp) else op.value).type, enclosing(op, pipe.RoleOp)
    layout = row_layout(tile.shape[0], tile.shape[1], role.warps.value)
    if layout is None:
        raise error(
            op,
            f"{role.warps.value} warps cannot hold {tile} of tensor memory",
            f"each {BLOCK_ROWS} rows need the same number of groups of {WARPGROUP_WARPS} warps",
        )
    return layout
