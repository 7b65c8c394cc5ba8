"""Moves copies into a role of their own, which runs ahead as far as the rings allow.

    pipe.role "main" warps 8 { for ...: acquire, copy, commit; wait, mma, release }
becomes
    pipe.role "producer" warps 4 registers 40 { for ...: acquire, copy, commit }
    pipe.role "consumer" warps 8 registers 232 { for ...: wait, mma, release }

The producer gets its own copy of the loops, conditions and scalar arithmetic that its copies depend on,
and hands the registers that it does not need to the consumer. Ops that a user marked get roles too: see
`marked_roles.py`.
"""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import scf

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.pipe.attributes import ROLE
from mlsysc.dialects.schedule import record
from mlsysc.dialects.target import WARPGROUP_WARPS
from mlsysc.passes.analysis.registers import kernel_warps, share_registers
from mlsysc.passes.analysis.rings import Fill, fills_in, roles_of
from mlsysc.passes.kit import (
    Op,
    before,
    body,
    constant,
    erase,
    erase_dead_ops,
    error,
    register_pass,
    request_of,
    schedule_of,
    terminator,
    users,
    walk,
)
from mlsysc.passes.mma.async_mma import start_mmas
from mlsysc.passes.planner.plan import PRODUCER
from mlsysc.passes.roles.marked_roles import split_marked
from mlsysc.passes.roles.slicing import copy_slice

MAX_WARPS = 32


@register_pass("warp-specialize", after="map-work", before="assign-layouts")
@dataclass(frozen=True)
class WarpSpecialize:
    """Give the copies of each kernel to a producer warpgroup."""

    def run(self, module: ir.Module) -> None:
        for kernel in walk(module, pipe.KernelOp):
            roles = roles_of(kernel)
            if len(roles) != 1:
                continue
            if schedule_of(kernel).get("warp_specialize", True):
                _split_off_copies(kernel, roles[0])
            split_marked(roles[0])
            if len(roles_of(kernel)) == 1:
                continue
            if kernel_warps(kernel) > MAX_WARPS:
                raise error(kernel, f"the roles need more than {MAX_WARPS} warps", "use fewer consumers")
            roles[0].attributes["label"] = ir.StringAttr.get("consumer")
            _drop_carried_tiles(roles[0])
            for role in roles_of(kernel)[:-1]:
                start_mmas(role)
            erase_dead_ops(kernel)
            share_registers(kernel)


def _split_off_copies(kernel: Op, role: Op) -> None:
    teams = _teams(role)
    record(kernel, warp_specialize=bool(teams))
    if (
        not teams
        and request_of(kernel).warp_specialize
        and walk(kernel, tile.DotOp, pipe.MmaOp, pipe.MmaIntoOp)
    ):
        raise error(
            kernel,
            "warp_specialize=1 needs copies that can run ahead, "
            "and here they depend on tiles or on memory that the kernel writes",
            "leave the key out",
        )
    for name, fills in teams.items():
        _split_off(role, name, fills)


def _teams(role: Op) -> dict[str, list[Fill]]:
    """The fills for each new role. All the fills of one ring go together, or stay."""
    by_ring: dict[ir.Value, list[Fill]] = {}
    for fill in fills_in(role):
        by_ring.setdefault(fill.acquire.ring, []).append(fill)
    teams: dict[str, list[Fill]] = {}
    for fills in by_ring.values():
        names = [str(f.acquire.attributes[ROLE]).strip('"') for f in fills if ROLE in f.acquire.attributes]
        if all(fill.is_independent() for fill in fills):
            teams.setdefault(names[0] if names else PRODUCER, []).extend(fills)
        elif set(names) - {PRODUCER}:
            raise error(
                fills[0].acquire, f"these copies cannot have a {ROLE}: they need what their role computes"
            )
    return teams


def _split_off(role: Op, name: str, fills: list[Fill]) -> None:
    for fill in fills:
        if ROLE in fill.acquire.attributes:
            del fill.acquire.attributes[ROLE]
    with before(role), ir.InsertionPoint(pipe.RoleOp(name, WARPGROUP_WARPS).regions[0].blocks.append()):
        copy_slice(body(role), (op for f in fills for op in f.ops), (v for f in fills for v in f.needs()))
    for fill in fills:
        for op in reversed(fill.ops):
            erase(op)


def _drop_carried_tiles(role: Op) -> None:
    """A loop may have carried indices just for its copies. Without them, their loads can go too."""
    erase_dead_ops(role)
    for loop in reversed(walk(role, scf.ForOp)):
        for number, (carried, result) in enumerate(zip(loop.inner_iter_args, loop.results, strict=True)):
            if isinstance(carried.type, ir.RankedTensorType) and not users(carried) and not users(result):
                with before(loop):
                    nothing = constant(0, carried.type)
                loop.operands[number - len(loop.results) + len(loop.operands)] = nothing
                terminator(loop.body).operands[number] = nothing
