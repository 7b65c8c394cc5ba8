"""Special registers (PTX ISA, chapter 10)."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .values import LANE, WARP_SIZE


@dataclass(frozen=True)
class Seat:
    """Where a warp is in its launch."""

    grid: tuple[int, ...]
    block: tuple[int, ...]
    cluster: tuple[int, ...]
    shared_bytes: int
    sms: int
    cluster_number: int
    rank: int
    warp: int = 0

    @property
    def clusters(self) -> tuple[int, ...]:
        return tuple(ctas // size for ctas, size in zip(self.grid, self.cluster, strict=True))

    @property
    def cta(self) -> tuple[int, ...]:
        outer, inner = coordinates(self.cluster_number, self.clusters), coordinates(self.rank, self.cluster)
        return tuple(a * size + b for a, size, b in zip(outer, self.cluster, inner, strict=True))


Getter = Callable[[Seat], Any]


def coordinates(index: Any, shape: tuple[int, ...]) -> tuple[Any, Any, Any]:
    """Split a linear index, x fastest."""
    return index % shape[0], index // shape[0] % shape[1], index // (shape[0] * shape[1])


_VECTORS: dict[str, Getter] = {
    "%tid": lambda at: coordinates(at.warp * WARP_SIZE + LANE, at.block),
    "%ntid": lambda at: at.block,
    "%ctaid": lambda at: at.cta,
    "%nctaid": lambda at: at.grid,
    "%clusterid": lambda at: coordinates(at.cluster_number, at.clusters),
    "%nclusterid": lambda at: at.clusters,
    "%cluster_ctaid": lambda at: coordinates(at.rank, at.cluster),
    "%cluster_nctaid": lambda at: at.cluster,
}
_BIT = np.left_shift(1, LANE)

# These keep one value for as long as a warp runs.
FIXED: dict[str, Getter] = {
    "%laneid": lambda at: LANE,
    "%warpid": lambda at: at.warp,
    "%nwarpid": lambda at: 64,
    "%smid": lambda at: (at.cluster_number * math.prod(at.cluster) + at.rank) % at.sms,
    "%nsmid": lambda at: at.sms,
    "%gridid": lambda at: 1,
    "%cluster_ctarank": lambda at: at.rank,
    "%cluster_nctarank": lambda at: math.prod(at.cluster),
    "%is_explicit_cluster": lambda at: math.prod(at.cluster) > 1,
    "%dynamic_smem_size": lambda at: at.shared_bytes,
    "%lanemask_eq": lambda at: _BIT,
    "%lanemask_lt": lambda at: _BIT - 1,
    "%lanemask_le": lambda at: 2 * _BIT - 1,
    "%lanemask_ge": lambda at: -_BIT,
    "%lanemask_gt": lambda at: -2 * _BIT,
    "WARP_SZ": lambda at: WARP_SIZE,
}


def _component(vector: Getter, axis: int) -> Getter:
    return lambda seat: vector(seat)[axis]


for _name, _vector in _VECTORS.items():
    FIXED |= {f"{_name}.{letter}": _component(_vector, axis) for axis, letter in enumerate("xyz")}

# Each reads the count of simulated instructions, shifted right by this much.
TIMERS = {
    "%clock": 0,
    "%clock64": 0,
    "%clock_hi": 32,
    "%globaltimer": 0,
    "%globaltimer_lo": 0,
    "%globaltimer_hi": 32,
}
