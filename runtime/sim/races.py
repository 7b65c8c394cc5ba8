"""Happens-before, by vector clocks, and the shadow memory that finds races with it.

An agent is a warp or a barrier, and a clock maps agents to the latest time of theirs that its
holder is ordered after. An access is over at any of its `ends`. An ordinary access ends at once,
in its own warp. An asynchronous one has no end until a warp waits for it or it completes on a
barrier, so it conflicts with everything until then, however early its bytes were moved.

Proxy fences ride in the same clocks: `agent | FENCED_SHARED` is the latest time of that agent
that reached the holder by way of a `fence.proxy.async`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .hazards import Place, Violation
from .values import Array

Clock = dict[int, int]

FENCED_SHARED, FENCED_GLOBAL, FENCED_TENSOR = 1, 2, 3
AGENT_STRIDE = 4
WIDEST_GRANULE = 16
_MAX_DENSE_CELLS = 1 << 26


def join(clock: Clock, other: Clock) -> None:
    get = clock.get
    for agent, time in other.items():
        if time > get(agent, 0):
            clock[agent] = time


def fence_proxy(clock: Clock, fenced: int) -> None:
    clock.update({agent | fenced: time for agent, time in clock.items() if not agent % AGENT_STRIDE})


@dataclass(slots=True, eq=False)
class Access:
    """One instruction's use of memory or of a barrier."""

    who: str
    place: Place
    what: str  # A noun, such as "TMA load".
    ends: list[tuple[int, int]]
    last_wait: object = None  # The last barrier that its warp had passed.
    writes: bool = False
    strong: bool = False  # Atomic or volatile: two such accesses never race.
    async_proxy: bool = False
    needs_fence: bool = False  # The async proxy is ordered after it only by a proxy fence.
    swizzle: int | None = None
    is_used_at_once: bool = False  # A write whose readers cannot go on until they have its value.
    completion: str = ""  # What tells a program that it is over.

    def precedes(self, clock: Clock, fenced: int = 0) -> bool:
        for agent, time in self.ends:  # noqa: SIM110 (a generator costs more than the test)
            if clock.get(agent | fenced, 0) >= time:
                return True
        return False

    def __str__(self) -> str:
        return f"{self.what} by {self.who}"


class _History:
    """The last write of a granule and the reads since. Granules that agree share one."""

    __slots__ = ("reads", "write")

    def __init__(self, write: Access | None, reads: tuple[Access, ...]) -> None:
        self.write = write
        self.reads = reads


class _SparseCells(dict[int, Any]):
    """Stands in for the array of histories where the memory is too large for one."""

    def take(self, granules: Array) -> Array:
        return np.array([self.get(granule) for granule in granules.tolist()], object)

    def put(self, granules: Array, histories: Any) -> None:
        self.update(zip(granules.tolist(), np.broadcast_to(histories, granules.shape), strict=True))


