"""What a value is computed from, and what decides whether an op runs."""

from collections.abc import Iterable

from mlir import ir
from mlir.dialects import scf

from mlsysc.dialects import pipe
from mlsysc.passes.kit import Op, ancestors, closure, inputs, owner, producer, terminator, users


def branches(op: scf.IfOp) -> list[ir.Block]:
    """The one or two blocks of a condition."""
    return [block for region in op.regions for block in region.blocks]


def merged_from(value: ir.Value) -> list[ir.Value]:
    """For a carried value or the result of a loop or condition, the values that it can be."""
    op = producer(value)
    if op is None:
        op, position = owner(value), ir.BlockArgument(value).arg_number - 1
    else:
        position = ir.OpResult(value).result_number
    if isinstance(op, scf.ForOp) and position >= 0:
        return [op.initArgs[position], terminator(op.body).operands[position]]
    if isinstance(op, scf.IfOp):
        return [terminator(block).operands[position] for block in branches(op)]
    return []


def merged_into(value: ir.Value) -> list[ir.Value]:
    """The carried values, and results of loops and conditions, that `value` can become."""
    targets = []
    for user in users(value):
        holder = user.operation.parent.opview if isinstance(user, scf.YieldOp) else user
        if isinstance(holder, scf.ForOp | scf.IfOp):
            carried = holder.inner_iter_args if isinstance(holder, scf.ForOp) else []
            targets += [target for target in (*holder.results, *carried) if value in merged_from(target)]
    return targets


def control_operands(op: Op) -> list[ir.Value]:
    """The operands that decide how often the inside of `op` runs."""
    if isinstance(op, scf.ForOp):
        return [op.lowerBound, op.upperBound, op.step]
    return list(op.operands) if isinstance(op, scf.IfOp | pipe.WorkOp) else []


def controls(op: Op) -> list[ir.Value]:
    """The values that decide how often `op` runs."""
    return [value for around in ancestors(op) for value in control_operands(around)]


def direct_sources(value: ir.Value) -> list[ir.Value]:
    """The values that `value` is computed from, in one step."""
    op = producer(value)
    if op is None or isinstance(op, scf.ForOp | scf.IfOp):
        return [*merged_from(value), *control_operands(owner(value))]
    return inputs(op) if op.regions else list(op.operands)


def sources(values: Iterable[ir.Value]) -> list[ir.Value]:
    """The values themselves, and all that they are computed from."""
    return closure(values, direct_sources)
