"""The state of an mbarrier, and the rules for its use (PTX ISA 9.7.13.15).

A barrier is an agent whose time is its count of finished phases, so a warp's clock says how many
it knows of. Each rule asks what that knowledge guarantees, not what happened on this run.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ..addressing import locate, require_aligned
from ..grid import Cta, Warp, shared_name
from ..hazards import Place, Violation
from ..paths import Wait
from ..races import Access, Clock, join, last_waits
from ..values import Array

BARRIER_BYTES = 8
MAX_COUNT = (1 << 20) - 1
_MARK = b"mbarrier"  # Stands in shared memory for the opaque object, to show when it is overwritten.


@dataclass(frozen=True)
class _Passed:
    """The last wait of a warp, for reports."""

    barrier: str
    parity: int
    phase: int
    place: Place

    def __str__(self) -> str:
        why = f"on phase {self.phase}" if self.phase >= 0 else "at once, before any phase had finished"
        return f"last waited at {self.place} on {self.barrier} with parity {self.parity}, and passed {why}"


class Barriers(dict[int, "Mbarrier"]):
    """A CTA's initialised mbarriers, by offset."""

    def __init__(self, cta: Cta) -> None:
        super().__init__()


def _name(cta: Cta, offset: int) -> str:
    name, within = shared_name(cta.machine.config, cta.machine.program, offset)
    place = name if not within and name != "shared memory" else f"at byte {within} of {name}"
    return f"barrier {place} in {cta.name}"


def position(warp: Warp, space: str, address: int) -> tuple[Cta, int]:
    require_aligned(warp, address, BARRIER_BYTES, "an mbarrier")
    region, offset = locate(warp, space, address, BARRIER_BYTES, True)
    if region.space != "shared":
        raise Violation("barrier-init", f"{warp.name} uses {region.describe(offset)} as an mbarrier")
    return warp.cta.cluster.owner(region), offset


def find(warp: Warp, cta: Cta, offset: int) -> Mbarrier:
    """The barrier at an offset, whose initialisation the warp must be ordered after."""
    barrier = cta.unit(Barriers).get(offset)
    if barrier is None:
        raise Violation(
            "barrier-init",
            f"{warp.name} uses {_name(cta, offset)}, which is not initialised",
            "one thread must run mbarrier.init, and a CTA or cluster barrier must follow before any use",
        )
    if cta.machine.config.check and not barrier.init.precedes(warp.clock):
        raise Violation(
            "barrier-init",
            f"{warp.name} uses {barrier.name} with no order after its initialisation",
            barrier.init.place.note(f"{barrier.init.who} initialises it"),
            f"put a {'CTA' if cta is warp.cta else 'cluster'} barrier between the two",
        )
    if barrier.memory.tobytes() != _MARK:
        write = cta.shared.shadow.last_write(offset) if cta.shared.shadow else None
        note = write.place.note(f"the {write} wrote it") if write else ""
        raise Violation("barrier-init", f"{warp.name} uses {barrier.name}, which was overwritten", note)
    return barrier


