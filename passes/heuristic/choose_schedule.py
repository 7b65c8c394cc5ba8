"""Completes each kernel's schedule, so that every later pass finds its choice in the IR.

    tile.grid ... {mlsysc.schedule = "tile=128x256x64"}
becomes
    tile.grid ... {mlsysc.schedule = "tile=128x256x64,stages=4,copy=tma,persistent=1,..."}

Each key that the user left open is chosen to suit those before it, from the kernel's dots and loads and
the target's limits. The reasons are kept beside the schedule, for `mlsysc explain`.
"""

import itertools
from dataclasses import dataclass
from typing import Any

from mlir import ir
from mlir.dialects import scf

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.schedule import KEYS, recorded_on
from mlsysc.dialects.target import KIB, WARPGROUP_WARPS, targets_with
from mlsysc.passes.analysis.accesses import READS
from mlsysc.passes.analysis.alignment import is_general
from mlsysc.passes.analysis.dependence import direct_sources, sources
from mlsysc.passes.analysis.host import Host
from mlsysc.passes.analysis.layouts import is_tile
from mlsysc.passes.analysis.mma import WGMMA_ROWS
from mlsysc.passes.analysis.operands import origin
from mlsysc.passes.analysis.registers import INSTRUCTION_REGISTERS, consumer_registers, most_registers
from mlsysc.passes.analysis.rings import buffer_bytes
from mlsysc.passes.analysis.tensor_memory import buffer_columns, can_overwrite
from mlsysc.passes.heuristic.any_sizes import keys_for_any_sizes
from mlsysc.passes.heuristic.consumers import (
    WARPGROUP_THREADS,
    count_consumers,
    fewer_warps,
    has_loaded_lengths,
    instruction_for,
    is_chained,
    only_accumulates,
)
from mlsysc.passes.heuristic.reasons import add_reasons
from mlsysc.passes.kit import (
    Op,
    Schedule,
    body,
    closure,
    constant_value,
    enclosing,
    error,
    parent,
    producer,
    register_pass,
    request_of,
    schedule_of,
    target_of,
    walk,
)
from mlsysc.passes.planner.loads import Copy, Loads, address_of, reads_again
from mlsysc.passes.planner.sharing import is_apart, stage_bytes
from mlsysc.passes.remarks import remark
from mlsysc.passes.tile.partial_sums import Sum

MAX_STAGES = 8
AMPLE_STAGES = 4
"""With this many, other uses of shared memory gain more than another stage does."""
RESERVED_BYTES = 2 * KIB
"""Shared memory kept for barriers and small conversions."""
STAGING_BYTES = 16 * KIB
"""The least shared memory that makes a staged epilogue worthwhile."""
SHARED_SM_BYTES = 96 * KIB
"""The most for the stages of a lone warpgroup, so that a second CTA can fill the gaps at its barriers."""
IN_FLIGHT_BYTES = 16 * KIB
"""What a CTA without dots loads ahead. A few such CTAs on an SM keep memory busy."""
LIGHT_SUMS, BESIDE_SUMS = 96, 64
"""The most sums in a thread whose CTA shares an SM, and the registers that it needs beside them."""
RASTER_ROWS = 8

_NEEDS = (
    ("copy", "tma", "tma"),
    ("epilogue", "tma", "tma"),
    ("mma", "wgmma", "wgmma"),
    ("mma", "tcgen05", "tensor_columns"),
    ("pair", True, "tensor_columns"),
    ("scheduler", "launch_control", "launch_control"),
    ("scheduler", "counter", "tma"),
    ("dependent_launch", True, "dependent_launch"),
)


@register_pass("choose-schedule", after="check-tile", before="map-work")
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
    if "warps" in request and (request.consumers > 1 or request.warp_specialize) and not dots:
        raise error(grid, "warps is for a kernel of one role and one consumer", "leave out one of the keys")
    if "warps" in request and dots:
        remark(grid, "warps is for kernels without dots, so this one has whole warpgroups")
    if "tile" in request and "tile" not in recorded_on(grid) and dots:
        shapes = [(*dot.result.type.shape, dot.a.type.shape[1]) for dot in dots]
        if request.tile not in [*shapes, *((n, m, k) for m, n, k in shapes)]:
            written, asked = Schedule(tile=shapes[0]), Schedule(tile=request.tile)
            raise error(dots[0], f"{asked} contradicts this dot, which has {written}", "leave the key out")


