"""What an estimate says."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

BUSY = 0.6
"""Where no unit is busier than this, the kernel is held up by its waits."""


class Wait(NamedTuple):
    line: str
    role: str
    waits_for: str
    share: float
    """Of the time of the role's warp that waits there longest."""


class Track(NamedTuple):
    """The start of one warp's life."""

    name: str
    spans: list[tuple[float, float, str, str]]
    """Microseconds from and to, what it waits for or nothing while it works, and the source line."""


@dataclass(frozen=True)
class KernelEstimate:
    kernel: str
    microseconds: float
    ctas: int
    resident: int
    """The CTAs that fit on one SM."""
    megahertz: float
    loads: dict[str, float]
    """The share of the time for which each unit is busy, the busiest first."""
    waits: list[Wait]
    tracks: list[Track] = field(repr=False)

    @property
    def limit(self) -> str:
        return next(iter(self.loads))

    @property
    def is_waiting(self) -> bool:
        return self.loads[self.limit] < BUSY


@dataclass(frozen=True)
class Estimate:
    """The predicted time of one call, with its inputs in DRAM and the card under sustained load."""

    card: str
    variant: str
    kernels: list[KernelEstimate]
    assumptions: list[str]

    @property
    def microseconds(self) -> float:
        return sum(kernel.microseconds for kernel in self.kernels)

    @property
    def limit(self) -> str:
        """The busiest unit in the longest kernel."""
        return max(self.kernels, key=lambda kernel: kernel.microseconds).limit if self.kernels else "none"

    def as_dict(self) -> dict[str, Any]:
        kernels = [
            {key: value for key, value in vars(kernel).items() if key != "tracks"}
            | {"limit": kernel.limit, "waits": [wait._asdict() for wait in kernel.waits]}
            for kernel in self.kernels
        ]
        return {"microseconds": self.microseconds, "limit": self.limit, **vars(self), "kernels": kernels}

    def perfetto(self) -> dict[str, Any]:
        """The Trace Event Format: a process for each kernel, and a thread for each warp that was replayed."""
        events: list[dict[str, Any]] = []
        origin, threads = 0.0, 0
        for process, kernel in enumerate(self.kernels, 1):
            events.append(
                {"ph": "M", "name": "process_name", "pid": process, "args": {"name": kernel.kernel}}
            )
            for threads, track in enumerate(kernel.tracks, threads + 1):  # noqa: B020
                where = {"pid": process, "tid": threads}
                events.append({"ph": "M", "name": "thread_name", **where, "args": {"name": track.name}})
                for start, end, waits_for, line in track.spans:
                    kind = {
                        "name": f"wait for {waits_for}" if waits_for else "work",
                        "cat": "wait" if waits_for else "work",
                    }
                    times = {"ts": origin + start, "dur": end - start}
                    events.append({"ph": "X", **kind, **where, **times, "args": {"source": line}})
            origin += kernel.microseconds
        return {
            "traceEvents": events,
            "displayTimeUnit": "ns",
            "otherData": {"device": f"estimate for {self.card}"},
        }
