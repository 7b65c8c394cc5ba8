"""Draws grids, loops with what they carry, branches, and the writes that results end in."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from mlsysc.tools.fuzz.draw import expressions, places, products
from mlsysc.tools.fuzz.draw.conversions import converted, largest, tamed
from mlsysc.tools.fuzz.draw.draft import CALLS, Draft, Position, Scope, Shape, Size, Tile, listed
from mlsysc.tools.fuzz.reference.numbers import FLOATS, Invalid

ACCUMULATED = 3000
"""The size to assume for a sum while its loop is being drawn."""


def walked(d: Draft, step: int, trips: int) -> Size:
    """A size of `trips` steps or nearly. If it is dynamic, a later call may have fewer steps, or none."""
    size = min(places.ragged(d, step * trips), step * trips)
    if not d.maybe(0.6, "dynamic"):
        return size
    others = (
        max(0, step * d.pick([0, 1, 1, 2][: trips + 1]) - d.pick([0, 0, 8, 3])) for _ in range(CALLS - 1)
    )
    return d.varying("S", [size, *others])


def _range(d: Draft, name: str, trips: int, step: int) -> tuple[str, Position]:
    """The bounds of a loop of at most `trips` iterations, and its position."""
    outer = d.pick(d.positions) if d.positions else None
    ways = {"walk": 5, "count": 1, "argument": d.weight("dynamic"), "loaded": d.weight("ragged loops")}
    ways |= dict.fromkeys(["from outer", "to outer"], d.weight("ragged loops") * bool(outer))
    match d.weighted(ways):
        case "count":
            return str(trips), Position(name, trips)
        case "argument":
            counts = [trips, *(d.pick([0, 1, 1, -1]) for _ in range(CALLS - 1))]
            return d.scalar(d.pick(["index", "i32"]), counts), Position(name, trips)
        case "loaded":
            size: Size = step * trips
            bounds = f"0, {places.load(d, (), 'i32', contents=(0, step * trips + 1))}, {step}"
        case "to outer" if outer:
            trips = outer.most + (extra := d.pick([0, 1, 1]))
            size = step * trips
            bounds = f"0, ({outer.count} + {extra}) * {step}, {step}"
        case way:
            size = walked(d, step, trips)
            bounds = f"{f'{outer.count} * {step}' if outer and way != 'walk' else 0}, {size}, {step}"
    return bounds, Position(f"{name} // {step}", trips, step=step, offset=name, size=size)


@contextlib.contextmanager
def loop(d: Draft) -> Iterator[Position]:
    """Inside, loads move with the loop: by its counter, a carried offset or a table."""
    name, trips = d.name("t"), d.pick([1, 2, 2, 3] if d.loops else [1, 2, 3, 3, 4, 5, 5, 7, 9])
    step = d.extents[-1] if d.maybe(0.7) else d.pick(d.extents)
    if d.maybe(0.07):
        trips = min(trips, 2)
        head, position = f"for {name} in lang.unrolled({trips}):", Position(name, trips)
    else:
        bounds, position = _range(d, name, trips, step)
        head = f"for {name} in range({bounds}):"
    carried = d.name("c") if d.maybe(0.5, "carried offsets") else None
    if carried:
        d.emit(f"{carried} = 0")
    scope = Scope(position.most, is_loop=True, positions=[position])
    with d.block(head, scope):
        walk = Position("", position.most, step=step, size=position.most * step)
        if carried:
            scope.positions.append(replace(walk, count=f"{carried} // {step}", offset=carried))
        elif d.maybe(0.5, "tables"):
            table = d.argument("i32", [position.most], (0, position.most))
            entry = d.name("p")
            d.emit(f"{entry} = {table.name}[{position.count}]")
            scope.positions.append(replace(walk, count=entry, offset=f"{entry} * {step}"))
        yield position
        if carried:
            d.emit(f"{carried} += {step}")


def _condition(d: Draft) -> str:
    if d.positions and d.maybe(0.6):
        return f"{d.pick(d.positions).count} {d.pick(['% 2 == 0', '!= 1', '> 0', '== 0', '< 2'])}"
    return f"{places.load(d, (), 'i32')} {d.pick(['> 0', '>= 0', '!= 1'])}"


def branched(d: Draft, x: Tile, depth: int) -> Tile:
    """A step that one side of a branch takes, or each side in its own way."""
    result, condition = replace(x, text=d.name("b")), _condition(d)
    d.emit(f"{result} = {x}")
    for head in [f"if {condition}:", "else:"][: d.pick([1, 1, 2])]:
        with d.block(head, Scope()):
            side = converted(d, expressions.step(d, x, depth - 1), x.dtype)
            if d.maybe(0.3, "stores in loops"):
                write(d, side)
            d.emit(f"{result} = {side}")
        result = replace(result, size=max(result.size, side.size), is_exact=result.is_exact and side.is_exact)
    d.scopes[-1].tiles.append(result)
    return result


def _initial(d: Draft, shape: Shape) -> Tile:
    is_dot = "dots" in d.features and len(shape) == 2
    dtype = "i32" if (d.types[0] == "i8" if is_dot else d.types[0] not in FLOATS) else "f32"
    text = f"lang.zeros({listed(shape)}, {dtype})"
    if d.maybe(0.15):
        text = str(converted(d, places.load(d, shape, d.pick(d.types)), dtype))
    d.use("registers", max(shape, default=1) * min(shape, default=1) if len(shape) > 1 else 0, 48 * 1024)
    return d.let(Tile(text, shape, dtype, ACCUMULATED, "smooth" not in d.features or dtype == "i32"), "s")


def _term(d: Draft, total: Tile, depth: int) -> str:
    """What an iteration adds to a sum."""
    if "dots" in d.features and len(total.shape) == 2 and d.maybe(0.85):
        term = products.factors(d, total.shape, depth)
        if term.dtype == total.dtype:
            return str(term)
        return str(converted(d, d.let(term), total.dtype))
    return str(converted(d, expressions.tile(d, total.shape, depth + 1), total.dtype, ACCUMULATED))


def _update(d: Draft, total: Tile, depth: int) -> None:
    """Give a carried tile its next value."""
    d.spend(total.shape)
    ways = {
        "add": 8,
        "add twice": 1,
        "rescale": d.weight("rescaling", 4) * bool(total.shape),
        "replace": d.weight("carried tiles", 2),
        "step": d.weight("carried tiles", 2),
        "branch": d.weight("branches", 2) * (depth >= 0),
        "loop": d.weight("nested loops", 3) * (d.loops < 2),
    }
    match d.weighted(ways):
        case "rescale":
            signs = converted(d, expressions.tile(d, total.shape[:1], depth), "i32")
            factor = d.let(Tile(f"(({signs} & 2) - 1).to({total.dtype})", signs.shape, total.dtype, 1))
            scaled = f"{total} * {places.spread(str(factor), 0, len(total.shape))}"
            d.emit(f"{total} = {scaled} + {_term(d, total, depth)}")
        case "replace":
            d.emit(f"{total} = {_term(d, total, depth)}")
        case "step":
            d.emit(f"{total} = {converted(d, expressions.step(d, total, depth), total.dtype, ACCUMULATED)}")
        case "branch":
            with d.block(f"if {_condition(d)}:", Scope()):
                _update(d, total, depth - 1)
        case "loop":
            with loop(d):
                _update(d, total, depth)
        case way:
            for _ in range(1 if way == "add" else 2):
                d.emit(f"{total} += {_term(d, total, depth)}")


def _some_shape(d: Draft, like: Shape) -> Shape:
    return d.pick([like, like, like[:1], tuple(d.pick(d.extents) for _ in like)])


@contextlib.contextmanager
def _recurrence(d: Draft, position: Position, shape: Shape) -> Iterator[None]:
    """A tile that an iteration stores, and that the same, a later or an earlier one loads."""
    dtype, place = d.types[0], places.window(d, shape, private=True)
    place = places.Window((position.count, *place.offsets), (position.most, *place.sizes))
    array = d.argument(dtype, place.sizes)
    source = listed([f"{position.count} {d.pick(['- 1', '- 1', '- 2', '+ 0', '+ 1'])}", *place.offsets[1:]])
    loaded = d.let(Tile(f"{array.name}.load({source}, {listed(shape)})", shape, dtype))
    d.scopes[-1].tiles += [loaded] * 4
    yield
    tile = expressions.combine(
        d, converted(d, loaded, "i32"), converted(d, expressions.tile(d, shape, 0), "i32")
    )
    places.store(d, converted(d, tile, dtype, 2), dtype, place, array)


def looped(d: Draft, shape: Shape, depth: int) -> Tile:
    """A tile that a loop carries. The others that it carries are written after it."""
    totals = [_initial(d, shape)]
    while len(totals) < 3 and d.maybe(0.5, "several sums"):
        totals.append(_initial(d, _some_shape(d, shape)))
    previous = d.let(replace(totals[0]), "s") if d.maybe(0.5, "previous values") else None
    ahead = None
    if len(shape) == 2 and d.maybe(0.4, "carried tiles"):  # As in a loop that is pipelined by hand.
        ahead = d.let(places.load(d, (shape[0], d.extents[-1]), d.types[0]), "s")
    with loop(d) as position, contextlib.ExitStack() as ending:
        d.scopes[-1].tiles += [ahead] * 4 if ahead else []
        if d.maybe(0.5, "recurrences"):
            ending.enter_context(_recurrence(d, position, (*shape[:1], d.extents[-1])[: len(shape)]))
        if previous:
            d.emit(f"{previous} = {totals[0]}")
        for total in d.chance.sample(totals, len(totals)):
            _update(d, total, depth)
            if d.maybe(0.6, "stores in loops"):
                write(d, d.pick([total, d.pick(d.tiles), *d.scopes[-1].tiles[-1:]]), depth=1)
        if ahead:
            d.emit(f"{ahead} = {converted(d, places.load(d, ahead.shape, ahead.dtype), ahead.dtype, 2)}")
    for total in totals[1:]:
        write(d, total)
    return expressions.combine(d, totals[0], previous) if previous else totals[0]


def softmax_loop(d: Draft, shape: Shape, depth: int) -> Tile:
    """An online softmax of any scores, times any values."""
    rows, total = shape[0], d.let(Tile(f"lang.zeros({listed(shape)})", shape, "f32", 100, False), "s")
    peak, weight = d.name("peak"), d.name("weight")
    d.emit(f"{peak}, {weight} = lang.full({rows}, {d.pick(['-inf', -64.0])}), lang.zeros({rows})")
    with loop(d) as position:
        scores = products.product(
            d, (rows, position.step or d.extents[-1]), depth - 1, (d.positions[0], position)
        )
        for _ in range(d.pick([0, 0, 1, 2])):
            scores = expressions.step(d, scores, 0)
        scores = converted(d, scores, "f32")
        scores = d.let(
            replace(scores, text=f"{scores} * {2.0 ** (3 - int(scores.size).bit_length())}", size=8)
        )
        top = d.let(replace(scores, text=f"lang.maximum({peak}, {scores}.max(1))", shape=(rows,)))
        shares = d.let(Tile(f"lang.exp2({scores} - {top}[:, None])", scores.shape, "f32", 1, False))
        decay = d.let(Tile(f"lang.exp2({peak} - {top})", (rows,), "f32", 1, False))
        d.emit(f"{peak}, {weight} = {top}, {weight} * {decay} + {shares}.sum(1)")
        d.emit(f"{total} = {total} * {decay}[:, None] + {products.factors(d, shape, -1, left=shares)}")
    return d.let(replace(total, text=f"{total} / lang.maximum({weight}, 0.5)[:, None]", size=4))


def write(d: Draft, tile: Tile, depth: int = 0) -> None:
    """Make a tile part of the program's results, after up to `depth` more steps."""
    for _ in range(d.pick(range(depth + 1))):
        ways = {"step": 5, "reduce": d.weight("reductions") * bool(tile.shape)}
        match d.weighted(ways | {"dot": d.weight("chains", 1.5) * (len(tile.shape) == 2)}):
            case "step":
                tile = expressions.step(d, tile, 1)
            case "reduce":
                tile = expressions.reduced(d, tile, d.pick(range(len(tile.shape))))
            case _:
                tile = d.let(products.factors(d, (tile.shape[0], d.pick(d.extents)), -1, left=tile))
    fitting = [t for t in d.types if tile.size <= largest(t) and t != "i1" and (tile.is_exact or t in FLOATS)]
    dtype = d.pick([tile.dtype, *fitting[:1]])
    if tile.is_exact and d.maybe(0.4, "atomics"):
        if old := places.atomic(d, converted(d, tamed(d, tile, 2000), "i32")):
            places.store(d, old, old.dtype)
    elif d.maybe(0.3, "scatters"):
        places.scatter(d, tile, dtype)
    else:
        places.store(d, tile, dtype)


