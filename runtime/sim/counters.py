"""What a launch did, in numbers."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, fields
from functools import lru_cache
from typing import Any

import numpy as np

BANKS, BANK_BYTES = 32, 4


@dataclass
class Counters:
    """Totals over one launch. Add two to get the totals of both."""

    instructions: int = 0  # Counted once a warp.
    global_read_bytes: int = 0
    global_written_bytes: int = 0
    shared_read_bytes: int = 0
    shared_written_bytes: int = 0
    tma_copies: int = 0
    mmas: int = 0  # Counted once for the warp or warpgroup that issues one.
    flops: int = 0  # Of the MMAs.
    bank_conflicts: Counter[str] = field(default_factory=Counter)  # Extra wavefronts by "file:line".
    opcodes: Counter[str] = field(default_factory=Counter)

    def __add__(self, other: Counters) -> Counters:
        return Counters(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))

    def as_dict(self) -> dict[str, Any]:
        return {k: dict(v) if isinstance(v, Counter) else v for k, v in vars(self).items()}

    def __str__(self) -> str:
        rows = [
            ("instructions", f"{self.instructions:,}"),
            ("global memory", f"{self.global_read_bytes:,} B read, {self.global_written_bytes:,} B written"),
            ("shared memory", f"{self.shared_read_bytes:,} B read, {self.shared_written_bytes:,} B written"),
            ("TMA copies", f"{self.tma_copies:,}"),
            ("MMAs", f"{self.mmas:,} ({self.flops:,} FLOP)"),
            ("bank conflicts", f"{self.bank_conflicts.total():,}"),
            *(("", f"{count:,} at {line}") for line, count in self.bank_conflicts.most_common()),
        ]
        return "\n".join(f"{name:<16}{text}" for name, text in rows)


@lru_cache(maxsize=8192)
def extra_wavefronts(offsets: bytes, lanes: int, size: int) -> int:
    """How many more passes than the least a warp's access to shared memory takes.

    Lanes are served 32, 16 or 8 at a time for accesses of up to 4, 8 or 16 bytes. Within such a
    group, different words of one bank take turns, and lanes that name the same word share it.
    """
    group_size = BANKS * BANK_BYTES // max(size, BANK_BYTES)
    active = (lane for lane in range(BANKS) if lanes >> lane & 1)
    groups: dict[int, set[int]] = {}
    for lane, offset in zip(active, np.frombuffer(offsets, np.int64).tolist(), strict=False):
        groups.setdefault(lane // group_size, set()).add(offset // BANK_BYTES)
    return sum(max(Counter(word % BANKS for word in words).values()) - 1 for words in groups.values())
