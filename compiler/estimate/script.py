"""Turns a kernel into a program for the simulator's executor that runs only what an estimate needs."""

import copy
from collections.abc import Callable
from enum import Enum, auto
from typing import Any

import numpy as np

from mlsysc.compiler.estimate import memory
from mlsysc.compiler.estimate.accesses import counted, guessed
from mlsysc.compiler.estimate.code import Code, address_registers, event_registers
from mlsysc.compiler.estimate.events import Action, Event, Recording
from mlsysc.compiler.estimate.instructions import ACCESSES, Instruction, Kind
from mlsysc.compiler.estimate.phases import Phase
from mlsysc.compiler.estimate.tracing import Follower, Survey, Trace
from mlsysc.runtime.plan import PlannedLaunch
from mlsysc.runtime.sim.decode import decode_instruction
from mlsysc.runtime.sim.decoder import Decoder
from mlsysc.runtime.sim.hazards import Place
from mlsysc.runtime.sim.isa.loadstore import vector_type
from mlsysc.runtime.sim.program import Op, Program, Signal
from mlsysc.runtime.sim.special import Seat
from mlsysc.runtime.sim.values import (
    ALL_LANES,
    PRED,
    TYPES,
    UNSIGNED,
    lane_flags,
)

Step = Callable[[Any, int], Any]
_IDLE = Op(lambda warp, lanes: None, Place("", 0, None))
"""Stands at the positions inside a block, which no warp reaches."""


class Detail(Enum):
    """What a script follows, beside branches."""

    NOTHING = auto()
    EVENTS = auto()
    TRAFFIC = auto()


