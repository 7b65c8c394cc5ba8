"""Turns a form and a batch size into a schedule, and a schedule into something to compile."""

from collections.abc import Sequence

from mlir import ir

from mlsysc.compiler.messages import refusal
from mlsysc.compiler.source import Source
from mlsysc.dialects import context
from mlsysc.dialects.schedule import Schedule
from mlsysc.dialects.target import find_target
from mlsysc.ops.gemm_forms import BLOCK, Form
from mlsysc.ops.gemm_kernels import kernel_for
from mlsysc.passes.heuristic.gemm import Contraction, ranked_schedules, sizes_of
from mlsysc.passes.heuristic.gemm_model import microseconds
from mlsysc.runtime.dtypes import DTYPES

TYPICAL_BATCH = 32
"""The number of matrices that a batched product is planned for."""


def schedules(form: Form, size: int, target: str, request: str) -> list[Schedule]:
    """Schedules that agree with the request, the best first by the heuristic's model."""
    asked = Schedule.parse(request)
    with context(), ir.Location.unknown():
        ranked = ranked_schedules(_contraction(form, size), find_target(target), asked)
    if form.has_block_scales and "tile" not in asked:
        fitting = [each | {"tile": (*each.tile[:2], BLOCK)} for each in ranked if BLOCK % each.tile[1] == 0]
        ranked = list(dict.fromkeys(fitting)) or [Schedule(tile=(64, 64, BLOCK))]
    if (
        form.groups or form.is_batched
    ):  # The number of tiles is a guess, and a split would let workspace grow.
        ranked = [each for each in ranked if each.split_k == 1] or ranked
    if form.groups:  # Rows of tiles that are neighbours may be in different groups, and share nothing.
        ranked = [each for each in ranked if each.cluster[0] == 1] or ranked
    return [each | asked for each in ranked]


def fastest(form: Form, size: int, target: str, choices: Sequence[Schedule]) -> Schedule:
    """The one that the model likes best at this very size. Of equal ones, the first."""
    with context(), ir.Location.unknown():
        sizes, found = sizes_of(_contraction(form, max(size, 1)), Schedule()), find_target(target)
    return min(choices, key=lambda schedule: microseconds(sizes, schedule, found))


def _contraction(form: Form, size: int) -> Contraction:
    batch, m = TYPICAL_BATCH if form.is_batched else 1, size if form.m is None else form.m
    if form.groups:
        batch, m = min(form.groups, m), -(-m // form.groups)
    return Contraction(
        batch,
        m,
        form.n,
        size if form.k is None else form.k,
        ir.Type.parse(form["a"].dtype),
        products=1 + (form.get("gate") is not None),
        result_bytes=DTYPES[form.result].size,
        k_major=(not form["a"].flipped, form["b"].flipped),
    )


def source(form: Form, schedule: Schedule) -> Source:
    _, columns, depth = schedule.tile
    if form.has_block_scales and BLOCK % depth:
        raise refusal(f"with block scales, a tile's K must divide {BLOCK}, and {depth} does not")
    if form.scale_grain("b_scale")[0] == BLOCK and BLOCK % columns and columns % BLOCK:
        raise refusal(
            f"with block scales, a tile's N must divide {BLOCK} or be a multiple, and {columns} is not"
        )
    return Source.of(kernel_for(form, schedule))
