"""Fuses linalg ops into kernels and tiles them.

    %sum = linalg.matmul ins(%a, %b) outs(%zeros)      %out = memref.alloc
    %out = linalg.generic ins(%sum) { arith.truncf }   tile.grid (%i, %j) in (%rows, %columns) {
                                                         %sum = scf.for %k ... {
                                                           tile.load %a;  tile.load %b;  tile.dot
                                                         }
                                                         arith.truncf %sum;  tile.store
                                                       }

Every tensor is first read as a formula for one of its elements (reader.py). Fusing is then
substituting one formula into another (fusion.py), and tiling is evaluating a formula on tiles
(tiles.py, kernels.py).
"""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import func

from mlsysc.passes.kit import (
    Op,
    Schedule,
    before,
    erase,
    erase_dead_ops,
    register_pass,
    request_of,
    schedule_of,
    walk,
)
from mlsysc.passes.linalg.expressions import new_expressions
from mlsysc.passes.linalg.host import Host
from mlsysc.passes.linalg.kernels import build_kernel
from mlsysc.passes.linalg.memory import plan_memory
from mlsysc.passes.linalg.merging import merge_axes
from mlsysc.passes.linalg.online_softmax import fold_softmaxes
from mlsysc.passes.linalg.reader import read_function
from mlsysc.passes.linalg.single_rows import with_single_rows
from mlsysc.passes.linalg.splitting import split_long_reductions
from mlsysc.passes.linalg.supported import is_linalg_input
from mlsysc.passes.linalg.tiling import choose_tiling


@register_pass("tile-linalg")
@dataclass(frozen=True)
class TileLinalg:
    """Fuse linalg ops on tensors into kernels, and write each as a `tile.grid` on memrefs."""

    tile: str = ""
    """The M, N and K of each contraction's tile, as in `128x256x64`. By default the schedule decides."""

    def run(self, module: ir.Module) -> None:
        for function in filter(is_linalg_input, walk(module, func.FuncOp)):
            if self.tile:
                (request_of(function) | Schedule.parse(f"tile={self.tile}")).attach(module.operation)
            with before(function), new_expressions():
                tiled = _tile(function)
            erase(function)
            erase_dead_ops(tiled)


def _tile(source: Op) -> Op:
    function = read_function(source)
    if schedule_of(source).online_softmax:
        fold_softmaxes(function)
    split_long_reductions(function)
    plan = plan_memory(function)
    kernels = [with_single_rows(merge_axes(kernel)) for kernel in plan.kernels]
    tilings = [choose_tiling(source, kernel) for kernel in kernels]

    tiled = _on_memrefs(source)
    host = Host(tiled.entry_block, function, plan)
    for kernel, tiling in zip(kernels, tilings, strict=True):
        with kernel.location:
            build_kernel(host, kernel, tiling)
    with host.point:
        func.ReturnOp(
            [
                host.arguments[item] if isinstance(item, int) else host.results[item]
                for item in function.returned
            ]
        )
    return tiled


def _on_memrefs(source: Op) -> Op:
    """An empty function like `source`, with a memref for each tensor."""

    def in_memory(type: ir.Type) -> ir.Type:
        return (
            ir.MemRefType.get(type.shape, type.element_type)
            if isinstance(type, ir.RankedTensorType)
            else type
        )

    inputs, results = [list(map(in_memory, types)) for types in (source.type.inputs, source.type.results)]
    function = func.FuncOp("unnamed", ir.FunctionType.get(inputs, results))
    for name in source.attributes:
        if name not in ("function_type", "arg_attrs", "res_attrs"):
            function.attributes[name] = source.attributes[name]
    function.add_entry_block([argument.location for argument in source.arguments])
    return function
