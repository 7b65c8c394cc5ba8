"""Where in an array a tile lies."""

from collections.abc import Sequence
from dataclasses import dataclass

from mlsysc.tools.fuzz.draw.draft import CALLS, Draft
from mlsysc.tools.fuzz.draw.tiles import Position, Shape, Size, listed

Along = Sequence[Position | None]
"""For each axis of a tile, the position that should move it, as in a GEMM."""

MAX_RANK = 5
_DIVIDED = (
    *("{at} // 2", "{at} // 16", "{at} // 3", "({at} >> 2)", "{at} % 48", "({at} + 12 & -8)", "({at} | 4)"),
    *("{at} // 2 + {size} // 2", "{size} // 3 + {at}", "{size} - {at} - 64"),
)
"""Offsets whose alignment takes some finding out."""


@dataclass(frozen=True)
class Window:
    """The offsets of a tile, and the sizes of an array in which it moves."""

    offsets: tuple[str, ...]
    sizes: tuple[Size, ...]

    def indices(self, shape: Shape) -> list[str]:
        """The index of each element, by dimension."""
        leading = len(self.offsets) - len(shape)
        ranges = [spread(f"lang.arange({extent})", axis, len(shape)) for axis, extent in enumerate(shape)]
        moved = zip(self.offsets[leading:], ranges, strict=True)
        inside = [at if start == "0" else f"({start} + {at})" for start, at in moved]
        return [*self.offsets[:leading], *inside]


def spread(vector: str, axis: int, rank: int) -> str:
    """A vector along one axis of a tile."""
    key = ", ".join(":" if at == axis else "None" for at in range(rank))
    return vector if rank == 1 else f"{vector}[{key}]"


def ragged(d: Draft, size: int) -> int:
    """A size at or near a multiple of the tile."""
    return max(size - d.pick([8, 8, 16, 24, 1, 3, -8]), 1) if d.maybe(0.4, "ragged") else size


def _size(d: Draft, size: int) -> Size:
    return d.varying("S", [size] * CALLS) if d.maybe(0.15, "dynamic") else size


def window(d: Draft, shape: Shape, along: Along = (), private: bool = False) -> Window:
    """A place that moves with some of the positions in scope. A `private` one is each work item's own."""
    left = d.positions
    offsets: list[str] = []
    sizes: list[Size] = []
    for axis, extent in enumerate(shape):
        fitting = [position for position in left if position.step in (extent, None)]
        walking = [position for position in fitting if position.step]
        if along and along[axis] in fitting and d.maybe(0.9):
            position = along[axis]
        elif along:
            position = None
        else:
            position = d.pick(walking) if walking and d.maybe(0.8) else d.pick([*fitting, None, None])
        if position is None:
            offset, size = "0", _size(d, ragged(d, extent))
        elif position.step:
            offset, size = position.offset, position.size
        else:
            offset, size = f"{position.count} * {extent}", _size(d, ragged(d, position.most * extent))
        left = [other for other in left if other != position]
        if extent > 8 and d.maybe(0.15, "shifts"):
            offset = f"{offset} {d.pick(['+ 8', '+ 8', '- 8', '+ 1', '- 1'])}".removeprefix("0 + ")
        if position is not None and not private and d.maybe(0.4, "divided offsets"):
            offset = d.pick(_DIVIDED).format(at=f"({offset})", size=size)
        offsets.append(offset)
        sizes.append(size)
    innermost = d.positions[-1:] if d.loops and not along else []
    leading = [p for p in left if (private and p.is_item) or d.maybe(0.85 if p in innermost else 0.25)]
    leading = leading if private else leading[max(0, len(leading) + len(shape) - MAX_RANK) :]
    return Window((*(p.count for p in leading), *offsets), (*(p.most for p in leading), *sizes))


def bounds_of(d: Draft, place: Window, shape: Shape) -> str:
    if not (shape and d.maybe(0.2, "bounds")):
        return ""
    bounds = ["None"] * len(place.sizes)
    axis = d.pick(range(len(bounds) - len(shape), len(bounds)))
    bounds[axis] = f"{place.sizes[axis]} - {d.pick([1, 8, 20])}"
    return f", bounds={listed(bounds)}"
