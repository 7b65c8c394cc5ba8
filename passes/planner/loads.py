"""Places the loads: which go through shared memory, by which engine, and which share a ring.

A load that a dot multiplies is always copied. Any other is copied if that lets it start some iterations
before its use: it is directly in a loop, and its address does not wait for that loop's work.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from mlir import ir
from mlir.dialects import memref, scf

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.layout import CHUNK_BYTES
from mlsysc.dialects.pipe.attributes import ROLE
from mlsysc.dialects.target import WARP_SIZE, WARPGROUP_WARPS
from mlsysc.passes.analysis.accesses import READS, buffer_of
from mlsysc.passes.analysis.alignment import may_assume, tma_conditions, undecided, widest_run
from mlsysc.passes.analysis.dependence import controls, sources
from mlsysc.passes.analysis.host import Host
from mlsysc.passes.analysis.im2col import Im2col, as_im2col
from mlsysc.passes.analysis.layouts import is_tile
from mlsysc.passes.analysis.operands import MIN_ASYNC_BYTES, best_engine, dots_fed_by
from mlsysc.passes.analysis.rings import buffer_bytes, buffer_for
from mlsysc.passes.analysis.running_ahead import Ahead
from mlsysc.passes.kit import (
    Op,
    ancestor_in,
    closure,
    constant_value,
    defined_in,
    element_bytes,
    element_type,
    enclosing,
    parent,
    producer,
    schedule_of,
    shape_of,
    target_of,
    users,
    walk,
)
from mlsysc.passes.tile.widen_gathers import SMALL_BYTES, run_of

_THREADS = WARPGROUP_WARPS * WARP_SIZE
MOST_GATHERED_BYTES = 64 * CHUNK_BYTES * _THREADS
MOST_NARROW_RUNS = 16 * _THREADS
"""Each run of a gather has an address of its own, and a thread that copies has few registers."""


@dataclass(frozen=True)
class Copy:
    """How one load or gather reaches shared memory."""

    load: Op
    buffer: ir.MemRefType
    engine: pipe.Engine
    is_operand: bool
    """Whether a dot multiplies it as it is."""
    run: int
    """The bytes that a thread would copy at once."""
    by_element: bool = False
    im2col: Im2col | None = field(default=None, compare=False)
    """How TMA does a gather."""

    @property
    def is_streamed(self) -> bool:
        return enclosing(self.load, scf.ForOp) is not None

    @property
    def is_cheap_to_start(self) -> bool:
        """Whether a producer warpgroup keeps up with it."""
        return (
            self.engine == pipe.Engine.TMA
            or self.run == CHUNK_BYTES
            or buffer_bytes(self.buffer) <= SMALL_BYTES
        )


def address_of(load: Op) -> list[ir.Value]:
    """The values that say which elements a load or a gather reads."""
    return list(load.indices) if isinstance(load, tile.GatherOp) else [*load.offsets, *load.bounds]


def has_zero_fill(load: Op) -> bool:
    """Whether what it gives outside its array is all zero bits, as a copy does."""
    number = 0 if load.fill is None else constant_value(load.fill)
    return number == 0 and math.copysign(1, number) > 0


class Loads:
    """The copies of one grid or kernel, and why each other load in a loop is not one."""

    def __init__(self, kernel: Op, limit: pipe.Engine = pipe.Engine.TMA, prefetch: bool = True) -> None:
        self.host, self.limit, self.ahead = Host(kernel), limit, Ahead(kernel)
        reads, found = walk(kernel, *READS), dict[Op, Copy | str]()
        early = [op for op in reads if ROLE in op.attributes or isinstance(op, pipe.CopyAsyncOp)]
        for load in (op for op in reads if op not in early):
            is_operand = bool(dots_fed_by(load.result)) and has_zero_fill(load)
            loop = enclosing(load, scf.ForOp)
            if is_operand or (prefetch and loop is not None and _moves_with(load, loop)):
                found[load] = self._copy(load, is_operand)
        early += [load for load, copy in found.items() if isinstance(copy, Copy)]
        addresses = set(sources(value for op in early for value in (*_places(op), *controls(op))))
        for load, copy in found.items():
            if isinstance(copy, Copy) and not copy.is_operand and load.result in addresses:
                found[load] = "a load that starts early needs it, so it is loaded wherever that one starts"
        self.copies = [copy for copy in found.values() if isinstance(copy, Copy)]
        self.declined = {
            load: why for load, why in found.items() if isinstance(why, str) and enclosing(load, scf.ForOp)
        }

    def _copy(self, load: Op, is_operand: bool) -> Copy | str:
        if not self.ahead.reads_the_same(load):
            return "this work item may write what it reads"
        if not is_operand and (reason := self._why_not_early(load)):
            return reason
        buffer = buffer_for(
            ir.RankedTensorType.get(shape_of(load.result) or [1], element_type(load.result.type))
        )
        size, is_small = element_bytes(buffer), buffer_bytes(buffer) <= SMALL_BYTES
        if isinstance(load, tile.GatherOp):
            return self._gather(load, buffer, is_operand)
        engine = best_engine(self.host, target_of(load), load, buffer, self.limit)
        # A few elements are not worth an assumption. But if TMA takes all, the producer is one thread.
        is_minor = not is_operand and is_small and size >= MIN_ASYNC_BYTES and load.offsets
        if is_minor and not (engine == pipe.Engine.TMA and self._is_always_aligned(load)):
            return Copy(load, buffer, pipe.Engine.ASYNC, is_operand, size, by_element=True)
        if not is_operand and (engine == pipe.Engine.SYNC or not is_tile(load.result)):
            return f"a copy needs {MIN_ASYNC_BYTES} aligned bytes side by side"
        run = widest_run(self.host, load.source, load.offsets, load.bounds, buffer.shape[-1])
        return Copy(load, buffer, engine, is_operand, run * size)

    def _is_always_aligned(self, load: Op) -> bool:
        """Whether it reads the function's own array, in a way that TMA takes at any sizes."""
        conditions = tma_conditions(self.host, load, load.source, load.offsets)
        return bool(producer(buffer_of(load), memref.AllocOp)) and undecided(self.host, conditions) == []

    def _why_not_early(self, load: Op) -> str | None:
        if not isinstance(parent(load), scf.ForOp):
            return "it is inside a branch"
        if not self.ahead.can_repeat([*address_of(load), *controls(load)], load):
            return "its address depends on the loop's work"
        if str(element_type(load.result.type)) in ("i1", "index"):
            return "its elements are no whole bytes"
        return None

    def _gather(self, gather: Op, buffer: ir.MemRefType, is_operand: bool) -> Copy | str:
        run = run_of(gather) * element_bytes(buffer)
        if self.limit == pipe.Engine.SYNC or not has_zero_fill(gather):
            return "a gather is copied only by cp.async, which fills with zero"
        if self.limit == pipe.Engine.TMA and target_of(gather).im2col and pipe.panel_width(buffer):
            found = as_im2col(self.host, gather)
            if found is not None and may_assume(self.host, found.conditions):
                return Copy(gather, buffer, pipe.Engine.TMA, is_operand, CHUNK_BYTES, im2col=found)
        if run < MIN_ASYNC_BYTES or buffer_bytes(buffer) > (
            MOST_GATHERED_BYTES if run == CHUNK_BYTES else MOST_NARROW_RUNS * run
        ):
            return "its rows are not known to be contiguous and aligned, or it is too large"
        return Copy(gather, buffer, pipe.Engine.ASYNC, is_operand, run)


