"""What the simulator raises when a kernel breaks a rule of the hardware."""

from __future__ import annotations

from dataclasses import dataclass

from mlsysc.errors import HazardError


@dataclass(frozen=True)
class Place:
    """Where an instruction is: in the PTX, and in the user's source if `.loc` says."""

    opcode: str
    ptx_line: int
    source: tuple[str, int, int] | None

    @property
    def line(self) -> str:
        return f"{self.source[0]}:{self.source[1]}" if self.source else f"<ptx>:{self.ptx_line}"

    def __str__(self) -> str:
        return f"{self.line}:{self.source[2]}" if self.source else self.line

    def note(self, text: str) -> str:
        return f"{self}: note: {text}"


class Hazard(HazardError):
    """A race, deadlock or fault. `kind` is its class, and `seed` replays it."""

    def __init__(self, text: str, kind: str = "", seed: int = 0) -> None:
        super().__init__(text)
        self.kind = kind
        self.seed = seed


class Violation(Exception):
    """A hazard on its way up to the scheduler, which knows the instruction and the seed."""

    def __init__(self, kind: str, message: str, *notes: str, place: Place | None = None) -> None:
        super().__init__(message)
        self.kind = kind
        self.message = message
        self.notes = [note if ": note: " in note else f"note: {note}" for note in notes if note]
        self.place = place

    def report(self, kernel: str, seed: int) -> Hazard:
        lines = [f"{self.place or '<ptx>'}: error: {self.kind}: {self.message}", *self.notes]
        where = f"{self.place.opcode} at line {self.place.ptx_line} of the PTX of " if self.place else ""
        lines.append(f"note: simulated {where}kernel {kernel}; seed {seed} replays this run")
        return Hazard("\n".join(lines), self.kind, seed)
