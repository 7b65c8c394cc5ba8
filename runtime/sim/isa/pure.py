"""Instructions that compute registers from registers, and how poison passes through them.

Poison means that a whole value is garbage. Arithmetic passes it on from any operand. Instructions
that assemble or mask bits pass it on only from all operands, since the garbage may be dropped:
the tracking errs towards silence, and the NaN bits of the poison remain in the value.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from ..decoder import Decoder
from ..grid import Run, Warp
from ..values import Array, Poisoned, PoisonedRead, Type

Function = Callable[..., Any]
# The poisoned lanes of a result, from those of each operand and from the operands' values.
Spread = Callable[[list[int], list[Array]], int]


def from_any(poison: list[int], values: list[Array]) -> int:
    return reduce(operator.or_, poison)


def from_all(poison: list[int], values: list[Array]) -> int:
    return reduce(operator.and_, poison)


def poison_of(warp: Warp, slots: Sequence[int]) -> tuple[list[int], str]:
    """The poisoned lanes of each register, and where some of that poison came from."""
    values = [warp.value(slot) for slot in slots]
    origin = next((value.origin for value in values if isinstance(value, Poisoned)), "")
    return [value.lanes if isinstance(value, Poisoned) else 0 for value in values], origin


def compute_many(
    function: Function, dests: Sequence[int], sources: Sequence[tuple[int, Type]], spread: Spread = from_any
) -> Run:
    """`function` returns one array for each of `dests`."""
    slots = [slot for slot, _ in sources]

    def run(warp: Warp, lanes: int) -> None:
        values = [warp.get(slot, type.dtype) for slot, type in sources]
        poison, origin = poison_of(warp, slots)
        tainted = spread(poison, values) if origin else 0
        for dest, result in zip(dests, function(*values), strict=True):
            warp.put(dest, result, lanes, tainted, origin)

    return run


def compute(
    function: Function, dest: int, sources: Sequence[tuple[int, Type]], spread: Spread = from_any
) -> Run:
    """Most of a run is spent in this closure, so it leaves poison and rare arities to `compute_many`."""
    general = compute_many(lambda *values: (function(*values),), [dest], sources, spread)
    if not 1 <= len(sources) <= 3:
        return general
    (a, ta), (b, tb), (c, tc) = [(slot, type.dtype) for slot, type in [*sources] * 3][:3]
    arity = len(sources)

    def run(warp: Warp, lanes: int) -> None:
        regs = warp.regs
        try:
            # Making a view costs as much as the arithmetic.
            x = regs[a] if regs[a].dtype is ta else regs[a].view(ta)
            if arity == 1:
                result = function(x)
            else:
                y = regs[b] if regs[b].dtype is tb else regs[b].view(tb)
                if arity == 2:
                    result = function(x, y)
                else:
                    result = function(x, y, regs[c] if regs[c].dtype is tc else regs[c].view(tc))
        except PoisonedRead:
            general(warp, lanes)
            return
        if lanes == warp.live:
            regs[dest] = result
        else:
            warp.put(dest, result, lanes)

    return run


def simple(d: Decoder, function: Function, result: Type, *types: Type, spread: Spread = from_any) -> Run:
    """An instruction whose operands are a result and then one source of each type."""
    dest, *operands = d.operands(1 + len(types))
    sources = [(d.source(operand, type), type) for operand, type in zip(operands, types, strict=True)]
    return compute(function, d.dest(dest, result), sources, spread)
