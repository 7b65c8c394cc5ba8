"""The units of one SM, and its share of L2 and DRAM. Each serves one request at a time."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

from mlsysc.compiler.estimate.cards import Card
from mlsysc.compiler.estimate.memory import LINE_BYTES
from mlsysc.compiler.estimate.phases import Phase
from mlsysc.dialects.target import WARP_SIZE

SCHEDULERS = 4
TENSOR, ISSUE, INTEGER, SPECIAL = "tensor cores", "issue slots", "integer units", "special function units"
SHARED, PORT, L2, DRAM = "shared memory", "the SM's path to L2", "L2", "DRAM"
STORE_BUFFER_BYTES = 32768
"""A warp goes on while this much of the SM's stores is still on its way."""


@dataclass(frozen=True)
class Demand:
    """What one warp asks for in one run of a phase, on average."""

    phase: Phase
    wavefronts: float
    stored_lines: float
    traffic: list[tuple[str, int, float]]
    """What it does, the array, and the bytes."""
    loads: list[int]
    """The positions of its loads."""


class Units:
    def __init__(
        self,
        card: Card,
        megahertz: float,
        share: float,
        misses: Mapping[tuple[int, bool], float],
        load: float,
    ) -> None:
        """`misses` is DRAM's part of the reads or writes of each array, and `load` how busy memory is."""
        self.card, self.rates, self.misses = card, card.rates, misses
        pace = megahertz / card.megahertz  # Memory keeps its speed when the SMs' clock is lowered.
        self.port_bytes, self.l2_bytes = card.port_bytes / pace, card.l2_bytes * share / pace
        self.dram_bytes = card.dram_gigabytes * card.dram_share * 1e3 / megahertz * share
        self.store_slack = STORE_BUFFER_BYTES / self.port_bytes + card.l2_latency * pace
        self.cost = cache(self._cost)
        self.slowdown = (1 + card.congestion * load) * pace
        self.free: dict[tuple[str, int], float] = defaultdict(float)
        self.busy: dict[tuple[str, int], float] = defaultdict(float)
        self.running: list[list[float]] = [[] for _ in range(SCHEDULERS)]
        """When the phases end that each scheduler has been given."""

    def _take(self, unit: str, number: int, cycles: float, time: float) -> float:
        key = unit, number
        self.busy[key] += cycles
        self.free[key] = end = max(self.free[key], time) + cycles
        return end

    def _cost(self, phase: Phase) -> tuple[float, list[tuple[str, float]]]:
        """How long a phase takes with nothing beside it, and how long it holds each unit of its scheduler."""
        rates, lanes = self.rates, WARP_SIZE * SCHEDULERS
        issue = phase.issue * (1 + self.card.extra_instructions)
        slower = [
            (INTEGER, phase.integer * lanes / rates.integer_lanes),
            (SPECIAL, phase.special * lanes / rates.special_lanes),
            (TENSOR, phase.sync_flops * SCHEDULERS / (rates.tensor_flops * rates.sync_share)),
        ]
        crowded = self.card.crowding * sum(cycles for _, cycles in slower)
        held = [(ISSUE, issue * lanes / rates.issue_lanes + crowded), *slower]
        stalled = self.card.stalling * sum(cycles for _, cycles in slower)
        longest = max(issue * self.card.lone_cycles + stalled, *(cycles for _, cycles in held))
        alone = max(longest, phase.path) + self.card.unhidden * min(longest, phase.path)
        return alone, [(unit, cycles) for unit, cycles in held if cycles]

    def compute(self, demand: Demand, scheduler: int, weight: int, time: float) -> float:
        alone, held = self.cost(demand.phase)
        sharers = [each for each in self.running[scheduler] if each > time]
        end = time + alone * (1 + self.card.interference * bool(sharers))
        for unit, cycles in held:
            # Warps take turns, so a short phase does not wait for all of a long one.
            in_turns = time + cycles * (1 + self.card.turn * len(sharers))
            end = max(end, min(self._take(unit, scheduler, cycles, time), in_turns))
        self.running[scheduler] = [*sharers, end]
        if demand.stored_lines:
            self._take(PORT, True, demand.stored_lines * weight * self.card.line_cycles, time)
        if wavefronts := demand.wavefronts + demand.phase.shuffles:
            end = max(end, self._take(SHARED, 0, wavefronts * weight, time))
            self.free[SHARED, 1] = max(self.free[SHARED, 1], time) + wavefronts * weight
        return end

    def multiply(self, phase: Phase, scheduler: int, weight: int, time: float) -> float:
        """Start a phase's wgmmas, and say when a wait for them would pass."""
        end = self._take(TENSOR, scheduler, phase.async_flops * SCHEDULERS / self.rates.tensor_flops, time)
        return max(end, self._stream(phase.async_shared_bytes * weight, time)) + self.rates.mma_latency

    def _stream(self, size: float, time: float) -> float:
        """wgmma reads shared memory a little at a time, so it waits for threads and they never for it."""
        cycles = size / self.rates.shared_bytes
        self.busy[SHARED, 0] += cycles
        self.free[SHARED, 1] = end = max(self.free[SHARED, 1], time) + cycles
        return end

    def transfer(
        self, array: int, size: float, is_store: bool, time: float, delivered: float = 0, last: float = 0
    ) -> float:
        """Move bytes that are asked for from `time` until `last`, and say when they have all arrived."""
        card, missed = self.card, self.misses.get((array, is_store), 0.0)
        cost = card.store_cost if is_store else 1
        end = self._take(PORT, is_store, (delivered or size) * cost / self.port_bytes, time)
        end = max(end, last, self._take(L2, 0, size * cost / self.l2_bytes, time))
        if missed:
            end = max(end, self._take(DRAM, 0, size * missed / self.dram_bytes, time))
        # The CTAs that share a tile all wait for the one that misses.
        far = 0 if is_store else missed**card.sharing * (card.dram_latency - card.l2_latency)
        tail = 1 + card.tail * math.log2(max(size / LINE_BYTES, 1))
        return end + (card.l2_latency + far) * self.slowdown * tail

    def bulk(self, array: int, size: float, near: float, is_store: bool, weight: int, time: float) -> float:
        """A copy by TMA, of `near` bytes of shared memory. A store is over once it has read those."""
        end = self.transfer(array, size * weight, is_store, time, 0 if is_store else near * weight)
        return max(time, end - self.store_slack * is_store) + self.card.tma_latency
