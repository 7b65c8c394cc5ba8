"""Control flow, and instructions that change nothing that is simulated (PTX ISA 9.7.12, 9.7.19)."""

from ..decoder import Decoder, instruction
from ..grid import Run, Warp
from ..hazards import Violation
from ..program import Signal
from ..values import U32, lane_indices


@instruction("bra")
def branch(d: Decoder) -> Run:
    d.ignore("uni")
    target = d.label(d.operands(1)[0])
    d.op.targets, d.op.falls_through = (target,), False
    return lambda warp, lanes: target


@instruction("brx.idx")
def branch_by_index(d: Decoder) -> Run:
    d.ignore("uni")
    index, label = d.operands(2)
    slot, table = d.source(index, U32), d.program.kernel.body[d.label(label)]
    if table.opcode != "branchtargets":
        raise d.error("its second operand must label a .branchtargets list")
    targets = tuple(d.label(operand) for operand in table.operands)
    d.op.targets, d.op.falls_through = targets, False

    def run(warp: Warp, lanes: int) -> dict[int, int]:
        paths: dict[int, int] = {}
        for lane, chosen in zip(lane_indices(lanes).tolist(), warp.each(slot, U32.dtype, lanes), strict=True):
            if chosen >= len(targets):
                raise Violation("out-of-bounds", f"{warp.name} takes branch {chosen} of {len(targets)}")
            paths[targets[chosen]] = paths.get(targets[chosen], 0) | 1 << lane
        return paths

    return run


@instruction("ret", "exit")
def leave(d: Decoder) -> Run:
    d.ignore("uni")
    d.operands(0)
    d.op.falls_through = False
    return lambda warp, lanes: Signal.EXIT


@instruction("trap", "brkpt")
def trap(d: Decoder) -> Run:
    def run(warp: Warp, lanes: int) -> None:
        waited = f"{warp.name} {warp.last_wait}" if warp.last_wait else ""
        raise Violation("trap", f"{warp.name} executes {d.name}", waited)

    d.op.falls_through = False
    return run


@instruction(
    "branchtargets",
    "nanosleep",
    "pmevent",
    "prefetch",
    "prefetchu",
    "applypriority",
    "cp.async.bulk.prefetch",
    "griddepcontrol",  # Launches run one after another.
)
def nothing(d: Decoder) -> Run:
    d.modifiers.clear()
    return lambda warp, lanes: None
