"""The queue of a thread's MMAs and copies, `tcgen05.commit` and `tcgen05.cp` (PTX ISA 9.7.16.9, 9.7.16.12).

One thread's operations run in the order of issue. The ISA promises that only for some pairs of them,
but FlashAttention-4 and block-scaled GEMMs rely on it for all. The queue is an agent whose time is its
count of operations, and a commit passes that time to a barrier.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable

import numpy as np

from ...decoder import Decoder, instruction
from ...grid import Cta, Run, Warp
from ...hazards import Violation
from ...races import Access, Clock
from ...values import B16, B64, WARP_SIZE, Type, first_lane, lane_indices
from .. import phases
from ..boxes import CHUNK
from ..descriptors import Tile, tile
from ..tma import multicast_targets
from .tensor_memory import LANES, TensorMemory, cta_group, group_of, split

_SWIZZLES = {0: 0, 2: 128, 4: 64, 6: 32}
_VERSION_SHIFT = 46


class Pipe:
    def __init__(self, warp: Warp) -> None:
        self.warp = warp
        self.agent = warp.machine.new_agent()
        self.issued = 0
        self.queue: deque[tuple[int, Callable[[], None]]] = deque()

    @property
    def clock(self) -> Clock:
        return {self.agent: self.issued}

    def access(self, what: str, writes: bool) -> Access:
        """An access by the operation that is about to be pushed."""
        access = self.warp.async_access(what, writes, "a tcgen05.commit by its thread, and a wait for that")
        access.ends.append((self.agent, self.issued + 1))
        return access

    def push(self, action: Callable[[], None]) -> None:
        self.issued += 1
        self.queue.append((self.issued, action))

    def run_through(self, number: int) -> None:
        while self.queue and self.queue[0][0] <= number:
            self.queue.popleft()[1]()

    def read_shared(self, cta: Cta, source: Tile, what: str) -> None:
        access = self.access(what, False)
        access.swizzle = source.swizzle
        cta.shared.require(source.low, source.high, f"the {access}", False)
        self.warp.record(cta.shared, source.chunks, CHUNK, access)


class _Pipes(dict[int, Pipe]):
    """By lane."""


def each_thread(issue: Callable[[Pipe, int], None]) -> Run:
    """Every active lane issues the instruction by itself; `issue` gets its pipe and its bit."""

    def run(warp: Warp, lanes: int) -> None:
        pipes = warp.unit(_Pipes)
        for lane in lane_indices(lanes).tolist():
            if lane not in pipes:
                pipes[lane] = Pipe(warp)
            issue(pipes[lane], 1 << lane)

    return run


def start(pipe: Pipe, action: Callable[[], None]) -> None:
    pipe.push(action)
    if pipe.warp.machine.early() and all(queued is action for _, queued in pipe.queue):
        pipe.run_through(pipe.issued)


def shared_tile(warp: Warp, descriptor: int, rows: int, type: Type, mn_major: bool) -> Tile:
    if descriptor >> _VERSION_SHIFT & 7 != 1:
        raise Violation(
            "descriptor",
            f"{warp.name} uses {descriptor:#x} as a matrix descriptor; bits 46 to 48 must hold 1",
        )
    if descriptor >> 61 not in _SWIZZLES:
        raise Violation("descriptor", f"swizzle mode {descriptor >> 61} is invalid or not simulated")
    return tile(descriptor, _SWIZZLES[descriptor >> 61], rows, type.size, mn_major)


@instruction("tcgen05.commit")
def commit(d: Decoder) -> Run:
    size, space, multicast = cta_group(d), d.space(), d.flag("multicast::cluster")
    d.choice("mbarrier::arrive::one")
    d.type("b64")
    where, *mask = d.operands(1 + multicast)
    address, mask_slots = d.address(where), [d.source(operand, B16) for operand in mask]

    def issue(pipe: Pipe, lane: int) -> None:
        warp = pipe.warp
        group_of(warp, size)
        at = address(warp, lane).item()
        # Triton passes a shared address where the syntax says generic, and ptxas takes its low half.
        owner, offset = phases.position(warp, space if at >> 32 else "shared", at)
        ctas = [owner]
        if multicast:
            ctas = multicast_targets(warp, warp.get(mask_slots[0], B16.dtype).item(first_lane(lane)))
        barriers = [phases.find(warp, cta, offset) for cta in ctas]
        access = pipe.access("tcgen05.commit", False)
        clock = warp.release() | {pipe.agent: pipe.issued + 1}
        for cta in ctas:
            if cta is not warp.cta:
                cta.visit(access)

        def arrive() -> None:
            for barrier in barriers:
                barrier.arrive(access, clock)

        pipe.push(arrive)
        number = pipe.issued
        warp.machine.later(lambda: pipe.run_through(number), access.place)

    return each_thread(issue)


@instruction("tcgen05.cp")
def copy(d: Decoder) -> Run:
    size, shape = cta_group(d), d.choice("128x256b", "128x128b", "32x128b")
    rows, chunks = (LANES, 1 + (shape == "128x256b")) if shape.startswith("128") else (WARP_SIZE, 1)
    if rows < LANES:
        d.choice("warpx4")
    where, descriptor = d.operands(2)
    address, slot, words = d.address(where), d.source(descriptor, B64), chunks * CHUNK // 4

    def issue(pipe: Pipe, lane: int) -> None:
        warp = pipe.warp
        whole = shared_tile(warp, warp.get(slot, B64.dtype).item(first_lane(lane)), rows, B16, False)
        offsets = whole.chunks[:, :chunks]
        source = Tile(offsets, int(offsets.min()), int(offsets.max()) + CHUNK, None, False)
        first, column = split(address(warp, lane).item())
        ctas = group_of(warp, size)
        for cta in ctas:
            pipe.read_shared(cta, source, d.name)
            where = first + np.arange(LANES), column + np.arange(words)
            cta.unit(TensorMemory).record(warp, *where, pipe.access(d.name, True), pipe.clock)

        def move() -> None:
            for cta in ctas:
                memory, columns = cta.unit(TensorMemory), slice(column, column + words)
                data, defined = cta.shared.read(offsets.ravel(), CHUNK)
                copies = (LANES // rows, 1)
                memory.words[:, columns] = np.tile(data.reshape(rows, -1).view(np.uint32), copies)
                memory.defined[:, columns] = True
                if defined is not None:
                    memory.defined[:, columns] = np.tile(
                        defined.reshape(rows, -1).view(np.uint32) != 0, copies
                    )
                    memory.poison_origin = cta.shared.origin(offsets.item(defined.argmin() // CHUNK))

        start(pipe, move)

    return each_thread(issue)
