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
    if isinstance(expr, int):
        return expr
    word = expr[0]
    if word in LEAVES:
        return lookup(expr)
    first = evaluate(expr[1], lookup)
    if word == "select":
        return evaluate(expr[2 if first else 3], lookup)
    if word == "and":
        return 1 if first and evaluate(expr[2], lookup) else 0
    if word == "or":
        return 1 if first or evaluate(expr[2], lookup) else 0
    try:
        return int(_ARITHMETIC[word](first, evaluate(expr[2], lookup)))
    except ZeroDivisionError:
        raise LaunchError(f"the manifest divides by zero for these arguments, in {expr}") from None


def subexpressions(expr: Expr) -> Iterator[tuple[Any, ...]]:
    """Every node of the tree but its constants, parents first."""
    if isinstance(expr, tuple):
        yield expr
        if expr[0] in OPERATORS:
            for operand in expr[1:]:
                yield from subexpressions(operand)
