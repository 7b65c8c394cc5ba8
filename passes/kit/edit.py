"""Cloning, replacing and erasing ops, with errors where MLIR would abort."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from mlir import ir
from mlir.passmanager import PassManager

from mlsysc.dialects.library import is_dead
from mlsysc.passes.kit.find import Op, blocks_of, users, walk

ValueMap = dict[ir.Value, ir.Value]


@contextmanager
def before(op: ir.OpView) -> Iterator[None]:
    """Build ops just before `op`, at its source location."""
    with ir.InsertionPoint(op), op.location:
        yield


@contextmanager
def after(op: ir.OpView) -> Iterator[None]:
    """Build ops just after `op`, at its source location."""
    with ir.InsertionPoint.after(op), op.location:
        yield


def clone(op: ir.OpView, mapping: ValueMap) -> Op:
    """Copy `op` to the insertion point, with values replaced by `mapping`, and map its results."""
    copy = op.operation.clone().opview
    for inner in (copy, *walk(copy)):
        for position, operand in enumerate(inner.operands):
            if operand in mapping:
                inner.operands[position] = mapping[operand]
    mapping.update(zip(op.results, copy.results, strict=True))
    return copy


def erase(op: ir.OpView) -> None:
    """Erase `op`, whose results must be unused."""
    for result in op.results:
        for user in users(result):
            raise ValueError(f"cannot erase {op.operation.name}: {user.operation.name} still uses its result")
    op.operation.erase()


def replace(op: ir.OpView, values: Sequence[ir.Value]) -> None:
    """Use `values` in place of the results of `op`, and erase it."""
    for result, value in zip(op.results, values, strict=True):
        result.replace_all_uses_with(value)
    erase(op)


def move(ops: Iterable[ir.OpView]) -> None:
    """Move ops to the insertion point."""
    for op in list(ops):
        op.operation.detach_from_parent()
        ir.InsertionPoint.current.insert(op)


def erase_dead_ops(root: ir.Module | ir.OpView) -> None:
    """Erase the ops inside `root` whose results are unused and that write nothing."""
    for block in blocks_of(root.operation):
        for op in reversed(list(block.operations)):
            erase_dead_ops(op)
            if is_dead(op):
                erase(op)


def run_upstream(root: ir.Module | ir.OpView, pipeline: str) -> None:
    """Run upstream passes, as in `"canonicalize,cse"`. Ops found earlier inside `root` become invalid."""
    PassManager.parse(f"{root.operation.name}({pipeline})").run(root.operation)
