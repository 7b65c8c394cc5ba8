"""`cp.async`: copies of 4 to 16 bytes a thread from global to shared memory (PTX ISA 9.7.9.25.3)."""

import numpy as np

from ..addressing import scatter
from ..decoder import Decoder, instruction
from ..grid import Run, Warp
from ..hazards import Violation
from ..memory import Region
from ..syntax import Number
from ..values import PRED, U32, Array, lane_indices
from .groups import Groups, Once
from .loadstore import count_conflicts
from .mbarrier import barrier_at

MAX_PENDING_GROUPS = 1 << 16
_MAX_COVERS = 2  # Later arrivals cover a copy too, but a reader relies on one of the first.
_COMPLETION = "a cp.async.wait_group or cp.async.mbarrier.arrive that covers it"


class ThreadCopies(Groups):
    pass


@instruction("cp.async")
def copy(d: Decoder) -> Run:
    hints = d.cache_hints()
    if (d.space(), d.space()) != ("shared", "global"):
        raise d.unsupported()
    dest, source, size_operand, *rest = d.operands(3 + hints, 4 + hints)
    target, origin, size = d.address(dest), d.address(source), d.immediate(size_operand, (4, 8, 16))
    limit = rest[0] if len(rest) > hints else Number(size)
    variable = d.variable(limit)
    limit_type = PRED if variable and variable.type == PRED.name else U32
    limit_slot = d.source(limit, limit_type)

    def run(warp: Warp, lanes: int) -> None:
        sizes = warp.get(limit_slot, limit_type.dtype)[lane_indices(lanes)]
        sizes = np.where(sizes, 0, size) if limit_type is PRED else sizes
        addresses, read = origin(warp, lanes), warp.async_access("cp.async", False, _COMPLETION, proxy=False)
        pieces: list[tuple[Region, Array, Array, int]] = []
        for used in set(sizes.tolist()) - {0}:
            if used > size:
                raise Violation(
                    "out-of-bounds", f"{warp.name} takes {used} source bytes for a copy of {size}"
                )
            rows = np.flatnonzero(sizes == used)
            for region, offsets, which in scatter(warp, "global", addresses[rows], lanes, size, False, used):
                warp.record(region, offsets, used, read)
                pieces.append((region, offsets, rows[which], used))

        (shared, places, _), *peers = scatter(warp, "shared", target(warp, lanes), lanes, size, True)
        if peers or shared is not warp.cta.shared:
            raise Violation("out-of-bounds", f"{warp.name} aims cp.async at the shared memory of another CTA")
        # The ISA asks for a proxy fence between this and a wgmma, but Triton and CUTLASS have none.
        write = warp.async_access("cp.async", True, _COMPLETION, proxy=False)
        write.ends, write.needs_fence = read.ends, warp.machine.config.strict
        count_conflicts(warp, shared, places, lanes, size)

        def gather() -> tuple[Array, Array | None]:
            data, defined = np.zeros((places.size, size), np.uint8), None
            for region, offsets, rows, used in pieces:
                values, flags = region.read(offsets, size)
                data[rows, :used] = values[:, :used]
                if flags is not None:
                    defined = np.ones_like(data) if defined is None else defined
                    defined[rows, :used] = flags[:, :used]
                    shared.poison_origin = region.origin(int(offsets[flags.argmin() // size]))
            return data, defined

        warp.record(shared, places, size, write)
        warp.unit(ThreadCopies).add(warp, lanes, Once(lambda: shared.write(places, *gather())), [write])

    return run


@instruction("cp.async.commit_group")
def commit(d: Decoder) -> Run:
    d.operands(0)
    return lambda warp, lanes: warp.unit(ThreadCopies).commit(lanes)


@instruction("cp.async.wait_group")
def wait_group(d: Decoder) -> Run:
    pending = d.immediate(d.operands(1)[0], range(MAX_PENDING_GROUPS))
    return lambda warp, lanes: warp.unit(ThreadCopies).wait(warp, lanes, pending)


@instruction("cp.async.wait_all")
def wait_all(d: Decoder) -> Run:
    d.operands(0)

    def run(warp: Warp, lanes: int) -> None:
        warp.unit(ThreadCopies).commit(lanes)
        warp.unit(ThreadCopies).wait(warp, lanes, 0)

    return run


@instruction("cp.async.mbarrier.arrive")
def arrive_on_completion(d: Decoder) -> Run:
    counted, space, address = d.flag("noinc"), d.space(), d.address(d.operands(1)[0])
    d.type("b64")

    def run(warp: Warp, lanes: int) -> None:
        addresses = set(address(warp, lanes).tolist())
        if len(addresses) > 1:
            raise Violation(
                "divergence", f"the lanes of {warp.name} name different barriers, which is not simulated"
            )
        barrier, groups = barrier_at(warp, space, addresses.pop()), warp.unit(ThreadCopies)
        access, clock, count = warp.access("arrival of cp.async"), warp.release(), lanes.bit_count()
        copies = [copy for copy in groups.copies if copy.lanes & lanes]
        if not counted:
            barrier.pending += count

        def finish() -> None:
            for copy in copies:
                copy.move()
                if not copy.lanes & ~lanes:
                    barrier.cover(copy.accesses[0])
            # A loop that never waits for its groups would otherwise gather copies without end.
            if not groups.committed.any():
                groups.copies = [copy for copy in groups.copies if len(copy.accesses[0].ends) < _MAX_COVERS]
            barrier.arrive(access, clock, count)

        warp.machine.later(finish, warp.op.place)

    return run
