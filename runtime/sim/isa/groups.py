"""Commit groups: each thread's asynchronous copies, in the order that it can wait for them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..grid import Warp
from ..races import Access
from ..values import WARP_SIZE, Array, lane_flags, lanes_of


class Once:
    """The data movement of an asynchronous operation, which happens at the first call."""

    def __init__(self, action: Callable[[], None]) -> None:
        self.action: Callable[[], None] | None = action

    def __call__(self) -> None:
        action, self.action = self.action, None
        if action:
            action()


@dataclass(slots=True, eq=False)
class Copy:
    lanes: int  # Those that have not yet waited for it.
    group: Array  # For each lane, how many groups it had committed before.
    move: Once
    accesses: list[Access]


class Groups:
    """The copies of one warp that its threads have yet to wait for."""

    def __init__(self) -> None:
        self.committed: Array = np.zeros(WARP_SIZE, np.int64)
        self.copies: list[Copy] = []

    def add(self, warp: Warp, lanes: int, move: Once, accesses: list[Access]) -> None:
        self.copies.append(Copy(lanes, self.committed, move, accesses))
        if warp.machine.early():
            move()

    def commit(self, lanes: int) -> None:
        self.committed = self.committed + lane_flags(lanes)

    def wait(self, warp: Warp, lanes: int, pending: int) -> None:
        """Finish all but the newest `pending` groups of each lane."""
        limit = self.committed - pending
        group, covered = None, 0
        for copy in self.copies:
            if copy.group is not group:
                group, covered = copy.group, lanes & lanes_of(copy.group < limit)
            if copy.lanes & covered:
                copy.lanes &= ~covered
                copy.move()
                if not copy.lanes:
                    for access in copy.accesses:
                        access.ends.append(warp.now)
        self.copies = [copy for copy in self.copies if copy.lanes]

    def drain(self) -> None:
        """Copies that nobody waits for still happen."""
        for copy in self.copies:
            copy.move()
