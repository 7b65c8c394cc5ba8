"""What the estimate needs to know of one PTX instruction: its registers, its kind and what it costs."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

from mlsysc.runtime.sim import syntax
from mlsysc.runtime.sim.values import TYPES

Register = tuple[syntax.Variable, str]


class Kind(Enum):
    COMPUTE = auto()
    MOVE = auto()
    PARAMETER = auto()
    LOAD = auto()
    """From global memory, as are the next three."""
    STORE = auto()
    ATOMIC = auto()
    COPY = auto()
    SHARED = auto()
    MMA = auto()
    WGMMA = auto()
    BRANCH = auto()
    EXIT = auto()
    EVENT = auto()
    """It signals or waits, so the replay sees it by itself and not as part of a block."""


GLOBAL = (Kind.LOAD, Kind.STORE, Kind.ATOMIC, Kind.COPY)
ACCESSES = (*GLOBAL, Kind.SHARED)
ALONE = (Kind.BRANCH, Kind.EXIT, Kind.EVENT)
"""Each of these is a block by itself."""
_KINDS = (
    (r"bra", Kind.BRANCH),
    (r"ret|exit|trap", Kind.EXIT),
    (r"wgmma\.mma_async", Kind.WGMMA),
    (
        r"mbarrier|bar(?!\.warp)|barrier|wgmma|cp\.(reduce\.)?async\.(bulk|commit_group|wait_\w+|mbarrier)",
        Kind.EVENT,
    ),
    (r"st\.async", Kind.EVENT),
    (r"cp\.async", Kind.COPY),
    (r"ld\.param", Kind.PARAMETER),
    (r"ldmatrix|stmatrix|(ld|st|atom|red)\b.*\.(shared|local)", Kind.SHARED),
    (r"ldu?", Kind.LOAD),
    (r"st", Kind.STORE),
    (r"atom|red", Kind.ATOMIC),
    (r"mma", Kind.MMA),
    (r"mov", Kind.MOVE),
)
_WITHOUT_RESULT = re.compile(r"(bar|barrier)(?!.*\.red)|bra|brx|nanosleep|call")


class Cost(NamedTuple):
    """How many machine instructions it becomes, and which units those take."""

    issue: float = 1
    integer: float = 0
    special: float = 0


# The first that matches counts. ptxas folds moves, most logic on predicates signs and changes of width away.
_COSTS = (
    (
        r"mov|cvta|ld\.param|cvt\.[su](16|32)\.[su](32|64)$|cvt\.[su]64\.[su]32|\w+\.pred|bar\.warp|createpolicy",
        Cost(0),
    ),
    (r"cvt\.u32\.u16", Cost(0)),
    (r"(abs|neg)\.f32", Cost(0)),
    (r"(ex2|lg2|rcp|rsqrt|sqrt|tanh|sin|cos)\.approx.*x2", Cost(2, 0, 2)),
    (r"(ex2|lg2|rcp|rsqrt|sqrt)\.approx\.f32", Cost(4, 1, 1)),
    (r"(ex2|lg2|rcp|rsqrt|sqrt|tanh|sin|cos)\.approx", Cost(1, 0, 1)),
    (r"div\.(approx|full)", Cost(3, 0, 1)),
    (r"(div|rcp|sqrt)\..*f32", Cost(10, 2, 1)),
    (r"(div|rem|rcp|sqrt)\..*64", Cost(80, 40, 2)),
    (r"div|rem", Cost(20, 12, 2)),
    (r"cvt\.r[nzmp]i|popc|clz|brev", Cost(1, 0, 1)),
    (r"(add|sub|mul|fma|neg|abs)\..*(f32|f16|bf16)|cvt\.f32\.b?f16", Cost(1)),
    (r"(mul|mad)\.lo\.[su]64", Cost(3, 1.5)),
    (r"(add|sub|mul|mad)\..*[su](16|32)|shl\.b32", Cost(1, 0.5)),
    (r".*\.[bsu]64", Cost(1.25, 0.75)),  # ptxas needs only the low half of an address in shared memory.
    (r"shfl|vote|elect|fence|prefetch|setmaxnreg|griddepcontrol", Cost(1)),
    (r"", Cost(1, 1)),
)


@cache
def _kind(opcode: str) -> Kind:
    return next((kind for pattern, kind in _KINDS if re.match(rf"({pattern})\b", opcode)), Kind.COMPUTE)


@cache
def _cost(opcode: str) -> Cost:
    if _kind(opcode) not in (Kind.COMPUTE, Kind.MOVE, Kind.PARAMETER):
        return Cost()
    return next(cost for pattern, cost in _COSTS if re.match(pattern, opcode))


def registers_in(operand: syntax.Operand | None, scope: syntax.Scope) -> Iterator[Register]:
    match operand:
        case syntax.Name():
            if (variable := scope.variable(operand.text)) and variable.space == "reg":
                yield variable, operand.text
        case syntax.Vector():
            for item in operand.items:
                yield from registers_in(item, scope)
        case syntax.Pair():
            yield from registers_in(syntax.Vector((operand.first, operand.second)), scope)
        case syntax.Address():
            yield from registers_in(operand.base, scope)


@dataclass(eq=False)
class Instruction:
    source: syntax.Instruction
    position: int
    kind: Kind
    writes: list[Register]
    reads: list[Register]
    guard: list[Register]
    is_absorbed: bool = False
    """Whether ptxas does it as part of the one instruction that uses it."""

    @staticmethod
    def of(source: syntax.Instruction, position: int) -> "Instruction":
        operands, scope, kind = source.operands, source.scope, _kind(source.opcode)
        has_result = bool(operands) and not (
            isinstance(operands[0], syntax.Address) or _WITHOUT_RESULT.match(source.opcode)
        )
        writes = list(registers_in(operands[0], scope)) if has_result else []
        reads = [register for operand in operands[has_result:] for register in registers_in(operand, scope)]
        if kind is Kind.MOVE and len(reads) + len(writes) > 2:
            kind = Kind.COMPUTE
        return Instruction(source, position, kind, writes, reads, list(registers_in(source.guard, scope)))

    @property
    def opcode(self) -> str:
        return self.source.opcode

    @property
    def cost(self) -> Cost:
        operands = self.source.operands
        if self.is_absorbed:
            return Cost(0)
        if self.opcode == "add.s64" and isinstance(operands[-1], syntax.Number):
            return Cost(0)  # It becomes the offset of an address.
        if self.opcode == "mov.b32" and len(self.reads) > 1:
            return Cost(0.5, 0.5)
        return _cost(self.opcode)

    @property
    def is_float(self) -> bool:
        return any(TYPES[word].kind == "f" for word in self.opcode.split(".") if word in TYPES)

    @property
    def addresses(self) -> list[syntax.Address]:
        return [operand for operand in self.source.operands if isinstance(operand, syntax.Address)]

    @property
    def lane_bytes(self) -> int:
        """What each lane moves in an access to memory."""
        words, operands = self.opcode.split("."), self.source.operands
        if self.kind is Kind.COPY and isinstance(operands[2], syntax.Number):
            return int(operands[2].value)
        if words[0].endswith("matrix"):
            return 16
        count = next((int(word[1:]) for word in words if re.fullmatch(r"v\d", word)), 1)
        return count * next((TYPES[word].size for word in reversed(words) if word in TYPES), 4)

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of an MMA: its rows, its columns, and the bytes of its depth."""
        m, n, k = map(int, re.findall(r"m(\d+)n(\d+)k(\d+)", self.opcode)[0])
        types = [TYPES[word] for word in self.opcode.split(".") if word in TYPES]
        return m, n, k * types[1].size
