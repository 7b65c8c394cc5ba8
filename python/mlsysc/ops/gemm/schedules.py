"""Describes a product to the compiler's heuristic, and keeps the schedules that its kernel can take."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mlsysc.compiler.messages import refusal
from mlsysc.compiler.source import Source
from mlsysc.dialects.schedule import Schedule
from mlsysc.dialects.target import find_target
from mlsysc.ops.gemm.forms import BLOCK, ProductForm
from mlsysc.ops.gemm.kernels import kernel_for
from mlsysc.passes.heuristic.gemm import sizes_of, times_of
from mlsysc.passes.heuristic.gemm_options import Contraction, Options
from mlsysc.passes.heuristic.gemm_traffic import Numbers, Sizes
from mlsysc.passes.heuristic.portfolio import pick, times_of_groups
from mlsysc.runtime.dtypes import DTYPES

TYPICAL_BATCH = 32
"""The number of matrices that a batched product is planned for."""


def ranked(form: ProductForm, size: int, target: str, request: str) -> list[Schedule]:
    """Schedules that agree with the request, the best first by the heuristic's model."""
    options = _options(form, size, size, target, request)
    return [options[n] for n in np.argsort(times(form, size, options, target, request), kind="stable")]


def portfolio(form: ProductForm, target: str, request: str) -> list[Schedule]:
    """Schedules of which one is nearly the best at any batch size."""

    def timed(each: Numbers) -> tuple[list[Schedule], Numbers]:
        sizes = each * (form.groups or 1)
        options = _options(form, sizes.min(), sizes.max(), target, request)
        return options, times(form, sizes, options, target, request)

    return pick(timed)


def times(form: ProductForm, size: Any, options: Sequence[Schedule], target: str, request: str) -> Numbers:
    """This needs no MLIR context, which would cost a new batch size several milliseconds."""
    asked = Schedule.parse(request)
    model = times_of_groups if form.groups else times_of
    return model(_sizes(form, size, asked), options, find_target(target), asked)


def _options(form: ProductForm, least: int, most: int, target: str, request: str) -> list[Schedule]:
    asked = Schedule.parse(request)
    # A bias or a scale costs no time that the model sees, but it takes registers.
    problem = _contraction(form, most)
    if any(name not in ("a", "b", "offsets") for name, _ in form.operands):
        problem = replace(problem, has_epilogue=True)
    sizes = (_sizes(form, size, asked) for size in (least, most))
    options = Options(problem, find_target(target), asked, *sizes).all()
    if form.has_block_scales and "tile" not in asked:
        adapted = (_with_block_scales(each, find_target(target).wgmma) for each in options)
        options = list(filter(None, adapted)) or [Schedule(tile=(64, 64, BLOCK))]
    elif "tile" not in asked:
        options = [each for each in options if _suits_scales(form, each.tile[1])]
    if form.groups or form.is_batched:  # The number of tiles is a guess, and workspace would grow with it.
        options = [each for each in options if each.split_k == 1] or options
    if form.groups or form.has_block_scales:
        # Rows of tiles may have different matrices, and a multicast ties together CTAs that scale by turns.
        options = [each | {"cluster": (1, 1)} for each in options]
    return list(dict.fromkeys(each | asked for each in options))


def _suits_scales(form: ProductForm, columns: int) -> bool:
    return form.scale_grain("b_scale")[0] != BLOCK or BLOCK % columns == 0 or columns % BLOCK == 0


def _with_block_scales(schedule: Schedule, has_wgmma: bool) -> Schedule | None:
    """A tile has one or two blocks of columns. With wgmma, two use one product's registers in turn."""
    rows, columns, _ = schedule.tile
    if rows > 3 * BLOCK // 2:
        return None
    if columns > BLOCK == rows:
        return schedule | {"tile": (rows, 2 * BLOCK, BLOCK)} if schedule.split_k == 1 and has_wgmma else None
    return None if BLOCK % columns else schedule | {"tile": (rows, columns, BLOCK)}


def _sizes(form: ProductForm, size: Any, asked: Schedule) -> Sizes:
    sizes = sizes_of(_contraction(form, size), asked)
    return replace(sizes, is_unsteady=True) if form.has_block_scales else sizes


def _contraction(form: ProductForm, size: Any) -> Contraction:
    """`size` may be an array of batch sizes."""
    m, n, k = (np.maximum(size if each is None else each, 1) for each in (form.m, form.n, form.k))
    batch = TYPICAL_BATCH if form.is_batched else 1
    if form.groups:
        batch, m = np.minimum(form.groups, m), -(-m // form.groups)
    return Contraction(
        *(batch, m, n, k, form["a"].dtype),
        products=1 + (form.get("gate") is not None),
        result_bytes=DTYPES[form.result].size,
        k_major=(not form["a"].flipped, form["b"].flipped),
        has_epilogue=bool(form.activation) or form.get("residual") is not None,
    )


def source(form: ProductForm, schedule: Schedule) -> Source:
    _, columns, depth = schedule.tile
    if form.has_block_scales and BLOCK % depth:
        raise refusal(f"with block scales, a tile's K must divide {BLOCK}, and {depth} does not")
    if not _suits_scales(form, columns):
        raise refusal(
            f"with block scales, a tile's N must divide {BLOCK} or be a multiple, and {columns} is not"
        )
    return Source.of(kernel_for(form, schedule))
