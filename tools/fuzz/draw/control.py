"""Draws the heads of grids, loops and branches."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from mlsysc.tools.fuzz.draw import loads, places
from mlsysc.tools.fuzz.draw.conversions import converted
from mlsysc.tools.fuzz.draw.draft import CALLS, Draft
from mlsysc.tools.fuzz.draw.tiles import Position, Scope, Shape, Size, Tile, merged
from mlsysc.tools.fuzz.draw.writes import write
from mlsysc.tools.fuzz.reference.numbers import Invalid

MAX_TRIPS = 9
LARGEST_INDEX = 2**31 - 1


def _lengths(d: Draft, first: int, step: int, empty: float) -> list[int]:
    """A length for each call. The later ones are short, often ragged, and 0 with the probability `empty`."""
    later = (min(first, step * d.pick([1, 1, 2, 3])) - d.pick([0, 0, 8, 8, 3]) for _ in range(CALLS - 1))
    return [first, *(0 if d.maybe(empty) else max(length, 1) for length in later)]


def walked(d: Draft, step: int, trips: int, empty: float) -> Size:
    """A size of `trips` steps, or nearly."""
    size = min(places.ragged(d, step * trips), step * trips)
    return d.varying("S", _lengths(d, size, step, empty)) if d.maybe(0.6, "dynamic") else size


def _range(d: Draft, name: str, trips: int, step: int) -> tuple[str, Position]:
    """The bounds of a loop of at most `trips` iterations, and its position."""
    outer = d.pick(d.positions)
    ways = {"walk": 5, "count": 1, "argument": d.weight("dynamic"), "prefix": d.weight("dynamic", 2)}
    ways |= dict.fromkeys(["down", "moved", "any step"], d.weight("odd bounds", 3))
    ways |= dict.fromkeys(["loaded", "from outer", "to outer"], d.weight("ragged loops"))
    match d.weighted(ways):
        case "count":
            return str(trips), Position(name, trips)
        case "argument":
            counts = [trips, *(d.pick([0, 1, 1, -1]) for _ in range(CALLS - 1))]
            return d.scalar(d.pick(["index", "i32"]), counts), Position(name, trips)
        case "prefix":  # The arrays go on past the loop's end, so that an iteration too many shows.
            size: Size = step * (trips + 1)
            bounds = f"0, {d.scalar('index', _lengths(d, step * trips, step, empty=0.4))}, {step}"
        case "loaded":
            size = step * trips
            bounds = f"0, {loads.load(d, (), 'i32', contents=(0, step * trips + 1))}, {step}"
        case "moved":  # Looking ahead from the last counter may overflow.
            start = d.pick([-step, 8, LARGEST_INDEX - step * trips])
            bounds = f"{start}, {start} + {(size := walked(d, step, trips, empty=0.3))}, {step}"
            name = f"({name} - {start})"
        case "any step":
            size = walked(d, step, trips, empty=0.3)
            bounds = f"0, {size}, {d.scalar('index', [step * d.pick([1, 1, 2]) for _ in range(CALLS)])}"
        case "down":
            size = walked(d, step, trips, empty=0.3)
            bounds = f"(lang.cdiv({size}, {step}) - 1) * {step}, -1, -{step}"
        case "to outer":
            trips = outer.most + (extra := d.pick([0, 1, 1]))
            size = step * trips
            bounds = f"0, ({outer.count} + {extra}) * {step}, {step}"
        case way:
            size = walked(d, step, trips, empty=0.3)
            bounds = f"{f'{outer.count} * {step}' if way == 'from outer' else 0}, {size}, {step}"
    return bounds, Position(f"{name} // {step}", trips, step=step, offset=name, size=size)


def _jump(d: Draft, jumps: list[str]) -> None:
    if jumps and d.maybe(0.3, "jumps"):
        with d.block(f"if not {condition(d)}:", Scope()):
            d.emit(d.pick(jumps))


@contextlib.contextmanager
def loop(d: Draft) -> Iterator[Position]:
    """Inside, loads move with the loop: by its counter, a carried offset or a table."""
    name, trips = d.name("t"), d.pick([1, 2, 2, 3] if d.loops else [1, 2, 3, 3, 4, 5, 5, 7, MAX_TRIPS])
    step = d.extents[-1] if d.maybe(0.7) else d.pick(d.extents)
    ending, jumps, pieces = [], [], contextlib.ExitStack()
    if d.maybe(0.07):
        trips = min(trips, 2)
        head, position = f"for {name} in lang.unrolled({trips}):", Position(name, trips)
    elif d.maybe(0.4, "jumps"):
        size = walked(d, step, trips, empty=0.3)
        d.emit(f"{name} = lang.zeros((), index)")
        head, ending, jumps = f"while {name} < {size}:", [f"{name} += {step}"], ["break"]
        position = Position(f"{name} // {step}", trips, step=step, offset=name, size=size)
    elif d.maybe(0.7, "loops in pieces"):
        size, cut = walked(d, step, trips, empty=0.3), step * d.pick(range(trips + 1))
        pair = f"for {name}_from, {name}_to in ((0, {cut}), ({cut}, {size})):"
        pieces.enter_context(d.block(pair, Scope()))
        head = f"for {name} in range({name}_from, {name}_to, {step}):"
        position = Position(f"{name} // {step}", trips, step=step, offset=name, size=size)
    else:
        jumps = ["break", "continue"]
        bounds, position = _range(d, name, trips, step)
        head = f"for {name} in range({bounds}):"
    carried = d.name("c") if d.maybe(0.5, "carried offsets") else None
    if carried:
        d.emit(f"{carried} = 0")
        ending.append(f"{carried} += {step}")
    scope = Scope(position.most, is_loop=True, positions=[position])
    with pieces, d.block(head, scope):
        walk = Position("", position.most, step=step, size=position.most * step)
        if carried:
            scope.positions.append(replace(walk, count=f"{carried} // {step}", offset=carried))
        elif d.maybe(0.5, "tables"):
            table = d.argument("i32", [position.most], (0, position.most))
            entry = d.name("p")
            d.emit(f"{entry} = {table.name}[{position.count}]")
            scope.positions.append(replace(walk, count=entry, offset=f"{entry} * {step}"))
        _jump(d, jumps)
        yield position
        _jump(d, jumps)
        scope.lines += ending


def condition(d: Draft) -> str:
    if d.maybe(0.6):
        return f"{d.pick(d.positions).count} {d.pick(['% 2 == 0', '!= 1', '> 0', '== 0', '< 2'])}"
    return f"{loads.load(d, (), 'i32')} {d.pick(['> 0', '>= 0', '!= 1'])}"


def branched(d: Draft, x: Tile, depth: int) -> Tile:
    """A step that one side of a branch takes, or each side in its own way."""
    result, test = replace(x, text=d.name("b")), condition(d)
    d.emit(f"{result} = {x}")
    for head in [f"if {test}:", "else:"][: d.pick([1, 1, 2])]:
        with d.block(head, Scope()):
            side = converted(d, d.step(x, depth - 1), x.dtype)
            if d.maybe(0.3, "stores in loops"):
                write(d, side)
            d.emit(f"{result} = {side}")
        result = merged(result.text, result, side)
    d.scopes[-1].tiles.append(result)
    return result


@contextlib.contextmanager
def grid(d: Draft, shape: Shape) -> Iterator[None]:
    """A kernel whose work items may each have a tile of this shape."""
    positions, extents = [], []
    if d.maybe(0.3):
        positions.append(Position(d.name("h"), 2, is_item=True))
        extents.append("2")
    for extent, probability in zip(shape, (0.75, 0.45), strict=False):
        if d.maybe(probability):
            name, trips = d.name("w"), d.pick([1, 2, 2, 2, 3, 4])
            size = walked(d, extent, trips, empty=0.05)
            positions.append(Position(name, trips, True, extent, f"{name} * {extent}", size))
            extents.append(f"lang.cdiv({size}, {extent})")
    if not positions:
        positions, extents = [Position(d.name("h"), 1, is_item=True)], ["1"]
    scope = Scope(positions=positions)
    for position in positions:
        scope.trips *= position.most
    if scope.trips > 12:
        raise Invalid("a grid is too large")
    d.free_memory()
    with d.block(f"for {', '.join(p.count for p in positions)} in lang.grid({', '.join(extents)}):", scope):
        yield
    d.readable += d.written
    d.written = []
