"""Decides which tensors are in memory, and which kernel computes each.

Tensors are visited last to first, so that every read of one is known when its turn comes. By what
costs.py expects, it is then one of:

- inlined at each read, in one kernel or in several;
- inlined in the first kernel that reads it, which also stores it for the others;
- stored by a kernel of its own, which goes on to inline what it needs.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from mlsysc.passes.linalg.costs import TensorCosts
from mlsysc.passes.linalg.expressions import Expr
from mlsysc.passes.linalg.growing import Growing
from mlsysc.passes.linalg.kernels import Kernel
from mlsysc.passes.linalg.tensors import Store, Tensor, new_axes, true_axes

MAX_READS = 4
"""The most positions at which one kernel computes a tensor, and the most kernels that do."""

Uses = dict[Growing, dict[Expr, None]]
"""The reads of one tensor in each kernel."""


def fuse(tensors: Sequence[Tensor], outputs: Collection[Tensor]) -> list[Kernel]:
    """The kernels that store `outputs`, in launch order."""
    fusion = _Fusion(tensors, outputs)
    for tensor in reversed(fusion.costs.turns):
        if not tensor.is_given:
            with tensor.location:
                fusion.place(tensor)
    return [kernel.finished() for kernel in reversed(fusion.kernels)]


class _Fusion:
    def __init__(self, tensors: Sequence[Tensor], outputs: Collection[Tensor]) -> None:
        self.costs = TensorCosts(tensors, outputs)
        self.kernels: list[Growing] = []
        self.uses: defaultdict[Tensor, Uses] = defaultdict(lambda: defaultdict(dict))
        self.deadlines = dict.fromkeys(outputs, len(tensors))
        """For tensors that must be in memory, the turn before which they must be there."""

    def place(self, tensor: Tensor) -> None:
        uses = self.uses.pop(tensor, {})
        if not uses and tensor not in self.deadlines:
            return
        willing = [kernel for kernel, reads in uses.items() if self.is_welcome(tensor, kernel, reads)]
        if tensor.source is not None:
            # In memory, a collapsed tensor is only a view.
            turns = [kernel.turn for kernel in uses if kernel not in willing]
            for turn in turns + ([self.deadlines[tensor]] if tensor in self.deadlines else []):
                self.need(tensor.source, turn)
            return self.inline(willing, uses)
        is_optional = tensor not in self.deadlines and len(willing) == len(uses) <= MAX_READS
        if is_optional and (len(uses) == 1 or self.costs.is_cheaper_twice(tensor)):
            return self.inline(willing, uses)
        first = min(uses, key=lambda kernel: kernel.turn, default=None)
        if first in willing and first.turn < self.deadlines.get(tensor, first.turn + 1):
            for read in filter(first.can_store, uses[first]):
                first.store(read)
                return self.inline([first], uses)
        if is_optional and self.costs.is_cheaper_than_a_launch(tensor):
            return self.inline(willing, uses)
        return self.start_kernel(tensor)

    def is_welcome(self, tensor: Tensor, kernel: Growing, reads: Collection[Expr]) -> bool:
        """The end of an epilogue is best stored by its fold's kernel, unless `kernel` takes that too."""
        ends_epilogue = self.costs[tensor].ends_epilogue
        walks = tensor.element is not None and tensor.element.walks
        most = 1 if ends_epilogue or walks else MAX_READS
        if (len(reads) > most and tensor.source is None) or not all(map(kernel.accepts, reads)):
            return False
        origins = map(self.costs.origin_at, reads if ends_epilogue else ())
        return all(origin is not None and kernel.accepts_fold(origin) for origin in origins)

    def need(self, tensor: Tensor, turn: int) -> None:
        self.deadlines[tensor] = min(turn, self.deadlines.get(tensor, turn))

    def note(self, kernel: Growing, reads: Iterable[Expr]) -> None:
        for read in reads:
            self.uses[read.data][kernel][read] = None

    def inline(self, kernels: Iterable[Growing], uses: Uses) -> None:
        for kernel in kernels:
            for read in uses[kernel]:
                self.note(kernel, kernel.inline(read))

    def start_kernel(self, tensor: Tensor) -> None:
        turn, update = self.costs.turns[tensor], tensor.update
        if tensor.element is None and update is not None:
            requests = [tensor.request] if tensor.request else []
            kernel = Growing(
                Kernel(update.axes, [replace(update, target=tensor)], requests), turn, self.costs
            )
            self.need(update.target, turn)
            self.note(kernel, kernel.kernel.find("read"))
        else:
            index = new_axes(tensor.sizes)
            store = Store(tensor, true_axes(index), index, tensor.read(index))
            kernel = Growing(Kernel(store.axes, [store]), turn, self.costs)
            self.note(kernel, kernel.inline(store.value))
        self.kernels.append(kernel)
