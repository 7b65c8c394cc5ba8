"""Chooses the grid and the tiles of a kernel with dots."""

import math
from collections.abc import Sequence

from mlsysc.passes.heuristic.gemm import ranked_schedules, sizes_of, times_of
from mlsysc.passes.heuristic.gemm_options import Contraction
from mlsysc.passes.kit import Schedule, Target, element_bytes
from mlsysc.passes.linalg.convolutions import FULL_DEPTH
from mlsysc.passes.linalg.expressions import Expr, find, postorder, product
from mlsysc.passes.linalg.indices import contiguous_axes
from mlsysc.passes.linalg.kernels import Kernel
from mlsysc.passes.linalg.online_softmax import MAX_WIDTH
from mlsysc.passes.linalg.tiling import GridPlan, covering, is_whole

SOFTMAX_ROWS = 128
SOFTMAX_STEP_BYTES = 32768
"""A step through a softmax covers at most 128 positions, and this many bytes of either operand."""
MAX_JOINED_PRODUCTS = 3
JOINED_SHARE = 0.8
"""Joined products must be this much faster in the model, which does not count what narrow MMAs lose."""
LONG_EPILOGUE = 64
"""In ops on whole tiles. An activation has about 20."""
CROWDED_EDGE = 128
"""Without ping-pong, a tile of at most this many rows and columns has at most 64 sums in each thread."""


def tile_products(kernel: Kernel, target: Target, request: Schedule) -> GridPlan:
    """How to tile a kernel that has dots."""
    folds = kernel.folds
    batch, row, column = _axes(kernel)
    if folds[-1].op == "softmax_dot":
        return _softmax(folds, batch, row, column, request)
    problem, depth = contraction_of(kernel), folds[0].bound[-1]
    if _gathers(kernel):  # Only ranks the tiles without what needs TMA: the engine is still chosen later.
        request = Schedule(copy="async", swap=False) | request
    if "tile" not in request and _has_long_epilogue(kernel, row, column):
        request = Schedule(ping_pong=False) | request
        ranked = ranked_schedules(problem, target, request)
        schedule = min(ranked, key=lambda each: max(each.tile[:2]) * len(folds) > CROWDED_EDGE)
    else:
        schedule = ranked_schedules(problem, target, request)[0]
    m, n, k = schedule.tile
    # A tile that ends where the channels of a pixel do gathers contiguous rows.
    runs = [run.operands[1].number for run in kernel.find("arith.remui") if run.operands[0] is depth]
    even = math.gcd(k, *filter(None, runs))
    if "tile" not in request and FULL_DEPTH <= even < k and even * element_bytes(problem.element) >= 32:
        schedule = ranked_schedules(problem, target, request | {"tile": (m, n, even)})[0]
    m, n, k = schedule.tile
    return GridPlan([*batch, row, column], {row: m, depth: k, column: n}, schedule=schedule)


def _has_long_epilogue(kernel: Kernel, row: Expr, column: Expr) -> bool:
    """Such a one spills thousands of bytes beside 128 sums in each thread."""
    epilogue = postorder(kernel.roots, lambda expr: () if expr.bound else expr.operands)
    return sum({row, column} <= expr.axes for expr in epilogue) > LONG_EPILOGUE


def _gathers(kernel: Kernel) -> bool:
    factors = [factor for fold in kernel.folds for factor in fold.operands[:2]]
    return any(
        part.axes & set(kernel.axes[-2:])
        for factor in factors
        for part in find(factor, "arith.remui", "arith.divui")
    )


def is_faster_joined(joined: Kernel, parts: Sequence[Kernel], target: Target, request: Schedule) -> bool:
    """Whether one kernel for products that share an operand beats one for each, by the heuristic's model."""

    def time(kernel: Kernel) -> float:
        problem = contraction_of(kernel)
        best = ranked_schedules(problem, target, request)[:1]
        return float(times_of(sizes_of(problem, request), best, target, request)[0])

    is_open = "tile" not in request and len(joined.folds) <= MAX_JOINED_PRODUCTS
    return is_open and time(joined) < JOINED_SHARE * sum(map(time, parts))


def _axes(kernel: Kernel) -> tuple[list[Expr], Expr, Expr]:
    """The batch, the rows and the columns. Fusion leaves every product with some rows and some columns."""
    folds, outputs = kernel.folds, kernel.axes
    a, b = folds[-1].operands[:2]
    own = frozenset.intersection(*(fold.operands[0].axes ^ fold.operands[1].axes for fold in folds))
    if folds[-1].op == "softmax_dot":
        keys = next(factor for factor in folds[0].operands[:2] if folds[-1].bound[0] in factor.axes)
        own = (own - keys.axes) | (b.axes - a.axes)
    row, column = (
        [axis for axis in outputs if axis in own & (factor.axes - other.axes)][-1]
        for factor, other in ((a, b), (b, a))
    )
    if folds[-1].op == "dot":
        row, column = sorted((row, column), key=outputs.index)
    return [axis for axis in outputs if axis not in (row, column)], row, column


def contraction_of(kernel: Kernel) -> Contraction:
    """The sizes of a kernel's dots, for the heuristic."""
    folds, (batch, row, column) = kernel.folds, _axes(kernel)
    depth, factors = folds[0].bound[-1], [factor for fold in folds for factor in fold.operands[:2]]

    def is_k_major(side: Expr) -> bool:
        return all(contiguous_axes(factor) == [depth] for factor in factors if side in factor.axes)

    return Contraction(
        product(axis.extent for axis in batch).number,
        row.extent.number,
        column.extent.number,
        product(axis.extent for axis in folds[0].bound).number,
        factors[0].type,
        products=len(folds),
        result_bytes=sum(element_bytes(store.value.type) for store in kernel.stores),
        k_major=(is_k_major(row), is_k_major(column)),
        has_epilogue=any(_unconverted(store.value) not in folds for store in kernel.stores),
    )


def _unconverted(value: Expr) -> Expr:
    return _unconverted(value.operands[0]) if value.op in ("arith.truncf", "arith.trunci") else value


def _softmax(folds: list[Expr], batch: list[Expr], row: Expr, column: Expr, request: Schedule) -> GridPlan:
    """The scores' dot and the values' width each take one tile, so that no score is computed twice."""
    inner, along = folds[0].bound[-1], folds[-1].bound[-1]
    depth, width = (covering(axis, MAX_WIDTH, 2 * FULL_DEPTH) for axis in (inner, column))
    size = max(element_bytes(factor.type) for factor in (folds[0].operands[0], folds[-1].operands[1]))
    step = covering(along, min(SOFTMAX_ROWS, SOFTMAX_STEP_BYTES // (size * max(depth, width))), 32)
    height = covering(row, SOFTMAX_ROWS if size <= 2 else SOFTMAX_ROWS // 2, SOFTMAX_ROWS // 2)
    height, step, _ = request.tile or (height, step, None)
    tiles = {row: height, inner: depth, along: step, column: width}
    return GridPlan(
        [*batch, row], tiles, [column], [axis for axis in (inner, column) if is_whole(axis, tiles[axis])]
    )