def _places(read: Op) -> list[ir.Value]:
    return [value for value in read.operands if not isinstance(value.type, ir.MemRefType)]


def _moves_with(load: Op, loop: Op) -> bool:
    """Whether the load reads another place in each iteration, of which there may be several."""
    start, stop, step = map(constant_value, list(loop.operands)[:3])
    if None not in (start, stop, step) and stop - start <= step:
        return False
    return any(argument in sources(address_of(load)) for argument in loop.body.arguments)


def reads_again(copies: list[Copy]) -> bool:
    """Whether several loops read the same array, as the passes over a row do."""
    readers = {(buffer_of(copy.load), parent(copy.load)) for copy in copies}
    return len(readers) > len({buffer for buffer, _ in readers})


def first_user(copy: Copy) -> Op:
    """The first op beside a load that uses it, or has an op inside that does."""
    block = copy.load.operation.block
    beside = {ancestor_in(block, user) for user in users(copy.load.result)}
    return next((op for op in block.operations if op in beside), copy.load)


def rings_for(copies: list[Copy]) -> list[list[Copy]]:
    """Which copies share a ring, and so its barriers: those of a block that are needed at the same time."""
    schedule = schedule_of(copies[0].load) if copies else None
    if schedule is None or (not schedule.prefetch and schedule.get("stages") == 1):
        return [[copy] for copy in copies]  # Room may be short, and a ring of one copy is free the soonest.
    by_block: dict[ir.Block, list[Copy]] = {}
    for copy in copies:
        by_block.setdefault(copy.load.operation.block, []).append(copy)
    rings = []
    for block, nearby in by_block.items():
        needs = {copy: _needed_for(copy, block) for copy in nearby}
        sharing: dict[Op, list[Copy]] = {}
        for copy in nearby:
            for op in needs[copy]:
                sharing.setdefault(op, []).append(copy)
        taken: set[Copy] = set()
        for copy in nearby:
            if copy not in taken:
                ring = set(closure([copy], lambda one: (c for op in needs[one] for c in sharing[op])))  # noqa: B023
                rings.append([member for member in nearby if member in ring])
                taken |= ring
    return rings


def _needed_for(copy: Copy, block: ir.Block) -> Iterable[Op]:
    """The dots whose operands the copy should arrive with. Without any dot, the loop stands for them."""
    if copy.is_operand:
        return dots_fed_by(copy.load.result)
    loop, first = parent(copy.load), first_user(copy)
    dots = [op for op in block.operations if isinstance(op, tile.DotOp)]
    if not dots:
        return [loop]
    if target_of(loop).tensor_columns:  # Other roles read the operands there.
        return [loop]
    for dot in dots:
        for operand in (dot.a, dot.b):
            made_of = [value for value in sources([operand]) if defined_in(value, loop)]
            if copy.load.result in made_of and not any(other.result in made_of for other in dots):
                return [dot]
    if buffer_bytes(copy.buffer) > SMALL_BYTES:
        return []
    return [dot for dot in dots if dot.is_before_in_block(first)][-1:] or dots[:1]
