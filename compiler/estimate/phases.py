"""What a block of straight code costs, in the order in which ptxas is expected to put it.

ptxas starts a block's global loads as early as the stores before them allow, and puts off what needs their
results. So a block becomes a few phases, each of which waits for loads of the ones before.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from mlsysc.compiler.estimate.instructions import ACCESSES, GLOBAL, Instruction, Kind, Register
from mlsysc.dialects.rates import Rates
from mlsysc.dialects.target import WARPGROUP_WARPS

_RATES = Rates()


@dataclass(eq=False)
class Phase:
    issue: float = 0
    integer: float = 0
    special: float = 0
    path: float = 0
    """The cycles of the longest chain of instructions that depend on each other."""
    shuffles: int = 0
    sync_flops: float = 0
    """Of mma.sync, as if on 16-bit operands."""
    async_flops: float = 0
    """This warp's share of its wgmmas, likewise."""
    async_shared_bytes: float = 0
    accesses: list[Instruction] = field(default_factory=list)
    earlier_loads: set[int] = field(default_factory=set)
    """The positions of loads that were started before the block, and whose results this phase needs."""
    own_loads: set[int] = field(default_factory=set)


def _latency(each: Instruction) -> float:
    if each.kind is Kind.SHARED or each.opcode.startswith("shfl"):
        return _RATES.shuffle_latency if each.writes else 0
    if each.kind is Kind.MMA:
        return _RATES.sync_latency
    cost = each.cost
    return cost.special * _RATES.special_latency + (cost.issue - cost.special) * _RATES.arithmetic_latency


def phases_of(block: Sequence[Instruction], loads_behind: Callable[[Register], list[int]]) -> list[Phase]:
    """Phase 0 needs no load, phase 1 only those of earlier blocks, and the later ones loads of this block."""
    phases: dict[int, Phase] = {}
    made: dict[Register, tuple[int, float, list[int]]] = {}
    """When each register is ready: its phase, the cycle in that, and the loads that it must wait for."""

    def ready(register: Register) -> tuple[int, float, list[int]]:
        if register not in made:
            loads = loads_behind(register)
            made[register] = int(bool(loads)), 0, loads
        return made[register]

    last_store = 0
    for each in block:
        if each.kind is Kind.MOVE:
            made.update(dict.fromkeys(each.writes, ready(each.reads[0]) if each.reads else (0, 0, [])))
            continue
        known = [ready(register) for register in (*each.reads, *each.guard)]
        level = max([last_store * (each.kind in GLOBAL), *(at for at, _, _ in known)])
        phase = phases.setdefault(level, Phase())
        for at, _, loads in known:
            (phase.own_loads if at > 1 else phase.earlier_loads).update(loads)
        end = max((cycle for at, cycle, _ in known if at == level), default=0) + _latency(each)
        phase.path = max(phase.path, end)
        _charge(phase, each)
        is_load = each.kind in (Kind.LOAD, Kind.ATOMIC)
        made.update(
            dict.fromkeys(
                each.writes, (max(level + 1, 2), 0, [each.position]) if is_load else (level, end, [])
            )
        )
        last_store = level if each.kind in (Kind.STORE, Kind.SHARED) and not each.writes else last_store
    return [phases[level] for level in sorted(phases)]


def _charge(phase: Phase, each: Instruction) -> None:
    cost = each.cost
    phase.issue += cost.issue
    phase.integer += cost.integer
    phase.special += cost.special
    phase.shuffles += each.opcode.startswith("shfl")
    if each.kind in ACCESSES:
        phase.accesses.append(each)
    elif each.kind is Kind.MMA:
        m, n, depth = each.shape
        phase.sync_flops += m * n * depth
    elif each.kind is Kind.WGMMA:
        m, n, depth = each.shape
        is_in_registers = len(getattr(each.source.operands[1], "items", ())) > 1
        phase.async_flops += m * n * depth / WARPGROUP_WARPS
        phase.async_shared_bytes += (n + m * (not is_in_registers)) * depth / WARPGROUP_WARPS
