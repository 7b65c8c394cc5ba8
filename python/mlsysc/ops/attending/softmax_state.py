"""The online softmax of `passes/linalg/running_softmax.py`, on the values of `mlsysc.lang`."""

from typing import Any

from mlsysc import lang
from mlsysc.lang import Value
from mlsysc.lang.tracing import here
from mlsysc.passes.kit import V
from mlsysc.passes.linalg.running_softmax import LOG2_E, NO_PEAK, RunningSoftmax

__all__ = ["LOG2_E", "NO_PEAK", "State", "average", "excess", "log_sum", "start", "weigh"]

State = tuple[Value, ...]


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
