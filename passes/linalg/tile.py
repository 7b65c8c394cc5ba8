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
(tiles.py, grids.py).
"""

from dataclasses import dataclass
from functools import partial

from mlir import ir
from mlir.dialects import func

from mlsysc.passes.kit import (
    Op,
    Schedule,
    Target,
    before,
    erase,
    erase_dead_ops,
    register_pass,
    request_of,
    schedule_of,
    target_of,
    walk,
)
from mlsysc.passes.linalg.convolutions import with_joined_pixels, without_padding
from mlsysc.passes.linalg.expressions import new_expressions
from mlsysc.passes.linalg.factors import reorder_factors
from mlsysc.passes.linalg.following import join_epilogues
from mlsysc.passes.linalg.fusion import fuse
from mlsysc.passes.linalg.grids import build_grid
from mlsysc.passes.linalg.grouping import group_kernels
from mlsysc.passes.linalg.host import HostCode
from mlsysc.passes.linalg.kernels import Kernel
from mlsysc.passes.linalg.memory import MemoryPlan, plan_memory, stored_outputs
from mlsysc.passes.linalg.merging import merge_axes, with_aligned_stores, without_unit_dimensions
from mlsysc.passes.linalg.online_softmax import fold_softmaxes
from mlsysc.passes.linalg.product_tiles import is_faster_joined
from mlsysc.passes.linalg.reader import read_function
from mlsysc.passes.linalg.requests import check_requests, choose_tiling
from mlsysc.passes.linalg.single_rows import mark_single_rows, with_single_rows
from mlsysc.passes.linalg.splitting import split_long_reductions
from mlsysc.passes.linalg.supported import is_linalg_input
from mlsysc.passes.linalg.tensors import Function
from mlsysc.passes.linalg.updates import drop_copies, prepare_updates


@register_pass("tile-linalg", after="normalize-linalg", before="check-tile")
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


def _plan(function: Function, target: Target, schedule: Schedule) -> MemoryPlan:
    if schedule.online_softmax:
        fold_softmaxes(function)
    mark_single_rows(function, schedule)
    reorder_factors(function)
    split_long_reductions(function)
    prepare_updates(function)
    outputs = stored_outputs(function)
    kernels, homes = drop_copies(join_epilogues(fuse(function.tensors, outputs), outputs), outputs)
    check_requests(function, kernels)
    is_faster = partial(is_faster_joined, target=target, request=schedule)
    kernels = [with_aligned_stores(_shaped(kernel), outputs) for kernel in kernels]
    return plan_memory(group_kernels(kernels, homes, is_faster), outputs, homes)


def _shaped(kernel: Kernel) -> Kernel:
    kernel = with_joined_pixels(with_single_rows(merge_axes(kernel.rewritten(without_padding))))
    return kernel.rewritten(without_unit_dimensions) if kernel.find("dot") else kernel


def _tile(source: Op) -> Op:
    function, target, schedule = read_function(source), target_of(source), schedule_of(source)
    plan = _plan(function, target, schedule)
    tilings = [[choose_tiling(kernel, target, schedule) for kernel in launch] for launch in plan.launches]

    tiled = _on_memrefs(source)
    host = HostCode(tiled.entry_block, function, plan)
    for launch, each in zip(plan.launches, tilings, strict=True):
        with launch[0].location:
            build_grid(host, launch, each)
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
