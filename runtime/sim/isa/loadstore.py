"""Loads and stores (PTX ISA 9.7.9.8 to 9.7.9.11)."""

from functools import partial

import numpy as np

from ..addressing import scatter
from ..counters import extra_wavefronts
from ..decoder import Decoder, instruction
from ..grid import Run, Warp
from ..hazards import Place, Violation
from ..memory import MAX_ACCESS_BYTES, Region
from ..paths import Wait
from ..values import ALL_LANES, UNSIGNED, WARP_SIZE, Array, Poisoned, Type, lane_flags, lane_indices, lanes_of
from .ordering import Ordering, poll

_TYPES = "b8 b16 b32 b64 b128 u8 u16 u32 u64 s8 s16 s32 s64 f32 f64"


def vector_type(d: Decoder, allowed: str = _TYPES) -> tuple[Type, int]:
    count, type = int(d.option("v2", "v4", "v8")[1:] or 1), d.type(allowed)
    if count * type.size > MAX_ACCESS_BYTES:
        raise d.unsupported(f" (it moves more than {MAX_ACCESS_BYTES} bytes a lane)")
    return type, count


def count_conflicts(warp: Warp, region: Region, offsets: Array, lanes: int, size: int) -> None:
    if region.space == "shared" and (extra := extra_wavefronts(offsets.tobytes(), lanes, size)):
        warp.machine.counters.bank_conflicts[warp.op.place.line] += extra


def poison_stored(warp: Warp, what: str, where: str, origin: str, place: Place | None = None) -> None:
    message = f"{what} by {warp.name} writes {where} with a value that comes from {origin}"
    warp.machine.suspect(Violation("poison", message, place=place or warp.op.place))


def load(
    warp: Warp,
    space: str,
    addresses: Array,
    lanes: int,
    size: int,
    what: str,
    ordering: Ordering | None = None,
) -> tuple[Array, Array | None, str, Wait | None]:
    """A row of bytes for each lane; which are defined, and why not; and a wait if it was a vain poll."""
    data = np.empty((addresses.size, size), np.uint8)
    defined, origin, wait = None, "", None
    access = warp.access(what, strong=ordering is not None)
    for region, offsets, which in scatter(warp, space, addresses, lanes, size, False):
        count_conflicts(warp, region, offsets, lanes, size)
        warp.record(region, offsets, size, access)
        if offsets.size == addresses.size:
            warp.check_lanes(region, offsets, size, lanes, access)
        data[which], flags = region.read(offsets, size)
        if flags is not None:
            defined = np.ones_like(data) if defined is None else defined
            defined[which] = flags
            origin = region.origin(int(offsets[flags.argmin() // size] + flags.argmin() % size))
        if ordering:
            ordering.read(warp, region, offsets)
            wait = wait or poll(warp, region, offsets, data[which])
    return data, defined, origin, wait


def _same_bytes(region: Region, offsets: Array, data: Array) -> Array:
    return np.asarray((region.read(offsets, data.shape[1])[0] == data).all(1))


def store(
    warp: Warp,
    space: str,
    addresses: Array,
    lanes: int,
    data: Array,
    what: str,
    defined: Array | None = None,
    origin: str = "",
    ordering: Ordering | None = None,
) -> None:
    """Write a row of bytes for each lane."""
    size = data.shape[1]
    access = warp.access(what, writes=True, strong=ordering is not None)
    warp.machine.changes += 1
    for region, offsets, which in scatter(warp, space, addresses, lanes, size, True):
        flags = None if defined is None or defined[which].all() else defined[which]
        if flags is not None and region.space == "global" and warp.machine.config.check:
            offset = int(offsets[flags.argmin() // size] + flags.argmin() % size)
            poison_stored(warp, f"a {what}", region.describe(offset), origin)
        count_conflicts(warp, region, offsets, lanes, size)
        warp.record(region, offsets, size, access, None, partial(_same_bytes, region, offsets, data[which]))
        if offsets.size == addresses.size:
            warp.check_lanes(region, offsets, size, lanes, access)
        region.write(offsets, data[which], flags)
        if flags is not None:
            region.poison_origin = origin
        if ordering:
            ordering.write(warp, region, offsets, continues=False)


def to_registers(
    warp: Warp, slots: list[int], columns: Array, lanes: int, defined: Array | None, origin: str
) -> None:
    """Put column i of the lanes' values in register i. `defined` has the same shape, in bytes."""
    if lanes == ALL_LANES and defined is None:
        for slot, values in zip(slots, columns.T.copy(), strict=True):
            warp.regs[slot] = values
        return
    poisoned = np.zeros((WARP_SIZE, len(slots)), bool)
    if defined is not None:
        poisoned[lane_indices(lanes)] = ~defined.reshape(*columns.shape, -1).any(2)
    for slot, values, flags in zip(slots, columns.T.copy(), poisoned.T, strict=True):
        warp.put_active(slot, values, lanes, lanes_of(flags), origin)


def from_registers(warp: Warp, slots: list[int], size: int, lanes: int) -> tuple[Array, Array | None, str]:
    """The low `size` bytes of each register, in a row for each lane, and which of them are defined."""
    data = np.empty((WARP_SIZE, len(slots)), UNSIGNED[size])
    defined, origin = None, ""
    for column, slot in enumerate(slots):
        value = warp.value(slot)
        if isinstance(value, Poisoned):
            if value.lanes & lanes:
                defined = np.ones((WARP_SIZE, len(slots), size), np.uint8) if defined is None else defined
                defined[lane_flags(value.lanes), column], origin = 0, value.origin
            value = value.values
        data[:, column] = value.view(warp.dtypes[slot])
    active = slice(None) if lanes == ALL_LANES else lane_indices(lanes)
    return (
        data.view(np.uint8)[active],
        None if defined is None else defined.reshape(WARP_SIZE, -1)[active],
        origin,
    )


@instruction("ld", "ldu")
def load_instruction(d: Decoder) -> Run:
    ordering, hints, space = Ordering.parse(d), d.cache_hints(), d.space()
    type, count = vector_type(d)
    dest, source, *_ = d.operands(2 + hints)
    items = d.items(dest, count)
    held = d.held_type(items[0], type)
    slots, address, space = (
        [d.dest(item, held) for item in items],
        d.address(source),
        d.space_of(source, space),
    )
    dtype = type.dtype if type.kind == "s" else UNSIGNED[type.size]

    def run(warp: Warp, lanes: int) -> Wait | None:
        addresses = address(warp, lanes)
        data, defined, origin, wait = load(warp, space, addresses, lanes, count * type.size, "load", ordering)
        columns = data.view(dtype)
        to_registers(
            warp, slots, columns if held is type else columns.astype(held.dtype), lanes, defined, origin
        )
        return wait

    return run


@instruction("st")
def store_instruction(d: Decoder) -> Run:
    ordering, hints, space = Ordering.parse(d), d.cache_hints(), d.space()
    type, count = vector_type(d)
    dest, source, *_ = d.operands(2 + hints)
    slots = [d.source(item, d.held_type(item, type)) for item in d.items(source, count)]
    address, space = d.address(dest), d.space_of(dest, space)

    def run(warp: Warp, lanes: int) -> None:
        data, defined, origin = from_registers(warp, slots, type.size, lanes)
        store(warp, space, address(warp, lanes), lanes, data, "store", defined, origin, ordering)

    return run
