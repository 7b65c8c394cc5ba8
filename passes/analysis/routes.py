"""Whether a slice, a join, a take or a change of layout can be done inside each warp, without shared memory.

All but a take are checked on the numbers, for every thread.
"""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from mlsysc.dialects import tile
from mlsysc.dialects.layout import LANE, REG, Digit, Layout
from mlsysc.dialects.target import WARP_SIZE
from mlsysc.passes.analysis.axes import crosses_warps
from mlsysc.passes.analysis.layouts import layout_of
from mlsysc.passes.kit import Op

MOST_CANDIDATES = 16
"""A take in registers looks at each of a thread's elements along the axis, for each element that it gives."""
MOST_TRADES = 2
"""Each costs two instructions for a word. Beyond that, shared memory is cheaper despite its barrier."""
QUAD = 4
"""The lanes that hold one row of an MMA's fragment."""
_LANE_BITS = [1 << bit for bit in range(WARP_SIZE.bit_length() - 1)]


class Route(NamedTuple):
    """An element is number `register` of those in the lane `lane & keep ^ flip`."""

    register: int
    keep: int
    flip: int


class Trade(NamedTuple):
    """Lanes that differ in `bit` hold elements `given` apart. They swap halves, to be `taken` apart."""

    bit: int
    given: int
    taken: int


def _held(labels: Any, layout: Layout, warps: int) -> Any:
    """For each thread and register, the label of the element that is there."""
    warp, lane = np.divmod(np.arange(warps * WARP_SIZE), WARP_SIZE)
    dims = range(len(layout.dims))
    offsets = np.meshgrid(*map(layout.register_offsets, dims), indexing="ij")
    starts = [layout.thread_offset(dim, lane, warp) + 0 * lane for dim in dims]
    return labels[tuple(start[:, None] + each.ravel() for start, each in zip(starts, offsets, strict=True))]


def routes_of(op: Op, warps: int) -> list[Route] | None:
    """For each register of the result, where it comes from among those of all inputs, one after the other."""
    axis, result = op.axis.value, layout_of(op.result)
    whole = layout_of(op.input) if isinstance(op, tile.SliceOp) else result
    labels = np.arange(np.prod(whole.shape)).reshape(whole.shape)
    if isinstance(op, tile.SliceOp):
        parts, labels = (
            [labels],
            labels.take(op.start.value + op.step.value * np.arange(result.shape[axis]), axis),
        )
    else:
        parts = np.split(labels, np.cumsum([value.type.shape[axis] for value in op.inputs])[:-1], axis)
    have = np.hstack([_held(x, layout_of(v), warps) for x, v in zip(parts, op.operands, strict=True)])
    wanted, threads = _held(labels, result, warps), np.arange(warps * WARP_SIZE)
    where = {
        label: (lane, n) for lane in reversed(range(WARP_SIZE)) for n, label in enumerate(have[lane].tolist())
    }
    routes = []
    for column in wanted.T:
        if column[0] not in where:
            return None
        flip, register = where[column[0]]
        keep = sum(bit for bit in _LANE_BITS if have[flip ^ bit, register] == column[bit])
        if np.any(have[threads & (keep | -WARP_SIZE) ^ flip, register] != column):
            return None
        routes.append(Route(register, keep, flip))
    return routes


def takes_in_warp(op: Op, warps: int) -> bool:
    """Whether each row of a `tile.take`'s input is in the lanes that need it."""
    axis, source = op.axis.value, layout_of(op.input)
    return (
        not crosses_warps(source, axis)
        and source.local_shape[axis] <= MOST_CANDIDATES
        and source.without([axis]).places_like(layout_of(op.result).without([axis]), warps)
    )


def register_positions(layout: Layout) -> list[int]:
    """How far each of a thread's elements is from its first, in the tile's row-major order."""
    steps = [
        [offset * math.prod(layout.shape[dim + 1 :]) for offset in layout.register_offsets(dim)]
        for dim in range(len(layout.dims))
    ]
    return list(map(sum, itertools.product(*steps)))


def _start(layout: Layout, lane: int, warp: int) -> int:
    dims = range(len(layout.dims))
    return sum(layout.thread_offset(dim, lane, warp) * math.prod(layout.shape[dim + 1 :]) for dim in dims)


def trades_between(held: Layout, wanted: Layout, warps: int) -> list[Trade] | None:
    """The few trades that make one layout of the other, whose shape may differ. None if there are none."""
    if any(_start(held, 0, warp) != _start(wanted, 0, warp) for warp in range(warps)):
        return None
    steps = (Trade(bit, _start(held, bit, 0), _start(wanted, bit, 0)) for bit in _LANE_BITS)
    needed = [trade for trade in steps if trade.given != trade.taken]
    if len(needed) > MOST_TRADES or not all(trade.given and trade.taken for trade in needed):
        return None
    for trades in itertools.permutations(needed):
        places = set(register_positions(held))
        for _, given, taken in trades:
            low = {place for place in places if place // taken % 2 == 0}
            fills_words = len(low) % 4 == 0 or len(low) <= 2  # Whatever the size of an element.
            is_paired = places - low == {place + taken for place in low} and fills_words
            places = low | {place + given for place in low} if is_paired else set()
        if places == set(register_positions(wanted)):
            return list(trades)
    return None


def with_longer_runs(layout: Layout, run: int) -> Layout | None:
    """For an MMA's fragment: the layout in which each lane of a quad holds `run` neighbours."""
    columns = layout.dims[-1]
    if len(columns) < 3 or columns[-2:] != (Digit(LANE, QUAD), Digit(REG, 2)) or columns[-3].axis != REG:
        return None
    if run < 2 * QUAD or 2 * columns[-3].extent % run:
        return None
    outer = columns[-3].split(run // 2)[0]
    return Layout.build(
        [*layout.dims[:-1], [*columns[:-3], outer, columns[-2], Digit(REG, run)]], layout.replica
    )
