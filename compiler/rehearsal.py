"""Tries native code on a user's input in a forked copy of this process, where a crash does no harm.

MLIR and LLVM abort on a failed assertion, and overflow the stack on deep input. No list of such inputs is
complete. A fork costs milliseconds, where a new process would have to import MLIR again.
"""

import contextlib
import faulthandler
import os
import resource
import signal
import tempfile
import warnings
from collections.abc import Callable
from typing import IO, NoReturn

from mlsysc.compiler.messages import refusal

TIMEOUT_SECONDS = 30
"""Of processor time."""
_MOST_SHOWN = 300


def rehearse(action: Callable[[], object], doing: str, at: str) -> None:
    """Raise `CompileError` if `action` would end the process, or never return. Its exceptions are ignored."""
    try:
        with tempfile.TemporaryFile() as said:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # About other threads, whose locks the child does not take.
                child = os.fork() or _act(action, said)
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            said.seek(0)
            lines = said.read().decode(errors="replace").splitlines()
    except OSError:
        return
    if status == -signal.SIGPROF:
        raise refusal(f"{doing} takes longer than the limit of {TIMEOUT_SECONDS} s", at=at)
    if status:
        cause = signal.strsignal(-status) if status < 0 else f"status {status}"
        reasons = [line[-_MOST_SHOWN:] for line in lines if "Assertion" in line or "LLVM ERROR" in line]
        raise refusal(f"native code crashed ({cause}) while {doing}", *reasons[:1], at=at)


def _act(action: Callable[[], object], said: IO[bytes]) -> NoReturn:
    with contextlib.suppress(BaseException):
        faulthandler.disable()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        for descriptor in (1, 2):
            os.dup2(said.fileno(), descriptor)
        signal.signal(signal.SIGPROF, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_PROF, TIMEOUT_SECONDS)
        action()
    os._exit(0)
