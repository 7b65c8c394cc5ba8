"""Computes from a loop's counter the indices that the loop advances by the same amount each time.

    scf.for %k = 0 to %n step 64 iter_args(%p = %first) { tile.gather %a[%p]; scf.yield %p + %stride }
becomes
    scf.for %k = 0 to %n step 64 { tile.gather %a[%first + %k / 64 * %stride] }

A later iteration's loads can then start early, a gather's runs show, and no tile of indices takes registers.
Both forms wrap alike.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, scf, tensor

from mlsysc.dialects import tile
from mlsysc.passes.analysis.accesses import READS, WRITES
from mlsysc.passes.analysis.dependence import sources
from mlsysc.passes.kit import (
    Op,
    V,
    before,
    constant_value,
    convert,
    defined_in,
    element_bytes,
    element_type,
    erase_dead_ops,
    for_loop,
    int_type,
    move,
    postorder,
    producer,
    register_pass,
    replace,
    shape_of,
    terminator,
    walk,
)
from mlsysc.passes.tile.normalize_loops import steps_between

_HARMLESS = (
    *(arith.ConstantOp, arith.AddIOp, arith.SubIOp, arith.MulIOp, arith.IndexCastOp, arith.ExtSIOp),
    *(tensor.SplatOp, tile.BroadcastOp, tile.IotaOp),
)
"""What may be computed before a loop that then does not run."""


@register_pass("count-indices", after="normalize-loops", before="map-work")
@dataclass(frozen=True)
class CountIndices:
    """Replace each index that a loop carries and advances evenly by a formula of its counter."""

    def run(self, module: ir.Module) -> None:
        for grid in walk(module, tile.GridOp):
            for loop in reversed(walk(grid, scf.ForOp)):
                if updates := dict(_even_updates(loop)):
                    _count(loop, updates)
                    erase_dead_ops(grid)


def _even_updates(loop: Op) -> Iterator[tuple[int, Op]]:
    """The position of each such index among what the loop carries, and the op that advances it."""
    pairs = enumerate(zip(loop.inner_iter_args, terminator(loop.body).operands, strict=True))
    for position, (carried, yielded) in pairs if constant_value(loop.step) else []:
        update = producer(yielded, arith.AddIOp, arith.SubIOp)
        if update is None or carried not in (update.lhs, *[update.rhs] * isinstance(update, arith.AddIOp)):
            continue
        makers = map(producer, _made_inside(_stride(update, carried), loop))
        if all(isinstance(op, _HARMLESS) for op in makers) and carried in _addresses(loop):
            yield position, update


def _stride(update: Op, carried: ir.Value) -> ir.Value:
    return update.rhs if update.lhs == carried else update.lhs


def _made_inside(value: ir.Value, loop: Op) -> list[ir.Value]:
    """`value` and what it is computed from inside the loop, each after its operands."""

    def operands(result: ir.Value) -> list[ir.Value]:
        op = producer(result, *_HARMLESS)
        return [] if op is None else [each for each in op.operands if defined_in(each, loop)]

    return postorder(value, operands) if defined_in(value, loop) else []


def _addresses(loop: Op) -> list[ir.Value]:
    accesses = walk(loop, *READS, *WRITES)
    return sources(at for op in accesses for at in (*getattr(op, "offsets", ()), *getattr(op, "indices", ())))


def _count(loop: Op, updates: dict[int, Op]) -> None:
    start, stop, step = map(V, list(loop.operands)[:3])
    kept = [position for position in range(len(loop.results)) if position not in updates]
    strides = {n: _stride(update, loop.inner_iter_args[n]) for n, update in updates.items()}
    kinds = {position: type(update) for position, update in updates.items()}

    def all_values(carried: list[V], steps: V) -> list[ir.Value]:
        values: dict[int, ir.Value] = dict(zip(kept, carried, strict=True))
        for position, stride in strides.items():
            values[position] = kinds[position](loop.initArgs[position], _like(stride, steps) * stride).result
        return [values[position] for position in sorted(values)]

    def iteration(counter: V, carried: list[V]) -> list[ir.Value]:
        values = [counter, *all_values(carried, (counter - start) // step)]
        for old, new in zip(loop.body.arguments, values, strict=True):
            old.replace_all_uses_with(new)
        move(list(loop.body.operations)[:-1])
        return [terminator(loop.body).operands[position] for position in kept]

    with before(loop):
        for stride in strides.values():
            move(map(producer, _made_inside(stride, loop)))
        results = for_loop(start, stop, step, [loop.initArgs[position] for position in kept], iteration)
        replace(loop, all_values(results, steps_between(start, stop, step)))


def _like(stride: ir.Value, steps: V) -> V:
    """A count, which has no sign, in the type and shape of `stride`."""
    if element_bytes(stride.type) > element_bytes(steps.type):
        bits = convert(steps, int_type(8 * element_bytes(steps.type)))
        steps = V(arith.extui(int_type(8 * element_bytes(stride.type)), bits))
    steps = convert(steps, element_type(stride.type))
    return V(tensor.splat(stride.type, steps, [])) if shape_of(stride) else steps
