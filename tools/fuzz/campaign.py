"""Tries many cases in worker processes, which may crash or hang, and then shrinks those that failed."""

import contextlib
import itertools
import queue
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from mlsysc.compiler.worker import Worker, WorkerLost
from mlsysc.tools.fuzz.case import Case
from mlsysc.tools.fuzz.draw import Request, draw_case
from mlsysc.tools.fuzz.linalg import linalg_text
from mlsysc.tools.fuzz.shrink import shrunk
from mlsysc.tools.fuzz.trial import Verdict, judge

Item = TypeVar("Item")


@dataclass
class Failure:
    name: str
    case: Case
    verdict: Verdict

    def path(self, folder: Path) -> Path:
        return folder / f"{self.verdict.kind}_{self.name}.py"

    def write(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.path(folder).write_text(self.case.text(f"{self.verdict.kind}: {self.verdict.message}"))
        if self.case.form != "lang":
            self.path(folder).with_suffix(".mlir").write_text(linalg_text(self.case))


def _judge(worker: Worker, case: Case, device: str | None, timeout: float) -> Verdict:
    try:
        verdict = worker.call(judge, case, device, timeout=timeout)
    except WorkerLost as lost:
        return Verdict("hung" if "did not finish" in str(lost) else "crashed", str(lost))
    if device == "gpu" and verdict.kind in ("crashed", "hung"):
        worker.stop()  # A fault spoils its CUDA context.
    return verdict


def _shrink(failure: Failure, folder: Path, device: str, timeout: float, seconds: float) -> None:
    """Rewrite a failure's file with ever smaller cases. It runs in a worker, and has one of its own."""
    worker, deadline = Worker(), time.monotonic() + seconds

    def still_fails(case: Case) -> bool:
        if time.monotonic() > deadline:
            raise TimeoutError
        verdict = _judge(worker, case, None if failure.verdict.kind == "refused" else device, timeout)
        if verdict.cause == failure.verdict.cause:
            failure.verdict = verdict
        return verdict is failure.verdict

    with contextlib.suppress(TimeoutError):
        for smaller in shrunk(failure.case, still_fails):
            failure.case = smaller
            failure.write(folder)
    worker.stop()


@dataclass
class Campaign:
    device: str
    folder: Path
    jobs: int
    timeout: float
    """The seconds after which one case counts as hung."""
    counts: Counter[str] = field(default_factory=Counter)
    failures: list[Failure] = field(default_factory=list)
    undrawn: list[int] = field(default_factory=list)
    """The seeds on which the generator itself failed."""

    def __post_init__(self) -> None:
        self._workers = [Worker() for _ in range(self.jobs)]
        self._deadline, self._lock = 0.0, threading.Lock()

    def _each(self, work: Callable[[Worker, Item], None], items: Iterable[Item], seconds: float) -> None:
        """Deal items to the workers until none is left or the time is up."""
        self._deadline, left = time.monotonic() + seconds, queue.SimpleQueue[Item]()
        for item in items:
            left.put(item)

        def serve(worker: Worker) -> None:
            with contextlib.suppress(queue.Empty):
                while time.monotonic() < self._deadline:
                    work(worker, left.get_nowait())

        with ThreadPoolExecutor(self.jobs) as threads:
            try:
                list(threads.map(serve, self._workers))
            except BaseException:
                self._deadline = 0
                self.close()
                raise

    def _try(self, worker: Worker, name: str, case: Case) -> None:
        failure = Failure(name, case, _judge(worker, case, self.device, self.timeout))
        with self._lock:
            self.counts[failure.verdict.kind] += 1
            if failure.verdict.is_failure and self._deadline:  # Not one that an interruption caused.
                self.failures.append(failure)
                failure.write(self.folder)

    def draw(self, request: Request, seeds: range, seconds: float) -> None:
        """Try the case of each seed."""

        def attempt(worker: Worker, seed: int) -> None:
            try:
                case = worker.call(draw_case, seed, request)
            except WorkerLost as lost:
                print(f"error: the generator failed on seed {seed}: {lost}", file=sys.stderr)
                self.undrawn.append(seed)
            else:
                self._try(worker, str(seed), case)

        self._each(attempt, seeds, seconds)

    def repeat(self, cases: dict[str, Case], seconds: float) -> None:
        """Try cases that were kept, by name."""
        self._each(lambda worker, name: self._try(worker, name, cases[name]), cases, seconds)

    def by_cause(self) -> dict[str, list[Failure]]:
        """The failures, with the shortest of each cause first."""
        groups: dict[str, list[Failure]] = {}
        for failure in sorted(self.failures, key=lambda failure: len(failure.case.source)):
            groups.setdefault(failure.verdict.cause, []).append(failure)
        return dict(sorted(groups.items()))

    def shrink(self, seconds: float) -> None:
        """Shrink one failure of each cause, then a second, and so on."""

        def attempt(worker: Worker, failure: Failure) -> None:
            left = self._deadline - time.monotonic()
            try:
                worker.call(_shrink, failure, self.folder, self.device, self.timeout, left)
            except WorkerLost as lost:
                print(f"warning: could not shrink {failure.path(self.folder)}: {lost}", file=sys.stderr)

        rounds: Iterator[tuple[Failure | None, ...]] = itertools.zip_longest(*self.by_cause().values())
        self._each(attempt, filter(None, itertools.chain(*rounds)), seconds)

    def close(self) -> None:
        for worker in self._workers:
            worker.stop()
