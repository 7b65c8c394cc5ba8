"""Turns a form and batch sizes into schedules, and a schedule into something to compile."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from mlir import ir

from mlsysc.compiler.messages import refusal
from mlsysc.compiler.source import Source
from mlsysc.dialects import context
from mlsysc.dialects.schedule import Schedule
from mlsysc.dialects.target import find_target
from mlsysc.ops.checks import FP8
from mlsysc.ops.gemm.forms import BLOCK, ProductForm
from mlsysc.ops.gemm.kernels import kernel_for
from mlsysc.passes.heuristic.gemm import times_of
from mlsysc.passes.heuristic.gemm_options import Contraction, Options
from mlsysc.passes.heuristic.gemm_traffic import Numbers, Sizes
from mlsysc.runtime.dtypes import DTYPES

TYPICAL_BATCH = 32
"""The number of matrices that a batched product is planned for."""
SIZES: tuple[int, ...] = (1, 2, 4, *range(8, 512, 8), *range(512, 2048, 32), *range(2048, 8192, 128))
SIZES += (*range(8192, 16385, 1024), 2**20)
"""The batch sizes that a portfolio must serve. The last is too large for any split."""
TOLERANCE = 1.03
"""How much slower than the best schedule, by the model, a portfolio may be at one of those."""
DECODING_SIZE, DECODING_TOLERANCE = 128, 1.005
"""Small batches wait for DRAM under any schedule, so the model sees only small differences there."""
MOST_PROGRAMS = 32
DEVIATIONS = (-2, -1, 0, 1, 2)
"""The sizes of groups that are planned for, in standard deviations of tokens that choose at random."""


def ranked(form: ProductForm, size: int, target: str, request: str) -> list[Schedule]:
    """Schedules that agree with the request, the best first by the heuristic's model."""
    options = _options(form, size, size, target, request)
    return [options[n] for n in np.argsort(times(form, size, options, target, request), kind="stable")]


def portfolio(form: ProductForm, target: str, request: str) -> list[Schedule]:
    """Schedules of which one is nearly the best at any batch size, picked greedily by the loss they save."""
    sizes = np.array(SIZES)[:, None] * (form.groups or 1)
    options = _options(form, sizes.min(), sizes.max(), target, request)
    slowness = times(form, sizes, options, target, request)
    tolerance = np.where(np.array(SIZES)[:, None] <= DECODING_SIZE, DECODING_TOLERANCE, TOLERANCE)
    loss = np.maximum(slowness / slowness.min(1, keepdims=True) - tolerance, 0) ** 2 / (tolerance - 1)
    chosen = [int(loss.sum(0).argmin())]
    while (left := loss[:, chosen].min(1, keepdims=True)).any() and len(chosen) < MOST_PROGRAMS:
        chosen.append(int(np.minimum(loss, left).sum(0).argmin()))
    return [options[n] for n in chosen]


def times(form: ProductForm, size: Any, options: Sequence[Schedule], target: str, request: str) -> Numbers:
    """This needs no MLIR context, which would cost a new batch size several milliseconds."""
    sizes, found, asked = _sizes(form, size), find_target(target), Schedule.parse(request)
    if not form.groups:
        return times_of(sizes, options, found, asked)
    rows = (np.maximum(sizes.m + deviation * np.sqrt(sizes.m), 1).astype(int) for deviation in DEVIATIONS)
    return np.asarray(np.mean([times_of(replace(sizes, m=m), options, found, asked) for m in rows], 0))


def _options(form: ProductForm, least: int, most: int, target: str, request: str) -> list[Schedule]:
    asked, first, last = Schedule.parse(request), _sizes(form, least), _sizes(form, most)
    with context(), ir.Location.unknown():
        options = Options(_contraction(form, last), find_target(target), asked, first, last).all()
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


def _sizes(form: ProductForm, size: Any) -> Sizes:
    m, n, k = (np.maximum(size if each is None else each, 1) for each in (form.m, form.n, form.k))
    batch = TYPICAL_BATCH if form.is_batched else 1
    if form.groups:
        batch, m = np.minimum(form.groups, m), -(-m // form.groups)
    sizes = Sizes(
        *(batch, m, n, k, DTYPES[form["a"].dtype].size, DTYPES[form.result].size),
        products=1 + (form.get("gate") is not None),
        has_epilogue=bool(form.activation) or form.get("residual") is not None,
        is_unsteady=form.has_block_scales or form["a"].dtype in FP8,
    )
    return sizes.with_rows_along(_k_major(form))


def _k_major(form: ProductForm) -> tuple[bool, bool]:
    return not form["a"].flipped, form["b"].flipped


def _contraction(form: ProductForm, sizes: Sizes) -> Contraction:
    element, k_major = ir.Type.parse(form["a"].dtype), _k_major(form)
    has_epilogue = sizes.has_epilogue or any(name not in ("a", "b", "offsets") for name, _ in form.operands)
    extents = sizes.batch, sizes.m, sizes.n, sizes.k
    return Contraction(*extents, element, sizes.products, sizes.result_bytes, k_major, has_epilogue)


def source(form: ProductForm, schedule: Schedule) -> Source:
    _, columns, depth = schedule.tile
    if form.has_block_scales and BLOCK % depth:
        raise refusal(f"with block scales, a tile's K must divide {BLOCK}, and {depth} does not")
    if not _suits_scales(form, columns):
        raise refusal(
            f"with block scales, a tile's N must divide {BLOCK} or be a multiple, and {columns} is not"
        )
    return Source.of(kernel_for(form, schedule))
