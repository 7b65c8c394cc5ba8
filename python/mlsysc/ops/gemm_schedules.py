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
from mlsysc.passes.heuristic.gemm import Contraction, ranked_schedules
from mlsysc.passes.heuristic.gemm_model import Sizes, microseconds
from mlsysc.runtime.dtypes import DTYPES

TYPICAL_BATCH = 32
"""The number of matrices that a batched product is planned for."""
_FOR_GROUPS = Schedule(cluster=(1, 1), raster=8)


def schedules(form: Form, size: int, target: str, request: str) -> list[Schedule]:
    """Schedules that agree with the request, the best first by the heuristic's model."""
    asked = Schedule.parse(request)
    with context(), ir.Location.unknown():
        ranked = ranked_schedules(_contraction(form, size), find_target(target), asked)
    if form.has_block_scales and "tile" not in asked:
        can_pair = not form.groups and any(each.cluster == (2, 1) for each in ranked if each.tile[0] == BLOCK)
        ranked = list(dict.fromkeys(filter(None, (_with_block_scales(each, can_pair) for each in ranked))))
        ranked = ranked or [Schedule(tile=(64, 64, BLOCK))]
    if form.groups or form.is_batched:  # The number of tiles is a guess, and workspace would grow with it.
        ranked = [each for each in ranked if each.split_k == 1] or ranked
    if form.groups:
        # Neighbouring rows of tiles mostly share a matrix, which is enough for L2 but not for a multicast.
        ranked = list(dict.fromkeys(each | _FOR_GROUPS for each in ranked))
    return [each | asked for each in ranked]


def _with_block_scales(schedule: Schedule, can_pair: bool) -> Schedule | None:
    """A tile has one or two blocks of columns. Two use one product's registers in turn."""
    rows, columns, _ = schedule.tile
    if rows > 3 * BLOCK // 2:
        return None
    if columns > BLOCK == rows:
        # A stage is held through both products, so it pays to halve the copies of the larger operand.
        wide = {"tile": (rows, 2 * BLOCK, BLOCK)}
        return (
            schedule | wide
            if schedule.split_k == 1 and (schedule.cluster == (2, 1) or not can_pair)
            else None
        )
    return None if BLOCK % columns else schedule | {"tile": (rows, columns, BLOCK)}


def fastest(form: Form, size: int, target: str, choices: Sequence[Schedule]) -> Schedule:
    """The one that the model likes best at this very size. Of equal ones, the first."""
    sizes, found = _sizes(form, size), find_target(target)
    return min(choices, key=lambda schedule: microseconds(sizes, schedule, found))


def _sizes(form: Form, size: int) -> Sizes:
    """This needs no MLIR context, which would cost a new batch size several milliseconds."""
    m, n, k = (max(size if each is None else each, 1) for each in (form.m, form.n, form.k))
    batch = TYPICAL_BATCH if form.is_batched else 1
    if form.groups:
        batch, m = min(form.groups, m), -(-m // form.groups)
    products = 1 + (form.get("gate") is not None)
    return Sizes(batch, m, n, k, DTYPES[form["a"].dtype].size, DTYPES[form.result].size, products)


def _contraction(form: Form, size: int) -> Contraction:
    sizes, element = _sizes(form, size), ir.Type.parse(form["a"].dtype)
    k_major = not form["a"].flipped, form["b"].flipped
    return Contraction(
        sizes.batch, sizes.m, sizes.n, sizes.k, element, sizes.products, sizes.result_bytes, k_major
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
