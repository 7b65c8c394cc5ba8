"""Whether an access may use TMA or wide vectors, and the conditions on the arrays that this takes.

A function's variant may assume what its sizes leave open, unless it is the general one. What it does
assume becomes its guard in the manifest.
"""

import math
from collections.abc import Sequence

from mlir import ir

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.layout import CHUNK_BYTES
from mlsysc.passes.analysis.expr import Expr, apply, is_multiple, total
from mlsysc.passes.analysis.host import Host, View
from mlsysc.passes.analysis.limits import MAX_EXTENT
from mlsysc.passes.analysis.multiples import Multiples
from mlsysc.passes.analysis.multiples import known_divisor as known_divisor
from mlsysc.passes.kit import Op, element_bytes, enclosing

VARIANT = "mlsysc.variant"
GENERAL = "general"
MAX_TMA_RANK = 5


def _rows_aligned(view: View, run: int) -> list[Expr]:
    if not view.shape:
        return [0]
    starts = [is_multiple(start, run) for start in (view.offset, *view.strides[:-1])]
    return [apply("eq", ("misalignment", view.buffer), 0), int(view.strides[-1] == 1), *starts]


def edge_conditions(
    host: Host, offsets: Sequence[ir.Value], bounds: Sequence[ir.Value], run: int
) -> list[Expr]:
    """What it takes for an access to start, and to be cut off, at a multiple of `run` along a row."""
    found = Multiples(host).conditions([*list(offsets)[-1:], *list(bounds)[-1:]], run)
    return [0] if found is None else found


def vector_conditions(
    host: Host, memory: ir.Value, offsets: Sequence[ir.Value], bounds: Sequence[ir.Value], run: int
) -> list[Expr]:
    """What it takes to access `run` elements at once, which are all in bounds or all out."""
    view = host.view(memory)
    if not view.shape:
        return [0]
    edges = edge_conditions(host, offsets, bounds, run)
    return [*_rows_aligned(view, run), *edges, is_multiple(view.shape[-1], run)]


def tma_conditions(host: Host, op: Op, memory: ir.Value, offsets: Sequence[ir.Value]) -> list[Expr]:
    """What a tensor map and a copy through it need (CUDA driver API, cuTensorMapEncodeTiled).

    A store must also not start before the array, which is for its caller to prove or test.
    """
    view, run = host.view(memory), CHUNK_BYTES // element_bytes(memory.type)
    if not 1 <= len(view.shape) <= MAX_TMA_RANK:
        return [0]
    known = _sizes_with_work(host, op)
    positive = [apply("lt", 0, size) for size in view.shape if not _is_among(size, known)]
    conditions = [*_rows_aligned(view, run), *edge_conditions(host, offsets, [], run), *positive]
    if isinstance(op, tile.StoreOp | tile.AccumulateOp | pipe.StoreAsyncOp):
        conditions.append(is_multiple(view.shape[-1], run))  # A store clips a row only to whole chunks.
    elif (
        getattr(op, "bounds", None) and len(view.shape) > 3
    ):  # One coordinate counts the chunks of outer axes.
        reach = total([apply("mul", *axis) for axis in zip(view.shape[:-2], view.strides, strict=False)])
        conditions.append(apply("le", reach, MAX_EXTENT * run))
    return conditions


def _is_among(size: Expr, positive: set[Expr]) -> bool:
    """Whether it is a product of such sizes and positive numbers."""
    if isinstance(size, int):
        return size > 0
    return size in positive or (size[0] == "mul" and all(_is_among(part, positive) for part in size[1:]))


def _sizes_with_work(host: Host, op: Op) -> set[Expr]:
    """Sizes that cannot be zero where `op` runs, because then its kernel would not be launched."""
    kernel = enclosing(op, tile.GridOp, pipe.KernelOp)
    pending = [] if kernel is None else [host.formula(extent) for extent in kernel.operands]
    sizes: set[Expr] = set()
    while pending:
        if isinstance(size := pending.pop(), tuple):
            sizes.add(size)
            if size[0] in ("mul", "min"):
                pending += size[1:]
            elif size[0] in ("ceildiv", "floordiv") or (size[0] == "max" and size[2] == 0):
                pending.append(size[1])
    return sizes


def undecided(host: Host, conditions: Sequence[Expr]) -> list[Expr] | None:
    """The conditions that some dense arrays fail; None if all dense arrays fail one."""
    asserted = host.asserted()
    remaining = [host.if_dense(condition) for condition in conditions]
    return None if 0 in remaining else [c for c in remaining if c != 1 and c not in asserted]


def is_general(function: Op) -> bool:
    """Whether this variant must work for any sizes."""
    return VARIANT in function.attributes and str(function.attributes[VARIANT]) == f'"{GENERAL}"'


def may_assume(host: Host, conditions: Sequence[Expr]) -> bool:
    """Whether this variant of the function may rely on the conditions."""
    remaining = undecided(host, conditions)
    return remaining is not None and not (remaining and is_general(host.function))


def widest_run(
    host: Host, memory: ir.Value, offsets: Sequence[ir.Value], bounds: Sequence[ir.Value], most: int
) -> int:
    """The most elements, dividing `most`, that a thread may access at once."""
    run = math.gcd(most, CHUNK_BYTES // element_bytes(memory.type))
    while run > 1 and not may_assume(host, vector_conditions(host, memory, offsets, bounds, run)):
        run //= 2
    return run
