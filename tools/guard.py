"""Makes a command end in a message and a status, whatever goes wrong in it.

MLIR and LLVM abort the process on a failed assertion, which a plugin or damaged bytecode can provoke. So
the command runs in a forked child, and the parent reports its death.
"""

import contextlib
import gc
import os
import signal
import sys
import warnings
from collections.abc import Callable
from typing import NoReturn

from mlsysc.compiler import activity, forking
from mlsysc.compiler.messages import raised_at, refusal, summary, wants_tracebacks
from mlsysc.errors import Error

FAILED = 1
WRONG_USAGE = 2
SIGNALLED = 128
_CRASHES = (signal.SIGABRT, signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGTRAP)
_PR_SET_PDEATHSIG = 1
# With Python's default of 700, a tenth of a compilation goes to scanning freshly imported modules.
_ALLOCATIONS_BETWEEN_COLLECTIONS = 200_000


class UsageError(Error):
    """The flags make no sense together."""


def reporting(command: Callable[[], int]) -> int:
    """Run a command in this process, and give its exit status."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            status = command()
        sys.stdout.flush()
        return status
    except SystemExit as request:
        return request.code if isinstance(request.code, int) else FAILED
    except KeyboardInterrupt:
        return SIGNALLED + signal.SIGINT
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return SIGNALLED + signal.SIGPIPE
    except Exception as failure:
        if wants_tracebacks():
            raise
        print(_describe(failure), file=sys.stderr)
        return WRONG_USAGE if isinstance(failure, UsageError) else FAILED


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"warning: {message}", file=sys.stderr)


def _describe(failure: Exception) -> Exception:
    if isinstance(failure, Error):
        # The runtime's messages are written to follow an exception's name.
        return failure if "error: " in str(failure).partition("\n")[0] else refusal(str(failure))
    if isinstance(failure, MemoryError):
        return refusal(f"out of memory. {failure}".strip(), "use smaller sizes")
    if isinstance(failure, OSError):
        return refusal(failure.strerror or str(failure), at=failure.filename)
    note = "this is a fault in mlsysc; MLSYSC_TRACEBACK=1 shows more"
    return refusal(f"internal error: {summary(failure)}", *raised_at(failure), note)


def _interrupt(number: int, frame: object) -> None:
    signal.signal(number, signal.SIG_IGN)  # Ctrl-C comes twice: from the terminal, and through the parent.
    raise KeyboardInterrupt


def _become_child() -> None:
    signal.signal(signal.SIGINT, _interrupt)
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def guarded(command: Callable[[], int]) -> NoReturn:
    """Run a command as the whole life of this process."""
    # NumPy's BLAS otherwise starts a spinning thread for each core as it is imported.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    with contextlib.suppress(AttributeError):
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        child = None if wants_tracebacks() else os.fork()
    except OSError:
        child = None
    if not child:
        if child == 0:
            _become_child()
        forking.is_allowed = child == 0
        gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
        status = reporting(command)
        gc.freeze()  # Spares the last collection, as the process is about to end.
        sys.exit(status)

    def forward(number: int, frame: object) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(child, number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, forward)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if -status in _CRASHES:
        during = f" while {activity.current()}" if activity.current() else ""
        print(refusal(f"native code crashed ({signal.Signals(-status).name}){during}"), file=sys.stderr)
        status = FAILED
    sys.exit(status if status >= 0 else SIGNALLED - status)
