"""Sorts inside a warp, by a bitonic network in registers and shuffles.

Each bit of an element's position is a bit of its register's number or of its lane's. A step orders the pairs
whose positions differ in some bits. Every run is kept rising, so the first step of a merge mirrors one half.
For a top-k, two sorted runs of k give their smaller half, which is bitonic, and is merged again.
"""

from collections.abc import Sequence
from typing import NamedTuple

from mlir import ir

from mlsysc.dialects import tile
from mlsysc.dialects.layout import LANE, REG, Digit
from mlsysc.passes.analysis.axes import thread_bits
from mlsysc.passes.analysis.layouts import layout_of
from mlsysc.passes.kit import Op, V, select
from mlsysc.passes.layouts.across_warps import precedes
from mlsysc.passes.threads import ptx
from mlsysc.passes.threads.rules.folding import Item, along_rows
from mlsysc.passes.threads.shuffles import from_partner
from mlsysc.passes.threads.thread import Fragment, Thread, lowers


class _Bit(NamedTuple):
    register: int = 0
    lane: int = 0


def _bits(digits: Sequence[Digit]) -> list[_Bit]:
    """The bits of a position, lowest first."""
    bits, registers = list[_Bit](), 1
    for digit in reversed(digits):
        if digit.axis == REG:
            bits += [_Bit(register=registers << n) for n in range(digit.extent.bit_length() - 1)]
            registers *= digit.extent
        else:
            bits += [_Bit(lane=bit) for bit in thread_bits([digit], LANE)]
    return bits


def _ordered(one: Item, other: Item) -> tuple[Item, Item]:
    """LLVM must not see minima and maxima: on a network of them, its analyses take exponential time."""
    if len(one) == 1 and isinstance(one[0].type, ir.IntegerType) and one[0].type.width in (32, 64):
        low, high = (
            ptx.compute(f"{name}.s{one[0].type.width}", one[0].type, *one, *other) for name in ("min", "max")
        )
        return [low], [high]
    swaps, pairs = precedes(other, one), list(zip(one, other, strict=True))
    return [select(swaps, b, a) for a, b in pairs], [select(swaps, a, b) for a, b in pairs]


class _Row:
    def __init__(self, items: Sequence[Item], lane: V) -> None:
        self.items, self.lane = dict(enumerate(items)), lane

    def step(self, bits: Sequence[_Bit], halves: bool = False) -> None:
        """The last bit says which of a pair takes the larger. With `halves`, none does."""
        registers, lanes, top = sum(bit.register for bit in bits), sum(bit.lane for bit in bits), bits[-1]
        old, self.items = self.items, {}
        takes_larger = (self.lane & top.lane).differs(0) if top.lane and not halves else None
        for number, own in old.items():
            is_upper = bool(number & top.register)
            if is_upper and (halves or not lanes):
                continue
            other = [from_partner(value, lanes) for value in old[number ^ registers]]
            if takes_larger is not None:
                swaps = precedes(other, own) ^ takes_larger
                self.items[number] = [select(swaps, *pair) for pair in zip(other, own, strict=True)]
                continue
            pair = _ordered(own, other)
            self.items[number] = pair[is_upper]
            if not lanes and not halves:
                self.items[number ^ registers] = pair[1]

    def merge(self, bits: Sequence[_Bit]) -> None:
        for bit in reversed(bits):
            self.step([bit])

    def sort(self, bits: Sequence[_Bit]) -> None:
        for level in range(len(bits)):
            self.step(bits[: level + 1])
            self.merge(bits[:level])


@lowers(tile.SortOp)
def _sort(thread: Thread, op: Op) -> list[Fragment]:
    axis = op.axis.value
    bits, kept = _bits(layout_of(op.inputs[0]).dims[axis]), op.results[0].type.shape[axis].bit_length() - 1
    if kept < len(bits):  # The order of the input is of no account, so the cheap bits come first.
        bits.sort(key=lambda bit: bit[::-1])

    def compute(items: list[Item]) -> list[Item]:
        row = _Row(items, thread.team.lane)
        if op.bitonic:
            row.merge(bits)
        else:
            row.sort(bits[:kept])
        for bit in bits[kept:]:
            row.step([*bits[:kept], bit], halves=True)
            row.merge(bits[:kept])
        return [row.items[number] for number in sorted(row.items)]

    return along_rows(thread, op, compute)
