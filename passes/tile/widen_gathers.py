"""Finds the gathers and scatters whose rows are contiguous, so that they move vectors and not elements.

    %x = tile.gather %table[broadcast(%rows), broadcast(%k + iota)]
becomes
    %x = tile.gather %table[broadcast(%rows), broadcast(%k + iota)] {pipe.run = 8}

What that takes of the host's sizes is kept beside it, and becomes part of the variant's guard.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import func

from mlsysc.dialects import tile
from mlsysc.dialects.layout import CHUNK_BYTES
from mlsysc.dialects.pipe.attributes import ASSUMES, RUN
from mlsysc.passes.analysis.accesses import memory_of
from mlsysc.passes.analysis.alignment import may_assume, undecided, vector_conditions
from mlsysc.passes.analysis.expr import Expr, conjunction
from mlsysc.passes.analysis.host import Host
from mlsysc.passes.analysis.runs import Runs
from mlsysc.passes.kit import Op, element_bytes, int_type, register_pass, shape_of, walk
from mlsysc.passes.manifest import formula_in, to_attribute

SMALL_BYTES = 2048
"""Up to this, a load is worth neither an assumption about its alignment nor a ring of its own."""


@register_pass("widen-gathers", after="check-tile", before="map-work")
@dataclass(frozen=True)
class WidenGathers:
    """Mark each gather and scatter with the number of neighbouring elements that it can move at once."""

    def run(self, module: ir.Module) -> None:
        for function in walk(module, func.FuncOp):
            host = Host(function)
            for access in [
                op for grid in walk(function, tile.GridOp) for op in walk(grid, tile.GatherOp, tile.ScatterOp)
            ]:
                for length, conditions in possible_runs(host, access):
                    if may_assume(host, conditions):
                        mark_run(access, length, conditions)
                        break


def possible_runs(host: Host, access: Op) -> Iterator[tuple[int, list[Expr]]]:
    """The lengths of run that the indices allow, the longest first, each with what it would assume."""
    memory = memory_of(access)
    length = CHUNK_BYTES // element_bytes(memory.type)
    while length > 1:
        if (conditions := Runs(host, length).are_named_by(list(access.indices))) is not None:
            conditions += vector_conditions(host, memory, [], [], length)
            is_small = math.prod(shape_of(access.indices[-1])) * element_bytes(memory.type) <= SMALL_BYTES
            if not (is_small and undecided(host, conditions)):
                yield length, conditions
        length //= 2


def mark_run(access: Op, length: int, conditions: list[Expr]) -> None:
    """Note that so many neighbours can move at once, if the conditions hold."""
    access.attributes[RUN] = ir.IntegerAttr.get(int_type(64), length)
    if assumed := [condition for condition in conditions if condition != 1]:
        access.attributes[ASSUMES] = to_attribute(conjunction(assumed))


def run_of(access: Op) -> int:
    """How many neighbours the indices of a gather, a scatter or a copy let it move at once."""
    return int(access.attributes[RUN].value) if RUN in access.attributes else 1


def assumed_by(access: Op) -> list[Expr]:
    """What moving them at once takes."""
    return [formula_in(access, ASSUMES)]
