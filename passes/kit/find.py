"""Finding ops, and following values to their definitions and uses."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from mlir import ir

from mlsysc.dialects.library import ops_named

Op = Any
"""An op of any class. The generated classes give their operands and attributes by name."""
T = TypeVar("T")


def walk(root: ir.Module | ir.OpView | ir.Block, *kinds: type) -> list[Op]:
    """The ops inside `root` in source order, or those of the given classes. It is safe to edit meanwhile."""
    starts = [op.operation for op in (root.operations if isinstance(root, ir.Block) else [root])]
    names = [getattr(kind, "OPERATION_NAME", "") for kind in kinds]
    found = [
        op for start in starts for op in (ops_named(start, names) if names and all(names) else _all(start))
    ]
    if not isinstance(root, ir.Block) and found and found[0] == starts[0]:
        del found[0]
    return [op for op in found if isinstance(op, kinds)] if kinds else found


def _all(root: ir.Operation) -> list[Op]:
    """The native walk is three times as quick as Python's loops over regions."""
    found: list[Op] = []

    def visit(op: ir.Operation) -> ir.WalkResult:
        found.append(op.opview)
        return ir.WalkResult.ADVANCE

    root.walk(visit, ir.WalkOrder.PRE_ORDER)
    return found


def blocks_of(op: ir.OpView | ir.Operation) -> list[ir.Block]:
    """The blocks directly inside `op`."""
    return [block for region in op.regions for block in region.blocks]


def body(op: ir.OpView) -> ir.Block:
    """The first block inside `op`."""
    return op.regions[0].blocks[0]


def terminator(block: ir.Block) -> Op:
    """The last op of a block."""
    return block.operations[len(block.operations) - 1]


def previous(op: ir.OpView) -> Op:
    """The op just before `op` in its block, or None."""
    ops = list(op.operation.block.operations)
    return ops[ops.index(op) - 1] if ops[0] != op else None


def is_elementwise(op: ir.OpView) -> bool:
    """Whether `op` is arithmetic that treats each element of a tile alone."""
    return op.operation.name.startswith(("arith.", "math.", "tile.custom")) and len(op.operands) > 0


def parent(op: ir.OpView) -> Op:
    """The op directly around `op`, or None."""
    around = op.operation.parent
    return None if around is None else around.opview


def ancestors(op: ir.OpView) -> Iterator[Op]:
    """The ops around `op`, from the nearest outwards."""
    while (op := parent(op)) is not None:
        yield op


def enclosing(op: ir.OpView, *kinds: type) -> Op:
    """The nearest op of the given classes around `op`, or None."""
    return next((around for around in ancestors(op) if isinstance(around, kinds)), None)


def ancestor_in(block: ir.Block, op: ir.OpView) -> Op:
    """`op`, or the op around it, that is directly in `block`; None if `op` is elsewhere."""
    for candidate in (op, *ancestors(op)):
        if parent(candidate) is not None and candidate.operation.block == block:
            return candidate
    return None


def comes_before(one: ir.OpView, other: ir.OpView) -> bool:
    """Whether `one` is earlier in the source than `other`. Neither may be inside the other."""
    for op in (one, *ancestors(one)):
        if parent(op) is not None and (beside := ancestor_in(op.operation.block, other)) is not None:
            return op != beside and op.is_before_in_block(beside)
    return False


def producer(value: ir.Value, *kinds: type) -> Op:
    """The op whose result `value` is, if it has one of the given classes; otherwise None."""
    owner = value.owner
    if isinstance(owner, ir.Block):
        return None
    op = owner.opview
    return op if not kinds or isinstance(op, kinds) else None


def owner(value: ir.Value) -> Op:
    """The op whose result `value` is, or whose block has it as an argument."""
    holder: Op = value.owner
    return holder.owner if isinstance(holder, ir.Block) else holder.opview


def users(value: ir.Value) -> list[Op]:
    """The ops that use `value`, once for each use."""
    return [use.owner.opview for use in value.uses]


def defined_in(value: ir.Value, op: ir.OpView) -> bool:
    """Whether `value` is defined somewhere inside `op`."""
    owner = value.owner
    holder = owner.owner if isinstance(owner, ir.Block) else parent(owner.opview)
    return holder == op or op in ancestors(holder)


def inputs(op: ir.OpView) -> list[ir.Value]:
    """The operands of `op`, and the outside values that ops inside it use."""
    captured = [value for inner in walk(op) for value in inner.operands if not defined_in(value, op)]
    return [*op.operands, *captured]


def closure(start: Iterable[T], step: Callable[[T], Iterable[T]]) -> list[T]:
    """All that can be reached from `start` by taking `step` any number of times, in a fixed order."""
    reached = dict.fromkeys(start)
    pending = list(reached)
    while pending:
        for item in step(pending.pop()):
            if item not in reached:
                reached[item] = None
                pending.append(item)
    return list(reached)


def postorder(start: T, step: Callable[[T], Iterable[T]]) -> list[T]:
    """Like `closure`, but each item comes after those that it reaches. A long chain needs no recursion."""
    order, seen, path = [], {start}, [(start, iter(step(start)))]
    while path:
        for item in path[-1][1]:
            if item not in seen:
                seen.add(item)
                path.append((item, iter(step(item))))
                break
        else:
            order.append(path.pop()[0])
    return order
