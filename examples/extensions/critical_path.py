"""A new planner: the textbook's list scheduler, which always takes the op with the longest path ahead of it.

With `skew`, the last of a loop's MMAs runs an iteration late, as in FlashAttention-3. Unlike the standard
planner, this one does not count registers.

    mlsysc run examples/lang/attention.py --load=examples/extensions/critical_path.py \\
        --replace=pipeline:critical-path --size=1x1x128x384 --check
"""

from dataclasses import dataclass

import mlsysc
from mlsysc.dialects import pipe
from mlsysc.passes import kit
from mlsysc.passes.planner.costs import Costs
from mlsysc.passes.planner.graph import Graph
from mlsysc.passes.planner.pipeline import Pipeline
from mlsysc.passes.planner.plan import Plan


@mlsysc.register_pass("critical-path")
@dataclass(frozen=True)
class CriticalPath(Pipeline):
    """Plan each loop by its critical path."""

    skew: bool = True

    def plan(self, graph: Graph, costs: Costs) -> Plan | None:
        plan = Plan([], self.late_ops(graph, costs))
        if any(edge.steps(plan) < 0 for edge in graph.edges):
            return None  # No order could keep the dependences with these stages.
        # Only an edge whose ends fall into the same pass through the new loop constrains the order.
        after = {op: [e.after for e in graph.out_of[op] if e.steps(plan) == 0] for op in graph.ops}
        before = {op: [e.before for e in graph.into[op] if e.steps(plan) == 0] for op in graph.ops}
        path: dict[kit.Op, float] = {}
        for op in (each for start in graph.ops for each in kit.postorder(start, after.__getitem__)):
            ahead = max((path.get(user, 0) for user in after[op]), default=0)
            path[op] = costs.issue[op] + costs.tensor.get(op, 0) + ahead

        def urgency(op: kit.Op) -> tuple[bool, bool, float]:
            """An MMA runs on by itself, so start it at once, and wait for it when nothing else is left."""
            return isinstance(op, pipe.MmaOp | pipe.ReleaseOp), not isinstance(op, pipe.MmaWaitOp), path[op]

        left = dict.fromkeys(graph.ops)
        while ready := [op for op in left if not any(need in left for need in before[op])]:
            plan.order.append(chosen := max(ready, key=urgency))
            del left[chosen]
        return None if left else plan

    def late_ops(self, graph: Graph, costs: Costs) -> dict[kit.Op, int]:
        """The ops of stage 1."""
        # A slot that a running MMA reads is released behind the next iteration's, so that one always runs.
        late = [op for op in graph.ops if isinstance(op, pipe.ReleaseOp) and op.after]
        if self.skew and len(costs.tensor) > 1 and not late:
            late = graph.following(list(costs.tensor)[-1:])
            waits = [op for op in graph.ops if isinstance(op, pipe.WaitOp)]
            late += [op for op in waits if all(edge.after in late for edge in graph.out_of[op])]
        return dict.fromkeys(late, 1)
