"""How far a correct kernel may be from the float64 result."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import ml_dtypes
import numpy as np

from mlsysc.compiler.reference.numbers import FLOATS, spacing

F32_STEPS = 16
"""Spacings of f32 that are allowed for elementwise arithmetic, with its approximate exp and division."""
TERMS_PER_STEP = 16
"""A tensor core truncates its f32 sum once for every so many terms, so errors add up rather than cancel."""
MAX_SUM_STEPS = 4096
FP8_SUM_NOISE = 2.0**-10
"""An fp8 tensor core keeps only about 14 bits of its partial sums."""
SPREADS = 2
"""A few runs seldom meet the worst case, so a kernel may be this many times as far off as they were."""
TF32_NOISE = 2.0**-9
"""With `tf32=1`, both factors of a product are cut to 10 bits."""


@dataclass
class Precision:
    """What was seen of a program's arithmetic while it ran."""

    roundings: Counter[str] = field(default_factory=Counter)
    """For each float type, how many ops compute in it or convert to it."""
    longest_sum: int = 0
    factors: set[str] = field(default_factory=set)
    """The types that products of matrices were taken of."""
    exponentials: bool = False
    weighs: bool = False
    """Whether a contraction comes after an exponential, as in a softmax of a product."""

    def sum_noise(self, inputs: Sequence[str]) -> float:
        """The relative error of arithmetic and sums in f32."""
        noise = spacing("f32") * (F32_STEPS + min(self.longest_sum / TERMS_PER_STEP, MAX_SUM_STEPS))
        has_fp8 = self.factors and any(type.startswith("f8") for type in (*self.factors, *inputs))
        return noise + (FP8_SUM_NOISE if has_fp8 else 0.0)

    def noise(self, outputs: Sequence[str], inputs: Sequence[str]) -> float:
        """The error that may reach an output before its last rounding, relative to its largest value."""
        inner = self.roundings - Counter(outputs)
        if self.weighs:  # A softmax's weights may be rounded like what they weigh.
            inner.update({type for type in inputs if type in FLOATS and not type.startswith("f8")})
        # Each rounding is off by up to half a step, and independent errors add up as squares do.
        steps = (spacing(type) * max(1.0, math.sqrt(count) / 2) for type, count in inner.items())
        return self.sum_noise(inputs) + max(steps, default=0.0)


@dataclass(frozen=True)
class Comparison:
    """How a result differs from what was expected. `worst` is the index that is furthest out of tolerance."""

    wrong: int
    total: int
    max_error: float
    worst: tuple[int, ...]
    rtol: float
    atol: float
    detail: str = ""

    @property
    def ok(self) -> bool:
        return self.wrong == 0

    def __str__(self) -> str:
        limits = f"rtol {self.rtol:.2g}, atol {self.atol:.2g}"
        if self.ok:
            return f"all {self.total} elements match (largest error {self.max_error:.2g}; {limits})"
        return f"{self.wrong} of {self.total} elements differ ({limits}); {self.detail}"


@dataclass(frozen=True)
class Expected:
    """An output's values, and the tolerance `atol + rtol * abs(value)` that it deserves."""

    values: np.ndarray[Any, Any]
    rtol: float
    atol: float
    others: tuple[np.ndarray[Any, Any], ...] = ()
    """What runs that round as a kernel may have given. The tolerance of each element covers their spread."""

    @staticmethod
    def of(values: np.ndarray[Any, Any], type: str, noise: float) -> "Expected":
        """Integers are exact. A float may be off by a step of its type, and by noise from earlier steps."""
        if type not in FLOATS:
            return Expected(values, 0.0, 0.0)
        largest = float(np.max(np.abs(values), where=np.isfinite(values), initial=0.0))
        smallest = float(ml_dtypes.finfo(FLOATS[type]).smallest_subnormal)
        return Expected(values, spacing(type), noise * largest + smallest)

    def _explains(self, got: Any, places: Any, rtol: float, atol: float) -> Any:
        """Which of some elements are no further off than rounding has been seen to take them."""
        wanted = self.values.reshape(-1)[places]
        seen = np.array([wanted, *(other.reshape(-1)[places] for other in self.others)])
        if wanted.dtype != np.float64:
            return (seen.min(0) <= got) & (got <= seen.max(0))
        is_seen = (np.abs(got - seen) <= atol + rtol * np.abs(seen)) & np.isfinite(seen)
        is_seen |= (got == seen) | (np.isnan(got) & np.isnan(seen))
        spread = np.max(np.abs(seen - wanted), 0, where=np.isfinite(seen), initial=0.0)
        return is_seen.any(0) | (np.isfinite(wanted) & (np.abs(got - wanted) <= SPREADS * spread + atol))

    def compare(self, actual: Any, rtol: float | None = None, atol: float | None = None) -> Comparison:
        """Compare an array with these values. NaN and infinities must match exactly."""
        rtol, atol = self.rtol if rtol is None else rtol, self.atol if atol is None else atol
        got, total = np.asarray(actual), self.values.size
        if got.shape != self.values.shape:
            detail = f"the shape is {got.shape}, not {self.values.shape}"
            return Comparison(max(total, 1), total, np.inf, (), rtol, atol, detail)
        if total == 0:
            return Comparison(0, 0, 0.0, (), rtol, atol)
        got, wanted = got.reshape(-1), self.values.reshape(-1)
        with np.errstate(all="ignore"):
            got = got.astype(np.float64) if wanted.dtype == np.float64 else got
            error = np.abs(got.astype(np.float64, copy=False) - wanted)
            if wanted.dtype != np.float64:
                error = np.maximum(error, got != wanted)  # A float64 cannot tell all i64 apart.
            odd = np.flatnonzero(~np.isfinite(error))
            same = (got[odd] == wanted[odd]) | ((got[odd] != got[odd]) & (wanted[odd] != wanted[odd]))
            error[odd] = np.where(same, 0.0, np.inf)
            excess = error - (atol + rtol * np.abs(wanted))
            excess[odd] = error[odd]
            if self.others:
                doubtful = np.flatnonzero(excess > 0)
                excess[doubtful[self._explains(got[doubtful], doubtful, rtol, atol)]] = 0
        at = int(np.argmax(excess))
        worst = tuple(map(int, np.unravel_index(at, self.values.shape)))
        detail = f"at {list(worst)} it is {got[at]}, not {wanted[at]}"
        return Comparison(int(np.sum(excess > 0)), total, float(error.max()), worst, rtol, atol, detail)
