"""Makes a tile part of a kernel's results."""

from mlsysc.tools.fuzz.draw import places, products, steps, stores
from mlsysc.tools.fuzz.draw.conversions import computable, converted, largest
from mlsysc.tools.fuzz.draw.draft import Draft
from mlsysc.tools.fuzz.draw.tiles import Tile, listed
from mlsysc.tools.fuzz.reference.numbers import FLOATS

SIGNED = ("i8", "i16", "i32", "i64")


def _update(d: Draft, tile: Tile) -> None:
    """Combine a tile with one of an argument, into a result that `out=` may put in that argument."""
    place = places.window(d, tile.shape, private=True)
    old = d.argument(tile.dtype, place.sizes)
    text = f"{old.name}.load({listed(place.offsets)}, {listed(tile.shape)})"
    new = steps.combine(d, tile, d.let(Tile(text, tile.shape, tile.dtype, old.size)))
    out = d.allocation(tile.dtype, place.sizes, clear=False, alias=old.name)
    d.emit(f"{out.name}.store({listed(place.offsets)}, {new})")


def write(d: Draft, tile: Tile, depth: int = 0) -> None:
    """Make a tile part of the program's results, after up to `depth` more steps."""
    for _ in range(d.pick(range(depth + 1))):
        ways = {"step": 5, "reduce": d.weight("reductions") * bool(tile.shape)}
        match d.weighted(ways | {"dot": d.weight("chains", 1.5) * (len(tile.shape) == 2)}):
            case "step":
                tile = d.step(tile, 1)
            case "reduce":
                tile = steps.reduced(d, tile, d.pick(range(len(tile.shape))))
            case _:
                tile = d.let(products.factors(d, (tile.shape[0], d.pick(d.extents)), -1, left=tile))
    fitting = [
        t for t in d.types if tile.size <= largest(t) and (t in FLOATS or (tile.is_exact and t in SIGNED))
    ]
    dtype = d.pick([tile.dtype, *fitting[:1]])
    if tile.is_exact and d.maybe(0.4, "atomics"):
        if old := stores.atomic(d, converted(d, tile, "i32")):
            stores.store(d, old, old.dtype)
    elif d.maybe(0.5, "in place"):
        _update(d, computable(d, tile))
    elif d.maybe(0.3, "scatters"):
        stores.scatter(d, tile, dtype)
    else:
        stores.store(d, tile, dtype)
