"""Loads and stores between global memory and registers."""

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

from mlir.dialects import arith

from mlsysc.dialects import tile
from mlsysc.dialects.layout import CHUNK_BYTES, Layout, coalesced
from mlsysc.dialects.pipe.attributes import BY_ELEMENT, EVICT_FIRST, RUN, TO_L2
from mlsysc.dialects.target import WARP_SIZE
from mlsysc.passes.analysis.accesses import MAY_ALIAS, buffer_of, changing_reads, memory_of
from mlsysc.passes.analysis.alignment import undecided, vector_conditions, widest_run
from mlsysc.passes.analysis.expr import apply
from mlsysc.passes.analysis.layouts import is_tile, layout_of
from mlsysc.passes.analysis.rings import role_of
from mlsysc.passes.analysis.routes import QUAD, trades_between, with_longer_runs
from mlsysc.passes.analysis.side_vectors import costs_the_fast_variant
from mlsysc.passes.kit import (
    Op,
    V,
    constant,
    convert,
    element_bytes,
    element_type,
    int_type,
    maximum,
    minimum,
    producer,
    when,
)
from mlsysc.passes.threads import ptx
from mlsysc.passes.threads.arithmetic import scalar_constant
from mlsysc.passes.threads.thread import Fragment, Thread, fragment, lowers, offset_by, one_of
from mlsysc.passes.threads.trades import traded
from mlsysc.passes.threads.words import pack, unpack
from mlsysc.passes.tile.widen_gathers import assumed_by, run_of

_SECTOR_BYTES = 32


class Memory:
    """A global memref as one thread sees it, clipped to the bounds of an access."""

    def __init__(self, thread: Thread, op: Op) -> None:
        self.thread, self.op = thread, op
        self.view = thread.host.view(memory_of(op))
        self.size = element_bytes(memory_of(op).type)
        self.base = thread.parameters.pointer(self.view)
        self.limits = [thread.parameters.integer(extent) for extent in self.view.shape]
        for axis, bound in enumerate(thread.all(getattr(op, "bounds", []))):
            self.limits[axis] = minimum(self.limits[axis], maximum(bound, 0))

    def distance(self, axis: int, index: V, signed: bool = True) -> V:
        """In bytes, and 64 bits wide, so that a tensor can have more than 2^31 elements."""
        wide, stride, parameters = (
            convert(index, int_type(64)) if signed else V(arith.extui(int_type(64), index)),
            self.view.strides[axis],
            self.thread.parameters,
        )
        if self.thread.is_crowded:  # A parameter takes no register, but a product with it does.
            return wide * parameters.integer(apply("mul", stride, self.size), 64)
        return wide * (parameters.integer(stride, 64) * self.size)

    def element(self, indices: Sequence[V], signed: bool = True) -> tuple[V, V]:
        """Whether an element is in bounds, and its address. Unless `signed`, that is right only if it is."""
        inside, pointer = constant(1, int_type(1)), self.base
        for axis, index in enumerate(indices):
            inside, pointer = (
                inside & index.below(self.limits[axis]),
                offset_by(pointer, self.distance(axis, index, signed)),
            )
        return inside, pointer

    def choose_run(self, most: int) -> int:
        """How many neighbours to access at once, with what that assumes added to the guard."""
        op, host = self.op, self.thread.host
        offsets, bounds = ([], []) if RUN in op.attributes else (op.offsets, op.bounds)
        most = math.gcd(most, run_of(op)) if RUN in op.attributes or BY_ELEMENT in op.attributes else most
        run = widest_run(host, memory_of(op), offsets, bounds, most)
        if run == 1:
            return 1
        conditions = vector_conditions(host, memory_of(op), offsets, bounds, run)
        if costs_the_fast_variant(host, op, undecided(host, conditions) or []):
            return 1
        self.thread.parameters.assume([*conditions, *assumed_by(op)])
        return run

    def runs(self, layout: Layout, offsets: Sequence[V], run: int) -> Iterator[tuple[V, V]]:
        """Like `element`, for each run of this thread's part of a tile, in row-major order."""
        team, leading = self.thread.team, len(offsets) - len(layout.dims)
        starts = [o + layout.thread_offset(d, team.lane, team.warp) for d, o in enumerate(offsets[leading:])]
        last, stride = len(offsets) - 1, self.view.strides[-1]
        steps = layout.register_offsets(len(starts) - 1)[::run]
        columns = [(starts[-1] + step).below(self.limits[last]) for step in steps]
        for row in itertools.product(*map(layout.register_offsets, range(len(starts) - 1))):
            inside, pointer = self.element([*offsets[:leading], *map(operator.add, starts, row)])
            pointer = offset_by(pointer, self.distance(last, starts[-1]))
            for step, column in zip(steps, columns, strict=True):
                along = step * self.size if stride == 1 else self.distance(last, constant(step, int_type()))
                yield inside & column, offset_by(pointer, along)


def only_first_copy(thread: Thread, layout: Layout) -> V:
    """True in one of the threads that hold the same elements."""
    number = layout.copy_number(thread.team.lane, thread.team.warp)
    return number.equals(0) if isinstance(number, V) else constant(1, int_type(1))


def _fill(thread: Thread, op: Op) -> V:
    return scalar_constant(0, element_type(op.result.type)) if op.fill is None else V(thread[op.fill])


def load_run(inside: V, pointer: V, fill: V, run: int, streams: bool = False) -> list[V]:
    return unpack(
        ptx.load_if(inside, pointer, run * element_bytes(fill.type), pack([fill] * run), streams),
        fill.type,
        run,
    )


