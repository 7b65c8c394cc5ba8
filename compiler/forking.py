"""Runs functions side by side in forked copies of this process, which start with all of its memory."""

import os
import pickle
import signal
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import IO, NoReturn, TypeVar

Result = TypeVar("Result")

is_allowed = False
"""The commands set this. Another program may have threads that hold locks, or gigabytes of pages to copy."""


def side_by_side(
    tasks: Sequence[Callable[[], Result]], meanwhile: Callable[[], object]
) -> list[Result] | None:
    """The results, or None if a task failed or printed anything. Done again here, it can say why."""
    children: list[tuple[int, IO[bytes], IO[bytes]]] = []
    with ExitStack() as files:
        try:
            for task in tasks:
                result, printed = (files.enter_context(tempfile.TemporaryFile()) for _ in range(2))
                children.append((os.fork() or _serve(task, result, printed), result, printed))
            meanwhile()
            results = []
            while children:
                status = os.waitpid(children[0][0], 0)[1]
                _, answer, output = children.pop(0)
                if status or os.fstat(output.fileno()).st_size:
                    return None
                answer.seek(0)
                results.append(pickle.load(answer))
            return results
        except OSError:
            return None
        finally:
            for child, _, _ in children:
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)


def _serve(task: Callable[[], object], result: IO[bytes], printed: IO[bytes]) -> NoReturn:
    status = 1
    try:
        for descriptor in (1, 2):
            os.dup2(printed.fileno(), descriptor)
        pickle.dump(task(), result)
        result.flush()
        status = 0
    finally:
        os._exit(status)
