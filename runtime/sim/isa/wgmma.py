"""Warpgroup MMAs (PTX ISA 9.7.15).

An MMA starts once all four warps have issued it, and is one operation from then on. So any one
warp's wait frees its shared memory, which is how kernels commonly release a stage.
"""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..deadlock import listing
from ..decoder import Decoder, instruction
from ..grid import Cta, Run, Warp
from ..hazards import Violation
from ..paths import Wait
from ..program import Op
from ..races import Access, Clock
from ..syntax import Vector
from ..values import B32, B64, PRED, Array, Type
from . import fragments
from .accumulator import Accumulator, Pipeline, take_recent_waits
from .boxes import CHUNK
from .copy import MAX_PENDING_GROUPS
from .descriptors import K_BYTES, Tile, hopper_tile
from .mma import operand_types, require_whole_warp

WARPS, M, WARP_ROWS = 4, 64, 16
_COMPLETION = "a wgmma.wait_group that covers it"


@dataclass(frozen=True)
class _Form:
    n: int
    result: Type
    left: Type
    right: Type
    left_transposed: bool
    right_transposed: bool
    negated: bool
    saturates: bool


@dataclass
class _Share:
    """What one warp brings to an MMA."""

    warp: Warp
    accumulator: Accumulator
    left: tuple[Array, Array | None, str] | None  # A, if it is in registers.
    held: list[tuple[int, Any]]  # Those registers, with the values that they must keep.
    wait: Wait


@dataclass(eq=False)
class Operation:
    form: _Form
    op: Op
    operands: tuple[int | None, int, bool]  # The descriptors of A and B, and whether it accumulates.
    queue: deque[Operation]
    shares: dict[int, _Share] = field(default_factory=dict)
    ends: list[tuple[int, int]] = field(default_factory=list)
    barrier_waits: list[Access] = field(default_factory=list)
    done: bool = False

    def tiles(self) -> tuple[Tile | None, Tile]:
        form, (left, right, _) = self.form, self.operands
        a = None if left is None else hopper_tile(left, M, form.left, form.left_transposed)
        return a, hopper_tile(right, form.n, form.right, form.right_transposed)

    def start(self) -> None:
        """Claim the shared memory that it reads."""
        shares = [self.shares[index] for index in range(WARPS)]
        warp, (left, right) = shares[0].warp, self.tiles()
        machine, shared = warp.machine, warp.cta.shared
        machine.counters.mmas += 1
        machine.counters.flops += 2 * M * self.form.n * K_BYTES // self.form.left.size
        who = f"{listing('warp', (share.warp.index for share in shares))}{warp.role} of {warp.cta.name}"
        for tile in filter(None, (left, right)):
            shared.require(tile.low, tile.high, f"a wgmma by {who}", False)
            access = Access(who, self.op.place, "wgmma", self.ends, warp.last_wait, async_proxy=True)
            access.swizzle, access.completion = tile.swizzle, _COMPLETION
            try:
                warp.record(
                    shared, tile.chunks, CHUNK, access, _Common([share.warp.clock for share in shares])
                )
            except Violation:
                # Find the warp at fault. Each reads all of B, but only its own rows of A.
                for index, share in enumerate(shares):
                    rows = tile.rows(index * WARP_ROWS, (index + 1) * WARP_ROWS, self.form.left)
                    own = replace(access, who=share.warp.name, last_wait=share.warp.last_wait)
                    share.warp.record(shared, rows if tile is left else tile.chunks, CHUNK, own)
        self.queue.append(self)
        if machine.early():
            self.finish()
        for share in shares:
            share.wait.end()

    def finish(self) -> None:
        while not self.done:
            self.queue.popleft()._multiply()

    def _multiply(self) -> None:
        self.done = True
        form, shares = self.form, [self.shares[index] for index in range(WARPS)]
        shared, working = shares[0].warp.cta.shared, fragments.working_dtype(form.result)
        left, right = self.tiles()
        b, b_poison, b_origin = right.read(shared, form.right, working)
        if left:
            a, a_poison, a_origin = left.read(shared, form.left, working)
        else:
            a, a_poison, a_origin = _from_registers([share.left for share in shares], form.left, working)
        product = (-a if form.negated else a) @ b.T
        for index, share in enumerate(shares):
            rows, target = slice(index * WARP_ROWS, (index + 1) * WARP_ROWS), share.accumulator
            previous, poison = (target.matrix, target.poison) if self.operands[2] else (None, None)
            target.matrix = fragments.accumulate(product[rows], previous, form.result, form.saturates)
            target.origin = (poison is not None and target.origin) or a_origin or b_origin
            own = None if a_poison is None else a_poison[rows]
            target.poison = fragments.product_poison(own, b_poison, poison, (WARP_ROWS, form.n))

    def retire(self, warp: Warp) -> None:
        self.finish()
        share = self.shares[warp.index % WARPS]
        share.accumulator.in_flight -= 1
        self.ends.append(warp.now)
        for wait in self.barrier_waits:  # The other warps have passed those, or it could not have run.
            wait.ends.append(warp.now)
        if warp.machine.config.check and any(warp.regs[slot] is not value for slot, value in share.held):
            raise Violation(
                "wgmma-wait",
                f"{warp.name} overwrites the A registers of this wgmma before a wgmma.wait_group covers it",
                warp.op.place.note("this wait comes too late"),
                place=self.op.place,
            )


