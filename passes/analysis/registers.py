"""How many registers a role's threads have, and whether its accumulators fit in them."""

import math

from mlir import ir
from mlir.dialects import scf

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.target import MAX_REGISTERS_PER_THREAD, REGISTERS_PER_SM, WARP_SIZE
from mlsysc.passes.analysis.layouts import is_tile, layout_of
from mlsysc.passes.analysis.rings import roles_of
from mlsysc.passes.kit import Op, element_bytes, enclosing, error, parent, walk

REGISTER_STEP = 8
"""Registers are handed out in multiples of this."""
SPARE_REGISTERS = 16
"""The least that addresses, counters and descriptors need beside the tiles."""
_REGISTER_BYTES = 4


def launch_registers(kernel: Op) -> int | None:
    """What each thread must start with so that the roles can get what they ask for, if they ask."""
    roles = roles_of(kernel)
    if any(role.registers is None for role in roles):
        return None
    total = sum(role.registers.value * role.warps.value for role in roles)
    return int(-(-total // (kernel_warps(kernel) * REGISTER_STEP)) * REGISTER_STEP)


def kernel_warps(kernel: Op) -> int:
    return sum(role.warps.value for role in roles_of(kernel))


def most_registers(warps: int) -> int:
    """The most that each thread of a CTA of this many warps can start with."""
    return min(
        REGISTERS_PER_SM // (warps * WARP_SIZE) // REGISTER_STEP * REGISTER_STEP, MAX_REGISTERS_PER_THREAD
    )


def available_registers(role: Op) -> int:
    """What each thread of a role may use."""
    return most_registers(kernel_warps(parent(role))) if role.registers is None else int(role.registers.value)


def check_accumulators_fit(role: Op) -> None:
    """Refuse an accumulator that would spill: such a kernel is many times slower than a smaller tile."""
    available = available_registers(role)
    for op in walk(role, tile.DotOp, pipe.MmaOp):
        loop = enclosing(op, scf.ForOp)
        held = (list(filter(is_tile, loop.results)) if loop else []) or [op.result]
        needed = max(sum(map(registers_of, held)), registers_of(op.result)) + SPARE_REGISTERS
        if needed > available:
            raise error(
                op,
                f"the accumulators need {needed} registers in each of {role.warps.value * WARP_SIZE} threads; "
                f"there are {available}",
                "use a smaller tile or another number of consumers",
            )


def registers_of(value: ir.Value) -> int:
    """How many registers of each thread a tile takes."""
    size = element_bytes(ir.ShapedType(pipe.tile_type(value.type)))
    return -(-math.prod(layout_of(value).local_shape) * size // _REGISTER_BYTES)
