"""What a program finds under the name `lang` when the reference runs it."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from mlsysc.tools.fuzz.reference.arrays import Array
from mlsysc.tools.fuzz.reference.memory import Memory, Progress
from mlsysc.tools.fuzz.reference.numbers import Invalid, Numbers
from mlsysc.tools.fuzz.reference.shaping import Shaping
from mlsysc.tools.fuzz.reference.values import Value, as_value, dot, unified

MAX_TRIPS = 300
FUNCTION_ERROR = 2.0**-18
"""How far an approximate function may be off, as a share of its result. The docs promise about 1e-6."""
FLUSHED = 2.0**-120
"""An exponential below this may be zero."""


def loop(*bounds: Any) -> Iterator[Value]:
    """What `range` means in a kernel."""
    steps = range(*bounds)
    if len(steps) > MAX_TRIPS:
        raise Invalid("a loop is too long")
    return (Value("index", at) for at in steps)


def _rising(function: Callable[[Numbers], Numbers], absolute: float = 0) -> Any:
    """An approximation of a function that never falls."""

    def apply(x: Value) -> Value:
        (x,) = unified(x)
        if not x.is_float:
            raise Invalid("a function of integers")
        growth = 1 + np.minimum(x.magnitude(), 128) / 8  # An exponential magnifies its argument's rounding.
        return x.mapped(function).widened(FUNCTION_ERROR * growth, absolute)

    return staticmethod(apply)


def _choosing(function: Callable[[Numbers, Numbers], Numbers]) -> Any:
    def apply(left: Any, right: Any) -> Value:
        a, b = unified(left, right)
        return Value(a.dtype, function(a.low, b.low), function(a.high, b.high))

    return staticmethod(apply)


class Language(Shaping):
    """One run of a program."""

    def __init__(self) -> None:
        self.progress, self._conditions = Progress(), 0

    def argument(self, dtype: str, contents: Numbers) -> Array | Value:
        return self._array(dtype, contents, is_written=True)

    def _array(self, dtype: str, contents: Numbers, is_written: bool) -> Array:
        memory = Memory(self.progress, dtype, contents, is_written)
        return Array(memory, np.arange(contents.size).reshape(contents.shape))

    def going(self, condition: Any) -> Any:
        """Stands around the condition of a `while`, which an edit may have made endless."""
        self._conditions += 1
        if self._conditions > 10 * MAX_TRIPS:
            raise Invalid("a loop is too long")
        return condition

    def grid(self, *extents: Any) -> Iterator[Any]:
        self.progress.grid += 1
        for self.progress.item, item in enumerate(itertools.product(*map(loop, extents))):
            yield item if len(item) > 1 else item[0]

    def empty(self, shape: Any, dtype: str, clear: bool = False, may_alias: Sequence[Array] = ()) -> Array:
        made = self._array(dtype, np.zeros([int(size) for size in shape]), is_written=clear)
        for argument in may_alias:
            argument.memory.alias = made.memory
        return made

    def full(self, shape: Any, value: Any, dtype: str | None = None) -> Value:
        return as_value(value, dtype).broadcast_to(shape)

    def zeros(self, shape: Any, dtype: str = "f32") -> Value:
        return self.full(shape, 0, dtype)

    def arange(self, size: int) -> Value:
        return Value("index", np.arange(int(size)))

    def where(self, condition: Any, when_true: Any, when_false: Any) -> Value:
        holds, (a, b) = as_value(condition, "i1").low, unified(when_true, when_false)
        return Value(a.dtype, np.where(holds, a.low, b.low), np.where(holds, a.high, b.high))

    def cdiv(self, size: Any, step: Any) -> Any:
        return -(-size // step)

    def fma(self, a: Value, b: Any, c: Any) -> Any:
        return a * b + c

    def floor(self, x: Value) -> Value:
        return x.mapped(np.floor)

    def ceil(self, x: Value) -> Value:
        return x.mapped(np.ceil)

    def rsqrt(self, x: Value) -> Any:
        return 1 / self.sqrt(x)

    def dot(self, a: Value, b: Value, acc: Value | None = None) -> Value:
        return dot(a, b, acc)

    unrolled = range
    maximum, minimum = _choosing(np.maximum), _choosing(np.minimum)
    exp, exp2, sqrt = _rising(np.exp, FLUSHED), _rising(np.exp2, FLUSHED), _rising(np.sqrt)
    log, log2 = _rising(np.log, FUNCTION_ERROR), _rising(np.log2, FUNCTION_ERROR)
    tanh = _rising(np.tanh, FUNCTION_ERROR)
    erf = _rising(np.vectorize(math.erf, otypes=[float]), FUNCTION_ERROR)
