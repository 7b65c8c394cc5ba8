"""What it would cost to store each tensor or to compute it again, in bytes that go through memory."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from mlsysc.passes.kit import closure, element_bytes
from mlsysc.passes.linalg.expressions import Expr, axes_of, find, folds_in, substitute
from mlsysc.passes.linalg.indices import plain_axes
from mlsysc.passes.linalg.tensors import Tensor

TYPICAL_SIZE = 1024
"""What a dynamic size is taken to be."""
SMALL_BYTES = 64 * 1024
"""A tensor up to this size is computed again in less time than one more launch takes."""
LARGE_BYTES = 1024 * 1024
"""From this size on, a tensor's trip through memory outweighs a slower loop."""
MAX_ROW = 16384
"""The longest row that one work item keeps in registers."""
MOST_REPEATING_ROWS = 32768
"""The work items of more rows would take longer to repeat a sum than one more launch does."""
MAX_CHAIN = 32
"""The most tensors that are computed twice to save one store, or followed through an epilogue."""


def count(sizes: Iterable[Expr]) -> int:
    """About how many positions there are in dimensions of these sizes."""
    return math.prod(TYPICAL_SIZE if size.number is None else size.number for size in sizes)


def bytes_of(tensor: Tensor) -> int:
    return count(tensor.shape) * element_bytes(tensor.type)


def is_short_sum(fold: Expr) -> bool:
    """Whether `fold` is one number from one row, which any work item can afford to compute for itself."""
    extents = [axis.extent.number for axis in fold.bound]
    return fold.op == "reduce" and not fold.axes and None not in extents and math.prod(extents) <= MAX_ROW


def sources_of(tensor: Tensor) -> list[Tensor]:
    """The tensors that `tensor` is directly made from."""
    if tensor.element is not None:
        return [read.data for read in find(tensor.element, "read")]
    if (update := tensor.update) is not None:
        reads = [read for root in (update.value, *update.index) for read in find(root, "read")]
        return [update.target, *(read.data for read in reads)]
    return [] if tensor.source is None else [tensor.source]


@dataclass
class TensorCost:
    """What is known of one tensor before any is fused."""

    inputs: dict[Tensor, int]
    """What one more kernel that needs it would read, at the least cost: itself, or what it is made from."""
    chain: frozenset[Tensor] = frozenset()
    """The tensors that this kernel would then compute."""
    origin: Expr | None = None
    """A read of the latest fold that this follows from, element by element."""
    between: frozenset[Tensor] = field(default_factory=frozenset)
    """That fold's tensor, and those on the way from it."""
    ends_epilogue: bool = False
    """Whether all uses of that fold meet here, and nothing between is smaller."""


class TensorCosts(dict[Tensor, TensorCost]):
    """The cost of each tensor that `outputs` need."""

    def __init__(self, tensors: Sequence[Tensor], outputs: Collection[Tensor]) -> None:
        live = set(closure(outputs, sources_of))
        self.outputs = outputs
        self.turns = {tensor: turn for turn, tensor in enumerate(tensors) if tensor in live}
        self.readers: defaultdict[Tensor, set[Tensor]] = defaultdict(set)
        for tensor in self.turns:
            for source in sources_of(tensor):
                self.readers[source].add(tensor)
        for tensor in self.turns:
            self[tensor] = self._cheapest(tensor)
            if tensor.element is not None and not folds_in(tensor.element):
                self._follow(tensor, find(tensor.element, "read"))

    def is_in_memory(self, tensor: Tensor) -> bool:
        """Whether `tensor` is stored however the others are fused."""
        return tensor.element is None or tensor in self.outputs

    def _cheapest(self, tensor: Tensor) -> TensorCost:
        if tensor.source is not None:
            return TensorCost(self[tensor.source].inputs, self[tensor.source].chain)
        if self.is_in_memory(tensor):
            return TensorCost({tensor: bytes_of(tensor)})
        stored = TensorCost({tensor: 2 * bytes_of(tensor)})  # It is written as well as read.
        if folds_in(tensor.element):
            return stored
        costs = [self[source] for source in sources_of(tensor)]
        inputs = {source: price for cost in costs for source, price in cost.inputs.items()}
        chain = frozenset([tensor]).union(*(cost.chain for cost in costs))
        is_cheaper = sum(inputs.values()) < stored.inputs[tensor] and len(chain) <= MAX_CHAIN
        return TensorCost(inputs, chain) if is_cheaper else stored

    def _follow(self, tensor: Tensor, reads: Sequence[Expr]) -> None:
        ways = [
            (origin, read.data)
            for read in reads
            if (origin := read if folds_in(read.data.element) else self.origin_at(read)) is not None
            if plain_axes(origin.operands) is not None and origin.axes == axes_of(tensor.axes)
        ]
        if not ways:
            return
        latest = max((origin for origin, _ in ways), key=lambda origin: self.turns[origin.data])
        sources = {source for origin, source in ways if origin is latest}
        between = frozenset(sources).union(*(self[source].between for source in sources))
        if len(between) <= MAX_CHAIN:
            cost, inside = self[tensor], between | {tensor}
            cost.origin, cost.between = latest, between
            cost.ends_epilogue = all(
                self.readers[other] <= inside and element_bytes(other.type) >= element_bytes(tensor.type)
                for other in between
            )

    def origin_at(self, read: Expr) -> Expr | None:
        """The read of a fold that computing `read` comes to."""
        origin = self[read.data].origin
        places = zip(read.data.axes, read.operands, strict=False)
        return origin and substitute(origin, {axis: at for axis, at in places if axis.op == "axis"})

    def is_cheaper_twice(self, tensor: Tensor) -> bool:
        """Whether to compute `tensor` again moves fewer bytes than to store it."""
        return tensor in self[tensor].chain

    def is_cheaper_than_a_launch(self, tensor: Tensor) -> bool:
        """Whether `tensor` is so little work that no kernel should be started for it."""
        cost = self[tensor]
        folds = folds_in((cost.origin.data if cost.ends_epilogue and cost.origin else tensor).element)
        return bytes_of(tensor) <= SMALL_BYTES and all(map(is_short_sum, folds))

    def is_light_prologue(self, tensor: Tensor) -> bool:
        """Whether `tensor` is large, and a few ops away from less memory, as dequantised weights are."""
        is_direct = self.is_cheaper_twice(tensor) and all(map(self.is_in_memory, self[tensor].inputs))
        return is_direct and bytes_of(tensor) >= LARGE_BYTES
