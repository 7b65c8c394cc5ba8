"""Finds what a run-time loop carries from one iteration to the next.

The first guess is what the statement assigns. If the body turns out to change more, as a helper may, or a
Python number turns out to need another type, the body is traced again.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from mlir import ir

from mlsysc.lang.conversions import as_value, common_type, default_type, is_number
from mlsysc.lang.state import (
    Parts,
    Slot,
    State,
    Undefined,
    are_alike,
    is_unset,
    is_value,
    parts_of,
    rebuilt,
    same,
)
from mlsysc.lang.tracing import Mistake
from mlsysc.lang.types import DType, f32, i32, index
from mlsysc.lang.values import Value

_OF_NUMBERS = (index, f32)
"""A scalar of these types may be a Python number that an outer loop or a branch has changed."""


@dataclass(eq=False)
class _Kept:
    """What the loop leaves as it is."""

    thing: Any


@dataclass(eq=False)
class _Carried:
    """A number, a scalar or a tile that changes."""

    initial: Any
    dtype: DType
    current: Value = field(init=False)
    last: Any = field(init=False)


@dataclass(eq=False)
class _Copied:
    """A tuple, container or object that the body replaces by a like one. The body starts with a copy."""

    prototype: Any
    parts: dict[Any, "_Plan"]
    is_guess: bool = False
    made: Any = None
    given: Parts = field(default_factory=dict)


_Plan = _Kept | _Carried | _Copied


def _guess(thing: Any) -> _Plan:
    if is_value(thing):
        return _Carried(thing, default_type(thing))
    if isinstance(thing, tuple) or type(thing) in (list, dict):
        return _Copied(thing, {key: _guess(part) for key, part in (parts_of(thing) or {}).items()}, True)
    return _Kept(thing)


def _within(plan: _Plan) -> Iterator[_Plan]:
    yield plan
    for part in plan.parts.values() if isinstance(plan, _Copied) else ():
        yield from _within(part)


def _made(plan: _Plan) -> Any:
    if isinstance(plan, _Copied):
        plan.given = {key: _made(part) for key, part in plan.parts.items()}
        plan.made = rebuilt(plan.prototype, plan.given)
        return plan.made
    return plan.thing if isinstance(plan, _Kept) else plan.current


class Carrier:
    """The slots that one loop changes.

    `assigned` are the cells of the variables in `x = ...`, and `indexed` those in `x[i] = ...`.
    """

    def __init__(self, state: State, assigned: Sequence[Any], indexed: Sequence[Any]) -> None:
        self.state, self.is_settled = state, False
        self.plans: dict[Slot, _Plan] = {}
        for cell in indexed:
            self._guess_items(state.parts[id(cell)][0])
        for cell in assigned:
            if all(cell is not other for other in indexed):
                self.plans[id(cell), 0] = _guess(state.parts[id(cell)][0])

    def _guess_items(self, holder: Any) -> None:
        for key, part in self.state.parts.get(id(holder), {}).items() if type(holder) in (list, dict) else ():
            if type(part) in (list, dict):
                self._guess_items(part)
            else:
                self.plans[id(holder), key] = _guess(part)

    def _all(self, kind: type) -> list[Any]:
        return [part for plan in self.plans.values() for part in _within(plan) if isinstance(part, kind)]

    def initial(self) -> list[ir.Value]:
        """Build what the loop starts with."""
        for plan in self._all(_Carried):
            plan.current = as_value(plan.initial, plan.dtype)
        return [plan.current.ssa for plan in self._all(_Carried)]

    def position_of(self, cell: Any) -> int:
        return self._all(_Carried).index(self.plans[id(cell), 0])

    def bind(self, values: Sequence[ir.Value]) -> None:
        """Put a block's arguments, or the loop's results, into the slots."""
        for plan, ssa in zip(self._all(_Carried), values, strict=True):
            plan.current = Value(ssa, plan.current.shape, plan.current.axes, dtype=plan.dtype)
        changes = {number: dict(self.state.parts[number]) for number, _ in self.plans}
        for (number, key), plan in self.plans.items():
            changes[number][key] = _made(plan)
        self.state.write(changes)
        self._given = changes

    def finish(self) -> list[ir.Value] | None:
        """After the body: build what it yields, and restore the state. None if it must be traced again."""
        state, self.is_settled = self.state, True
        changes = state.changes()
        written = {**{number: state.parts[number] for number, _ in self.plans}, **changes}
        for number, parts in written.items():
            if parts.keys() != state.parts[number].keys():
                state.refuse(number, "cannot add or remove items or attributes")
            for key, end in parts.items():
                if (number, key) in self.plans or not same(state.parts[number][key], end):
                    plan = self.plans.get((number, key)) or _Kept(state.parts[number][key])
                    self.plans[number, key] = self._follow(state.name_of((number, key)), plan, end)
        for plan in self._all(_Copied):
            self._leave_original(id(plan.prototype), written)
        state.undo(changes)
        if not self.is_settled:
            return None
        return [
            as_value(plan.last, plan.dtype).spread(plan.current.shape, plan.current.axes)
            for plan in self._all(_Carried)
        ]

    def _leave_original(self, number: int, written: dict[int, Parts]) -> None:
        """The body works on a copy, which must not hide a change from other users of the original."""
        if number in written:
            given = self._given.get(number, self.state.parts[number])
            self._check_sharing(number, given, written[number])
            self.plans = {slot: plan for slot, plan in self.plans.items() if slot[0] != number}
            self.is_settled = False

    def _check_sharing(self, number: int, given: Parts, now: Parts) -> None:
        if self.state.references[number] > 1 and not same(tuple(given.values()), tuple(now.values())):
            self.state.refuse(number, "cannot both replace and change an object that has a second name")

    def _follow(self, name: str, plan: _Plan, end: Any) -> _Plan:
        """The plan for a slot, given what it holds after the body."""
        if isinstance(plan, _Carried):
            return self._follow_value(name, plan, end)
        if isinstance(plan, _Kept):
            if same(plan.thing, end):
                return plan
            if is_unset(plan.thing):
                reason = f"{name} is set inside a run-time loop; give it a value before the loop as well"
                return _Kept(Undefined(reason))
            self.is_settled = False
            if is_value(plan.thing):
                return _guess(plan.thing)
            if (parts := self.state.earlier(plan.thing)) is None:
                raise Mistake(
                    f"a run-time loop cannot change {name}, which is {plan.thing!r} before it",
                    "it carries numbers, scalars and tiles, also in tuples, lists, dicts and objects",
                )
            plan = _Copied(plan.thing, {key: _Kept(part) for key, part in parts.items()})
        elif not isinstance(plan.prototype, tuple):
            if end is plan.made and plan.is_guess:  # As after `x = f(x)`, where `f` changes `x` in place.
                self.is_settled = False
                self._guess_items(plan.prototype)
                return _Kept(plan.prototype)
            self._check_sharing(id(plan.prototype), plan.given, parts_of(plan.made) or {})
        ends = parts_of(end)
        if ends is None or not are_alike(plan.prototype, plan.parts, end, ends):
            raise Mistake(f"{name} must keep its type, length and keys throughout the loop")
        plan.parts = {key: self._follow(name, part, ends[key]) for key, part in plan.parts.items()}
        return plan

    def _follow_value(self, name: str, plan: _Carried, end: Any) -> _Plan:
        old, plan.last = plan.current, end
        if is_value(end) and getattr(end, "shape", old.shape) in (old.shape, () if is_number(end) else None):
            if _fits(end, old.dtype):
                return plan
            if is_number(plan.initial) or (not old.shape and old.dtype in _OF_NUMBERS):
                wanted = common_type(plan.initial, end)
                if wanted != old.dtype and (wanted.is_float or not old.dtype.is_float):
                    self.is_settled = False
                    return _Carried(plan.initial, wanted)
        described = repr(end) if is_value(end) else "not set" if is_unset(end) else f"a {type(end).__name__}"
        message = f"{name} is {old} before the loop, but {described} at the end of its body"
        if any(old.ssa.uses):
            raise Mistake(
                message, "start it with lang.zeros or lang.full, in the shape and type that it keeps"
            )
        self.is_settled = False
        return _Kept(Undefined(message))


def _fits(item: Any, element: DType) -> bool:
    if isinstance(item, Value):
        return item.dtype == element or {item.dtype, element} == {index, i32}
    low, high = element.limits
    return element.is_float or (not default_type(item).is_float and bool(low <= item <= high))
