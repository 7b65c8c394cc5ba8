"""Keeps a short vector beside large tiles from deciding which sizes get the fast variant.

A GEMM that scales its rows could load two scales at once if M were even. But then every odd M would run the
general variant, many times slower. So such a vector may assume only of sizes that the large tiles do.
"""

import math
from collections.abc import Iterable, Iterator

from mlir import ir
from mlir.dialects import cf

from mlsysc.dialects import pipe, tile
from mlsysc.passes.analysis.accesses import READS, WRITES, memory_of
from mlsysc.passes.analysis.expr import Expr
from mlsysc.passes.analysis.host import Host
from mlsysc.passes.kit import Op, body, closure, element_bytes, enclosing, walk

SHORT_BYTES = 1024


def costs_the_fast_variant(host: Host, access: Op, undecided: list[Expr]) -> bool:
    """Whether an access is such a vector, and these conditions are on sizes that are otherwise free."""
    moved = _moved_by(access)
    is_short = math.prod(moved.shape) == max(moved.shape, default=1) and _bytes(moved) <= SHORT_BYTES
    if not undecided or not is_short or isinstance(access, pipe.CopyAsyncOp):
        return False
    accesses = walk(enclosing(access, pipe.KernelOp), *READS, *WRITES)
    large = [op for op in accesses if _bytes(_moved_by(op)) > SHORT_BYTES]
    rows = _sizes_in(size for op in large for size in host.view(memory_of(op)).shape[-1:])
    return bool(large) and not set(_sizes_in(undecided)) <= set(_with_equals(host, rows))


def _moved_by(access: Op) -> ir.ShapedType:
    if isinstance(access, pipe.CopyAsyncOp | pipe.StoreAsyncOp):
        return access.buffer.type
    type = (access.result if isinstance(access, tile.LoadOp | tile.GatherOp) else access.value).type
    return type if isinstance(type, ir.ShapedType) else ir.RankedTensorType.get([], type)


def _bytes(type: ir.ShapedType) -> int:
    return math.prod(type.shape) * element_bytes(type)


def _sizes_in(formulas: Iterable[Expr]) -> Iterator[Expr]:
    for formula in formulas:
        if isinstance(formula, tuple):
            yield from [formula] if formula[0] in ("dim", "scalar") else _sizes_in(formula[1:])


def _with_equals(host: Host, sizes: Iterable[Expr]) -> list[Expr]:
    """And the sizes that the function asserts to equal them."""
    asserted = (host.formula(op.arg) for op in body(host.function).operations if isinstance(op, cf.AssertOp))
    pairs = [formula[1:] for formula in asserted if isinstance(formula, tuple) and formula[0] == "eq"]
    return closure(sizes, lambda size: (other for pair in pairs if size in pair for other in pair))
