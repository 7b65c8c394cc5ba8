"""Keeps a short vector beside large tiles from deciding which sizes get the fast variant.

A GEMM that scales its rows could load two scales at once if M were even. But then every odd M would run the
general variant, many times slower. So such a vector may assume only of sizes that the large tiles do.
"""

from collections.abc import Iterable, Iterator

from mlir import ir

from mlsysc.dialects import pipe
from mlsysc.passes.analysis.accesses import READS, WRITES, memory_of, moved_by
from mlsysc.passes.analysis.expr import Expr
from mlsysc.passes.analysis.host import Host
from mlsysc.passes.analysis.rings import buffer_bytes
from mlsysc.passes.kit import Op, closure, enclosing, shape_of, walk

SHORT_BYTES = 1024


def costs_the_fast_variant(host: Host, access: Op, undecided: list[Expr]) -> bool:
    """Whether an access is such a vector, and these conditions are on sizes that are otherwise free."""
    if not undecided or isinstance(access, pipe.CopyAsyncOp) or _is_large(access):
        return False
    if sum(extent > 1 for extent in shape_of(moved_by(access))) > 1:
        return False
    return bool(_large_beside(access)) and not are_on_row_lengths(host, access, undecided)


def are_on_row_lengths(host: Host, near: Op, conditions: list[Expr]) -> bool:
    """Whether the conditions are only on sizes that a kernel's large tiles need aligned anyway."""
    rows = _sizes_in(size for op in _large_beside(near) for size in host.view(memory_of(op)).shape[-1:])
    return set(_sizes_in(conditions)) <= set(_with_equals(host, rows))


def _large_beside(op: Op) -> list[Op]:
    return list(filter(_is_large, walk(enclosing(op, pipe.KernelOp), *READS, *WRITES)))


def _is_large(access: Op) -> bool:
    moved = moved_by(access)
    return bool(shape_of(moved)) and buffer_bytes(ir.ShapedType(moved.type)) > SHORT_BYTES


def _sizes_in(formulas: Iterable[Expr]) -> Iterator[Expr]:
    for formula in formulas:
        if isinstance(formula, tuple):
            yield from [formula] if formula[0] in ("dim", "scalar") else _sizes_in(formula[1:])


def _with_equals(host: Host, sizes: Iterable[Expr]) -> list[Expr]:
    """And the sizes that the function asserts to equal them."""
    pairs = [formula[1:] for formula in host.asserted() if isinstance(formula, tuple) and formula[0] == "eq"]
    return closure(sizes, lambda size: (other for pair in pairs if size in pair for other in pair))
