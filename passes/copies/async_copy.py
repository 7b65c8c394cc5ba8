"""Sends loads through rings in shared memory, so that they can start long before their use.

    %a = tile.load %A[%i, %k]
    %d = tile.dot %a, ...
becomes
    %empty = pipe.acquire %ring
    pipe.copy_async tma %A[%i, %k] to %empty
    pipe.commit %ring
    %full = pipe.wait %ring
    %a = pipe.read %full
    %d = tile.dot %a, ...
    pipe.release %ring

`planner/loads.py` says which loads, and which of them share a ring. A tile, a vector, a scalar and a gather
are all treated alike, and the gather of a convolution goes by TMA too (`analysis/im2col.py`).
Each ring has one slot until `pipeline` runs.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import memref, tensor

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.layout import CHUNK_BYTES
from mlsysc.dialects.pipe.attributes import ASSUMES, BY_ELEMENT, IM2COL, RUN
from mlsysc.dialects.schedule import record
from mlsysc.passes.analysis.accesses import buffer_of
from mlsysc.passes.analysis.alignment import edge_conditions, is_general, may_assume
from mlsysc.passes.analysis.dependence import merged_from
from mlsysc.passes.analysis.host import Host
from mlsysc.passes.analysis.layouts import is_tile
from mlsysc.passes.analysis.limits import MAX_EXTENT
from mlsysc.passes.analysis.operands import best_engine, binding_axes, dots_fed_by
from mlsysc.passes.analysis.rings import acquire, declare_ring, engine_of, only_element, wait
from mlsysc.passes.analysis.running_ahead import Ahead
from mlsysc.passes.kit import (
    Op,
    Schedule,
    V,
    after,
    ancestor_in,
    before,
    closure,
    constant,
    constant_value,
    element_bytes,
    enclosing,
    erase,
    erase_dead_ops,
    error,
    if_else,
    index_type,
    int_type,
    is_pure,
    maximum,
    minimum,
    producer,
    register_pass,
    replace,
    request_of,
    schedule_of,
    select,
    shape_of,
    target_of,
    users,
    walk,
)
from mlsysc.passes.manifest import to_attribute
from mlsysc.passes.planner.loads import Copy, Loads, address_of, first_user, has_zero_fill, rings_for
from mlsysc.passes.tile.widen_gathers import mark_run
from mlsysc.passes.work.map_work import MapWork


@register_pass("async-copy", after="check-tile", before="assign-layouts")
@dataclass(frozen=True)
class AsyncCopy:
    """Copy the operands of dots, and the other loads of loops, to shared memory by the best engine."""

    copy: str = ""
    """The best engine to use: `sync`, `async` or `tma`. The default is the schedule's `copy`."""

    def run(self, module: ir.Module) -> None:
        if walk(module, tile.GridOp):
            MapWork().run(module)  # Rings belong to a kernel.
        for kernel in walk(module, pipe.KernelOp):
            host, schedule = Host(kernel), schedule_of(kernel)
            _drop_what_needs_alignment(kernel, host)
            wanted = Schedule.parse(f"copy={self.copy or schedule.get('copy', 'tma')}").copy
            prefetch = schedule.prefetch and wanted != "sync" and schedule.get("stages") != 1
            loads = Loads(kernel, pipe.Engine[wanted.upper()], prefetch)
            for copies in rings_for(loads.copies):
                while copies:
                    together = [copy for copy in copies if _can_start_with(copy, copies, loads.ahead)]
                    copies = [copy for copy in copies if copy not in together]
                    _copy_through_ring(together, host)
            if any(copy.im2col for copy in loads.copies):
                erase_dead_ops(kernel)
            if loads.copies:
                best = max(copy.engine for copy in loads.copies)
                record(kernel, copy=best.name.lower())
                if any(copy.is_operand for copy in loads.copies):
                    _check_request(kernel, host, self.copy or request_of(kernel).get("copy"), best)


