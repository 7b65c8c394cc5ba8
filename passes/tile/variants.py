"""Gives a function with dynamic sizes a second variant, for the sizes that TMA and vectors cannot take.

    func.func @f(%a: memref<?x?xf16>)
becomes
    func.func @f(%a: memref<?x?xf16>) attributes {mlsysc.variant = "aligned"}
    func.func @f_general(%a: memref<?x?xf16>) attributes {mlsysc.variant = "general"}

Later passes assume what they like in the first, and nothing in the second. The runtime picks by a guard.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import func

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.layout import CHUNK_BYTES
from mlsysc.passes.analysis.accesses import memory_of
from mlsysc.passes.analysis.alignment import GENERAL, VARIANT, tma_conditions, undecided, vector_conditions
from mlsysc.passes.analysis.expr import Expr
from mlsysc.passes.analysis.host import Host
from mlsysc.passes.analysis.operands import dots_fed_by
from mlsysc.passes.kit import Op, after, clone, element_bytes, register_pass, walk
from mlsysc.passes.tile.widen_gathers import possible_runs

_RUNS = (2, 4, 8, 16)


@register_pass("variants")
@dataclass(frozen=True)
class Variants:
    """Add a variant for any sizes, where sizes decide whether accesses are aligned."""

    def run(self, module: ir.Module) -> None:
        for function in walk(module, func.FuncOp):
            if VARIANT in function.attributes or not walk(function, tile.GridOp, pipe.KernelOp):
                continue
            host = Host(function)
            function.attributes[VARIANT] = ir.StringAttr.get("aligned")
            if any(undecided(host, conditions) for conditions in _possible_assumptions(host, function)):
                with after(function):
                    general = clone(function, {})
                general.attributes[VARIANT] = ir.StringAttr.get(GENERAL)
                general.attributes["sym_name"] = ir.StringAttr.get(f"{function.name.value}_{GENERAL}")


def _possible_assumptions(host: Host, function: Op) -> Iterator[list[Expr]]:
    for access in walk(function, tile.GatherOp, tile.ScatterOp):
        yield from (conditions for _, conditions in possible_runs(host, access))
    for access in walk(function, tile.LoadOp, tile.StoreOp, tile.AccumulateOp, pipe.CopyAsyncOp):
        moved = (
            access.buffer if isinstance(access, pipe.CopyAsyncOp) else (*access.results, *access.operands)[0]
        )
        if isinstance(moved.type, ir.ShapedType):
            memory = memory_of(access)
            if not isinstance(access, tile.LoadOp) or dots_fed_by(access.result):
                yield tma_conditions(host, access, memory, access.offsets)
            for run in _RUNS:
                if run * element_bytes(memory.type) <= CHUNK_BYTES:
                    yield vector_conditions(host, memory, access.offsets, access.bounds, run)
