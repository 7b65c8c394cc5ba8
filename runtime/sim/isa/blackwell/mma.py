"""`tcgen05.mma`, by one CTA or a pair, with or without block scales (PTX ISA 9.7.16.10).

In a pair, each CTA holds its own rows of A and D, and half of the columns of B.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...decoder import Decoder, instruction
from ...grid import Cta, Run
from ...hazards import Violation
from ...syntax import Address, Vector
from ...values import B64, PRED, U32, WARP_SIZE, Array, first_lane
from .. import fragments
from ..descriptors import K_BYTES, Tile
from . import forms
from .forms import MmaForm
from .pipe import Pipe, each_thread, shared_tile, start
from .tensor_memory import LANES, TensorMemory, cta_group, group_of, split

_NAME = "tcgen05.mma"
_SCALES_PER_ROW = {"scale_vec::1X": 1, "scale_vec::2X": 2, "scale_vec::4X": 4, "block16": 4}
_Operand = tuple[Array, Array | None, str]  # Numbers by (row, k), which rows have poison, and why.


@dataclass
class _Operation:
    form: MmaForm
    ctas: list[Cta]
    result: int  # An address in tensor memory, as `left` may be.
    left: Tile | int
    right: Tile
    scales: list[int]
    scales_per_row: int
    keep: float  # The factor of the old accumulator, or 0 to ignore it.

    def _result_cells(self) -> tuple[Array, Array]:
        form, (lane, column) = self.form, split(self.result)
        lanes = form.lanes(lane)
        return (
            (np.arange(LANES), column + np.arange(form.n // 2))
            if form.folded
            else (lanes, column + np.arange(form.n))
        )

    def _left_cells(self, address: int) -> tuple[Array, Array]:
        lane, column = split(address)
        return self.form.lanes(lane), column + np.arange(K_BYTES // 4)

    def _scale_cells(self, side: int) -> tuple[Array, Array]:
        lane, column = split(self.scales[side])
        count = -(-(self.form.rows, self.form.n)[side] // WARP_SIZE)
        return lane + np.arange(LANES), column + np.arange(count)

    def claim(self, pipe: Pipe) -> None:
        for cta in self.ctas:
            memory = cta.unit(TensorMemory)
            pipe.read_shared(cta, self.right, _NAME)
            reads = [self._scale_cells(side) for side in range(len(self.scales))]
            if isinstance(self.left, Tile):
                pipe.read_shared(cta, self.left, _NAME)
            else:
                reads.append(self._left_cells(self.left))
            for cells in reads:
                memory.record(pipe.warp, *cells, pipe.access(_NAME, False), pipe.clock)
            memory.record(pipe.warp, *self._result_cells(), pipe.access(_NAME, True), pipe.clock)

    def _read_left(self, cta: Cta, working: np.dtype) -> _Operand:
        if isinstance(self.left, Tile):
            return self.left.read(cta.shared, self.form.types[0], working)
        memory, cells = cta.unit(TensorMemory), np.ix_(*self._left_cells(self.left))
        poison = ~memory.defined[cells].min(1)
        values = fragments.numbers(memory.words[cells].view(np.uint8), self.form.types[0], working)
        return (values, poison, memory.origin) if poison.any() else (values, None, "")

    def _scaled(self, memory: TensorMemory, side: int, operand: _Operand) -> _Operand:
        """Row r's scales are in lane r % 32 of column r / 32, repeated in each quarter of the lanes."""
        values, poison, origin = operand
        row, first = np.arange(len(values)), self.form.scale_ids[side]
        cells = (
            row % WARP_SIZE + WARP_SIZE * np.arange(4)[:, None],
            split(self.scales[side])[1] + row // WARP_SIZE,
        )
        words, defined = memory.words[cells], memory.defined[cells]
        own = (row // WARP_SIZE % 4, row)  # Each warp's rows use the copy in its own lanes, and all of B's.
        missing = ~defined[own] if side == 0 else ~defined.min(0) | (words != words[0]).max(0)
        scales = words[own].view(np.uint8).reshape(-1, 4)[:, first : first + self.scales_per_row]
        factors = scales.view(self.form.scale_type).astype(values.dtype)
        values = values * factors.repeat(self.form.k // self.scales_per_row, 1)
        if missing.any():
            return values, missing if poison is None else missing | poison, origin or memory.origin
        return values, poison, origin

    def __call__(self) -> None:
        form, working = self.form, fragments.working_dtype(self.form.result)
        halves = [self.right.read(cta.shared, form.types[1], working) for cta in self.ctas]
        origin = next((origin for _, _, origin in halves if origin), "")
        poison = [np.zeros(len(values), bool) if rows is None else rows for values, rows, _ in halves]
        right = (
            np.concatenate([half[0] for half in halves]),
            np.concatenate(poison) if origin else None,
            origin,
        )
        for cta in self.ctas:
            memory, operands = cta.unit(TensorMemory), [self._read_left(cta, working), right]
            if self.scales:
                operands = [self._scaled(memory, side, operand) for side, operand in enumerate(operands)]
            self._accumulate(memory, *operands)

    def _accumulate(self, memory: TensorMemory, left: _Operand, right: _Operand) -> None:
        form, (lanes, columns) = self.form, self._result_cells()
        cells = lanes, slice(columns[0], columns[-1] + 1)

        def placed(matrix: Array) -> Array:
            return np.concatenate(np.hsplit(matrix, 2)) if form.folded else matrix

        product = (-left[0] if form.negated else left[0]) @ right[0].T
        bits = f"u{form.result.size}"  # An f16 takes the low half of a word.
        previous = memory.words[cells].astype(bits, copy=False).view(form.result.dtype) if self.keep else None
        if previous is not None and self.keep != 1:
            previous = previous * self.keep
        memory.words[cells] = fragments.accumulate(
            placed(product), previous, form.result, form.saturates
        ).view(bits)
        if not self.keep:
            memory.defined[cells] = True
        if (poison := fragments.product_poison(left[1], right[1], None, product.shape)) is not None:
            memory.defined[cells] &= ~placed(poison)
            memory.poison_origin = left[2] or right[2]


@instruction(_NAME)
def multiply(d: Decoder) -> Run:
    size, kind = cta_group(d), d.choice(*(f"kind::{kind}" for kind in forms.KINDS))[len("kind::") :]
    d.ignore(*(f"collector::a::{use}" for use in ("fill", "use", "lastuse", "discard")))
    scaled = kind.startswith("mx") and bool(d.choice("block_scale"))
    per_row = _SCALES_PER_ROW.get(d.option(*_SCALES_PER_ROW, "block32"), 2 if "mxf4" in kind else 1)
    dest, left, right, descriptor, *rest = d.operands(7) if scaled else d.operands(5, 7)
    scales = [d.address(rest.pop(0)) for _ in range(2 * scaled)]
    disabled = (
        [d.source(item, U32) for item in d.items(rest.pop(0), 4 * size)]
        if isinstance(rest[0], Vector)
        else []
    )
    if not 1 <= len(rest) <= 2:
        raise d.error("expected enable-input-d, and then at most scale-input-d")
    enabled, keep = d.source(rest[0], PRED), 2.0 ** -d.immediate(rest[1], range(16)) if rest[1:] else 1.0
    result, right_slot, form_slot = d.address(dest), d.source(right, B64), d.source(descriptor, U32)
    left_address = d.address(left) if isinstance(left, Address) else None
    left_slot = 0 if left_address else d.source(left, B64)

    def issue(pipe: Pipe, lane: int) -> None:
        warp, index = pipe.warp, first_lane(lane)
        form = forms.decode(warp.get(form_slot, U32.dtype).item(index), kind, size)
        if any(warp.get(slot, U32.dtype).item(index) for slot in disabled):
            raise Violation("descriptor", f"{warp.name} disables output lanes, which is not simulated")
        if scaled and any(first % per_row for first in form.scale_ids):
            raise Violation("descriptor", f"scale IDs {form.scale_ids} must be multiples of {per_row}")

        def in_shared(side: int, slot: int, rows: int) -> Tile:
            descriptor = warp.get(slot, B64.dtype).item(index)
            return shared_tile(warp, descriptor, rows, form.types[side], form.transposed[side])

        operation = _Operation(
            form,
            group_of(warp, size),
            result(warp, lane).item(),
            left_address(warp, lane).item() if left_address else in_shared(0, left_slot, form.rows),
            in_shared(1, right_slot, form.n // size),
            [address(warp, lane).item() for address in scales],
            per_row,
            keep * warp.get(enabled, PRED.dtype).item(index),
        )
        operation.claim(pipe)
        warp.machine.counters.mmas += 1
        warp.machine.counters.flops += 2 * form.m * form.n * form.k
        start(pipe, operation)

    return each_thread(issue)
