"""The online softmax of `passes/linalg/running_softmax.py`, on the values of `mlsysc.lang`."""

import math
from typing import Any

from mlsysc import lang
from mlsysc.lang import Value
from mlsysc.lang.tracing import here
from mlsysc.passes.kit import V
from mlsysc.passes.linalg.running_softmax import LOG2_E, NO_PEAK, RunningSoftmax

__all__ = [
    "LOG2_E",
    "NO_PEAK",
    "State",
    "average",
    "excess",
    "has_failed",
    "log_sum",
    "start",
    "weigh",
    "weigh_anchored",
]

State = tuple[Value, ...]
_LEAST_WEIGHT, _MOST_WEIGHT = 2.0**-8, 2.0**100
"""The anchor's own weight is 1, unless it is so large that rounding its product with the scale shows."""


def _built(value: Value | float) -> Any:
    return V(value.spread(value.shape)) if isinstance(value, Value) else value


def start(rows: int, width: int) -> State:
    with here():
        return tuple(map(Value, RunningSoftmax.start(rows, width)))


def weigh(
    state: State, scores: Value, scale: Value | float, lazy: bool = False, boost: int = 0
) -> tuple[Value, State]:
    with here():
        weights, new = RunningSoftmax(*map(_built, state)).weigh(_built(scores), _built(scale), lazy, boost)
    return Value(weights), tuple(map(Value, new))


@lang.function
def weigh_anchored(state: State, scores: Value, scale: Any, may_be_first: Any) -> tuple[Value, State]:
    """As `weigh`, but a row keeps the peak of the first block in which it saw a key. Nothing is rescaled.

    Weights in bf16 have the range of f32, so they lose nothing by being large. `has_failed` tells if they
    were too large. `may_be_first` is false where no row can be seeing its first key.
    """
    peak, weight, total = state
    if may_be_first:
        peak = lang.where(peak == NO_PEAK, _largest(scores), peak)
    # A row that still has no peak overflows at any score that is not hidden.
    weights = lang.exp2(lang.fma(scores, scale, lang.minimum(-peak * scale, -NO_PEAK)[:, None]))
    return weights, (peak, weight + weights.reshape(len(peak), -1, weight.shape[1]).sum(1), total)


def _largest(scores: Value) -> Value:
    largest = scores.max(1, skip_nan=True)
    return lang.where(largest > NO_PEAK, largest, NO_PEAK)


def has_failed(state: State) -> Value:
    """For each row of `weigh_anchored`: whether its sums left the range in which they are accurate."""
    peak, weight, total = state[0], state[1].sum(1), abs(state[2]).max(1)
    has_weight = lang.where(peak == NO_PEAK, weight == 0, weight > _LEAST_WEIGHT)
    return ~(has_weight & (weight < _MOST_WEIGHT) & (total < math.inf))


def average(state: State) -> Value:
    with here():
        return Value(RunningSoftmax(*map(_built, state)).average())


def log_sum(state: State, scale: Value | float) -> Value:
    with here():
        return Value(RunningSoftmax(*map(_built, state)).log_sum(_built(scale)))


def excess(state: State, sums: Value) -> Value:
    """What rounding took from the log-sums of scaled scores. Beside a peak near the lowest f32, that is all
    that tells how many keys a row saw.
    """
    peak, weight = state[0], state[1].sum(1)
    return lang.where(weight > 0, peak - sums + lang.log(weight), 0.0)
