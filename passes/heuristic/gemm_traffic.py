"""Counts what a contraction does under each of many schedules: its waves, and its bytes on each path.

Every quantity is an array with an entry for each schedule. The sizes may be arrays that broadcast with those.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlsysc.dialects.layout import CHUNK_BYTES
from mlsysc.dialects.schedule import Schedule
from mlsysc.dialects.target import Target
from mlsysc.passes.analysis.mma import WGMMA_ROWS
from mlsysc.passes.heuristic.choose_schedule import MAX_STAGES, RASTER_ROWS, RESERVED_BYTES, STAGING_BYTES
from mlsysc.passes.tile.partial_sums import SUM_BYTES

Numbers = NDArray[Any]
LINE_BYTES = 128
L2_BYTES = 50 * 2**20
UNEVEN_SMS = 12
GPCS = 8
"""The groups of SMs whose requests to L2 are merged."""


@dataclass(frozen=True)
class Sizes:
    """`batch` products of M x K by K x N, with `products` accumulators that share the left operand."""

    batch: Any
    m: Any
    n: Any
    k: Any
    operand_bytes: int
    result_bytes: int
    products: int = 1
    has_epilogue: bool = False
    """Whether finishing a tile takes much longer than storing it."""
    is_unsteady: bool = False
    """Whether CTAs soon fall out of step, as they do when they add between their MMAs."""
    straddling: Any = 0.0
    """The share of the operands' rows that do not start on a line."""
    by_fma: bool = False
    """Whether plain multiply-adds do the work, and not the tensor cores."""
    left_repeats: float = 1.0
    """How often an element in memory appears in the left operand, as a pixel does in a convolution's."""

    def with_rows_along(self, k_major: tuple[bool, bool]) -> "Sizes":
        """For dense operands, of which `k_major` says whether K is contiguous."""
        lengths = (
            self.k if along_k else other for along_k, other in zip(k_major, (self.m, self.n), strict=True)
        )
        units = [np.gcd(length * self.operand_bytes, LINE_BYTES) for length in lengths]
        padded = [np.where(unit < CHUNK_BYTES, LINE_BYTES, unit) for unit in units]  # By `pad-rows`.
        return replace(self, straddling=1 - sum(padded) / (2 * LINE_BYTES))


