"""Lets a loop that loads little in each iteration do several iterations at once, their loads first.

    for i: x = load(i); work(x)
becomes
    for i step 2: x = load(i); y = load(i + 1); work(x); if i + 1 < n: work(y)

More bytes are then in flight, and the iterations share the cost of the loop and of its ring, if it gets one.
Rows that follow each other then go through that ring as one tile.
A short loop with a constant length is unrolled whole. One that reads what its kernel writes is left alone.
"""

import math
from dataclasses import dataclass
from functools import partial

from mlir import ir
from mlir.dialects import arith, scf

from mlsysc.dialects import tile
from mlsysc.dialects.pipe.attributes import ORDER, ROLE, STAGE
from mlsysc.dialects.target import WARP_SIZE
from mlsysc.passes.analysis.accesses import READS, buffer_of, changing_buffers
from mlsysc.passes.analysis.alignment import is_general
from mlsysc.passes.analysis.dependence import sources
from mlsysc.passes.analysis.host import Host
from mlsysc.passes.analysis.rings import only_element
from mlsysc.passes.heuristic.consumers import count_warps
from mlsysc.passes.heuristic.grid_size import FEW_STEPS, MOST_UNROLLED, THIN_BYTES
from mlsysc.passes.kit import (
    Op,
    V,
    ValueMap,
    before,
    clone,
    closure,
    constant,
    constant_value,
    defined_in,
    element_bytes,
    element_type,
    erase_dead_ops,
    for_loop,
    if_else,
    index_type,
    int_type,
    is_pure,
    producer,
    register_pass,
    replace,
    schedule_of,
    select,
    shape_of,
    terminator,
    users,
    walk,
)
from mlsysc.passes.planner.loads import has_zero_fill

MOST_OPS = 256
"""Of an unrolled body, which keeps compiling quick."""
WHOLE_BYTES = 512
"""The most that a thread may load in a loop that is unrolled whole."""


@register_pass("unroll-loops", after="normalize-loops", before="map-work")
@dataclass(frozen=True)
class UnrollLoops:
    """Unroll the thin inner loops of kernels without dots."""

    def run(self, module: ir.Module) -> None:
        for grid in walk(module, tile.GridOp):
            if walk(grid, tile.DotOp) or "stages" in schedule_of(grid) or any(map(_is_directed, walk(grid))):
                continue
            changing = changing_buffers(grid)
            has_rings = schedule_of(grid).prefetch and not is_general(Host(grid).function)
            for loop in [op for op in walk(grid, scf.ForOp) if not walk(op, scf.ForOp)]:
                is_in_place = any(buffer_of(op) in changing for op in walk(loop, *READS))
                early = [] if is_in_place else _early_ops(loop)
                if (times := _times(loop, early, count_warps(grid) * WARP_SIZE)) > 1:
                    _unroll(loop, early, times, has_rings)
                    erase_dead_ops(grid)


def _is_directed(op: Op) -> bool:
    return any(name in op.attributes for name in (STAGE, ORDER, ROLE))


def _is_read(op: Op) -> bool:
    return isinstance(op, tile.LoadOp | tile.GatherOp)


def _early_ops(loop: Op) -> list[Op]:
    """The loads that need only the loop's counter, and what makes their addresses."""
    known, ops = {loop.induction_variable}, []
    for op in list(loop.body.operations)[:-1]:
        is_harmless = _is_read(op) or (is_pure(op) and not op.regions)
        if is_harmless and all(value in known or not defined_in(value, loop) for value in op.operands):
            known.update(op.results)
            ops.append(op)
    reads = filter(_is_read, ops)
    needed = set(closure(reads, lambda op: filter(None, map(producer, known.intersection(op.operands)))))
    return [op for op in ops if op in needed]


def _steps(loop: Op) -> int | None:
    start, stop, step = map(constant_value, list(loop.operands)[:3])
    return None if None in (start, stop, step) else len(range(start, stop, step))


