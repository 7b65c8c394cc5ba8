"""A bar chart as SVG text, for benchmarks. Internal."""

from collections.abc import Sequence
from dataclasses import dataclass
from xml.sax.saxutils import escape

_MARGIN, _TITLE_HEIGHT, _ROW, _BAR_HEIGHT, _LONGEST_BAR = 16, 52, 26, 18, 420
# Enough for the widest common sans-serif fonts, at the sizes used below.
_CHARACTER_WIDTH, _TITLE_CHARACTER_WIDTH = 7.6, 9.5
_OURS, _PEER = "#2f6fb5", "#8a8f98"


@dataclass(frozen=True)
class Bar:
    label: str
    length: float
    caption: str
    is_peer: bool = False


def _text(x: float, y: float, content: str, style: str = "") -> str:
    printable = "".join(character if character.isprintable() else "?" for character in content)
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(printable)}</text>'


def bar_chart(title: str, subtitle: str, bars: Sequence[Bar]) -> str:
    """Bars run from zero on a linear scale."""
    left = 2 * _MARGIN + _CHARACTER_WIDTH * max(len(bar.label) for bar in bars)
    right = left + _LONGEST_BAR + _CHARACTER_WIDTH * max(len(bar.caption) for bar in bars)
    width = max(right, _TITLE_CHARACTER_WIDTH * len(title), _CHARACTER_WIDTH * len(subtitle)) + 2 * _MARGIN
    height = _TITLE_HEIGHT + _ROW * len(bars) + 2 * _MARGIN
    scale = _LONGEST_BAR / (max(bar.length for bar in bars) or 1)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height}" role="img" '
        'font-family="Helvetica, Arial, sans-serif" font-size="13" fill="#1c1e21">',
        '<rect width="100%" height="100%" fill="white"/>',
        _text(_MARGIN, _MARGIN + 14, title, 'font-size="16" font-weight="bold"'),
        _text(_MARGIN, _MARGIN + 34, subtitle, 'fill="#5c6168"'),
    ]
    for row, bar in enumerate(bars):
        top, length = _MARGIN + _TITLE_HEIGHT + row * _ROW, max(bar.length * scale, 1)
        parts += [
            _text(left - _MARGIN / 2, top + 14, bar.label, 'text-anchor="end"'),
            f'<rect x="{left:.0f}" y="{top}" width="{length:.1f}" height="{_BAR_HEIGHT}" '
            f'fill="{_PEER if bar.is_peer else _OURS}"/>',
            _text(left + length + _MARGIN / 2, top + 14, bar.caption),
        ]
    return "\n".join([*parts, "</svg>\n"])
