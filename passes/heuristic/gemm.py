"""Chooses the tile of a contraction."""

from dataclasses import dataclass

from mlir import ir

from mlsysc.passes.kit import Schedule, schedule_of


@dataclass(frozen=True)
class Contraction:
    """`batch` products of M x K by K x N. A size is None where it is dynamic."""

    batch: int | None
    m: int | None
    n: int | None
    k: int | None
    element: ir.Type
    """The operands' element type."""
    products: int = 1
    """How many accumulators one work item keeps, as in a gated MLP."""
    result_bytes: int = 2


def choose_tile(op: ir.OpView, problem: Contraction) -> Schedule:
    """The keys that follow from a contraction's sizes, `tile` among them, to record on its grid."""
    return Schedule(tile=schedule_of(op).tile or (128, 256 // problem.products, 64))
