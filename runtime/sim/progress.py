"""Tell the user of a long run how far it is, and how long it will take."""

import sys
from collections.abc import Callable
from time import monotonic
from typing import Any

from .machine import Machine

QUIET_SECONDS = 2.0
LONG_SECONDS = 30.0


def duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} seconds"


class Progress:
    """Reports the share of the clusters that have finished, or of `flops` if the caller knows them."""

    def __init__(self, listener: Callable[[float], None] | bool | None, kernel: str, flops: int) -> None:
        self.listener = listener
        self.kernel = kernel
        self.flops = flops
        self.start = monotonic()
        self.fraction = 0.0
        self.estimated = False
        self.bar: Any = None

    def update(self, machine: Machine) -> None:
        by_flops = min(1.0, machine.counters.flops / self.flops) if self.flops else 0.0
        fraction = max(by_flops, machine.finished_clusters / machine.total_clusters)
        if callable(self.listener):
            if fraction > self.fraction:
                self.listener(fraction)
        elif self.listener is not False:
            self._show(fraction)
        self.fraction = fraction

    def _show(self, fraction: float) -> None:
        elapsed = monotonic() - self.start
        if elapsed < QUIET_SECONDS:
            return
        from tqdm import tqdm  # Most runs are over before they need it.

        if fraction and not self.estimated:
            self.estimated = True
            if (total := elapsed / fraction) >= LONG_SECONDS:
                tqdm.write(f"note: simulating {self.kernel} will take about {duration(total)}", sys.stderr)
        if self.bar is None:
            layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
            title = f"simulating {self.kernel}"
            # With disable=None there is no bar where standard error is not a terminal.
            self.bar = tqdm(
                total=1.0, initial=fraction, desc=title, bar_format=layout, leave=False, disable=None
            )
        self.bar.update(fraction - self.bar.n)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
