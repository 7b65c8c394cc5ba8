"""Copies a large operand whose rows are no multiple of 16 bytes to workspace with aligned rows.

    tile.grid: for k { tile.dot (tile.load %a[%i, %k] : memref<?x50257xbf16>), ... }
becomes
    tile.grid: tile.store (tile.load %a[%i, %j]), %padded[%i, %j] : memref<?x50304xbf16>
    tile.grid: for k { tile.dot (tile.load %padded[%i, %k]), ... }

Only 16-byte aligned rows can be copied by TMA, or quickly by cp.async. The padding is zero, as is all that a
load finds outside an array.
"""

import math
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import memref, scf

from mlsysc.dialects import tile
from mlsysc.dialects.layout import BANK_ROW_BYTES, CHUNK_BYTES
from mlsysc.dialects.target import KIB
from mlsysc.passes.analysis.accesses import changing_reads
from mlsysc.passes.analysis.alignment import VARIANT
from mlsysc.passes.analysis.host import Host
from mlsysc.passes.analysis.operands import dots_fed_by
from mlsysc.passes.kit import (
    Op,
    V,
    after,
    before,
    ceil_div,
    constant,
    defined_in,
    element_bytes,
    enclosing,
    grid,
    parent,
    register_pass,
    schedule_of,
    walk,
)
from mlsysc.passes.planner.loads import has_zero_fill
from mlsysc.passes.tile.partial_sums import FINISHING

LEAST_BYTES = 256 * KIB
"""Below this, the second launch costs more than it saves."""
TYPICAL_ROWS = 1024
COPIED_ELEMENTS, MOST_COLUMNS = 4096, 512
"""Of a tile of the copy."""


@register_pass("pad-rows", after="check-tile", before="variants")
@dataclass(frozen=True)
class PadRows:
    """Give the operands of a loop's dots aligned rows, if they are known to lack them."""

    def run(self, module: ir.Module) -> None:
        for op in walk(module, tile.GridOp):
            if not schedule_of(op).pad or VARIANT in parent(op).attributes:
                continue
            host, changing, copies = Host(op), changing_reads(op), dict[ir.Value, ir.Value]()
            for load in walk(op, tile.LoadOp):
                if load not in changing and not defined_in(load.source, op) and _gains(host, load):
                    copies[load.source] = copies.get(load.source) or _padded(op, load.source)
                    load.operands[0] = copies[load.source]


def _gains(host: Host, load: Op) -> bool:
    if not (dots_fed_by(load.result) and enclosing(load, scf.ForOp) and has_zero_fill(load)) or load.bounds:
        return False
    view, size = host.view(load.source), element_bytes(load.source.type)
    *rows, length = view.shape
    if not rows or not isinstance(length, int) or length * size % CHUNK_BYTES == 0 or view.strides[-1] != 1:
        return False
    pitch = host.if_dense(view.strides[-2])
    count = math.prod(each if isinstance(each, int) else TYPICAL_ROWS for each in rows)
    return pitch == length and length * size > BANK_ROW_BYTES and count * length * size >= LEAST_BYTES


def _padded(user: Op, source: ir.Value) -> ir.Value:
    type, length = ir.MemRefType(source.type), Host(user).view(source).shape[-1]
    assert isinstance(length, int)
    length += -length % (BANK_ROW_BYTES // element_bytes(type))
    columns = min(1 << (length - 1).bit_length(), MOST_COLUMNS)
    shape = [COPIED_ELEMENTS // columns, columns]
    with before(user):
        sizes = [V(memref.dim(source, constant(axis))) for axis in range(type.rank - 1)]
        dynamic = [size for axis, size in enumerate(sizes) if type.is_dynamic_dim(axis)]
        padded = memref.AllocOp(ir.MemRefType.get([*type.shape[:-1], length], type.element_type), dynamic, [])
        extents: list[V | int] = [*sizes[:-1], ceil_div(sizes[-1], shape[0]), -(-length // columns)]
        with grid(extents) as (copying, (*batch, i, j)):
            offsets = [*batch, i * shape[0], j * columns]
            loaded = tile.load(ir.RankedTensorType.get(shape, type.element_type), source, offsets, [])
            tile.store(loaded, padded.result, offsets, [])
    (FINISHING | {"consumers": 1}).attach(copying)
    with after(user):
        memref.dealloc(padded.result)
    return V(padded.result)
