"""Which instruction computes a dot, and the layouts that it needs (PTX ISA, "Matrix Fragments")."""

import math
from dataclasses import astuple, dataclass

from mlir import ir

from mlsysc.dialects.layout import CHUNK_BYTES, LANE, REG, WARP, Digit, Layout, coalesced
from mlsysc.dialects.target import WARPGROUP_WARPS, Target
from mlsysc.passes.analysis.tensor_memory import BLOCK_ROWS, row_layout
from mlsysc.passes.kit import element_bytes

WARP_ROWS = 16
"""The rows of one warp's MMA."""
WGMMA_ROWS = WARP_ROWS * WARPGROUP_WARPS
COLUMN_STEP = 8
MAX_WGMMA_COLUMNS = 256
DEPTH_BYTES = 32
"""The bytes of K that one instruction consumes."""
_WORD_BYTES = 4
_PTX_TYPES = {"f16": "f16", "bf16": "bf16", "f8E4M3FN": "e4m3", "f8E5M2": "e5m2", "i8": "s8", "f32": "tf32"}


def ptx_type(element: ir.Type) -> str:
    return _PTX_TYPES[str(element)]


def on_tensor_cores(element: ir.Type, target: Target, tf32: bool) -> bool:
    """Whether the target's tensor cores multiply this type. They round f32, so only on request."""
    name = str(element)
    return name in _PTX_TYPES and (tf32 or name != "f32") and (target.fp8 or not name.startswith("f8"))


@dataclass(frozen=True)
class Fragments:
    """The layouts of a dot's operands, if they are in registers, and of its accumulator."""

    a: Layout
    b: Layout
    acc: Layout


@dataclass(frozen=True)
class Share:
    """How many warps lie along the rows of a dot's result, and how many along its columns.

    Any others repeat their work. Warps are counted along the rows first, `period` of them to each column.
    """

    down: int
    across: int
    period: int

    def slabs(self, rows: int) -> int:
        """How many instructions, one below the other, cover a warp's rows."""
        return rows // WARP_ROWS // self.down


def _fragments(m: int, n: int, k: int, element: ir.Type, share: Share, warps: int) -> Fragments:
    packed, (down, across, period) = _WORD_BYTES // element_bytes(element), astuple(share)
    spare = [Digit(WARP, warps // period // across, period * across), Digit(WARP, period // down, down)]
    row_warps, column_warps = Digit(WARP, down), Digit(WARP, across, period)
    # Strides of registers give only their order here, which is that of an instruction's operands.
    rows = [Digit(REG, m // WARP_ROWS // down, 4), row_warps, Digit(REG, 2, 2), Digit(LANE, 8, 4)]
    depth = [Digit(REG, k // (4 * packed), 3), Digit(LANE, 4), Digit(REG, packed)]
    columns = [column_warps, Digit(REG, n // COLUMN_STEP // across, 3)]
    return Fragments(
        a=Layout.build([rows, depth], [*spare, column_warps]),
        b=Layout.build(
            [depth, [column_warps, Digit(REG, columns[1].extent, 4), Digit(LANE, 8, 4)]], [*spare, row_warps]
        ),
        acc=Layout.build([rows, [*columns, Digit(LANE, 4), Digit(REG, 2)]], spare),
    )


def wgmma_share(m: int, n: int, k: int, element: ir.Type, warps: int, whole_rows: bool) -> Share | None:
    """Warpgroups share the rows, and then the columns. None if wgmma cannot take the shape.

    With `whole_rows`, warps that find no rows left repeat those of others. That also lets 16 or 32 rows stand
    for the 64 of an instruction, given in registers.
    """
    rows = WARP_ROWS if whole_rows else WGMMA_ROWS
    if warps % WARPGROUP_WARPS or m % rows or k * element_bytes(element) % DEPTH_BYTES:
        return None
    if m % WGMMA_ROWS:
        down, period = math.gcd(m // WARP_ROWS, WARPGROUP_WARPS), WARPGROUP_WARPS
    else:
        down = period = math.gcd(m // WGMMA_ROWS, warps // WARPGROUP_WARPS) * WARPGROUP_WARPS
    across = 1 if whole_rows else warps // down
    # A warpgroup's columns start on a swizzled panel. Integer MMAs have only every other width.
    step = WGMMA_ROWS * across if across > 1 else COLUMN_STEP * (2 if str(element) == "i8" else 1)
    return None if n % step or n // across > MAX_WGMMA_COLUMNS else Share(down, across, period)


def wgmma_fragments(
    m: int, n: int, k: int, element: ir.Type, warps: int, whole_rows: bool
) -> Fragments | None:
    """The layouts that follow from `wgmma_share`."""
    share = wgmma_share(m, n, k, element, warps, whole_rows)
    return None if share is None else _fragments(m, n, k, element, share, warps)


def fits_tcgen05(m: int, n: int, k: int, element: ir.Type, warps: int) -> bool:
    """Whether tcgen05 takes the shape in blocks of 128 rows, and these warps can read the result."""
    has_shape = (
        n % (2 * COLUMN_STEP) == 0
        and n <= MAX_WGMMA_COLUMNS
        and k * element_bytes(element) % DEPTH_BYTES == 0
    )
    return has_shape and m <= BLOCK_ROWS * WARPGROUP_WARPS and row_layout(m, n, warps) is not None


def mma_sync_fragments(
    m: int, n: int, k: int, element: ir.Type, warps: int, whole_rows: bool
) -> Fragments | None:
    """Each warp gets a part as square as can be, or `whole_rows`. None if the shape does not divide."""
    if m % WARP_ROWS or n % COLUMN_STEP or k * element_bytes(element) % DEPTH_BYTES:
        return None
    splits = [
        (down, 1 if whole_rows else math.gcd(n // COLUMN_STEP, warps // down))
        for down in range(1, warps + 1)
        if warps % down == 0 and m // WARP_ROWS % down == 0
    ]
    down, across = min(splits, key=lambda split: (-split[0] * split[1], m // split[0] + n // split[1]))
    return _fragments(m, n, k, element, Share(down, across, down), warps)


def scalar_fragments(
    m: int, n: int, k: int, warps: int, transposed: tuple[bool, bool] = (False, False)
) -> Fragments:
    """For plain multiply-adds: a thread holds all of K for its rows and its columns.

    It reads each operand 16 bytes at a time. Where those lie along K, neighbouring lanes take neighbouring
    rows of the buffer, which its swizzle keeps in different banks.
    """
    words = CHUNK_BYTES // _WORD_BYTES
    run = 1 if transposed[1] else words
    threads = coalesced([m, math.gcd(n, 16 * run)], run, warps)
    down = list(threads.dims[0])
    if transposed[0] and down and down[0].axis == REG and down[0].extent % words == 0:
        outer, inner = down[0].split(words)
        down = [outer, *down[1:], inner]
    acc = Layout.build([down, [Digit(REG, n // threads.shape[1]), *threads.dims[1]]], threads.replica)
    rows, columns, depth = acc.without([1]), acc.without([0]), [Digit(REG, k)]
    return Fragments(
        a=Layout.build([rows.dims[0], depth], rows.replica),
        b=Layout.build([depth, columns.dims[0]], columns.replica),
        acc=acc,
    )


def is_fragment(layout: Layout) -> bool:
    """Whether an accumulator is laid out for the tensor cores."""
    rows, columns = layout.dims
    return rows[-1:] == (Digit(LANE, 8, 4),) and columns[-2:] == (Digit(LANE, 4), Digit(REG, 2))
