"""Pictures of where a tile's elements are: in which thread, and in which banks of shared memory."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from mlsysc.dialects.layout import ATOM_ROWS, BANK_ROW_BYTES, CHUNK_BYTES, LANE, REG, WARP, Layout
from mlsysc.tools.explain.facts import Buffer
from mlsysc.tools.explain.markup import COLOURS, Content, box, label, picture, tag

CELL, CELL_HEIGHT = 21, 17
CORNER_ROWS, CORNER_COLUMNS = 16, 24
OVERVIEW_CELLS, OVERVIEW_WIDTH = 32, 272
GROUPS = BANK_ROW_BYTES // CHUNK_BYTES
"""Shared memory's 32 banks are this many groups, each as wide as one thread's widest access."""
GAP = 36


def owner(layout: Layout, index: Sequence[int]) -> dict[str, int]:
    """The first warp, lane and register that hold an element."""
    place = dict.fromkeys((WARP, LANE, REG), 0)
    for dim, position in enumerate(index):
        for digit, step in layout.steps(dim):
            place[digit.axis] = place.get(digit.axis, 0) + position // step % digit.extent * digit.stride
    return place


def _owner_at(layout: Layout, row: int, column: int) -> dict[str, int]:
    return owner(layout, [*[0] * len(layout.shape), row, column][-len(layout.shape) :])


def _corner(layout: Layout, rows: int, columns: int, left: float) -> Iterator[Content]:
    yield label("dim", left, 12, f"the lane of each element, in the first {rows} x {columns}")
    for row, column in itertools.product(range(rows), range(columns)):
        place = _owner_at(layout, row, column)
        x, y = left + column * CELL, 20.0 + row * CELL_HEIGHT
        hint = f"({row}, {column}): warp {place[WARP]}, lane {place[LANE]}, register {place[REG]}"
        yield box(f"cell.c{place[LANE] % COLOURS}", x, y, CELL, CELL_HEIGHT, hint)
        yield label("tiny", x + CELL / 2, y + 12, str(place[LANE]))


def _overview(layout: Layout, rows: int, columns: int, height: float) -> Iterator[Content]:
    """Runs of one warp along a row are drawn as one box."""
    yield label("dim", 0, 12, "the warp of each part of the tile")
    down, across = min(rows, OVERVIEW_CELLS), min(columns, OVERVIEW_CELLS)
    grid = [
        [_owner_at(layout, i * rows // down, j * columns // across)[WARP] for j in range(across)]
        for i in range(down)
    ]
    y = 20.0
    for line, same in itertools.groupby(grid):
        x, tall = 0.0, len(list(same)) * height / down
        for warp, run in itertools.groupby(line):
            wide = len(list(run)) * OVERVIEW_WIDTH / across
            yield box(f"cell.c{warp % COLOURS}", x, y, wide, tall, f"warp {warp}")
            if wide >= CELL and tall >= CELL_HEIGHT - 1:
                yield label("tiny", x + wide / 2, y + tall / 2 + 4, str(warp))
            x += wide
        y += tall


def in_registers(layout: Layout, makers: Sequence[str]) -> Content:
    rows, columns = (1, 1, *layout.shape)[-2:]
    shown_rows, shown_columns = min(rows, CORNER_ROWS), min(columns, CORNER_COLUMNS)
    digits = " x ".join(f"[{', '.join(map(str, dim))}]" for dim in layout.dims)
    copies = f", copied over [{', '.join(map(str, layout.replica))}]" if layout.replica else ""
    height = float(shown_rows * CELL_HEIGHT)
    return tag(
        "figure",
        tag(
            "h4",
            " x ".join(map(str, layout.shape)),
            tag("span.dim", " from " + ", ".join(dict.fromkeys(makers))),
        ),
        tag("p", tag("code", digits + copies)),
        picture(
            "a layout in registers",
            OVERVIEW_WIDTH + GAP + max(shown_columns * CELL, OVERVIEW_WIDTH) + 1,
            height + 22,
            _overview(layout, rows, columns, height),
            _corner(layout, shown_rows, shown_columns, OVERVIEW_WIDTH + GAP),
        ),
    )


def bank_groups(layout: Layout, element_bytes: int) -> list[list[int]]:
    """For the first rows of a buffer, the group of banks that each 16-byte chunk is in."""
    rows, columns = layout.shape
    starts = range(0, columns, CHUNK_BYTES // element_bytes)[:GROUPS]
    return [
        [layout.address(row * columns + column) // CHUNK_BYTES % GROUPS for column in starts]
        for row in range(min(rows, ATOM_ROWS))
    ]


def conflict_degree(groups: list[list[int]]) -> int:
    """How many turns it takes to read one chunk of each row at once, as ldmatrix and wgmma do."""
    return max(Counter(row[0] for row in groups).values())


def _banks(groups: list[list[int]], name: str, left: float) -> Iterator[Content]:
    degree, cell = conflict_degree(groups), CELL + 9
    yield label("dim", left, 12, f"{name}: " + ("no conflict" if degree == 1 else f"{degree}-way conflict"))
    for row, line in enumerate(groups):
        for column, group in enumerate(line):
            x, y = left + column * cell, 20.0 + row * CELL_HEIGHT
            yield box(f"cell.c{group}", x, y, cell, CELL_HEIGHT, f"banks {4 * group} to {4 * group + 3}")
            yield label("tiny", x + cell / 2, y + 12, str(group))
    yield box("outline", left, 20, cell, len(groups) * CELL_HEIGHT)


def in_shared_memory(buffer: Buffer) -> Content:
    groups = bank_groups(buffer.layout, buffer.element_bytes)
    swizzled = buffer.layout.swizzle > CHUNK_BYTES
    parts = [_banks(groups, f"{buffer.layout.swizzle}-byte swizzle" if swizzled else "no swizzle", 1.0)]
    if swizzled:
        plain = bank_groups(replace(buffer.layout, swizzle=0), buffer.element_bytes)
        parts.append(_banks(plain, "without it", OVERVIEW_WIDTH + GAP))
    size = 2 * OVERVIEW_WIDTH + GAP, 22 + len(groups) * CELL_HEIGHT
    return tag("figure", tag("h4", buffer.type), picture("banks of a buffer", *size, parts))
