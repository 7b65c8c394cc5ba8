"""The arrays of a benchmark: enough copies to exceed L2, and outputs that start as NaN. Internal."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from mlsysc.errors import LaunchError
from mlsysc.runtime import timing
from mlsysc.runtime.arguments import bind
from mlsysc.runtime.arrays.dlpack import DLPack
from mlsysc.runtime.arrays.libraries import NUMPY
from mlsysc.runtime.arrays.view import HOST, Library, View
from mlsysc.runtime.cuda.device import POISON
from mlsysc.runtime.cuda.driver import active, call, gpu_numbered
from mlsysc.runtime.cuda.memory import transfer
from mlsysc.runtime.program import Program

# The inputs of all sets add up to this many times the L2 cache, unless they are tiny.
_L2_MULTIPLE = 2
_MOST_SETS = 128


class Workload:
    """Any program with the signature of the first may run on it, and so may a PyTorch function."""

    def __init__(
        self, program: Program, args: Sequence[Any], ordinal: int = 0, timeout: float = 10.0
    ) -> None:
        """`args` may be on the host or on that GPU. They are copied, and never written."""
        self._gpu, self._timeout = gpu_numbered(ordinal), timeout
        binding, spec = bind(program.spec, args, None), program.spec
        self._library: Library = binding.library if binding.library.is_asynchronous else DLPack(ordinal)
        self._given = [binding.given[value.index] for value in spec.arguments]
        self._written = [value.index for value in spec.arguments if value.written]
        size = sum(view.nbytes for view in self._given if isinstance(view, View))
        count = min(max(2, math.ceil(_L2_MULTIPLE * self._gpu.l2_bytes / max(size, 1))), _MOST_SETS)
        results = [spec.values[index] for index in spec.results]
        self.sets = [
            (
                tuple(map(self._copy, self._given)),
                tuple(
                    None if x.is_argument else self._library.empty(binding.sizes.each(x.shape), x.dtype)
                    for x in results
                ),
            )
            for _ in range(count)
        ]
        """The arguments and the `out=` of each call."""
        outputs = [self._library.view(out) for out in self.sets[0][1] if out is not None]
        self.bytes_per_call = size + sum(view.nbytes for view in outputs)
        """With each array moved once."""

    def _copy(self, given: Any, array: Any = None) -> Any:
        if not isinstance(given, View):
            return given
        array = self._library.empty(given.shape, given.dtype) if array is None else array
        (transfer if given.device == HOST else self._library.copy)(self._library.view(array), given)
        return array

    def run(self, program: Program) -> list[Any]:
        """Run once on the original arguments, with NaN in the outputs, and give the results to check."""
        args, outs = self.sets[0]
        for index in self._written:
            self._copy(self._given[index], args[index])
        with active(self._gpu):
            for view in (self._library.view(out) for out in outs if out is not None):
                if view.nbytes:
                    call("cuMemsetD8Async", view.address, POISON, view.nbytes, self._library.stream())
        return program.execute(args, outs, "gpu", 0, self._timeout).results

    def written(self) -> dict[int, Any]:
        """The arguments that `run` wrote in place, by position."""
        return {index: self.sets[0][0][index] for index in self._written}

    def to_numpy(self, array: Any) -> Any:
        view = self._library.view(array)
        host = NUMPY.empty(view.shape, view.dtype)
        transfer(NUMPY.view(host), view)
        return host

    def contender(self, program: Program) -> timing.Contender:
        """All that a call puts on the stream is timed: every launch, and the clearing of workspace."""
        executions = [program.execute(args, outs, "gpu", 0, self._timeout) for args, outs in self.sets]
        launches = [execution.relaunch for execution in executions if execution.relaunch]
        if len(launches) != len(executions):
            raise LaunchError(f"{program.name} cannot be timed, since it needs copies beside its kernels")

        def enqueue(calls: int, stream: int) -> None:
            for number in range(calls):
                launches[number % len(launches)](executions[number % len(launches)].job.bases(), stream)

        return timing.Contender(lambda calls: timing.capture(lambda s: enqueue(calls, s)), len(self.sets))

    def torch_contender(self, function: Callable[..., object]) -> timing.Contender:
        """`function` gets a set's arguments and then its outputs, as PyTorch tensors."""
        import torch

        sets = [[as_torch(x) for x in (*args, *outs) if x is not None] for args, outs in self.sets]
        stream = torch.cuda.Stream(self._gpu.ordinal)

        def capture(calls: int) -> timing.Replay:
            graph = torch.cuda.CUDAGraph()
            torch.cuda.synchronize(self._gpu.ordinal)
            with torch.cuda.stream(stream):
                function(*sets[0])  # cuBLAS makes its handle and workspace for a stream at the first call.
                graph.capture_begin(capture_error_mode="relaxed")
                for number in range(calls):
                    function(*sets[number % len(sets)])
                graph.capture_end()
            stream.synchronize()
            return graph.replay

        return timing.Contender(capture, len(sets))


def as_torch(operand: Any) -> Any:
    import torch

    return torch.from_dlpack(operand) if hasattr(operand, "__dlpack__") else operand


def torch_mismatch(result: Any, reference: Any) -> str:
    """Why a result differs from a float64 reference by more than its rounding explains, or nothing."""
    import torch

    result = as_torch(result)
    tolerance = max(torch.finfo(result.dtype).eps, 1e-3)
    # Sums cancel, so the error of an element near zero follows the size of the typical one.
    allowed = tolerance * (reference.abs() + reference.square().mean().sqrt())
    wrong = ~((result.double() - reference).abs() <= allowed)
    if not (count := int(wrong.sum())):
        return ""
    first = tuple(wrong.nonzero()[0].tolist())
    return (
        f"{count} of {result.numel()} elements are wrong, {int(result.double().isnan().sum())} of them NaN; "
        f"the first, at {first}, is {float(result[first]):g} and should be {float(reference[first]):g}"
    )
