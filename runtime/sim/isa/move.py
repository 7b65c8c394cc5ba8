"""Moves, and arithmetic on addresses (PTX ISA 9.7.9)."""

import numpy as np

from ..decoder import Decoder, instruction
from ..grid import Run, Warp
from ..hazards import Violation
from ..memory import RANK_SHIFT, REGION_SHIFT, SHARED_OFFSET_MASK, WINDOWS
from ..special import TIMERS
from ..syntax import Name, Operand, Vector
from ..values import B64, PRED, TYPES, U32, WARP_SIZE, Array, Deferred, Poisoned, Type
from .pure import compute, compute_many, from_all, simple

_RANK_MASK = 0xFF


@instruction("mov")
def move(d: Decoder) -> Run:
    type = d.type("pred b16 b32 b64 b128 u16 u32 u64 s16 s32 s64 f32 f64")
    dest, source = d.operands(2)
    if isinstance(dest, Vector) and len(dest.items) > 1:
        part = _part(d, type, dest)
        return compute_many(
            lambda whole: whole.view(part.dtype).reshape(WARP_SIZE, -1).T.copy(),
            [d.dest(item, part) for item in dest.items],
            [(d.source(source, type), type)],
        )
    if isinstance(source, Vector) and len(source.items) > 1:
        part = _part(d, type, source)
        parts = [(d.source(item, part), part) for item in source.items]
        return compute(lambda *values: np.array(values).T.ravel(), d.dest(dest, type), parts, from_all)
    if isinstance(source, Name) and source.text in TIMERS and type.kind in "bus" and type.size <= 8:
        return _timer(d, type, dest, TIMERS[source.text])
    to, slot = d.dest(dest, type), d.source(source, type)

    def run(warp: Warp, lanes: int) -> None:
        value = warp.regs[slot]
        if lanes != warp.live and isinstance(value, Deferred):
            try:
                value = value.resolve()
            except Violation:
                # ptxas coalesces copies of an accumulator in flight, so they take all of it along.
                lanes = warp.live
        if lanes == warp.live:
            warp.regs[to] = value
        elif isinstance(value, Poisoned):
            warp.put(to, value.values, lanes, value.lanes, value.origin)
        else:
            warp.put(to, value, lanes)

    return run


def _part(d: Decoder, whole: Type, vector: Vector) -> Type:
    if len(vector.items) not in (2, 4) or whole.size < len(vector.items):
        raise d.error(f"a .{whole.name} cannot have {len(vector.items)} parts")
    return TYPES[f"b{whole.bits // len(vector.items)}"]


def _timer(d: Decoder, type: Type, dest: Operand, shift: int) -> Run:
    to = d.dest(dest, type)

    def run(warp: Warp, lanes: int) -> None:
        warp.put(to, np.full(WARP_SIZE, warp.machine.tick() >> shift).astype(type.dtype), lanes)

    return run


@instruction("cvta")
def convert_address(d: Decoder) -> Run:
    inwards, window = d.flag("to"), WINDOWS.get(d.space(), 0)
    type = d.type("u64")
    return simple(d, lambda address: address - window if inwards else address + window, type, type)


@instruction("isspacep")
def in_space(d: Decoder) -> Run:
    space = d.space()
    windows = [base >> REGION_SHIFT for name, base in WINDOWS.items() if space in (name, "global")]
    return simple(
        d, lambda address: np.isin(address >> REGION_SHIFT, windows, invert=space == "global"), PRED, B64
    )


@instruction("mapa")
def map_to_peer(d: Decoder) -> Run:
    d.space()
    type = d.type("u32 u64")

    def function(address: Array, rank: Array) -> Array:
        window = address >> 32 << 32
        return window | (rank & _RANK_MASK) << RANK_SHIFT | address & SHARED_OFFSET_MASK

    return simple(d, function, type, type, U32)


@instruction("getctarank")
def rank_of(d: Decoder) -> Run:
    d.space()
    return simple(
        d, lambda address: (address >> RANK_SHIFT & _RANK_MASK).astype(np.uint32), U32, d.type("u32 u64")
    )


@instruction("createpolicy")
def create_policy(d: Decoder) -> Run:
    d.modifiers.clear()  # There is no cache here, so any policy will do.
    to, zeros = d.dest(d.operands(1, 4)[0], B64), np.zeros(WARP_SIZE, np.uint64)
    return lambda warp, lanes: warp.put(to, zeros, lanes)