class Script:
    """It has one op for each block."""

    def __init__(self, code: Code, call: memory.Call, launch: PlannedLaunch, detail: Detail) -> None:
        self.code, self.call, self.with_addresses = code, call, detail is Detail.TRAFFIC
        self.program = Program(code.module, code.kernel)
        self.parameters = memory.Parameters(call, launch, self.program)
        events = [each for each in code.instructions if each.kind is Kind.EVENT]
        copies = [each for each in events if self.with_addresses and len(each.addresses) > 1]
        self.events = set(events if detail is Detail.EVENTS else copies)
        accesses = [each for each in code.instructions if self.with_addresses and each.kind in ACCESSES]
        self.kept = code.needed_for(self.events, accesses)
        self.program.ops = [_IDLE] * len(code.instructions)
        for start, block in code.blocks.items():
            self.program.ops[start] = self._op(block)
            self.program.ops[start].rank, self.program.ops[start].is_target = code.ranks[start], True

    def survey(self, seat: Seat) -> Survey:
        return Survey(self.program, seat, self.code.innermost)

    def trace(self, seat: Seat) -> Trace:
        return Trace(self.program, seat)

    def _decoder(self, each: Instruction) -> Decoder:
        return Decoder(self.program, each.source, each.opcode.partition(".")[0], copy.copy(_IDLE))

    def _lanes(self, each: Instruction) -> Step:
        """What gives those of some lanes in which an instruction's guard holds. An unknown one does."""
        if each.source.guard is None or not self.code.is_followed(each, each.guard):
            return lambda warp, lanes: lanes
        holds = self._decoder(each).condition(each.source.guard)
        return lambda warp, lanes: lanes & holds(warp)

    def _op(self, block: list[Instruction]) -> Op:
        first, following = block[0], block[-1].position + 1
        place = self.code.place(first.position)
        if first.kind is Kind.BRANCH:
            return Op(self._branch(first), place)
        if first.kind is Kind.EXIT:
            guard = (
                self._decoder(first).predicate(first.source.guard) if first.source.guard else (None, False)
            )
            return Op(lambda warp, lanes: Signal.EXIT, place, *guard)
        if first.kind is Kind.EVENT:
            return Op(self._event(first), place)
        steps: list[Step] = []
        events = [Event(first.position, Action.RUN)]

        def run(warp: Follower, lanes: int) -> int:
            for step in steps:
                step(warp, lanes)
            warp.counters.instructions += len(steps)
            warp.note(events)
            return following

        phases = self.code.phases(first.position) if self.with_addresses else []
        phase_of = {access: phase for phase in phases for access in phase.accesses}
        for each in block:
            steps += [self._access(each, phase_of[each])] if each in phase_of else []
            steps += [self._step(each)] if each in self.kept else []
        return Op(run, place)

    def _event(self, each: Instruction) -> Step:
        active, d, mere = self._lanes(each), self._decoder(each), [Event(each.position, Action.RUN)]
        is_followed = each in self.events and self.code.is_followed(each, event_registers(each))
        record = Recording(each, d, self.parameters).recorder() if is_followed else lambda warp, lanes: mere
        passed = d.dest(each.source.operands[0], PRED) if "_wait." in each.opcode else None

        def happen(warp: Follower, lanes: int) -> int:
            if passed is not None:
                warp.regs[passed] = lane_flags(ALL_LANES)
            if lanes := active(warp, lanes):
                warp.note(record(warp, lanes))
            return each.position + 1

        return happen

    def _step(self, each: Instruction) -> Step:
        is_load = each.kind in (Kind.PARAMETER, Kind.LOAD)
        run: Step = self._load(each) if is_load else decode_instruction(self.program, each.source).run
        if each.source.guard is None:
            return run
        active = self._lanes(each)
        return lambda warp, lanes: (lanes := active(warp, lanes)) and run(warp, lanes)

    def _load(self, each: Instruction) -> Step:
        d = self._decoder(each)
        (type, count), address = vector_type(d), d.address(each.addresses[0])
        items = d.items(each.source.operands[0], count)
        held = d.held_type(items[0], type)
        slots, raw = [d.dest(item, held) for item in items], self.parameters.data
        dtype = type.dtype if type.kind == "s" else UNSIGNED[type.size]

        def run(warp: Any, lanes: int) -> None:
            for number, slot in enumerate(slots):
                places = address(warp, lanes) + number * type.size
                if each.kind is Kind.PARAMETER:
                    values = np.frombuffer(raw, dtype, 1, places.item(0)).repeat(len(places))
                else:
                    values = self.call.load(places, type.size).astype(dtype)
                warp.put_active(slot, values.astype(held.dtype), lanes)

        return run

    def _access(self, each: Instruction, phase: Phase) -> Step:
        addressed_by = set(address_registers(each)) - set(each.guard)
        is_known = self.code.is_followed(each, addressed_by) and ".local" not in each.opcode
        tally = counted(each, phase, self._decoder(each)) if is_known else guessed(each, phase)
        active = self._lanes(each)
        return lambda warp, lanes: tally(warp, active(warp, lanes))

    def _sides(self, comparison: Instruction) -> tuple[Any, ...]:
        """The slots that it compares, and their type."""
        d, type = self._decoder(comparison), TYPES[comparison.opcode.rpartition(".")[2].replace("b", "s")]
        return *(d.source(operand, type) for operand in comparison.source.operands[1:3]), type.dtype

    def _branch(self, each: Instruction) -> Step:
        target, following, way_out = self.code.target(each), each.position + 1, self.code.exit_of(each)
        if not self.code.is_followed(each, each.guard):
            guess = following if way_out is None else way_out
            return lambda warp, lanes: warp.guessed.add(each.position) or guess
        active = self._lanes(each)
        compared = [] if way_out is None else list(map(self._sides, self.code.comparisons(each)))

        def run(warp: Follower, lanes: int) -> int | dict[int, int]:
            taken = active(warp, lanes)
            others = lanes & ~taken
            if compared:
                warp.go_round(each.position, compared, others if target == way_out else taken)
            if taken and others:
                return {target: taken, following: others}
            return target if taken else following

        return run
