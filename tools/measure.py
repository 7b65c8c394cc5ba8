"""What `mlsysc bench` does at one size: check each program, look for a peer, and time them together."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tqdm import tqdm

from mlsysc.compiler import check
from mlsysc.compiler.messages import refusal
from mlsysc.errors import CompileError
from mlsysc.runtime import Program, gpus, timing
from mlsysc.runtime.cuda.driver import why_no_gpu
from mlsysc.runtime.workload import Workload, as_torch, torch_mismatch

PEER = "cuBLAS"
# A sweep gives each of its settings at least this much GPU time.
_LEAST_SHARE_OF_SECONDS = 0.1


@dataclass
class Row:
    """One line of the table, and of the JSON."""

    name: str
    is_peer: bool = False
    schedule: str = ""
    check: str | None = None
    """`passed`, `failed` or `skipped`."""
    error: str = ""
    microseconds: float | None = None
    tflops: float | None = None
    gigabytes_per_second: float | None = None
    ratio: float | None = None
    noise: float | None = None


@dataclass(frozen=True)
class Product:
    """A program that turned out to be one matrix product."""

    flops: int
    with_torch: Callable[..., object]


class Session:
    def __init__(
        self,
        compiled: Mapping[str, Program | CompileError],
        *,
        seed: int,
        seconds: float,
        timeout: float,
        check: bool,
    ) -> None:
        if not gpus():
            note = "`mlsysc run --counters` counts traffic and instructions on the simulator"
            raise refusal(f"timing needs a GPU: {why_no_gpu()}", note)
        self._compiled, self._seed, self._timeout, self._check = compiled, seed, timeout, check
        self._seconds = seconds * max(1, _LEAST_SHARE_OF_SECONDS * len(compiled))
        self._first = next(program for program in compiled.values() if isinstance(program, Program))
        self.name = self._first.name
        self.gpu = next((gpu for gpu in gpus() if gpu.runs_ptx(self._first.target)), gpus()[0])
        self.notes: dict[str, None] = {}
        """What was left out and why, each said once."""

    def measure(self, size: check.Size) -> tuple[str, list[Row]]:
        """The arguments' shapes as text, and the rows."""
        with tqdm(total=1.0, leave=False, disable=None, bar_format="{desc} {bar} {percentage:3.0f}%") as bar:
            bar.set_description("checking")
            arguments = check.random_arguments(self._first, check.size_to_time(self._first, size), self._seed)
            workload = Workload(self._first, arguments, self.gpu.ordinal, self._timeout)
            expected = self._expected(arguments)
            rows = [self._checked(name, workload, expected) for name in self._compiled]
            programs = {
                row.name: program
                for row in rows
                if isinstance(program := self._compiled[row.name], Program) and not row.error
            }
            if programs:
                bar.set_description("timing")
                rows += self._time(rows, programs, workload, lambda done: bar.update(done - bar.n))
        return ", ".join(
            "x".join(map(str, x.shape)) if hasattr(x, "shape") else f"{x:g}" for x in arguments
        ), rows

    def _expected(self, arguments: Sequence[Any]) -> Any:
        reference = check.reference_of(self._first) if self._check else None
        if self._check and reference is None:
            self.notes["this program carries no source, so its results were not checked"] = None
        return reference and check.evaluate(reference, arguments)

    def _checked(self, name: str, workload: Workload, expected: Any) -> Row:
        program = self._compiled[name]
        if isinstance(program, CompileError):
            return Row(name, error=str(program))
        results = workload.run(program)
        row = Row(name, schedule=program.last_run.schedule if program.last_run else "", check="skipped")
        if expected:
            written = {index: workload.to_numpy(array) for index, array in workload.written().items()}
            outputs = check.Outputs([*map(workload.to_numpy, results)], written)
            row.error = "\n".join(check.failures(check.compare(expected, outputs)))
            row.check = "failed" if row.error else "passed"
        return row

    def _time(
        self,
        rows: list[Row],
        programs: Mapping[str, Program],
        workload: Workload,
        progress: Callable[[float], object],
    ) -> list[Row]:
        """Fill in the rows of these programs, and give the peer's if there is one."""
        contenders = {name: workload.contender(program) for name, program in programs.items()}
        product = self._product(workload, next(iter(programs.values())))
        if product:
            contenders[PEER] = workload.torch_contender(product.with_torch)
        comparison = timing.compare(
            contenders,
            peer=PEER if product else None,
            seconds=self._seconds,
            ordinal=self.gpu.ordinal,
            timeout=self._timeout,
            progress=progress,
        )
        peers = [Row(PEER, is_peer=True, noise=comparison.noise)] if product else []
        for row in (*rows, *peers):
            if seconds := comparison.seconds.get(row.name):
                row.microseconds, row.ratio = 1e6 * seconds, comparison.ratio(row.name)
                row.gigabytes_per_second = workload.bytes_per_call / seconds / 1e9
                row.tflops = product.flops / seconds / 1e12 if product else None
        return peers

    def _product(self, workload: Workload, program: Program) -> Product | None:
        """Tell a matrix product by its results, which works for any level of IR and for a saved cubin."""
        spec = program.spec
        values = [*spec.arguments, *(spec.values[index] for index in spec.results)]
        ranks = {len(value.shape) for value in values}
        if [value.kind for value in values] != ["argument", "argument", "result"] or ranks not in ({2}, {3}):
            return None
        if values[0].dtype is not values[1].dtype or values[0].dtype.name not in ("f16", "bf16", "f32"):
            return None
        try:
            import torch
        except ImportError:
            torch = None
        if not (torch and torch.cuda.is_available()):
            self.notes["a comparison with cuBLAS needs a CUDA build of PyTorch"] = None
            return None
        result = as_torch(workload.run(program)[0])
        a, b = map(as_torch, workload.sets[0][0])
        for flips in itertools.product((False, True), repeat=2):
            x, y = _oriented(a, b, flips)
            fits = x.shape[-1] == y.shape[-2] and x.shape[:-2] == y.shape[:-2]
            fits = fits and result.shape == (*x.shape[:-1], y.shape[-1]) and result.is_floating_point()
            if fits and not torch_mismatch(result, x.double() @ y.double()):
                return self._with_cublas(a, b, result, flips)
        return None

    def _with_cublas(self, a: Any, b: Any, result: Any, flips: tuple[bool, ...]) -> Product | None:
        import torch

        multiply = torch.mm if a.ndim == 2 else torch.bmm
        widening = {} if result.dtype == a.dtype else {"out_dtype": result.dtype}

        def with_torch(a: Any, b: Any, out: Any) -> object:
            return multiply(*_oriented(a, b, flips), **widening, out=out)

        try:
            with_torch(a, b, result)
        except (TypeError, RuntimeError):
            self.notes[f"this PyTorch has no product of {a.dtype} into {result.dtype} to compare with"] = None
            return None
        return Product(2 * result.numel() * _oriented(a, b, flips)[0].shape[-1], with_torch)


def _oriented(a: Any, b: Any, flips: tuple[bool, ...]) -> tuple[Any, Any]:
    return a.mT if flips[0] else a, b.mT if flips[1] else b
