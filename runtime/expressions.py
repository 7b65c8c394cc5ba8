"""A manifest's integer expressions: trees of data, walked here and never given to `eval`."""

import operator
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from mlsysc.errors import LaunchError

Expr: TypeAlias = int | tuple[Any, ...]
Leaf: TypeAlias = tuple[Any, ...]

# What an expression may ask about a call, with the number of integers that follow the word.
LEAVES = {"dim": 2, "stride": 2, "misalignment": 1, "scalar": 1, "sms": 0, "resident": 0}

_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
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
}

OPERATORS = dict.fromkeys(_ARITHMETIC, 2) | {"and": 2, "or": 2, "select": 3}


def evaluate(expr: Expr, lookup: Callable[[Leaf], int]) -> int:
    """`and`, `or` and `select` skip the side they do not need, so they can guard a division."""
    match expr:
        case int():
            return expr
        case ("and", left, right):
            return int(bool(evaluate(left, lookup) and evaluate(right, lookup)))
        case ("or", left, right):
            return int(bool(evaluate(left, lookup) or evaluate(right, lookup)))
        case ("select", condition, yes, no):
            return evaluate(yes if evaluate(condition, lookup) else no, lookup)
        case (word, left, right) if word in _ARITHMETIC:
            try:
                return int(_ARITHMETIC[word](evaluate(left, lookup), evaluate(right, lookup)))
            except ZeroDivisionError:
                raise LaunchError(f"the manifest divides by zero for these arguments, in {expr}") from None
    return lookup(expr)


def subexpressions(expr: Expr) -> Iterator[tuple[Any, ...]]:
    """Every node of the tree but its constants, parents first."""
    if isinstance(expr, tuple):
        yield expr
        if expr[0] in OPERATORS:
            for operand in expr[1:]:
                yield from subexpressions(operand)
