"""Grids, and what `for` and `while` statements become. jumps.py and rewriting.py write the calls."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from types import CellType
from typing import Any

from mlir import ir

from mlsysc.dialects.schedule import Schedule, ask
from mlsysc.errors import CompileError
from mlsysc.lang import spans
from mlsysc.lang.carrying import Carrier
from mlsysc.lang.conversions import as_integer, as_value, is_number, scalar_index
from mlsysc.lang.functions import minimum
from mlsysc.lang.operators import where
from mlsysc.lang.state import State, Undefined, is_value, parts_of
from mlsysc.lang.tracing import (
    Mistake,
    close_block,
    current,
    emit_with_regions,
    inside_grid,
    open_block,
    outside_grid,
)
from mlsysc.lang.types import UNSIGNED, i1, i64, index
from mlsysc.lang.values import Value

MOST_UNROLLED = 1 << 14
"""Iterations of a loop that may never end at compile time."""
_SIZING_KEYS = ("stages", "consumers", "occupancy", "prefetch")
"""The other keys of a grid hold where they can, so that one source serves every target."""


def grid(*extents: Any, schedule: str = "", prefer: str = "") -> Iterator[Any]:
    """`for i, j in grid(rows, columns):` launches a kernel that runs the body for each work item.

    If the kernel does not fit with the sizes in `schedule`, that is an error. Those in `prefer` are given up.
    """
    outside_grid("starting a grid")
    sizes, trace = [scalar_index(extent, "a grid's extent") for extent in extents or (1,)], current()
    op = emit_with_regions("tile.grid", [size.ssa for size in sizes])
    try:
        preferred, asked = Schedule.parse(prefer), Schedule.parse(schedule)
    except CompileError as error:
        raise Mistake(str(error).removeprefix("error: ")) from None
    if preferred or asked:
        (preferred | asked).attach(op)
    if sizes_asked := {key: asked[key] for key in _SIZING_KEYS if key in asked}:
        ask(op, Schedule(**sizes_asked))
    places = open_block(op, types=[size.ssa.type for size in sizes])
    trace.item = tuple(
        Value(at, span=(0, max(size.span[1] - 1, 1))) for at, size in zip(places, sizes, strict=True)
    )
    yield trace.item if len(trace.item) > 1 else trace.item[0]
    trace.blocks.pop()
    trace.item = ()


def unrolled(*bounds: int) -> Iterable[int]:
    """Like `range`, but a `for` repeats its body at compile time, with a Python number each time."""
    return range(*bounds)


class Range:
    """A `range` on the GPU. An `scf.for` counts up in 32 bits; any other range has its steps counted."""

    def __init__(self, *bounds: Any) -> None:
        given = (0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)[:3]
        _start, _stop, step = values = [as_integer(bound, "a loop's bound") for bound in given]
        if any(value.shape for value in values):
            raise Mistake(f"a loop's bounds must be scalars, not {values}")
        if step.span == (0, 0):
            raise Mistake("a loop's step must not be zero")
        element = index if all(spans.within(value.span, index.limits) for value in values) else i64
        self.start, self.stop, self.step = (value.to(element) for value in values)
        self.is_plain = element == index and step.span[0] == step.span[1] > 0
        if self.is_plain:
            self.bounds = [self.start, self.stop, self.step]
        else:
            count = len(range(*given)) if all(map(is_number, given)) else self._count()
            self.bounds = [as_value(bound, index) for bound in (0, minimum(count, index.limits[1]), 1)]

    def _count(self) -> Value:
        """The distance between the ends fits in their width only without a sign. A step of 0 takes none."""
        (least, most), unsigned = self.step.span, UNSIGNED[self.step.dtype.bits]
        rises = True if least > 0 else False if most < 0 else self.step > 0
        low, high = where(rises, self.start, self.stop), where(rises, self.stop, self.start)
        stride = abs(self.step).to(unsigned)
        runs = (low < high) & (stride != 0) if least <= 0 <= most else low < high
        return where(runs, ((high - low).to(unsigned) - 1) // stride + 1, 0)  # type: ignore[no-any-return]

    def position(self, counter: ir.Value) -> Value:
        (first, latest_first), last = self.start.span, self.stop.span[1] - 1
        if self.is_plain:
            last -= (last - first) % self.step.span[0] if first == latest_first else 0
            return Value(counter, span=(first, max(last, first + 1)))
        at = self.start + Value(counter).to(self.step.dtype) * self.step
        at.span = spans.union(self.start.span, self.stop.span)
        return at


def loop_range(function: Any, *bounds: Any) -> Any:
    """What `range(...)` means at the head of a `for`."""
    if function is not range or not 1 <= len(bounds) <= 3:
        return function(*bounds)
    if not current().in_grid and not any(isinstance(bound, Value) for bound in bounds):
        return range(*bounds)
    inside_grid("a loop with run-time bounds")
    return Range(*bounds)


@dataclass
class Loop:
    """What is known of a loop from its text. The closure of `scope` holds its function's variables."""

    scope: Callable[[], Any]
    assigned: Sequence[str]
    indexed: Sequence[str]
    """The variables whose items it assigns."""
    flag: str | None
    """The variable that says whether it goes on, if it can end early."""
    exits: bool
    """Whether it has a `return` or a `yield`."""

    def __post_init__(self) -> None:
        self._cells = dict(zip(self.scope.__code__.co_freevars, self.scope.__closure__ or (), strict=True))

    @property
    def _goes_on(self) -> Any:
        return True if self.flag is None else self._cells[self.flag].cell_contents

    def over(self, items: Any, counter: str | None, is_read_later: bool) -> Iterator[Any]:
        """The items of a `for`. `counter` is its variable, if it has just one."""
        if isinstance(items, Range):
            if counter in self._cells:
                self._start_counter(self._cells[counter], counter, items.start if is_read_later else None)
            yield from self._traced(lambda initial: _open_for(items, initial))
            return
        if getattr(items, "gi_code", None) is grid.__code__ and (self.flag or self.exits):
            raise Mistake("break and return cannot leave a grid", "`continue` ends a work item")
        for count, item in enumerate(items):
            yield item
            if self._goes_on is False:
                return
            if isinstance(self._goes_on, Value):
                _check_count(count)

    @staticmethod
    def _start_counter(cell: CellType, name: str, start: Value | None) -> None:
        if start is None:
            cell.cell_contents = Undefined(f"{name} has no value here")
        elif not is_value((parts_of(cell) or {})[0]):
            cell.cell_contents = start

    def repeat(self, is_endless: bool) -> Iterator[None]:
        """The iterations of a `while`: at compile time, for as long as Python can decide on the next."""
        for count in itertools.count():
            if self._goes_on is False:
                return
            if isinstance(self._goes_on, Value) or (is_endless and current().in_grid):
                break
            _check_count(count)
            yield None
        inside_grid("a `while` on a run-time value")
        flag = self._cells[str(self.flag)]
        flag.cell_contents = as_value(flag.cell_contents, i1)
        if flag.cell_contents.shape:
            raise Mistake(
                f"a `while` takes a scalar, not {flag.cell_contents}", "reduce it with .any() or .all()"
            )
        for _ in self._traced(lambda initial: _open_while(initial, self._carrier.position_of(flag))):
            flag.cell_contents = True
            yield None

    def _traced(self, start: Callable[[list[ir.Value]], tuple[Any, list[ir.Value], Any]]) -> Iterator[Any]:
        if self.exits:
            raise Mistake("return and yield cannot leave a run-time loop", "set a variable and `break`")
        assigned, indexed = (
            [self._cells[name] for name in names if name in self._cells]
            for names in (self.assigned, self.indexed)
        )
        self._carrier = carrier = Carrier(State(self.scope), assigned, indexed)
        while True:
            op, arguments, item = start(carrier.initial())
            carrier.bind(arguments)
            yield item
            yielded = carrier.finish()
            close_block("scf.yield", yielded or [])
            if yielded is not None:
                carrier.bind(op.results)
                return
            op.erase()


def _check_count(count: int) -> None:
    if count >= MOST_UNROLLED:
        raise Mistake(
            f"this loop has been repeated {count} times at compile time, and still goes on",
            "it runs on the GPU if it is a `for` over a range, or a `while` whose test is a run-time value",
        )


def _open_for(span: Range, initial: list[ir.Value]) -> tuple[Any, list[ir.Value], Value]:
    bounds, types = [bound.ssa for bound in span.bounds], [value.type for value in initial]
    op = emit_with_regions("scf.for", bounds + initial, types)
    counter, *arguments = open_block(op, types=[bounds[0].type, *types])
    return op, arguments, span.position(counter)


def _open_while(initial: list[ir.Value], flag: int) -> tuple[Any, list[ir.Value], None]:
    types = [value.type for value in initial]
    op = emit_with_regions("scf.while", initial, types, regions=2)
    tested = open_block(op, 0, types)
    close_block("scf.condition", [tested[flag], *tested])
    return op, open_block(op, 1, types), None
