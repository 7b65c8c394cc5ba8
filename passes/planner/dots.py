"""Places a kernel's dots for wgmma, all together: which are transposed, and how the warpgroups share them.

Only the left operand can come from registers, and only rows are cheap to share. So a weight that is unpacked
wants to be on the left, a result that feeds the next dot wants whole rows in each warpgroup, and 16 rows
would rather be columns. Each choice is priced in cycles, and the search changes one family at a time.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from mlir import ir
from mlir.dialects import scf

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.rates import rates_of
from mlsysc.dialects.target import WARP_SIZE, WARPGROUP_WARPS
from mlsysc.passes.analysis.families import Family, families_of
from mlsysc.passes.analysis.mma import DEPTH_BYTES, WARP_ROWS, WGMMA_ROWS, Share, on_tensor_cores, wgmma_share
from mlsysc.passes.analysis.operands import origin
from mlsysc.passes.analysis.registers import tile_registers
from mlsysc.passes.kit import (
    Op,
    ancestors,
    element_bytes,
    is_elementwise,
    owner,
    producer,
    schedule_of,
    shape_of,
    target_of,
)

ITERATIONS = 16
"""What a loop is taken to run for, to weigh its ops against those outside it."""
WORTHWHILE = 0.95
"""A change must bring the cost below this share, or the kernel stays as it was written."""
SPILL_CYCLES = 64
"""For each register that a thread lacks."""
MAKING_INSTRUCTIONS = 3
"""What an element of a computed operand is taken to cost."""


@dataclass(frozen=True)
class Form:
    """How one family is computed."""

    transposed: bool = False
    whole_rows: bool = False
    """Whether each warp holds whole rows, even if that means that warps repeat each other's work."""


@dataclass(frozen=True)
class Placement:
    """A form for each family, for some number of warpgroups."""

    warpgroups: int
    forms: dict[Family, Form]
    cycles: float = math.inf

    def family_of(self, value: ir.Value) -> Family | None:
        return next((family for family in self.forms if value in family.tiles), None)

    def is_flipped(self, value: ir.Value) -> bool:
        """Whether a tile of a family is computed as its transpose."""
        family = self.family_of(value)
        assert family is not None
        return family.tiles[value] ^ self.forms[family].transposed

    def has_whole_rows(self, value: ir.Value) -> bool:
        family = self.family_of(value)
        return family is not None and self.forms[family].whole_rows


def place_dots(kernel: Op, warpgroups: Sequence[int], may_transpose: bool = False) -> Placement:
    """The cheapest placement. Of the numbers of `warpgroups`, the first is preferred."""
    families, best = families_of(kernel), Placement(warpgroups[0], {})
    prices = _Prices(kernel, families, may_transpose)
    for count, transposed in itertools.product(warpgroups, [False, True][: 1 + may_transpose]):
        found = _improved(Placement(count, dict.fromkeys(families, Form(transposed))), prices)
        best = found if found.cycles < best.cycles * WORTHWHILE or not best.forms else best
    return best


def _improved(start: Placement, prices: "_Prices") -> Placement:
    best, settled = replace(start, cycles=prices.total(start)), None
    forms = [Form(t, w) for t in (False, prices.may_transpose) for w in (False, prices.needs_rows)]
    while best is not settled:
        settled = best
        for family, form in itertools.product(start.forms, dict.fromkeys(forms)):
            trial = replace(best, forms=best.forms | {family: form})
            margin = WORTHWHILE if form.transposed != best.forms[family].transposed else 1
            if (cycles := prices.total(trial)) < best.cycles * margin:
                best = replace(trial, cycles=cycles)
    return best


def _weight(op: Op) -> int:
    return int(ITERATIONS ** sum(isinstance(around, scf.ForOp) for around in (op, *ancestors(op))))


@dataclass(frozen=True)
class _Operand:
    """What the prices need to know of one side of a dot."""

    value: ir.Value
    is_stored: bool
    is_k_major: bool
    size: int
    elements: int
    weight: int
    """Of the op that makes it."""

    @staticmethod
    def of(value: ir.Value, is_left: bool) -> "_Operand":
        source, transposed = origin(value)
        is_stored = producer(source, tile.LoadOp, tile.GatherOp, pipe.ReadOp) is not None
        sizes = element_bytes(value.type), math.prod(shape_of(value))
        return _Operand(value, is_stored, transposed != is_left, *sizes, _weight(owner(source)))

    @property
    def is_in_place(self) -> bool:
        """wgmma reads only 16-bit elements with M or N as the contiguous axis."""
        return self.is_stored and (self.is_k_major or self.size == 2)


