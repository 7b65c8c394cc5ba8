"""What the generator knows about a program's values, positions, blocks and arrays."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from mlsysc.tools.fuzz.reference.numbers import FLOATS

Shape = tuple[int, ...]
Size = int | str
"""A static size, or the name of a dynamic one."""


@dataclass(frozen=True)
class Tile:
    """An expression for a tile or a scalar."""

    text: str
    shape: Shape
    dtype: str
    size: float = 2
    """About how large its elements get."""
    is_exact: bool = True

    def __str__(self) -> str:
        return self.text

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype in FLOATS


@dataclass(frozen=True)
class Position:
    """Where a work item or a loop stands. `count` runs 0, 1, ... and stays below `most`."""

    count: str
    most: int
    is_item: bool = False
    step: int | None = None
    """Set if it walks a dimension of `size` in tiles of this extent, which start at `offset`."""
    offset: str = ""
    size: Size = 0


@dataclass
class Scope:
    """A block of the program. It runs up to `trips` times for each run of the one around it."""

    trips: int = 1
    is_loop: bool = False
    lines: list[str] = field(default_factory=list)
    tiles: list[Tile] = field(default_factory=list)
    positions: list[Position] = field(default_factory=list)
    stored: list[Tile] = field(default_factory=list)
    """Expressions that load what this block has stored."""
    scratch: dict[Shape, tuple["Buffer", list[str]]] = field(default_factory=dict)
    """The arrays that its loops both read and write, by the shape of their tiles."""


@dataclass
class Buffer:
    """An argument or an allocation."""

    name: str
    dtype: str
    sizes: tuple[Size, ...]
    size: float = 2
    is_exact: bool = True


def merged(text: str, x: Tile, other: Tile) -> Tile:
    """A tile like `x`, whose elements come from it or from another."""
    return Tile(text, x.shape, x.dtype, max(x.size, other.size), x.is_exact and other.is_exact)


def resized(shape: Shape, axis: int, *extents: int) -> Shape:
    """The shape with another extent along an axis, or without that axis."""
    return (*shape[:axis], *extents, *shape[axis + 1 :])


def listed(items: Sequence[Any]) -> str:
    """The text of a tuple."""
    return f"({', '.join(map(str, items))}{',' * (len(items) == 1)})"
