"""Passes an MMA's narrow results through shared memory, so that each thread stores 16 bytes at a time.

    tile.store %result, %C[%i, %j]
becomes, for each band of rows,
    tile.store (tile.convert_layout (pipe.slice %result)), %C[%i + band, %j]

Four lanes of a fragment hold only half of a 32-byte sector. This is for the kernels that TMA does not store.
"""

import math
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import scf

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.layout import CHUNK_BYTES, REG, coalesced
from mlsysc.dialects.target import KIB
from mlsysc.passes.analysis.alignment import widest_run
from mlsysc.passes.analysis.host import Host
from mlsysc.passes.analysis.layouts import is_tile, layout_of
from mlsysc.passes.analysis.mma import is_fragment
from mlsysc.passes.analysis.rings import role_of
from mlsysc.passes.analysis.shared_map import place_rings
from mlsysc.passes.kit import Op, V, before, element_bytes, enclosing, erase, register_pass, target_of, walk

MOST_BAND_BYTES = 16 * KIB
_HALF_SECTOR_ELEMENT_BYTES = 2


@register_pass("coalesce-stores")
@dataclass(frozen=True)
class CoalesceStores:
    """Store tiles of MMA fragments by whole rows, on targets without TMA."""

    def run(self, module: ir.Module) -> None:
        for kernel in walk(module, pipe.KernelOp):
            if not target_of(kernel).tma:
                host = Host(kernel)
                for store in walk(kernel, tile.StoreOp):
                    if _is_narrow(host, store):
                        _store_by_bands(kernel, store)


def _is_narrow(host: Host, store: Op) -> bool:
    type = store.value.type
    if not is_tile(store.value) or type.rank != 2 or enclosing(store, scf.ForOp):
        return False
    size = element_bytes(type)
    if size > _HALF_SECTOR_ELEMENT_BYTES or not is_fragment(layout_of(store.value)):
        return False
    return widest_run(host, store.dest, store.offsets, store.bounds, type.shape[1]) * size == CHUNK_BYTES


def _store_by_bands(kernel: Op, store: Op) -> None:
    layout, element = layout_of(store.value), store.value.type.element_type
    (rows, columns), slowest = layout.shape, layout.dims[0][0]
    band = layout.sliced([rows // slowest.extent if slowest.axis == REG else rows, columns]) or layout
    size = math.prod(band.shape) * element_bytes(element)
    if size > min(MOST_BAND_BYTES, target_of(kernel).shared_bytes - place_rings(kernel).size - KIB):
        return
    by_rows = coalesced(band.shape, CHUNK_BYTES // element_bytes(element), role_of(store).warps.value)
    with before(store):
        for row in range(0, rows, band.shape[0]):
            part = tile.convert_layout(
                by_rows.tensor(element), pipe.slice(band.tensor(element), store.value, [row, 0])
            )
            *outer, top, left = store.offsets
            tile.store(part, store.dest, [*outer, V(top) + row, left], store.bounds)
    erase(store)
