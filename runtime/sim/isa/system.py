"""The system calls behind CUDA's printf() and assert() (PTX Writer's Guide to Interoperability, 4)."""

import re
import struct
import sys

import numpy as np

from ..decoder import Decoder, instruction
from ..grid import Run, Warp
from ..hazards import Violation
from ..syntax import Address, Name, Vector
from ..values import lane_indices
from .loadstore import load, store

_LONGEST_TEXT = 1 << 16
_FIELD = re.compile(r"%([-+ #0-9.]*)(hh|h|ll|l|)([a-zA-Z%])")


class _Output:
    """What a warp has read and printed."""

    def __init__(self) -> None:
        self.texts: dict[int, str] = {}
        self.last: dict[int, str] = {}
        """Each lane's latest line."""


def _read(warp: Warp, lane: int, address: int, form: str, space: str = "generic") -> int:
    data = load(warp, space, np.array([address]), 1 << lane, struct.calcsize(form), "system call")[0]
    return struct.unpack(form, data.tobytes())[0]  # type: ignore[no-any-return]


def _text(warp: Warp, lane: int, address: int) -> str:
    texts = warp.unit(_Output).texts
    if address not in texts:
        data = bytearray()
        while len(data) < _LONGEST_TEXT and (byte := _read(warp, lane, address + len(data), "B")):
            data.append(byte)
        texts[address] = data.decode(errors="replace")
    return texts[address]


def _formatted(warp: Warp, lane: int, text: int, arguments: int) -> str:
    """Each argument lies at a multiple of its size."""

    def field(found: re.Match[str]) -> str:
        nonlocal arguments
        flags, length, kind = found.groups()
        if kind not in "diuoxXcspeEfFgG":
            return "%" if kind == "%" else found[0]
        form = "d" if kind in "eEfFgG" else "q" if "l" in length or kind in "sp" else "i"
        size = struct.calcsize(form)
        arguments += -arguments % size + size
        value = _read(warp, lane, arguments - size, form.upper() if kind in "uoxXp" else form)
        return f"%{flags}{kind}".replace("p", "#x") % (_text(warp, lane, value) if kind == "s" else value)

    return _FIELD.sub(field, _text(warp, lane, text))


@instruction("call")
def call(d: Decoder) -> Run:
    """The parser has inlined every other call that can be simulated."""
    d.ignore("uni")
    operands = d.instruction.operands
    name = next((operand.text for operand in operands if isinstance(operand, Name)), "")
    if name not in ("vprintf", "__assertfail"):
        raise d.error(
            f"only unconditional calls to functions of this module are simulated, unlike {name[:40]}"
        )
    lists = [operand.items for operand in operands if isinstance(operand, Vector)]
    *results, parameters = [
        [d.address(Address(item)) for item in items if isinstance(item, Name)] for items in lists or [()]
    ]
    if name == "vprintf" and len(parameters) != 2:
        raise d.error("vprintf takes a text and a buffer")

    def argument(warp: Warp, lane: int, position: int) -> int:
        return _read(warp, lane, int(parameters[position](warp, 1 << lane)[0]), "q", "local")

    def printf(warp: Warp, lanes: int) -> None:
        for lane in lane_indices(lanes).tolist():
            line = _formatted(warp, lane, argument(warp, lane, 0), argument(warp, lane, 1))
            warp.unit(_Output).last[lane] = line
            sys.stdout.write(line)
        for result in results[0] if results else []:
            store(
                warp, "local", result(warp, lanes), lanes, np.zeros((lanes.bit_count(), 4), np.uint8), "call"
            )

    def fail(warp: Warp, lanes: int) -> None:
        said = warp.unit(_Output).last.get(int(lane_indices(lanes)[0]), "").strip()
        raise Violation("trap", f"{warp.name} fails an assertion", said and f"it last printed: {said}")

    d.op.falls_through = name == "vprintf"
    return printf if name == "vprintf" else fail
