"""The first half of pipelining: gives each op of a loop a stage, an order and a role.

A plan is three attributes on the ops directly in a loop's body:

    pipe.stage   An op of stage S works on the iteration S behind the newest. The default is 0. Ops of a
                 negative stage run ahead, and may use only the loop's counter and each other's results.
    pipe.order   Its place in the new body. Ties, and ops without one, keep their order.
    pipe.role    On a `pipe.acquire`: the role that `warp-specialize` moves this slot's copies to.

`pipeline` plans only loops that have no plan, so a pass that runs before it can supply its own.
"""

from dataclasses import dataclass, field

from mlir import ir

from mlsysc.dialects import pipe
from mlsysc.passes.analysis.rings import Fill
from mlsysc.passes.kit import Op, defined_in, error, int_type, producer

STAGE, ORDER, ROLE = "pipe.stage", "pipe.order", "pipe.role"
PRODUCER = "producer"


@dataclass
class Plan:
    """The ops of a loop's body in their new order, and the stages that are not 0."""

    order: list[Op]
    stages: dict[Op, int] = field(default_factory=dict)

    def stage(self, op: Op) -> int:
        return self.stages.get(op, 0)

    def attach(self) -> None:
        """Write the plan into the IR."""
        for position, op in enumerate(self.order):
            op.attributes[ORDER] = ir.IntegerAttr.get(int_type(64), position)
            op.attributes[STAGE] = ir.IntegerAttr.get(int_type(64), self.stage(op))

    @staticmethod
    def take(loop: Op) -> "Plan | None":
        """Remove the plan from the ops of a loop, if it has one."""
        ops = loop_ops(loop)
        if not has_plan(loop):
            return None
        stages = {op: _pop(op, STAGE, 0) for op in ops}
        places, place = {}, -1
        for op in ops:
            places[op] = place = _pop(op, ORDER, place)
        return Plan(sorted(ops, key=places.__getitem__), stages)


def _pop(op: Op, name: str, default: int) -> int:
    if name not in op.attributes:
        return default
    attribute = op.attributes[name]
    if not isinstance(attribute, ir.IntegerAttr):
        raise error(op, f"{name} must be an integer, not {attribute}")
    del op.attributes[name]
    return int(attribute.value)


def loop_ops(loop: Op) -> list[Op]:
    """The ops directly in a loop, without its yield."""
    return list(loop.body.operations)[:-1]


def has_plan(loop: Op) -> bool:
    return any(STAGE in op.attributes or ORDER in op.attributes for op in loop_ops(loop))


def plan_loop(loop: Op, fills: list[Fill], depth: int, specialize: bool) -> Plan:
    """Plan a loop whose `fills` have rings of `depth` slots, at least two."""
    plan = Plan(loop_ops(loop))
    _delay_releases(plan, loop)
    if specialize:
        for fill in fills:
            fill.acquire.attributes[ROLE] = ir.StringAttr.get(PRODUCER)
        return plan
    ahead = [op for fill in fills if _follows_counter(fill, loop) for op in fill.ops]
    rest = [op for op in plan.order if op not in ahead]
    # A copy reuses the slot of the iteration before, so it must come after that slot's release.
    plan.order = rest + ahead if any(plan.stages.values()) else ahead + rest
    plan.stages |= dict.fromkeys(ahead, 1 - depth)
    return plan


def _follows_counter(fill: Fill, loop: Op) -> bool:
    """Whether the copies of a later iteration can be found from its counter alone."""
    inside = [value for value in fill.needs() if defined_in(value, loop)]
    return not any(
        value in list(loop.inner_iter_args) or (producer(value) and producer(value).regions)
        for value in inside
    )


def _delay_releases(plan: Plan, loop: Op) -> None:
    """A release that waits for an MMA goes one iteration later, behind the next MMA, so that one is always running."""
    delayed = [op for op in plan.order if isinstance(op, pipe.ReleaseOp) and op.after]
    plan.order = [op for op in plan.order if op not in delayed] + delayed
    plan.stages |= dict.fromkeys(delayed, 1)
