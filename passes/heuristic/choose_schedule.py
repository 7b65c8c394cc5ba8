"""Completes each kernel's schedule, so that every later pass finds its choice in the IR.

    tile.grid ... {mlsysc.schedule = "tile=128x256x64"}
becomes
    tile.grid ... {mlsysc.schedule = "tile=128x256x64,stages=4,copy=tma,persistent=1,..."}

Each key that the user left open is chosen to suit those before it, from the kernel's dots and loads and
the target's limits. The reasons are kept beside the schedule, for `mlsysc explain`.
"""

import math
from dataclasses import dataclass
from typing import Any

from mlir import ir
from mlir.dialects import scf

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.schedule import KEYS, recorded_on
from mlsysc.dialects.target import KIB, WARP_SIZE, WARPGROUP_WARPS, targets_with
from mlsysc.passes.analysis.alignment import is_general
from mlsysc.passes.analysis.dependence import sources
from mlsysc.passes.analysis.host import Host
from mlsysc.passes.analysis.layouts import is_tile
from mlsysc.passes.analysis.mma import WGMMA_ROWS, fits_tcgen05, on_tensor_cores
from mlsysc.passes.analysis.operands import best_engine, operand_loads, origin
from mlsysc.passes.analysis.rings import buffer_bytes, buffer_for
from mlsysc.passes.analysis.tensor_memory import BLOCK_ROWS, buffer_columns, can_overwrite, row_layout
from mlsysc.passes.heuristic.reasons import add_reasons
from mlsysc.passes.kit import (
    Op,
    Schedule,
    body,
    constant_value,
    enclosing,
    error,
    producer,
    register_pass,
    request_of,
    schedule_of,
    target_of,
    walk,
)

WARPGROUP_THREADS = WARPGROUP_WARPS * WARP_SIZE
ELEMENTS_PER_THREAD = 32
"""What a thread should hold of the largest tile, in a kernel without dots."""
MAX_ACCUMULATORS_PER_THREAD = 192
MAX_STAGES = 8
RESERVED_BYTES = 2 * KIB
"""Shared memory kept for barriers and small conversions."""
STAGING_BYTES = 16 * KIB
"""The least shared memory that makes a staged epilogue worthwhile."""
SHARED_SM_BYTES = 96 * KIB
"""The most for the stages of a lone warpgroup, so that a second CTA can fill the gaps at its barriers."""
RASTER_ROWS = 8

_NEEDS = (
    ("copy", "tma", "tma"),
    ("epilogue", "tma", "tma"),
    ("mma", "wgmma", "wgmma"),
    ("mma", "tcgen05", "tensor_columns"),
    ("pair", True, "tensor_columns"),
    ("scheduler", "launch_control", "launch_control"),
    ("dependent_launch", True, "dependent_launch"),
)
_FOR_ANY_SIZES = Schedule.parse("stages=1,copy=sync,warp_specialize=0,cluster=1x1,epilogue=direct")


@register_pass("choose-schedule")
@dataclass(frozen=True)
class ChooseSchedule:
    """Choose the schedule keys that the user left open."""

    def run(self, module: ir.Module) -> None:
        for grid in walk(module, tile.GridOp):
            _check_request(grid)
            choices = _Choices(grid)
            choices.schedule.attach(grid)
            add_reasons(grid, choices.reasons)
        for kernel in walk(module, pipe.KernelOp):  # Written by hand: do only what was asked.
            plain = Schedule(**{name: key.default for name, key in KEYS.items()})
            (plain | schedule_of(kernel)).attach(kernel)


def _check_request(grid: Op) -> None:
    request, target = request_of(grid), target_of(grid)
    lacking = [
        (key, has) for key, value, has in _NEEDS if request.get(key) == value and not getattr(target, has)
    ]
    if request.cluster != (1, 1) and not target.clusters:
        lacking.append(("cluster", "clusters"))
    if request.accumulators > 1 and not target.tensor_columns:
        lacking.append(("accumulators", "tensor_columns"))
    for key, capability in lacking:
        asked = Schedule(**{key: request[key]})
        raise error(grid, f"{target.name} cannot do {asked}", f"it needs one of {targets_with(capability)}")
    if "ctas" in request and request.get("persistent") is False:
        raise error(
            grid, "ctas limits a persistent kernel, but persistent=0", "leave out one of the two keys"
        )
    if request.scheduler == "launch_control" and ("ctas" in request or request.get("persistent") is False):
        raise error(
            grid,
            "scheduler=launch_control keeps every resident CTA busy, so it contradicts ctas and persistent=0",
            "leave out one of the two keys",
        )
    dots = walk(grid, tile.DotOp)
    if "tile" in request and "tile" not in recorded_on(grid) and dots:
        shapes = [(*dot.result.type.shape, dot.a.type.shape[1]) for dot in dots]
        if request.tile not in [*shapes, *((n, m, k) for m, n, k in shapes)]:
            written, asked = Schedule(tile=shapes[0]), Schedule(tile=request.tile)
            raise error(dots[0], f"{asked} contradicts this dot, which has {written}", "leave the key out")


