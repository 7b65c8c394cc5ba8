"""Ops on tiles that stay in registers: arithmetic and rearranging."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from mlir.dialects import arith, tensor

from mlsysc.dialects import pipe, tile
from mlsysc.passes.analysis.layouts import is_tile, layout_of
from mlsysc.passes.kit import (
    Op,
    V,
    as_value,
    constant_value,
    element_type,
    error,
    int_type,
)
from mlsysc.passes.threads.arithmetic import lowering_of, scalar_constant
from mlsysc.passes.threads.thread import ELEMENTWISE, Fragment, Thread, fragment, lowers


def _filled(scalar: V, op: Op) -> Fragment:
    shape = layout_of(op.result).local_shape
    return fragment([scalar] * math.prod(shape), shape)


@lowers(arith.ConstantOp)
def _constant(thread: Thread, op: Op) -> list[Any]:
    number = constant_value(op.result)
    if number is None:
        raise error(op, "a constant tile must have one value throughout")
    scalar = scalar_constant(number, element_type(op.result.type))
    return [_filled(scalar, op) if is_tile(op.result) else scalar]


@lowers(tensor.SplatOp)
def _splat(thread: Thread, op: Op) -> list[Fragment]:
    return [_filled(thread[op.input], op)]


@lowers(ELEMENTWISE)
def _elementwise(thread: Thread, op: Op) -> Sequence[Any]:
    compute = lowering_of(op)
    if not is_tile(op.results[0]):
        return compute(thread.all(op.operands))
    shape = layout_of(op.results[0]).local_shape
    columns = [list(thread[v].flat) if is_tile(v) else [thread[v]] * math.prod(shape) for v in op.operands]
    rows = list(zip(*columns, strict=True))
    results = {operands: compute(operands) for operands in dict.fromkeys(rows)}  # Broadcasts repeat operands.
    return [fragment((results[operands][n] for operands in rows), shape) for n in range(len(op.results))]


@lowers(tile.IotaOp)
def _iota(thread: Thread, op: Op) -> list[Fragment]:
    layout, axis = layout_of(op.result), op.axis.value
    first = as_value(layout.thread_offset(axis, thread.team.lane, thread.team.warp), int_type())
    along = [-1 if dim == axis else 1 for dim in range(len(layout.dims))]
    return [
        np.broadcast_to(
            fragment((first + n for n in layout.register_offsets(axis)), along), layout.local_shape
        )
    ]


@lowers(tile.BroadcastOp)
def _broadcast(thread: Thread, op: Op) -> list[Fragment]:
    return [
        np.broadcast_to(np.expand_dims(thread[op.input], tuple(op.axes)), layout_of(op.result).local_shape)
    ]


@lowers(tile.TransposeOp)
def _transpose(thread: Thread, op: Op) -> list[Fragment]:
    return [thread[op.input].T]


@lowers(pipe.SliceOp)
def _slice(thread: Thread, op: Op) -> list[Fragment]:
    whole, part = layout_of(op.input), layout_of(op.result)
    if any(start % size for start, size in zip(op.offsets, part.shape, strict=True)):
        raise error(op, "a slice must start at a multiple of its size")
    starts = [whole.register_offsets(dim).index(start) for dim, start in enumerate(op.offsets)]
    return [thread[op.input][tuple(slice(s, s + n) for s, n in zip(starts, part.local_shape, strict=True))]]
