"""The mbarrier instructions (PTX ISA 9.7.13.15).

Arrivals and waits order memory across a cluster whatever scope they name. The ISA asks for
`.cluster` there, but the hardware does not, and nor does common practice.
"""

from functools import partial

import numpy as np

from ..addressing import scatter
from ..decoder import Decoder, instruction
from ..grid import Run, Warp
from ..hazards import Violation
from ..paths import Wait
from ..syntax import Number
from ..values import B64, PRED, U32, lane_flags, lane_indices
from . import phases
from .loadstore import from_registers, vector_type
from .phases import Barriers, Mbarrier


def _common(d: Decoder) -> str:
    d.ignore("release", "acquire", "relaxed", "cta", "cluster")
    d.type("b64")
    return d.space()


def barrier_at(warp: Warp, space: str, address: int) -> Mbarrier:
    return phases.find(warp, *phases.position(warp, space, address))


@instruction("mbarrier.init")
def initialise(d: Decoder) -> Run:
    space, (where, count) = _common(d), d.operands(2)
    address, slot = d.address(where), d.source(count, U32)

    def run(warp: Warp, lanes: int) -> None:
        for at, arrivals in zip(
            address(warp, lanes).tolist(), warp.each(slot, U32.dtype, lanes), strict=True
        ):
            cta, offset = phases.position(warp, space, at)
            cta.unit(Barriers)[offset] = Mbarrier(warp, cta, offset, arrivals)

    return run


@instruction("mbarrier.inval")
def invalidate(d: Decoder) -> Run:
    space, address = _common(d), d.address(d.operands(1)[0])

    def run(warp: Warp, lanes: int) -> None:
        for at in set(address(warp, lanes).tolist()):
            cta, offset = phases.position(warp, space, at)
            cta.unit(Barriers).pop(offset, None)

    return run


@instruction("mbarrier.arrive", "mbarrier.arrive_drop")
def arrive(d: Decoder) -> Run:
    space, expects, drop = _common(d), d.flag("expect_tx"), d.name.endswith("drop")
    d.ignore("noComplete")
    state, where, *rest = d.operands(3) if expects else d.operands(2, 3)
    token, address, slot = d.dest(state, B64), d.address(where), d.source(rest[0] if rest else Number(1), U32)

    def run(warp: Warp, lanes: int) -> None:
        addresses, amounts = address(warp, lanes).tolist(), warp.each(slot, U32.dtype, lanes)
        totals: dict[int, list[int]] = {}
        for at, amount in zip(addresses, amounts, strict=True):
            totals.setdefault(at, []).append(amount)
        access, current = warp.access("arrival"), {}
        for at, each in totals.items():
            barrier = barrier_at(warp, space, at)
            current[at] = barrier.phase
            if barrier.cta is not warp.cta:
                barrier.cta.visit(access)
            if expects:
                barrier.expect(access, warp.clock, sum(each))
            barrier.arrive(access, warp.clock, len(each) if expects else sum(each), drop)
        warp.clock[warp.agent] += 1
        if token != discarded:
            warp.put_active(token, np.array([current[at] for at in addresses], np.uint64), lanes)

    discarded = d.program.sink(B64.size)
    return run


@instruction("mbarrier.expect_tx", "mbarrier.complete_tx")
def count_bytes(d: Decoder) -> Run:
    space, (where, size) = _common(d), d.operands(2)
    address, slot = d.address(where), d.source(size, U32)

    def run(warp: Warp, lanes: int) -> None:
        for at, amount in zip(address(warp, lanes).tolist(), warp.each(slot, U32.dtype, lanes), strict=True):
            barrier, access = barrier_at(warp, space, at), warp.access(d.name)
            if d.name == "mbarrier.expect_tx":
                barrier.expect(access, warp.clock, amount)
            else:
                barrier.complete(access, amount)

    return run


@instruction("st.async")
def store_and_signal(d: Decoder) -> Run:
    """A store, usually to a peer, whose bytes count on a barrier there (PTX ISA 9.7.9.12)."""
    d.ignore("weak", "cluster")
    d.choice("mbarrier::complete_tx::bytes")
    space, (type, count), (dest, source, signal) = d.space(), vector_type(d), d.operands(3)
    slots, size = [d.source(item, type) for item in d.items(source, count)], count * type.size
    target, address = d.address(dest), d.address(signal)

    def run(warp: Warp, lanes: int) -> None:
        data, defined, _ = from_registers(warp, slots, type.size, lanes)
        targets, signals, clock = target(warp, lanes), address(warp, lanes), warp.release()
        for at in dict.fromkeys(signals.tolist()):
            barrier, rows = barrier_at(warp, space, at), signals == at
            (region, offsets, _), *others = scatter(warp, space, targets[rows], lanes, size, True)
            if others or region is not barrier.cta.shared:
                raise Violation(
                    "barrier-init", f"{warp.name} signals {barrier.name} for a store to elsewhere"
                )
            move = partial(region.write, offsets, data[rows], None if defined is None else defined[rows])
            barrier.deliver(
                warp, warp.async_access(d.name, True, "", proxy=False), clock, offsets, size, move
            )

    return run


@instruction("mbarrier.try_wait", "mbarrier.test_wait")
def wait(d: Decoder) -> Run:
    space, type = _common(d), U32 if d.flag("parity") else B64
    dest, where, phase, *_ = d.operands(3, 4)
    result, address, slot = d.dest(dest, PRED), d.address(where), d.source(phase, type)

    def run(warp: Warp, lanes: int) -> Wait | None:
        addresses, parities = address(warp, lanes).tolist(), warp.each(slot, type.dtype, lanes)
        if len(set(addresses)) == len(set(parities)) == 1:
            requests = {(addresses[0], parities[0]): lanes}
        else:
            requests = {}
            for lane, request in zip(
                lane_indices(lanes).tolist(), zip(addresses, parities, strict=True), strict=True
            ):
                requests[request] = requests.get(request, 0) | 1 << lane
        passed, blocked = 0, None
        for (at, parity), group in requests.items():
            barrier = barrier_at(warp, space, at)
            if barrier.cta is not warp.cta:
                raise Violation("barrier-init", f"{warp.name} waits on {barrier.name}; only its own CTA may")
            if barrier.try_wait(warp, parity % 2):
                passed |= group
            else:
                blocked = barrier, parity % 2
        warp.put(result, lane_flags(passed), lanes)
        # A failed wait sleeps until a retry may succeed: to the program, its thread is merely slow.
        return blocked[0].sleep(warp, blocked[1]) if blocked and not passed else None

    return run