class _Common(Clock):
    """What all of several clocks know."""

    def __init__(self, clocks: list[Clock]) -> None:
        super().__init__()
        self.clocks = clocks

    def __missing__(self, agent: int) -> int:
        self[agent] = min(clock.get(agent, 0) for clock in self.clocks)
        return self[agent]

    def get(self, agent: int, default: Any = 0) -> int:
        return self[agent]


def _from_registers(parts: list[Any], type: Type, working: np.dtype) -> tuple[Array, Array | None, str]:
    a = fragments.numbers(
        np.concatenate([fragments.left_rows(words) for words, _, _ in parts]), type, working
    )
    origin = next((origin for _, _, origin in parts if origin), "")
    if not origin:
        return a, None, ""
    rows = [np.zeros(WARP_ROWS, bool) if p is None else fragments.left_rows(p).any(1) for _, p, _ in parts]
    return a, np.concatenate(rows), origin


class Warpgroups:
    def __init__(self, cta: Cta) -> None:
        self.gathering: dict[int, Operation] = {}
        self.queues: dict[int, deque[Operation]] = {}

    def join(self, warp: Warp, form: _Form, operands: tuple[int | None, int, bool]) -> Operation:
        group = warp.index // WARPS
        if group not in self.gathering:
            self.gathering[group] = Operation(form, warp.op, operands, self.queues.setdefault(group, deque()))
        operation = self.gathering[group]
        if operation.operands != operands or (operation.op is not warp.op and operation.form != form):
            other = next(iter(operation.shares.values())).warp
            raise Violation(
                "divergence",
                f"{warp.name} and {other.name} issue one wgmma with different shapes, descriptors or scale-d",
                operation.op.place.note(f"{other.name} issues it here"),
            )
        if len(operation.shares) == WARPS - 1:
            del self.gathering[group]
        return operation


def _form(d: Decoder) -> tuple[_Form, bool]:
    shape = d.match(r"m64n(\d{1,3})k(8|16|32)")
    n, saturates = int(shape[1]), d.flag("satfinite")
    result, left, right = operand_types(d)
    if n not in range(8, 257, 8) or int(shape[2]) * left.size != K_BYTES:
        raise d.unsupported(" (for its shape)")
    in_registers = isinstance(d.operands(4, 8)[1], Vector)
    scales, transposes = 2 * (left.kind == "f"), (2 - in_registers) * (left.size == 2)
    immediates = d.operands(4 + scales + transposes)[4:]
    signs = [d.immediate(operand, (1, -1)) for operand in immediates[:scales]]
    *_, a, b = [False, False] + [bool(d.immediate(operand, (0, 1))) for operand in immediates[scales:]]
    return _Form(n, result, left, right, a, b, signs.count(-1) == 1, saturates), in_registers


@instruction("wgmma.mma_async")
def multiply(d: Decoder) -> Run:
    d.together()
    form, in_registers = _form(d)
    dest, left, right, scale, *_ = d.instruction.operands
    dests = [d.dest(item, B32) for item in d.items(dest, form.n * form.result.size // 8)]
    fragment = [d.source(item, B32) for item in d.items(left, 4)] if in_registers else []
    left_slot, right_slot = None if in_registers else d.source(left, B64), d.source(right, B64)
    scale_slot = d.source(scale, PRED)

    def run(warp: Warp, lanes: int) -> Wait:
        require_whole_warp(warp, lanes)
        a = None if left_slot is None else warp.uniform(left_slot, B64.dtype, lanes, "the descriptor of A")
        b = warp.uniform(right_slot, B64.dtype, lanes, "the descriptor of B")
        accumulates = bool(warp.uniform(scale_slot, PRED.dtype, lanes, "scale-d"))
        operation, pipeline = (
            warp.cta.unit(Warpgroups).join(warp, form, (a, b, accumulates)),
            warp.unit(Pipeline),
        )
        if warp.machine.config.check:
            pipeline.require_fenced(warp, fragment, "A registers")
        words = fragments.registers(warp, fragment) if fragment else None
        held = [(slot, warp.regs[slot]) for slot in fragment]
        accumulator = pipeline.accumulator(warp, dests, form.result, accumulates)

        def describe() -> str:
            absent = (warp.index - warp.index % WARPS + i for i in range(WARPS) if i not in operation.shares)
            return f"for {listing('warp', absent)} to issue the same wgmma"

        share = operation.shares[warp.index % WARPS] = _Share(
            warp, accumulator, words, held, Wait(warp, describe)
        )
        operation.barrier_waits += take_recent_waits(warp)
        pipeline.open.append(operation)
        if len(operation.shares) == WARPS:
            operation.start()
        return share.wait

    return run


@instruction("wgmma.fence")
def fence(d: Decoder) -> Run:
    d.together()
    d.operands(0)
    return lambda warp, lanes: warp.unit(Pipeline).fence(warp)


@instruction("wgmma.commit_group")
def commit(d: Decoder) -> Run:
    d.together()
    d.operands(0)

    def run(warp: Warp, lanes: int) -> None:
        pipeline = warp.unit(Pipeline)
        pipeline.groups.append(pipeline.open)
        pipeline.open = []

    return run


@instruction("wgmma.wait_group")
def wait_group(d: Decoder) -> Run:
    d.together()
    pending = d.immediate(d.operands(1)[0], range(MAX_PENDING_GROUPS))

    def run(warp: Warp, lanes: int) -> None:
        groups = warp.unit(Pipeline).groups
        while len(groups) > pending:
            for operation in groups.popleft():
                operation.retire(warp)

    return run
