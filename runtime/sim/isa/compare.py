"""Comparison and selection (PTX ISA 9.7.6 and 9.7.7)."""

import numpy as np

from ..decoder import Decoder, instruction
from ..grid import Run, Warp
from ..syntax import Operand
from ..values import PRED, TYPES, Array, Deferred, Type, lanes_of
from .pure import Function, compute, compute_many, from_all, from_any
from .rounding import flush

_SCALARS = "b16 b32 b64 u16 u32 u64 s16 s32 s64 f32 f64"
_ORDERED: dict[str, Function] = {
    "eq": np.equal,
    "ne": np.not_equal,
    **dict.fromkeys(("lt", "lo"), np.less),
    **dict.fromkeys(("le", "ls"), np.less_equal),
    **dict.fromkeys(("gt", "hi"), np.greater),
    **dict.fromkeys(("ge", "hs"), np.greater_equal),
}
_FLOAT: dict[str, Function] = _ORDERED | {
    "ne": lambda a, b: (a < b) | (a > b),
    "neu": np.not_equal,
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: ~(np.isnan(a) | np.isnan(b)),
    "nan": lambda a, b: np.isnan(a) | np.isnan(b),
}
_COMBINE: dict[str, Function] = {"and": np.logical_and, "or": np.logical_or, "xor": np.logical_xor}


def _comparison(d: Decoder, type: Type) -> Function:
    table = _FLOAT if type.kind == "f" else _ORDERED
    compare = table[d.choice(*table)]
    if type.kind == "f" and d.flag("ftz"):
        return lambda a, b: compare(flush(a), flush(b))
    return compare


def _sources(d: Decoder, type: Type) -> tuple[Operand, list[tuple[int, Type]], Function]:
    """The result operand, the sources, and what folds the optional predicate into a comparison."""
    name = d.option(*_COMBINE)
    dest, a, b, *rest = d.operands(4 if name else 3)
    sources = [(d.source(a, type), type), (d.source(b, type), type)]
    if not name:
        return dest, sources, lambda outcome: outcome
    slot, negated = d.predicate(rest[0])
    return dest, [*sources, (slot, PRED)], lambda outcome, c: _COMBINE[name](outcome, c ^ negated)


@instruction("setp")
def set_predicate(d: Decoder) -> Run:
    type = d.type(f"{_SCALARS} f16 bf16 f16x2 bf16x2")
    compare, packed = _comparison(d, type), type.name.endswith("x2")
    dest, sources, combine = _sources(d, type)
    first, second = d.dest_pair(dest, PRED)
    if second is None and len(sources) == 2 and not packed:
        return compute(compare, first, sources)

    def function(a: Array, b: Array, *c: Array) -> list[Array]:
        outcome = compare(a, b)
        halves = outcome.reshape(-1, 2).T.copy() if packed else (outcome, ~outcome)
        return [combine(half, *c) for half in halves]

    dests = [first, d.program.sink(1) if second is None else second]
    return compute_many(function, dests, sources, from_any if len(sources) == 2 else from_all)


@instruction("set")
def set_value(d: Decoder) -> Run:
    result, type = d.type("u32 s32 f32"), d.type(f"{_SCALARS} f16 bf16")
    compare = _comparison(d, type)
    dest, sources, combine = _sources(d, type)
    true = np.array(1 if result.kind == "f" else -1).astype(result.dtype)
    return compute(lambda a, b, *c: combine(compare(a, b), *c) * true, d.dest(dest, result), sources)


def _selected_poison(poison: list[int], values: list[Array]) -> int:
    chosen = lanes_of(values[2])
    return poison[0] & chosen | poison[1] & ~chosen | poison[2]


@instruction("selp")
def select(d: Decoder) -> Run:
    type = d.type(_SCALARS)
    dest, *operands = d.operands(4)
    a, b, c = (d.source(operand, kind) for operand, kind in zip(operands, (type, type, PRED), strict=True))
    bits, result = TYPES[f"b{type.bits}"], d.dest(dest, type)
    mix = compute(
        lambda a, b, c: np.where(c, a, b), result, [(a, bits), (b, bits), (c, PRED)], _selected_poison
    )

    def run(warp: Warp, lanes: int) -> None:
        regs = warp.regs
        if isinstance(regs[c], np.ndarray) and (lanes == warp.live or isinstance(regs[a], Deferred)):
            chosen = lanes_of(regs[c]) & lanes
            if chosen in (0, lanes):  # Then it is a mov, and may carry an accumulator in flight.
                regs[result] = regs[a if chosen else b]
                return
        mix(warp, lanes)

    return run
