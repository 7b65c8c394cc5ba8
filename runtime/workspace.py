"""Places a program's workspace in one allocation, where buffers that are never live together share memory.

A buffer is live from the first launch that is given it to the last. A launch that starts early touches no
memory until the one before has finished, so it needs no longer lifetimes. export/support.c places alike.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from mlsysc.runtime.manifest import IntegerParam, Manifest

ALIGNMENT = 256


@dataclass(frozen=True)
class Arena:
    size: int
    offsets: dict[int, int]
    """In bytes, by value."""


def lifetimes(manifest: Manifest) -> dict[int, range]:
    """The launches, of any variant, during which each buffer is live. The buffers are in order of birth."""
    buffers = [value for value in manifest.values if value.kind == "workspace"]
    # Clearing comes before the first launch.
    uses: dict[int, list[int]] = {value.index: [0] if value.clear else [] for value in buffers}
    for variant in manifest.variants:
        for position, launch in enumerate(variant.launches):
            for param in launch.params:
                if not isinstance(param, IntegerParam) and param.value in uses:
                    uses[param.value].append(position)
    spans = {index: range(min(at, default=0), max(at, default=0) + 1) for index, at in uses.items()}
    return dict(sorted(spans.items(), key=lambda item: item[1].start))


def place(manifest: Manifest, shapes: Sequence[tuple[int, ...]]) -> Arena:
    """Each buffer takes the lowest gap that holds it when it is born."""
    offsets, size = {}, 0
    live: list[tuple[int, int, int]] = []
    for index, life in lifetimes(manifest).items():
        needed = -(-math.prod(shapes[index]) * manifest.values[index].dtype.size // ALIGNMENT) * ALIGNMENT
        live, offset = sorted(block for block in live if block[2] > life.start), 0
        for start, end, _ in live:
            if start - offset >= needed:
                break
            offset = end
        if needed:
            live.append((offset, offset + needed, life.stop))
        offsets[index], size = offset, max(size, offset + needed)
    return Arena(size, offsets)
