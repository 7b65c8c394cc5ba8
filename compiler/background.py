"""Programs that compile in other processes, and load on a GPU, while the caller goes on."""

import atexit
import contextlib
import threading
from collections import deque
from collections.abc import Callable

from mlsysc.compiler import driver, parallel
from mlsysc.compiler.worker import Worker, available_cores
from mlsysc.errors import CompileError, Error, LaunchError
from mlsysc.runtime import Program


class Pending:
    """One job, which whoever needs it first does."""

    def __init__(self, job: Callable[[], parallel.Job], gpu: int | None) -> None:
        self._job, self._gpu, self._lock = job, gpu, threading.Lock()
        self.result: Program | CompileError | None = None
        """Set once the program is loaded too."""

    def get(self, worker: Worker | None = None) -> Program | CompileError:
        """Wait if the job is under way, and otherwise do it, in this process or in `worker`."""
        with self._lock:
            if self.result is None:
                job = self._job()
                if worker is None:
                    built = parallel.build_here(*job)
                else:
                    built = parallel.cached(*job) or worker.call(driver.build, *job)
                if self._gpu is not None and isinstance(built, Program):
                    with contextlib.suppress(LaunchError):  # The call that needs this program will report it.
                        built.preload(self._gpu)
                self.result = built
            return self.result


class _Crew:
    """Threads that each drive a compiler's process. They end when there is no work, to free its memory."""

    def __init__(self) -> None:
        self._waiting: deque[Pending] = deque()
        self._unfinished: dict[Pending, None] = {}
        self._threads: dict[threading.Thread, Worker] = {}
        self._lock = threading.Lock()

    def start(self, pending: Pending) -> None:
        with self._lock:
            self._waiting.append(pending)
            self._unfinished[pending] = None
            # One core is the caller's.
            if len(self._threads) < max(1, min(available_cores() - 1, parallel.MAX_WORKERS)):
                thread = threading.Thread(target=self._work, name="mlsysc compiler", daemon=True)
                self._threads[thread] = Worker()
                thread.start()

    def _work(self) -> None:
        thread = threading.current_thread()
        while True:
            with self._lock:
                if not self._waiting:
                    worker = self._threads.pop(thread)
                    break
                pending, worker = self._waiting.popleft(), self._threads[thread]
            # What fails there is done again by whoever needs it, where the keys of plugins are known.
            with contextlib.suppress(Error):
                pending.get(worker)
                self._unfinished.pop(pending, None)
        worker.stop()

    def finish(self) -> None:
        """Wait for all jobs. This thread helps, from the other end of the queue."""
        while unfinished := list(self._unfinished):
            for pending in reversed(unfinished):
                pending.get()
                self._unfinished.pop(pending, None)

    def abandon(self) -> None:
        """A thread must not be in the driver when the process ends."""
        self._waiting.clear()
        while running := list(self._threads.items()):
            for thread, worker in running:
                worker.stop()
                thread.join(timeout=0.01)
                if not thread.is_alive():
                    self._threads.pop(thread, None)


_crew = _Crew()
start, finish = _crew.start, _crew.finish
atexit.register(_crew.abandon)
