"""What `if`, `assert`, `and`, `or`, `not` and conditional expressions become. rewriting.py writes the calls.

On Python objects they do what they always do. On a run-time condition both sides are traced, each from the
same state, and what they leave different becomes a result of the branch.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from mlir import ir

from mlsysc.lang import spans
from mlsysc.lang.conversions import as_value, common_type, is_number, loses_precision
from mlsysc.lang.debugging import check
from mlsysc.lang.shapes import Shape, broadcast_shapes
from mlsysc.lang.state import Parts, State, Undefined, are_alike, is_value, parts_of, rebuilt, same
from mlsysc.lang.tracing import (
    Mistake,
    close_block,
    current,
    emit_with_regions,
    here,
    inside_grid,
    open_block,
)
from mlsysc.lang.types import DType, f32, f64, i1
from mlsysc.lang.values import Value, elementwise
from mlsysc.passes import kit

Later = Callable[[], Any]
NO_RESULT = object()
"""What a function has returned before it has: on that side of a branch, any value will do."""
_HARMLESS = ("tile.load", "tile.gather")


@dataclass(eq=False)
class _Merged:
    """A scalar or a tile that depends on the side."""

    sides: tuple[Any, Any]
    dtype: DType
    shape: Shape
    is_precise: bool
    """Whether the sides are Python floats, which travel as f64."""
    built: list[Value] = field(default_factory=list)
    result: Value = field(init=False)

    def finish(self, result: Value) -> None:
        result.span = spans.union(*(value.span for value in self.built))
        self.result = result.to(f32) if self.is_precise else result
        self.result.precise = result if self.is_precise else None


class _Sides:
    """Traces the two sides of a run-time choice."""

    def __init__(self, condition: Value, state: State, is_expression: bool) -> None:
        self.condition, self.state, self.is_expression = condition, state, is_expression
        self.merged: list[_Merged] = []
        self.op = emit_with_regions("scf.if", [], regions=2)  # A stand-in, until the results are known.
        open_block(self.op, 0)

    def switch(self) -> None:
        self.first = self.state.changes()
        self.state.undo(self.first)
        self.blocks = [current().blocks.pop()]
        open_block(self.op, 1)

    def end(self, one: Any = None, other: Any = None) -> Any:
        """Merge the states, and what the two sides of an expression gave."""
        state, second = self.state, self.state.changes()
        self.blocks.append(current().blocks.pop())
        later: dict[int, dict[Any, Later]] = {}
        for number in {**self.first, **second}:
            a, b = (changes.get(number, state.parts[number]) for changes in (self.first, second))
            if a.keys() != b.keys():
                state.refuse(number, "must leave the same items and attributes on both sides")
            later[number] = {key: self._merge(state.name_of((number, key)), a[key], b[key]) for key in a}
        result = self._merge("this expression", one, other)
        for side, block in enumerate(self.blocks):
            current().blocks.append(block)
            for item in self.merged:
                given = 0 if item.sides[side] is NO_RESULT else item.sides[side]
                item.built.append(as_value(given, item.dtype).broadcast_to(item.shape))
            close_block("scf.yield", [item.built[side].ssa for item in self.merged])
        if self._can_select():
            self._select()
        else:
            self._branch()
        self.op.erase()
        state.write({number: {key: part() for key, part in parts.items()} for number, parts in later.items()})
        return result()

    def _is_value(self, item: Any, side: int) -> bool:
        current().blocks.append(self.blocks[side])
        found = item is NO_RESULT or is_value(item)
        current().blocks.pop()
        return found

    def _merge(self, name: str, a: Any, b: Any) -> Later:
        if same(a, b):
            return lambda: a
        if self._is_value(a, 0) and self._is_value(b, 1):
            return self._merge_values(name, a, b)
        parts: list[Parts | None] = [self.state.earlier(a, self.first), parts_of(b)]
        if a is NO_RESULT or b is NO_RESULT:
            a = b = b if a is NO_RESULT else a
            if parts == [None, None]:
                return lambda: a
            keys = parts[0] or parts[1] or {}
            parts = [dict.fromkeys(keys, NO_RESULT) if each is None else each for each in parts]
        if parts[0] is None or parts[1] is None or not are_alike(a, parts[0], b, parts[1]):
            reason = f"{name} is not a scalar or a tile on both sides of a run-time `if`"
            return lambda: Undefined(
                reason, "set it on both sides or before; of two arrays, load from one on each side"
            )
        inner = {key: self._merge(name, part, parts[1][key]) for key, part in parts[0].items()}
        return lambda: rebuilt(a, {key: part() for key, part in inner.items()})

    def _merge_values(self, name: str, a: Any, b: Any) -> Later:
        given = [item for item in (a, b) if item is not NO_RESULT]
        values = [item for item in given if isinstance(item, Value)]
        if not values and len(given) == 1:
            return lambda: given[0]
        differs = len({value.shape for value in values}) > 1 and not self.is_expression
        try:
            dtype, shape = common_type(*given), broadcast_shapes(*(value.shape for value in values))
            differs |= any(
                is_number(x) and not dtype.is_float and not spans.within((x, x), dtype.limits) for x in given
            )
        except Mistake:
            differs = True
        if differs:  # It may be that nothing reads the variable.
            return lambda: Undefined(
                f"{name} is {a} on one side of an `if` and {b} on the other", "give both one shape and type"
            )
        is_precise = loses_precision(*given)
        self.merged.append(item := _Merged((a, b), f64 if is_precise else dtype, shape, is_precise))
        return lambda: item.result

    def _can_select(self) -> bool:
        """Whether to compute both sides and choose afterwards, as the host, a reduction and a tile must."""
        ops = [op for block in self.blocks for op in kit.walk(block)]
        around = current().blocks[-1].owner.operation.name
        if not self.condition.shape and current().in_grid and around not in ("tile.reduce", "tile.scan"):
            return self.is_expression and all(kit.is_pure(op) and not op.regions for op in ops)
        for op in ops:
            if not (op.regions or kit.is_pure(op) or op.operation.name in _HARMLESS):
                raise Mistake(f"{op.operation.name} cannot depend on this {self.condition}", "give it a mask")
        return True

    def _select(self) -> None:
        with here():
            kit.move(op for block in self.blocks for op in list(block.operations)[:-1])
        for position, item in enumerate(self.merged):
            a, b = (Value(kit.terminator(x).operands[position], dtype=item.dtype) for x in self.blocks)
            if item.dtype == i1 and any(side is self.condition for side in item.sides):
                item.finish(self.condition | b if item.sides[0] is self.condition else self.condition & a)
            else:
                item.finish(elementwise("arith.select", [self.condition.to(i1), a, b]))

    def _branch(self) -> None:
        types: list[ir.Type] = [value.type for value in kit.terminator(self.blocks[0]).operands]
        op = emit_with_regions("scf.if", [self.condition.to(i1).ssa], types, regions=2)
        for block, region in zip(self.blocks, op.regions, strict=True):
            block.append_to(region)
        for item, ssa in zip(self.merged, op.results, strict=True):
            item.finish(Value(ssa, dtype=item.dtype))


class Branch:
    """An `if` statement. `then` and `otherwise` say which sides Python is to run."""

    def __init__(self, condition: Any, scope: Later, yields: bool) -> None:
        self._sides = None
        if not isinstance(condition, Value):
            self.then = bool(condition)
            self.otherwise = not self.then
            return
        inside_grid("an `if` on a run-time value")
        if condition.size > 1:
            raise Mistake(
                f"an `if` takes a scalar, not {condition}",
                "lang.where chooses element by element; .any() and .all() reduce a tile",
            )
        if yields:
            raise Mistake("yield cannot depend on a run-time value")
        self.then = self.otherwise = True
        self._sides = _Sides(truth(condition), State(scope), is_expression=False)

    def switch(self) -> None:
        if self._sides is not None:
            self._sides.switch()

    def end(self) -> None:
        if self._sides is not None:
            self._sides.end()


def truth(item: Any) -> Any:
    """`item` as a condition. As in NumPy, a tile of one element counts as that element."""
    if not isinstance(item, Value):
        return bool(item)
    return (item.reshape() if item.size == 1 else item).to(i1)


def negation(item: Any) -> Any:
    """`not item`."""
    return ~item.to(i1) if isinstance(item, Value) else not item


def choose(condition: Any, then: Later, otherwise: Later) -> Any:
    """`then() if condition else otherwise()`. A tile chooses element by element."""
    if not isinstance(condition, Value):
        return then() if condition else otherwise()
    sides = _Sides(condition, State(then, otherwise), is_expression=True)
    one = then()
    sides.switch()
    result = sides.end(one, otherwise())
    return result.fail() if isinstance(result, Undefined) else result


def both(first: Any, second: Later) -> Any:
    """`first and second()`."""
    return choose(first, second, lambda: first)


def either(first: Any, second: Later) -> Any:
    """`first or second()`."""
    return choose(first, lambda: first, second)


def chain(left: Any, steps: Sequence[tuple[Callable[[Any, Any], Any], Later]]) -> Any:
    """Comparisons such as `a < b < c`, each with what computes its right side."""
    (compare, operand), *rest = steps
    right = operand()
    return both(compare(left, right), lambda: chain(right, rest)) if rest else compare(left, right)


def is_in(item: Any, group: Any) -> Any:
    """`item in group`. For a tile, it holds element by element."""
    is_among_values = isinstance(group, tuple | list) and any(isinstance(each, Value) for each in group)
    if not (isinstance(item, Value) or (is_number(item) and is_among_values)):
        return item in group
    return functools.reduce(operator.or_, [item == member for member in group] or [False])


def asserts(condition: Any, message: Later | None, text: str) -> None:
    """An `assert` statement, whose condition is written as `text`."""
    if isinstance(condition, Value):
        check(condition, text if message is None else message())
    elif not condition:
        raise AssertionError(text if message is None else message())
