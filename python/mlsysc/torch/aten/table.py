"""How an op enters the table, and how its entry turns a call down."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, TypeVar

import torch

aten, prims = torch.ops.aten, torch.ops.prims
Lowering = TypeVar("Lowering", bound=Callable[..., Any])


class Declined(Exception):
    """An entry cannot write this call. The text is the reason that the report gives."""


class Kind(Enum):
    """What those who cut a graph into programs need to know of an op."""

    VIEW = auto()
    """It computes nothing, and its result shares the memory of its first operand."""
    CREATION = auto()
    """It reads no tensor, so each program that needs the result computes it."""
    PRODUCT = auto()
    REDUCTION = auto()
    OTHER = auto()


@dataclass(frozen=True)
class Entry:
    lower: Callable[..., Any]
    """Takes a `Like` for the result, or a tuple of them, and then the op's arguments."""
    kind: Kind


TABLE: dict[Any, Entry] = {}


def lowers(*ops: Any, kind: Kind = Kind.OTHER) -> Callable[[Lowering], Lowering]:
    """Enter a function for these overloads."""

    def enter(function: Lowering) -> Lowering:
        TABLE.update(dict.fromkeys(ops, Entry(function, kind)))
        return function

    return enter
