"""Whether two accesses of a work item to one buffer can touch the same elements."""

from mlir import ir
from mlir.dialects import arith, scf

from mlsysc.dialects import tile
from mlsysc.passes.analysis.layouts import is_tile
from mlsysc.passes.kit import Op, ancestor_in, ancestors, constant_value, enclosing, producer


def may_meet(one: Op, other: Op) -> bool:
    """They cannot if only one of them runs, or if they store tiles that lie side by side."""
    if enclosing(one, scf.ForOp) and enclosing(other, scf.ForOp):
        return True
    for branch in (op for op in ancestors(one) if isinstance(op, scf.IfOp) and op in ancestors(other)):
        if (ancestor_in(branch.then_block, one) is None) != (ancestor_in(branch.then_block, other) is None):
            return False
    if not isinstance(one, tile.StoreOp) or not isinstance(other, tile.StoreOp):
        return True
    if other.dest != one.dest or other.value.type != one.value.type or not is_tile(one.value):
        return True
    places = zip(reversed(one.offsets), reversed(other.offsets), reversed(one.value.type.shape), strict=False)
    splits = [(*_base_and_shift(mine), *_base_and_shift(theirs), size) for mine, theirs, size in places]
    return not any(base == same and abs(shift - apart) >= size for base, shift, same, apart, size in splits)


def _base_and_shift(offset: ir.Value) -> tuple[ir.Value, int]:
    addition = producer(offset, arith.AddIOp)
    shift = None if addition is None else constant_value(addition.rhs)
    return (offset, 0) if shift is None else (addition.lhs, shift)
