"""Cuts a kernel into blocks, and finds the few instructions that decide where it goes and what it touches.

Only those are executed. They never include arithmetic on the kernel's floats, which is taken to be unknown.
"""

import bisect
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from mlsysc.compiler.estimate.instructions import ACCESSES, ALONE, Instruction, Kind, Register, registers_in
from mlsysc.compiler.estimate.phases import Phase, phases_of
from mlsysc.passes.kit.find import closure
from mlsysc.runtime.sim import flow, syntax
from mlsysc.runtime.sim.decode import is_known
from mlsysc.runtime.sim.hazards import Place
from mlsysc.runtime.sim.special import TIMERS

_LONGEST_SPIN = 6
_FUSED = re.compile(r"(and|x?or|not)\.b32 (and|x?or)\.b32|shl\.b32 add\.s32")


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
        self._absorb()
        self.successors = [self._successors(each) for each in self.instructions]
        self.ranks, self.loops = flow.ranks(self.successors), list(flow.loops(self.successors).values())
        self.blocks = self._blocks()
        """By first position. A branch, an exit and an event are each a block of their own."""
        self._starts = list(self.blocks)
        self._before: dict[int, list[int]] = defaultdict(list)
        for start, block in self.blocks.items():
            for following in self.successors[block[-1].position]:
                self._before[following].append(start)
        self._phases: dict[int, list[Phase]] = {}
        self._sources: dict[Instruction, list[Instruction]] = {}
        self._unknown = self._find_unknown()

    def _absorb(self) -> None:
        """Two operations on bits make one `lop3`, and a shift and a sum one `lea`."""
        hosts: set[Instruction] = set()
        for each in self.instructions:
            users = [user for register in each.writes for user in self.readers[register]]
            if len(users) == 1 and hosts.isdisjoint([each, *users]):
                each.is_absorbed = bool(_FUSED.fullmatch(f"{each.opcode} {users[0].opcode}"))
                hosts.update(users if each.is_absorbed else [])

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

    def _definitions(self, user: Instruction, registers: Iterable[Register]) -> list[Instruction]:
        """The instructions whose results `user` may find in some registers. LLVM gives one several jobs."""
        found = []
        for register in registers:
            writers = self.writers[register]
            found += self._reaching(writers, user.position) if len(writers) > 1 else writers
        return found

    def _reaching(self, writers: list[Instruction], position: int) -> list[Instruction]:
        found: list[Instruction] = []

        def earlier(end: int) -> list[int]:
            """Look from the start of a block up to `end`, and say where to look next."""
            start = self._starts[bisect.bisect(self._starts, max(end - 1, 0)) - 1]
            for writer in reversed(writers):
                if start <= writer.position < end:
                    found.append(writer)
                    if not writer.guard:
                        return []
            return ends_before(start)

        def ends_before(start: int) -> list[int]:
            return [self.blocks[other][-1].position + 1 for other in self._before[start]]

        closure(ends_before(position) if position in self.blocks else [position], earlier)
        return found

    def _sources_of(self, each: Instruction) -> list[Instruction]:
        if each not in self._sources:
            is_wait = each.kind is Kind.EVENT  # It passes, whatever its operands are.
            self._sources[each] = [] if is_wait else self._definitions(each, [*each.reads, *each.guard])
        return self._sources[each]

    def _wanted(self, events: Iterable[Instruction], accesses: Iterable[Instruction]) -> list[Instruction]:
        uses = [(each, each.guard) for each in self.instructions if each.kind in ALONE]
        uses += [(each, event_registers(each)) for each in events]
        uses += [(each, address_registers(each)) for each in accesses]
        return [writer for use in uses for writer in self._definitions(*use)]

    def _find_unknown(self) -> set[Instruction]:
        """Of the instructions behind branches, events and addresses, those that depend on data."""
        loads = (r for each in self.instructions if each.kind is Kind.LOAD for r in each.writes)
        loaded = set(closure(loads, self._users))

        def is_opaque(each: Instruction) -> bool:
            if each.kind in (Kind.SHARED, Kind.MMA, Kind.WGMMA, Kind.ATOMIC) or each.opcode.startswith("bar"):
                return True
            is_timer = any(isinstance(x, syntax.Name) and x.text in TIMERS for x in each.source.operands)
            return (
                is_timer
                or not is_known(each.opcode)
                or (each.is_float and not loaded.isdisjoint(each.writes))
            )

        events = [each for each in self.instructions if each.kind is Kind.EVENT]
        wanted = self._wanted(events, [each for each in self.instructions if each.kind in ACCESSES])
        needed = closure(wanted, lambda each: [] if is_opaque(each) else self._sources_of(each))
        users: dict[Instruction, list[Instruction]] = defaultdict(list)
        for each in needed:
            for source in self._sources.get(each, []):
                users[source].append(each)
        return set(closure(filter(is_opaque, needed), users.__getitem__))

    def is_followed(self, user: Instruction, registers: Iterable[Register]) -> bool:
        """Whether the estimate can know what `user` finds in these registers."""
        return self._unknown.isdisjoint(self._definitions(user, registers))

    def needed_for(self, events: Iterable[Instruction], accesses: Iterable[Instruction]) -> set[Instruction]:
        """What it takes to follow the branches, some events, and the addresses of some accesses."""
        known = [each for each in self._wanted(events, accesses) if each not in self._unknown]
        return set(closure(known, self._sources_of))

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
    """Of a bulk copy, all but its place in shared memory; of a store to a peer, its barrier's."""
    if each.opcode.startswith("st.async"):
        return list(registers_in(each.addresses[-1], each.source.scope))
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
