"""Turns a form and a batch size into a schedule, and a schedule into something to compile."""

from mlir import ir

from mlsysc.compiler.messages import refusal
from mlsysc.compiler.source import Source
from mlsysc.dialects import context
from mlsysc.dialects.schedule import Schedule
from mlsysc.dialects.target import find_target
from mlsysc.ops.gemm_forms import BLOCK, Form
from mlsysc.ops.gemm_kernels import kernel_for
from mlsysc.passes.heuristic.gemm import Contraction, ranked_schedules
from mlsysc.runtime.dtypes import DTYPES


def schedules(form: Form, size: int, target: str, request: str) -> list[Schedule]:
    """Schedules that agree with the request, the best first by the heuristic's model."""
    asked = Schedule.parse(request)
    with context(), ir.Location.unknown():
        ranked = ranked_schedules(_contraction(form, size), find_target(target), asked)
    if form.has_block_scales and "tile" not in asked:
        fitting = [each for each in ranked if each.tile[2] == BLOCK and BLOCK % each.tile[1] == 0]
        ranked = fitting or [Schedule(tile=(128, 128, BLOCK))]
    return [each | asked for each in ranked]


def _contraction(form: Form, size: int) -> Contraction:
    batch, m = None if form.is_batched else 1, size if form.m is None else form.m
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
