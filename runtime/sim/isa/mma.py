"""Warp-wide matrix instructions: `ldmatrix`, `stmatrix` and `mma.sync` (PTX ISA 9.7.14.5)."""

import numpy as np

from ..decoder import Decoder, instruction
from ..grid import Run, Warp
from ..hazards import Violation
from ..values import ALL_LANES, B32, WARP_SIZE, Array, Type, lanes_of
from . import fragments
from .loadstore import from_registers, load, store, to_registers

ROW_BYTES = 16
INPUT_TYPES = "f16 bf16 tf32 e4m3 e5m2 s8 u8"


def require_whole_warp(warp: Warp, lanes: int) -> None:
    if lanes != ALL_LANES:
        raise Violation(
            "divergence", f"only {lanes.bit_count()} lanes of {warp.name} execute it; all 32 must"
        )


def _rows_to_lanes(rows: Array, transposed: bool) -> Array:
    """From the 16-byte rows of 8x8 matrices to a row of bytes for each lane."""
    halves = rows.view(np.uint16).reshape(-1, 8, 8)
    halves = halves.transpose(0, 2, 1) if transposed else halves
    by_lane = halves.reshape(-1, WARP_SIZE, 2).transpose(1, 0, 2)
    return np.ascontiguousarray(by_lane).reshape(WARP_SIZE, -1).view(np.uint8)


def _lanes_to_rows(by_lane: Array, transposed: bool) -> Array:
    halves = by_lane.view(np.uint16).reshape(WARP_SIZE, -1, 2).transpose(1, 0, 2).reshape(-1, 8, 8)
    return (
        np.ascontiguousarray(halves.transpose(0, 2, 1) if transposed else halves)
        .reshape(-1, 8)
        .view(np.uint8)
    )


@instruction("ldmatrix", "stmatrix")
def move_matrices(d: Decoder) -> Run:
    d.together()
    d.choice("m8n8")
    d.type("b16")
    count, transposed, space = int(d.choice("x1", "x2", "x4")[1]), d.flag("trans"), d.space()
    loads = d.name == "ldmatrix"
    vector, where = d.operands(2)[:: 1 if loads else -1]
    slots = [(d.dest if loads else d.source)(item, B32) for item in d.items(vector, count)]
    address, givers = d.address(where), (1 << 8 * count) - 1  # Each of these lanes gives a row's address.

    def load_matrices(warp: Warp, lanes: int) -> None:
        require_whole_warp(warp, lanes)
        data, defined, origin, _ = load(warp, space, address(warp, givers), givers, ROW_BYTES, "ldmatrix")
        warp.unmet = None  # The lanes read together, whichever gave an address.
        flags = None if defined is None else _rows_to_lanes(defined, transposed)
        to_registers(warp, slots, _rows_to_lanes(data, transposed).view(np.uint32), lanes, flags, origin)

    def store_matrices(warp: Warp, lanes: int) -> None:
        require_whole_warp(warp, lanes)
        data, defined, origin = from_registers(warp, slots, B32.size, lanes)
        flags = None if defined is None else _lanes_to_rows(defined, transposed)
        store(
            warp,
            space,
            address(warp, givers),
            givers,
            _lanes_to_rows(data, transposed),
            "stmatrix",
            flags,
            origin,
        )
        warp.unmet = None

    return load_matrices if loads else store_matrices


@instruction("movmatrix")
def transpose_matrix(d: Decoder) -> Run:
    d.together()
    d.choice("m8n8")
    d.choice("trans")
    d.type("b16")
    dest, source = d.operands(2)
    result, slot = d.dest(dest, B32), d.source(source, B32)
    half = np.dtype(np.uint16)
    return lambda warp, lanes: warp.put(result, warp.get(slot, half).reshape(8, 8).T.ravel(), lanes)


def operand_types(d: Decoder) -> tuple[Type, Type, Type]:
    """The types of the accumulator, A and B."""
    result, left, right = d.type("f32 f16 s32"), d.type(INPUT_TYPES), d.type(INPUT_TYPES)
    if left.size != right.size or not (result.kind == "f") == (left.kind == "f") == (right.kind == "f"):
        raise d.unsupported(" (its types do not go together)")
    return result, left, right


@instruction("mma")
def multiply(d: Decoder) -> Run:
    d.together()
    k = int(d.match("m16n8k(4|8|16|32)")[1])
    d.choice("row")
    d.choice("col")
    saturates = d.flag("satfinite")
    result, left, right = operand_types(d)
    d.type(result.name)
    words, packed = k * left.size // ROW_BYTES, result.size == 2  # Of B, in each lane.
    if words not in (1, 2):
        raise d.unsupported()
    counts = (2 if packed else 4, 2 * words, words, 2 if packed else 4)
    dest, *operands = (d.items(operand, count) for operand, count in zip(d.operands(4), counts, strict=True))
    dests, sources = (
        [d.dest(item, B32) for item in dest],
        [d.source(item, B32) for o in operands for item in o],
    )
    working, a_end, b_end = fragments.working_dtype(result), 2 * words, 3 * words

    def run(warp: Warp, lanes: int) -> None:
        require_whole_warp(warp, lanes)
        warp.machine.counters.mmas += 1
        warp.machine.counters.flops += 2 * 16 * 8 * k
        values, poison, origin = fragments.registers(warp, sources)
        a = fragments.numbers(fragments.left_rows(values[:a_end]), left, working)
        b = fragments.numbers(fragments.right_rows(values[a_end:b_end]), right, working)
        c = fragments.accumulator_matrix(values[b_end:].view(result.dtype), packed)
        total = fragments.accumulator_registers(fragments.accumulate(a @ b.T, c, result, saturates), packed)
        if poison is None:
            for slot, value in zip(dests, total, strict=True):
                warp.regs[slot] = value
            return
        spread = fragments.product_poison(
            fragments.left_rows(poison[:a_end]).max(1),
            fragments.right_rows(poison[a_end:b_end]).max(1),
            fragments.accumulator_matrix(poison[b_end:].repeat(1 + packed, 1), packed),
            (16, 8),
        )
        assert spread is not None
        for slot, value, flags in zip(
            dests, total, fragments.accumulator_registers(spread, packed), strict=True
        ):
            warp.put(slot, value, lanes, lanes_of(flags.reshape(WARP_SIZE, -1).all(1)), origin)

    return run
