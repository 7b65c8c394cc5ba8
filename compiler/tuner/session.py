"""One tuning from start to end: search, show progress and keep the record."""

import functools
import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

import mlsysc
from mlsysc.compiler import check
from mlsysc.compiler.messages import refusal
from mlsysc.compiler.parallel import Compilers
from mlsysc.compiler.tuner import records
from mlsysc.compiler.tuner.search import Search, Space, Tuning
from mlsysc.compiler.tuner.trials import GpuTrack, Track, Trials
from mlsysc.runtime import Program, gpus
from mlsysc.runtime.arguments import bind
from mlsysc.runtime.arrays.libraries import NUMPY
from mlsysc.runtime.arrays.view import HOST, View
from mlsysc.runtime.cuda.driver import Gpu, current_gpu, wait, why_no_gpu
from mlsysc.runtime.cuda.memory import transfer

DEFAULT_SECONDS = 60.0
DEFAULT_TIMEOUT = 5.0
COMPILE_TIMEOUT = 60.0

Maker = Callable[[Program], Track]
Recorder = Callable[[Tuning, dict[str, Any]], Path]
"""Writes the records of a result, with facts for people."""


def check_seconds(**limits: Any) -> None:
    for name, seconds in limits.items():
        if not (isinstance(seconds, int | float) and 0 < seconds < math.inf):
            raise refusal(f"{name} must be a positive number, not {seconds!r}")


def gpu_for(target: str, home: int = HOST) -> Gpu:
    cards = [gpus()[home]] if home != HOST else [gpu for gpu in (current_gpu(), *gpus()) if gpu]
    for gpu in cards:
        if gpu.runs_ptx(target):
            return gpu
    reason = f"no GPU here runs {target}" if cards else why_no_gpu()
    raise refusal(
        f"tuning needs a GPU: {reason}", f"records from another machine work here: set {records.VARIABLE}"
    )


def on_gpu(
    default: Program, arguments: Sequence[Any], size: check.Size, seed: int, timeout: float
) -> tuple[Maker, str]:
    """A track with copies of the arguments, or else with random ones, and the name of its GPU."""
    copies, home = [], HOST
    if arguments:
        binding = bind(default.spec, arguments, None)
        if (home := binding.library.device) != HOST:
            wait(None, home, binding.library.stream())
        copies = [_on_host(binding.given[value.index]) for value in default.spec.arguments]
    gpu = gpu_for(default.target, home)
    make = functools.partial(
        GpuTrack, arguments=copies, size=size, seed=seed, gpu=gpu.ordinal, timeout=timeout
    )
    return make, gpu.name


def _on_host(operand: Any) -> Any:
    if not isinstance(operand, View):
        return operand
    copy = NUMPY.empty(operand.shape, operand.dtype)
    (NUMPY.copy if operand.device == HOST else transfer)(NUMPY.view(copy), operand)
    return copy


def tune(
    space: Space,
    default: Program,
    track: tuple[Maker, str],
    record: str | Recorder | None,
    seconds: float,
    *,
    started: float | None = None,
    jobs: int | None = None,
    progress: bool | None = None,
    about: str = "",
) -> Tuning:
    """`record` names the record to write, or writes it. `progress` is by default shown on a terminal."""
    started = time.monotonic() if started is None else started
    make, gpu = track
    if record:
        records.prepare()
    trials, hidden = Trials(make, default), None if progress is None else not progress
    layout = "{desc} {bar} {n:.0f}/{total:.0f} s"
    with tqdm(desc="tuning", total=seconds, leave=False, disable=hidden, bar_format=layout) as bar:

        def show(count: int, speedup: float) -> None:
            bar.set_description_str(
                f"tuning {default.name}: {count} tried, best {speedup:.3f}x", refresh=False
            )
            bar.update(min(time.monotonic() - started, seconds) - bar.n)

        try:
            with Compilers(jobs, COMPILE_TIMEOUT) as compilers:
                tuning = Search(space, default, compilers, trials).run(seconds, started + seconds, show)
        finally:
            trials.close()
    if record:
        facts = {"function": default.name, "sizes": about, "gpu": gpu, "mlsysc": mlsysc.__version__}
        times = {"microseconds": tuning.microseconds, "default_microseconds": tuning.default_microseconds}
        if isinstance(record, str):
            tuning.record = records.save(record, tuning.schedule or str(space.start), facts | times)
        else:
            tuning.record = record(tuning, facts | times)
    return tuning
