"""A kernel made ready to run: one closure an instruction, over numbered register slots."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np

from .hazards import Place
from .memory import MAX_ACCESS_BYTES, RANK_SHIFT, global_base, round_up
from .special import Getter, Seat
from .syntax import Kernel, Module, Variable, ptx_error
from .values import TYPES, UNSIGNED, WARP_SIZE, Array, DType, Value, unwritten_register

RESERVED_SHARED_BYTES = 1024  # The system keeps the first KiB of a CTA's shared memory.
MAX_LOCAL_BYTES = 512 << 10


class Signal(Enum):
    EXIT = 0


@dataclass(slots=True, eq=False)
class Op:
    run: Callable[[Any, int], Any]  # A `grid.Run`.
    place: Place
    guard: int | None = None  # The slot of its predicate.
    negated: bool = False
    members: int | None = None  # The slot of the mask of lanes that must execute it together.
    meets: str = ""  # Lanes at different instructions of this family count as together.
    targets: tuple[int, ...] = ()
    falls_through: bool = True
    is_target: bool = False
    rank: int = 0


class Program:
    """The ops of one kernel, with the layout of its registers and variables."""

    def __init__(self, module: Module, kernel: Kernel) -> None:
        self.module = module
        self.kernel = kernel
        self.ops: list[Op] = []
        self.initial: list[Value] = []  # Constants live in slots too, so all operands read alike.
        self.dtypes: list[DType] = []
        self.per_warp: list[tuple[int, Getter]] = []
        self.features: set[str] = set()  # What handlers note about the kernel as a whole.
        self.globals: list[Variable] = []
        self.shared: list[Variable] = []
        self.offsets: dict[Variable, int] = {}
        self.local_bytes = 0
        self.static_shared_end = RESERVED_SHARED_BYTES
        self._dynamic_alignment = MAX_ACCESS_BYTES
        self._slots: dict[object, int] = {}
        self.parameter_bytes = 0
        for parameter in kernel.parameters:
            self.offsets[parameter] = round_up(self.parameter_bytes, parameter.align)
            self.parameter_bytes = self.offsets[parameter] + parameter.size

    @property
    def dynamic_shared_start(self) -> int:
        return round_up(self.static_shared_end, self._dynamic_alignment)

    def _slot(self, key: object, size: int, initial: Value) -> int:
        if key not in self._slots:
            self._slots[key] = len(self.initial)
            self.initial.append(initial)
            self.dtypes.append(UNSIGNED[size])
        return self._slots[key]

    def register(self, variable: Variable, name: str) -> int:
        size = TYPES[variable.type].size
        return self._slot((variable, name), size, unwritten_register(size))

    def sink(self, size: int) -> int:
        return self._slot(("_", size), size, unwritten_register(size))

    def constant(self, raw: bytes) -> int:
        values: Array = np.frombuffer(raw * WARP_SIZE, UNSIGNED[len(raw)])
        return self._slot(raw, len(raw), values)

    def computed(self, key: object, size: int, value: Getter) -> int:
        """A slot that is filled when a warp starts."""
        if (key, size) not in self._slots:
            self.per_warp.append((self._slot((key, size), size, unwritten_register(size)), value))
        return self._slots[key, size]

    def address_of(self, variable: Variable, offset: int, size: int) -> int:
        """A slot that holds the address of a variable within its state space."""
        if variable not in self.offsets:
            self._place(variable)

        def address(seat: Seat) -> int:
            if variable.space != "shared":
                return self.offsets[variable] + offset
            start = self.offsets[variable] if variable.size else self.dynamic_shared_start
            return (seat.rank << RANK_SHIFT) + start + offset

        return self.computed((variable, offset), size, address)

    def _place(self, variable: Variable) -> None:
        if variable.space == "shared" and not variable.size:
            self.offsets[variable] = 0
            self._dynamic_alignment = max(self._dynamic_alignment, variable.align)
        elif variable.space == "shared":
            self.offsets[variable] = round_up(self.static_shared_end, variable.align)
            self.static_shared_end = self.offsets[variable] + variable.size
            self.shared.append(variable)
        elif variable.space == "local":
            self.offsets[variable] = round_up(self.local_bytes, variable.align)
            self.local_bytes = round_up(self.offsets[variable] + variable.size, MAX_ACCESS_BYTES)
            if self.local_bytes > MAX_LOCAL_BYTES:
                raise ptx_error(
                    variable.line, f"a thread has at most {MAX_LOCAL_BYTES} bytes of local memory"
                )
        else:
            self.offsets[variable] = global_base(len(self.globals))
            self.globals.append(variable)
