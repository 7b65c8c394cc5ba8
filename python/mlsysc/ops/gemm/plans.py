"""Decides which schedule serves a product at each batch size: a tuning record's, or the heuristic's."""

import dataclasses
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from mlsysc._api import schedule_text
from mlsysc.compiler import driver
from mlsysc.compiler.options import Options
from mlsysc.compiler.source import Source
from mlsysc.compiler.tuner import records
from mlsysc.errors import CompileError
from mlsysc.ops.gemm import forms
from mlsysc.ops.gemm.forms import ProductForm
from mlsysc.ops.places import resolve_target

if TYPE_CHECKING:
    from mlsysc.dialects.schedule import Schedule

BUCKETS: tuple[int, ...] = (16, 32, 64, 96, 128, 160, 192, 256, 320, *range(384, 769, 128))
BUCKETS += (*range(1024, 2049, 256), *range(2560, 4609, 512), 5632, 6656, 8192)
"""The batch sizes that tuning records are kept for. A size belongs to the next one up, or to the last."""


@dataclass(frozen=True)
class Planner:
    """All that a product's programs depend on. MLIR is imported only when one is first needed."""

    form: ProductForm
    target: str
    request: str

    @property
    def buckets(self) -> tuple[int, ...]:
        """A grouped product goes by the rows of an average group."""
        return tuple(bucket * (self.form.groups or 1) for bucket in BUCKETS)

    def bucket_of(self, size: int) -> int:
        return next((bucket for bucket in self.buckets if size <= bucket), self.buckets[-1])

    def record(self, bucket: int) -> str:
        form = json.dumps(dataclasses.astuple(self.form))
        return records.key("product", form, bucket, self.target, self.request)

    def ranked(self, size: int, keys: str = "") -> "list[Schedule]":
        from mlsysc.ops.gemm import schedules

        return schedules.ranked(self.form, size, self.target, f"{keys},{self.request}")

    def job(self, schedule: "Schedule") -> tuple[Source, Options]:
        from mlsysc.ops.gemm import schedules

        return schedules.source(self.form, schedule), Options(self.target, self.request, tuned=False)

    def tuned(self, bucket: int) -> "Schedule | None":
        if (tuned := records.find(self.record(bucket))) is None:
            return None
        try:
            schedule = self.ranked(bucket, tuned)[0]
            driver.build(*self.job(schedule))
        except CompileError as error:
            records.ignore_refused(self.record(bucket), error)
            return None
        return schedule

    def portfolio(self) -> "list[Schedule]":
        from mlsysc.ops.gemm import schedules

        return schedules.portfolio(self.form, self.target, self.request)

    def fastest_first(self, size: int, among: "list[Schedule]") -> "list[Schedule]":
        """Those that may serve this size, by the model."""
        from mlsysc.ops.gemm import schedules

        times = schedules.times(self.form, size, among, self.target, self.request)
        return [among[n] for n in times.argsort(kind="stable") if times[n] < math.inf]


@dataclass(frozen=True)
class ProductCall:
    """One call, checked."""

    planner: Planner
    batch_size: int
    home: int
    """The number of the GPU that holds the arrays, or `HOST`."""

    @property
    def bucket(self) -> int:
        return self.planner.bucket_of(self.batch_size)

    def default(self) -> "Schedule":
        """What a GPU runs at this batch size when there is no record."""
        return self.planner.fastest_first(self.batch_size, self.planner.portfolio())[0]

    def job(self) -> tuple[Source, Options]:
        return self.planner.job(self.default())

    def arguments(self, arrays: Mapping[str, Any]) -> list[Any]:
        """The arrays as the program takes them."""
        operands = self.planner.form.operands
        return [arrays[name].swapaxes(-1, -2) if each.flipped else arrays[name] for name, each in operands]

    def tune(self, arrays: Mapping[str, Any], seconds: float, progress: bool | None) -> bool:
        """Write the record for this batch size's bucket, unless it exists. Says whether it did."""
        from mlsysc.compiler.tuner import session
        from mlsysc.compiler.tuner.search import Space
        from mlsysc.dialects.schedule import Schedule

        session.check_seconds(seconds=seconds)
        planner, record = self.planner, self.planner.record(self.bucket)
        if not self.batch_size or records.find(record) is not None:
            return False

        def job(keys: Schedule) -> tuple[Source, Options]:
            source, options = planner.job(planner.ranked(self.bucket, str(keys))[0])
            return source, replace(options, cache=False)

        start, fixed = self.default(), frozenset(Schedule.parse(planner.request))
        space = Space(job, planner.ranked(self.batch_size), fixed, start)
        default, arguments = driver.build(*planner.job(start)), self.arguments(arrays)
        track = session.on_gpu(default, arguments, None, 0, session.DEFAULT_TIMEOUT)
        sizes = ", ".join("x".join(map(str, getattr(each, "shape", ()))) for each in arguments)
        session.tune(space, default, track, record, seconds, progress=progress, about=sizes)
        return True


def describe(
    arrays: Mapping[str, Any],
    out: Any = None,
    activation: str | None = None,
    dtype: Any = None,
    tf32: bool = False,
    target: str | None = None,
    schedule: Any = None,
    open_k: bool = False,
) -> ProductCall:
    given = {name: array for name, array in arrays.items() if array is not None}
    form, batch_size, home = forms.read(given, activation, dtype, out, open_k)
    request = ",".join(filter(None, ["tf32=1" if tf32 else "", schedule_text(schedule)]))
    return ProductCall(Planner(form, resolve_target(target, home), request), batch_size, home)
