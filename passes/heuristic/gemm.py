"""Chooses the keys of a contraction's schedule that depend on its sizes: the fastest by `gemm_model.py`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from mlir import ir

from mlsysc.dialects.target import DEFAULT_TARGET, TARGETS
from mlsysc.passes.analysis.mma import on_tensor_cores
from mlsysc.passes.heuristic.gemm_model import time_of
from mlsysc.passes.heuristic.gemm_options import Contraction, Options, may_split
from mlsysc.passes.heuristic.gemm_traffic import Numbers, Sizes, Tiling
from mlsysc.passes.kit import Schedule, Target, schedule_of, target_of

TYPICAL_SIZE = 4096
"""What a dynamic size is taken to be, unless the key `typical` says otherwise."""
UNKNOWN_STRADDLING = 0.5
"""For rows of a dynamic length. To plan for aligned rows in vain costs more than the reverse."""


def choose_tile(op: ir.OpView, problem: Contraction) -> Schedule:
    """The keys that follow from a contraction's sizes, `tile` among them, to record on its grid."""
    return ranked_schedules(problem, target_of(op), schedule_of(op))[0]


def ranked_schedules(problem: Contraction, target: Target, request: Schedule) -> list[Schedule]:
    """The schedules that agree with the request, the fastest first. Where it names a tile, that is all."""
    sizes = sizes_of(problem, request)
    options = Options(problem, target, request, sizes, sizes).all()
    return [options[n] for n in np.argsort(times_of(sizes, options, target, request), kind="stable")]


def times_of(sizes: Sizes, options: Sequence[Schedule], target: Target, request: Schedule) -> Numbers:
    """Microseconds by the model; infinity for an unrequested split that is too large at these sizes."""
    tiling = Tiling.of(sizes, [request | each for each in options] if request else options, target)
    too_large = (tiling.parts > 1) & ~may_split(
        tiling.items, tiling.rows * tiling.width, target, sizes.by_fma
    )
    return np.where(too_large & ("split_k" not in request), np.inf, time_of(tiling))


def sizes_of(problem: Contraction, request: Schedule) -> Sizes:
    """The sizes to plan for. Those of the problem may be arrays, to plan for many at once."""
    typical = request.typical or (TYPICAL_SIZE,) * 3
    m, n, k = (
        usual if size is None else size + (size == 0)
        for size, usual in zip((problem.m, problem.n, problem.k), typical, strict=True)
    )
    sizes = Sizes(
        1 if problem.batch is None else problem.batch + (problem.batch == 0),
        m,
        n,
        k,
        problem.operand_bytes,
        problem.result_bytes,
        products=problem.products,
        has_epilogue=bool(problem.finishes_slowly),
        by_fma=not on_tensor_cores(problem.element, TARGETS[DEFAULT_TARGET], request.tf32),
        is_unsteady=problem.is_promoted(request),
    )
    left, right = problem.k_major
    rows = problem.k if left else problem.m, problem.k if right else problem.n
    if any(length is None for length in rows) and not request.typical:
        return replace(sizes, straddling=UNKNOWN_STRADDLING)
    return sizes.with_rows_along(problem.k_major)
