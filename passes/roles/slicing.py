"""Copies some ops of a role elsewhere, with just the loops, conditions and arithmetic that they need."""

from collections.abc import Iterable

from mlir import ir
from mlir.dialects import scf

from mlsysc.dialects import pipe
from mlsysc.passes.kit import Op, ValueMap, ancestors, body, clone, for_loop, if_else, producer, terminator


def copy_slice(block: ir.Block, ops: Iterable[Op], values: Iterable[ir.Value]) -> None:
    """Build the part of `block` that runs `ops`. `values` are all that those depend on inside it."""
    needed = set(values)
    chosen = {*ops, *filter(None, map(producer, needed))}
    _Slice(chosen | {around for op in chosen for around in ancestors(op)}, needed).copy(block)


class _Slice:
    """Copies the chosen ops, with loops and conditions that give only the chosen values."""

    def __init__(self, ops: set[Op], values: set[ir.Value]) -> None:
        self.ops, self.values = ops, values
        self.mapping: ValueMap = {}

    def new(self, values: list[ir.Value]) -> list[ir.Value]:
        return [self.mapping.get(value, value) for value in values]

    def copy(self, block: ir.Block, yields: list[int] | None = None) -> list[ir.Value]:
        for op in block.operations:
            if op in self.ops:
                with op.location:
                    self._copy_op(op)
        return self.new([terminator(block).operands[position] for position in yields or []])

    def _copy_op(self, op: Op) -> None:
        if isinstance(op, pipe.WorkOp):
            work = pipe.WorkOp(self.new(list(op.extents)), group=op.group)
            block = work.regions[0].blocks.append(*(extent.type for extent in op.extents))
            self.mapping.update(zip(body(op).arguments, block.arguments, strict=True))
            with ir.InsertionPoint(block):
                self.copy(body(op))
        elif isinstance(op, scf.ForOp):
            self._copy_loop(op)
        elif isinstance(op, scf.IfOp):
            kept = [n for n, result in enumerate(op.results) if result in self.values]
            results = if_else(
                self.new([op.condition])[0],
                [op.results[n].type for n in kept],
                lambda: self.copy(op.then_block, kept),
                lambda: self.copy(op.else_block, kept) if op.regions[1].blocks else [],
            )
            self.mapping.update(zip([op.results[n] for n in kept], results, strict=True))
        else:
            clone(op, self.mapping)

    def _copy_loop(self, loop: Op) -> None:
        pairs = zip(loop.results, loop.inner_iter_args, strict=True)
        kept = [n for n, pair in enumerate(pairs) if self.values.intersection(pair)]

        def inside(counter: ir.Value, carried: list[ir.Value]) -> list[ir.Value]:
            old = [loop.induction_variable, *(loop.inner_iter_args[n] for n in kept)]
            self.mapping.update(zip(old, [counter, *carried], strict=True))
            return self.copy(loop.body, kept)

        start, stop, step, *initial = self.new([*list(loop.operands)[:3], *(loop.initArgs[n] for n in kept)])
        results = for_loop(start, stop, step, initial, inside)
        self.mapping.update(zip([loop.results[n] for n in kept], results, strict=True))
