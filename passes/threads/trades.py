"""Changes a tile's layout inside each warp, by the trades that `analysis/routes.py` finds."""

from collections.abc import Sequence
from typing import Any

from mlsysc.dialects.layout import Layout
from mlsysc.passes.analysis.routes import Trade, register_positions
from mlsysc.passes.kit import V, select
from mlsysc.passes.threads.shuffles import from_partner
from mlsysc.passes.threads.thread import Fragment, fragment
from mlsysc.passes.threads.words import pack, unpack


def traded(values: Fragment, lane: V, layouts: tuple[Layout, Layout], trades: Sequence[Trade]) -> Fragment:
    """A thread's part of a tile in the second layout, from its part in the first."""
    held: dict[int, Any] = dict(zip(register_positions(layouts[0]), values.flat, strict=True))
    for bit, given, taken in trades:
        places = [place for place in sorted(held) if place // taken % 2 == 0]
        low, high = ([held[place + step] for place in places] for step in (0, taken))
        is_upper, words = (lane & bit).differs(0), list(zip(pack(low), pack(high), strict=True))
        received = [from_partner(select(is_upper, *pair), bit) for pair in words]
        firsts = [select(is_upper, new, pair[0]) for new, pair in zip(received, words, strict=True)]
        seconds = [select(is_upper, pair[1], new) for new, pair in zip(received, words, strict=True)]
        held = {
            place + step: value
            for step, half in ((0, firsts), (given, seconds))
            for place, value in zip(places, unpack(half, low[0].type, len(places)), strict=True)
        }
    return fragment(map(held.get, register_positions(layouts[1])), layouts[1].local_shape)
