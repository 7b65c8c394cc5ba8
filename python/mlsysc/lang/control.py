"""Grids, and the loops and branches that rewriting.py turns `for` and `if` statements into."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real
from typing import Any, NoReturn

from mlir import ir

from mlsysc.errors import CompileError
from mlsysc.lang.arrays import scalar_index
from mlsysc.lang.shapes import broadcast_shapes
from mlsysc.lang.tracing import Mistake, current, here, inside_grid, outside_grid
from mlsysc.lang.types import i1
from mlsysc.lang.values import Value, as_value, common_type, default_type
from mlsysc.passes.kit import Schedule

_CONTAINERS = (list, tuple, dict)
_USE_VARIABLES = "assign a local variable, or an item of a list or dict"


def _build(name: str, operands: Sequence[ir.Value], results: Sequence[ir.Type] = (), regions: int = 0) -> Any:
    with here():
        return ir.Operation.create(name, list(results), list(operands), regions=regions)


def _open(op: Any, region: int, types: Sequence[ir.Type] = ()) -> list[ir.Value]:
    with op.location:
        block = op.regions[region].blocks.append(*types)
    current().blocks.append(block)
    return list(block.arguments)


def grid(*extents: Any, schedule: str = "") -> Iterator[Any]:
    """`for i, j in grid(rows, columns):` launches a kernel that runs the body for each work item."""
    outside_grid("starting a grid")
    operands = [scalar_index(extent, "a grid's extent") for extent in extents or (1,)]
    op = _build("tile.grid", operands, regions=1)
    if schedule:
        try:
            Schedule.parse(schedule).attach(op)
        except CompileError as error:
            raise Mistake(str(error).removeprefix("error: ")) from None
    item = tuple(Value(at, natural=True) for at in _open(op, 0, [operand.type for operand in operands]))
    yield item if len(item) > 1 else item[0]
    current().blocks.pop()


def unrolled(*bounds: int) -> Iterable[int]:
    """Like `range`, but a `for` repeats its body at compile time, with a Python number each time."""
    return range(*bounds)


class Undefined:
    """Stands in a variable that has no value. Using it says why."""

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def __repr__(self) -> str:
        raise Mistake(self.reason)

    def fail(self, *_: Any, **__: Any) -> NoReturn:
        raise Mistake(self.reason)

    __getattr__ = __getitem__ = __call__ = __bool__ = __iter__ = __index__ = __neg__ = fail
    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __matmul__ = __and__ = __or__ = fail
    __lt__ = __le__ = __gt__ = __ge__ = __radd__ = __rsub__ = __rmul__ = __rtruediv__ = fail


def _values_of(names: Sequence[str], variables: Mapping[str, Any]) -> list[Any]:
    return [
        variables[name] if name in variables else Undefined(f"{name} has no value here") for name in names
    ]


def _zipped(combine: Callable[..., Any], *trees: Any) -> Any:
    """`combine` applied to matching leaves of nested lists, tuples and dicts."""
    first = trees[0]
    if type(first) in _CONTAINERS and all(
        type(tree) is type(first) and len(tree) == len(first) for tree in trees
    ):
        if not isinstance(first, dict):
            return type(first)(_zipped(combine, *parts) for parts in zip(*trees, strict=True))
        if all(tree.keys() == first.keys() for tree in trees):
            return {key: _zipped(combine, *(tree[key] for tree in trees)) for key in first}
    return combine(*trees)


def _usable(names: Sequence[str], variables: Mapping[str, Any]) -> list[Any]:
    """Copies of the variables, without what is left over from grids, loops and branches that have ended."""

    def keep(name: str, item: Any) -> Any:
        ended = isinstance(item, Value) and not item.is_in_scope
        return Undefined(f"{name} was set inside a grid, loop or branch that has ended") if ended else item

    return [
        _zipped(partial(keep, name), item)
        for name, item in zip(names, _values_of(names, variables), strict=True)
    ]


def _is_value(item: Any) -> bool:
    return isinstance(item, Value | Real)


@dataclass
class Range:
    """The bounds of a loop that runs on the GPU."""

    start: Any
    stop: Any
    step: Any = 1


def loop_range(function: Any, *bounds: Any) -> Any:
    """What `range(...)` means at the head of a `for`."""
    if function is not range or not 1 <= len(bounds) <= 3:
        return function(*bounds)
    if not current().in_grid and not any(isinstance(bound, Value) for bound in bounds):
        return range(*bounds)
    inside_grid("a loop with run-time bounds")
    if len(bounds) == 3 and isinstance(bounds[2], Integral) and bounds[2] <= 0:
        raise Mistake(
            f"a loop's step must be positive, not {bounds[2]}", "count up, and subtract inside the loop"
        )
    return Range(*bounds) if len(bounds) > 1 else Range(0, *bounds)


class Loop:
    """A `for` statement that assigns `names`. Over a `Range`, it carries those that it finds defined."""

    def __init__(self, items: Any, names: Sequence[str], jumps: bool, sets_attributes: bool) -> None:
        self.items, self.names, self.op = items, names, None
        self.is_traced = isinstance(items, Range)
        if jumps and (self.is_traced or getattr(items, "gi_code", None) is grid.__code__):
            raise Mistake("break, continue and return cannot leave a grid or a run-time loop", "use an `if`")
        if sets_attributes and self.is_traced:
            raise Mistake("a run-time loop cannot carry an attribute", _USE_VARIABLES)

    def begin(self, variables: Mapping[str, Any]) -> list[Any]:
        """The variables as the body sees them."""
        if not self.is_traced:
            return _values_of(self.names, variables)
        values = _usable(self.names, variables)
        leaves: list[Any] = []
        _zipped(leaves.append, values)
        initial = [as_value(item) for item in leaves if _is_value(item)]
        span = self.items
        bounds = [scalar_index(bound, "a loop's bound") for bound in (span.start, span.stop, span.step)]
        types = [value.ssa.type for value in initial]
        self.op = _build("scf.for", bounds + [value.ssa for value in initial], types, regions=1)
        natural = as_value(span.start).natural
        position, *arguments = _open(self.op, 0, [bounds[0].type, *types])
        self.items = [Value(position, natural=natural)]
        self.carried = [
            Value(ssa, like.shape, like.axes) for ssa, like in zip(arguments, initial, strict=True)
        ]
        slots = iter(self.carried)
        self.before = _zipped(lambda item: next(slots) if _is_value(item) else item, values)
        return _zipped(lambda item: item, self.before)  # type: ignore[no-any-return]

    def end(self, variables: Mapping[str, Any]) -> list[Any]:
        """The variables after the loop."""
        if self.op is None:
            return _values_of(self.names, variables)
        values = _usable(self.names, variables)
        yielded = {old: old.ssa for old in self.carried}

        def carry(name: str, old: Any, new: Any) -> Any:
            if not isinstance(old, Value):
                if old is new:
                    return old
                if type(old) in _CONTAINERS:
                    raise Mistake(f"{name} must keep its type, length and keys throughout the loop")
                if not isinstance(old, Undefined):
                    raise Mistake(
                        f"a run-time loop cannot change {name}, which is {old!r} before it",
                        "it carries numbers, scalars and tiles, also in lists, tuples and dicts",
                    )
                return Undefined(
                    f"{name} is set inside a run-time loop; give it a value before the loop as well"
                )
            fits = isinstance(new, Real) and (old.dtype.is_float or not default_type(new).is_float)
            if isinstance(new, Value) and new.shape == old.shape:
                fits = new.dtype == old.dtype or {new.dtype.name, old.dtype.name} == {"index", "i32"}
            if fits:
                yielded[old] = as_value(new, old.dtype).spread(old.shape, old.axes)
                return old
            described = "not set" if isinstance(new, Undefined) else repr(new)
            message = f"{name} is {old} before the loop, but {described} at the end of its body"
            if any(old.ssa.uses):
                raise Mistake(
                    message, "start it with lang.zeros or lang.full, in the shape and type that it keeps"
                )
            return Undefined(message)

        after = [
            _zipped(partial(carry, name), before, value)
            for name, before, value in zip(self.names, self.before, values, strict=True)
        ]
        _build("scf.yield", list(yielded.values()))
        current().blocks.pop()
        results = {
            old: Value(ssa, old.shape, old.axes)
            for old, ssa in zip(self.carried, self.op.results, strict=True)
        }
        return _zipped(lambda item: results.get(item, item) if isinstance(item, Value) else item, after)  # type: ignore[no-any-return]


class Branch:
    """An `if` statement that assigns `names`. On a run-time condition, both of its sides are traced."""

    def __init__(self, condition: Any, names: Sequence[str], jumps: bool, sets_attributes: bool) -> None:
        self.names, self.op = names, None
        if not isinstance(condition, Value):
            self.then = bool(condition)
            self.otherwise = not self.then
            return
        inside_grid("an `if` on a run-time value")
        if condition.shape:
            raise Mistake(f"an `if` takes a scalar, not {condition}", "lang.where chooses element by element")
        if jumps:
            raise Mistake(
                "break, continue and return cannot depend on a run-time value", "put the rest under an `if`"
            )
        if sets_attributes:
            raise Mistake("a run-time `if` cannot set an attribute", _USE_VARIABLES)
        self.then = self.otherwise = True
        self.op = _build("scf.if", [as_value(condition, i1).ssa], regions=2)

    def begin(self, variables: Mapping[str, Any]) -> list[Any]:
        """The variables as the first side sees them."""
        if self.op is None:
            return _values_of(self.names, variables)
        self.before = _usable(self.names, variables)
        _open(self.op, 0)
        return _zipped(lambda item: item, self.before)  # type: ignore[no-any-return]

    def switch(self, variables: Mapping[str, Any]) -> list[Any]:
        """The variables as the second side sees them."""
        if self.op is None:
            return _values_of(self.names, variables)
        self.first = _usable(self.names, variables)
        self.first_block = current().blocks.pop()
        _open(self.op, 1)
        return _zipped(lambda item: item, self.before)  # type: ignore[no-any-return]

    def end(self, variables: Mapping[str, Any]) -> list[Any]:
        """The variables after the statement."""
        if self.op is None:
            return _values_of(self.names, variables)
        second = _usable(self.names, variables)
        blocks = current().blocks
        sides = (self.first_block, blocks.pop())
        merged: list[_Merged] = []

        def merge(name: str, a: Any, b: Any) -> Any:
            if a is b or (isinstance(a, Real) and type(a) is type(b) and a == b):
                return a
            if not (_is_value(a) and _is_value(b)):
                return Undefined(f"{name} is not a scalar or a tile on both sides of a run-time `if`")
            values = [item for item in (a, b) if isinstance(item, Value)]
            if len(values) == 2 and (a.shape != b.shape or a.dtype.is_float != b.dtype.is_float):
                return Undefined(f"{name} is {a} on one side of an `if` and {b} on the other")
            merged.append(_Merged((a, b), broadcast_shapes(*(value.shape for value in values))))
            return merged[-1]

        after = [
            _zipped(partial(merge, name), one, other)
            for name, one, other in zip(self.names, self.first, second, strict=True)
        ]
        for side, block in enumerate(sides):
            blocks.append(block)
            yielded = [item.on_side(side) for item in merged]
            _build("scf.yield", yielded)
            blocks.pop()
        # The result types are known only now, so the sides move to a new op.
        op = _build("scf.if", list(self.op.operands), [value.type for value in yielded], regions=2)
        op.location = self.op.location
        for block, region in zip(sides, op.regions, strict=True):
            block.append_to(region)
        self.op.erase()
        results = dict(zip(merged, map(Value, op.results), strict=True))
        return _zipped(lambda item: results[item] if isinstance(item, _Merged) else item, after)  # type: ignore[no-any-return]


@dataclass(eq=False)
class _Merged:
    """What a variable holds on each side of a branch."""

    sides: tuple[Any, Any]
    shape: tuple[int, ...]

    def on_side(self, side: int) -> ir.Value:
        return as_value(self.sides[side], common_type(*self.sides)).spread(self.shape)