def _store_run(inside: V, pointer: V, values: Sequence[V], streams: bool = False) -> None:
    ptx.store_if(inside, pointer, len(values) * element_bytes(values[0].type), pack(values), streams=streams)


def _wait_for_copies(thread: Thread, store: Op) -> None:
    """A result may be an argument too. One thread then overwrites what others load as their copy."""
    allocation = producer(buffer_of(store))
    if allocation is not None and MAY_ALIAS in allocation.attributes:
        loaded = [op.result for op in changing_reads(role_of(store))]
        if any(not is_tile(value) or layout_of(value).replica for value in loaded):
            thread.team.sync()


def _prefetch(memory: Memory, offsets: list[V], shape: Sequence[int]) -> None:
    """A thread for each row of the tile asks for the part that lies inside the array."""
    team, chunk = memory.thread.team, CHUNK_BYTES // memory.size
    if memory.choose_run(math.gcd(chunk, shape[-1])) < chunk:
        return
    number = team.warp * WARP_SIZE + team.lane
    rows, place = math.prod(shape[:-1]), offsets.copy()
    for back in range(2, len(shape) + 1):
        place[-back] += number // math.prod(shape[-back + 1 : -1]) % shape[-back]
    inside, pointer = memory.element(place)
    length = minimum(memory.limits[-1] - place[-1], shape[-1])
    with when(team.warp < -(-rows // WARP_SIZE)):
        ptx.prefetch_if(inside & (number < rows), pointer, length * memory.size)


@lowers(tile.LoadOp)
def _load(thread: Thread, op: Op) -> list[Any]:
    memory, offsets, fill = Memory(thread, op), thread.all(op.offsets), _fill(thread, op)
    if not is_tile(op.result):
        return load_run(*memory.element(offsets), fill, 1)
    layout = layout_of(op.result)
    if TO_L2 in op.attributes:
        _prefetch(memory, offsets, layout.shape)
        return [None]
    run = memory.choose_run(layout.run_length)
    places, streams = memory.runs(layout, offsets, run), EVICT_FIRST in op.attributes
    scalars = [value for place in places for value in load_run(*place, fill, run, streams)]
    return [fragment(scalars, layout.local_shape)]


def _in_longer_runs(thread: Thread, store: Op, most: int) -> tuple[Layout, Fragment]:
    """The stored tile, with runs of up to `most` if a quad of its lanes would not fill a sector otherwise."""
    layout, held = layout_of(store.value), thread[store.value]
    is_narrow = layout.run_length * QUAD * element_bytes(store.value.type) < _SECTOR_BYTES
    for run in (most, most // 2) if is_narrow else ():
        if (wide := with_longer_runs(layout, run)) and (
            trades := trades_between(layout, wide, thread.team.warps)
        ):
            return wide, traded(held, thread.team.lane, (layout, wide), trades)
    return layout, held


@lowers(tile.StoreOp)
def _store(thread: Thread, op: Op) -> None:
    memory, offsets = Memory(thread, op), thread.all(op.offsets)
    _wait_for_copies(thread, op)
    if not is_tile(op.value):
        inside, pointer = memory.element(offsets)
        _store_run(
            inside & only_first_copy(thread, coalesced([1], 1, thread.team.warps)),
            pointer,
            [thread[op.value]],
        )
        return
    most = widest_run(thread.host, op.dest, op.offsets, op.bounds, CHUNK_BYTES)
    layout, held = _in_longer_runs(thread, op, most)
    run, mine = memory.choose_run(layout.run_length), only_first_copy(thread, layout)
    for (inside, pointer), values in zip(
        memory.runs(layout, offsets, run), held.reshape(-1, run), strict=True
    ):
        _store_run(inside & mine, pointer, list(values), EVICT_FIRST in op.attributes)


def element_places(thread: Thread, op: Op, layout: Layout, run: int = 1) -> list[tuple[V, V]]:
    """Where each run of this thread's elements of a gather, a scatter or an atomic starts.

    With runs longer than the layout's, the lanes of a quad take them in turn.
    """
    memory, count = Memory(thread, op), math.prod(layout.local_shape)
    columns = [
        list(thread[index].flat) if is_tile(index) else [thread[index]] * count for index in op.indices
    ]
    if run > 1:
        thread.parameters.assume(assumed_by(op))
    starts = [[column[n] for column in columns] for n in range(0, count, run)]
    if run > layout.run_length:
        turn = thread.team.lane % QUAD
        starts = [
            [one_of(column[n : n + run : run // QUAD], turn) for column in columns]
            for n in range(0, count, run)
        ]
        starts = [[*start[:-1], start[-1] & -run] for start in starts]
    return [memory.element(start, signed=False) for start in starts]


@lowers(tile.GatherOp)
def _gather(thread: Thread, op: Op) -> list[Fragment]:
    layout, fill = layout_of(op.result), _fill(thread, op)
    run = math.gcd(run_of(op), layout.run_length)
    places = element_places(thread, op, layout, run)
    return [
        fragment((value for place in places for value in load_run(*place, fill, run)), layout.local_shape)
    ]


@lowers(tile.ScatterOp)
def _scatter(thread: Thread, op: Op) -> None:
    layout, held = _in_longer_runs(thread, op, run_of(op))
    run, mine = math.gcd(run_of(op), layout.run_length), only_first_copy(thread, layout)
    places, runs = element_places(thread, op, layout_of(op.value), run), held.reshape(-1, run)
    for (inside, pointer), values in zip(places, runs, strict=True):
        # Two plain stores to one place would be a race, where either of two relaxed ones wins.
        ptx.store_if(
            inside & mine, pointer, run * element_bytes(values[0].type), pack(list(values)), relaxed=True
        )
