"""What an instruction's handler uses to read its modifiers and operands.

A handler runs once for each instruction in the text, and returns the closure that executes it.
It must take every modifier: one that is left over makes the instruction unknown.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

import numpy as np

from mlsysc.errors import LaunchError

from .grid import Run, Warp
from .program import Op, Program
from .special import FIXED
from .syntax import Address, Instruction, Name, Number, Operand, Pair, Variable, Vector, ptx_error
from .values import ALL_LANES, B32, B64, PRED, TYPES, Array, Type, lane_indices, lanes_of

Handler = Callable[["Decoder"], Run]
Addresses = Callable[[Warp, int], Array]  # The int64 address of each of some lanes.

HANDLERS: dict[str, Handler] = {}

_SPACES = {"global": "global", "const": "global", "local": "local", "param": "param"}
_SPACES |= {"param::entry": "param", "param::func": "local"}
_SPACES |= dict.fromkeys(("shared", "shared::cta", "shared::cluster"), "shared")
_CACHE_HINT = re.compile(r"L[12]::\w+|ca|cg|cs|lu|cv|wb|wt|nc")


def instruction(*names: str) -> Callable[[Handler], Handler]:
    """Register a handler for the opcodes that start with any of `names`."""

    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(names, handler))
        return handler

    return register


def encode(number: Number, type: Type) -> bytes | None:
    """The bytes of a literal as a type, or None if it cannot be one."""
    if len(number.raw) == type.size:
        return number.raw
    if isinstance(number.value, int) and type.kind == "p":
        return bytes([number.value != 0])
    if isinstance(number.value, int) and type.name not in ("f32", "f64"):
        return (number.value % (1 << type.bits)).to_bytes(type.size, "little")
    if type.kind in "fb" and type.size in (4, 8):
        with np.errstate(over="ignore"):
            return np.array(float(number.value), f"f{type.size}").tobytes()
    return None


class Decoder:
    def __init__(self, program: Program, source: Instruction, name: str, op: Op) -> None:
        self.program = program
        self.instruction = source
        self.name = name
        self.op = op
        self.modifiers = source.opcode[len(name) :].split(".")[1:]

    def error(self, message: str) -> LaunchError:
        return ptx_error(self.instruction.line, f"{self.instruction.opcode[:120]}: {message}")

    def unsupported(self, why: str = "") -> LaunchError:
        opcode = self.instruction.opcode[:120]
        return ptx_error(self.instruction.line, f"the simulator does not know the instruction {opcode}{why}")

    # Modifiers.

    def option(self, *names: str) -> str:
        """Take the first modifier that is one of `names`, or return ""."""
        for modifier in self.modifiers:
            if modifier in names:
                self.modifiers.remove(modifier)
                return modifier
        return ""

    def flag(self, name: str) -> bool:
        return bool(self.option(name))

    def choice(self, *names: str) -> str:
        if not (found := self.option(*names)):
            raise self.unsupported(f" (it needs one of .{', .'.join(names)})")
        return found

    def match(self, pattern: str) -> re.Match[str]:
        for modifier in self.modifiers:
            if found := re.fullmatch(pattern, modifier):
                self.modifiers.remove(modifier)
                return found
        raise self.unsupported()

    def ignore(self, *names: str) -> None:
        self.modifiers = [modifier for modifier in self.modifiers if modifier not in names]

    def type(self, allowed: str = "") -> Type:
        """Take the next type, which must be among the space-separated `allowed` if given."""
        name = self.option(*TYPES)
        if not name or (allowed and name not in allowed.split()):
            raise self.unsupported(f" (for type .{name})" if name else " (it needs a type)")
        return TYPES[name]

    def space(self) -> str:
        return _SPACES.get(self.option(*_SPACES), "generic")

    def cache_hints(self) -> int:
        """Drop the cache modifiers, and return how many operands they add."""
        extra = "L2::cache_hint" in self.modifiers
        self.modifiers = [modifier for modifier in self.modifiers if not _CACHE_HINT.fullmatch(modifier)]
        return int(extra)

    # Operands.

    def operands(self, least: int, most: int | None = None) -> Sequence[Operand]:
        found, most = self.instruction.operands, most or least
        if not least <= len(found) <= most:
            wanted = least if least == most else f"{least} to {most}"
            raise self.error(f"expected {wanted} operands, found {len(found)}")
        return found

    def variable(self, operand: Operand) -> Variable | None:
        return self.instruction.scope.variable(operand.text) if isinstance(operand, Name) else None

    def held_type(self, operand: Operand, default: Type) -> Type:
        """The bit type of a register, which `ld`, `st` and `cvt` allow to be wider than their own."""
        variable = self.variable(operand)
        if variable and variable.space == "reg" and default.size < TYPES[variable.type].size <= 8:
            return TYPES[f"b{TYPES[variable.type].bits}"]
        return default

    def _register(self, name: Name, type: Type) -> int:
        variable = self.variable(name)
        if not variable or variable.space != "reg":
            raise self.error(f"{name.text[:40]} is not a declared register")
        declared = TYPES[variable.type]
        if declared.size != type.size or (declared is PRED) != (type is PRED):
            raise self.error(f"{name.text} is .{declared.name}, where .{type.name} is needed")
        if name.negated or name.offset:
            raise self.error(f"{name.text} cannot be negated or offset here")
        return self.program.register(variable, name.text)

    def dest(self, operand: Operand, type: Type) -> int:
        if isinstance(operand, Vector) and len(operand.items) == 1:
            operand = operand.items[0]
        if not isinstance(operand, Name):
            raise self.error("a result must be a register")
        return self.program.sink(type.size) if operand.text == "_" else self._register(operand, type)

    def dest_pair(self, operand: Operand, type: Type) -> tuple[int, int | None]:
        """A result, and the predicate that may follow it after `|`."""
        if isinstance(operand, Pair):
            return self.dest(operand.first, type), self.dest(operand.second, PRED)
        return self.dest(operand, type), None

    def source(self, operand: Operand, type: Type) -> int:
        if isinstance(operand, Vector) and len(operand.items) == 1:
            operand = operand.items[0]
        if isinstance(operand, Number):
            if (raw := encode(operand, type)) is None:
                raise self.error(f"{operand.value} is not a .{type.name}")
            return self.program.constant(raw)
        if not isinstance(operand, Name):
            raise self.error("expected a register or a number")
        variable = self.variable(operand)
        if variable and variable.space != "reg" and type.size in (4, 8):
            return self.program.address_of(variable, operand.offset % (1 << 63), type.size)
        if not variable and operand.text in FIXED and type.size <= 8:
            return self.program.computed(operand.text, type.size, FIXED[operand.text])
        return self._register(operand, type)

    def predicate(self, operand: Operand) -> tuple[int, bool]:
        """The slot of a predicate that may be written `!p`, and whether it is."""
        if isinstance(operand, Name):
            return self.source(Name(operand.text), PRED), operand.negated
        return self.source(operand, PRED), False

    def condition(self, operand: Operand) -> Callable[[Warp], int]:
        """The lanes in which a predicate holds."""
        slot, negated = self.predicate(operand)
        flip = ALL_LANES * negated
        return lambda warp: lanes_of(warp.get(slot, PRED.dtype)) ^ flip

    def immediate(self, operand: Operand, allowed: range | Sequence[int]) -> int:
        if not (isinstance(operand, Number) and isinstance(operand.value, int) and operand.value in allowed):
            shown = f"{allowed[0]} to {allowed[-1]}" if isinstance(allowed, range) else allowed
            raise self.error(f"expected a constant among {shown}")
        return operand.value

    def items(self, operand: Operand, count: int) -> Sequence[Operand]:
        found = operand.items if isinstance(operand, Vector) else (operand,)
        if len(found) != count:
            raise self.error(f"expected a vector of {count}, found {len(found)}")
        return found

    def label(self, operand: Operand) -> int:
        target = self.instruction.scope.label(operand.text) if isinstance(operand, Name) else None
        if target is None:
            raise self.error("its target is not a label in scope")
        return target

    def address(self, operand: Operand) -> Addresses:
        if not isinstance(operand, Address):
            raise self.error("expected an address in brackets")
        variable = self.variable(operand.base)
        narrow = variable and variable.space == "reg" and TYPES[variable.type].size == 4
        slot = self.source(operand.base, B32 if narrow else B64)
        dtype = B32.dtype if narrow else np.dtype(np.int64)
        offset = np.array(operand.offset % (1 << 8 * dtype.itemsize), f"u{dtype.itemsize}").view(dtype)

        def addresses(warp: Warp, lanes: int) -> Array:
            values = warp.get(slot, dtype)
            if lanes != ALL_LANES:
                values = values[lane_indices(lanes)]
            if operand.offset:
                values = values + offset
            return values.astype(np.int64) if narrow else values

        return addresses

    def space_of(self, operand: Operand, space: str) -> str:
        """The state space of an address: a variable's own, if it names one."""
        variable = self.variable(operand.base) if isinstance(operand, Address) else None
        return _SPACES[variable.space] if variable and variable.space != "reg" else space

    def together(self, members: Operand | None = None, meets: str = "") -> None:
        """Hold the instruction until the lanes of a mask, or all that are alive, reach it."""
        self.ignore("sync", "aligned")
        self.op.members = self.source(members or Number(ALL_LANES), B32)
        self.op.meets = meets
