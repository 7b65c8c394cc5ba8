"""Gives a function with dynamic sizes a variant for each kind of size that wants other code.

    func.func @f(%a: memref<?x?xf16>)
becomes
    func.func @f_wide(%a: memref<?x?xf16>) attributes {mlsysc.variant = "wide", mlsysc.guard = ...}
    func.func @f(%a: memref<?x?xf16>) attributes {mlsysc.variant = "aligned"}
    func.func @f_general(%a: memref<?x?xf16>) attributes {mlsysc.variant = "general"}

The runtime takes the first whose guard holds. `wide` is for grids so large that each item had better take two
tiles, or load without a ring. `aligned` splits the sums of grids that are too small to fill the card. Later
passes assume what alignment they like in those two, and none in `general`.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import func, memref, scf

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.layout import CHUNK_BYTES
from mlsysc.dialects.schedule import record
from mlsysc.passes.analysis.accesses import memory_of, moved_by
from mlsysc.passes.analysis.alignment import GENERAL, VARIANT, tma_conditions, undecided, vector_conditions
from mlsysc.passes.analysis.expr import Expr, apply, conjunction
from mlsysc.passes.analysis.host import Host
from mlsysc.passes.analysis.im2col import as_im2col
from mlsysc.passes.analysis.operands import dots_fed_by
from mlsysc.passes.heuristic.grid_size import parts_for, refit_for, sum_to_spread, wants_counter
from mlsysc.passes.kit import (
    Op,
    V,
    after,
    before,
    clone,
    element_bytes,
    enclosing,
    erase_dead_ops,
    producer,
    register_pass,
    target_of,
    walk,
)
from mlsysc.passes.manifest import GUARD, NEEDED, to_attribute
from mlsysc.passes.tile.partial_sums import Sum
from mlsysc.passes.tile.split_k import allocate_parts, split
from mlsysc.passes.tile.widen_gathers import possible_runs
from mlsysc.passes.work.launch_control import add_counter, is_counted

_RUNS = (2, 4, 8, 16)


@register_pass("variants", after="check-tile", before="map-work")
@dataclass(frozen=True)
class Variants:
    """Fit grids to the card, and add the variants that it takes to do so for any sizes."""

    def run(self, module: ir.Module) -> None:
        for function in walk(module, func.FuncOp):
            if VARIANT in function.attributes or not walk(function, tile.GridOp, pipe.KernelOp):
                continue
            function.attributes[VARIANT] = ir.StringAttr.get("aligned")
            for grid in filter(wants_counter, walk(function, tile.GridOp)):
                record(grid, scheduler="counter")
            for grid in filter(is_counted, walk(function, tile.GridOp)):
                add_counter(grid)
            gains = _refit_or_ask(function)
            splits = _prepare_splits(function)
            host = Host(function)
            if any(undecided(host, conditions) for conditions in _possible_assumptions(host, function)):
                with after(function):
                    _add_variant(function, GENERAL)
            if gains:
                with before(function):
                    wide = _add_variant(function, "wide")
                wide.attributes[GUARD] = to_attribute(conjunction(gains.values()))
                grids = walk(wide, tile.GridOp)
                for refit in filter(None, (refit_for(grids[position]) for position in gains)):
                    refit.apply()
            for whole, parts, workspace in splits:
                split(whole, parts, workspace)
        erase_dead_ops(module)


def _add_variant(function: Op, name: str) -> Op:
    variant = clone(function, {})
    variant.attributes[VARIANT] = ir.StringAttr.get(name)
    variant.attributes["sym_name"] = ir.StringAttr.get(f"{function.name.value}_{name}")
    return variant


def _refit_or_ask(function: Op) -> dict[int, Expr]:
    """Refit the grids that are known to gain by it. For those that only may, give the conditions by position.

    One variant takes them all or none, so grids with dots do not wait for the others to gain too.
    """
    with_dots, without = dict[int, Expr](), dict[int, Expr]()
    for position, grid in enumerate(walk(function, tile.GridOp)):
        gains: Expr = 1
        while gains == 1 and (refit := refit_for(grid)) is not None:
            with before(grid):
                gains = Host(function).formula(refit.build_gain()) or 0
            if gains == 1:
                refit.apply()
            elif gains != 0:
                (with_dots if walk(grid, tile.DotOp) else without)[position] = gains
    return with_dots or without


def _prepare_splits(function: Op) -> list[tuple[Sum, V | int, list[ir.Value]]]:
    """Build the number of parts and their workspace, which all the variants must have alike."""
    splits: list[tuple[Sum, V | int, list[ir.Value]]] = []
    for whole in filter(None, map(sum_to_spread, walk(function, tile.GridOp))):
        with before(whole.grid):
            count = parts_for(whole)
            known = Host(function).formula(count)
            if known is None or known == 1:
                continue
            parts = known if isinstance(known, int) else count
            workspace = allocate_parts(whole, parts)
            for memory in [] if isinstance(known, int) else workspace:
                producer(memory).attributes[NEEDED] = to_attribute(apply("lt", 1, known))
        with after(whole.grid):
            for memory in workspace:
                memref.dealloc(memory)
        splits.append((whole, parts, workspace))
    return splits


def _possible_assumptions(host: Host, function: Op) -> Iterator[list[Expr]]:
    for access in walk(function, tile.GatherOp, tile.ScatterOp):
        yield from (conditions for _, conditions in possible_runs(host, access))
    for gather in walk(function, tile.GatherOp) if target_of(function).im2col else []:
        if (found := as_im2col(host, gather)) is not None:
            yield list(found.conditions)
    for access in walk(function, tile.LoadOp, tile.StoreOp, tile.AccumulateOp, pipe.CopyAsyncOp):
        if isinstance(moved_by(access).type, ir.ShapedType):
            memory = memory_of(access)
            is_streamed = enclosing(access, scf.ForOp) is not None
            if not isinstance(access, tile.LoadOp) or is_streamed or dots_fed_by(access.result):
                yield tma_conditions(host, access, memory, access.offsets)
            for run in _RUNS:
                if run * element_bytes(memory.type) <= CHUNK_BYTES:
                    yield vector_conditions(host, memory, access.offsets, access.bounds, run)
