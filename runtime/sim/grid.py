"""CTAs and clusters: their shared memory, and what must hold when they exit."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from .config import Config
from .hazards import Violation
from .memory import Region
from .program import RESERVED_SHARED_BYTES, Program
from .races import Access, Clock, join
from .special import coordinates
from .values import WARP_SIZE
from .warp import Warp

if TYPE_CHECKING:
    from .machine import Machine

T = TypeVar("T")

_PRUNE_AT = 64


def shared_name(config: Config, program: Program, offset: int) -> tuple[str, int]:
    """The buffer or barrier that holds a byte of shared memory, and the byte's offset in it."""
    dynamic = offset - program.dynamic_shared_start
    for part in config.shared:
        if 0 <= (within := dynamic - part["offset"]) < part["bytes"]:
            slots = part.get("slots", 1)
            if not isinstance(slots, int) or not 1 < slots <= part["bytes"]:
                return part["name"], within
            slot, within = divmod(within, part["bytes"] // slots)
            return f"{part['name']}[{slot}]", within
    for variable in program.shared:
        if 0 <= (within := offset - program.offsets[variable]) < variable.size:
            return variable.name, within
    return "shared memory", dynamic


def _describe_shared(config: Config, program: Program, cta: str, offset: int) -> str:
    name, within = shared_name(config, program, offset)
    return f"byte {within} of {name} in {cta}"


class _Unit:
    """Holds the state that families of instructions keep for a CTA or a cluster."""

    def __init__(self) -> None:
        self.units: dict[type, Any] = {}
        self.on_warp_exit: list[Callable[[Warp], None]] = []

    def unit(self, kind: type[T]) -> T:
        if kind not in self.units:
            self.units[kind] = kind(self)  # type: ignore[call-arg]
        state: T = self.units[kind]
        return state


class Cta(_Unit):
    def __init__(self, cluster: Cluster, rank: int, sm: int) -> None:
        super().__init__()
        self.cluster: Cluster = cluster
        self.machine = machine = cluster.machine
        config, program = machine.config, machine.program
        self.rank: int = rank
        self.sm: int = sm
        self.agent = machine.new_agent()
        within = zip(cluster.position, config.cluster, coordinates(rank, config.cluster), strict=True)
        self.position: tuple[int, ...] = tuple(outer * size + inner for outer, size, inner in within)
        self.name: str = f"CTA {self.position[0] if config.grid[1:] == (1, 1) else self.position}"

        stop = program.dynamic_shared_start + config.shared_bytes
        describe = partial(_describe_shared, config, program, self.name)
        name = f"the shared memory of {self.name}"
        self.shared = Region.poisoned("shared", RESERVED_SHARED_BYTES, stop, describe, name)
        if config.check:
            self.shared.defined = np.zeros_like(self.shared.data)
            self.shared.track_races()

        self._touched: set[object] = set()
        self._visits: dict[object, Access] = {}
        self._prune_at = _PRUNE_AT
        self._exit_clock: Clock = {}
        threads = math.prod(config.block)
        starts = range(0, threads, WARP_SIZE)
        self.warps = [Warp(self, at // WARP_SIZE, min(WARP_SIZE, threads - at)) for at in starts]
        self.live_warps = len(self.warps)

    def touch(self, location: object) -> None:
        """Note a use of global memory. A new one shows that the kernel is not looping in vain."""
        if location not in self._touched:
            self._touched.add(location)
            self.machine.note_headway()

    def visit(self, access: Access) -> None:
        """Note a peer's or a copy engine's use of this CTA's shared memory, which must precede its exit."""
        if not self.live_warps:
            raise Violation(
                "early-exit",
                f"the {access} reaches {self.name}, which has exited",
                "end the kernel with a cluster barrier, or wait for the peer's last signal",
                place=access.place,
            )
        if not self.machine.config.check:
            return
        self._visits[(access.who, access.place) if access.ends else access] = access
        if len(self._visits) > self._prune_at:
            clocks = [warp.clock for warp in self.warps]
            self._visits = {k: v for k, v in self._visits.items() if not any(map(v.precedes, clocks))}
            self._prune_at = _PRUNE_AT + 2 * len(self._visits)

    def retire(self, warp: Warp) -> None:
        self.live_warps -= 1
        self.cluster.live_warps -= 1
        join(self._exit_clock, warp.clock)
        for hook in self.on_warp_exit + self.cluster.on_warp_exit:
            hook(warp)
        warp.regs = []
        self.machine.note_headway()
        if self.live_warps:
            return
        for access in self._visits.values():
            if not access.precedes(self._exit_clock):
                wait = access.completion or "a cluster barrier"
                raise Violation(
                    "early-exit",
                    f"{self.name} can exit while the {access} still uses its shared memory",
                    f"wait for {wait} before exiting",
                    place=access.place,
                )
        if not self.cluster.live_warps:
            self.machine.retire(self.cluster)


class Cluster(_Unit):
    def __init__(self, machine: Machine, index: int) -> None:
        super().__init__()
        self.machine = machine
        self.agent = machine.new_agent()
        config = machine.config
        self.position: tuple[int, ...] = coordinates(index, config.clusters)
        size = math.prod(config.cluster)
        self.ctas = [Cta(self, rank, (index * size + rank) % config.sms) for rank in range(size)]
        self.live_warps = sum(cta.live_warps for cta in self.ctas)

    def owner(self, region: Region) -> Cta:
        return next(cta for cta in self.ctas if cta.shared is region)
