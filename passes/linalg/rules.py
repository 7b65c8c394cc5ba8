"""The table of how each op is read. structured.py, views.py, slices.py, loops.py and others fill it."""

from collections.abc import Callable
from typing import Any, TypeVar

Rule = TypeVar("Rule", bound=Callable[..., Any])

RULES: dict[str, Callable[..., Any]] = {}
"""Each takes the reader and the op. It gives a `Tensor` or an `Expr`, or a list with one for each result."""


def reads(*names: str) -> Callable[[Rule], Rule]:
    """Register the function that reads these ops."""

    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register
