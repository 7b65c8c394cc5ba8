"""Warps, CTAs and clusters: their clocks and memory, and what must hold when they exit."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from .config import Config
from .device import Device
from .hazards import Violation
from .lanes import LaneHistory
from .memory import Region
from .paths import Executor, Wait
from .program import RESERVED_SHARED_BYTES, Program, Signal
from .races import Access, Clock, join
from .special import Seat, coordinates
from .values import WARP_SIZE, Array

T = TypeVar("T")

_PRUNE_AT = 64
_RECENT_WAITS = 8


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


class Warp(Executor):
    def __init__(self, cta: Cta, index: int) -> None:
        machine = cta.machine
        self.cta: Cta = cta
        self.machine: Device = machine
        self.index: int = index
        self.role = machine.config.role(index)
        name = f"warp {index}{self.role} of {cta.name}"
        super().__init__(
            machine.program, replace(cta.seat, warp=index), name, machine.counters, machine.executed
        )
        self.priority = machine.random.random()
        self.agent = machine.new_agent()
        self.clock[self.agent] = 1
        self.last_wait: object = None
        self.recent_waits: deque[Access] = deque(maxlen=_RECENT_WAITS)
        self.units: dict[type, Any] = {}

    def wake(self) -> None:
        self.machine.wake(self)

    def retire(self) -> None:
        self.cta.retire(self)

    @cached_property
    def local(self) -> Region:
        size = WARP_SIZE * self.machine.program.local_bytes
        region = Region.poisoned("local", 0, size, lambda offset: "local memory", "local memory")
        if self.machine.config.check:
            region.defined = np.zeros_like(region.data)
        return region

    def unit(self, kind: type[T]) -> T:
        """The state that a family of instructions keeps for this warp, made on first use."""
        if kind not in self.units:
            self.units[kind] = kind()
        state: T = self.units[kind]
        return state

    @property
    def now(self) -> tuple[int, int]:
        return self.agent, self.clock[self.agent]

    def release(self) -> Clock:
        """What another agent learns by synchronising with this point."""
        snapshot = self.clock.copy()
        self.clock[self.agent] += 1
        return snapshot

    def access(self, what: str, writes: bool = False, strong: bool = False) -> Access:
        return Access(self.name, self.op.place, what, [self.now], self.last_wait, writes, strong, False, True)

    def async_access(self, what: str, writes: bool, completion: str, proxy: bool = True) -> Access:
        return Access(
            self.name,
            self.op.place,
            what,
            [],
            self.last_wait,
            writes,
            async_proxy=proxy,
            completion=completion,
        )

    def check_lanes(self, region: Region, offsets: Array, size: int, lanes: int, access: Access) -> None:
        if access.strong:
            self.unmet = None
        elif region.space == "shared" and region.shadow:
            self.unmet = self.unmet or LaneHistory()
            self.unmet.record(region, offsets, size, lanes, access)

    def record(
        self,
        region: Region,
        offsets: Array,
        size: int,
        access: Access,
        clock: Clock | None = None,
        unchanged: Callable[[], Array] | None = None,
    ) -> None:
        """Count and check an access to `size` bytes at each offset. The caller moves the data."""
        counters, total = self.counters, offsets.size * size
        if access.writes and region.writable is not True:
            region.require_writable(offsets, size, access)
        if region.space == "shared":
            counters.shared_written_bytes += total * access.writes
            counters.shared_read_bytes += total * (not access.writes)
            if region is not self.cta.shared:
                self.cta.cluster.owner(region).visit(access)
        elif region.space == "global":
            counters.global_written_bytes += total * access.writes
            counters.global_read_bytes += total * (not access.writes)
            self.cta.touch((region, offsets.item(0), access.writes))
        if region.shadow:
            region.shadow.record(offsets, size, access, self.clock if clock is None else clock, unchanged)


# An instruction runs on some lanes of a warp. It returns None to go on, or where they go instead:
# to one instruction, to several (by lanes), to sleep, or out.
Run = Callable[[Warp, int], int | dict[int, int] | Wait | Signal | None]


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
    def __init__(self, cluster: Cluster, rank: int) -> None:
        super().__init__()
        self.cluster: Cluster = cluster
        self.machine = machine = cluster.machine
        config, program = machine.config, machine.program
        self.rank: int = rank
        self.agent = machine.new_agent()
        shape = config.grid, config.block, config.cluster
        self.seat = Seat(*shape, config.shared_bytes, config.sms, cluster.number, rank)
        self.name: str = f"CTA {self.seat.cta[0] if config.grid[1:] == (1, 1) else self.seat.cta}"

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
        self.warps = [Warp(self, index) for index in range(-(-math.prod(config.block) // WARP_SIZE))]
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
            self.cluster.on_exit(self.cluster)


class Cluster(_Unit):
    def __init__(self, machine: Device, number: int, on_exit: Callable[[Cluster], None]) -> None:
        super().__init__()
        self.machine, self.number, self.on_exit = machine, number, on_exit
        self.agent = machine.new_agent()
        config = machine.config
        self.position: tuple[int, ...] = coordinates(number, config.clusters)
        self.ctas = [Cta(self, rank) for rank in range(math.prod(config.cluster))]
        self.live_warps = sum(cta.live_warps for cta in self.ctas)

    def owner(self, region: Region) -> Cta:
        return next(cta for cta in self.ctas if cta.shared is region)
