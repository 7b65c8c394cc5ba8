"""The running softmax that attention and paged attention share. Internal."""

import math

from mlsysc import lang
from mlsysc.lang import Value

LOG2_E = math.log2(math.e)
NO_PEAK = -(2 - 2**-23) * 2**127
"""The peak of a row that has seen no key: the lowest f32. It is finite, so peaks never differ by NaN."""
HUGE_EXPONENT = 1024.0
"""Past this, rounding `peak * scale` would show in the result, so the peak is subtracted before scaling."""
LAZY_GROWTH = 8.0
"""With lazy rescaling, how far an exponent may rise above the peak before the peak follows."""
PARTIAL_SUMS = 8
"""A row's weights are summed in this many parts, which lie in different threads and meet only at the end."""

State = tuple[Value, Value, Value]
"""For each row: the peak score, the partial sums of the weights, and the weighted sum of the values."""


def require_filled(*arrays: lang.Array) -> None:
    """The callers deal with empty arrays, which spares the kernels a variant without TMA."""
    for array in arrays:
        for size in array.shape:
            lang.require(size > 0, "the arrays of an attention kernel cannot be empty")


def start(rows: int, width: int) -> State:
    return lang.full(rows, NO_PEAK), lang.zeros((rows, PARTIAL_SUMS)), lang.zeros((rows, width))


def weigh(state: State, scores: Value, scale: Value | float, lazy: bool = False) -> tuple[Value, State]:
    """The weights `2^(scale * (score - peak))` of more keys, and the state that their values are added to."""
    old, weight, total = state
    peak = lang.maximum(old, scores.max(1, skip_nan=True), skip_nan=True)
    decay = lang.exp2((old - peak) * scale)
    if lazy:
        grows = (peak - old) * scale > LAZY_GROWTH
        peak, decay = lang.where(grows, peak, old), lang.where(grows, decay, 1.0)
    is_huge = abs(peak * scale) > HUGE_EXPONENT
    scores = scores - lang.where(is_huge, peak, 0.0)[:, None]
    weights = lang.exp2(lang.fma(scores, scale, lang.where(is_huge, 0.0, -peak * scale)[:, None]))
    parts = weights.reshape(weights.shape[0], weights.shape[1] // PARTIAL_SUMS, PARTIAL_SUMS).sum(1)
    return weights, (peak, weight * decay[:, None] + parts, total * decay[:, None])


def average(state: State) -> Value:
    """Zero for a row that has seen no key."""
    weight, total = state[1].sum(1), state[2]
    return total * lang.where(weight == 0, 0.0, 1 / weight)[:, None]


def log_sum(state: State, scale: Value | float) -> Value:
    """The natural logarithm of the sum of the exponentials; minus infinity for a row that has seen no key."""
    peak, weight = state[0], state[1].sum(1)
    return lang.where(weight == 0, -math.inf, _times_ln2(peak, scale) + lang.log(weight))


def _times_ln2(peak: Value, scale: Value | float) -> Value:
    """`peak * scale` alone may overflow."""
    return peak * (scale / LOG2_E)
