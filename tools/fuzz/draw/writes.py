"""Makes a tile part of a kernel's results."""

from mlsysc.tools.fuzz.draw import products, steps, stores
from mlsysc.tools.fuzz.draw.conversions import converted, largest
from mlsysc.tools.fuzz.draw.draft import Draft
from mlsysc.tools.fuzz.draw.tiles import Tile
from mlsysc.tools.fuzz.reference.numbers import FLOATS

SIGNED = ("i8", "i16", "i32", "i64")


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
    elif d.maybe(0.3, "scatters"):
        stores.scatter(d, tile, dtype)
    else:
        stores.store(d, tile, dtype)
