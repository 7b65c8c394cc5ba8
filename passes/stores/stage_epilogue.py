"""Stores the results of MMAs through shared memory, a panel at a time, by TMA.

    tile.store %result, %C[%i, %j]
becomes, for each 128-byte panel of columns,
    pipe.write (pipe.slice %result) to (pipe.acquire %staging); pipe.commit %staging
    pipe.store_async (pipe.wait %staging) to %C[%i, %j + panel]; pipe.release %staging

The loads and elementwise ops before the store are cut into the same panels, so that one panel is computed
while the one before it is on its way. Where a warp holds whole rows, it stores them without waiting for
the others. TMA cannot start before an array, so where an offset may be negative, a test picks plain stores.

A store that adds goes the same way.
"""

import operator
from dataclasses import dataclass
from functools import partial, reduce

from mlir import ir
from mlir.dialects import scf

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.layout import ATOM_ROWS, WARP, Digit, Layout
from mlsysc.dialects.pipe.attributes import ORDERED
from mlsysc.dialects.schedule import record
from mlsysc.passes.analysis.accesses import READS, WRITES, buffer_of
from mlsysc.passes.analysis.alignment import may_assume, tma_conditions
from mlsysc.passes.analysis.dependence import sources
from mlsysc.passes.analysis.host import Host
from mlsysc.passes.analysis.layouts import is_tile, layout_of
from mlsysc.passes.analysis.limits import MAX_EXTENT, Limits, limits_of
from mlsysc.passes.analysis.operands import fits_tma
from mlsysc.passes.analysis.overlap import may_meet, shared_loops
from mlsysc.passes.analysis.rings import (
    acquire,
    buffer_for,
    declare_ring,
    padded_bytes,
    role_of,
    wait,
)
from mlsysc.passes.analysis.shared_map import place_rings
from mlsysc.passes.kit import (
    Op,
    V,
    before,
    comes_before,
    constant,
    element_bytes,
    enclosing,
    erase,
    erase_dead_ops,
    if_else,
    int_type,
    is_pure,
    register_pass,
    schedule_of,
    target_of,
    walk,
)
from mlsysc.passes.stores.panels import Corner, Panels, corners_of, panel_layout
from mlsysc.passes.stores.parts import shifted, store_part

_STORES = (tile.StoreOp, tile.AccumulateOp)
_ADDED_BY_TMA = ("f16", "bf16", "f32")
MOST_SLOTS = 4
LEAST_SLOTS_IN_A_LOOP = 2
"""With one, each iteration would wait for the store of the one before."""


@register_pass("stage-epilogue", after="assign-layouts", before="allocate-shared")
@dataclass(frozen=True)
class StageEpilogue:
    """Store tiles by stmatrix and TMA, where they are aligned and shared memory has room."""

    def run(self, module: ir.Module) -> None:
        for kernel in walk(module, pipe.KernelOp):
            if not target_of(kernel).tma or schedule_of(kernel).get("epilogue", "tma") != "tma":
                continue
            host = Host(kernel)
            stores = [store for store in walk(kernel, *_STORES) if _may_be_asynchronous(host, store)]
            roles = list(dict.fromkeys(map(role_of, stores)))
            for position, role in enumerate(roles):
                stager = _Stager(kernel, sharers=len(roles) - position)
                for group in _neighbours([store for store in walk(role, *_STORES) if store in stores]):
                    stager.stage(group)
            erase_dead_ops(kernel)
            record(kernel, epilogue="tma" if walk(kernel, pipe.StoreAsyncOp) else "direct")


def _may_be_asynchronous(host: Host, store: Op) -> bool:
    """Nothing orders a TMA store with the work item's other accesses, so none may touch the same elements."""
    if not is_tile(store.value) or store.value.type.rank < 2 or store.bounds:
        return False
    if isinstance(store, tile.AccumulateOp) and (
        store.kind.value != tile.AtomicKind.ADD or str(store.value.type.element_type) not in _ADDED_BY_TMA
    ):
        return False
    for op in walk(role_of(store), *READS, *WRITES):
        # A load of an argument that `out=` may be has finished if the stored tile is computed from it.
        is_alias = isinstance(op, READS) and buffer_of(op) != buffer_of(store)
        is_alias = is_alias and (not op.results or op.results[0] in sources([store.value]))
        is_over = is_alias and comes_before(op, store) and not shared_loops(op, store)
        if ORDERED in op.attributes or (not is_over and may_meet(store, op)):
            return False
    return may_assume(host, tma_conditions(host, store, store.dest, store.offsets))