def _stored(operand: ir.Value) -> Any:
    """What shared memory holds of a dot's operand."""
    source = origin(operand)[0]
    scaled = producer(source, tile.DequantizeOp)
    return source if scaled is None else scaled.input


def _on_tensor_cores(grid: Op) -> list[Op]:
    target, tf32 = target_of(grid), schedule_of(grid).tf32
    return [dot for dot in walk(grid, tile.DotOp) if on_tensor_cores(dot.a.type.element_type, target, tf32)]


def _is_chained(grid: Op) -> bool:
    """Whether the left operand of a dot is computed from the result of one."""
    dots = walk(grid, tile.DotOp)
    lefts = sources(dot.a for dot in dots)
    return any(dot.result in lefts for dot in dots)


def _instruction(grid: Op) -> str:
    """The MMA that was asked for, or the target's widest."""
    target = target_of(grid)
    shapes = [
        (*dot.result.type.shape, dot.a.type.shape[1], dot.a.type.element_type)
        for dot in _on_tensor_cores(grid)
    ]
    fits = target.tensor_columns and any(
        fits_tcgen05(m, n, k, element, max(m // WARP_SIZE, 1)) for m, n, k, element in shapes
    )
    if fits and _is_chained(grid) and is_general(Host(grid).function) and not walk(grid, tile.DequantizeOp):
        # One role is hard put to hold whole rows of scores and make the copies too, so only if it must.
        fits = sum(m * n for m, n, *_ in shapes) > 2 * WARPGROUP_THREADS * MAX_ACCUMULATORS_PER_THREAD
    return str(schedule_of(grid).get("mma", "tcgen05" if fits else "wgmma" if target.wgmma else "sync"))


def count_consumers(grid: Op) -> tuple[int, str]:
    """How many warpgroups should hold a grid's tiles, and why."""
    dots = walk(grid, tile.DotOp)
    if not dots:
        tiles = [r.type for op in walk(grid) for r in op.results if isinstance(r.type, ir.RankedTensorType)]
        largest = max((math.prod(tile.shape) for tile in tiles), default=1)
        count = next(n for n in (4, 2, 1) if n == 1 or largest >= n * WARPGROUP_THREADS * ELEMENTS_PER_THREAD)
        return count, f"the largest tile has {largest} elements"
    rows, columns = max((dot.result.type.shape for dot in dots), key=math.prod)
    instruction = _instruction(grid)
    if instruction == "tcgen05":
        is_wide = (
            rows == BLOCK_ROWS and columns > BLOCK_ROWS and row_layout(rows, columns, 2 * WARPGROUP_WARPS)
        )
        count = 2 if is_wide else max(rows // BLOCK_ROWS, 1)
        return count, f"a warpgroup reads {BLOCK_ROWS} rows of the {rows}x{columns} accumulator"
    if instruction == "sync" and _on_tensor_cores(grid):
        held = sum(math.prod(dot.result.type.shape) for dot in dots)
        # What the loop loads beside its operands, such as a bias, takes the registers that were left.
        operands = operand_loads(grid)
        others = [op for op in walk(grid, tile.LoadOp) if op not in operands and enclosing(op, scf.ForOp)]
        held += sum(math.prod(op.result.type.shape) for op in others if is_tile(op.result))
        count = next(
            n for n in (1, 2, 4) if n == 4 or held <= n * WARPGROUP_THREADS * MAX_ACCUMULATORS_PER_THREAD
        )
        return (
            count,
            f"the fewest that hold {held} sums, since a warp with more uses each fragment more often",
        )
    count = next(n for n in (2, 3, 1) if max(rows // WGMMA_ROWS, 1) % n == 0)
    if rows * columns > WARPGROUP_THREADS * MAX_ACCUMULATORS_PER_THREAD:
        count = max(count, 2)
    return count, f"warpgroups share the {rows}x{columns} accumulator, {WGMMA_ROWS} rows at a time"


class _Choices:
    """The schedule of one grid, as it grows."""

    def __init__(self, grid: Op) -> None:
        self.grid, self.target, self.host = grid, target_of(grid), Host(grid)
        self.schedule = schedule_of(grid)
        self.reasons = dict.fromkeys(recorded_on(grid), "the fastest in the model of waves, bytes and limits")
        self.reasons |= dict.fromkeys(request_of(grid), "asked for")
        self.dots = walk(grid, tile.DotOp)
        self.loads = operand_loads(grid)
        self.streamed = [load for load in self.loads if enclosing(load, scf.ForOp)]
        if is_general(self.host.function):
            self.schedule |= _FOR_ANY_SIZES
            self.reasons |= dict.fromkeys(_FOR_ANY_SIZES, "this variant takes any sizes and alignment")
        self._choose_all()

    def choose(self, key: str, value: Any, reason: str) -> None:
        if key not in self.schedule:
            self.schedule |= {key: value}
            self.reasons[key] = reason

    def _choose_all(self) -> None:
        target = self.target
        self.choose("mma", _instruction(self.grid), f"the widest MMA that {target.name} has for these dots")
        self.choose("consumers", *count_consumers(self.grid))
        engines = [best_engine(self.host, target, load, buffer_for(load.result.type)) for load in self.loads]
        best = max(engines, default=pipe.Engine.SYNC)
        self.choose("copy", best.name.lower(), "the fastest engine that the operands' alignment allows")
        by_tma = self.schedule.copy == "tma" and bool(self.streamed) and set(engines) == {pipe.Engine.TMA}
        overlaps = by_tma and target.sets_registers and self.schedule.consumers < 4
        self.choose(
            "warp_specialize", overlaps, "pays when one thread can start all of a loop's copies by TMA"
        )
        chained = _is_chained(self.grid)
        if chained and self.schedule.mma == "tcgen05" and self.schedule.consumers > 1:
            self.choose("epilogue", "direct", "five warpgroups leave too few registers for a staged panel")
        staged = target.tma and bool(self.dots) and self.schedule.copy == "tma"
        self.choose(
            "epilogue", "tma" if staged else "direct", "an MMA's fragments are too narrow to store well"
        )
        if self.schedule.mma == "tcgen05":
            self._choose_pair(by_tma and not chained)
        self._choose_stages()
        alternates = chained and self.schedule.warp_specialize and self.schedule.consumers > 2
        self.choose("ping_pong", alternates and target.wgmma, "pays when vector work lies between two MMAs")
        persistent = self.schedule.warp_specialize or "ctas" in self.schedule
        self.choose("persistent", persistent, "a producer can load the next item during this one's epilogue")
        self.choose(
            "raster",
            RASTER_ROWS if self._shares_both_ways() else 1,
            "items in flight share rows and columns in L2",
        )
        self.choose("cluster", (1, 1), "no operand is worth a multicast")
        self.choose("dependent_launch", target.dependent_launch, "hides the launch behind the kernel before")

    def _choose_pair(self, copies_both_operands: bool) -> None:
        suits = copies_both_operands and self._shares_both_ways() and not self.schedule.stream_k
        if self.schedule.get("pair", suits and self.schedule.warp_specialize):
            self.choose("cluster", (2, 1), "a pair of CTAs shares each MMA")
        self.choose(
            "pair", suits and self.schedule.cluster == (2, 1), "each CTA holds half of the right operand"
        )

    def _shares_both_ways(self) -> bool:
        """Whether the work items of a row share one operand, and those of a column another."""
        last_two = list(body(self.grid).arguments)[-2:]
        used = {tuple(item in sources(load.offsets) for item in last_two) for load in self.streamed}
        return {(True, False), (False, True)} <= used

    def _has_a_host(self, dot: Op) -> bool:
        """Whether the left operand can overwrite a product that it is computed from."""
        warps, needed = self.schedule.consumers * WARPGROUP_WARPS, sources([dot.a])
        return any(
            other.result in needed
            and other.operation.block == dot.operation.block
            and constant_value(other.acc) == 0
            and can_overwrite(other.result.type, dot.a.type, warps)
            for other in self.dots
        )

    def _choose_stages(self) -> None:
        stage = sum(buffer_bytes(load.result.type) for load in self.streamed)
        if not stage:
            self.choose("stages", 1, "no loop copies operands")
            return
        held = sum(buffer_bytes(load.result.type) for load in self.loads) - stage
        loaded = [load.result for load in self.loads]
        held += sum(buffer_bytes(dot.b.type) for dot in self.dots if _stored(dot.b) not in loaded)
        if self.schedule.pair:
            stage -= sum(buffer_bytes(right.type) // 2 for right in {_stored(dot.b) for dot in self.dots})
        if self.schedule.mma == "tcgen05":
            computed = [
                dot.a.type for dot in self.dots if _stored(dot.a) not in loaded and not self._has_a_host(dot)
            ]
            columns = sum(map(buffer_columns, [*computed, *(dot.result.type for dot in self.dots)]))
            held += sum(map(buffer_bytes, computed)) if columns > self.target.tensor_columns else 0
        room = self.target.shared_bytes - held - RESERVED_BYTES
        room -= STAGING_BYTES if self.schedule.epilogue == "tma" else 0
        most = MAX_STAGES if self.schedule.warp_specialize else 2 if self.schedule.copy == "sync" else 4
        if self.schedule.mma == "sync" and self.schedule.consumers == 1 and not self.schedule.warp_specialize:
            most = min(most, max(SHARED_SM_BYTES // stage, 2))
        count = max(min(room // stage, most), 1)
        self.choose("stages", count, f"a stage takes {stage / KIB:g} KiB, and {room / KIB:g} KiB are free")
