"""Compiles several programs at once."""

import queue
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from typing import Self

from mlsysc.compiler import cache, driver
from mlsysc.compiler.options import Options
from mlsysc.compiler.source import Source
from mlsysc.compiler.tuner import records
from mlsysc.compiler.worker import Worker, WorkerLost, available_cores
from mlsysc.errors import CompileError
from mlsysc.runtime import Program

Job = tuple[Source, Options]

MAX_WORKERS = 16
"""Each takes about 200 MiB."""


class Compilers:
    """A pool of processes, which start as they are needed. Leaving its `with` abandons unfinished work."""

    def __init__(self, count: int | None = None, timeout: float | None = None) -> None:
        self.count, self._timeout = count or min(available_cores(), MAX_WORKERS), timeout
        self._workers = [Worker() for _ in range(self.count)]
        self._idle: queue.LifoQueue[Worker] = queue.LifoQueue()
        for worker in self._workers:
            self._idle.put(worker)
        self._threads = ThreadPoolExecutor(self.count)
        self._futures: list[Future[Program]] = []

    def submit(self, source: Source, options: Options) -> Future[Program]:
        """The future may raise `CompileError` or `WorkerLost`."""
        self._futures.append(self._threads.submit(self._build, source, options))
        return self._futures[-1]

    def _build(self, source: Source, options: Options) -> Program:
        worker = self._idle.get()
        try:
            return worker.call(driver.build, source, options, timeout=self._timeout)
        finally:
            self._idle.put(worker)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        while True:  # A thread may start its process just after that was to be stopped.
            finished = all(future.done() for future in self._futures)
            for worker in self._workers:
                worker.stop()
            if finished:
                return


def cached(source: Source, options: Options) -> Program | None:
    if not cache.may_hold(source, options):
        return None
    return cache.fetch(cache.key(source, records.applied(source, options)[0]))


def build_all(jobs: Iterable[Job], progress: str | None = None) -> list[Program | CompileError]:
    """A program or a refusal for each job. Equal jobs compile once. `progress` labels a bar on a terminal.

    The first jobs compile while a generator makes the later ones.
    """
    from tqdm import tqdm  # A first call of an op need not pay for this import.

    order: list[Job] = []
    built: dict[Job, Program | CompileError | None] = {}
    missing: list[Job] = []
    futures: dict[Future[Program], Job] = {}
    with Compilers() as compilers:
        for job in jobs:
            order.append(job)
            if job not in built and built.setdefault(job, cached(*job)) is None:
                missing.append(job)
            if len(missing) > 1 and compilers.count > 1:
                futures |= {compilers.submit(*each): each for each in missing[len(futures) :]}
        hidden = None if progress and missing else True
        with tqdm(desc=progress, total=len(missing), leave=False, disable=hidden) as bar:
            for future in as_completed(futures):
                # A refusal is made again here, where the keys and passes of plugins are known.
                if not isinstance(future.exception(), CompileError | WorkerLost):
                    built[futures[future]] = future.result()
                    bar.update()
            for job in (job for job in missing if built[job] is None):
                built[job] = build_here(*job)
                bar.update()
    return [program for job in order if (program := built[job]) is not None]


def build_here(source: Source, options: Options) -> Program | CompileError:
    try:
        return driver.build(source, options)
    except CompileError as error:
        return error