class Shadow:
    """The history of one memory, in granules that shrink to the narrowest access so far."""

    def __init__(self, size: int, describe: Callable[[int], str], fenced: int, max_reads: int) -> None:
        self.describe = describe
        self.fenced = fenced
        self.max_reads = max_reads
        self.granule = WIDEST_GRANULE
        count = -(-size // WIDEST_GRANULE)
        self.cells: Any = np.empty(count, object) if size <= _MAX_DENSE_CELLS else _SparseCells()

    def _refine(self, granule: int) -> None:
        factor, self.granule = self.granule // granule, granule
        if isinstance(self.cells, _SparseCells):
            pairs = self.cells.items()
            self.cells = _SparseCells((at * factor + i, cell) for at, cell in pairs for i in range(factor))
        else:
            self.cells = np.repeat(self.cells, factor)

    def _granules(self, offsets: Array, size: int) -> Array:
        if size % self.granule:
            self._refine(size & -size)
        first = offsets.ravel() // self.granule
        return first if size == self.granule else (first[:, None] + np.arange(size // self.granule)).ravel()

    def last_write(self, offset: int) -> Access | None:
        history = self.cells.take(np.array([offset // self.granule]))[0]
        return history.write if history else None

    def record(
        self,
        offsets: Array,
        size: int,
        access: Access,
        clock: Clock,
        unchanged: Callable[[], Array] | None = None,
    ) -> None:
        """Check and note an access of `size` bytes at each offset.

        `unchanged` says at which offsets a store leaves the bytes as they are. Compilers let every
        warp that holds a copy of a value store it, and the order of such stores cannot matter.
        """
        granules = self._granules(offsets, size)
        cells = self.cells.take(granules)
        histories = cells.tolist()
        successors: dict[_History | None, Any] = dict.fromkeys(histories)
        written = _History(access, ()) if access.writes else None
        for history in successors:
            if history is None:
                successors[history] = written or _History(None, (access,))
                continue
            write, reads = history.write, history.reads
            if write and (fault := self._fault(write, access, clock)):
                here = cells == history
                if not (
                    unchanged and write.ends and unchanged()[here.reshape(offsets.size, -1).any(1)].all()
                ):
                    raise fault(write, access, self.describe(int(granules[here.argmax()]) * self.granule))
            unordered = [read for read in reads if not read.precedes(clock)]
            if access.async_proxy and self.fenced == FENCED_SHARED and not (write and write.is_used_at_once):
                # A read that is ordered may still be in flight, so an async write must not overtake it.
                unordered = [
                    read for read in reads if not read.precedes(clock, self.fenced * read.needs_fence)
                ]
            if written:
                for read in unordered:
                    if not (read.strong and access.strong):
                        offset = int(granules[histories.index(history)]) * self.granule
                        fault = _missing_fence if read.precedes(clock) else Race
                        raise fault(read, access, self.describe(offset))
            else:
                successors[history] = _History(write, (*unordered[-self.max_reads :], access))
        if written or len(successors) == 1:
            self.cells.put(granules, written or successors[histories[0]])
        else:
            self.cells.put(granules, np.fromiter(map(successors.get, histories), object, len(histories)))

    def _fault(
        self, write: Access, access: Access, clock: Clock
    ) -> Callable[[Access, Access, str], Violation] | None:
        if not write.precedes(clock):
            return None if write.strong and access.strong else Race
        if access.async_proxy:
            if write.needs_fence and not write.precedes(clock, self.fenced):
                return _missing_fence
            if not access.writes and None is not access.swizzle != write.swizzle is not None:
                return _swizzle_mismatch
        return None


def _verb(access: Access) -> str:
    return "writes" if access.writes else "reads"


def last_waits(accesses: Sequence[Access]) -> list[str]:
    return list(dict.fromkeys(f"{access.who} {access.last_wait}" for access in accesses if access.last_wait))


class Race(Violation):
    def __init__(self, earlier: Access, later: Access, where: str) -> None:
        state = "with nothing to order the two" if earlier.ends else "and may still be in flight"
        completion = f"; it is over only after {earlier.completion}" if earlier.completion else ""
        super().__init__(
            "race",
            f"the {later} {_verb(later)} {where}, racing with an earlier {earlier.what}",
            earlier.place.note(f"the {earlier} {_verb(earlier)} the same bytes {state}{completion}"),
            *last_waits([later, earlier]),
            place=later.place,
        )
        self.earlier = earlier
        self.where = where


def _missing_fence(earlier: Access, access: Access, where: str) -> Violation:
    return Violation(
        "proxy-fence",
        f"the {access} {_verb(access)} {where} through the async proxy, "
        f"with no proxy fence after its {earlier.what}",
        earlier.place.note(f"the {earlier} {_verb(earlier)} it through the generic proxy"),
        "put fence.proxy.async before the first side signals, or after the second has waited",
        place=access.place,
    )


def _swizzle_mismatch(write: Access, access: Access, where: str) -> Violation:
    return Violation(
        "swizzle",
        f"the {access} reads {where} with swizzle {access.swizzle}, but it holds swizzle {write.swizzle}",
        write.place.note(f"the {write} wrote it"),
        place=access.place,
    )
