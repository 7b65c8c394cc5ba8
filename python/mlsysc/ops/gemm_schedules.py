"""Turns a form and a batch size into a schedule, and a schedule into something to compile."""

from mlir import ir

from mlsysc.compiler.messages import refusal
from mlsysc.compiler.options import Options
from mlsysc.compiler.source import Source
from mlsysc.dialects import context
from mlsysc.dialects import target as targets
from mlsysc.dialects.schedule import Schedule
from mlsysc.ops.gemm_forms import BLOCK, Form
from mlsysc.ops.gemm_kernels import kernel_for
from mlsysc.passes.heuristic.gemm import Contraction, choose_tile
from mlsysc.runtime.dtypes import DTYPES


def schedules(form: Form, size: int, target: str, request: str) -> list[Schedule]:
    """Schedules that agree with the request, the best first by the heuristic's model."""
    asked = Schedule.parse(request)
    with context(), ir.Location.unknown():
        module = ir.Module.create()
        module.operation.attributes[targets.ATTRIBUTE] = ir.StringAttr.get(target)
        asked.attach(module.operation)
        chosen = choose_tile(module.operation, _contraction(form, size))
    if form.has_block_scales and "tile" not in asked:
        chosen |= {"tile": (128, 128, BLOCK)}
    return [chosen | asked]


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
    )


def job(form: Form, target: str, request: str, schedule: Schedule) -> tuple[Source, Options]:
    _, columns, depth = schedule.tile
    if form.has_block_scales and BLOCK % depth:
        raise refusal(f"with block scales, a tile's K must divide {BLOCK}, and {depth} does not")
    if form.scale_grain("b_scale")[0] == BLOCK and BLOCK % columns and columns % BLOCK:
        raise refusal(
            f"with block scales, a tile's N must divide {BLOCK} or be a multiple, and {columns} is not"
        )
    return Source.of(kernel_for(form, schedule)), Options(target, request)
