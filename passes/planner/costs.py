"""What each op of a loop costs, and how long an iteration takes in a given order.

Cycles are those of an SM that runs one warpgroup. Its thread issues everything in order, and only the MMAs go
on behind its back.
"""

import math
from collections.abc import Iterable

from mlir import ir
from mlir.dialects import arith, scf

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.rates import rates_of
from mlsysc.dialects.target import WARP_SIZE, WARPGROUP_WARPS
from mlsysc.passes.analysis.dependence import branches
from mlsysc.passes.analysis.fragments import fragments_of
from mlsysc.passes.analysis.layouts import is_tile, tile_of
from mlsysc.passes.analysis.mma import WGMMA_ROWS
from mlsysc.passes.analysis.rings import buffer_bytes, role_of
from mlsysc.passes.kit import Op, body, element_bytes, element_type, is_elementwise, target_of, walk
from mlsysc.passes.planner.dots import ITERATIONS
from mlsysc.passes.planner.graph import Graph
from mlsysc.passes.planner.plan import Plan

_THREADS = WARPGROUP_WARPS * WARP_SIZE
_FULL_RATE = (arith.AddFOp, arith.SubFOp, arith.MulFOp, arith.NegFOp, arith.TruncFOp)
_CHEAP_MATH = ("math.fma", "math.absf", "math.copysign")
_STEPS_TO_SETTLE = 4
TIE_SHARE = 0.25
"""Loads are often quicker than feared, so a shorter iteration counts a little even where they limit it."""


class Costs:
    """The costs of the ops of one loop."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.rates = graph, rates_of(target_of(graph.loop))
        self.threads = role_of(graph.loop).warps.value * WARP_SIZE
        self._shares: dict[tuple[int, ...], int] = {}
        for mma in walk(graph.loop, pipe.MmaOp):
            fragments = fragments_of(mma)
            for layout in (fragments.a, fragments.acc) if is_tile(mma.a) else (fragments.acc,):
                self._shares |= dict.fromkeys(
                    (layout.shape, layout.shape[::-1]), math.prod(layout.local_shape)
                )
        self.issue = {op: self._issue(op) for op in graph.ops}
        """The cycles for which each op keeps its thread from going on."""
        self.tensor = {op: self._tensor(op) for op in graph.ops if isinstance(op, pipe.MmaOp)}

    def elements(self, value: ir.Value) -> float:
        """How many elements of a tile each thread holds, as far as can be told before there are layouts."""
        shape = tuple(tile_of(value).shape)
        return self._shares.get(shape) or max(math.prod(shape) / self.threads, 1)

    def _tensor(self, mma: Op) -> float:
        rows, columns = fragments_of(mma).acc.local_shape
        depth = math.prod(mma.b.type.shape) // tile_of(mma.result).shape[1] * element_bytes(mma.b.type)
        width = 4 * columns  # A row of an accumulator lies in four lanes.
        read = (width + (0 if is_tile(mma.a) else WGMMA_ROWS)) / self.rates.shared_bytes
        return float(rows // 2 * depth * max(WGMMA_ROWS * width / self.rates.tensor_flops, read))

    def _issue(self, op: Op) -> float:
        rates = self.rates
        if isinstance(op, scf.IfOp):
            return min(self._sum(block.operations) for block in branches(op))
        if isinstance(op, scf.ForOp):
            return ITERATIONS * self._sum(body(op).operations)
        if isinstance(op, tile.ReduceOp):
            return self.elements(op.inputs[0]) * _THREADS / rates.integer_lanes + 2 * rates.shuffle_latency
        if isinstance(op, pipe.ReadOp | pipe.WriteOp):
            return buffer_bytes(op.buffer.type) * _THREADS / self.threads / rates.shared_bytes
        tiles = [value for value in op.results if is_tile(value)]
        if not tiles or not is_elementwise(op):
            return 0
        name, lanes = op.operation.name, rates.integer_lanes
        if isinstance(op, _FULL_RATE) or name in _CHEAP_MATH:
            lanes = rates.issue_lanes
        elif isinstance(element_type(op.results[0].type), ir.FloatType) and name.startswith(
            ("math", "arith.div")
        ):
            lanes = rates.special_lanes
        return self.elements(tiles[0]) * _THREADS / lanes

    def _sum(self, ops: Iterable[Op]) -> float:
        return sum(map(self._issue, ops))

    @property
    def least(self) -> float:
        """The interval of the busier unit, which the role's warpgroups share. No order beats it."""
        return max(sum(self.issue.values()), sum(self.tensor.values())) * self.threads / _THREADS

    def interval(self, plan: Plan, rings: Iterable[ir.Value]) -> float:
        """The cycles from one iteration to the next. `rings` are refilled from global memory meanwhile."""
        now = tensor_free = start = 0.0
        done: dict[tuple[Op, int], float] = {}
        for step in range(_STEPS_TO_SETTLE):
            start = now
            for op in plan.order:
                if isinstance(op, pipe.MmaWaitOp | pipe.ReleaseOp):
                    for edge in self.graph.into[op]:
                        now = max(now, done.get((edge.before, step - edge.steps(plan)), 0))
                done[op, step] = now = now + self.issue[op]
                if op in self.tensor:
                    tensor_free = max(now, tensor_free) + self.tensor[op]
                    done[op, step] = tensor_free + self.rates.mma_latency
        alone = now - start
        # A slot goes round once in as many iterations as there are slots: it is held, and then loaded again.
        laps = []
        for ring in rings:
            wait, release = (_only(plan, kind, ring) for kind in (pipe.WaitOp, pipe.ReleaseOp))
            held = (
                (done[release, step] - done[wait, step]) / (alone or 1)
                + plan.stage(release)
                - plan.stage(wait)
            )
            type = pipe.RingType.of(ring)
            loading = self.rates.load_latency + sum(map(buffer_bytes, type.buffers)) / (
                2 * self.rates.l2_bytes
            )
            laps.append((held * max(alone, self.least) + loading) / type.depth)
        return max([alone, *laps]) + TIE_SHARE * alone


def _only(plan: Plan, kind: type, ring: ir.Value) -> Op:
    return next(op for op in plan.order if isinstance(op, kind) and op.ring == ring)  # type: ignore[attr-defined]
