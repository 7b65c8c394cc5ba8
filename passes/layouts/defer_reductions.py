"""Leaves the part of a reduction that crosses threads until its loop has ended.

    for k: %total = %total + tile.reduce %x
becomes
    for k: %parts = %parts + (each thread's own share of %x, folded)
    %total = tile.reduce %parts

The loop then needs no shuffle and no barrier for it. That holds for sums, for maxima and the like, and for a
sum that fades as its running maximum grows, but only if nothing else in the loop looks at the total.
"""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, math, scf, tensor

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.layout import REG, Layout
from mlsysc.dialects.pipe.attributes import OVER_CLUSTER
from mlsysc.passes.analysis.axes import with_axis
from mlsysc.passes.analysis.layouts import is_tile, layout_of
from mlsysc.passes.kit import (
    Op,
    V,
    after,
    before,
    body,
    element_type,
    erase_dead_ops,
    parent,
    producer,
    register_pass,
    select,
    terminator,
    users,
    walk,
)
from mlsysc.passes.layouts.across_warps import folded, iota, repeated, reshaped

_SUMS = (arith.AddFOp, arith.AddIOp)
_MAXIMA = (arith.MaximumFOp, arith.MaxNumFOp)
_IDEMPOTENT = (
    *_MAXIMA,
    arith.MinimumFOp,
    arith.MinNumFOp,
    arith.MaxSIOp,
    arith.MinSIOp,
    arith.OrIOp,
    arith.AndIOp,
)


@register_pass("defer-reductions", after="assign-layouts", before="lower-conversions")
@dataclass(frozen=True)
class DeferReductions:
    """Let each thread carry its own part of a total that a loop only adds to."""

    def run(self, module: ir.Module) -> None:
        for role in walk(module, pipe.RoleOp):
            for loop in walk(role, scf.ForOp):
                for total in filter(None, (_Total.of(loop, n) for n in range(len(loop.results)))):
                    total.defer()
            erase_dead_ops(role)


def _only_user(value: ir.Value, loop: Op) -> Op:
    uses = [use.owner.opview for use in value.uses]
    return uses[0] if len(uses) == 1 and parent(uses[0]) == loop else None


def _other_operand(op: Op, value: ir.Value) -> ir.Value:
    return V(op.rhs if op.lhs == value else op.lhs)


def _fades(factor: ir.Value) -> bool:
    """Whether it is `exp(a - max(a, b))`. An infinite factor would make NaN of a part that is 0."""
    power = producer(factor, math.ExpOp, math.Exp2Op)
    difference = power and producer(power.operand, arith.SubFOp)
    peak = difference and producer(difference.rhs, *_MAXIMA)
    return bool(peak) and difference.lhs in list(peak.operands)


@dataclass(frozen=True)
class _Total:
    """A carried value, and the ops that make its next one."""

    loop: Op
    position: int
    fading: Op
    update: Op
    reduction: Op

    @staticmethod
    def of(loop: Op, position: int) -> "_Total | None":
        value, fading = loop.inner_iter_args[position], None
        update = _only_user(value, loop)
        if isinstance(update, arith.MulFOp) and _fades(_other_operand(update, value)):
            value, fading, update = update.result, update, _only_user(update.result, loop)
        if not isinstance(update, _SUMS if fading else (*_SUMS, *_IDEMPOTENT)):
            return None
        if terminator(loop.body).operands[position] != update.result or not _only_user(update.result, loop):
            return None
        reduction = producer(_other_operand(update, value), tile.ReduceOp)
        if reduction is None or OVER_CLUSTER in reduction.attributes or len(users(reduction.results[0])) > 1:
            return None
        combine, *rest = body(reduction).operations
        is_alike = type(combine) is type(update) and set(combine.operands) == set(body(reduction).arguments)
        is_plain = is_alike and list(rest[0].operands) == [combine.result] and len(rest) == 1
        digits = layout_of(reduction.inputs[0]).dims[reduction.axis.value]
        crosses = any(digit.axis != REG for digit in digits)
        return _Total(loop, position, fading, update, reduction) if is_plain and crosses else None

    def defer(self) -> None:
        loop, axis, layout = self.loop, self.reduction.axis.value, layout_of(self.reduction.inputs[0])
        parts = with_axis(layout, axis, [digit for digit in layout.dims[axis] if digit.axis != REG])
        carried, result = loop.inner_iter_args[self.position], loop.results[self.position]
        whole, type = result.type, parts.tensor(element_type(result.type))
        with before(loop):
            first = _spread(loop.initArgs[self.position], parts, axis)
            if isinstance(self.update, _SUMS):
                first = select(iota(parts, axis).equals(0), first, 0)
        loop.operands[len(loop.operands) - len(loop.results) + self.position] = first
        with before(self.reduction):
            (own,) = reshaped(folded(self.reduction, [REG]), parts)
        self.reduction.results[0].replace_all_uses_with(own)
        if self.fading is not None:
            with before(self.fading):
                factor = _spread(_other_operand(self.fading, carried), parts, axis)
            self.fading.operands[0], self.fading.operands[1] = carried, factor
        for value in (carried, result, *(op.result for op in (self.fading, self.update) if op is not None)):
            value.set_type(type)
        with after(loop):
            (total,) = repeated(self.reduction, [result], axis, [whole])
        result.replace_all_uses_except(total, producer(total).operation)


def _spread(value: ir.Value, parts: Layout, axis: int) -> V:
    type = parts.tensor(element_type(value.type))
    return V(
        tile.broadcast(type, value, [axis]) if is_tile(value) else tensor.SplatOp(type, value, []).result
    )
