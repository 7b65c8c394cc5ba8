"""The right results of a case: its source is run as plain Python, with NumPy standing in for `lang`.

Nothing here comes from the tracer or the compiler. It also decides whether a program is valid, which lets
the generator and the shrinker try things that may not be.
"""

import math
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mlsysc.tools.fuzz.case import Case
from mlsysc.tools.fuzz.reference.arrays import Array
from mlsysc.tools.fuzz.reference.language import Language, loop
from mlsysc.tools.fuzz.reference.numbers import FLOATS, FP8, TYPES, Invalid, Numbers, rounded
from mlsysc.tools.fuzz.reference.tensors import TensorLanguage
from mlsysc.tools.fuzz.reference.values import Value, as_value

__all__ = ["Evaluation", "Expected", "Invalid", "evaluate", "variables"]

DEFAULT_RANGE = (-2, 3)
MAX_ELEMENTS = 1 << 20


@dataclass(frozen=True)
class Expected:
    """An array after a call. Where `written` is false, it may hold anything."""

    dtype: str
    low: Numbers
    high: Numbers
    written: Numbers

    def complaint(self, got: Numbers) -> str | None:
        """What is wrong with an array, if anything."""
        if got.shape != self.low.shape:
            return f"has the shape {got.shape}, not {self.low.shape}"
        got = got.astype(self.low.dtype)
        is_right = (self.low <= got) & (got <= self.high) | np.isnan(self.low) & np.isnan(got)
        wrong = np.argwhere(self.written & ~is_right)
        if not len(wrong):
            return None
        first, last = (tuple(map(int, wrong[end])) for end in (0, -1))
        right = " to ".join(dict.fromkeys(str(end[first]) for end in (self.low, self.high)))
        return f"has {len(wrong)} of {got.size} wrong, from {first} to {last}: {got[first]} should be {right}"


@dataclass(frozen=True)
class Evaluation:
    arguments: dict[str, Any]
    results: list[Expected]
    afterwards: dict[int, Expected]
    """What the array arguments hold after the call, by position."""


def _expected(array: Array | Value) -> Expected:
    elements = array.memory if isinstance(array, Array) else array
    low, high = (
        rounded(end, array.dtype) if array.dtype in FLOATS else end for end in (elements.low, elements.high)
    )
    written = array.memory.written if isinstance(array, Array) else np.full(array.shape, True)
    return Expected(array.dtype, *(part.reshape(array.shape) for part in (low, high, written)))


def _contents(case: Case, name: str, dtype: str, shape: list[int]) -> Numbers:
    """Whole numbers that depend on the name alone. `RandomState` is the same in every release of NumPy."""
    if math.prod(shape) > MAX_ELEMENTS:
        raise Invalid("an array is too large")
    low, high = (0, 2) if dtype == "i1" else case.ranges.get(name, DEFAULT_RANGE)
    chance = np.random.RandomState(zlib.crc32(name.encode()))
    numbers = chance.randint(low, high, shape, np.int64)
    if name in case.specials:  # A store converts, and would saturate an infinity in fp8.
        specials = chance.choice([math.nan, *[math.inf, -math.inf] * (dtype not in FP8)], shape)
        numbers = np.where(chance.random_sample(shape) < case.specials[name], specials, numbers)
    return np.asarray(numbers).astype(TYPES[dtype])


def _run(case: Case, call: Mapping[str, Any]) -> tuple[dict[str, Any], list[Any], Any]:
    """The arguments in NumPy, the same as the program has left them, and what it returned."""
    language = Language() if case.form == "lang" else TensorLanguage()
    case = replace(case, source=re.sub(r"while (.*):", r"while lang.going(\1):", case.source))
    program, arguments = case.program(language, TYPES, range=loop), {}
    values: list[Any] = []
    for name, type in program.__annotations__.items():
        if isinstance(type, str):
            arguments[name] = call[name]
            values.append(as_value(call[name], type))
        else:
            dtype, *sizes = type
            arguments[name] = _contents(case, name, dtype, [call.get(size, size) for size in sizes])
            values.append(language.argument(dtype, arguments[name]))
    with np.errstate(all="ignore"):
        return arguments, values, program(*values)


def evaluate(case: Case) -> list[Evaluation]:
    """The arguments and right results of each call. Raises `Invalid` unless the program has such results."""
    return [
        Evaluation(
            arguments,
            list(map(_expected, results)),
            {
                at: _expected(value)
                for at, (value, given) in enumerate(zip(values, arguments.values(), strict=True))
                if isinstance(given, np.ndarray)
            },
        )
        for arguments, values, results in (_run(case, call) for call in case.calls)
    ]


def variables(case: Case) -> dict[str, Value]:
    """What the program's variables hold at the end of its first call."""
    probe = replace(case, source=case.source.rpartition("return")[0] + "return locals()")
    return {name: item for name, item in _run(probe, case.calls[0])[2].items() if isinstance(item, Value)}
