"""How many registers a role's threads have, and whether its accumulators fit in them."""

import math

from mlir import ir
from mlir.dialects import arith, scf

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.pipe.attributes import CROWDED
from mlsysc.dialects.target import MAX_REGISTERS_PER_THREAD, REGISTERS_PER_SM, WARP_SIZE, WARPGROUP_WARPS
from mlsysc.passes.analysis.alignment import is_general
from mlsysc.passes.analysis.host import Host
from mlsysc.passes.analysis.layouts import is_tile, layout_of
from mlsysc.passes.analysis.operands import origin
from mlsysc.passes.analysis.rings import engine_of, roles_of
from mlsysc.passes.analysis.tensor_memory import RUN
from mlsysc.passes.kit import (
    Op,
    element_bytes,
    enclosing,
    int_type,
    parent,
    producer,
    schedule_of,
    target_of,
    users,
    walk,
)
from mlsysc.passes.planner.fallback import REGISTERS, no_room

REGISTER_STEP = 8
"""Registers are handed out in multiples of this."""
SPARE_REGISTERS = 16
"""The least that addresses, counters and descriptors need beside the tiles."""
TILES_SHARE, LEAST_BESIDE_TILES = 7 / 8, 24
WORKING_REGISTERS = 104
"""What a loop of dots likes to have beside the tiles that it holds: for fragments, addresses and counters."""
FRAGMENT_REGISTERS = 40
"""The part of that which wgmma does without."""
_REGISTER_BYTES = 4
INSTRUCTION_REGISTERS = 26
"""What ptxas wants beside the sums of one wgmma."""
WIDEST_MMA_REGISTERS = 168
MOST_SHARED_REGISTERS = 240
TMA_REGISTERS = 40
"""Enough for a thread that only computes coordinates and descriptors."""
LEAN_TMA_REGISTERS = 24
BOUND_REGISTERS = 16
"""What a bound on the rows of a TMA copy adds."""
LEAN_PANELS = 2
"""A copy of more panels has too many coordinates for that."""
COPY_REGISTERS = 72
"""For threads that compute an address for each of their vectors."""
GATHER_REGISTERS = 88
"""For threads that also keep the indices of their rows."""
FEW_ELEMENTS = 512
"""A copy of no more gives each thread so few addresses that it needs no more registers than TMA."""
PANEL_REGISTERS = 96
"""For threads that update and store an accumulator 32 columns at a time."""
NARROW_PANEL_REGISTERS = 48
"""For 8 at a time, which they make do with when the last role is short."""
ISSUE_REGISTERS = 48
"""For a warpgroup in which a thread follows the rings of several MMAs."""
ROW_SPARE_REGISTERS = 48
"""What a thread needs beside a whole row of tensor memory."""


