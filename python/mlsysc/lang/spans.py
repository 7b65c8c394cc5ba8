"""The least and the greatest value that an integer can have, as far as tracing can tell.

They let the language leave out what cannot matter: the sign in a division, a test for a zero divisor, or
a test that an index fits in 32 bits.
"""

import operator
from collections.abc import Callable

from mlsysc.lang.tracing import current
from mlsysc.lang.types import DType, index

Span = tuple[int, int]
_MONOTONIC: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "max": max,
    "min": min,
}
_WIDEST_SHIFT = 64


def within(span: Span, limits: Span) -> bool:
    return limits[0] <= span[0] and span[1] <= limits[1]


def union(*spans: Span) -> Span:
    return min(low for low, _ in spans), max(high for _, high in spans)


def fitted(span: Span | None, element: DType, is_scalar: bool = True) -> Span:
    """The span of a result in `element`, given that of the exact result."""
    if span is None:
        return element.limits
    if within(span, element.limits):
        return span
    if element == index and 0 <= span[0] <= element.limits[1] and is_scalar and not current().in_grid:
        return span[0], element.limits[1]  # The host computes sizes exactly, so they do not wrap.
    return element.limits


def combined(symbol: str, a: Span, b: Span) -> Span | None:
    """The span of the exact result of an operator, if one is known. Division by zero gives zero."""
    if symbol in _MONOTONIC:
        corners = [_MONOTONIC[symbol](x, y) for x in a for y in b]
    elif symbol in ("//", "cdiv") and b[0] >= 0:
        sign = 1 if symbol == "//" else -1
        corners = [sign * (sign * x // max(y, 1)) for x in a for y in b] + [0] * (b[0] == 0)
    elif symbol == "%" and b[0] >= 0:
        corners = [0, max(b[1] - 1, 0)]
    elif symbol in ("<<", ">>") and within(b, (0, _WIDEST_SHIFT)):
        corners = [x << y if symbol == "<<" else x >> y for x in a for y in b]
    elif symbol == "&" and max(a[0], b[0]) >= 0:
        corners = [0, min(high for low, high in (a, b) if low >= 0)]
    elif symbol in ("|", "^") and min(a[0], b[0]) >= 0:
        corners = [0, (1 << max(a[1], b[1]).bit_length()) - 1]
    else:
        return None
    return min(corners), max(corners)
