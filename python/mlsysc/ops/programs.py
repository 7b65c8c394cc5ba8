"""An op's programs for all sizes: the one that a call needs comes first, and the rest in the background."""

import sys
import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import Generic, TypeVar

from mlsysc.compiler import background
from mlsysc.compiler.parallel import Job
from mlsysc.errors import CompileError
from mlsysc.runtime import Program

Key = TypeVar("Key", bound=Hashable)


def warm_up() -> None:
    """Wait until every op that has been called on a GPU has its programs for all sizes ready."""
    background.finish()


class Programs(Generic[Key]):
    """Those of one form of an op, on one GPU or, with None, on the simulator."""

    def __init__(self, job: Callable[[Key], Job], gpu: int | None) -> None:
        self._job, self._gpu = job, gpu
        self._pending: dict[Key, background.Pending] = {}
        self._lock, self._has_started = threading.Lock(), False

    def best(self, choices: Sequence[Key], others: Iterable[Key] = ()) -> tuple[Program, bool]:
        """A program for a call, and whether later calls like it should keep using that one.

        `choices` may all serve the call, and the best comes first. `others` are those that other calls may
        need, and a GPU starts on them next. Until the best is ready, the best that is ready stands in.
        """
        found = self._best(choices)
        with self._lock:
            for key in () if self._gpu is None or self._has_started else others:
                if key not in self._pending:
                    background.start(self._entry(key))
            self._has_started = True
        return found

    def _best(self, choices: Sequence[Key]) -> tuple[Program, bool]:
        with self._lock:
            may_stand_in = self._gpu is not None and not _is_capturing()
            results = [self._pending[key].result if key in self._pending else None for key in choices]
        for position, result in enumerate(results if may_stand_in else ()):
            if isinstance(result, Program):
                return result, None not in results[:position]
        for key in choices:  # A request may suit only some of them.
            if isinstance(result := self.get(key), Program):
                return result, True
        raise CompileError(str(self.get(choices[0])))

    def get(self, key: Key) -> Program | CompileError:
        with self._lock:
            pending = self._entry(key)
        return pending.get()

    def _entry(self, key: Key) -> background.Pending:
        if key not in self._pending:
            self._pending[key] = background.Pending(partial(self._job, key), self._gpu)
        return self._pending[key]


def _is_capturing() -> bool:
    """A CUDA graph would keep a stand-in for ever."""
    torch = sys.modules.get("torch")
    return (
        torch is not None and torch.cuda.is_initialized() and bool(torch.cuda.is_current_stream_capturing())
    )
