"""Integer formulas that the runtime evaluates before a launch, as in the manifest."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import Any

Expr = int | tuple[Any, ...]
"""A number, a leaf such as `("dim", value, axis)`, or an operation such as `("add", left, right)`."""

INDEX_BITS = 32

_OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floordiv": operator.floordiv,
    "ceildiv": lambda a, b: -(-a // b),
    "mod": operator.mod,
    "min": min,
    "max": max,
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "le": operator.le,
    "and": lambda a, b: bool(a and b),
    "or": lambda a, b: bool(a or b),
}
_IDENTITIES = {"add": 0, "sub": 0, "mul": 1, "floordiv": 1, "ceildiv": 1, "and": 1, "or": 0}


def apply(name: str, left: Expr, right: Expr) -> Expr:
    """An operation on two formulas, simplified."""
    if (
        isinstance(left, int)
        and isinstance(right, int)
        and (right or name not in ("floordiv", "ceildiv", "mod"))
    ):
        return int(_OPERATIONS[name](left, right))
    if isinstance(left, int) and name in ("add", "mul", "and", "or"):
        left, right = right, left
    if right == _IDENTITIES.get(name):
        return left
    if right == 0 and name in ("mul", "and"):
        return 0
    if name == "mod" and isinstance(right, int) and right and divisor(left) % right == 0:
        return 0
    if name == "lt" and right == 0 and is_natural(left):
        return 0
    if left == right and name in ("eq", "le"):
        return 1
    return (name, left, right)


def choose(condition: Expr, when_true: Expr, when_false: Expr) -> Expr:
    """A `select`, simplified."""
    if isinstance(condition, int):
        return when_true if condition else when_false
    return ("select", condition, when_true, when_false)


def total(terms: Sequence[Expr]) -> Expr:
    """The sum, as a balanced tree."""
    if len(terms) <= 1:
        return terms[0] if terms else 0
    return apply("add", total(terms[: len(terms) // 2]), total(terms[len(terms) // 2 :]))


def product(factors: Iterable[Expr]) -> Expr:
    one: Expr = 1
    return reduce(partial(apply, "mul"), factors, one)


def conjunction(conditions: Iterable[Expr]) -> Expr:
    """All of the conditions, as a balanced tree."""
    distinct = list(dict.fromkeys(conditions))
    if len(distinct) <= 1:
        return distinct[0] if distinct else 1
    half = len(distinct) // 2
    return apply("and", conjunction(distinct[:half]), conjunction(distinct[half:]))


def is_multiple(value: Expr, of: int) -> Expr:
    return apply("eq", apply("mod", value, of), 0)


def divisor(value: Expr) -> int:
    """A number that always divides `value`; 0 if `value` is 0."""
    if isinstance(value, int):
        return abs(value)
    if value[0] == "mul":
        return divisor(value[1]) * divisor(value[2])
    if value[0] in ("add", "sub", "min", "max"):
        return math.gcd(divisor(value[1]), divisor(value[2]))
    return 1


def is_natural(value: Expr) -> bool:
    """Whether `value` is never negative."""
    if isinstance(value, int):
        return value >= 0
    if value[0] == "max":
        return any(map(is_natural, value[1:]))
    if value[0] == "mod":
        return is_natural(value[2])
    if value[0] in ("add", "mul", "floordiv", "ceildiv", "min", "select"):
        return all(map(is_natural, value[-2:]))
    return value[0] not in ("sub", "scalar")


def substitute(value: Expr, leaf: Callable[[tuple[Any, ...]], Expr]) -> Expr:
    """`value` with each leaf replaced, simplified again."""
    if isinstance(value, int):
        return value
    if value[0] in _OPERATIONS:
        return apply(value[0], substitute(value[1], leaf), substitute(value[2], leaf))
    if value[0] == "select":
        return choose(*(substitute(part, leaf) for part in value[1:]))
    return leaf(value)
