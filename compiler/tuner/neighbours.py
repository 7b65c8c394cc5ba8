"""The schedules that are one step from a given one."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from mlsysc.dialects.schedule import Schedule

MAX_TILE = 256


def _other(value: bool) -> list[bool]:
    return [not value]


def _tiles(tile: tuple[int, int, int]) -> Iterator[tuple[int, int, int]]:
    m, n, k = tile
    yield from ((m, other, k) for other in (n // 2, n * 2, n - 16, n + 16, n - 32, n + 32, n - 64, n + 64))
    yield from ((other, n, k) for other in (m // 2, m * 2, m + 64))
    yield from ((n, m, k), (m, n, k * 2), (m, n, k // 2))


# The likeliest gains come first. Keys that trade accuracy for speed, such as `promote`, are the user's alone.
_STEPS: dict[str, Callable[[Any], Iterable[Any]]] = {
    "cluster": lambda _: [(1, 1), (2, 1), (1, 2), (2, 2), (4, 1), (1, 4)],
    "ping_pong": _other,
    "stream_k": _other,
    "split_k": lambda parts: [parts * 2, parts // 2, parts + 1, parts - 1],
    "cluster_sum": _other,
    "raster": lambda rows: [rows * 2, rows // 2, 1],
    "l2_hints": _other,
    "stages": lambda stages: [stages - 1, stages + 1, stages - 2, stages // 2, stages * 2],
    "epilogue": lambda _: ["direct", "tma"],
    "persistent": _other,
    "consumers": lambda count: [count - 1, count + 1, count * 2],
    "warps": lambda _: [1, 2, 4],
    "tile": _tiles,
    "warp_specialize": _other,
    "overlap": _other,
    "lazy_rescale": _other,
}
# What was chosen to suit a key is chosen again when that key changes.
_FOLLOWERS = {
    "tile": ("stages", "consumers"),
    "split_k": ("stream_k",),
    "stream_k": ("split_k", "cluster_sum"),
    "cluster_sum": ("stages", "epilogue", "persistent"),
    "ping_pong": ("consumers", "stages"),
}


def _is_sensible(key: str, value: Any) -> bool:
    if key == "tile":
        return all(0 < extent <= MAX_TILE and extent % 8 == 0 for extent in value)
    return type(value) is not int or value > 0


def neighbours(asked: Schedule, got: Schedule, fixed: Iterable[str]) -> Iterator[Schedule]:
    """Each changes one key of `asked`, which the compiler completed to `got`. Keys in `fixed` stay."""
    for key in (key for key in _STEPS if key not in fixed):
        if (current := getattr(got | asked, key)) is None:
            continue
        kept = Schedule(
            **{name: value for name, value in asked.items() if name not in _FOLLOWERS.get(key, ())}
        )
        for value in _STEPS[key](current):
            if value != current and _is_sensible(key, value):
                yield kept | {key: value}
