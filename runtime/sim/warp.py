"""A warp: its registers, its clock, and the paths that its lanes have diverged into."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from .hazards import Violation
from .lanes import LaneHistory
from .memory import Region
from .program import Op, Signal
from .races import Access, Clock
from .values import (
    ALL_LANES,
    NEVER_WRITTEN,
    PRED,
    U32,
    WARP_SIZE,
    Array,
    Deferred,
    DType,
    Poisoned,
    first_lane,
    lane_flags,
    lane_indices,
    lanes_of,
)

if TYPE_CHECKING:
    from .grid import Cta
    from .machine import Machine

T = TypeVar("T")

_RECENT_WAITS = 8


class Wait:
    """Lanes sleep on one of these after the instruction that returned it."""

    __slots__ = ("describe", "over", "warp")

    def __init__(self, warp: Warp, describe: Callable[[], str]) -> None:
        self.warp = warp
        self.describe = describe  # Completes "warp 0 waits ...".
        self.over = False

    def end(self) -> None:
        if not self.over:
            self.over = True
            self.warp.machine.wake(self.warp)


@dataclass(slots=True, eq=False)
class Path:
    """Lanes that are at the same instruction."""

    pc: int
    lanes: int
    wait: Wait | None = None
    missing: int = 0  # Lanes that must join it before its instruction can run.


class Warp:
    def __init__(self, cta: Cta, index: int, threads: int) -> None:
        machine = cta.machine
        self.cta: Cta = cta
        self.machine: Machine = machine
        self.index: int = index
        self.role = machine.config.role(index)
        self.name = f"warp {index}{self.role} of {cta.name}"
        self.live = (1 << threads) - 1
        self.paths = [Path(0, self.live)]
        self.queued = False
        self.priority = machine.random.random()
        self.op: Op = machine.program.ops[0]  # The instruction that is running.

        self.agent = machine.new_agent()
        self.clock: Clock = {self.agent: 1}
        self.last_wait: object = None
        self.recent_waits: deque[Access] = deque(maxlen=_RECENT_WAITS)
        self.unmet: LaneHistory | None = None  # None when its lanes have just met.
        self.units: dict[type, Any] = {}

        self.dtypes = machine.program.dtypes
        self.regs: list[Any] = machine.program.initial.copy()
        for slot, value in machine.program.per_warp:
            self.regs[slot] = np.full(WARP_SIZE, value(self)).astype(self.dtypes[slot])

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

    # Registers.

    def value(self, slot: int) -> Array | Poisoned:
        value: Array | Poisoned | Deferred = self.regs[slot]
        return value if type(value) is np.ndarray or not isinstance(value, Deferred) else value.resolve()

    def get(self, slot: int, dtype: DType) -> Array:
        """The lanes of a register, poisoned or not."""
        value = self.regs[slot]
        if type(value) is not np.ndarray:
            value = self.value(slot)
            value = value.values if isinstance(value, Poisoned) else value
        result: Array = value.view(dtype)
        return result

    def each(self, slot: int, dtype: DType, lanes: int) -> list[int]:
        values: list[int] = self.get(slot, dtype)[lane_indices(lanes)].tolist()
        return values

    def uniform(self, slot: int, dtype: DType, lanes: int, what: str) -> int:
        return self.agreed(self.get(slot, dtype)[lane_indices(lanes)], what)

    def agreed(self, values: Array, what: str) -> int:
        distinct: set[int] = set(values.tolist())
        if len(distinct) > 1:
            raise Violation("divergence", f"the lanes of {self.name} disagree on {what}")
        return distinct.pop()

    def put(self, slot: int, values: Array, lanes: int, poison: int = 0, origin: str = "") -> None:
        poison &= lanes
        if lanes != self.live:
            dtype, old = self.dtypes[slot], self.value(slot)
            values = np.where(lane_flags(lanes), values.view(dtype), self.get(slot, dtype))
            # Code under a branch writes most of its registers in some lanes only. Tracking the
            # others would slow all of it down; they keep the poison's bits.
            if isinstance(old, Poisoned) and old.origin is not NEVER_WRITTEN and old.lanes & ~lanes:
                poison, origin = poison | old.lanes & ~lanes, origin or old.origin
        self.regs[slot] = Poisoned(values, poison, origin) if poison else values

    def put_active(self, slot: int, values: Array, lanes: int, poison: int = 0, origin: str = "") -> None:
        """Like `put`, given one value for each of `lanes`."""
        if lanes != ALL_LANES:
            values, active = np.zeros(WARP_SIZE, values.dtype), values
            values[lane_indices(lanes)] = active
        self.put(slot, values, lanes, poison, origin)

    # Happens-before.

    @property
    def now(self) -> tuple[int, int]:
        return self.agent, self.clock[self.agent]

    def release(self) -> Clock:
        """What another agent learns by synchronising with this point."""
        snapshot = self.clock.copy()
        self.clock[self.agent] += 1
        return snapshot

    def access(self, what: str, writes: bool = False, strong: bool = False) -> Access:
        return Access(
            self.name, self.op.place, what, [self.now], self.last_wait, writes, strong, False, writes
        )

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

    # Execution.

    def run(self, budget: int) -> bool:
        """Execute about `budget` instructions, and say whether the warp could go on."""
        counters = self.machine.counters
        stop = counters.instructions + budget
        while path := self._next_path():
            if counters.instructions >= stop:
                return True
            counters.instructions += self._follow(path, stop - counters.instructions)
        return False

    def _next_path(self) -> Path | None:
        awake: dict[int, Path] = {}
        for path in self.paths.copy():
            if path.wait and not path.wait.over:
                continue
            path.wait = None
            twin = awake.setdefault(path.pc, path)
            if twin is not path:
                twin.lanes |= path.lanes
                twin.missing = 0
                self.paths.remove(path)
        ops, best = self.machine.program.ops, None
        for path in awake.values():
            if not path.missing & self.live and (not best or ops[path.pc].rank < ops[best.pc].rank):
                best = path
        if not best and len(awake) > 1 and self._meet(list(awake.values())):
            return self._next_path()
        return best

    def _meet(self, paths: list[Path]) -> bool:
        """Run a barrier that lanes have reached at different instructions, as sm_70 and later allow."""
        ops = self.machine.program.ops
        for path in paths:
            self.op = ops[path.pc]
            party = [other for other in paths if self.op.meets and ops[other.pc].meets == self.op.meets]
            if party and not path.missing & self.live & ~sum(other.lanes for other in party):
                self.unmet = None
                wait = self.op.run(self, path.lanes)
                for other in party:
                    other.pc, other.missing = other.pc + 1, 0
                    other.wait = wait if isinstance(wait, Wait) else None
                return True
        return False

    def _follow(self, path: Path, budget: int) -> int:
        """Run one path until it splits, sleeps or may meet another. Returns the instructions run."""
        ops, executed, regs = self.machine.program.ops, self.machine.executed, self.regs
        pc, active, path.missing = path.pc, path.lanes, 0
        others = {other.pc for other in self.paths if other is not path}
        for step in range(1, budget + 1):
            self.op = op = ops[pc]
            lanes = active
            if op.guard is not None:
                flags = regs[op.guard]
                holds = lanes_of(flags if type(flags) is np.ndarray else self.get(op.guard, PRED.dtype))
                lanes &= ~holds if op.negated else holds
            if op.members is not None and lanes:
                if missing := self._missing(op.members, lanes):
                    path.pc = pc
                    self._split(path, lanes)
                    path.missing = missing
                    return step
                self.unmet = None
            outcome = None
            if lanes:
                executed[pc] += 1
                outcome = op.run(self, lanes)
            if outcome is None:
                pc += 1
            elif type(outcome) is int and lanes == active:
                pc = outcome
            else:
                path.pc = pc
                self._split(path, lanes)
                self._redirect(path, outcome)
                return step
            if others and (pc in others or ops[pc].is_target):
                break
        path.pc = pc
        return step

    def _missing(self, members: int, lanes: int) -> int:
        absent = self.live & ~lanes
        return absent and absent & self.get(members, U32.dtype).item(first_lane(lanes))

    def _split(self, path: Path, lanes: int) -> None:
        """Send the lanes whose guard was false on to the next instruction."""
        if lanes != path.lanes:
            self.paths.append(Path(path.pc + 1, path.lanes & ~lanes))
            path.lanes = lanes

    def _redirect(self, path: Path, outcome: int | dict[int, int] | Wait | Signal) -> None:
        if isinstance(outcome, int):
            path.pc = outcome
        elif isinstance(outcome, Wait):
            path.pc, path.wait = path.pc + 1, outcome
        elif isinstance(outcome, dict):
            self.paths.remove(path)
            self.paths += [Path(pc, lanes) for pc, lanes in outcome.items()]
        else:
            self.paths.remove(path)
            self.live &= ~path.lanes
            if not self.live:
                self.cta.retire(self)
