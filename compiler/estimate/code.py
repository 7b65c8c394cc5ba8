"""Cuts a kernel into blocks, and finds the few instructions that decide where it goes and what it touches.

Only those are executed. They never include arithmetic on the kernel's floats, which is taken to be unknown.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from mlsysc.compiler.estimate.instructions import ALONE, Instruction, Kind, Register, registers_in
from mlsysc.compiler.estimate.phases import Phase, phases_of
from mlsysc.passes.kit.find import closure
from mlsysc.runtime.sim import flow, syntax
from mlsysc.runtime.sim.decode import is_known
from mlsysc.runtime.sim.hazards import Place
from mlsysc.runtime.sim.special import TIMERS

_LONGEST_SPIN = 6


class Code:
    def __init__(self, module: syntax.Module, kernel: syntax.Kernel) -> None:
        self.module, self.kernel = module, kernel
        self.instructions = [Instruction.of(source, position) for position, source in enumerate(kernel.body)]
        self.writers: dict[Register, list[Instruction]] = defaultdict(list)
        self.readers: dict[Register, list[Instruction]] = defaultdict(list)
        for each in self.instructions:
            for register in each.writes:
                self.writers[register].append(each)
            for register in (*each.reads, *each.guard):
                self.readers[register].append(each)
        self.successors = [self._successors(each) for each in self.instructions]
        self.ranks, self.loops = flow.ranks(self.successors), list(flow.loops(self.successors).values())
        self.blocks = self._blocks()
        """By first position. A branch, an exit and an event are each a block of their own."""
        self.unknown = self._unknown()
        """The registers whose values depend on data that the estimate does not have."""
        self._phases: dict[int, list[Phase]] = {}

    def target(self, branch: Instruction) -> int:
        label = branch.source.operands[0]
        return (branch.source.scope.label(label.text) if isinstance(label, syntax.Name) else None) or 0

    def _successors(self, each: Instruction) -> list[int]:
        goes_on = each.kind not in (Kind.BRANCH, Kind.EXIT) or each.guard
        targets = [self.target(each)] if each.kind is Kind.BRANCH else []
        return [*targets, each.position + 1] if goes_on else targets

    def _blocks(self) -> dict[int, list[Instruction]]:
        alone = {each.position for each in self.instructions if each.kind in ALONE}
        starts = {0, *alone, *(p + 1 for p in alone), *(n for p in alone for n in self.successors[p])}
        ordered = sorted(starts)
        return {a: self.instructions[a:b] for a, b in itertools.pairwise(ordered)}

    def _users(self, register: Register) -> list[Register]:
        return [result for reader in self.readers[register] for result in reader.writes]

    def _unknown(self) -> set[Register]:
        loaded = set(
            closure((r for x in self.instructions if x.kind is Kind.LOAD for r in x.writes), self._users)
        )

        def is_opaque(each: Instruction) -> bool:
            if each.kind in (Kind.SHARED, Kind.MMA, Kind.WGMMA, Kind.ATOMIC) or each.opcode.startswith("bar"):
                return True
            is_timer = any(isinstance(x, syntax.Name) and x.text in TIMERS for x in each.source.operands)
            return (
                is_timer
                or not is_known(each.opcode)
                or (each.is_float and not loaded.isdisjoint(each.reads + each.writes))
            )

        return set(
            closure(
                (r for x in self.instructions if x.writes and is_opaque(x) for r in x.writes), self._users
            )
        )

    def is_followed(self, registers: Iterable[Register]) -> bool:
        return self.unknown.isdisjoint(registers)

    def needed_for(
        self, events: Iterable[Instruction], accesses: Iterable[Instruction] = ()
    ) -> set[Instruction]:
        """What it takes to follow the branches, some events, and the addresses of some accesses."""
        registers = [r for each in self.instructions if each.kind in ALONE for r in each.guard]
        registers += [r for each in events for r in event_registers(each)]
        registers += [r for each in accesses for r in address_registers(each)]

        def sources(register: Register) -> list[Register]:
            return [r for writer in self.writers[register] for r in (*writer.reads, *writer.guard)]

        needed = closure((register for register in registers if register not in self.unknown), sources)
        return {writer for register in needed for writer in self.writers[register]}

    def phases(self, start: int) -> list[Phase]:
        if start not in self._phases:
            self._phases[start] = phases_of(self.blocks[start], self._loads_behind)
        return self._phases[start]

    def _loads_behind(self, register: Register) -> list[int]:
        """The positions of the global loads whose result a register may hold."""
        copies = closure(
            [register], lambda r: [s for x in self.writers[r] if x.kind is Kind.MOVE for s in x.reads]
        )
        return [x.position for r in copies for x in self.writers[r] if x.kind in (Kind.LOAD, Kind.ATOMIC)]

    def exit_of(self, branch: Instruction) -> int | None:
        """The successor of a branch that leaves the innermost loop around it, if just one does."""
        loop = min((body for body in self.loops if branch.position in body), key=len, default=None)
        leaving = [n for n in self.successors[branch.position] if loop is not None and n not in loop]
        return leaving[0] if len(leaving) == 1 else None

    @cached_property
    def innermost(self) -> set[int]:
        """The positions in loops that have no other inside them, but for those that wait for a barrier."""
        waits = {each.position for each in self.instructions if "_wait." in each.opcode}
        loops = [body for body in self.loops if len(body) > _LONGEST_SPIN or not body & waits]
        return {position for body in loops if not any(other < body for other in loops) for position in body}

    def comparisons(self, branch: Instruction) -> list[Instruction]:
        """The comparisons of integers that a branch's predicate is made of."""
        predicates = closure(
            branch.guard,
            lambda r: [s for x in self.writers[r] if x.opcode.endswith(".pred") for s in x.reads],
        )
        return [
            x for r in predicates for x in self.writers[r] if x.opcode.startswith("setp") and not x.is_float
        ]

    def place(self, position: int) -> Place:
        source = self.instructions[position].source
        is_located = source.loc and source.loc[1] and source.loc[0] in self.module.files
        origin = (self.module.files[source.loc[0]], *source.loc[1:]) if source.loc and is_located else None
        return Place(source.opcode, source.line, origin)


def event_registers(each: Instruction) -> list[Register]:
    """Of a bulk copy, all but its place in shared memory."""
    if each.kind is not Kind.EVENT or not each.opcode.startswith("cp.") or len(each.addresses) < 2:
        return each.reads if each.kind is Kind.EVENT else []
    is_store = "bulk_group" in each.opcode
    skipped = list(registers_in(each.addresses[is_store], each.source.scope))
    return [register for register in each.reads if register not in skipped or each.reads.count(register) > 1]


def address_registers(access: Instruction) -> list[Register]:
    """Those that say where an access goes, and in which lanes."""
    named = access.reads if access.kind is Kind.COPY else []
    bases = [r for address in access.addresses for r in registers_in(address, access.source.scope)]
    return [*access.guard, *bases, *named]
