"""What a profiled program leaves in its last result, an i32 array of [kernel, CTA, track, row, field].

A track is one warpgroup. Its first two rows describe it, and each later one is a span.
"""

from typing import NamedTuple

FIELDS = 4
"""Words in a row, which one instruction stores."""
HEADER_ROWS = 2
LAUNCH_KEY = "profile"
"""Where a launch in the manifest names its `tracks` and its `sites`."""


class Summary(NamedTuple):
    """Row 0."""

    spans: int
    """How many there were, though the rows may not hold them all."""
    sm: int


class Clocks(NamedTuple):
    """Row 1: the low words of the SM's cycle counter and of the GPU's nanoseconds, at a role's two ends."""

    first_cycle: int
    last_cycle: int
    first_nanosecond: int
    last_nanosecond: int


class Span(NamedTuple):
    first_cycle: int
    last_cycle: int
    site: int
