"""The online softmax: rows of scores are weighed a tile at a time, against the largest score so far.

Attention from linalg and `mlsysc.ops` both build their loops from these steps. Internal.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from mlir import ir
from mlir.dialects import arith, tensor
from mlir.dialects import math as math_ops

from mlsysc.dialects import tile
from mlsysc.passes.kit.values import V, constant, select, shape_of

LOG2_E = math.log2(math.e)
NO_PEAK = float(np.finfo(np.float32).min)
"""The peak of a row that has seen no key. It is finite, so that differences of peaks are never NaN."""
HUGE_EXPONENT = 1024.0
"""Past this, rounding `peak * scale` would show in the result, so the peak is subtracted before scaling."""
LAZY_GROWTH = 8.0
"""With lazy rescaling, how far an exponent may rise above the peak before the peak follows."""
PARTIAL_SUMS = 8
"""A row's weights are summed in this many parts, which lie in different threads and meet only at the end."""


class RunningSoftmax(NamedTuple):
    """For each row: the peak score, the partial sums of the weights, and the weighted sum of the values."""

    peak: V
    weight: V
    total: V

    @staticmethod
    def start(rows: int, width: int, keys: int = PARTIAL_SUMS) -> "RunningSoftmax":
        """Before any key. `keys` divides the number that each step takes."""
        sums = (constant(0, _floats(rows, columns)) for columns in (math.gcd(keys, PARTIAL_SUMS), width))
        return RunningSoftmax(constant(NO_PEAK, _floats(rows)), *sums)

    def weigh(
        self, scores: V, scale: ir.Value | float, lazy: bool = False, boost: int = 0
    ) -> tuple[V, "RunningSoftmax"]:
        """The weights `2^(scale * (score - peak) + boost)` of more keys, and the state for their values."""
        (rows, keys), parts, rate = shape_of(scores), shape_of(self.weight)[1], _like(self.peak, scale)
        # A NaN that the maximum ignores still reaches the result through its weight.
        peak = V(arith.maxnumf(self.peak, reduced(scores, 1, "arith.maxnumf")))
        decay = V(math_ops.exp2((self.peak - peak) * rate))
        if lazy:
            grows = (peak - self.peak) * rate > LAZY_GROWTH
            peak, decay = select(grows, peak, self.peak), select(grows, decay, 1)
        is_huge = V(math_ops.absf(peak * rate)) > HUGE_EXPONENT
        scores = scores - _across(select(is_huge, peak, 0), scores)
        shift = select(is_huge, 0, -peak * rate)
        exponent = math_ops.fma(
            scores, _like(scores, scale), _across(shift + boost if boost else shift, scores)
        )
        weights = V(math_ops.exp2(exponent))
        sums = reduced(tile.reshape(_floats(rows, keys // parts, parts), weights), 1, "arith.addf")
        weight = self.weight * _across(decay, self.weight) + sums
        return weights, RunningSoftmax(peak, weight, self.total * _across(decay, self.total))

    def average(self) -> V:
        """The result. It is zero for a row that has seen no key."""
        weight = reduced(self.weight, 1, "arith.addf")
        return self.total * _across(select(weight.equals(0), 0, 1 / weight), self.total)

    def log_sum(self, scale: ir.Value | float) -> V:
        """The natural logarithm of the sum of the exponentials: -inf for a row that has seen no key."""
        weight = reduced(self.weight, 1, "arith.addf")
        factor = V(scale) / LOG2_E if isinstance(scale, ir.Value) else scale / LOG2_E
        natural = self.peak * _like(self.peak, factor)  # `peak * scale` alone may overflow.
        return select(weight.equals(0), -math.inf, natural + math_ops.log(weight))


def reduced(source: Any, axis: int, combiner: str) -> V:
    """A `tile.reduce` by the op of this name."""
    element, kept = source.type.element_type, source.type.shape[:axis] + source.type.shape[axis + 1 :]
    op = tile.ReduceOp([ir.RankedTensorType.get(kept, element) if kept else element], [source], axis)
    block = op.regions[0].blocks.append(element, element)
    with ir.InsertionPoint(block):
        tile.YieldOp([ir.Operation.create(combiner, [element], list(block.arguments)).result])
    return V(op.results[0])


def _floats(*shape: int) -> ir.Type:
    return ir.RankedTensorType.get(list(shape), ir.F32Type.get())


def _like(model: V, scalar: ir.Value | float) -> V:
    return (
        V(tensor.splat(model.type, scalar, []))
        if isinstance(scalar, ir.Value)
        else constant(scalar, model.type)
    )


def _across(per_row: V, model: V) -> V:
    return V(tile.broadcast(model.type, per_row, [1]))
