"""Lets a loop that loads little in each iteration do several iterations at once, their loads first.

    for i: x = load(i); work(x)
becomes
    for i step 2: x = load(i); y = load(i + 1); work(x); if i + 1 < n: work(y)

More bytes are then in flight, and the iterations share the cost of the loop and of its ring, if it gets one.
A short loop with a constant length is unrolled whole. One that reads what its kernel writes is left alone.
"""

import math
from dataclasses import dataclass
from functools import partial

from mlir import ir
from mlir.dialects import scf

from mlsysc.dialects import tile
from mlsysc.dialects.pipe.attributes import ORDER, ROLE, STAGE
from mlsysc.dialects.target import WARP_SIZE
from mlsysc.passes.analysis.accesses import READS, buffer_of, changing_buffers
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
    walk,
)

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
            for loop in [op for op in walk(grid, scf.ForOp) if not walk(op, scf.ForOp)]:
                is_in_place = any(buffer_of(op) in changing for op in walk(loop, *READS))
                early = [] if is_in_place else _early_ops(loop)
                if (times := _times(loop, early, count_warps(grid) * WARP_SIZE)) > 1:
                    _unroll(loop, early, times)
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


def _unroll(loop: Op, early: list[Op], times: int) -> None:
    start, stop, step = list(loop.operands)[:3]
    stride, steps = constant_value(step), _steps(loop)
    rest = [op for op in list(loop.body.operations)[:-1] if op not in set(early)]

    def finish(mapping: ValueMap, carried: list[V]) -> list[ir.Value]:
        mapping.update(zip(loop.inner_iter_args, carried, strict=True))
        for op in rest:
            clone(op, mapping)
        return [mapping.get(value, value) for value in terminator(loop.body).operands]

    def iterations(counter: V, carried: list[V]) -> list[V]:
        begun = []
        for ahead in range(0, times * stride, stride):
            runs, at = constant(1, int_type(1)), counter + ahead
            if ahead and (steps is None or steps % times):
                runs = constant(ahead).below(V(stop) - counter)  # This form cannot wrap.
                at = select(runs, at, counter)
            mapping: ValueMap = {loop.induction_variable: at}
            for op in early:
                clone(op, mapping)
            begun.append((runs, mapping))
        for runs, mapping in begun:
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
