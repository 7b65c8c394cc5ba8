"""Splits a loop's iterations into those where a mask hides something and those where it cannot.

    %s = arith.select (%row + iota >= %k + iota), %x, %hidden
becomes
    %s = scf.if (%row >= %k + 127) { %x } else { arith.select ... }

The test is on scalars, from the range of the mask's indices. The loop stays one loop, so its pipeline
does not drain between the two kinds of iteration, and they may come in any order.
"""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, scf

from mlsysc.dialects import tile
from mlsysc.passes.analysis.ranges import Ranges
from mlsysc.passes.kit import (
    Op,
    ValueMap,
    before,
    clone,
    closure,
    constant_value,
    erase_dead_ops,
    if_else,
    is_pure,
    parent,
    producer,
    register_pass,
    replace,
    schedule_of,
    users,
    walk,
)


@register_pass("split-masks", after="check-tile", before="map-work")
@dataclass(frozen=True)
class SplitMasks:
    """Skip a masking select in the iterations where its mask is known to be all true."""

    def run(self, module: ir.Module) -> None:
        for grid in walk(module, tile.GridOp):
            for op in walk(grid, arith.SelectOp) if schedule_of(grid).split_masks else []:
                mask = op.condition.type
                if (
                    isinstance(parent(op), scf.ForOp)
                    and isinstance(mask, ir.RankedTensorType)
                    and mask.rank > 1
                    and not _is_an_index(op.result)
                ):
                    _guard(op)
            erase_dead_ops(grid)


def _is_an_index(value: ir.Value) -> bool:
    """A branch would hide the runs of a gather or a scatter, which would then move single elements."""
    return any(isinstance(op, tile.GatherOp | tile.ScatterOp) and value in op.indices for op in users(value))


def _guard(select: Op) -> None:
    with before(select):
        found = Ranges().of(select.condition)
        assert found is not None  # A mask always has a range.
        all_true = found[0]
        if constant_value(all_true) == 0:
            return

        def masked() -> list[ir.Value]:
            """With its own copy of the mask, so that the other iterations do not compute it."""
            mapping: ValueMap = {}
            makers = set(closure([select], lambda op: _tile_makers(op, select)))
            for op in [op for op in select.operation.block.operations if op in makers]:
                clone(op, mapping)
            return [mapping[select.result]]

        results = if_else(all_true, [select.result.type], lambda: [select.true_value], masked)
    replace(select, results)


def _tile_makers(op: Op, select: Op) -> list[Op]:
    """The ops beside `select` that make the tiles of integers which `op` uses."""
    tiles = (
        [select.condition]
        if op == select
        else [v for v in op.operands if isinstance(v.type, ir.RankedTensorType)]
    )
    makers = [producer(value) for value in tiles if not isinstance(value.type.element_type, ir.FloatType)]
    return [
        m for m in makers if m is not None and parent(m) == parent(select) and is_pure(m) and not m.regions
    ]
