"""A warp's share of a `wgmma` accumulator, and the rules for its registers (PTX ISA 9.7.15.7).

While MMAs are in flight, each register holds a `Cell` that refuses to be read. A `mov` copies the
cell, as ptxas coalesces such copies, and a chained MMA recognises it wherever it has gone.
"""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Sequence
from typing import Any, Protocol

from ..grid import Warp
from ..hazards import Place, Violation
from ..races import Access
from ..values import WARP_SIZE, Array, Deferred, Poisoned, Type, lanes_of
from . import fragments


class InFlight(Protocol):
    """An MMA that a warp has yet to wait for."""

    def retire(self, warp: Warp) -> None: ...


class Accumulator:
    def __init__(self, warp: Warp, type: Type, count: int) -> None:
        self.who = warp.name
        self.type = type
        self.packed = type.size == 2
        self.cells = [Cell(self, index) for index in range(count)]
        self.in_flight = 0
        self.place: Place = warp.op.place  # Of the latest MMA.
        self.matrix: Array | None = None
        self.poison: Array | None = None
        self.origin = ""
        self._registers: list[Array | Poisoned] = []

    def load(self, warp: Warp, slots: Sequence[int]) -> None:
        first = warp.regs[slots[0]]
        if isinstance(first, Cell) and first.owner.holds(warp, slots) and not first.owner.in_flight:
            self.matrix, self.poison, self.origin = first.owner.matrix, first.owner.poison, first.owner.origin
            return
        words, poison, self.origin = fragments.registers(warp, slots)
        self.matrix = fragments.accumulator_matrix(words.view(self.type.dtype), self.packed)
        if poison is not None:
            self.poison = fragments.accumulator_matrix(poison.repeat(1 + self.packed, 1), self.packed)

    def holds(self, warp: Warp, slots: Sequence[int]) -> bool:
        cells = self.cells
        return len(slots) == len(cells) and all(map(operator.is_, map(warp.regs.__getitem__, slots), cells))

    def register(self, index: int) -> Array | Poisoned:
        if self.in_flight:
            raise Violation(
                "wgmma-wait",
                f"{self.who} uses an accumulator that a wgmma may still be writing",
                self.place.note("this wgmma writes it"),
                "commit it, and run a wgmma.wait_group that covers it first",
            )
        if not self._registers:
            assert self.matrix is not None
            self._registers = list(fragments.accumulator_registers(self.matrix, self.packed))
            if self.poison is not None:
                for at, flags in enumerate(fragments.accumulator_registers(self.poison, self.packed)):
                    if lanes := lanes_of(flags.reshape(WARP_SIZE, -1).all(1)):
                        values: Any = self._registers[at]
                        self._registers[at] = Poisoned(values, lanes, self.origin)
        return self._registers[index]


class Cell(Deferred):
    __slots__ = ("index", "owner")

    def __init__(self, owner: Accumulator, index: int) -> None:
        self.owner = owner
        self.index = index

    def resolve(self) -> Array | Poisoned:
        return self.owner.register(self.index)


class Pipeline:
    """One warp's MMAs in flight, and its registers as they were at its last `wgmma.fence`."""

    def __init__(self) -> None:
        self.open: list[InFlight] = []
        self.groups: deque[list[InFlight]] = deque()
        self.fenced: list[Any] | None = None
        self._fenced_ids: set[int] = set()

    def fence(self, warp: Warp) -> None:
        self.fenced, self._fenced_ids = warp.regs.copy(), set()

    def require_fenced(self, warp: Warp, slots: Sequence[int], what: str) -> None:
        if self.fenced is None:
            raise Violation(
                "wgmma-fence", f"{warp.name} issues its first wgmma with no wgmma.fence before it"
            )
        for slot in slots:
            value = warp.regs[slot]
            if value is self.fenced[slot] or isinstance(value, Cell):
                continue
            # It may be a copy of a value from before the fence, but constants are made by their mov.
            if not self._fenced_ids:
                self._fenced_ids = set(map(id, self.fenced)) - set(map(id, warp.machine.program.initial))
            if id(value) not in self._fenced_ids and not isinstance(value, Poisoned):
                raise Violation(
                    "wgmma-fence",
                    f"{warp.name} writes the {what} of a wgmma after its last wgmma.fence",
                    "put a wgmma.fence between the write and the wgmma",
                )

    def accumulator(self, warp: Warp, slots: Sequence[int], type: Type, reads: bool) -> Accumulator:
        """Claim registers for an MMA: as the next link of a chain in flight, or as a new one."""
        first = warp.regs[slots[0]]
        if isinstance(first, Cell) and first.owner.in_flight and first.owner.holds(warp, slots):
            accumulator = first.owner
        else:
            accumulator = Accumulator(warp, type, len(slots))
            if warp.machine.config.check:
                self.require_fenced(warp, slots if reads else (), "accumulator")
            if reads:
                accumulator.load(warp, slots)
            for slot, cell in zip(slots, accumulator.cells, strict=True):
                warp.regs[slot] = cell
        accumulator.in_flight += 1
        accumulator.place = warp.op.place
        return accumulator


def take_recent_waits(warp: Warp) -> list[Access]:
    waits = list(warp.recent_waits)
    warp.recent_waits.clear()
    return waits
