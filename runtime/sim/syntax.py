"""The syntax tree of PTX."""

from __future__ import annotations

from dataclasses import dataclass, field

from mlsysc.errors import LaunchError


def ptx_error(line: int, message: str) -> LaunchError:
    return LaunchError(f"<ptx>:{line}: error: {message}")


@dataclass(frozen=True)
class Name:
    """A register, variable or label, as in `%r1`, `!%p1` or `table+8`."""

    text: str
    negated: bool = False
    offset: int = 0


@dataclass(frozen=True)
class Number:
    value: int | float
    raw: bytes = b""  # The exact bits of a 0f or 0d literal.


@dataclass(frozen=True)
class Vector:
    """`{a, b}`, or a call's `(a, b)`."""

    items: tuple[Operand, ...]


@dataclass(frozen=True)
class Pair:
    """Two results, as in `%r1|%p1`."""

    first: Name
    second: Name


@dataclass(frozen=True)
class Address:
    """`[base+offset]`, or a tensor copy's `[map, {x, y}]`."""

    base: Name | Number
    offset: int = 0
    coordinates: Vector | None = None


Operand = Name | Number | Vector | Pair | Address


@dataclass(eq=False)
class Variable:
    """A declaration in any state space. `%r<5>` is one variable with a count of 5."""

    name: str
    space: str
    type: str
    size: int
    align: int
    line: int
    count: int | None = None
    is_array: bool = False
    initial: tuple[Number, ...] = ()


@dataclass(eq=False)
class Scope:
    """The names that one pair of braces declares."""

    parent: Scope | None = None
    variables: dict[str, Variable] = field(default_factory=dict)
    labels: dict[str, int] = field(default_factory=dict)

    def variable(self, name: str) -> Variable | None:
        stem = name.rstrip("0123456789")
        digits = name[len(stem) :]
        scope: Scope | None = self
        while scope:
            if (found := scope.variables.get(name)) and found.count is None:
                return found
            found = scope.variables.get(stem)
            if found and 0 < len(digits) < 10 and int(digits) < (found.count or 0):
                return found
            scope = scope.parent
        return None

    def label(self, name: str) -> int | None:
        if name in self.labels:
            return self.labels[name]
        return self.parent.label(name) if self.parent else None


@dataclass(eq=False)
class Instruction:
    opcode: str
    operands: tuple[Operand, ...]
    guard: Name | None
    scope: Scope
    line: int
    loc: tuple[int, int, int] | None  # File index, line and column in the user's source.


@dataclass(eq=False)
class Kernel:
    name: str
    parameters: list[Variable]
    directives: dict[str, tuple[int, ...]]
    body: list[Instruction]


@dataclass(eq=False)
class Module:
    """Parsed PTX. It can be launched any number of times."""

    target: str = ""
    kernels: dict[str, Kernel] = field(default_factory=dict)
    files: dict[int, str] = field(default_factory=dict)
