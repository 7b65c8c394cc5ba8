"""Builds the top level of the tile function: sizes, checks, allocations and views."""

from collections.abc import Sequence
from typing import Any

from mlir import ir
from mlir.dialects import cf, memref

from mlsysc.dialects.constants import DATA
from mlsysc.passes.analysis.accesses import MAY_ALIAS
from mlsysc.passes.analysis.host import base_of
from mlsysc.passes.kit import V, constant, int_type
from mlsysc.passes.linalg.expressions import APPROXIMATE, Expr, compare, number, postorder
from mlsysc.passes.linalg.indices import Groups
from mlsysc.passes.linalg.memory import MemoryPlan
from mlsysc.passes.linalg.supported import MAX_EXTENT
from mlsysc.passes.linalg.tensors import Function, Output, Tensor


def build_op(expr: Expr, operands: Sequence[ir.Value], type: ir.Type) -> V:
    """The `arith` or `math` op that `expr` names, on scalars or tiles."""
    attributes: dict[str, ir.Attribute] = {}
    if expr.data == APPROXIMATE:
        attributes["fastmath"] = ir.Attribute.parse(APPROXIMATE)
    elif expr.data is not None:
        attributes["predicate"] = ir.IntegerAttr.get(int_type(64), expr.data)
    return V(ir.Operation.create(expr.op, [type], list(operands), attributes, loc=expr.location).result)


def _times(sizes: Sequence[int]) -> int:
    dynamic, total = ir.ShapedType.get_dynamic_size(), 1
    for size in sizes:
        total = dynamic if dynamic in (size, total) else size * total
    return total


def _dense_strides(shape: Sequence[int]) -> list[int]:
    return [_times(shape[at + 1 :]) for at in range(len(shape))]


def _static_shape(tensor: Tensor) -> list[int]:
    return [ir.ShapedType.get_dynamic_size() if size.number is None else size.number for size in tensor.shape]