def _times(loop: Op, early: list[Op], threads: int) -> int:
    loaded = [op.result for op in early if _is_read(op)]
    each = sum(max(math.prod(shape_of(x)) // threads, 1) * element_bytes(x.type) for x in loaded)
    most, steps = min(MOST_UNROLLED, MOST_OPS // len(walk(loop))), _steps(loop)
    if not each or not most or loop.step.type != index_type() or not 0 < constant_value(loop.step) < 2**24:
        return 1
    if steps is not None and steps <= min(FEW_STEPS, most) and steps * each <= WHOLE_BYTES:
        return steps
    times = min(THIN_BYTES // each, most, MOST_UNROLLED if steps is None else steps)
    return 1 << max(times, 1).bit_length() - 1


def _by_rows(loop: Op, early: list[Op]) -> dict[Op, int]:
    """The loads that take the next row in each iteration, each with the dimension that they go along."""
    found, counter = {}, loop.induction_variable
    for load in (op for op in early if isinstance(op, tile.LoadOp) and has_zero_fill(op)):
        moving = [n for n, value in enumerate(load.operands) if counter in sources([value])]
        dim = moving[0] - 1 if len(moving) == 1 else len(load.offsets)
        if dim < len(load.offsets) - len(shape_of(load.result)) and not set(users(load.result)) & set(early):
            added = producer(load.offsets[dim], arith.AddIOp)
            terms = [
                term
                for term in (added.operands if added else [load.offsets[dim]])
                if counter in sources([term])
            ]
            if terms == [counter]:
                found[load] = dim
    return found


def _load_rows(load: Op, dim: int, times: int, mapping: ValueMap) -> ir.Value:
    shape = shape_of(load.result)
    between = [1] * (len(load.offsets) - len(shape) - dim - 1)
    rows: ir.Value = clone(load, dict(mapping)).result
    rows.set_type(ir.RankedTensorType.get([times, *between, *shape], element_type(rows.type)))
    return rows


def _row(rows: ir.Value, number: int, type: ir.Type) -> ir.Value:
    element, shape = element_type(type), shape_of(rows)[1:]
    row = tile.slice(ir.RankedTensorType.get([1, *shape], element), rows, 0, number, 1)
    if isinstance(type, ir.RankedTensorType):
        return V(tile.reshape(type, row))
    return only_element(tile.reshape(ir.RankedTensorType.get([1], element), row))


def _unroll(loop: Op, early: list[Op], times: int, has_rings: bool) -> None:
    start, stop, step = list(loop.operands)[:3]
    stride, steps = constant_value(step), _steps(loop)
    by_rows = _by_rows(loop, early) if has_rings and stride == 1 and steps != times else {}
    rest = [op for op in list(loop.body.operations)[:-1] if op not in set(early)]

    def finish(mapping: ValueMap, carried: list[V]) -> list[ir.Value]:
        mapping.update(zip(loop.inner_iter_args, carried, strict=True))
        for op in rest:
            clone(op, mapping)
        return [mapping.get(value, value) for value in terminator(loop.body).operands]

    def iterations(counter: V, carried: list[V]) -> list[V]:
        begun, together = [], {}
        for ahead in range(0, times * stride, stride):
            runs, at = constant(1, int_type(1)), counter + ahead
            if ahead and (steps is None or steps % times):
                runs = constant(ahead).below(V(stop) - counter)  # This form cannot wrap.
                at = select(runs, at, counter)
            mapping: ValueMap = {loop.induction_variable: at}
            for op in early:
                if op not in by_rows:
                    clone(op, mapping)
                elif not ahead:
                    together[op] = _load_rows(op, by_rows[op], times, mapping)
            begun.append((runs, mapping))
        for number, (runs, mapping) in enumerate(begun):
            mapping |= {op.result: _row(rows, number, op.result.type) for op, rows in together.items()}
            types = [value.type for value in carried]
            carried = if_else(runs, types, partial(finish, mapping, carried), carried.copy)
        return carried

    with before(loop):
        initial = [V(value) for value in loop.initArgs]
        if steps == times:
            results = iterations(V(start), initial)
        else:
            results = for_loop(start, stop, stride * times, initial, iterations)
    replace(loop, results)