def _check_request(kernel: Op, host: Host, asked: str | None, best: pipe.Engine) -> None:
    if asked and best < pipe.Engine[asked.upper()] and not is_general(host.function):
        needs = (
            "16-byte aligned rows and offsets, and bounds only on the rows"
            if asked == "tma"
            else "4-byte aligned rows and offsets"
        )
        raise error(
            kernel,
            f"copy={asked} needs {needs}, and no operand here has them",
            "leave the key out, or pad the rows",
        )


def _drop_what_needs_alignment(kernel: Op, host: Host) -> None:
    """Copies that were written by hand are in the general variant too, where they must be plain."""
    for copy in walk(kernel, pipe.CopyAsyncOp) if is_general(host.function) else []:
        if copy.indices or {BY_ELEMENT, IM2COL} & set(copy.attributes):
            continue
        best = best_engine(host, target_of(kernel), copy, copy.buffer.type)
        if best < engine_of(copy):
            copy.attributes["engine"] = ir.AttrBuilder.get("Pipe_Engine")(best, context=kernel.context)
            if copy.multicast is not None:
                del copy.attributes["multicast"]


def _can_start_with(copy: Copy, copies: list[Copy], ahead: Ahead) -> bool:
    """Whether it and the first both run ahead, or neither does. If so, its address moves before that one."""
    first = copies[0].load
    is_alike = len({ahead.can_repeat(address_of(load), load) for load in (copy.load, first)}) == 1
    return copy.load == first or (is_alike and _hoist(address_of(copy.load), copies, ahead))


def _hoist(values: Iterable[ir.Value], copies: list[Copy], ahead: Ahead) -> bool:
    """Move what makes `values` to before the first copy, if it is only arithmetic and loads of constants."""
    above = copies[0].load
    block = above.operation.block

    def late(operands: Iterable[ir.Value]) -> list[Op]:
        makers = filter(None, map(producer, operands))
        return [op for op in makers if op.operation.block == block and not op.is_before_in_block(above)]

    def can_move(op: Op) -> bool:
        if isinstance(op, tile.LoadOp | tile.GatherOp):
            return buffer_of(op) not in ahead.changing and all(op != copy.load for copy in copies)
        return is_pure(op) and not op.regions

    needed = set(closure(late(values), lambda maker: late(maker.operands)))
    if not all(map(can_move, needed)):
        return False
    for maker in [op for op in block.operations if op in needed] if needed else []:
        maker.move_before(above)
    return True


def _copy_through_ring(copies: list[Copy], host: Host) -> None:
    first = copies[0].load
    block = first.operation.block
    ring = declare_ring(first, "operands", [copy.buffer for copy in copies])
    with before(first):
        for copy, buffer in zip(copies, acquire(ring), strict=True):
            with copy.load.location:
                _start(copy, buffer, host)
        pipe.commit(ring)
        full = wait(ring)
    readers = set()
    for copy, buffer in zip(copies, full, strict=True):
        if _is_used_by_rows(copy.load):
            readers |= {_read_row(row, buffer, block) for row in users(copy.load.result)}
            erase(copy.load)
            continue
        if copy.is_operand:
            readers |= {ancestor_in(block, dot) for dot in dots_fed_by(copy.load.result)}
        # The slot holds a tile for free, so it is read no sooner than it is needed.
        with before(copy.load if copy.is_operand else first_user(copy)), copy.load.location:
            read = pipe.read(ir.RankedTensorType.get(copy.buffer.shape, copy.buffer.element_type), buffer)
            loaded = (
                _filled(copy.load, read)
                if is_tile(copy.load.result)
                else _filled(copy.load, only_element(read))
            )
        readers.add(producer(read))
        replace(copy.load, [loaded])
    with after([op for op in block.operations if op in readers][-1]):
        pipe.release(ring, [])