class _Prices:
    """The cycles that an SM spends on a placement's dots, and on moving their operands and results."""

    def __init__(self, kernel: Op, families: list[Family], may_transpose: bool) -> None:
        self.kernel, self.may_transpose, self.rates = kernel, may_transpose, rates_of(target_of(kernel))
        target, tf32 = target_of(kernel), schedule_of(kernel).tf32
        self.dots = {
            family: [
                (dot, _weight(dot), _Operand.of(dot.a, True), _Operand.of(dot.b, False))
                for dot in family.dots
                if on_tensor_cores(dot.a.type.element_type, target, tf32)
            ]
            for family in families
        }
        self.folds = {family: [(_weight(op), axis) for op, axis in family.folds] for family in families}
        self.work = {
            family: sum(_weight(op) for op in map(owner, family.tiles) if is_elementwise(op))
            for family in families
        }
        self.lasts = {family: any(producer(value) is None for value in family.tiles) for family in families}
        """Whether a loop carries the family."""
        operands = {side.value for dots in self.dots.values() for _, _, *sides in dots for side in sides}
        self.needs_rows = any(self.folds.values()) or any(operands & f.tiles.keys() for f in families)
        """Whether a result is reduced or multiplied again. If not, whole rows are of no use."""
        self.registers: dict[int, int] = {}

    def total(self, placement: Placement) -> float:
        cycles, carried, passing, operands = 0.0, {0: 0.0}, [], [0.0]
        for family, dots in self.dots.items():
            for dot, weight, *sides in dots:
                cycles += self._dot(placement, dot, weight, *sides)
                operands.append(self._repeated_operand(placement, dot))
            if dots:
                dot, weight = dots[0][:2]
                cycles += self._vector_work(placement, family, dot)
                held = self._held(placement, dot)
                if self.lasts[family]:
                    loop = hash(dot.operation.parent)
                    carried[loop] = carried.get(loop, 0) + held
                else:
                    passing.append(held)
        count = placement.warpgroups
        room = self.registers.setdefault(count, tile_registers(self.kernel, count))
        heaviest = max((weight for dots in self.dots.values() for _, weight, *_ in dots), default=1)
        needed = max(carried.values()) + sum(sorted(passing)[-2:]) + max(operands)
        return cycles + max(needed - room, 0) * SPILL_CYCLES * heaviest

    def _shape(self, placement: Placement, dot: Op) -> tuple[int, int, int]:
        (m, n), k = dot.result.type.shape, dot.a.type.shape[1]
        return (n, m, k) if self.may_transpose and placement.is_flipped(dot.result) else (m, n, k)

    def _share(self, placement: Placement, dot: Op) -> Share | None:
        warps, element = placement.warpgroups * WARPGROUP_WARPS, dot.a.type.element_type
        return wgmma_share(*self._shape(placement, dot), element, warps, placement.has_whole_rows(dot.result))

    def _copies(self, placement: Placement, dot: Op) -> int:
        """How many warps hold each element of the result."""
        share = self._share(placement, dot)
        return 1 if share is None else placement.warpgroups * WARPGROUP_WARPS // share.down // share.across

    def _held(self, placement: Placement, dot: Op) -> float:
        """The registers of each thread that the result takes."""
        threads = placement.warpgroups * WARPGROUP_WARPS * WARP_SIZE
        return float(math.prod(dot.result.type.shape) * self._copies(placement, dot) / threads)

    def _repeated_operand(self, placement: Placement, dot: Op) -> float:
        """The registers of a left operand with too few rows to be read from shared memory."""
        m, _, k = self._shape(placement, dot)
        return WARP_ROWS * k * element_bytes(dot.a.type) / (4 * WARP_SIZE) if m < WGMMA_ROWS else 0

    def _through_shared(self, size: int) -> float:
        return size / self.rates.shared_bytes + 2 * self.rates.barrier_latency + self.rates.mma_latency

    def _vector_work(self, placement: Placement, family: Family, dot: Op) -> float:
        share, form = self._share(placement, dot), placement.forms[family]
        repeated = math.prod(dot.result.type.shape) * (self._copies(placement, dot) - 1)
        is_cut = share is None or share.across > 1
        crossing = sum(weight for weight, axis in self.folds[family] if is_cut or axis == form.transposed)
        return self.work[family] * repeated / self.rates.issue_lanes + crossing * self._through_shared(0)

    def _dot(self, placement: Placement, dot: Op, weight: int, left: _Operand, right: _Operand) -> float:
        (m, n, k), share, rates = self._shape(placement, dot), self._share(placement, dot), self.rates
        is_flipped = self.may_transpose and placement.is_flipped(dot.result)
        left, right = (right, left) if is_flipped else (left, right)
        flops = rates.tensor_flops * 2 / left.size
        if share is None:  # By mma.sync, with every warp reading one of the operands whole.
            read = (m + n + min(m, n) * WARPGROUP_WARPS * placement.warpgroups) * k * left.size
            moved = sum(
                self._through_shared(2 * side.elements * side.size)
                for side in (left, right)
                if placement.family_of(side.value)
            )
            return weight * (
                2 * m * n * k / flops / rates.sync_share
                + read / rates.shared_bytes
                + moved
                + 2 * rates.mma_latency
            )

        cycles, in_registers = 0.0, not left.is_in_place or m % WGMMA_ROWS != 0
        repeats = placement.warpgroups * WARPGROUP_WARPS // share.down
        if placement.family_of(left.value):
            is_cut = (given := self._share_of(placement, left.value)) is None or given.across > 1
            if is_cut or placement.is_flipped(left.value) != is_flipped:
                cycles, in_registers = left.weight * self._through_shared(left.elements * left.size), False
        elif in_registers:
            cost = 1 / 2 if left.is_in_place else MAKING_INSTRUCTIONS
            cycles = left.weight * left.elements * (repeats - (not left.is_stored)) * cost / rates.issue_lanes
        if not right.is_in_place:
            size = right.elements * right.size * (1 + 3 * right.is_stored)
            cycles += right.weight * self._through_shared(size)

        width, steps = n // share.across, k * left.size // DEPTH_BYTES
        reading = (width + (0 if in_registers else WGMMA_ROWS)) * DEPTH_BYTES / rates.shared_bytes
        each = max(WGMMA_ROWS * width * DEPTH_BYTES / rates.tensor_flops, reading)
        return cycles + weight * placement.warpgroups * share.slabs(m) * steps * each

    def _share_of(self, placement: Placement, value: ir.Value) -> Share | None:
        family = placement.family_of(value)
        return self._share(placement, self.dots[family][0][0]) if family and self.dots[family] else None
