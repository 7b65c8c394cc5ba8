"""A plan gives each op of a loop a stage, an order and a role. It is three attributes on those ops:

    pipe.stage   An op of stage S works on the iteration S behind the newest. The default is 0. Ops of a
                 negative stage run ahead, and may use only the loop's counter and each other's results.
    pipe.order   Its place in the new body. Ties, and ops without one, keep their order.
    pipe.role    The role that `warp-specialize` moves it to. On a `pipe.acquire`, that slot's copies go too.

`pipeline` plans only loops that have no plan, so a user or an earlier pass can supply their own.
"""

from dataclasses import dataclass, field

from mlir import ir

from mlsysc.dialects.pipe.attributes import ORDER, ROLE, STAGE
from mlsysc.passes.kit import Op, error, int_type, walk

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


def check_nothing_is_left(kernel: Op) -> None:
    """Refuse a directive that no pass has obeyed. The planner's own mark for the producer is only a wish."""
    for op in walk(kernel):
        if ROLE in op.attributes and str(op.attributes[ROLE]) != f'"{PRODUCER}"':
            raise error(
                op, f"this {ROLE} was not obeyed", "it needs warp-specialize, and a kernel with one role"
            )
        for name in {STAGE, ORDER} & set(op.attributes):
            raise error(
                op, f"this {name} was not obeyed", "it needs the pass pipeline, and an op directly in a loop"
            )
