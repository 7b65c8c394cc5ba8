"""Allocating and freeing columns of tensor memory (PTX ISA 9.7.16.7)."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ...addressing import scatter
from ...decoder import Decoder, instruction
from ...grid import Cta, Run, Warp
from ...hazards import Place, Violation
from ...paths import Wait
from ...races import FENCED_TENSOR
from ...values import U32
from ..mma import require_whole_warp
from .tensor_memory import COLUMNS, LANES, POISON_WORD, TensorMemory, cta_group, group_of

SIZES = (32, 64, 128, 256, 512)


def _fault(message: str, place: Place | None = None) -> Violation:
    return Violation("tensor-memory", message, place=place)


class Allocations:
    def __init__(self, cta: Cta) -> None:
        self.cta = cta
        self.held: dict[int, tuple[int, Place]] = {}  # By first column: how many, and who asked.
        self.limit = COLUMNS  # A request may not exceed the one before.
        self.relinquished = False
        self.waiting: tuple[tuple[object, ...], Callable[[int], None], Wait] | None = None  # For the peer.
        cta.on_warp_exit.append(self._require_freed)

    def _require_freed(self, warp: Warp) -> None:
        if self.held and not self.cta.live_warps:
            count, place = next(iter(self.held.values()))
            raise _fault(
                f"{self.cta.name} exits without freeing these {count} columns of tensor memory", place
            )

    def pick(self, warp: Warp, count: int) -> int:
        """Any free place will do: a kernel must use the address that it is given."""
        allocated = self.cta.unit(TensorMemory).allocated
        free = [start for start in range(0, COLUMNS, count) if not allocated[start : start + count].any()]
        if not free:
            raise _fault(
                f"{warp.name} asks for {count} columns of tensor memory with {allocated.sum()} of {COLUMNS} "
                "taken, and would wait for ever"
            )
        return warp.machine.random.choice(free)


def _with_peer(
    warp: Warp,
    size: int,
    request: tuple[object, ...],
    decide: Callable[[], int],
    finish: Callable[[int], None],
) -> Wait | None:
    """Finish a request with one outcome for a pair, once a warp of each CTA has made it."""
    own = warp.cta.unit(Allocations)
    peers = [cta.unit(Allocations) for cta in group_of(warp, size) if cta is not warp.cta]
    if peers and not peers[0].waiting:
        if own.waiting:
            raise _fault(f"{warp.name} is the second warp of its CTA to run {request[0]}; only one may")
        own.waiting = (
            request,
            finish,
            Wait(warp, lambda: f"for its peer {peers[0].cta.name} to run {request[0]}"),
        )
        return own.waiting[2]
    outcome = decide()
    for peer in peers:
        assert peer.waiting
        (theirs, finish_theirs, wait), peer.waiting = peer.waiting, None
        if theirs != request:
            raise _fault(f"{warp.name} runs {request}, but its peer runs {theirs}")
        finish_theirs(outcome)
        wait.end()
    finish(outcome)
    return None


@instruction("tcgen05.alloc")
def allocate(d: Decoder) -> Run:
    d.together()
    size, space, (where, columns) = cta_group(d), d.space(), d.operands(2)
    d.type("b32")
    address, slot = d.address(where), d.source(columns, U32)

    def run(warp: Warp, lanes: int) -> Wait | None:
        require_whole_warp(warp, lanes)
        state, count = (
            warp.cta.unit(Allocations),
            warp.uniform(slot, U32.dtype, lanes, "the count of columns"),
        )
        if state.relinquished:
            raise _fault(f"{warp.name} allocates tensor memory after its CTA has relinquished the permit")
        if count not in SIZES:
            raise _fault(f"{warp.name} asks for {count} columns of tensor memory, not one of {SIZES}")
        if count > state.limit:
            raise _fault(f"{warp.name} asks for {count} columns after {state.limit}; allocations cannot grow")
        config = warp.machine.config
        sharers = config.ctas_per_sm(warp.machine.program)
        if config.strict and len(warp.cta.cluster.ctas) > 1 and sharers * count > COLUMNS:
            raise _fault(
                f"{sharers} CTAs fit on an SM, and each asks for {count} of its {COLUMNS} columns of tensor "
                "memory, so two clusters can each hold columns that the other waits for"
            )
        state.limit, place = count, warp.op.place

        def finish(start: int) -> None:
            memory, columns = warp.cta.unit(TensorMemory), slice(start, start + count)
            state.held[start], memory.allocated[columns] = (count, place), True
            memory.words[:, columns], memory.defined[:, columns] = POISON_WORD, not warp.machine.config.check
            access = warp.access(d.name, writes=True)
            # Triton lets TMA overwrite the address with no fence.
            access.place, access.needs_fence, access.is_used_at_once = place, False, True
            for region, offsets, _ in scatter(warp, space, address(warp, 1), 1, U32.size, True):
                warp.record(region, offsets, U32.size, access)
                region.write(offsets, np.array([[start]], np.uint32).view(np.uint8))

        return _with_peer(warp, size, (d.name, count), lambda: state.pick(warp, count), finish)

    return run


@instruction("tcgen05.dealloc")
def free(d: Decoder) -> Run:
    d.together()
    size = cta_group(d)
    d.type("b32")
    slots = [d.source(operand, U32) for operand in d.operands(2)]

    def run(warp: Warp, lanes: int) -> Wait | None:
        require_whole_warp(warp, lanes)
        state = warp.cta.unit(Allocations)
        start, count = (warp.uniform(slot, U32.dtype, lanes, "what to free") for slot in slots)
        if start not in state.held or state.held[start][0] != count:
            raise _fault(
                f"{warp.name} frees {count} columns of tensor memory at {start:#x}, which is no allocation"
            )
        access = warp.access("tcgen05.dealloc", writes=True, strong=True)
        access.ends.append(
            (warp.agent | FENCED_TENSOR, 0)
        )  # Whoever is given these columns next comes after.
        for cta in group_of(warp, size):
            columns = np.arange(start, start + count)
            cta.unit(TensorMemory).record(warp, np.arange(LANES), columns, access, {}, fenced=False)

        def finish(outcome: int) -> None:
            del state.held[start]
            warp.cta.unit(TensorMemory).allocated[start : start + count] = False

        return _with_peer(warp, size, (d.name, start, count), lambda: start, finish)

    return run


@instruction("tcgen05.relinquish_alloc_permit")
def relinquish(d: Decoder) -> Run:
    d.together()
    cta_group(d)
    d.operands(0)

    def run(warp: Warp, lanes: int) -> None:
        require_whole_warp(warp, lanes)
        warp.cta.unit(Allocations).relinquished = True

    return run
