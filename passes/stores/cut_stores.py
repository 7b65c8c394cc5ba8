"""Stores a large tile from registers a panel at a time, where loaded tiles of its size go into it.

    tile.store (arith.addf %sums, (tile.load %D[%i, %j])), %C[%i, %j]
becomes, for each 128-byte panel of columns,
    tile.store (arith.addf (pipe.slice %sums), (tile.load %D[%i, %j + panel])), %C[%i, %j + panel]

The sums of an MMA fill most of the registers, so a second whole tile beside them would spill.
"""

import math
from dataclasses import dataclass

from mlir import ir

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.pipe.attributes import ORDERED
from mlsysc.passes.analysis.layouts import is_tile, layout_of
from mlsysc.passes.kit import (
    Op,
    before,
    closure,
    element_bytes,
    erase,
    erase_dead_ops,
    is_elementwise,
    producer,
    register_pass,
    walk,
)
from mlsysc.passes.stores.panels import Panels, corners_of, panel_layout
from mlsysc.passes.stores.parts import Parts, store_part

LEAST_ELEMENTS = 96
"""In each thread. Two smaller tiles fit in the registers together."""


@register_pass("cut-stores", after="assign-layouts", before="allocate-shared")
@dataclass(frozen=True)
class CutStores:
    """Cut direct stores into panels, with the loads and arithmetic before them, to save registers."""

    def run(self, module: ir.Module) -> None:
        for kernel in walk(module, pipe.KernelOp):
            if not walk(kernel, pipe.MmaOp):
                continue
            for store in filter(_needs_two_tiles, walk(kernel, tile.StoreOp)):
                _cut(store)
            erase_dead_ops(kernel)


def _needs_two_tiles(store: Op) -> bool:
    if not is_tile(store.value) or store.value.type.rank != 2 or ORDERED in store.attributes:
        return False
    if math.prod(layout_of(store.value).local_shape) < LEAST_ELEMENTS:
        return False
    makers = map(producer, closure([store.value], _elementwise_operands))
    return any(map(Parts(store).can_load_again, makers))


def _elementwise_operands(value: ir.Value) -> list[ir.Value]:
    op = producer(value)
    return list(filter(is_tile, op.operands)) if op is not None and is_elementwise(op) else []


def _cut(store: Op) -> None:
    layout, panels = layout_of(store.value), Panels(store)
    panel = panel_layout(layout, element_bytes(store.value.type.element_type))
    with before(store):
        for corner in corners_of(layout, panel):
            store_part(store, panels.next(store.value, panel, corner), corner)
    erase(store)
