"""States what is legal at the tile level, and refuses the rest by name and line."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, func, memref, scf

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.layout import Layout
from mlsysc.dialects.target import targets_with
from mlsysc.passes.analysis.accesses import MAY_ALIAS
from mlsysc.passes.analysis.alignment import VARIANT
from mlsysc.passes.analysis.host import VIEWS, Host
from mlsysc.passes.kit import (
    Op,
    body,
    constant_value,
    element_type,
    error,
    index_type,
    register_pass,
    target_of,
    terminator,
    walk,
)
from mlsysc.passes.threads.arithmetic import is_supported
from mlsysc.passes.threads.conversions import E8M0
from mlsysc.passes.tile.check_pipe import check_attributes, check_kernel

ELEMENTS = ("f16", "bf16", "f32", "f64", "f8E4M3FN", "f8E5M2", E8M0, "i1", "i8", "i16", "i32", "i64", "index")
MAX_TILE_ELEMENTS = 1 << 17
"""Twice what the registers of an SM can hold. A target with clusters takes twice as many."""
MAX_EXTENT = 2**31 - 1
_DOT_ELEMENTS = ("f16", "bf16", "f32", "f8E4M3FN", "f8E5M2", "i8")
_ANYWHERE = {
    "memref.dim",
    "tensor.splat",
    "tile.iota",
    "tile.broadcast",
    "tile.transpose",
    "tile.permute",
    "tile.reshape",
}
_ON_HOST = {
    "memref.alloc",
    "memref.dealloc",
    "cf.assert",
    "func.return",
    "tile.grid",
    "pipe.kernel",
    "pipe.resident_workers",
}
_LOWER_DIALECTS = ("llvm.", "nvvm.", "nvgpu.", "ub.", "builtin.unrealized")
"""What the passes that lower a `pipe.kernel` step by step leave in it."""
_IN_KERNELS = {"scf.for", "scf.while", "scf.condition", "scf.if", "scf.yield"}


@register_pass("check-tile", after="tile-linalg")
@dataclass(frozen=True)
class CheckTile:
    """Refuse ops and types that the later passes cannot compile."""

    def run(self, module: ir.Module) -> None:
        for function in walk(module, func.FuncOp):
            _check_signature(function)
            for op in body(function).operations:
                if op.operation.name not in _ON_HOST and not isinstance(op, VIEWS):
                    _check_computation(op, "outside a tile.grid")
                _check_types(op, op.results)
            for kernel in walk(function, tile.GridOp, pipe.KernelOp):
                for op in walk(kernel):
                    _check_in_kernel(op, kernel)
                    check_attributes(op)
                if isinstance(kernel, pipe.KernelOp):
                    check_kernel(kernel)
            _check_results(function)


def _check_signature(function: Op) -> None:
    if len(function.regions[0].blocks) != 1:
        raise error(function, "a function must have a body of one block")
    if VARIANT in function.attributes and not isinstance(function.attributes[VARIANT], ir.StringAttr):
        raise error(function, f"{VARIANT} must be a string")
    _check_types(function, body(function).arguments)
    for argument in body(function).arguments:
        if isinstance(argument.type, ir.ShapedType) and not isinstance(argument.type, ir.MemRefType):
            raise error(
                function, f"a function at the tile level takes memrefs and scalars, not {argument.type}"
            )
        if (
            isinstance(argument.type, ir.MemRefType)
            and argument.type.layout
            != ir.MemRefType.get(argument.type.shape, argument.type.element_type).layout
        ):
            raise error(
                function,
                f"an argument cannot have a layout, as {argument.type} does",
                "strides come from the array at the launch",
            )


def _check_results(function: Op) -> None:
    host, returns = Host(function), terminator(body(function))
    for allocation in walk(function, memref.AllocOp):
        if MAY_ALIAS not in allocation.attributes:
            continue
        aliases = allocation.attributes[MAY_ALIAS]
        arguments = range(len(body(function).arguments))
        if not (isinstance(aliases, ir.DenseI64ArrayAttr) and all(n in arguments for n in aliases)):
            raise error(allocation, f"{MAY_ALIAS} must be an array<i64> of positions of arguments")
    for value, base in zip(returns.operands, host.returned, strict=True):
        if not isinstance(value.type, ir.MemRefType) or host.view(value) != host.view(base):
            raise error(
                returns, f"a function can return only whole allocations and arguments, not this {value.type}"
            )


def _check_in_kernel(op: Op, kernel: Op) -> None:
    name, is_grid = op.operation.name, isinstance(kernel, tile.GridOp)
    if name.startswith(_LOWER_DIALECTS) and not is_grid:
        return
    allowed = ("tile.",) if is_grid else ("tile.", "pipe.")
    if isinstance(op, tile.GridOp) or not (name.startswith(allowed) or name in _IN_KERNELS):
        _check_computation(op, f"inside a {kernel.operation.name}")
    _check_types(op, [value for value in op.results if is_grid or _holds_elements(value.type)])
    if isinstance(op, scf.ForOp | scf.WhileOp | scf.IfOp | arith.SelectOp) and any(
        isinstance(r.type, ir.MemRefType) and r.type.memory_space is None for r in op.results
    ):
        raise error(
            op, "a kernel cannot choose between memrefs", "choose between the loads or stores instead"
        )
    if isinstance(op, scf.ForOp) and (
        "unsignedCmp" in op.attributes or (constant_value(op.step) or 1) < 0 or constant_value(op.step) == 0
    ):
        raise error(op, "a loop must be signed and have a positive step")
    if isinstance(op, tile.DotOp) and str(op.a.type.element_type) not in _DOT_ELEMENTS:
        raise error(
            op, f"a dot of {op.a.type.element_type} is not supported", f"use {', '.join(_DOT_ELEMENTS)}"
        )


def _holds_elements(type: ir.Type) -> bool:
    """Rings and buffers have verifiers of their own."""
    return not isinstance(type, ir.MemRefType) and not str(type).startswith("!pipe.ring")


def _check_computation(op: Op, where: str) -> None:
    name = op.operation.name
    if name not in _ANYWHERE and not is_supported(op):
        raise error(op, f"{name} is not supported {where}")
    if isinstance(op, arith.ConstantOp) and constant_value(op.result) is None:
        raise error(
            op, "a constant tile must have one value throughout", "build it from tile.iota, or load it"
        )
    is_index = isinstance(op, arith.ConstantOp) and element_type(op.result.type) == index_type()
    if is_index and not -MAX_EXTENT - 1 <= constant_value(op.result) <= MAX_EXTENT:
        raise error(op, f"{constant_value(op.result)} does not fit in an index, which has 32 bits", "use i64")
    if isinstance(op, memref.DimOp) and constant_value(op.index) not in range(op.source.type.rank):
        raise error(op, f"memref.dim needs a constant axis of {op.source.type}")


def _check_types(op: Op, values: Iterable[ir.Value]) -> None:
    for type in (pipe.tile_type(value.type) or value.type for value in values):
        element = str(element_type(type))
        if element not in ELEMENTS:
            raise error(
                op, f"the type {element} is not supported", f"the element types are {', '.join(ELEMENTS)}"
            )
        if element.startswith("f8") and element != E8M0 and not target_of(op).fp8:
            raise error(
                op, f"{target_of(op).name} has no {element}", f"it needs one of {targets_with('fp8')}"
            )
        if isinstance(type, ir.MemRefType):
            if type.memory_space is not None or max(type.shape, default=0) > MAX_EXTENT:
                raise error(
                    op, f"{type} is not supported", "a memref is in global memory, with extents below 2^31"
                )
        elif isinstance(type, ir.ShapedType):
            is_tile = isinstance(type, ir.RankedTensorType) and type.has_static_shape and type.rank > 0
            most = MAX_TILE_ELEMENTS << target_of(op).clusters
            if not is_tile or not 0 < math.prod(type.shape) <= most:
                raise error(
                    op,
                    f"{type} is not a tile",
                    f"a tile is a tensor of static shape with 1 to {most} elements",
                )
            if isinstance(type, ir.RankedTensorType) and type.encoding and Layout.of(type) is None:
                raise error(op, f"the encoding of {type} is not a layout of its shape")
