"""The roofline: the speed that a program's FLOPs for each byte allow."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from mlsysc.tools.explain.facts import Cost
from mlsysc.tools.explain.markup import Content, label, picture, size_text, table, tag

TERA, GIGA, MICRO = 1e12, 1e9, 1e-6
WIDTH, HEIGHT, LEFT, BOTTOM, TOP = 760, 330, 64, 44, 16
INTENSITIES, SPEEDS = (-1, 4), (-1, 4)
"""The axes' ranges, as powers of ten."""


@dataclass(frozen=True)
class Card:
    """A typical card's nominal peaks: dense 16-bit MMAs that sum in f32, and memory bandwidth."""

    name: str
    teraflops: float
    terabytes: float


CARDS = {
    "sm_80": Card("A100 SXM 80 GB", 312, 2.04),
    "sm_86": Card("RTX 3090", 71, 0.94),
    "sm_89": Card("RTX 4090", 165, 1.01),
    "sm_90a": Card("H100 SXM", 989, 3.35),
    "sm_100a": Card("B200", 2250, 8.0),
    "sm_120": Card("RTX 5090", 209, 1.79),
}


def _share(value: float, powers: tuple[int, int]) -> float:
    return min(max((math.log10(value) - powers[0]) / (powers[1] - powers[0]), 0.0), 1.0)


def _x(intensity: float) -> float:
    return LEFT + _share(intensity, INTENSITIES) * (WIDTH - LEFT - 24)


def _y(teraflops: float) -> float:
    return TOP + (1 - _share(teraflops, SPEEDS)) * (HEIGHT - BOTTOM - TOP)


def _axes() -> Iterator[Content]:
    for power in range(INTENSITIES[0], INTENSITIES[1] + 1):
        x = _x(10**power)
        yield tag("line.grid", x1=x, x2=x, y1=TOP, y2=HEIGHT - BOTTOM)
        yield label("dim.middle", x, HEIGHT - BOTTOM + 16, f"{10**power:g}")
    for power in range(SPEEDS[0], SPEEDS[1] + 1):
        y = _y(10**power)
        yield tag("line.grid", x1=LEFT, x2=_x(math.inf), y1=y, y2=y)
        yield label("dim.end", LEFT - 6, y + 4, f"{10**power:g}")
    yield label("dim.middle", (WIDTH + LEFT) / 2, HEIGHT - 6, "FLOPs for each byte of global memory")
    yield tag("g", label("dim.middle", 0, 0, "TFLOP/s"), transform=f"translate(12,{HEIGHT // 2}) rotate(-90)")


def _chart(card: Card, cost: Cost, cases: dict[str, float]) -> Content:
    least, ridge = 10.0 ** INTENSITIES[0], card.teraflops / card.terabytes
    corners = [(least, least * card.terabytes), (ridge, card.teraflops), (math.inf, card.teraflops)]
    marks: list[Content] = [
        tag("polyline.roof", points=" ".join(f"{_x(x):.1f},{_y(y):.1f}" for x, y in corners)),
        label("dim.end", _x(math.inf), _y(card.teraflops) - 10, f"{card.teraflops:g} TFLOP/s"),
        label("dim", _x(0.3), _y(0.3 * card.terabytes) + 18, f"{card.terabytes:g} TB/s"),
    ]
    for position, (name, moved) in enumerate(cases.items()):
        intensity = cost.flops / moved
        x, y = _x(intensity), _y(min(card.teraflops, intensity * card.terabytes))
        marks.append(tag(f"circle.point.c{position}", tag("title", name), cx=x, cy=y, r=7))
    return picture("roofline", WIDTH, HEIGHT, _axes(), marks)


def roofline(target: str, cost: Cost | str) -> Content:
    if isinstance(cost, str):
        return tag("p", cost)
    if target not in CARDS:
        return tag("p", f"The peaks of {target} are not known.")
    card, shapes = CARDS[target], ", ".join("x".join(map(str, shape)) for shape in cost.shapes)
    cases = {"Each array moves once": cost.least_bytes, "Each tile comes from memory": cost.tile_bytes}
    gigaflops = f"{cost.flops / GIGA:,.{1 if cost.flops > GIGA else 4}f}"
    rows = []
    for position, (name, moved) in enumerate(cases.items()):
        times = {"memory": moved / card.terabytes / TERA, "tensor cores": cost.flops / card.teraflops / TERA}
        bound = max(times, key=times.__getitem__)
        figures = [size_text(moved), f"{cost.flops / moved:,.1f}", bound, f"{times[bound] / MICRO:,.1f} µs"]
        rows.append([[tag(f"span.swatch.c{position}"), name], *figures])
    return [
        tag(
            "p",
            f"Arguments of {shapes} take {gigaflops} GFLOP in dots. The roof is the nominal "
            f"peaks of one {card.name} for 16-bit operands; nothing here is measured. The L2 cache and "
            "multicast put the real traffic between the two cases. ",
            tag("code", "--size"),
            " sets dynamic sizes.",
        ),
        _chart(card, cost, cases) if cost.flops else None,
        table(["Case", "Traffic", "FLOPs a byte", "Bound by", "At least"], rows),
    ]
