"""Runs candidates in a process of their own, since a fault or a hang leaves a CUDA context unusable."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from mlsysc.compiler import check
from mlsysc.compiler.worker import Worker
from mlsysc.errors import Error
from mlsysc.runtime import Program, timing
from mlsysc.runtime.workload import Workload

LEAST_TOLERANCE = 1e-3
"""Schedules add in different orders."""
_SAMPLES = 2**16
# For a process to start, copy the arrays and compare the results, on top of the time for kernels.
_GRACE_SECONDS = 60.0


class Track(Protocol):
    """Where programs run. It is made in the trials' process."""

    def outputs(self, program: Program) -> list[Any]:
        """What one call writes, as NumPy arrays."""

    def seconds(self, programs: Mapping[str, Program], budget: float) -> dict[str, float]:
        """The time of one call of each."""


class GpuTrack:
    def __init__(
        self,
        program: Program,
        arguments: Sequence[Any],
        size: check.Size,
        seed: int,
        gpu: int,
        timeout: float,
    ) -> None:
        """With no `arguments`, they are drawn at random."""
        self._gpu, self._timeout = gpu, timeout
        self._workload = Workload(
            program, arguments or check.random_arguments(program, size, seed), gpu, timeout
        )

    def outputs(self, program: Program) -> list[Any]:
        arrays = [*self._workload.run(program), *self._workload.written().values()]
        return list(map(self._workload.to_numpy, arrays))

    def seconds(self, programs: Mapping[str, Program], budget: float) -> dict[str, float]:
        contenders = {name: self._workload.contender(program) for name, program in programs.items()}
        return timing.compare(contenders, seconds=budget, ordinal=self._gpu, timeout=self._timeout).seconds


def mismatch(actual: Any, wanted: Any) -> str:
    """How an output differs from the default schedule's by more than rounding explains, or nothing."""
    import ml_dtypes

    actual, wanted = np.ravel(actual), np.ravel(wanted)
    words = f"u{wanted.itemsize}"
    # Most schedules add in the same order, and this keeps their check quick.
    places = np.flatnonzero(actual.view(words) != wanted.view(words))
    if len(places) and wanted.dtype.kind not in "iub":
        tolerance = max(2 * float(ml_dtypes.finfo(wanted.dtype).eps), LEAST_TOLERANCE)
        sample = wanted[:: len(wanted) // _SAMPLES | 1].astype(np.float64)
        # Sums cancel, so the error of an element near zero follows the size of the typical one.
        typical = np.sqrt(np.square(sample[np.isfinite(sample)]).sum() / len(sample))
        ours, theirs = actual[places].astype(np.float64), wanted[places].astype(np.float64)
        places = places[~np.isclose(ours, theirs, tolerance, tolerance * typical, equal_nan=True)]
    if not len(places):
        return ""
    first = places[0]
    example = f"element {first} is {actual[first]}, not {wanted[first]}"
    return f"{len(places)} of {len(wanted)} elements differ; {example}"


# The state of the trials' process.
_track: Track
_wanted: list[Any]
_passed: dict[str, Program] = {}


def _open(make: Callable[[Program], Track], default: Program, passed: dict[str, Program]) -> None:
    global _track, _wanted
    _track = make(default)
    _wanted = _track.outputs(default)
    _passed.update(passed)


def _check(name: str, program: Program) -> str:
    problems = [mismatch(*pair) for pair in zip(_track.outputs(program), _wanted, strict=True)]
    if not any(problems):
        _passed[name] = program
    return next(filter(None, problems), "")


def _time(names: Sequence[str], budget: float) -> dict[str, float]:
    return _track.seconds({name: _passed[name] for name in names}, budget)


class TrialFailed(Error):
    """A candidate faulted, hung or took its process down."""


class Trials:
    """The default program goes by the empty name. If it does not run, that error is raised as it is."""

    def __init__(
        self, make: Callable[[Program], Track], default: Program, patience: float = _GRACE_SECONDS
    ) -> None:
        self._make, self._patience, self._worker = make, patience, Worker()
        self._passed, self._is_open = {"": default}, False

    def open(self) -> None:
        if not self._is_open:
            self._worker.call(_open, self._make, self._passed[""], self._passed)
            self._is_open = True

    def close(self) -> None:
        self._worker.stop()
        self._is_open = False

    def _call(self, function: Callable[..., Any], *args: Any, seconds: float = 0.0) -> Any:
        self.open()
        try:
            return self._worker.call(function, *args, timeout=self._patience + seconds)
        except Error as error:
            self.close()
            raise TrialFailed(str(error)) from None

    def check(self, name: str, program: Program) -> str:
        """Why a candidate's results are wrong, or nothing."""
        if not (problem := self._call(_check, name, program)):
            self._passed[name] = program
        return problem

    def time(self, names: Sequence[str], budget: float) -> dict[str, float]:
        """Time candidates that have passed their check against each other."""
        return self._call(_time, names, budget, seconds=budget)