def _is_used_by_rows(load: Op) -> bool:
    """Whether only single rows are taken from it, as in an unrolled loop."""
    return has_zero_fill(load) and all(
        isinstance(op, tile.SliceOp) and op.axis.value == 0 and shape_of(op.result)[0] == 1
        for op in users(load.result)
    )


def _read_row(row: Op, buffer: ir.Value, block: ir.Block) -> Op:
    with before(ancestor_in(block, row)):
        read = pipe.ReadOp(row.result.type, buffer, part=row.start.value)
    replace(row, [read.result])
    return read


def _start(copy: Copy, buffer: ir.Value, host: Host) -> None:
    load = copy.load
    if (found := copy.im2col) is not None:
        started = pipe.CopyAsyncOp(copy.engine, load.source, found.build_offsets(), [], buffer, [])
        geometry = {"outputs": found.outputs, "strides": found.strides, "lower": found.lower}
        started.attributes[IM2COL] = to_attribute(geometry)
        mark_run(started, CHUNK_BYTES // element_bytes(copy.buffer), list(found.conditions))
        return
    if isinstance(load, tile.GatherOp):
        started = pipe.CopyAsyncOp(copy.engine, load.source, [], [], buffer, load.indices)
        for name in {RUN, ASSUMES} & set(load.attributes):
            started.attributes[name] = load.attributes[name]
        return
    bounds = _plain_bounds(load, host) if copy.engine == pipe.Engine.TMA else list(load.bounds)
    started = pipe.CopyAsyncOp(copy.engine, load.source, load.offsets, bounds, buffer, [])
    edges = [*list(load.offsets)[-1:], *([] if copy.engine == pipe.Engine.TMA else bounds[-1:])]
    if copy.by_element:
        started.attributes[BY_ELEMENT] = ir.UnitAttr.get()
    elif any(
        (producer(edge) is not None and constant_value(edge) is None) or merged_from(edge) for edge in edges
    ):
        # Once `pipeline` has rebuilt the loop, the alignment of these may no longer show.
        run = CHUNK_BYTES // element_bytes(copy.buffer)
        while not may_assume(host, conditions := edge_conditions(host, load.offsets, load.bounds, run)):
            run //= 2
        mark_run(started, run, conditions)


def _plain_bounds(load: Op, host: Host) -> list[ir.Value]:
    """With a constant outside all loops for each that cuts nothing off, where `pipeline` cannot hide it."""
    if not (binding := binding_axes(host, load)):
        return []
    with before(enclosing(load, pipe.RoleOp)):
        return [bound if axis in binding else constant(MAX_EXTENT) for axis, bound in enumerate(load.bounds)]


def _filled(load: Op, read: ir.Value) -> ir.Value:
    """A copy leaves zeros outside the array. Put the load's own fill there, where the tile does reach out."""
    if has_zero_fill(load):
        return read
    shape = shape_of(read)
    sizes = [1] * (len(load.offsets) - len(shape)) + shape
    limits = [V(memref.dim(load.source, constant(axis))) for axis in range(len(sizes))]
    for axis, bound in enumerate(load.bounds):
        limits[axis] = minimum(limits[axis], maximum(bound, 0))
    is_whole = constant(1, int_type(1))
    for offset, size, limit in zip(load.offsets, sizes, limits, strict=True):
        is_whole &= V(offset).below(maximum(limit - (size - 1), 0))
    if not shape:
        return select(is_whole, read, load.fill)

    def spread(scalar: ir.Value) -> V:
        return V(tensor.splat(ir.RankedTensorType.get(shape, scalar.type), scalar, []))

    def masked() -> list[ir.Value]:
        value = V(read)
        for axis, (offset, limit) in enumerate(
            zip(load.offsets, limits, strict=True), len(shape) - len(sizes)
        ):
            places = spread(offset)
            if axis >= 0:
                places += tile.iota(ir.RankedTensorType.get(shape, index_type()), axis)
            value = select(places.below(spread(limit)), value, spread(load.fill))
        return [value]

    return if_else(is_whole, [read.type], lambda: [read], masked)[0]
