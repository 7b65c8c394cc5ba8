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
from mlsysc.passes.analysis.accesses import WRITES
from mlsysc.passes.analysis.rings import Fill, slot_users
from mlsysc.passes.kit import (
    Op,
    Schedule,
    ancestor_in,
    closure,
    constant_value,
    defined_in,
    error,
    int_type,
    is_elementwise,
    producer,
    terminator,
    users,
    walk,
)

STAGE, ORDER, ROLE = "pipe.stage", "pipe.order", "pipe.role"
PRODUCER = "producer"
AFTER_WORK = "pipe.after_work"
"""On an MMA or a wait: the vector work since the wait before must really be issued first."""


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


def plan_loop(loop: Op, fills: list[Fill], depth: int, schedule: Schedule) -> Plan:
    """Plan a loop whose `fills` have rings of `depth` slots, at least two."""
    plan = Plan(loop_ops(loop))
    _delay_releases(plan, loop)
    _reuse_accumulators(plan)
    if schedule.overlap:
        _overlap_last_mma(plan, loop, fills)
    if schedule.warp_specialize:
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
    """A release that waits for an MMA goes behind the next iteration's MMA, so that one is always running."""
    delayed = [op for op in plan.order if isinstance(op, pipe.ReleaseOp) and op.after]
    plan.order = [op for op in plan.order if op not in delayed] + delayed
    plan.stages |= dict.fromkeys(delayed, 1)


def _reuse_accumulators(plan: Plan) -> None:
    """An MMA from zero starts once the one before is used up. Any sooner, and it needs more registers."""
    fresh = [op for op in plan.order if isinstance(op, pipe.MmaOp) and constant_value(op.acc) == 0]
    for op in fresh[1:]:
        op.attributes[AFTER_WORK] = ir.UnitAttr.get()


def _overlap_last_mma(plan: Plan, loop: Op, fills: list[Fill]) -> None:
    """Where vector work leads from one MMA to a last one, start that last one an iteration late.

    The order becomes: first MMA (i), last MMA (i - 1), vector work (i), and only then the wait for the last.
    """
    mmas = [op for op in plan.order if isinstance(op, pipe.MmaOp)]
    if len(mmas) < 2 or mmas[-1] not in _after(loop, mmas[:-1]) or not _uses_only(mmas[-1], loop, fills):
        return
    late = set(_after(loop, mmas[-1:]))
    for fill in fills:
        ring_ops = users(fill.acquire.ring)
        readers = [reader for op in ring_ops if isinstance(op, pipe.WaitOp) for reader in slot_users(op)]
        if all(reader in late for reader in readers):
            late.update(ring_ops, fill.ops)
        elif any(reader in late for reader in readers):
            late.update(op for op in ring_ops if isinstance(op, pipe.ReleaseOp))

    # What needs the late results of the iteration before, such as rescaling an accumulator, comes after them.
    # So does making the late MMA's operand, whose registers are in use until then.
    yielded = zip(loop.inner_iter_args, terminator(loop.body).operands, strict=True)
    waiting = [
        ancestor_in(loop.body, op)
        for carried, new in yielded
        if producer(new) in late
        for op in users(carried)
    ]
    waiting += (
        [op for op in [producer(mmas[-1].a)] if op in plan.order and is_elementwise(op)]
        if producer(mmas[-1].a)
        else []
    )
    trailing = set(_after(loop, waiting)) - late
    early = [op for op in plan.order if op not in late and op not in trailing]
    waits = [position for position, op in enumerate(early) if isinstance(op, pipe.MmaWaitOp)]
    if (
        not waits
        or any(op in trailing for op in mmas)
        or any(walk(op, *WRITES, pipe.MmaOp) or isinstance(op, WRITES) for op in plan.order)
    ):
        return
    behind = [op for op in plan.order if op in late]
    first_wait, issued = waits[0], behind.index(mmas[-1]) + 1
    ending = [op for op in plan.order if op in trailing]
    plan.order = early[:first_wait] + behind[:issued] + early[first_wait:] + behind[issued:] + ending
    plan.stages |= dict.fromkeys(late, 1)
    for wait in users(mmas[-1].result):
        wait.attributes[AFTER_WORK] = ir.UnitAttr.get()


def _after(loop: Op, ops: list[Op]) -> list[Op]:
    """These ops of a loop, and those of the same iteration that depend on them."""
    following = closure(
        ops, lambda op: [ancestor_in(loop.body, user) for r in op.results for user in users(r)]
    )
    return [op for op in following if op != terminator(loop.body)]


def _uses_only(mma: Op, loop: Op, fills: list[Fill]) -> bool:
    """Whether the MMA's buffers are from outside the loop, or from rings that can hold two iterations."""
    slots = [
        producer(value) for value in mma.operands if pipe.is_buffer(value.type) and defined_in(value, loop)
    ]
    return all(
        isinstance(slot, pipe.WaitOp) and slot.ring in [f.acquire.ring for f in fills] for slot in slots
    )
