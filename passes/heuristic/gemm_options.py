"""The schedules that are open to a contraction: tiles that fit, and ways to split, share and take turns."""

import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from mlsysc.dialects.layout import ATOM_ROWS, BANK_ROW_BYTES, CHUNK_BYTES
from mlsysc.dialects.target import KIB, MAX_CLUSTER_SIZE
from mlsysc.passes.analysis.mma import COLUMN_STEP, MAX_WGMMA_COLUMNS, WGMMA_ROWS, on_tensor_cores
from mlsysc.passes.heuristic.choose_schedule import RESERVED_BYTES
from mlsysc.passes.heuristic.gemm_traffic import GPCS, Sizes
from mlsysc.passes.kit import Schedule, Target, element_bytes
from mlsysc.passes.tile.partial_sums import SUM_BYTES

Tile = tuple[int, int, int]
SPLITS = (2, 3, 4, 5, 6, 8, 12, 16)
LEAST_SPLIT_BYTES = 1 * KIB
"""Of K, in each part."""
LEAST_STAGES = 3
MOST_WORKSPACE_BYTES = 64 * KIB * KIB
SMALL_STAGE_BYTES = 20 * KIB
"""A stage up to this size is made twice as deep, which halves the barriers."""
WIDEST = {64: 256, 128: 256, 192: 192, 256: 160}
"""The columns of sums that fit in the registers, by the rows that wgmma sees."""
WIDEST_BESIDE_MORE = {64: 256, 128: 256, 192: 160, 256: 128}
"""The same, where an epilogue or a second product needs registers too."""
WIDEST_PROMOTED = {64: 128, 128: 192, 192: 96, 256: 64}
"""The same, where each sum also has a register for one step's product."""
TALLEST_PROMOTED = 112
"""With the operands swapped, a thread may also hold a scale for each of a quarter of the rows."""
PING_PONG_WIDTHS = (128, 160, 192)
"""One warpgroup holds 128 rows of these. The last leaves no room for an epilogue."""
HEIGHTS = (2, 4, 6, 8, 12, 16)
"""Of a group of rows of tiles. A 2x1 cluster needs them even."""
_AGAINST_PING_PONG = {
    "ping_pong",
    "consumers",
    "warp_specialize",
    "persistent",
    "occupancy",
    "stream_k",
    "epilogue",
}
_FOR_FMA = [(128, 128, 16), (64, 128, 16), (64, 64, 32), (32, 64, 32)]
_FMA_KEYS = Schedule(consumers=2, epilogue="direct")
"""One warp cannot keep its scheduler busy, and the sums lie in whole rows already."""
_MOST_FMA_BYTES = 64 * KIB
"""Of the sums of a tile."""


@dataclass(frozen=True)
class Contraction:
    """`batch` products of M x K by K x N. A size is None where it is dynamic."""

    batch: int | None
    m: int | None
    n: int | None
    k: int | None
    element: Any
    """The operands' element type, or its name, which needs no MLIR context."""
    products: int = 1
    """How many accumulators one work item keeps, as in a gated MLP."""
    result_bytes: int = 2
    k_major: tuple[bool, bool] = (False, False)
    """Whether K is known to be the contiguous axis of each operand. Only then is any tile size as good."""
    has_epilogue: bool = False
    """Whether the sums go through more than a conversion."""

    @property
    def operand_bytes(self) -> int:
        if isinstance(self.element, str):
            return int(re.findall(r"\d+", self.element)[0]) // 8
        return element_bytes(self.element)

    @property
    def finishes_slowly(self) -> bool:
        """Rows that TMA cannot store take as much time and as many registers as an epilogue."""
        return self.has_epilogue or (self.n is not None and self.n * self.result_bytes % CHUNK_BYTES != 0)

    def is_promoted(self, request: Schedule) -> bool:
        return str(self.element).startswith("f8") and request.promote


def may_split(items: Any, sums: Any, target: Target, by_fma: bool = False) -> Any:
    """Whether the heuristic accepts a split into this many items, each of which stores this many sums."""
    waves = 4 if by_fma else 2  # Beside multiply-adds, a trip through memory costs little.
    return (items <= waves * target.sms) & (items * sums * SUM_BYTES <= MOST_WORKSPACE_BYTES)


