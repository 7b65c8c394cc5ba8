"""A Python process that runs functions for this one, so that work goes in parallel and may crash or hang.

multiprocessing's pools will not do: a fork inherits a CUDA context that it cannot use, and a spawn runs the
user's script again.
"""

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from mlsysc.compiler.messages import summary
from mlsysc.errors import Error

Result = TypeVar("Result")

# torchrun's variable. Its processes warm up together, and share the cores.
_PROCESSES_ON_MACHINE = "LOCAL_WORLD_SIZE"
# NumPy's BLAS otherwise starts a spinning thread for each core, in every worker.
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1"}


class WorkerLost(Error):
    """The process died, took too long or met an error that is not ours. The next call starts another."""


def available_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    sharers = os.environ.get(_PROCESSES_ON_MACHINE, "")
    return max(1, cores // max(1, int(sharers) if sharers.isdecimal() else 1))


class Worker:
    """One thread at a time may call it. Any thread may stop it."""

    def __init__(self) -> None:
        self._running: tuple[subprocess.Popen[bytes], Connection] | None = None

    def _start(self) -> tuple[subprocess.Popen[bytes], Connection]:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ
                | _ONE_THREAD
                | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            )
            return process, Connection(ours.detach())

    def call(self, function: Callable[..., Result], *args: Any, timeout: float | None = None) -> Result:
        """Run a function that can be imported by its name. An `Error` that it raises is raised here."""
        try:
            process, connection = self._running = self._running or self._start()
        except OSError as error:
            raise WorkerLost(f"no process could be started: {error}") from None
        try:
            connection.send((function, args))
            if not connection.poll(timeout):
                raise WorkerLost(f"it did not finish in {timeout:g} s")
            result, failure = connection.recv()
        except (EOFError, OSError):
            self.stop()
            status = process.returncode or 0
            cause = signal.strsignal(-status) if status < 0 else f"status {status}"
            raise WorkerLost(f"its process ended: {cause}") from None
        except BaseException:
            self.stop()
            raise
        if isinstance(failure, WorkerLost):
            self.stop()
        if failure is not None:
            raise failure
        return result

    def stop(self) -> None:
        running, self._running = self._running, None
        if running:
            running[0].kill()
            running[0].wait()


def _serve(connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides what an interruption ends.
    while True:
        try:
            function, args = connection.recv()
        except EOFError:
            return
        try:
            connection.send((function(*args), None))
        except Error as error:
            connection.send((None, error))
        except Exception as error:
            connection.send((None, WorkerLost(summary(error))))


if __name__ == "__main__":
    from mlsysc.compiler import worker  # The classes that the parent knows are not those of `__main__`.

    worker._serve(Connection(int(sys.argv[1])))
