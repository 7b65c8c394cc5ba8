"""Chooses the keys of a contraction's schedule that depend on its sizes: the fastest by `gemm_model.py`."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from mlir import ir

from mlsysc.dialects.layout import BANK_ROW_BYTES
from mlsysc.dialects.target import KIB
from mlsysc.passes.analysis.mma import WGMMA_ROWS, on_tensor_cores
from mlsysc.passes.heuristic.gemm_model import Sizes, microseconds
from mlsysc.passes.kit import Schedule, Target, element_bytes, schedule_of, target_of

Tile = tuple[int, int, int]
TYPICAL_SIZE = 4096
"""What a dynamic size is taken to be, unless the key `typical` says otherwise."""
SPLITS = (1, 2, 3, 4, 6, 8, 12, 16)
LEAST_SPLIT_BYTES = 1 * KIB
"""Of K, in each part."""
MOST_WORKSPACE_BYTES = 64 * KIB * KIB
SMALL_STAGE_BYTES = 20 * KIB
"""A stage up to this size is made twice as deep, which halves the barriers."""
MOST_SUMS = {64: 16384, 128: 32768, 192: 36864, 256: 32768}
"""The accumulator elements that fit in the registers, by the rows that wgmma sees."""
_SPARE_BYTES = 2 * KIB
_FOR_FMA = [(128, 128, 8), (64, 64, 16), (32, 32, 16)]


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
    k_major: tuple[bool, bool] = (False, False)
    """Whether K is known to be the contiguous axis of each operand. Only then is any tile size as good."""


def choose_tile(op: ir.OpView, problem: Contraction) -> Schedule:
    """The keys that follow from a contraction's sizes, `tile` among them, to record on its grid."""
    return ranked_schedules(problem, target_of(op), schedule_of(op))[0]


def ranked_schedules(problem: Contraction, target: Target, request: Schedule) -> list[Schedule]:
    """The schedules that agree with the request, the fastest first. Where it names a tile, that is all."""
    if request.tile:
        return [Schedule(tile=request.tile)]
    sizes = sizes_of(problem, request)
    options = [
        Schedule(tile=tile) | extras
        for tile in _tiles(problem, sizes, target, request)
        for extras in _extras(problem, sizes, tile, target, request)
    ]
    return sorted(options, key=lambda option: microseconds(sizes, request | option, target))


def sizes_of(problem: Contraction, request: Schedule) -> Sizes:
    """The sizes to plan for."""
    typical = request.typical or (TYPICAL_SIZE,) * 3
    m, n, k = (
        usual if size is None else max(size, 1)
        for size, usual in zip((problem.m, problem.n, problem.k), typical, strict=True)
    )
    return Sizes(
        problem.batch or 1, m, n, k, element_bytes(problem.element), problem.result_bytes, problem.products
    )


def _uses_wgmma(problem: Contraction, target: Target, request: Schedule) -> bool:
    return target.wgmma and request.mma == "wgmma" and on_tensor_cores(problem.element, target, request.tf32)


def _sums_per_element(problem: Contraction, request: Schedule) -> int:
    return problem.products * (2 if str(problem.element).startswith("f8") and request.promote else 1)


def _tiles(problem: Contraction, sizes: Sizes, target: Target, request: Schedule) -> list[Tile]:
    depth = BANK_ROW_BYTES // sizes.operand_bytes
    if not on_tensor_cores(problem.element, target, request.tf32):
        return _FOR_FMA[1:] if problem.products > 1 else _FOR_FMA
    if target.tensor_columns and request.mma != "sync":
        return [(128, n, depth) for n in (256, 128, 64) if n * problem.products <= 256 or n == 64]
    if not _uses_wgmma(problem, target, request):
        depth //= 2 if target.shared_bytes < 128 * KIB else 1
        shapes = [(128, 128), (128, 64), (64, 64), (32, 64), (16, 64)]
        return [
            (m, n, depth)
            for m, n in shapes
            if m * n * _sums_per_element(problem, request) <= 128 * 128 or m == 16
        ]
    tiles, is_promoted = [], _sums_per_element(problem, request) > problem.products
    for rows, columns in _wgmma_shapes(problem, request):
        stage = (rows + columns * problem.products) * BANK_ROW_BYTES
        deeper = (
            2
            if stage <= SMALL_STAGE_BYTES
            and sizes.k > 2 * depth
            and not is_promoted
            and "stages" not in request
            else 1
        )
        if stage * request.stages <= target.shared_bytes - _SPARE_BYTES:
            tiles.append((rows, columns, depth * deeper))
    return tiles or [(WGMMA_ROWS, WGMMA_ROWS, depth)]


def _wgmma_shapes(problem: Contraction, request: Schedule) -> Iterator[tuple[int, int]]:
    """Any width in steps of 16 beside a multiple of 64 rows; or, with the operands swapped, the reverse."""
    sums = _sums_per_element(problem, request)
    free_rows, free_columns = (
        range(16, 257, 16) if is_free else range(64, 257, 64) for is_free in problem.k_major
    )
    for long in MOST_SUMS:
        if long // WGMMA_ROWS % (1 if request.get("ping_pong") else request.consumers):
            continue
        most = min(MOST_SUMS[long] * (3 if sums > 1 and long == 128 else 2) // 2 // long // sums, 256)
        if request.get("ping_pong") or request.get("consumers") == 1:
            most = min(most, 128 * 192 // long // sums) if long <= 128 else 0
        elif sums > 1 and long == 128 and problem.products > 1:
            most = MOST_SUMS[long] // long // sums
        yield from ((long, columns) for columns in free_columns if 32 <= columns <= most)
        if request.swap and not request.get("ping_pong"):
            few = [
                rows
                for rows in (16, 32, *free_rows)
                if rows % WGMMA_ROWS and rows <= most and problem.k_major[0]
            ]
            yield from ((rows, long) for rows in dict.fromkeys(few))


def _extras(
    problem: Contraction, sizes: Sizes, tile: Tile, target: Target, request: Schedule
) -> Iterator[Schedule]:
    """The ways to split and to share that are open for a tile."""
    rows, columns, _ = tile
    tiles = sizes.batch * math.ceil(sizes.m / rows) * math.ceil(sizes.n / columns)
    # Workspace grows with the result, so a split is chosen only where the result's size is known or promised.
    is_bounded = request.typical is not None or None not in (problem.batch, problem.m, problem.n)
    splits = [
        parts
        for parts in SPLITS
        if parts == 1
        or (
            is_bounded
            and tiles * parts <= 2 * target.sms
            and sizes.k * sizes.operand_bytes >= parts * LEAST_SPLIT_BYTES
            and tiles * parts * rows * columns * problem.products * 4 <= MOST_WORKSPACE_BYTES
        )
    ]
    by_tma = (
        _uses_wgmma(problem, target, request)
        and request.get("copy", "tma") == "tma"
        and "ctas" not in request
    )
    clusters = [(1, 1), *([(2, 1)] * (sizes.m > rows) + [(1, 2)] * (sizes.n > columns) if by_tma else [])]
    if request.stream_k:
        splits, clusters = [1], [(1, 1)]
    for parts, cluster in itertools.product(
        [request.split_k] if "split_k" in request else splits,
        [request.cluster] if "cluster" in request else clusters,
    ):
        # A cluster needs neighbouring SMs to be free, which the kernel that adds the parts delays.
        if parts > 1 and cluster != (1, 1) and "cluster" not in request:
            continue
        yield Schedule(
            split_k=parts if parts > 1 else None,
            cluster=cluster if by_tma else None,
            consumers=2 if request.get("ping_pong") else None,
        )
