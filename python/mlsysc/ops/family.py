"""The programs that serve one op at every batch size."""

import bisect
import threading
from collections.abc import Callable, Hashable, Sequence

from mlsysc.compiler.messages import refusal
from mlsysc.compiler.options import Options
from mlsysc.compiler.parallel import build_all
from mlsysc.compiler.source import Source
from mlsysc.errors import CompileError
from mlsysc.runtime import Program, gpus
from mlsysc.runtime.arrays.view import HOST
from mlsysc.runtime.cuda.driver import current_gpu


def resolve_target(target: str | None, home: int) -> str:
    """The target that was asked for, or that of the GPU that holds the arrays or is present."""
    from mlsysc.dialects.target import DEFAULT_TARGET, TARGETS, find_target

    if not isinstance(target, str | None):
        raise refusal(f"target must be a string, not {target!r}")
    if target is not None:
        return find_target(target).name
    gpu = gpus()[home] if home != HOST else current_gpu() or next(iter(gpus()), None)
    return gpu.target if gpu and gpu.target in TARGETS else DEFAULT_TARGET


class Family:
    """Batch sizes fall into buckets. Each bucket has a plan, and buckets with equal plans share a program."""

    def __init__(
        self,
        buckets: Sequence[int],
        plan: Callable[[int], Hashable],
        job: Callable[..., tuple[Source, Options]],
    ) -> None:
        """A bucket is named by its largest size, and the last is open. `job` says how to compile a plan."""
        self._buckets, self._plan, self._job = buckets, plan, job
        self._by_bucket: dict[int, Program | CompileError] = {}
        self._by_plan: dict[Hashable, Program | CompileError] = {}
        self._loaded_on: set[int] = set()
        self._lock = threading.Lock()

    def program(self, size: int, gpu: int | None) -> Program:
        """With a `gpu`, the first call readies every bucket, since loading a module may synchronise."""
        bucket = bucket_of(size, self._buckets)
        with self._lock:
            self._compile(self._buckets if gpu is not None else [bucket])
            found = self._by_bucket[bucket]
            if isinstance(found, CompileError):
                raise CompileError(str(found))
            if gpu is not None and gpu not in self._loaded_on:
                for program in self._by_plan.values():
                    if isinstance(program, Program):
                        program.preload(gpu)
                self._loaded_on.add(gpu)
        return found

    def _compile(self, buckets: Sequence[int]) -> None:
        """A schedule that suits only some sizes is refused when one of the others comes."""
        plans = {}
        for bucket in (bucket for bucket in buckets if bucket not in self._by_bucket):
            try:
                plans[bucket] = self._plan(bucket)
            except CompileError as error:
                self._by_bucket[bucket] = error
        if new := [plan for plan in dict.fromkeys(plans.values()) if plan not in self._by_plan]:
            self._by_plan.update(zip(new, build_all([self._job(plan) for plan in new]), strict=True))
        self._by_bucket.update({bucket: self._by_plan[plan] for bucket, plan in plans.items()})


def bucket_of(size: int, buckets: Sequence[int]) -> int:
    return buckets[min(bisect.bisect_left(buckets, size), len(buckets) - 1)]
