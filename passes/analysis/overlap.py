"""Whether two accesses of one work item can touch the same elements, so that their order matters."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from mlir import ir
from mlir.dialects import arith, memref, scf

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.pipe.attributes import IM2COL
from mlsysc.passes.analysis.accesses import WRITES, buffer_of, memory_of, storage_of
from mlsysc.passes.analysis.dependence import merged_from
from mlsysc.passes.analysis.host import VIEWS
from mlsysc.passes.analysis.limits import limits_of
from mlsysc.passes.kit import (
    Op,
    ancestor_in,
    ancestors,
    closure,
    comes_before,
    constant_value,
    defined_in,
    is_elementwise,
    producer,
    shape_of,
    users,
)

MOST_COMPARED = 64
"""An access is taken to meet another once it has been compared with this many. That keeps the time linear."""
_SEARCH_DEPTH = 8
_MODULUS = 2**32
_LONGEST_STRIDE = 2**16
"""With a longer one, a short loop could wrap an offset round to where it was."""


class Span(NamedTuple):
    """`size` places along one axis, from `shift` plus a sum of values with their factors."""

    terms: frozenset[tuple[ir.Value, int]]
    shift: int
    size: int


@dataclass(frozen=True)
class Window:
    """The elements of a load, a store or a copy."""

    view: tuple[Any, ...]
    """Equal for two views that pick the same elements of their buffers."""
    spans: tuple[Span, ...]

    @staticmethod
    def of(access: Op) -> "Window | None":
        if isinstance(access, pipe.CopyAsyncOp | pipe.StoreAsyncOp):
            shape = shape_of(access.buffer)
        elif isinstance(access, tile.LoadOp | tile.StoreOp | tile.AccumulateOp):
            shape = shape_of(access.result if isinstance(access, tile.LoadOp) else access.value)
        else:
            return None
        if len(access.offsets) < len(shape) or IM2COL in access.attributes:
            return None
        sizes = [1] * (len(access.offsets) - len(shape)) + shape
        return Window(_view(memory_of(access)), tuple(map(_span, access.offsets, sizes)))

    def is_apart(self, other: "Window", loops: Sequence[Op]) -> bool:
        """Whether the two never overlap, in any iterations of the loops around both."""
        if self.view != other.view:
            return False
        alike = [(a, b) for a, b in zip(self.spans, other.spans, strict=True) if a.terms == b.terms]
        if any(_is_fixed(a, loops) and _are_apart(a, b) for a, b in alike):
            return True
        return any(_are_apart(a, b) for a, b in alike) and self.moves_on(other, loops)

    def moves_on(self, other: "Window", loops: Sequence[Op]) -> bool:
        """Whether the two can overlap only in the same iteration of each of these loops."""
        pairs = list(zip(self.spans, other.spans, strict=False))
        return self.view == other.view and all(any(_moves_on(a, b, loop) for a, b in pairs) for loop in loops)


def _view(memory: ir.Value) -> tuple[Any, ...]:
    steps = []
    while (op := producer(memory, *VIEWS)) is not None:
        if not isinstance(op, memref.CastOp):
            steps.append((type(op), *(op.attributes[name] for name in op.attributes), *list(op.operands)[1:]))
        memory = op.operands[0]
    return tuple(steps)


def _span(offset: ir.Value, size: int) -> Span:
    terms: Counter[ir.Value] = Counter()

    def collect(value: ir.Value, factor: int, depth: int) -> int:
        if (number := constant_value(value)) is not None:
            return int(number * factor)
        op = producer(value, arith.AddIOp, arith.SubIOp, arith.MulIOp) if depth else None
        if isinstance(op, arith.AddIOp | arith.SubIOp):
            sign = 1 if isinstance(op, arith.AddIOp) else -1
            return collect(op.lhs, factor, depth - 1) + collect(op.rhs, sign * factor, depth - 1)
        for one, other in itertools.permutations(op.operands if op is not None else [], 2):
            if (number := constant_value(one)) is not None:
                return collect(other, factor * number, depth - 1)
        terms[value] += factor
        return 0

    shift = collect(offset, 1, _SEARCH_DEPTH)
    return Span(frozenset(term for term in terms.items() if term[1]), shift, size)


def _are_apart(a: Span, b: Span) -> bool:
    return (b.shift - a.shift) % _MODULUS >= a.size and (a.shift - b.shift) % _MODULUS >= b.size


def _is_fixed(span: Span, loops: Sequence[Op]) -> bool:
    return not loops or not any(defined_in(value, loops[-1]) for value, _ in span.terms)


def _moves_on(a: Span, b: Span, loop: Op) -> bool:
    """Whether each iteration of a loop takes both spans past all that the one before covered."""
    moving = [term for term in a.terms if defined_in(term[0], loop)]
    if a.terms != b.terms or len(moving) != 1:
        return False
    stride = abs(moving[0][1] * _advance(moving[0][0], loop))
    return max(a.shift + a.size, b.shift + b.size) - min(a.shift, b.shift) <= stride <= _LONGEST_STRIDE


def _advance(value: ir.Value, loop: Op) -> int:
    """The least that each iteration adds to the counter, or to a quotient of it. 0 for any other value."""
    divisor = 1
    if quotient := producer(value, arith.DivUIOp, arith.FloorDivSIOp):
        value, divisor = quotient.lhs, constant_value(quotient.rhs) or 0
        if isinstance(quotient, arith.DivUIOp) and limits_of(value).low < 0:
            return 0
    if value != loop.induction_variable or divisor <= 0:
        return 0
    return int(constant_value(loop.step) or 0) // divisor


def shared_loops(one: Op, other: Op) -> list[Op]:
    """The loops around both ops, innermost first."""
    around = set(ancestors(other))
    return [op for op in ancestors(one) if isinstance(op, scf.ForOp) and op in around]


def _exclude_each_other(one: Op, other: Op) -> bool:
    branches = (op for op in ancestors(one) if isinstance(op, scf.IfOp) and op in ancestors(other))
    return any(
        (ancestor_in(op.then_block, one) is None) != (ancestor_in(op.then_block, other) is None)
        for op in branches
    )


def _commute(one: Op, other: Op) -> bool:
    """Atomics of one kind that only accumulate."""
    if not all(
        isinstance(op, tile.AtomicOp | tile.AccumulateOp) and not any(map(users, op.results))
        for op in (one, other)
    ):
        return False
    return bool(one.kind == other.kind) and "EXCHANGE" not in tile.AtomicKind(one.kind.value).name


def is_in_place(load: Op, store: Op) -> bool:
    """Whether each element that is stored was computed from the one that was loaded from the same place."""
    if not isinstance(load, tile.LoadOp) or not isinstance(store, tile.StoreOp):
        return False
    return Window.of(load) == Window.of(store) and load.result in closure([store.value], _same_place_sources)


def _same_place_sources(value: ir.Value) -> list[ir.Value]:
    op = producer(value)
    if isinstance(op, tile.DotOp | pipe.MmaOp):
        return [op.acc]
    if isinstance(op, pipe.MmaWaitOp | pipe.ReadyOp | tile.ConvertLayoutOp) or (op and is_elementwise(op)):
        return list(op.operands)
    return merged_from(value)


def may_meet(one: Op, other: Op) -> bool:
    """Whether the order of two accesses can matter. An op is compared with its own other iterations."""
    is_written = isinstance(one, WRITES) or isinstance(other, WRITES)
    if not is_written or not storage_of(one) & storage_of(other) or _commute(one, other):
        return False
    loops = shared_loops(one, other)
    if not loops and (one == other or _exclude_each_other(one, other)):
        return False
    mine, theirs = Window.of(one), Window.of(other)
    if mine is None or theirs is None:
        return True
    first, second = (one, other) if comes_before(one, other) else (other, one)
    # One thread loads and stores such an element; if others hold copies, the store's lowering waits for them.
    is_one_update = one == other or (buffer_of(one) != buffer_of(other) and is_in_place(first, second))
    return not (mine.moves_on(theirs, loops) if is_one_update else mine.is_apart(theirs, loops))


def may_meet_later(write: Op, read: Op, loop: Op) -> bool:
    """Whether `read` can touch what `write` touched in an earlier iteration of a loop around both."""
    if not storage_of(write) & storage_of(read):
        return False
    mine, theirs = Window.of(write), Window.of(read)
    return not (mine and theirs and (mine.is_apart(theirs, [loop]) or mine.moves_on(theirs, [loop])))


def meeting(accesses: Sequence[Op]) -> list[Op]:
    """Those of the accesses that may meet one of them."""
    groups: dict[ir.Value, _Group] = {}
    for op in accesses:
        for buffer in storage_of(op):
            groups.setdefault(buffer, _Group()).add(op)

    def meets(op: Op) -> bool:
        others = itertools.chain.from_iterable(groups[buffer].near(op) for buffer in storage_of(op))
        return any(count == MOST_COMPARED or may_meet(op, other) for count, other in enumerate(others))

    return list(filter(meets, accesses))


class _Group:
    """The accesses to one buffer. Windows of one size at constant distances are filed by their places."""

    def __init__(self) -> None:
        self.keys: dict[Op, tuple[Any, tuple[int, ...]]] = {}
        self.families: list[dict[Any, dict[tuple[int, ...], list[Op]]]] = [{}, {}]
        """Of reads, and of writes."""

    def add(self, op: Op) -> None:
        window = None if shared_loops(op, op) else Window.of(op)
        spans = window.spans if window else ()
        family = window and (window.view, tuple((span.terms, span.size) for span in spans))
        cell = tuple((span.shift + _MODULUS // 2) % _MODULUS // span.size for span in spans)
        self.keys[op] = family, cell
        self.families[isinstance(op, WRITES)].setdefault(family, {}).setdefault(cell, []).append(op)

    def near(self, op: Op) -> Iterator[Op]:
        """The accesses that `op` might meet: of its own family, only those in neighbouring places."""
        own, cell = self.keys[op]
        for families in self.families[not isinstance(op, WRITES) :]:
            for family, cells in families.items():
                places = itertools.product(*((n - 1, n, n + 1) for n in cell)) if family == own else cells
                for place in places:
                    yield from cells.get(place, [])
