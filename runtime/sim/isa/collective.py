"""Instructions that exchange values among the lanes of a warp (PTX ISA 9.7.9.6, 9.7.13)."""

from collections.abc import Callable

import numpy as np

from ..decoder import Decoder, instruction
from ..grid import Run, Warp
from ..values import (
    B32,
    LANE,
    PRED,
    U32,
    WARP_SIZE,
    Array,
    Poisoned,
    lane_flags,
    lane_indices,
    lanes_of,
)


def _groups(warp: Warp, members: int, lanes: int) -> set[int]:
    """Tiles of a warp may run one instruction together, each with its own mask."""
    return {mask & lanes for mask in warp.each(members, U32.dtype, lanes)} - {0}


@instruction("shfl.sync")
def shuffle(d: Decoder) -> Run:
    mode, type = d.choice("up", "down", "bfly", "idx"), d.type("b32")
    dest, *operands, members = d.operands(5)
    result, in_range = d.dest_pair(dest, type)
    value, offset, control = (d.source(operand, type) for operand in operands)
    d.together(members)
    routes: dict[bytes, tuple[Array, Array]] = {}

    def route(b: Array, c: Array) -> tuple[Array, Array]:
        b, segment = (b & 31).astype(int), (c >> 8 & 31).astype(int)
        limit = LANE & segment | c & 31 & ~segment
        source = {"up": LANE - b, "down": LANE + b, "bfly": LANE ^ b, "idx": LANE & segment | b & ~segment}[
            mode
        ]
        valid = source >= limit if mode == "up" else source <= limit
        return np.where(valid, source, LANE), valid

    def run(warp: Warp, lanes: int) -> None:
        b, c = warp.get(offset, U32.dtype), warp.get(control, U32.dtype)
        if (key := b.tobytes() + c.tobytes()) not in routes:
            if len(routes) > WARP_SIZE:
                routes.clear()
            routes[key] = route(b, c)
        source, valid = routes[key]
        held, moved = warp.value(value), warp.get(value, U32.dtype)[source]
        if isinstance(held, Poisoned):
            warp.put(result, moved, lanes, lanes_of(lane_flags(held.lanes)[source]), held.origin)
        else:
            warp.put(result, moved, lanes)
        if in_range is not None:
            warp.put(in_range, valid, lanes)

    return run


_VOTES: dict[str, Callable[[int, int], int]] = {
    "ballot": lambda ayes, group: ayes,
    "any": lambda ayes, group: ayes != 0,
    "all": lambda ayes, group: ayes == group,
    "uni": lambda ayes, group: ayes in (0, group),
}


@instruction("vote.sync")
def vote(d: Decoder) -> Run:
    mode = d.choice(*_VOTES)
    type = d.type("b32" if mode == "ballot" else "pred")
    dest, source, members = d.operands(3)
    result, condition, mask = d.dest(dest, type), d.condition(source), d.source(members, B32)
    d.together(members)

    def run(warp: Warp, lanes: int) -> None:
        ayes = condition(warp)
        for group in _groups(warp, mask, lanes):
            warp.put(result, np.full(WARP_SIZE, _VOTES[mode](ayes & group, group), type.dtype), group)

    return run


_REDUCTIONS: dict[str, np.ufunc] = {
    "add": np.add,
    "min": np.fmin,
    "max": np.fmax,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


@instruction("redux.sync")
def reduce_lanes(d: Decoder) -> Run:
    name = d.choice(*_REDUCTIONS)
    type = d.type("u32 s32 b32 f32" if name in ("min", "max") else "u32 s32 b32")
    dest, source, members = d.operands(3)
    result, value, mask = d.dest(dest, type), d.source(source, type), d.source(members, B32)
    d.together(members)

    def run(warp: Warp, lanes: int) -> None:
        values = warp.get(value, type.dtype)
        for group in _groups(warp, mask, lanes):
            total = _REDUCTIONS[name].reduce(values[lane_indices(group)], dtype=type.dtype)
            warp.put(result, np.full(WARP_SIZE, total), group)

    return run


@instruction("match")
def match(d: Decoder) -> Run:
    every, type = d.choice("any", "all") == "all", d.type("b32 b64")
    dest, source, members = d.operands(3)
    (result, agreed), value, mask = d.dest_pair(dest, B32), d.source(source, type), d.source(members, B32)
    d.together(members)

    def run(warp: Warp, lanes: int) -> None:
        values = warp.get(value, type.dtype)
        equal = np.array([lanes_of(values == own) for own in values], np.uint32)
        for group in _groups(warp, mask, lanes):
            peers = equal & group
            warp.put(result, peers * (peers == group) if every else peers, group)
            if agreed is not None:
                warp.put(agreed, peers == group, group)

    return run


@instruction("activemask")
def active_mask(d: Decoder) -> Run:
    result = d.dest(d.operands(1)[0], d.type("b32"))
    return lambda warp, lanes: warp.put(result, np.full(WARP_SIZE, lanes, np.uint32), lanes)


@instruction("elect.sync")
def elect(d: Decoder) -> Run:
    dest, members = d.operands(2)
    (number, chosen), mask = d.dest_pair(dest, B32), d.source(members, B32)
    if chosen is None:
        raise d.error(f"its result is a pair: a register or _, then | and a .{PRED.name}")
    d.together(members)

    def run(warp: Warp, lanes: int) -> None:
        for group in _groups(warp, mask, lanes):
            # The ISA promises only the same lane each time, but Triton relies on the lowest.
            leader = lane_indices(group)[0]
            warp.put(number, np.full(WARP_SIZE, leader, np.uint32), group)
            warp.put(chosen, leader == LANE, group)

    return run


@instruction("bar.warp.sync")
def warp_barrier(d: Decoder) -> Run:
    d.together(d.operands(1)[0], meets="warp")
    return lambda warp, lanes: None
