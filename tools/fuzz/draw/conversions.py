"""Changes a tile's type, and keeps its numbers small enough for sums of them to be exact."""

import math
from dataclasses import replace

from mlsysc.tools.fuzz.draw.draft import Draft
from mlsysc.tools.fuzz.draw.tiles import Tile
from mlsysc.tools.fuzz.reference.numbers import FLOATS, FP8, UNSIGNED, Invalid

LARGEST = {"f8e4m3": 8, "f8e5m2": 8, "f16": 4000, "bf16": 4000, "i8": 16, "i16": 4000}
"""How large a float may be before it is converted to one of these types."""
LARGEST_WIDE = 2**19


def largest(dtype: str) -> float:
    return LARGEST.get(dtype, LARGEST_WIDE)


def tamed(d: Draft, tile: Tile, limit: float) -> Tile:
    """The tile if it is small enough, or else a small one that an error in it is likely to change."""
    if tile.size <= limit or tile.dtype == "i1":
        return tile
    wide = str(tile) if tile.dtype in ("f32", "i32") else f"{tile}.to({'f32' if tile.is_float else 'i32'})"
    if not tile.is_exact:
        return d.let(
            Tile(f"lang.tanh({wide} * {2.0 ** -int(tile.size).bit_length()})", tile.shape, "f32", 1, False)
        )
    whole = f"{tile}.to(i32)" if tile.is_float else wide
    return d.let(Tile(d.pick(["{} % 5 - 2", "({} & 3) - 1"]).format(whole), tile.shape, "i32"))


def converted(d: Draft, tile: Tile, dtype: str, limit: float | None = None) -> Tile:
    """The tile in another type. Between integers, the conversion may wrap."""
    if not tile.is_exact and dtype not in FLOATS:
        raise Invalid("an integer depends on rounding")
    if limit or tile.is_float or dtype in FLOATS:
        tile = tamed(d, tile, min(limit or LARGEST_WIDE, largest(dtype)))
    if tile.dtype == dtype:
        return tile
    text = f"{tile}.to(i32)" if tile.is_float and dtype in UNSIGNED else tile
    size = 1 if dtype == "i1" else math.inf if dtype in UNSIGNED else tile.size
    return d.let(replace(tile, text=f"{text}.to({dtype})", dtype=dtype, size=size))


def computable(d: Draft, tile: Tile) -> Tile:
    """The tile in a type that has arithmetic."""
    return converted(d, tile, "f32" if tile.dtype in FP8 else "i32" if tile.dtype == "i1" else tile.dtype)
