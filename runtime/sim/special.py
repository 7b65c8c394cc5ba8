"""Special registers (PTX ISA, chapter 10)."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from .values import LANE, WARP_SIZE

if TYPE_CHECKING:
    from .warp import Warp

Getter = Callable[["Warp"], Any]


def coordinates(index: Any, shape: tuple[int, ...]) -> tuple[Any, Any, Any]:
    """Split a linear index, x fastest."""
    return index % shape[0], index // shape[0] % shape[1], index // (shape[0] * shape[1])


_VECTORS: dict[str, Getter] = {
    "%tid": lambda w: coordinates(w.index * WARP_SIZE + LANE, w.machine.config.block),
    "%ntid": lambda w: w.machine.config.block,
    "%ctaid": lambda w: w.cta.position,
    "%nctaid": lambda w: w.machine.config.grid,
    "%clusterid": lambda w: w.cta.cluster.position,
    "%nclusterid": lambda w: w.machine.config.clusters,
    "%cluster_ctaid": lambda w: coordinates(w.cta.rank, w.machine.config.cluster),
    "%cluster_nctaid": lambda w: w.machine.config.cluster,
}
_BIT = np.left_shift(1, LANE)

# These keep one value for as long as a warp runs.
FIXED: dict[str, Getter] = {
    "%laneid": lambda w: LANE,
    "%warpid": lambda w: w.index,
    "%nwarpid": lambda w: 64,
    "%smid": lambda w: w.cta.sm,
    "%nsmid": lambda w: w.machine.config.sms,
    "%gridid": lambda w: 1,
    "%cluster_ctarank": lambda w: w.cta.rank,
    "%cluster_nctarank": lambda w: math.prod(w.machine.config.cluster),
    "%is_explicit_cluster": lambda w: math.prod(w.machine.config.cluster) > 1,
    "%dynamic_smem_size": lambda w: w.machine.config.shared_bytes,
    "%lanemask_eq": lambda w: _BIT,
    "%lanemask_lt": lambda w: _BIT - 1,
    "%lanemask_le": lambda w: 2 * _BIT - 1,
    "%lanemask_ge": lambda w: -_BIT,
    "%lanemask_gt": lambda w: -2 * _BIT,
    "WARP_SZ": lambda w: WARP_SIZE,
}


def _component(vector: Getter, axis: int) -> Getter:
    return lambda warp: vector(warp)[axis]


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