class HostCode:
    """Builds each host value once, at `point`, whichever kernel is being built meanwhile."""

    def __init__(self, block: ir.Block, function: Function, plan: MemoryPlan) -> None:
        self.arguments, self.plan = list(block.arguments), plan
        self.point = ir.InsertionPoint(block)
        self.values: dict[Expr, V] = {}
        self.views: dict[tuple[Any, ...], ir.Value] = {}
        self.buffers: dict[Tensor, ir.Value] = {}
        for check in function.checks:
            with self.point, check.location:
                cf.AssertOp(self.value(check.condition), check.message)
        self.results = {output: self.destination(output, plan) for output in function.outputs}
        for tensor, output in plan.outputs.items():
            self.buffers[tensor] = self.expanded(self.results[output], output.tensor, tensor)
        for group in plan.workspace:
            with self.point, group[0].location:
                shape = _static_shape(group[0])
                shape[-1:] = [plan.pitches[group[0]]] if group[0] in plan.pitches else shape[-1:]
                shared = self.allocate(group[0], ir.MemRefType.get(shape, group[0].type))
                self.buffers.update({tensor: self.front_of(shared, tensor) for tensor in group})

    def require_index(self, extent: Expr) -> None:
        """Check that an axis which joins dynamic dimensions can still be counted in 32 bits."""
        fits = compare("sle", extent, number(MAX_EXTENT))
        if extent.op in ("arith.muli", "arith.addi") and fits not in self.values:
            with self.point:
                cf.AssertOp(self.value(fits), f"joined dimensions may have at most {MAX_EXTENT} elements")

    def value(self, root: Expr) -> V:
        """A scalar that depends only on the arguments' sizes and on scalar arguments."""
        with self.point:
            for expr in postorder([root], lambda expr: () if expr in self.values else expr.operands):
                if expr not in self.values:
                    with expr.location:
                        self.values[expr] = self.build(expr)
        return self.values[root]

    def build(self, expr: Expr) -> V:
        if expr.op == "constant":
            return constant(expr.data, expr.type)
        if expr.op == "argument":
            return V(self.arguments[expr.data])
        if expr.op == "dim":
            return V(memref.dim(self.arguments[expr.data[0]], constant(expr.data[1])))
        return build_op(expr, [self.values[operand] for operand in expr.operands], expr.type)

    def dynamic_sizes(self, tensor: Tensor, type: ir.MemRefType) -> list[V]:
        return [self.value(size) for at, size in enumerate(tensor.shape) if type.is_dynamic_dim(at)]

    def allocate(self, tensor: Tensor, type: ir.MemRefType) -> Any:
        return memref.AllocOp(type, self.dynamic_sizes(tensor, type), []).result

    def destination(self, output: Output, plan: MemoryPlan) -> ir.Value:
        if output.argument is not None:
            return self.buffer(output.argument)
        assert output.result is not None
        with self.point, output.tensor.location:
            result: Any = self.allocate(output.tensor, output.result)
        if plan.may_alias.get(output):
            result.owner.attributes[MAY_ALIAS] = ir.DenseI64ArrayAttr.get(plan.may_alias[output])
        return result  # type: ignore[no-any-return]

    def constant(self, tensor: Tensor) -> ir.Value:
        if tensor not in self.buffers:
            with self.point, tensor.location:
                memory = self.allocate(tensor, ir.MemRefType.get(_static_shape(tensor), tensor.type))
            memory.owner.attributes[DATA], self.buffers[tensor] = tensor.constant, memory
        return self.buffers[tensor]

    def front_of(self, allocation: Any, tensor: Tensor) -> ir.Value:
        """The start of a workspace allocation, in the shape of `tensor`."""
        shape = _static_shape(tensor)
        pitch = self.plan.pitches.get(tensor.base)
        strides = _dense_strides(shape if pitch is None else [*shape[:-1], pitch])
        type = ir.MemRefType.get(
            shape, tensor.type, None if pitch is None else ir.StridedLayoutAttr.get(0, strides)
        )
        if type == allocation.type:
            return allocation  # type: ignore[no-any-return]
        return memref.ReinterpretCastOp(type, allocation, [], [], [], [0], shape, strides).result

    def collapsed(self, source: Any, tensor: Tensor) -> ir.Value:
        # Only an argument's last stride is known to be 1. If that dimension has one element, say more.
        ends_in_one = source.type.shape[-1:] == [1] and source.type.has_static_shape
        if tensor.base in self.plan.pitches or (ends_in_one and tensor.base.argument is not None):
            return self.front_of(base_of(source), tensor)
        return memref.collapse_shape(
            _collapsed_type(source.type, tensor.groups), source, _reassociation(tensor.groups)
        )

    def expanded(self, buffer: Any, joined: Tensor, tensor: Tensor) -> ir.Value:
        """The memory of `joined` in the shape of `tensor`, which it is or collapses."""
        if joined.source is None:
            return buffer  # type: ignore[no-any-return]
        with self.point, joined.location:
            type = ir.MemRefType.get(_static_shape(tensor), tensor.type)
            flat = _collapsed_type(type, joined.groups)
            buffer = buffer if buffer.type == flat else memref.cast(flat, buffer)
            sizes = self.dynamic_sizes(tensor, type)
            return memref.ExpandShapeOp(type, buffer, _reassociation(joined.groups), sizes, type.shape).result

    def buffer(self, tensor: Tensor, order: tuple[int, ...] | None = None) -> ir.Value:
        """The memory of `tensor`, with its dimensions in `order`."""
        if tensor.argument is not None:
            view: Any = self.arguments[tensor.argument]
        elif tensor.source is not None:
            view = self.buffer(tensor.source)
        else:
            view = self.constant(tensor) if tensor.is_given else self.buffers[self.plan.home(tensor)]
        with self.point, tensor.location:
            if tensor.source is not None:
                if (view, tensor.groups) not in self.views:
                    self.views[view, tensor.groups] = self.collapsed(view, tensor)
                view = self.views[view, tensor.groups]
            if order is None or order == tuple(sorted(order)):
                return view  # type: ignore[no-any-return]
            if (view, order) not in self.views:
                self.views[view, order] = _transposed(view, order)
            return self.views[view, order]


def _reassociation(groups: Groups) -> ir.ArrayAttr:
    return ir.ArrayAttr.get(
        [ir.ArrayAttr.get([ir.IntegerAttr.get(int_type(64), at) for at in group]) for group in groups]
    )


def _collapsed_type(type: ir.MemRefType, groups: Groups) -> ir.MemRefType:
    return ir.MemRefType.get(
        [_times([type.shape[at] for at in group]) for group in groups], type.element_type
    )


def _transposed(view: Any, order: Sequence[int]) -> ir.Value:
    shape, (strides, offset) = view.type.shape, view.type.get_strides_and_offset()
    layout = ir.StridedLayoutAttr.get(offset, [strides[at] for at in order])
    type = ir.MemRefType.get([shape[at] for at in order], view.type.element_type, layout)
    return memref.TransposeOp(type, view, ir.AffineMap.get_permutation(list(order))).result
