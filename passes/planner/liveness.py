"""How many registers the tiles that are live together take, under a plan.

It is counted where an MMA starts or is waited for. Between those points ptxas orders the arithmetic as it
likes, and needs few registers for what passes through.
"""

import itertools
import math
from collections.abc import Iterator

from mlir import ir
from mlir.dialects import arith, scf, tensor

from mlsysc.dialects import pipe, tile
from mlsysc.passes.analysis.layouts import is_tile, tile_of
from mlsysc.passes.kit import (
    Op,
    defined_in,
    element_bytes,
    element_type,
    inputs,
    producer,
    shape_of,
    terminator,
    users,
    walk,
)
from mlsysc.passes.planner.costs import Costs
from mlsysc.passes.planner.plan import Plan

_REGISTER_BYTES = 4
_LANES_ALONG_A_ROW = 4
_VIEWS = (tile.BroadcastOp, tile.TransposeOp, tile.ReshapeOp)


def _holder(value: ir.Value) -> ir.Value:
    """The tile whose registers a value is."""
    while op := producer(value, *_VIEWS):
        value = op.input
    return value


def _registers(value: ir.Value, costs: Costs) -> float:
    if producer(value, arith.ConstantOp, tensor.SplatOp, tile.IotaOp):
        return 0
    shape, element = tile_of(value).shape, element_type(tile_of(value))
    if not isinstance(element, ir.FloatType) and len(shape) == 1:
        return 0  # Positions are a constant away from a thread's first.
    if len(shape) == 1:
        is_column = any(isinstance(op, tile.BroadcastOp) and 0 in op.axes for op in users(value))
        count = shape[0] / _LANES_ALONG_A_ROW if is_column else 2
    else:
        count = costs.elements(value)
    return float(count * element_bytes(element) / _REGISTER_BYTES)


def _uses(op: Op) -> Iterator[ir.Value]:
    """The tiles that must last until `op`. An MMA reads its left operand until it has been waited for."""
    yield from filter(is_tile, inputs(op))
    mma = producer(op.token, pipe.MmaOp) if isinstance(op, pipe.MmaWaitOp) else None
    while mma is not None:
        yield from filter(is_tile, [mma.a])
        mma = producer(mma.acc, pipe.MmaOp)


def loaded_in_branches(loop: Op) -> float:
    """The registers of the longest vector that a branch of the loop loads, as a mask by an array does."""
    loads = [op for branch in walk(loop, scf.IfOp) for op in walk(branch, tile.LoadOp, tile.GatherOp)]
    return max((max(shape_of(op.result), default=0) for op in loads), default=0) / _LANES_ALONG_A_ROW


def most_live(plan: Plan, costs: Costs) -> int:
    """The most registers that each thread's tiles take at once."""
    graph, length = costs.graph, len(plan.order)
    time = {op: plan.stage(op) * length + place for place, op in enumerate(plan.order)}
    last: dict[ir.Value, int] = {}
    throughout: set[ir.Value] = set()
    for op in (op for op in plan.order if not isinstance(op, (*_VIEWS, pipe.ReleaseOp))):
        for value in map(_holder, _uses(op)):
            source = graph.source_of(value)
            if source is None or not defined_in(_holder(source[0]), graph.loop):
                throughout.add(value)
            elif producer(made := _holder(source[0])) is not None:
                last[made] = max(last.get(made, 0), time[op] + source[1] * length)
    for value in filter(is_tile, map(_holder, terminator(graph.loop.body).operands)):
        if (maker := producer(value)) in time:
            last[value] = max(last.get(value, 0), (plan.stage(maker) + 1) * length)

    always, changes = sum(_registers(value, costs) for value in throughout), [0.0] * (length + 1)
    for value, end in last.items():
        start, size = time[producer(value)], _registers(value, costs)
        laps, rest = divmod(max(end - start, 0), length)
        first, wraps = start % length, start % length + rest > length
        always += size * (laps + wraps)
        changes[first] += size
        changes[first + rest - wraps * length] -= size
    live = list(itertools.accumulate(changes))
    points = [
        place - isinstance(op, pipe.MmaWaitOp)
        for place, op in enumerate(plan.order)
        if isinstance(op, pipe.MmaOp | pipe.MmaWaitOp)
    ]
    return math.ceil(always + max((live[max(place, 0)] for place in points), default=0))
