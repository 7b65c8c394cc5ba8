"""Moves one element of any type between the lanes of a warp."""

from mlir import ir
from mlir.dialects import nvvm

from mlsysc.dialects.target import WARP_SIZE
from mlsysc.passes.kit import V, as_value, convert, int_type
from mlsysc.passes.threads.team import ALL_LANES, i32
from mlsysc.passes.threads.words import bitcast, elements_of, pack, unpack, vector_of


def _shuffle(value: V, kind: nvvm.ShflKind, lane: V | int) -> V:
    limit = 0 if kind == nvvm.ShflKind.up else WARP_SIZE - 1

    def move(word: V) -> V:
        wide, source = convert(word, int_type()), as_value(lane, int_type())
        return convert(nvvm.shfl_sync(int_type(), i32(ALL_LANES), wide, source, i32(limit), kind), word.type)

    (word,) = pack([value])
    if word.type == int_type(64):
        halves = elements_of(bitcast(word, ir.VectorType.get([2], int_type())))
        return bitcast(vector_of([move(half) for half in halves]), value.type)
    return unpack([move(word)], value.type, 1)[0]


def from_lane(value: V, lane: V) -> V:
    return _shuffle(value, nvvm.ShflKind.idx, lane)


def from_partner(value: V, bits: int) -> V:
    """From the lane whose number differs in these bits."""
    return _shuffle(value, nvvm.ShflKind.bfly, bits) if bits else value


def from_below(value: V, distance: int) -> V:
    """From the lane `distance` lower. The lowest lanes keep their own."""
    return _shuffle(value, nvvm.ShflKind.up, distance)