def resident_ctas(sms: int, cluster: Any) -> Numbers:
    """A cluster lies in one GPC, and those differ in size, so that larger clusters leave SMs unused."""
    return np.where(cluster > 2, (sms - UNEVEN_SMS) // cluster * cluster, sms)


def _ceil_div(count: Any, each: Any) -> Numbers:
    return np.asarray(-(-count // each))


@dataclass(frozen=True)
class Requests:
    """The bytes that the SMs ask L2 for."""

    first: Numbers
    left_again: Numbers
    """What another SM of the same GPC asks for at about the same time. Most of that is fetched only once."""
    right_again: Numbers
    outside: Numbers
    """The zeros beyond an array's edge, which are dearer than data."""


@dataclass(frozen=True)
class Tiling:
    """Bytes and operations are those of one iteration, unless they are DRAM's."""

    sizes: Sizes
    sms: int
    shared_bytes: int
    rows: Numbers
    columns: Numbers
    depth: Numbers
    down: Numbers
    across: Numbers
    parts: Numbers
    raster: Numbers
    stream_k: Numbers
    ping_pong: Numbers
    cluster_sum: Numbers

    @staticmethod
    def of(sizes: Sizes, schedules: Sequence[Schedule], target: Target) -> "Tiling":
        keys = [
            (
                *s.tile,
                *s.cluster,
                s.split_k,
                s.get("raster", RASTER_ROWS),
                s.stream_k,
                s.ping_pong,
                s.cluster_sum,
            )
            for s in schedules
        ]
        return Tiling(sizes, target.sms, target.shared_bytes, *np.array(keys, np.int64).T)

    @cached_property
    def width(self) -> Numbers:
        """The columns of all the right operands."""
        return self.columns * self.sizes.products

    @cached_property
    def is_swapped(self) -> Numbers:
        """Whether `swap-operands` will exchange the operands."""
        return self.rows % WGMMA_ROWS != 0

    @cached_property
    def tall(self) -> Numbers:
        """The rows of tiles, which are a whole number of clusters."""
        return _ceil_div(self.sizes.m, self.rows * self.down) * self.down

    @cached_property
    def wide(self) -> Numbers:
        return _ceil_div(self.sizes.n, self.columns * self.across) * self.across

    @cached_property
    def items(self) -> Numbers:
        return self.sizes.batch * self.tall * self.wide * self.parts

    @cached_property
    def waves(self) -> Numbers:
        return _ceil_div(self.items, self.resident)

    @cached_property
    def senders(self) -> Numbers:
        """The CTAs that add their parts in shared memory."""
        return np.where(self.cluster_sum, self.parts, 1)

    @cached_property
    def resident(self) -> Numbers:
        """The CTAs that run at once."""
        return resident_ctas(self.sms, self.down * self.across * self.senders)

    @cached_property
    def exchanged_bytes(self) -> Numbers:
        return (self.senders > 1) * self.rows * self.width * SUM_BYTES

    @cached_property
    def steps(self) -> Numbers:
        return _ceil_div(self.sizes.k, self.depth * self.parts)

    @cached_property
    def in_sequence(self) -> Numbers:
        """The iterations of the busiest SM."""
        return np.where(self.stream_k, self.items / self.sms, self.waves) * self.steps

    @cached_property
    def partial_tiles(self) -> Numbers:
        return np.where(
            self.stream_k, self.items % self.sms + self.sms, (self.parts > self.senders) * self.items
        )

    @cached_property
    def row_bytes(self) -> Numbers:
        return self.depth * self.sizes.operand_bytes

    @cached_property
    def operations(self) -> Numbers:
        """As if on 16-bit operands."""
        return self.rows * self.width * self.row_bytes

    @cached_property
    def read_bytes(self) -> Numbers:
        """Out of shared memory. Each 64 rows of one operand read the whole of the other."""
        return (
            self.operations / WGMMA_ROWS + np.where(self.is_swapped, self.width, self.rows) * self.row_bytes
        )

    @cached_property
    def fed_bytes(self) -> Numbers:
        """Into shared memory."""
        return (self.rows + self.width) * self.row_bytes

    @cached_property
    def stages(self) -> Numbers:
        beside = np.where(self.senders > 1, self.exchanged_bytes, STAGING_BYTES) + RESERVED_BYTES
        return np.minimum((self.shared_bytes - beside) // self.fed_bytes, MAX_STAGES)

    @cached_property
    def has_clusters(self) -> Numbers:
        return self.down * self.across * self.senders > 1

    @cached_property
    def groups(self) -> Numbers:
        """Of rows of tiles."""
        return np.maximum(self.tall // self.raster, 1)

    @cached_property
    def requests(self) -> Requests:
        """Those of a full wave."""
        sizes, ctas = self.sizes, np.where(self.stream_k, self.sms, np.minimum(self.items, self.resident))
        tall, wide = _ceil_div(sizes.m, self.rows), _ceil_div(sizes.n, self.columns)
        left, right = sizes.m / tall * self.row_bytes, sizes.n / wide * sizes.products * self.row_bytes
        asking_left, asking_right = ctas / self.across, ctas / self.down
        lefts, rights = (GPCS * count for count in self._operands_of_a_gpc(np.maximum(ctas / GPCS, 1)))
        lefts, rights = np.minimum(lefts, asking_left), np.minimum(rights, asking_right)
        # The CTAs that only fill up a cluster repeat the last tile.
        below = asking_left * (1 + self.tall - tall) / self.tall * (-sizes.m % self.rows)
        beside = asking_right * (1 + self.wide - wide) / self.wide * (-sizes.n % self.columns)
        return Requests(
            lefts * left + rights * right,
            (asking_left - lefts) * left,
            (asking_right - rights) * right,
            (below + beside * sizes.products) * self.row_bytes,
        )

    def _operands_of_a_gpc(self, ctas: Numbers) -> tuple[Numbers, Numbers]:
        """How many different left and right tiles its CTAs ask for.

        Without clusters, CTAs with neighbouring numbers fill one GPC after another, so each has a compact
        patch of the result. Clusters are dealt to the GPCs in turn, and no multicast is merged with another.
        Stream-K's workers are at different places along K.
        """
        height = self.tall / self.groups
        wide = np.minimum((ctas - 1) / height + 1, self.wide)
        tall = np.clip(ctas / wide, np.minimum(height, ctas), self.tall)
        matrices = np.maximum(ctas / (self.tall * self.wide), 1)
        clusters = ctas / (self.down * self.across * self.senders)

        def count(in_patch: Numbers, in_all: Numbers, in_cluster: Numbers, sharers: Numbers) -> Numbers:
            choices = self.sizes.batch * self.parts / self.senders * in_all / in_cluster
            drawn = np.where(sharers > 1, clusters, choices * (1 - (1 - 1 / choices) ** clusters))
            dealt = np.where(self.has_clusters, drawn * in_cluster * self.senders, matrices * in_patch)
            return np.where(self.stream_k, ctas, dealt)

        return count(tall, self.tall, self.down, self.across), count(wide, self.wide, self.across, self.down)

    @cached_property
    def dram_bytes(self) -> Numbers:
        """A group of rows reads all of the right operand, and each of its waves the group's left one."""
        sizes = self.sizes
        row, groups = 1.0 * sizes.k * sizes.operand_bytes, self.groups
        left, right = sizes.m * row / sizes.left_repeats, sizes.n * sizes.products * row
        passes = self.tall * self.wide / self.sms
        in_a_wave = left / groups + self.sms * groups / self.tall * self.width * row

        def lost(size: Numbers) -> Numbers:
            return 1 - 1 / (1 + (size / L2_BYTES) ** 4)

        left_reads = 1 + np.maximum(passes / groups - 1, 0) * lost(in_a_wave)
        right_reads = 1 + np.maximum(np.minimum(groups, passes) - 1, 0) * lost(right + left / groups)
        result = 1.0 * sizes.m * sizes.n * sizes.result_bytes
        return np.asarray(sizes.batch * (left * left_reads + right * right_reads + result))