def grid(d: Draft, shape: Shape) -> None:
    """A kernel whose main result has this shape."""
    positions, extents = [], []
    if d.maybe(0.3):
        positions.append(Position(d.name("h"), 2, is_item=True))
        extents.append("2")
    for extent, probability in zip(shape, (0.75, 0.45), strict=False):
        if d.maybe(probability):
            name, trips = d.name("w"), d.pick([1, 2, 2, 2, 3, 4])
            size = walked(d, extent, trips)
            positions.append(Position(name, trips, True, extent, f"{name} * {extent}", size))
            extents.append(f"lang.cdiv({size}, {extent})")
    if not positions:
        positions, extents = [Position(d.name("h"), 1, is_item=True)], ["1"]
    scope = Scope(positions=positions)
    for position in positions:
        scope.trips *= position.most
    if scope.trips > 12:
        raise Invalid("a grid is too large")
    d.spent["shared memory"] = d.spent["registers"] = 0
    with d.block(f"for {', '.join(p.count for p in positions)} in lang.grid({', '.join(extents)}):", scope):
        for _ in range(2 if d.maybe(0.12) else 1):
            is_dot = "dots" in d.features and len(shape) == 2
            ways: dict[expressions.Source, float] = {looped: 6, expressions.tile: 1 + d.weight("odd", 5)}
            ways[softmax_loop] = d.weight("smooth", 4) * is_dot
            ways[products.product] = is_dot
            write(d, d.weighted(ways)(d, shape, d.pick([0, 1, 1, 2])), depth=4 if "odd" in d.features else 2)
    d.readable += d.written
    d.written = []