class Mbarrier:
    def __init__(self, warp: Warp, cta: Cta, offset: int, count: int) -> None:
        self.cta = cta
        self.offset = offset
        self.name = _name(cta, offset)
        if not 1 <= count <= MAX_COUNT:
            raise Violation(
                "barrier-init", f"{self.name} is given a count of {count}, outside 1 to {MAX_COUNT}"
            )
        self.init = warp.access("mbarrier.init")
        self.memory = cta.shared.data[offset : offset + BARRIER_BYTES]
        self.memory[:] = list(_MARK)
        self.agent = cta.machine.new_agent()
        self.check = cta.machine.config.check
        self.count = count
        self.phase = 0
        self.finished: Clock = {}  # What a wait for the last finished phase learns.
        self.sleepers: list[Wait] = []
        self._reset()

    def _reset(self) -> None:
        self.pending = self.count
        self.expected_bytes = self.issued_bytes = self.landed_bytes = 0
        self.clock: Clock = {}
        self.arrivals: list[Access] = []
        self.waits: dict[int, Access] = {}  # Those that passed on the previous phase, by warp.

    def status(self) -> str:
        text = f"phase {self.phase} has {self.count - self.pending} of {self.count} arrivals"
        if self.expected_bytes or self.issued_bytes:
            text += f" and {self.landed_bytes} of {self.expected_bytes} expected bytes"
        return text

    def _require_current(self, access: Access, clock: Clock, kind: str, advice: str) -> None:
        """What is not ordered after the end of the previous phase could count towards that one."""
        if self.check and clock.get(self.agent, 0) < self.phase:
            raise Violation(
                kind,
                f"the {access} reaches {self.name} in phase {self.phase}, "
                f"with no order after the end of phase {self.phase - 1}",
                self.init.place.note(f"the barrier is initialised with a count of {self.count}"),
                *last_waits([access]),
                advice,
                place=access.place,
            )

    def arrive(self, access: Access, clock: Clock, count: int = 1, drop: bool = False) -> None:
        self._require_current(
            access, clock, "arrival-count", "more threads arrive than the count says, or one skips its wait"
        )
        if count > self.pending:
            raise Violation(
                "arrival-count",
                f"the {access} adds {count} to {self.name}, whose {self.status()}",
                self.init.place.note(f"the barrier is initialised with a count of {self.count}"),
                *(other.place.note(f"{other.who} has arrived") for other in self.arrivals[:2]),
                place=access.place,
            )
        self.arrivals.append(access)
        self.pending -= count
        self.count -= count * drop
        join(self.clock, clock)
        self._settle(access)

    def expect(self, access: Access, clock: Clock, size: int) -> None:
        self._require_current(access, clock, "arrival-count", "more threads arrive than the count says")
        self.expected_bytes += size
        if self.expected_bytes - self.landed_bytes > MAX_COUNT:
            raise Violation(
                "byte-count", f"{self.name} expects {self.expected_bytes} bytes, over {MAX_COUNT}"
            )

    def deliver(
        self,
        warp: Warp,
        access: Access,
        clock: Clock,
        offsets: Array,
        size: int,
        move: Callable[[], None],
        to: Cta | None = None,
    ) -> None:
        """Start a write of `size` bytes at each offset of shared memory, which counts here when it lands."""
        access.completion, total = f"phase {self.phase} of {self.name}", offsets.size * size
        self.cta.visit(access)
        # Too few expected bytes would otherwise show up as the race that they cause.
        advice = "that phase expects too few bytes, or the copy does not wait for its slot"
        self._require_current(access, clock, "byte-count", advice)
        warp.record((to or self.cta).shared, offsets, size, access)
        self.issued_bytes += total
        self._settle(access)

        def finish() -> None:
            self.cover(access)
            move()
            join(self.clock, clock)
            self.landed_bytes += total
            self._settle(access)

        warp.machine.later(finish, access.place)

    def complete(self, access: Access, size: int) -> None:
        self.issued_bytes += size
        self.landed_bytes += size
        self._settle(access)

    def cover(self, access: Access) -> None:
        """Let the end of the current phase stand for the end of an asynchronous access."""
        access.ends.append((self.agent, self.phase + 1))

    def _settle(self, cause: Access) -> None:
        if self.pending:
            return
        if self.issued_bytes > self.expected_bytes:
            raise Violation(
                "byte-count",
                f"phase {self.phase} of {self.name} expects {self.expected_bytes} bytes, "
                f"but copies of {self.issued_bytes} bytes signal it",
                *(other.place.note(f"{other.who} has arrived") for other in self.arrivals[:2]),
                place=cause.place,
            )
        if self.landed_bytes == self.expected_bytes:
            self._finish_phase(cause)

    def _finish_phase(self, cause: Access) -> None:
        for wait in self.waits.values():
            if not wait.precedes(self.clock):
                raise Violation(
                    "parity",
                    f"phase {self.phase} of {self.name} can end before {wait.who} has waited for "
                    "the one before, and that wait would then hang",
                    cause.place.note(f"the {cause} ends the phase"),
                    self.init.place.note(f"the barrier is initialised with a count of {self.count}"),
                    *last_waits([cause]),
                    place=wait.place,
                )
        self.phase += 1
        self.finished = self.clock | {self.agent: self.phase}
        self._reset()
        self.cta.machine.changes += 1
        for sleeper in self.sleepers:
            self.cta.machine.end_poll(sleeper)
        self.sleepers.clear()

    def try_wait(self, warp: Warp, parity: int) -> bool:
        if self.phase % 2 == parity:
            return False
        known = warp.clock.get(self.agent, 0)
        if self.check and known < self.phase - 1:
            raise Violation(
                "parity",
                f"{warp.name} passes {self.name} with parity {parity} on phase {self.phase - 1}, but "
                f"could have passed two phases earlier: it is ordered after only {known} of its phases",
                *last_waits([warp.access("wait")]),
            )
        join(warp.clock, self.finished)
        warp.unmet = None
        warp.last_wait = _Passed(self.name, parity, self.phase - 1, warp.op.place)
        if self.check:
            self.waits[warp.agent] = warp.access("wait")
            warp.recent_waits.append(self.waits[warp.agent])
        return True

    def sleep(self, warp: Warp, parity: int) -> Wait:
        wait = warp.machine.poll(
            warp, lambda: f"on {self.name} with parity {parity}; its {self.status()}", False
        )
        self.sleepers = [*(sleeper for sleeper in self.sleepers if not sleeper.over), wait]
        return wait