def added_bytes(root: Op) -> int:
    """The shared memory for tiles that loops add to global memory. Without it, they take atomics."""
    tiles = [
        op.value for op in walk(root, tile.AccumulateOp) if enclosing(op, scf.ForOp) and is_tile(op.value)
    ]
    is_staged = schedule_of(root).get("epilogue", "tma") == "tma" and target_of(root).tma
    return min(max((buffer_bytes(value.type) for value in tiles), default=0), 2 * STAGING_BYTES) * is_staged


def _stored(operand: ir.Value) -> Any:
    """What shared memory holds of a dot's operand."""
    source = origin(operand)[0]
    scaled = producer(source, tile.DequantizeOp)
    return source if scaled is None else scaled.input


def _short_of_loads(value: ir.Value) -> list[ir.Value]:
    return [] if producer(value, *READS) else direct_sources(value)


class _Choices:
    """The schedule of one grid, as it grows."""

    def __init__(self, grid: Op) -> None:
        self.grid, self.target, self.host = grid, target_of(grid), Host(grid)
        self.schedule = schedule_of(grid)
        self.reasons = dict.fromkeys(recorded_on(grid), "the fastest in the model of waves, bytes and limits")
        self.reasons |= dict.fromkeys(request_of(grid), "asked for")
        self.dots = walk(grid, tile.DotOp)
        if is_general(self.host.function):
            plain = keys_for_any_sizes(grid)
            self.schedule |= plain
            self.reasons |= dict.fromkeys(plain, "this variant takes any sizes and alignment")
        self.copies = self._find_copies()
        self._choose_all()

    def _find_copies(self) -> list[Copy]:
        """Without a dot, the threads that read a tile copy it too, which saves a producer's registers."""
        limit = self.schedule.get("copy", "tma" if self.dots else "async")
        prefetch = self.schedule.prefetch and limit != "sync" and self.schedule.get("stages") != 1
        loads = Loads(self.grid, pipe.Engine[limit.upper()], prefetch)
        for load, reason in loads.declined.items():
            remark(load, f"this load is not pipelined: {reason}")
        return loads.copies

    @property
    def streamed(self) -> list[Copy]:
        return [copy for copy in self.copies if copy.is_streamed]

    def choose(self, key: str, value: Any, reason: str) -> None:
        if key not in self.schedule:
            self.schedule |= {key: value}
            self.reasons[key] = reason

    def _choose_all(self) -> None:
        target = self.target
        self.choose(
            "mma", instruction_for(self.grid), f"the widest MMA that {target.name} has for these dots"
        )
        if not walk(self.grid, scf.ForOp) and (fewer := fewer_warps(self.grid)):
            self.choose("warps", fewer["warps"], "the tiles are small, and more CTAs then fit an SM")
        self.choose("consumers", *count_consumers(self.grid))
        best = max((copy.engine for copy in self.copies), default=pipe.Engine.SYNC)
        is_asynchronous = self.schedule.get("copy", "tma") == "tma" and best != pipe.Engine.SYNC
        self.choose("copy", best.name.lower(), "the fastest engine that the loads' alignment allows")
        if self._exchanged_bytes():
            self.choose("epilogue", "direct", "the sum of the parts lies in whole rows")
            self.choose("ping_pong", False, "all the consumers add the parts together")
            if "ctas" not in self.schedule:
                self.choose("persistent", False, "a sum is split only if its items do not fill the card")
        operands = {copy.engine for copy in self.copies if copy.is_operand}
        by_tma = self.schedule.copy == "tma" and bool(self.streamed) and operands == {pipe.Engine.TMA}
        is_cheap = is_asynchronous and all(copy.is_cheap_to_start for copy in self.copies)
        overlaps = bool(self.dots and self.streamed) and is_cheap and self.schedule.consumers < 4
        self.choose(
            "warp_specialize",
            overlaps and target.sets_registers and (by_tma or self.schedule.mma != "tcgen05"),
            "pays when one warpgroup can start all of a loop's copies",
        )
        chained = is_chained(self.grid)
        if chained and self.schedule.mma == "tcgen05" and self.schedule.consumers > 1:
            self.choose("epilogue", "direct", "five warpgroups leave too few registers for a staged panel")
        has_producer = is_asynchronous and self.schedule.warp_specialize
        staged = target.tma and bool(self.dots) and (self.schedule.copy == "tma" or has_producer)
        self.choose(
            "epilogue", "tma" if staged else "direct", "an MMA's fragments are too narrow to store well"
        )
        if self.schedule.mma == "tcgen05":
            self._choose_pair(by_tma and not chained)
        self._choose_stages()
        self.choose(
            "ping_pong", chained and self._takes_turns(), "pays when vector work lies between two MMAs"
        )
        is_uneven = self._has_shrinking_loops() or (chained and has_loaded_lengths(self.grid))
        if self.schedule.scheduler == "counter":
            self.choose("persistent", True, "the workers ask a counter for their items")
        if "ctas" not in self.schedule and is_uneven:
            self.choose("persistent", False, "the items differ, and the hardware deals them as SMs fall free")
        persistent = self.schedule.warp_specialize or "ctas" in self.schedule
        self.choose("persistent", persistent, "a producer can load the next item during this one's epilogue")
        self.choose(
            "raster",
            RASTER_ROWS if self._shares_both_ways(or_may=True) else 1,
            "items in flight share rows and columns in L2",
        )
        self.choose("cluster", (1, 1), "no operand is worth a multicast")
        self.choose("dependent_launch", target.dependent_launch, "hides the launch behind the kernel before")

    def _takes_turns(self) -> bool:
        """Three consumers always gain. Two do in an even loop, unless a second CTA fills their gaps."""
        schedule = self.schedule
        is_even = not ("tile" in schedule or has_loaded_lengths(self.grid) or only_accumulates(self.grid))
        fewest = 2 if is_even and schedule.occupancy == 1 else 3
        return bool(self.target.wgmma and schedule.warp_specialize and schedule.consumers >= fewest)

    def _exchanged_bytes(self) -> int:
        """Of the sums that the CTAs of a cluster send to each other."""
        whole = Sum.of(self.grid) if self.schedule.cluster_sum and self.schedule.split_k > 1 else None
        return sum(buffer_bytes(result.type) for result in whole.loop.results) if whole else 0

    def _choose_pair(self, copies_both_operands: bool) -> None:
        suits = copies_both_operands and self._shares_both_ways() and not self.schedule.stream_k
        if self.schedule.get("pair", suits and self.schedule.warp_specialize):
            self.choose("cluster", (2, 1), "a pair of CTAs shares each MMA")
        self.choose(
            "pair", suits and self.schedule.cluster == (2, 1), "each CTA holds half of the right operand"
        )

    def _has_shrinking_loops(self) -> bool:
        """Whether a loop starts, but does not end, at a place that depends on the last coordinate."""
        return any(
            item in sources([loop.lowerBound]) and item not in sources([loop.upperBound])
            for loop in walk(self.grid, scf.ForOp)
            for item in list(body(self.grid).arguments)[-1:]
        )

    def _shares_both_ways(self, or_may: bool = False) -> bool:
        """Whether the work items of a row share one operand, and those of a column another.

        They may where an array picks it, as it picks an expert.
        """
        last_two, addresses = (
            list(body(self.grid).arguments)[-2:],
            [address_of(x.load) for x in self.streamed],
        )
        needs = [*map(sources, addresses), *(closure(each, _short_of_loads) for each in addresses if or_may)]
        return {(True, False), (False, True)} <= {tuple(item in need for item in last_two) for need in needs}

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

    def _elements_beside(self, dot: Op) -> int:
        """Of the results of a dot and of the others that may be live with it. Warps repeat too few rows."""
        beside = [other for other in self.dots if not is_apart(parent(dot), parent(other))]
        return sum(max(rows, WGMMA_ROWS) * columns for rows, columns in (x.result.type.shape for x in beside))

    def _choose_occupancy(self, least_bytes: int) -> None:
        """Warpgroups with few sums wait for much of their time, and other CTAs can fill those gaps."""
        schedule = self.schedule
        if not schedule.warp_specialize or schedule.mma != "wgmma" or schedule.keys() & {"tile", "stages"}:
            return
        sums = max(map(self._elements_beside, self.dots)) // (schedule.consumers * WARPGROUP_THREADS)
        widest = min(max(dot.result.type.shape[1] for dot in self.dots) // 2, sums) + INSTRUCTION_REGISTERS
        worked_on = sum(buffer_bytes(copy.buffer) for copy in self.streamed if not copy.is_operand)
        held = sums + worked_on // (4 * schedule.consumers * WARPGROUP_THREADS)
        counts = (2,) if only_accumulates(self.grid) else (3, 2)  # Without vector work, stages matter more.
        for count in counts if sums <= LIGHT_SUMS else ():
            has_registers = held + BESIDE_SUMS <= consumer_registers(self.grid, schedule.consumers, count)
            has_registers &= widest <= most_registers((schedule.consumers + 1) * WARPGROUP_WARPS * count)
            if has_registers and least_bytes + RESERVED_BYTES <= self.target.shared_bytes // count:
                self.choose("occupancy", count, f"each thread holds only {sums} sums, so more CTAs fit an SM")

    def _choose_stages_without_dots(self, stage: int) -> None:
        if reads_again(self.streamed):
            count = (self.target.shared_bytes // 2 - RESERVED_BYTES) // stage
            self.choose(
                "stages",
                min(max(count, 2), 2 * MAX_STAGES),
                "with few CTAs, what a loop reads again is still in L2",
            )
        count = max(IN_FLIGHT_BYTES // stage + 1, 3 if 3 * stage <= SHARED_SM_BYTES else 2)
        self.choose(
            "stages",
            min(count, 2 * MAX_STAGES),
            f"a stage takes {stage / KIB:g} KiB, and several CTAs share an SM",
        )

    def _choose_stages(self) -> None:
        stage = stage_bytes(self.grid, self.streamed)
        if not stage:
            self.choose("stages", 1, "no loop copies tiles")
            return
        if not self.dots:
            self._choose_stages_without_dots(stage)
            return
        held = sum(buffer_bytes(copy.buffer) for copy in self.copies if not copy.is_streamed)
        held += self._exchanged_bytes()
        loaded = [copy.load.result for copy in self.copies]
        held += sum(buffer_bytes(dot.b.type) for dot in self.dots if _stored(dot.b) not in loaded)
        if self.schedule.mma == "wgmma":  # Nor can a left operand that is transposed stay in registers.
            lefts = [dot.a for dot in self.dots if origin(dot.a)[1] and _stored(dot.a) not in loaded]
            held += sum(buffer_bytes(left.type) for left in lefts)
        if self.schedule.pair:
            rights = {_stored(dot.b) for dot in self.dots}
            stage -= sum(buffer_bytes(x.buffer) // 2 for x in self.streamed if x.load.result in rights)
        if self.schedule.mma == "tcgen05":
            computed = [
                dot.a.type for dot in self.dots if _stored(dot.a) not in loaded and not self._has_a_host(dot)
            ]
            columns = sum(map(buffer_columns, [*computed, *(dot.result.type for dot in self.dots)]))
            held += sum(map(buffer_bytes, computed)) if columns > self.target.tensor_columns else 0
        self._choose_occupancy(held + 2 * stage)
        shared = self.target.shared_bytes // self.schedule.occupancy - RESERVED_BYTES
        held += added_bytes(self.grid) if shared - held - added_bytes(self.grid) >= 2 * stage else 0
        room = shared - held
        stored = [
            op.value.type for op in walk(self.grid, tile.StoreOp, tile.AccumulateOp) if is_tile(op.value)
        ]
        staging = min(max(map(buffer_bytes, stored), default=0), STAGING_BYTES)
        if self.schedule.epilogue == "tma" and room - staging >= 2 * stage:  # A second stage is worth more.
            room -= staging
        most = MAX_STAGES if self.schedule.warp_specialize else 2 if self.schedule.copy == "sync" else 4
        if self.schedule.mma == "sync" and self.schedule.consumers == 1 and not self.schedule.warp_specialize:
            most = min(most, max(SHARED_SM_BYTES // stage, 2))
        # A second slot for what an item starts with lets the producer go on into the next item.
        first = itertools.takewhile(lambda copy: not copy.is_streamed, self.copies)
        if once := sum(buffer_bytes(copy.buffer) for copy in first) * self.schedule.warp_specialize:
            left = shared - held - once - STAGING_BYTES
            room = left if left // stage >= AMPLE_STAGES else room
        count = max(min(room // stage, most), 1)
        self.choose("stages", count, f"a stage takes {stage / KIB:g} KiB, and {room / KIB:g} KiB are free")