@dataclass(frozen=True)
class Options:
    """Those that agree with a request, and could suit some sizes from `least` to `most`."""

    problem: Contraction
    target: Target
    request: Schedule
    least: Sizes
    most: Sizes

    def all(self) -> list[Schedule]:
        """Where the request names a tile, that is all."""
        if self.request.tile:
            return [Schedule(tile=self.request.tile)]
        tiles = self._tiles()
        return [schedule for tile in tiles for schedule in self._with_tile(tile)] or [Schedule(tile=tiles[0])]

    @cached_property
    def _uses_wgmma(self) -> bool:
        fits = on_tensor_cores(self.problem.element, self.target, self.request.tf32)
        return self.target.wgmma and self.request.mma == "wgmma" and fits

    def _tiles(self) -> list[Tile]:
        problem, target, request = self.problem, self.target, self.request
        depth, is_promoted = BANK_ROW_BYTES // self.most.operand_bytes, problem.is_promoted(request)
        if not on_tensor_cores(problem.element, target, request.tf32):
            each = problem.products * max(problem.operand_bytes, SUM_BYTES)
            return [(m, n, k) for m, n, k in _FOR_FMA if m * n * each <= _MOST_FMA_BYTES]
        if target.tensor_columns and request.mma != "sync":
            return [(128, n, depth) for n in (256, 128, 64) if n * problem.products <= 256 or n == 64]
        if not self._uses_wgmma:
            depth //= 2 if target.shared_bytes < 128 * KIB else 1
            shapes = [(128, 128), (128, 64), (64, 64), (32, 64), (16, 64)]
            sums = problem.products * (2 if is_promoted else 1)
            return [(m, n, depth) for m, n in shapes if m * n * sums <= 128 * 128 or m == 16]
        tiles, may_deepen = [], self.most.k > 2 * depth and not is_promoted and "stages" not in request
        for rows, columns in self._wgmma_shapes():
            stage = (rows + columns * problem.products) * BANK_ROW_BYTES
            if stage * request.stages <= target.shared_bytes - RESERVED_BYTES:
                tiles.append(
                    (rows, columns, 2 * depth if may_deepen and stage <= SMALL_STAGE_BYTES else depth)
                )
        return tiles or [(WGMMA_ROWS, WGMMA_ROWS, depth)]

    def _wgmma_shapes(self) -> Iterator[tuple[int, int]]:
        """Any width in steps of 16 beside a multiple of 64 rows; or, swapped, any height in steps of 8."""
        problem, request = self.problem, self.request
        alternates = request.get("ping_pong")
        step = 16 if problem.k_major[1] else WGMMA_ROWS
        for long in WIDEST:
            most = self._widest(long)
            # Until `ping-pong` runs, the two consumers share a tile, and 64 rows only by whole panels each.
            each = 2 * WGMMA_ROWS if alternates and long == WGMMA_ROWS else step
            yield from ((long, columns) for columns in range(max(each, 32), most + 1, each))
            if request.swap and problem.k_major[0] and not alternates:
                tallest = min(most, TALLEST_PROMOTED) if problem.is_promoted(request) else most
                heights = range(COLUMN_STEP, tallest + 1, COLUMN_STEP)
                yield from ((rows, long) for rows in heights if rows % WGMMA_ROWS)

    def _widest(self, long: int) -> int:
        """The columns of each product beside this many rows; 0 if the consumers cannot take those rows."""
        problem, request = self.problem, self.request
        is_promoted, alternates = problem.is_promoted(request), request.get("ping_pong")
        if long // WGMMA_ROWS % (1 if alternates else request.consumers):
            return 0
        needs_more = problem.finishes_slowly or problem.products > 1
        most = (WIDEST_PROMOTED if is_promoted else WIDEST_BESIDE_MORE if needs_more else WIDEST)[long]
        if alternates or request.get("consumers") == 1:
            alone = self._ping_pong_widths[-1] * 2 * WGMMA_ROWS // long // (2 if is_promoted else 1)
            most = min(most, alone) if long <= 2 * WGMMA_ROWS else 0
        if is_promoted and problem.products > 1:
            most = min(most, MAX_WGMMA_COLUMNS // 2)
        return most // problem.products

    @property
    def _ping_pong_widths(self) -> tuple[int, ...]:
        return PING_PONG_WIDTHS[:-1] if self.problem.finishes_slowly else PING_PONG_WIDTHS

    def _with_tile(self, tile: Tile) -> Iterator[Schedule]:
        request = self.request
        by_tma = self._uses_wgmma and request.get("copy", "tma") == "tma" and "ctas" not in request
        splits = [request.split_k] if "split_k" in request else [1, *self._splits(tile)]
        pairs = self._pairs(tile) if by_tma and not request.stream_k else []
        clusters = [request.cluster] if "cluster" in request else [(1, 1), *pairs]
        rasters = self._rasters(tile) if by_tma and "raster" not in request else [None]
        for parts, cluster, raster in itertools.product(splits, clusters, rasters):
            schedule = Schedule(
                tile=tile,
                split_k=parts if parts > 1 else None,
                cluster=cluster if by_tma else None,
                raster=raster,
                consumers=2 if request.get("ping_pong") else None,
            )
            if self.most.by_fma:
                schedule |= {key: value for key, value in _FMA_KEYS.items() if key not in request}
            # A cluster needs neighbouring SMs to be free, which a kernel that adds the parts delays.
            may_wait = cluster == (1, 1) or "cluster" in request or self.most.straddling
            if parts == 1 or (may_wait and not request.cluster_sum):
                yield schedule
            if by_tma and self._may_add_in_cluster(tile, parts, cluster):
                yield schedule | {"cluster_sum": True}
            if by_tma and parts == 1 and self._may_alternate(tile):
                yield schedule | {"ping_pong": True, "consumers": 2}

    def _splits(self, tile: Tile) -> list[int]:
        problem, sizes, (rows, columns, _) = self.problem, self.least, tile
        # Workspace grows with the result, so its size must be known or promised.
        is_bounded = self.request.typical is not None or None not in (problem.batch, problem.m, problem.n)
        # The kernel that adds the parts deals a row to its threads by powers of two.
        is_even = columns // math.gcd(columns, MAX_WGMMA_COLUMNS) <= 3
        return [
            parts
            for parts in (SPLITS if is_bounded and is_even and not self.request.stream_k else ())
            if may_split(
                _count(sizes, tile) * parts, rows * columns * problem.products, self.target, sizes.by_fma
            )
            and self.most.k * sizes.operand_bytes >= parts * LEAST_SPLIT_BYTES
        ]

    def _may_add_in_cluster(self, tile: Tile, parts: int, cluster: tuple[int, int]) -> bool:
        """Each CTA takes whole groups of the MMA's rows, and needs room for a whole tile of sums."""
        (rows, columns, depth), products = tile, self.problem.products
        if (
            parts == 1
            or not self.request.get("cluster_sum", True)
            or self.request.ping_pong
            or min(cluster) > 1
        ):
            return False
        stage = (rows + columns * products) * depth * self.problem.operand_bytes
        room = self.target.shared_bytes - RESERVED_BYTES - rows * columns * products * SUM_BYTES
        return (
            parts * max(cluster) <= MAX_CLUSTER_SIZE
            and (columns if rows % WGMMA_ROWS else rows) % (parts * ATOM_ROWS) == 0
            and room >= stage * self.request.get("stages", LEAST_STAGES)
        )

    def _pairs(self, tile: Tile) -> list[tuple[int, int]]:
        """A GPC merges requests for whole lines as well as a multicast would, if its SMs are in step."""
        sizes, (rows, columns, _) = self.most, tile
        if not (sizes.is_unsteady or sizes.straddling or self.least.straddling):
            return []
        can_share = {(2, 1): sizes.m > rows, (1, 2): sizes.n > columns and rows % (2 * ATOM_ROWS) == 0}
        can_share[2, 2] = all(can_share.values()) and bool(sizes.straddling)
        return [pair for pair, can in can_share.items() if can]

    def _rasters(self, tile: Tile) -> list[int | None]:
        """The height that makes a GPC's patch of the result square; and twice that, to spare DRAM."""
        (rows, columns, _), ctas = tile, self.target.sms // GPCS
        square = min(
            HEIGHTS, key=lambda height: height * rows + ctas / height * columns * self.problem.products
        )
        return [square, 2 * square] if math.ceil(self.most.m / rows) >= 2 * square else [square]

    def _may_alternate(self, tile: Tile) -> bool:
        """Whether ping-pong is left to us, one warpgroup can hold a whole item, and each SM has several."""
        return (
            _AGAINST_PING_PONG.isdisjoint(self.request)
            and not self.most.is_unsteady
            and self.problem.products == 1
            and tile[0] == 2 * WGMMA_ROWS
            and tile[1] in self._ping_pong_widths
            and _count(self.most, tile) > self.target.sms
        )


def _count(sizes: Sizes, tile: Tile) -> int:
    return int(sizes.batch) * math.ceil(sizes.m / tile[0]) * math.ceil(sizes.n / tile[1])
