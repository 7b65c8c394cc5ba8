"""A CTA's tensor memory, and the ordering of accesses to it (PTX ISA 9.7.16.1 and 9.7.16.6).

The ISA asks for `tcgen05.fence` on both sides of a handoff between threads. Triton emits neither, so
the rule is held only against kernels that use such a fence somewhere, and in a strict launch.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...decoder import Decoder, instruction
from ...grid import Cta, Run, Warp
from ...hazards import Violation
from ...races import FENCED_TENSOR, WIDEST_GRANULE, Access, Clock, Race, Shadow
from ...values import WARP_SIZE, Array

LANES, COLUMNS = 128, 512
LANE_GROUP = 16  # Every instruction uses whole groups of this many lanes.
POISON_WORD = 0xFFFFFFFF
_MAX_READS = 16
_FENCES = "tcgen05.fence"


def split(address: int) -> tuple[int, int]:
    """The lane and column of an address."""
    return address >> 16, address & 0xFFFF


def cta_group(d: Decoder) -> int:
    size = int(d.choice("cta_group::1", "cta_group::2")[-1])
    d.program.features.add(f"cta_group::{size}")
    return size


def group_of(warp: Warp, size: int) -> list[Cta]:
    """The CTA of a warp, or the pair that it is in."""
    if {"cta_group::1", "cta_group::2"} <= warp.machine.program.features:
        raise Violation(
            "tensor-memory", "the kernel mixes .cta_group::1 and .cta_group::2 in its tcgen05 instructions"
        )
    first = warp.cta.rank - warp.cta.rank % size
    ctas = warp.cta.cluster.ctas[first : first + size]
    if len(ctas) < size:
        raise Violation("tensor-memory", f"{warp.name} uses .cta_group::2, but has no peer in its cluster")
    for cta in ctas:
        if not cta.live_warps:
            raise Violation(
                "early-exit", f"{warp.name} uses .cta_group::2, but its peer {cta.name} has exited"
            )
    return ctas


@dataclass
class Fenced:
    """What a warp knew at its last `tcgen05.fence::after_thread_sync`."""

    clock: Clock = field(default_factory=dict)


class _Unfenced(Clock):
    """A warp's clock, as if every warp had fenced its uses of tensor memory."""

    def get(self, agent: int, default: Any = 0) -> int:
        return super().get(agent & ~FENCED_TENSOR, default)


class TensorMemory:
    def __init__(self, cta: Cta) -> None:
        self.cta = cta
        self.words = np.full((LANES, COLUMNS), POISON_WORD, np.uint32)
        self.defined = np.full((LANES, COLUMNS), not cta.machine.config.check)
        self.poison_origin = ""
        self.allocated = np.zeros(COLUMNS, bool)
        self.shadow = Shadow(LANES // LANE_GROUP * COLUMNS * WIDEST_GRANULE, self._describe, 0, _MAX_READS)

    def _describe(self, offset: int) -> str:
        group, column = divmod(offset // WIDEST_GRANULE, COLUMNS)
        return f"lane {group * LANE_GROUP}, column {column} of the tensor memory of {self.cta.name}"

    @property
    def origin(self) -> str:
        return self.poison_origin or f"the tensor memory of {self.cta.name}, where nothing wrote"

    def record(
        self, warp: Warp, lanes: Array, columns: Array, access: Access, own: Clock, fenced: bool = True
    ) -> None:
        """Check an access to each of `columns` in each of `lanes`. It follows whatever `own` covers."""
        if lanes.max() >= LANES or columns.max() >= COLUMNS or not self.allocated[columns].all():
            column = next((c for c in columns.tolist() if c >= COLUMNS or not self.allocated[c]), columns[0])
            raise Violation(
                "tensor-memory",
                f"the {access} uses lane {lanes.max()}, column {column} of the tensor memory "
                f"of {self.cta.name}, which is not allocated",
            )
        machine = warp.machine
        if not machine.config.check:
            return
        offsets = (lanes[::LANE_GROUP, None] // LANE_GROUP * COLUMNS + columns) * WIDEST_GRANULE
        unfenced = None
        if fenced and (machine.config.strict or _FENCES in machine.program.features):
            clock = warp.unit(Fenced).clock | own | {warp.agent | FENCED_TENSOR: warp.clock[warp.agent]}
            try:
                self.shadow.record(offsets, WIDEST_GRANULE, access, clock)
                return
            except Race as race:
                unfenced = race
        self.shadow.record(offsets, WIDEST_GRANULE, access, _Unfenced(warp.clock | own))
        if unfenced:
            raise Violation(
                "tcgen05-fence",
                f"the {access} uses {unfenced.where} after a handoff that lacks a tcgen05.fence",
                unfenced.earlier.place.note(f"the {unfenced.earlier} used it before"),
                "put tcgen05.fence::before_thread_sync before the signal (tcgen05.commit implies it), "
                "and tcgen05.fence::after_thread_sync after the wait",
            )


def own_lanes(warp: Warp, first: int, count: int) -> Array:
    """A warp reaches only the quarter of the lanes that goes with its place in the warpgroup."""
    low = warp.index * WARP_SIZE % LANES
    if first % LANE_GROUP or not low <= first <= low + WARP_SIZE - count:
        raise Violation(
            "tensor-memory",
            f"{warp.name} uses lanes {first} to {first + count - 1} of tensor memory, "
            f"but reaches only {low} to {low + WARP_SIZE - 1}",
        )
    return np.arange(first, first + count)


@instruction("tcgen05.fence::before_thread_sync")
def fence_before(d: Decoder) -> Run:
    d.operands(0)
    d.program.features.add(_FENCES)

    def run(warp: Warp, lanes: int) -> None:
        warp.clock[warp.agent | FENCED_TENSOR] = warp.clock[warp.agent]
        warp.clock[warp.agent] += 1

    return run


@instruction("tcgen05.fence::after_thread_sync")
def fence_after(d: Decoder) -> Run:
    d.operands(0)
    d.program.features.add(_FENCES)

    def run(warp: Warp, lanes: int) -> None:
        warp.unit(Fenced).clock = warp.clock.copy()

    return run
