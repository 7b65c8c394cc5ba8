"""What the user asked of a compilation, as plain data."""

from dataclasses import dataclass, replace
from typing import Literal

EditKind = Literal["insert-after", "insert-before", "replace", "skip"]
TEXT_STAGES = ("tile", "pipe", "nvgpu", "nvvm")
RUNGS = range(1, 10)


@dataclass(frozen=True)
class Edit:
    """One change to the pipeline. `text` is `PASS:NEW`, or `PASS` for a skip."""

    kind: EditKind
    text: str


@dataclass(frozen=True)
class Options:
    """The flags of a compilation. Nothing is checked until it starts, so a cache hit needs no MLIR."""

    target: str | None = None
    schedule: str = ""
    rung: int | None = None
    function: str | None = None
    line_info: bool = False
    cache: bool = True
    load: tuple[str, ...] = ()
    edits: tuple[Edit, ...] = ()
    tuned: bool = True
    """Whether a tuning record may choose the keys that `schedule` leaves open."""

    def with_schedule(self, overrides: str) -> "Options":
        """These options with some schedule keys added or changed."""
        return replace(self, schedule=",".join(filter(None, (self.schedule, overrides))))

    @property
    def runs_plugins(self) -> bool:
        """Whether code from outside mlsysc may shape the result."""
        return bool(self.load) or any(edit.kind != "skip" for edit in self.edits)
