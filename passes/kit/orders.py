"""Changes the order in which a kernel's workers take their work items."""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from mlir import ir

from mlsysc.dialects import pipe, tile
from mlsysc.passes.kit.custom import blamed, defined_at
from mlsysc.passes.kit.errors import error
from mlsysc.passes.kit.find import Op, body, postorder, producer, walk
from mlsysc.passes.kit.values import V, as_value, constant_value

Order = Callable[[V, V, V], Sequence[V | int]]
"""Builds the row and the column of a work item from its number and from the grid's rows and columns."""

_TRIED = [*itertools.product(range(1, 19), repeat=2), (33, 17), (5, 70), (70, 5), (64, 64), (130, 67)]
_ORDERS = (operator.lt, operator.le, operator.gt, operator.ge)
_COMPARISONS = (operator.eq, operator.ne, *_ORDERS, *_ORDERS)
_SIGNED: dict[str, Callable[..., Any]] = {
    **{"addi": np.add, "subi": np.subtract, "muli": np.multiply, "minsi": np.minimum, "maxsi": np.maximum},
    **{"andi": np.bitwise_and, "ori": np.bitwise_or, "xori": np.bitwise_xor, "shli": np.left_shift},
    "select": np.where,
}
_UNSIGNED = {"divui": np.floor_divide, "remui": np.remainder, "shrui": np.right_shift}


def reorder_work(module: ir.Module, order: Order) -> None:
    """Give each kernel whose grid has two axes or more this order over its last two.

    Call it after `warp-specialize`. In a kernel with clusters, an item is the work of a whole cluster.
    """
    for grid in walk(module, tile.GridOp):
        raise error(grid, "work items have no order yet", "insert this pass after warp-specialize")
    for work in walk(module, pipe.WorkOp):
        if len(work.extents) >= 2:
            _reorder(work, order)


def _reorder(work: Op, order: Order) -> None:
    if work.group is not None:  # Without it, items are numbered row by row.
        del work.attributes["group"]
    rows, columns = map(V, list(work.extents)[-2:])
    coordinates = [V(value) for value in list(body(work).arguments)[-2:]]
    uses = [[(use.owner, use.operand_number) for use in value.uses] for value in coordinates]
    with ir.InsertionPoint.at_block_begin(body(work)), work.location:
        # Ops of their own, which do not fold, so that the check can put other numbers in their places.
        given = [
            V(ir.Operation.create("arith.maxsi", [x.type], [x, x]).result)
            for x in (coordinates[0] * columns + coordinates[1], rows, columns)
        ]
        try:
            row, column = map(as_value, order(*given))
        except Exception as failure:
            raise blamed(work, "the order", order, failure) from failure
    _check(work, order, given, [row, column])
    for value, users in zip((row, column), uses, strict=True):
        for user, position in users:
            user.operands[position] = value


def _check(work: Op, order: Order, given: list[V], item: list[V]) -> None:
    """An order that skips an item would leave results unwritten, so it is tried on many grids."""
    sizes = np.array(_TRIED, np.int32)
    counts = sizes.prod(1)
    starts, (rows, columns) = np.repeat(counts.cumsum() - counts, counts), np.repeat(sizes, counts, 0).T
    numbers = np.arange(len(rows), dtype=np.int32) - starts.astype(np.int32)
    known: dict[ir.Value, Any] = dict(zip(given, (numbers, rows, columns), strict=True))
    for result in item:
        for value in postorder(result, lambda x: [] if x in known else list(producer(x).operands)):
            if value not in known:
                known[value] = _evaluate(producer(value), known, order)
    row, column = (np.broadcast_to(known[value], numbers.shape) for value in item)
    inside = (row >= 0) & (row < rows) & (column >= 0) & (column < columns)
    visits = np.bincount((starts + row * columns + column)[inside], minlength=len(numbers))
    for at in np.flatnonzero(visits == 0)[:1]:
        missed = divmod(int(numbers[at]), int(columns[at]))
        message = f"in a grid of {rows[at]} x {columns[at]}, this order never gives the item {missed}"
        raise error(work, message, defined_at(order))


def _evaluate(op: Op, known: dict[ir.Value, Any], order: Order) -> Any:
    name, operands = op.operation.name.removeprefix("arith."), [known[value] for value in op.operands]
    if name == "constant":
        number = constant_value(op.result)
        return np.bool_(number) if str(op.result.type) == "i1" else np.int32(number)
    if name in _SIGNED:
        return _SIGNED[name](*operands)
    unsigned = [np.asarray(operand).astype(np.uint32) for operand in operands]
    if name == "cmpi":
        return _COMPARISONS[op.predicate.value](
            *(operands if op.predicate.value < 2 + len(_ORDERS) else unsigned)
        )
    if name not in (*_UNSIGNED, "ceildivui"):
        raise error(
            op,
            f"an order is made of the kit's integer arithmetic, not of {op.operation.name}",
            defined_at(order),
        )
    a, b = unsigned
    if name != "shrui" and not b.all():
        raise error(op, "this order divides by zero for some grids", defined_at(order))
    return (_UNSIGNED[name](a, b) if name in _UNSIGNED else (a + b - 1) // b).astype(np.int32)
