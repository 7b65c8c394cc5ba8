"""Passes an MMA's narrow results through shared memory, so that each thread stores 16 bytes at a time.

    tile.store %result, %C[%i, %j]
becomes, for each band of rows,
    tile.store (tile.convert_layout (pipe.slice %result)), %C[%i + band, %j]

Four lanes of a fragment hold only half of a 32-byte sector. The epilogue's loads and arithmetic are
cut into the same bands, since there are no registers for a second tile. `stage-epilogue` does this with TMA,
which leaves to this pass only the rows that are no multiple of 16 bytes.
"""

import math
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import scf

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.layout import CHUNK_BYTES, REG, Layout, coalesced
from mlsysc.dialects.target import KIB
from mlsysc.passes.analysis.alignment import is_general, widest_run
from mlsysc.passes.analysis.host import Host
from mlsysc.passes.analysis.layouts import is_tile, layout_of
from mlsysc.passes.analysis.mma import is_fragment
from mlsysc.passes.analysis.rings import role_of
from mlsysc.passes.analysis.shared_map import place_rings
from mlsysc.passes.kit import (
    Op,
    before,
    element_bytes,
    enclosing,
    erase,
    erase_dead_ops,
    register_pass,
    target_of,
    walk,
)
from mlsysc.passes.stores.panels import Panels, corners_of, panel_layout
from mlsysc.passes.stores.parts import Parts, store_part

MOST_BAND_BYTES = 16 * KIB
_HALF_SECTOR_ELEMENT_BYTES = 2


@register_pass("coalesce-stores", after="assign-layouts", before="lower-conversions")
@dataclass(frozen=True)
class CoalesceStores:
    """Store tiles of MMA fragments by whole rows, where TMA cannot store them."""

    def run(self, module: ir.Module) -> None:
        for kernel in walk(module, pipe.KernelOp):
            if walk(kernel, pipe.SliceOp):
                continue
            for store in walk(kernel, tile.StoreOp):
                is_matrix = is_tile(store.value) and store.value.type.rank == 2
                if is_matrix and is_fragment(layout_of(store.value)) and not enclosing(store, scf.ForOp):
                    (_store_odd_rows if target_of(kernel).tma else _store_by_bands)(kernel, store)
            erase_dead_ops(kernel)


def _store_odd_rows(kernel: Op, store: Op) -> None:
    """From fragments, each narrow store of a warp would write a few bytes of a dozen sectors."""
    layout, element, host = layout_of(store.value), store.value.type.element_type, Host(kernel)
    size, roles = element_bytes(element), len(walk(kernel, pipe.RoleOp))
    run = widest_run(host, store.dest, store.offsets, store.bounds, layout.shape[1])
    panel = panel_layout(layout, size)
    room = (target_of(kernel).shared_bytes - place_rings(kernel).size - KIB) // max(roles - 1, 1)
    is_narrow = size <= _HALF_SECTOR_ELEMENT_BYTES and run * size < CHUNK_BYTES <= layout.shape[1] * size
    if not is_narrow or is_general(host.function) or math.prod(panel.shape) * size > room:
        return
    by_rows, panels = coalesced(panel.shape, run, role_of(store).warps.value), Panels(store)
    with before(store):
        for corner in corners_of(layout, panel):
            part = panels.next(store.value, panel, corner)
            store_part(store, tile.convert_layout(by_rows.tensor(element), part), corner)
    erase(store)


def _by_rows(kernel: Op, store: Op, band: Layout) -> Layout | None:
    """The layout to store a band in, if its own is too narrow and shared memory has room to change it."""
    size = element_bytes(store.value.type)
    run = widest_run(Host(kernel), store.dest, store.offsets, store.bounds, band.shape[1])
    room = min(MOST_BAND_BYTES, target_of(kernel).shared_bytes - place_rings(kernel).size - KIB)
    if size > _HALF_SECTOR_ELEMENT_BYTES or run * size < CHUNK_BYTES or math.prod(band.shape) * size > room:
        return None
    return coalesced(band.shape, run, role_of(store).warps.value)


def _store_by_bands(kernel: Op, store: Op) -> None:
    layout, element = layout_of(store.value), store.value.type.element_type
    (rows, columns), slowest = layout.shape, layout.dims[0][0]
    band = layout.sliced([rows // slowest.extent if slowest.axis == REG else rows, columns]) or layout
    by_rows = _by_rows(kernel, store, band)
    bands = {row: Parts(store) for row in range(0, rows, band.shape[0])}
    with before(store):
        for row, parts in bands.items():
            part = parts.cut(store.value, band, [row, 0])
            if by_rows is not None:
                part = tile.convert_layout(by_rows.tensor(element), part)
            store_part(store, part, [row, 0])
    erase(store)
