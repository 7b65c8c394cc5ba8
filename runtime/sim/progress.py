"""Tell the user of a long run how far it is, and how long it will take."""

import math
import sys
from collections.abc import Callable
from time import monotonic
from typing import Any

from .machine import Machine

QUIET_SECONDS = 2.0
LONG_SECONDS = 30.0
_SETTLING = 2.0
_ALMOST = 0.99  # Only the last exit shows that a run is over.


def duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} seconds"


class Progress:
    """Reports the share of the clusters that have exited, or of the results that have been written.

    The second matters for a persistent kernel, whose first CTA may take minutes.
    """

    def __init__(
        self, listener: Callable[[float], None] | bool | None, kernel: str, result_bytes: int
    ) -> None:
        self.listener = listener
        self.kernel = kernel
        self.result_bytes = result_bytes
        self.start = monotonic()
        self.fraction = 0.0
        self.estimate_at = QUIET_SECONDS
        self.bar: Any = None

    def update(self, machine: Machine) -> None:
        written = machine.counters.global_written_bytes / self.result_bytes if self.result_bytes else 0.0
        fraction = max(min(written, _ALMOST), machine.finished_clusters / machine.total_clusters)
        if callable(self.listener):
            if fraction > self.fraction:
                self.listener(fraction)
        elif self.listener is not False:
            self._show(fraction)
        self.fraction = fraction

    def _show(self, fraction: float) -> None:
        elapsed = monotonic() - self.start
        if fraction and not self.fraction:
            # The first CTA to finish a tile is ahead of the others that share the time.
            self.estimate_at = max(QUIET_SECONDS, _SETTLING * elapsed)
        if elapsed < QUIET_SECONDS:
            return
        from tqdm import tqdm  # Most runs are over before they need it.

        if fraction and elapsed >= self.estimate_at:
            self.estimate_at = math.inf
            if (total := elapsed / fraction) >= LONG_SECONDS:
                tqdm.write(f"note: simulating {self.kernel} will take about {duration(total)}", sys.stderr)
        if self.bar is None:
            self.bar = tqdm(
                desc=f"simulating {self.kernel}",
                total=1.0,
                initial=fraction,
                bar_format="{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}",
                leave=False,
                disable=None,  # Where standard error is not a terminal.
            )
        self.bar.update(fraction - self.bar.n)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
