"""Sends the loads that feed dots through rings in shared memory.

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

Loads that meet in a dot share a ring, and so its barriers. Each ring has one slot until `pipeline` runs.
Small loads in the same loop, such as block scales, may share it too: see `riders.py`.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from mlir import ir

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.schedule import record
from mlsysc.passes.analysis.alignment import is_general
from mlsysc.passes.analysis.host import Host
from mlsysc.passes.analysis.operands import best_engine, dots_fed_by, operand_loads
from mlsysc.passes.analysis.rings import acquire, buffer_for, declare_ring, engine_of, wait
from mlsysc.passes.kit import (
    Op,
    Schedule,
    after,
    ancestor_in,
    before,
    closure,
    error,
    is_pure,
    producer,
    register_pass,
    replace,
    request_of,
    schedule_of,
    target_of,
    users,
    walk,
)
from mlsysc.passes.pipe.riders import Rider, riders_beside
from mlsysc.passes.work.map_work import MapWork


@register_pass("async-copy")
@dataclass(frozen=True)
class AsyncCopy:
    """Copy the operands of dots straight to shared memory, by the best engine that each allows."""

    copy: str = ""
    """The best engine to use: `sync`, `async` or `tma`. The default is the schedule's `copy`."""

    def run(self, module: ir.Module) -> None:
        if walk(module, tile.GridOp):
            MapWork().run(module)  # Rings belong to a kernel.
        for kernel in walk(module, pipe.KernelOp):
            host = Host(kernel)
            _drop_what_needs_alignment(kernel, host)
            wanted = Schedule.parse(f"copy={self.copy or schedule_of(kernel).get('copy', 'tma')}").copy
            loads, engines = operand_loads(kernel), []
            while loads:
                group = _sharing_a_ring(loads)
                loads = [load for load in loads if load not in group]
                engines += _copy_through_ring(group, host, pipe.Engine[wanted.upper()])
            if engines:
                record(kernel, copy=max(engines).name.lower())
                _check_request(kernel, host, self.copy or request_of(kernel).get("copy"), max(engines))


def _check_request(kernel: Op, host: Host, asked: str | None, best: pipe.Engine) -> None:
    if asked and best < pipe.Engine[asked.upper()] and not is_general(host.function):
        needs = (
            "16-byte aligned rows and offsets, and no bounds"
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
        best = best_engine(host, target_of(kernel), copy, copy.buffer.type)
        if best < engine_of(copy):
            copy.attributes["engine"] = ir.AttrBuilder.get("Pipe_Engine")(best, context=kernel.context)
            if copy.multicast is not None:
                del copy.attributes["multicast"]


def _sharing_a_ring(loads: list[Op]) -> list[Op]:
    """The first load, and those in its block that meet it in dots and can be issued with it."""
    block = loads[0].operation.block
    nearby = [load for load in loads if load.operation.block == block]
    dots = {load: set(dots_fed_by(load.result)) for load in nearby}
    meeting = closure(nearby[:1], lambda load: [other for other in nearby if dots[load] & dots[other]])
    return [load for load in nearby if load in meeting and _hoist(load.operands, loads[0])]


def _hoist(values: Iterable[ir.Value], above: Op) -> bool:
    """Move the arithmetic that makes `values` to before `above`, if there is nothing else between them."""

    def late(operands: Iterable[ir.Value]) -> list[Op]:
        makers = filter(None, map(producer, operands))
        return [
            m
            for m in makers
            if m.operation.block == above.operation.block and not m.is_before_in_block(above)
        ]

    needed = closure(late(values), lambda maker: late(maker.operands))
    if not all(is_pure(maker) and not maker.regions for maker in needed):
        return False
    for maker in [other for other in above.operation.block.operations if other in needed]:
        maker.move_before(above)
    return True


def _riders(first: Op) -> list[Rider]:
    """They need a producer warpgroup, whose other threads would idle while one starts the TMA copies."""
    schedule = schedule_of(first)
    if not (schedule.warp_specialize and schedule.mma == "wgmma" and target_of(first).wgmma):
        return []
    return [
        rider
        for rider in riders_beside(first)
        if _is_used_after(rider.load, first) and _hoist(rider.offsets, first)
    ]


def _is_used_after(load: Op, first: Op) -> bool:
    block = first.operation.block
    return all(first.is_before_in_block(ancestor_in(block, user)) for user in users(load.result))


def _copy_through_ring(loads: list[Op], host: Host, wanted: pipe.Engine) -> list[pipe.Engine]:
    first, target = loads[0], target_of(loads[0])
    block = first.operation.block
    readers = {ancestor_in(block, dot) for load in loads for dot in dots_fed_by(load.result)}
    last = [op for op in block.operations if op in readers][-1]
    buffers = [buffer_for(load.result.type) for load in loads]
    engines = [
        best_engine(host, target, load, type, wanted) for load, type in zip(loads, buffers, strict=True)
    ]
    riders = _riders(first) if set(engines) == {pipe.Engine.TMA} else []
    ring = declare_ring(first, "operands", [*buffers, *(rider.buffer for rider in riders)])
    with before(first):
        empty = acquire(ring)
        for load, engine, buffer in zip(loads, engines, empty, strict=False):
            pipe.copy_async(engine, load.source, load.offsets, load.bounds, buffer, [], loc=load.location)
        for rider, buffer in zip(riders, empty[len(loads) :], strict=True):
            rider.copy_to(buffer)
        pipe.commit(ring)
        full = wait(ring)
    for rider, buffer in zip(riders, full[len(loads) :], strict=True):
        with before(first), rider.load.location:
            rider.read_from(buffer)
    with after(last):
        pipe.release(ring, [])
    for load, buffer in zip(loads, full, strict=False):
        with before(load):
            read = pipe.read(load.result.type, buffer)
        replace(load, [read])
    return engines
