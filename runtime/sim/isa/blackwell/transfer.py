"""Moving data between registers and tensor memory (PTX ISA 9.7.16.8)."""

from __future__ import annotations

import numpy as np

from ...decoder import Decoder, instruction
from ...grid import Run, Warp
from ...races import FENCED_TENSOR, Access
from ...values import B32, LANE, Array, lanes_of
from .. import fragments
from ..mma import require_whole_warp
from .tensor_memory import COLUMNS, TensorMemory, own_lanes, split

MAX_REGISTERS = 128
# For each shape: registers in one repeat, and the lane and column of register j of thread t.
_SHAPES = {
    "32x32b": (1, lambda t, j: (t, j)),
    "16x32bx2": (1, lambda t, j: (t % 16, j)),
    "16x64b": (1, lambda t, j: (t // 4 + 8 * (t % 2), t // 2 % 2 + 2 * j)),
    "16x128b": (2, lambda t, j: (t // 4 + 8 * (j % 2), t % 4 + 4 * (j // 2))),
    "16x256b": (4, lambda t, j: (t // 4 + 8 * (j // 2 % 2), j % 2 + 2 * (t % 4) + 8 * (j // 4))),
}


class _Outstanding(dict[str, list[Access]]):
    """A warp's loads ("ld") and stores ("st") that it has not waited for."""


@instruction("tcgen05.ld", "tcgen05.st")
def transfer(d: Decoder) -> Run:
    d.together()
    direction, shape = d.name[-2:], d.choice(*_SHAPES)
    loads, halves = direction == "ld", shape == "16x32bx2"
    count = _SHAPES[shape][0] * int(d.match("x(1|2|4|8|16|32|64|128)")[1])
    packed = d.flag("pack::16b" if loads else "unpack::16b")
    d.type("b32")
    if count > MAX_REGISTERS:
        raise d.unsupported()
    operands = list(d.operands(2 + halves))
    vector = operands.pop(0 if loads else -1)
    slots = [(d.dest if loads else d.source)(item, B32) for item in d.items(vector, count)]
    address = d.address(operands[0])

    # By register, thread and, if packed, half of the register.
    rows, columns = np.broadcast_arrays(*_SHAPES[shape][1](LANE[:, None], np.arange(count)[:, None, None]))
    columns = columns * (1 + packed) + np.arange(1 + packed)
    if halves:
        columns += d.immediate(operands[1], range(COLUMNS)) * (LANE[:, None] // 16)
    used = np.unique(columns)
    part = np.uint16 if packed else np.uint32

    def run(warp: Warp, lanes: int) -> None:
        require_whole_warp(warp, lanes)
        memory = warp.cta.unit(TensorMemory)
        lane, column = split(warp.agreed(address(warp, lanes), "the address in tensor memory"))
        access = warp.async_access(d.name, not loads, f"tcgen05.wait::{direction}", proxy=False)
        memory.record(warp, own_lanes(warp, lane, int(shape[:2])), column + used, access, {})
        warp.unit(_Outstanding).setdefault(direction, []).append(access)
        cells: tuple[Array, Array] = lane + rows, column + columns
        if loads:
            words, poison = memory.words[cells].astype(part), ~memory.defined[cells].max(2)
            for slot, values, flags in zip(slots, words.reshape(count, -1), poison, strict=True):
                warp.put(slot, values, lanes, lanes_of(flags), memory.origin)
        else:
            words, poisoned, origin = fragments.registers(warp, slots)
            memory.words[cells] = words.view(part).reshape(columns.shape)
            memory.defined[cells] = True if poisoned is None else ~poisoned[:, :, None]
            memory.poison_origin = origin or memory.poison_origin

    return run


@instruction("tcgen05.wait::ld", "tcgen05.wait::st")
def wait(d: Decoder) -> Run:
    d.together()
    d.operands(0)

    def run(warp: Warp, lanes: int) -> None:
        for access in warp.unit(_Outstanding).pop(d.name[-2:], ()):
            access.ends.append((warp.agent | FENCED_TENSOR, warp.clock[warp.agent]))

    return run
