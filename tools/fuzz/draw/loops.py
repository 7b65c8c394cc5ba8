"""Draws loops, with the tiles that they carry."""

import contextlib
import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

from mlsysc.tools.fuzz.draw import loads, places, products, steps
from mlsysc.tools.fuzz.draw.control import MAX_TRIPS, condition, loop
from mlsysc.tools.fuzz.draw.conversions import converted
from mlsysc.tools.fuzz.draw.draft import Draft
from mlsysc.tools.fuzz.draw.tiles import Buffer, Position, Scope, Shape, Tile, listed
from mlsysc.tools.fuzz.draw.writes import write
from mlsysc.tools.fuzz.reference.numbers import FLOATS

ACCUMULATED = 3000
"""The size to assume for a sum while its loop is being drawn."""
MAX_CARRIED = 48 * 1024
"""Elements: three quarters of an SM's registers."""


def _initial(d: Draft, shape: Shape) -> Tile:
    is_dot = "dots" in d.features and len(shape) == 2
    dtype = "i32" if (d.types[0] == "i8" if is_dot else d.types[0] not in FLOATS) else "f32"
    text = f"lang.zeros({listed(shape)}, {dtype})"
    if d.maybe(0.15):
        text = str(converted(d, loads.load(d, shape, d.pick(d.types)), dtype))
    d.use("registers", math.prod(shape), MAX_CARRIED)
    return d.let(Tile(text, shape, dtype, ACCUMULATED, "smooth" not in d.features or dtype == "i32"), "s")


def _term(d: Draft, total: Tile, depth: int) -> str:
    """What an iteration adds to a sum."""
    if "dots" in d.features and len(total.shape) == 2 and d.maybe(0.85):
        term = products.factors(d, total.shape, depth)
        if term.dtype == total.dtype:
            return str(term)
        return str(converted(d, d.let(term), total.dtype))
    return str(converted(d, d.tile(total.shape, depth + 1), total.dtype, ACCUMULATED))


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
            signs = converted(d, d.tile(total.shape[:1], depth), "i32")
            factor = d.let(Tile(f"(({signs} & 2) - 1).to({total.dtype})", signs.shape, total.dtype, 1))
            scaled = f"{total} * {places.spread(str(factor), 0, len(total.shape))}"
            d.emit(f"{total} = {scaled} + {_term(d, total, depth)}")
        case "replace":
            d.emit(f"{total} = {_term(d, total, depth)}")
        case "step":
            d.emit(f"{total} = {converted(d, d.step(total, depth), total.dtype, ACCUMULATED)}")
        case "branch":
            with d.block(f"if {condition(d)}:", Scope()):
                _update(d, total, depth - 1)
        case "loop":
            with loop(d):
                _update(d, total, depth)
        case way:
            for _ in range(1 if way == "add" else 2):
                d.emit(f"{total} += {_term(d, total, depth)}")


def _some_shape(d: Draft, like: Shape) -> Shape:
    return d.pick([like, like, like[:1], tuple(d.pick(d.extents) for _ in like)])


def _scratch(d: Draft, shape: Shape) -> tuple[Buffer, list[str]]:
    """An array of the work item's own that loops walk along, and the offsets before the walked one."""
    grid = d.scopes[1]
    if shape not in grid.scratch:
        items = [position for position in grid.positions if position.is_item]
        sizes = [*(item.most for item in items), *shape[:-1], MAX_TRIPS * math.prod(shape[-1:])]
        offsets = [item.count for item in items] + ["0"] * len(shape[:-1])
        grid.scratch[shape] = d.argument(d.types[0], sizes), offsets
    return grid.scratch[shape]


@contextlib.contextmanager
def _recurrence(d: Draft, position: Position, shape: Shape) -> Iterator[None]:
    """Loads that overlap what this iteration stores, or an earlier or a later one, or another loop."""
    (array, leading), extent = _scratch(d, shape), math.prod(shape[-1:])
    at = position.offset if position.step == extent else f"{position.count} * {extent}"

    def load() -> Tile:
        apart = int(extent * d.pick([-1, -1, -2, -0.5, 0, 0, 0.5, 1, 2]))
        text = f"{array.name}.load({listed([*leading, f'{at} + {apart}'])}, {listed(shape)})"
        tile = d.let(Tile(text, shape, array.dtype))
        d.scopes[-1].tiles += [tile] * 4
        return tile

    def store(tile: Tile) -> None:
        tile = steps.combine(d, converted(d, tile, "i32"), converted(d, d.tile(shape, 0), "i32"))
        d.emit(f"{array.name}.store({listed([*leading, at])}, {converted(d, tile, array.dtype, 2)})")

    if d.maybe(0.3):
        store(d.tile(shape, 0))
        load()
        yield
    else:
        loaded = load()
        yield
        if d.maybe(0.8):
            store(loaded)


def looped(d: Draft, shape: Shape, depth: int) -> Tile:
    """A tile that a loop carries. The others that it carries are written after it."""
    totals = [_initial(d, shape)]
    while len(totals) < 3 and d.maybe(0.5, "several sums"):
        totals.append(_initial(d, _some_shape(d, shape)))
    history = [totals[0]]
    while len(history) < 3 and d.maybe(0.5, "previous values"):
        d.use("registers", math.prod(shape), MAX_CARRIED)
        history.append(d.let(totals[0], "s"))
    ahead = None
    if len(shape) == 2 and d.maybe(0.4, "carried tiles"):  # As in a loop that is pipelined by hand.
        ahead = d.let(loads.load(d, (shape[0], d.extents[-1]), d.types[0]), "s")
    with loop(d) as position, contextlib.ExitStack() as ending:
        d.scopes[-1].tiles += [ahead] * 4 if ahead else []
        if d.maybe(0.7, "recurrences"):
            ending.enter_context(_recurrence(d, position, (*shape[:1], d.extents[-1])[: len(shape)]))
        for newer, older in reversed(list(itertools.pairwise(history))):
            d.emit(f"{older} = {newer}")
        for total in d.chance.sample(totals, len(totals)):
            _update(d, total, depth)
            if d.maybe(0.6, "stores in loops"):
                write(d, d.pick([total, d.pick(d.tiles), *d.scopes[-1].tiles[-1:]]), depth=1)
        if ahead:
            d.emit(f"{ahead} = {converted(d, loads.load(d, ahead.shape, ahead.dtype), ahead.dtype, 2)}")
    for total in totals[1:]:
        write(d, total)
    return steps.combine(d, totals[0], history[-1]) if history[1:] else totals[0]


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
            scores = d.step(scores, 0)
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
