"""Whether a slice, a join or a take can be done inside each warp, without shared memory.

For the first two that is checked on the numbers, for every thread.
"""

from typing import Any, NamedTuple

import numpy as np

from mlsysc.dialects import tile
from mlsysc.dialects.layout import Layout
from mlsysc.dialects.target import WARP_SIZE
from mlsysc.passes.analysis.axes import crosses_warps
from mlsysc.passes.analysis.layouts import layout_of
from mlsysc.passes.kit import Op

MOST_CANDIDATES = 16
"""A take in registers looks at each of a thread's elements along the axis, for each element that it gives."""
_LANE_BITS = [1 << bit for bit in range(WARP_SIZE.bit_length() - 1)]


class Route(NamedTuple):
    """An element is number `register` of those in the lane `lane & keep ^ flip`."""

    register: int
    keep: int
    flip: int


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