def launch_registers(kernel: Op) -> int | None:
    """What each thread must start with so that the roles can get what they ask for, if they ask."""
    roles = roles_of(kernel)
    if any(role.registers is None for role in roles):
        return None
    total = sum(role.registers.value * role.warps.value for role in roles)
    average = int(-(-total // (kernel_warps(kernel) * REGISTER_STEP)) * REGISTER_STEP)
    return max(average, min(WIDEST_MMA_REGISTERS, _most_at_launch(kernel)))


def _most_at_launch(kernel: Op) -> int:
    return most_registers(kernel_warps(kernel) * schedule_of(kernel).occupancy)


def kernel_warps(kernel: Op) -> int:
    return sum(role.warps.value for role in roles_of(kernel))


def most_registers(warps: int) -> int:
    """The most that each thread of a CTA of this many warps can start with."""
    warps += -warps % WARPGROUP_WARPS  # Each quarter of an SM has its own registers.
    return min(
        REGISTERS_PER_SM // (warps * WARP_SIZE) // REGISTER_STEP * REGISTER_STEP, MAX_REGISTERS_PER_THREAD
    )


def consumer_registers(kernel: Op, warpgroups: int, occupancy: int = 0) -> int:
    """What each thread that computes can expect, before there are roles. A producer is assumed."""
    schedule, warps = schedule_of(kernel), warpgroups * WARPGROUP_WARPS
    if not (
        schedule.get("warp_specialize", warpgroups < WARPGROUP_WARPS) and target_of(kernel).sets_registers
    ):
        return most_registers(warps * (occupancy or schedule.occupancy))
    at_launch = min(
        most_registers((warps + WARPGROUP_WARPS) * (occupancy or schedule.occupancy)), MOST_SHARED_REGISTERS
    )
    left = at_launch * (warps + WARPGROUP_WARPS) - _copier_registers(kernel) * WARPGROUP_WARPS
    return int(min(left // warps, MOST_SHARED_REGISTERS) // REGISTER_STEP * REGISTER_STEP)


def tile_registers(kernel: Op, warpgroups: int) -> int:
    """How many of those a plan can count on. Addresses, counters and descriptors like the rest."""
    registers = consumer_registers(kernel, warpgroups)
    return min(int(registers * TILES_SHARE), registers - LEAST_BESIDE_TILES)


def _copier_registers(root: Op) -> int:
    """The least that a warpgroup needs to start the copies inside `root`."""
    copies = walk(root, pipe.CopyAsyncOp)
    by_threads = [op for op in copies if engine_of(op) != pipe.Engine.TMA]
    if large := [op for op in by_threads if math.prod(op.buffer.type.shape) > FEW_ELEMENTS]:
        return GATHER_REGISTERS if any(op.indices for op in large) else COPY_REGISTERS
    has_bounds = any(op.bounds for op in copies if op not in by_threads)
    return (TMA_REGISTERS if by_threads else LEAN_TMA_REGISTERS) + BOUND_REGISTERS * has_bounds


def share_registers(kernel: Op) -> None:
    """Give the last role what the others can spare of the launch's registers, which are the same for all."""
    *helpers, consumer = roles_of(kernel)
    warps, own = kernel_warps(kernel), consumer.warps.value
    if not target_of(kernel).sets_registers or own % WARPGROUP_WARPS:
        return
    at_launch = min(_most_at_launch(kernel), MOST_SHARED_REGISTERS)
    mmas = walk(consumer, pipe.MmaOp)
    is_busy = len({op.result.type for op in mmas}) > 1 or any(not pipe.is_buffer(op.a.type) for op in mmas)
    copies = walk(kernel, pipe.CopyAsyncOp)
    if own <= 2 * WARPGROUP_WARPS and any(_panels(copy.buffer.type) > LEAN_PANELS for copy in copies):
        is_busy = False

    def needs(role: Op) -> int:
        if walk(role, pipe.ReadOp):
            return PANEL_REGISTERS if schedule_of(kernel).epilogue == "direct" else at_launch
        if (copying := _copier_registers(role)) > LEAN_TMA_REGISTERS:
            return copying
        if len(walk(kernel, pipe.MmaIntoOp)) > 1:
            return ISSUE_REGISTERS
        return LEAN_TMA_REGISTERS if is_busy else TMA_REGISTERS

    def rest(shares: dict[Op, int]) -> int:
        left = at_launch * warps - sum(share * role.warps.value for role, share in shares.items())
        return int(min(left // own, MOST_SHARED_REGISTERS) // REGISTER_STEP * REGISTER_STEP)

    shares = {role: min(needs(role), at_launch) for role in helpers}
    if rest(shares) < _row_registers(consumer):
        shares |= {role: NARROW_PANEL_REGISTERS for role in helpers if shares[role] == PANEL_REGISTERS}
    shares[consumer] = rest(shares)
    for role, share in shares.items():
        role.attributes["registers"] = ir.IntegerAttr.get(int_type(64), share)


def _row_registers(role: Op) -> int:
    """What a role needs for the widest tile that it reads from tensor memory."""
    tiles = [op.result.type for op in walk(role, pipe.ReadOp) if pipe.in_tensor_memory(op.buffer.type)]
    held = [math.prod(type.shape) // (role.warps.value * WARP_SIZE) for type in tiles]
    return int(max(held) + ROW_SPARE_REGISTERS) if held else 0


def panel_words(role: Op) -> int:
    """How many words of tensor memory a role's threads move at a time. They need registers side by side."""
    return RUN if available_registers(role) >= PANEL_REGISTERS else RUN // 4


def _panels(buffer: ir.MemRefType) -> int:
    row = int(buffer.shape[-1]) * element_bytes(buffer)
    return row // (pipe.panel_width(buffer) or row)


def available_registers(role: Op) -> int:
    """What each thread of a role may use."""
    return most_registers(kernel_warps(parent(role))) if role.registers is None else int(role.registers.value)


def is_crowded(role: Op) -> bool:
    """Whether the tiles around a role's dots leave so few registers that it must be sparing with the rest."""
    dots, available = walk(role, tile.DotOp, pipe.MmaOp), available_registers(role)
    if CROWDED in role.attributes or available < _row_registers(role):
        return True
    row = _row_registers(role)
    if row and row + WORKING_REGISTERS > available and is_general(Host(role).function):
        return True  # It has the addresses of its copies beside a row of tensor memory.
    dots = [dot for dot in dots if isinstance(parent(dot), scf.ForOp)] or dots  # Not a peeled iteration's.
    loops = {parent(dot) for dot in dots if isinstance(parent(dot), scf.ForOp)}
    beside = [op for loop in loops for op in loop.body.operations if any(map(is_tile, op.results))]
    # Positions take no registers until they become floats, as in a bias that grows with the distance.
    positions = [op for op in beside if isinstance(op, arith.SIToFPOp) and op.result.type.rank == 1]
    if target_of(role).wgmma and not is_general(Host(role).function):
        if not positions:  # With TMA and wgmma, tiles that fit leave enough.
            return False
        available += FRAGMENT_REGISTERS
    held = [op.result for op in (*dots, *positions, *(op for op in beside if isinstance(op, tile.LoadOp)))]
    held += [dot.a for dot in dots if is_tile(dot.a) and not _is_streamed(dot)]
    return bool(dots) and sum(map(registers_of, held)) + WORKING_REGISTERS > available


def _is_streamed(dot: Op) -> bool:
    """Whether the left operand is read from shared memory as the dot goes."""
    read = producer(origin(dot.a)[0], pipe.ReadOp)
    return read is not None and parent(read) == parent(dot)


def check_accumulators_fit(role: Op) -> None:
    """Refuse an accumulator that would spill: such a kernel is many times slower than a smaller tile."""
    available = available_registers(role)
    at_launch = launch_registers(parent(role)) or _most_at_launch(parent(role))
    for op in walk(role, tile.DotOp, pipe.MmaOp):
        loop = enclosing(op, scf.ForOp)
        held = [x for x in (loop.inner_iter_args if loop else ()) if _takes_registers(x)] or [op.result]
        needed = max(sum(map(registers_of, held)), registers_of(op.result)) + SPARE_REGISTERS
        if needed > available:
            raise no_room(
                op,
                REGISTERS,
                f"the accumulators need {needed} registers in each of {role.warps.value * WARP_SIZE} "
                f"threads; there are {available}",
                "use a smaller tile or another number of consumers",
            )
        if isinstance(op, pipe.MmaOp):
            _check_instruction_fits(op, at_launch)


def _takes_registers(carried: ir.Value) -> bool:
    """A token that only a release waits for stands for no sums: a later MMA has taken them over."""
    uses = users(carried)
    return is_tile(carried) and not (uses and all(isinstance(op, pipe.ReleaseOp) for op in uses))


def _check_instruction_fits(mma: Op, at_launch: int) -> None:
    """ptxas refuses an instruction that needs more registers than a thread starts with."""
    needed = layout_of(mma.result).local_shape[1] * 2 + INSTRUCTION_REGISTERS
    if needed > at_launch:
        message = f"one wgmma of this width needs {needed} registers, and a thread starts with {at_launch}"
        raise no_room(mma, REGISTERS, message, "use a narrower tile, fewer consumers or a lower occupancy")


def registers_of(value: ir.Value) -> int:
    """How many registers of each thread a tile takes."""
    size = element_bytes(pipe.tile_type(value.type) or value.type)
    return -(-math.prod(layout_of(value).local_shape) * size // _REGISTER_BYTES)