def _neighbours(stores: list[Op]) -> list[list[Op]]:
    """Runs of stores of one type with no other effect between them."""
    groups: list[list[Op]] = []
    for store in stores:
        last = groups[-1][-1] if groups else None
        is_alike = (
            last and last.value.type == store.value.type and last.operation.block == store.operation.block
        )
        ops = list(store.operation.block.operations) if is_alike else []
        if is_alike and all(map(is_pure, ops[ops.index(last) + 1 : ops.index(store)])):
            groups[-1].append(store)
        else:
            groups.append([store])
    return groups


def _rows_of_each_warp(panel: Layout, warps: int) -> int | None:
    rows = panel.shape[0] // warps
    return (
        rows
        if len(panel.dims) == 2 and panel.dims[0][:1] == (Digit(WARP, warps),) and rows % ATOM_ROWS == 0
        else None
    )


class _Stager:
    """Stages the stores of one role, which gets its share of the shared memory that is left."""

    def __init__(self, kernel: Op, sharers: int) -> None:
        self.kernel, self.sharers = kernel, sharers
        self.rings: dict[tuple[ir.Type, int | None], ir.Value] = {}

    def stage(self, stores: list[Op]) -> None:
        store = stores[0]
        layout, element = layout_of(store.value), store.value.type.element_type
        panel = panel_layout(layout, element_bytes(element))
        buffer = buffer_for(panel.tensor(element))
        corners = corners_of(layout, panel)
        key = buffer, _rows_of_each_warp(panel, role_of(store).warps.value)
        room = target_of(store).shared_bytes - place_rings(self.kernel).size
        wanted = max(len(corners) * len(stores), LEAST_SLOTS_IN_A_LOOP if enclosing(store, scf.ForOp) else 1)
        slots = min(room // self.sharers // padded_bytes(buffer), wanted, MOST_SLOTS)
        if key not in self.rings and slots >= 1 and pipe.panel_width(buffer) and fits_tma(buffer):
            self.rings[key] = declare_ring(store, "staging", [buffer], slots)
        if key in self.rings:
            _store_by_panels(stores, self.rings[key], panel, corners, key[1])


def _store_by_panels(
    stores: list[Op], ring: ir.Value, panel: Layout, corners: list[Corner], warp_rows: int | None
) -> None:
    """Several stores take turns, so that what they have in common is computed once for each panel."""
    panels = Panels(stores[-1])

    def by_tma(store: Op, part: ir.Value, corner: Corner) -> list[ir.Value]:
        pipe.write(part, acquire(ring)[0])
        pipe.commit(ring)
        offsets, adds = shifted(list(store.offsets), corner), isinstance(store, tile.AccumulateOp)
        pipe.store_async(wait(ring)[0], store.dest, offsets, warp_rows=warp_rows, add=adds)
        pipe.release(ring, [])
        return []

    def directly(store: Op, part: ir.Value, corner: Corner) -> list[ir.Value]:
        store_part(store, part, corner)
        return []

    def is_legal(store: Op) -> V:
        doubtful = (offset for offset in store.offsets if not _is_natural(offset, layout_of(store.value)))
        tests = [V(offset).below(MAX_EXTENT) for offset in doubtful]
        return reduce(operator.and_, tests) if tests else constant(1, int_type(1))

    with before(stores[-1]):
        conditions = list(map(is_legal, stores))
        for corner in corners:
            parts = [panels.next(stores[0].value, panel, corner)]
            parts += [panels.cut(store.value, panel, corner) for store in stores[1:]]
            for store, part, condition in zip(stores, parts, conditions, strict=True):
                if_else(condition, [], *(partial(way, store, part, corner) for way in (by_tma, directly)))
    for store in stores:
        erase(store)


def _is_natural(offset: ir.Value, layout: Layout) -> bool:
    """Whether no panel can start at a negative coordinate, for which TMA raises an illegal instruction."""
    return limits_of(offset).within(Limits(0, Limits.of_type(offset.type).high + 1 - max(layout.shape)))
