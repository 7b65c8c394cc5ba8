"""Atomic read-modify-write operations (PTX ISA 9.7.13.5 and 9.7.13.6)."""

import numpy as np

from ..addressing import scatter
from ..decoder import Decoder, instruction
from ..grid import Run, Warp
from ..memory import Region
from ..paths import Wait
from ..values import Array, Type
from .loadstore import count_conflicts, from_registers, poison_stored, to_registers, vector_type
from .ordering import Ordering, poll
from .pure import Function

OPERATIONS: dict[str, Function] = {
    "add": np.add,
    "min": np.fmin,
    "max": np.fmax,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "inc": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
    "exch": lambda old, new: new,
    "cas": lambda old, expected, new: np.where(old == expected, new, old),
}
_INTEGERS = "b16 b32 b64 u32 u64 s32 s64"


def operand_types(operation: str) -> str:
    return f"{_INTEGERS} f16 bf16 f16x2 bf16x2 f32 f64" if operation in ("add", "min", "max") else _INTEGERS


def _apply(region: Region, offsets: Array, type: Type, function: Function, operands: list[Array]) -> Array:
    """Update each lane's location and return what it held. Lanes that share one take turns."""
    size = operands[0].shape[1]
    old = np.empty_like(operands[0])
    distinct = len(set(offsets.tolist())) == offsets.size
    for turn in [slice(None)] if distinct else [slice(i, i + 1) for i in range(offsets.size)]:
        old[turn], defined = region.read(offsets[turn], size)
        new = function(*(values[turn].view(type.dtype) for values in (old, *operands)))
        region.write(offsets[turn], new.view(np.uint8), defined)
    return old


@instruction("atom", "red")
def atomic(d: Decoder) -> Run:
    ordering, hints, space = Ordering.parse(d, always_strong=True), d.cache_hints(), d.space()
    assert ordering
    operation, returns = d.choice(*OPERATIONS), d.name == "atom"
    d.ignore("noftz")
    type, count = vector_type(d, operand_types(operation))
    arity = 2 if operation == "cas" else 1
    found = d.operands(returns + 1 + arity + hints)
    results = [d.dest(item, type) for item in d.items(found[0], count)] if returns else []
    address, space = d.address(found[returns]), d.space_of(found[returns], space)
    sources = [
        [d.source(item, type) for item in d.items(vector, count)] for vector in found[returns + 1 :][:arity]
    ]
    size = count * type.size

    def run(warp: Warp, lanes: int) -> Wait | None:
        warp.unmet = None
        gathered = [from_registers(warp, slots, type.size, lanes) for slots in sources]
        old, wait = np.empty_like(gathered[0][0]), None
        for region, offsets, which in scatter(warp, space, address(warp, lanes), lanes, size, True):
            before, defined = region.read(offsets, size)
            if region.space == "global" and warp.machine.config.check:
                origin = gathered[-1][2]
                if defined is not None and operation != "exch":
                    origin = region.origin(int(offsets[defined.argmin() // size]))
                if origin:
                    poison_stored(warp, "an atomic", region.describe(offsets.item(0)), origin)
            count_conflicts(warp, region, offsets, lanes, size)
            if returns:
                ordering.read(warp, region, offsets)
            warp.record(region, offsets, size, warp.access("atomic", writes=True, strong=True))
            old[which] = _apply(region, offsets, type, OPERATIONS[operation], [g[0][which] for g in gathered])
            if operation == "exch":
                region.write(offsets, region.read(offsets, size)[0])
            changed = bool((region.read(offsets, size)[0] != before).any())
            warp.machine.changes += changed
            ordering.write(warp, region, offsets, continues=True, wakes=changed)
            if returns and not changed:
                wait = wait or poll(warp, region, offsets, before)
        if returns:
            to_registers(warp, results, old.view(f"u{type.size}"), lanes, None, "")
        return wait

    return run
