"""Counts what a warp's load, store or copy takes of shared memory and of L2."""

from collections.abc import Callable
from typing import Any

from mlsysc.compiler.estimate import memory
from mlsysc.compiler.estimate.instructions import Instruction, Kind
from mlsysc.compiler.estimate.phases import Phase
from mlsysc.compiler.estimate.tracing import Use
from mlsysc.runtime.sim.decoder import Decoder
from mlsysc.runtime.sim.values import ALL_LANES, PRED, U32, WARP_SIZE, lanes_of

Tally = Callable[[Any, int], None]
"""Takes a `Survey` and the lanes whose guard holds."""
_MATRIX_ROWS = 8


def _traffic(access: Instruction) -> str:
    return {Kind.LOAD: "load", Kind.COPY: "copy"}.get(access.kind, "store")


def guessed(access: Instruction, phase: Phase) -> Tally:
    """Where the addresses depend on data, the lanes are taken to go to neighbouring places."""
    size = access.lane_bytes * WARP_SIZE
    uses = {Use(phase, "wavefronts"): -(-size // memory.LINE_BYTES)}
    if access.kind is not Kind.SHARED:
        uses[Use(phase, _traffic(access))] = size
    return lambda warp, lanes: warp.counts.update(uses)


def _addressing_lanes(access: Instruction, d: Decoder) -> Callable[[Any], int]:
    """The lanes that name a row of a matrix, or whose cp.async does more than write zeros."""
    operands = access.source.operands
    if access.kind is Kind.COPY and len(operands) > 3 + ("cache_hint" in access.opcode):
        ignores = getattr(d.variable(operands[3]), "type", "") == PRED.name
        type = PRED if ignores else U32
        slot = d.source(operands[3], type)
        return lambda warp: lanes_of((warp.get(slot, type.dtype) != 0) != ignores)
    matrices = access.opcode.partition(".x")[2][:1]
    lanes = (1 << _MATRIX_ROWS * int(matrices)) - 1 if matrices else ALL_LANES
    return lambda warp: lanes


def counted(access: Instruction, phase: Phase, d: Decoder) -> Tally:
    address, addressing = d.address(access.addresses[-1]), _addressing_lanes(access, d)
    size, what = access.lane_bytes, _traffic(access)

    def tally(warp: Any, lanes: int) -> None:
        if not (lanes := lanes & addressing(warp)):
            return
        places = address(warp, lanes)
        if access.kind is Kind.SHARED:
            warp.counts[Use(phase, "wavefronts")] += memory.shared_wavefronts(places, lanes, size)
            return
        sectors = memory.units_touched(places, memory.SECTOR_BYTES)
        if access.kind is Kind.LOAD:  # L1 serves what the same block has just loaded.
            sectors -= warp.cached
            warp.cached |= sectors
        lines = len(memory.units_touched(places, memory.LINE_BYTES))
        warp.counts[Use(phase, "wavefronts")] += lines
        warp.counts[Use(phase, "lines")] += lines * (what == "store")
        use = Use(phase, what, memory.array_at(places.item(0)))
        if sectors and what != "store" and use not in warp.counts:
            warp.begin_reading(use.array, min(sectors))
        warp.counts[use] += len(sectors) * memory.SECTOR_BYTES

    return tally
