"""Whether an access may use TMA or wide vectors, and the conditions on the arrays that this takes.

A function's variant may assume what its sizes leave open, unless it is the general one. What it does
assume becomes its guard in the manifest.
"""

import math
from collections.abc import Sequence

from mlir import ir
from mlir.dialects import arith, cf, scf

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.layout import CHUNK_BYTES
from mlsysc.passes.analysis.expr import INDEX_BITS, Expr, apply, is_multiple
from mlsysc.passes.analysis.host import Host, View
from mlsysc.passes.kit import Op, body, constant_value, element_bytes, enclosing, owner, producer, terminator

VARIANT = "mlsysc.variant"
GENERAL = "general"
MAX_TMA_RANK = 5
_SEARCH_DEPTH = 12


def known_divisor(value: ir.Value, depth: int = _SEARCH_DEPTH) -> int:
    """A number that divides an integer value; 0 if the value is 0. Only its factors of 2 survive wrapping."""
    number = constant_value(value)
    if number is not None:
        return abs(number)
    op = producer(value)
    if depth == 0:
        return 1
    if op is None:
        loop = owner(value)
        if isinstance(loop, scf.ForOp) and value == loop.induction_variable:
            return math.gcd(known_divisor(loop.lowerBound, depth - 1), known_divisor(loop.step, depth - 1))
        return _carried_divisor(loop, value, depth - 1) if isinstance(loop, scf.ForOp) else 1
    if isinstance(op, arith.ShLIOp) and constant_value(op.rhs) in range(INDEX_BITS):
        return known_divisor(op.lhs, depth - 1) << constant_value(op.rhs)
    if isinstance(op, arith.MulIOp | arith.IndexCastOp):
        return math.prod(known_divisor(operand, depth - 1) for operand in op.operands)
    if isinstance(
        op, arith.AddIOp | arith.SubIOp | arith.MinSIOp | arith.MaxSIOp | arith.MinUIOp | arith.MaxUIOp
    ):
        return math.gcd(*(known_divisor(operand, depth - 1) for operand in op.operands))
    if isinstance(op, arith.SelectOp):
        return math.gcd(known_divisor(op.true_value, depth - 1), known_divisor(op.false_value, depth - 1))
    if isinstance(op, scf.IfOp):
        position = ir.OpResult(value).result_number
        yielded = (terminator(region.blocks[0]).operands[position] for region in op.regions)
        return math.gcd(*(known_divisor(each, depth - 1) for each in yielded))
    if isinstance(op, scf.ForOp):
        return _carried_divisor(op, op.inner_iter_args[ir.OpResult(value).result_number], depth - 1)
    return 1


def _carried_divisor(loop: Op, value: ir.Value, depth: int) -> int:
    """For a carried value that each iteration adds something to, or replaces, as a pipeline's stages do."""
    position = list(loop.inner_iter_args).index(value)
    yielded = terminator(loop.body).operands[position]
    update = producer(yielded, arith.AddIOp)
    if update is None or value not in list(update.operands):
        return math.gcd(known_divisor(loop.initArgs[position], depth), known_divisor(yielded, depth))
    step = update.rhs if update.lhs == value else update.lhs
    return math.gcd(known_divisor(loop.initArgs[position], depth), known_divisor(step, depth // 2))


def _rows_aligned(view: View, run: int) -> list[Expr]:
    if not view.shape:
        return [0]
    starts = [is_multiple(start, run) for start in (view.offset, *view.strides[:-1])]
    return [apply("eq", ("misalignment", view.buffer), 0), int(view.strides[-1] == 1), *starts]


def vector_conditions(
    host: Host, memory: ir.Value, offsets: Sequence[ir.Value], bounds: Sequence[ir.Value], run: int
) -> list[Expr]:
    """What it takes to access `run` elements at once, which are all in bounds or all out."""
    view = host.view(memory)
    if not view.shape:
        return [0]
    edges = [int(known_divisor(edge) % run == 0) for edge in (*list(offsets)[-1:], *list(bounds)[-1:])]
    return [*_rows_aligned(view, run), *edges, is_multiple(view.shape[-1], run)]


def tma_conditions(host: Host, op: Op, memory: ir.Value, offsets: Sequence[ir.Value]) -> list[Expr]:
    """What a tensor map and a copy through it need (CUDA driver API, cuTensorMapEncodeTiled).

    A store must also not start before the array, which is for its caller to prove or test.
    """
    view, run = host.view(memory), CHUNK_BYTES // element_bytes(memory.type)
    if not 1 <= len(view.shape) <= MAX_TMA_RANK:
        return [0]
    start = int(known_divisor(list(offsets)[-1]) % run == 0)
    positive = [apply("lt", 0, size) for size in view.shape if size not in _sizes_with_work(host, op)]
    conditions = [*_rows_aligned(view, run), start, *positive]
    if isinstance(op, tile.StoreOp | tile.AccumulateOp | pipe.StoreAsyncOp):
        conditions.append(is_multiple(view.shape[-1], run))  # A store clips a row only to whole chunks.
    return conditions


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
    asserted = {host.formula(op.arg) for op in body(host.function).operations if isinstance(op, cf.AssertOp)}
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
