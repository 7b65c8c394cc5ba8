"""The registers of a warp."""

import math
from typing import Any

import numpy as np

from .hazards import Violation
from .program import Program
from .special import Seat
from .values import (
    ALL_LANES,
    NEVER_WRITTEN,
    WARP_SIZE,
    Array,
    Deferred,
    DType,
    Poisoned,
    lane_flags,
    lane_indices,
)


class Registers:
    def __init__(self, program: Program, seat: Seat, name: str) -> None:
        self.name = name
        self.live = (1 << min(WARP_SIZE, math.prod(seat.block) - seat.warp * WARP_SIZE)) - 1
        self.dtypes = program.dtypes
        self.regs: list[Any] = program.initial.copy()
        for slot, value in program.per_warp:
            self.regs[slot] = np.full(WARP_SIZE, value(seat)).astype(self.dtypes[slot])

    def value(self, slot: int) -> Array | Poisoned:
        value: Array | Poisoned | Deferred = self.regs[slot]
        return value if type(value) is np.ndarray or not isinstance(value, Deferred) else value.resolve()

    def get(self, slot: int, dtype: DType) -> Array:
        """The lanes of a register, poisoned or not."""
        value = self.regs[slot]
        if type(value) is not np.ndarray:
            value = self.value(slot)
            value = value.values if isinstance(value, Poisoned) else value
        result: Array = value if value.dtype is dtype else value.view(dtype)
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
