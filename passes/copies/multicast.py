"""Lets the CTAs of a cluster share the copies that they would all make alike.

    pipe.copy_async tma %B[%column, %k] to %b
becomes, where %column does not depend on `pipe.cluster_id 0`,
    pipe.copy_async tma %B[%column, %k] to %b {multicast = 0}

Each CTA then reads only its share of the tile from L2.
"""

from dataclasses import dataclass

from mlir import ir

from mlsysc.dialects import pipe, tile
from mlsysc.dialects.layout import ATOM_ROWS
from mlsysc.passes.analysis.dependence import controls, sources
from mlsysc.passes.analysis.rings import RingUse, cluster_shape, engine_of, rings_of
from mlsysc.passes.kit import Op, int_type, producer, register_pass, users, walk


@register_pass("multicast", after="map-work", before="assign-layouts")
@dataclass(frozen=True)
class Multicast:
    """Share TMA copies that are the same along an axis of the cluster."""

    def run(self, module: ir.Module) -> None:
        for kernel in walk(module, pipe.KernelOp):
            shape = cluster_shape(kernel)
            for ring in rings_of(kernel) if shape != (1, 1) else []:
                # Those that share must step through the ring together: each waits for the others' releases.
                apart = varying_axes([value for op in users(ring.result) for value in controls(op)])
                for fill in RingUse.of(ring).fills:
                    for copy in fill.writers if fill.is_independent() else []:
                        _share(copy, shape, apart)


def varying_axes(values: list[ir.Value]) -> set[int]:
    """The axes of the cluster along which the values may differ."""
    makers = [op for op in map(producer, sources(values)) if op is not None]
    if any(
        isinstance(op, tile.AtomicOp) or op.operation.name.startswith(("nvvm.", "llvm.")) for op in makers
    ):
        return {0, 1}
    return {op.axis.value for op in makers if isinstance(op, pipe.ClusterIdOp)}


def _share(copy: Op, shape: tuple[int, ...], apart: set[int]) -> None:
    if (
        engine_of(copy) != pipe.Engine.TMA
        or copy.buffer.type.rank != 2
        or copy.bounds
        or not pipe.panel_width(copy.buffer.type)
    ):
        return
    varying, rows = apart | varying_axes(list(copy.offsets)), copy.buffer.type.shape[0]
    for axis, size in enumerate(shape):
        if size > 1 and axis not in varying and rows % (size * ATOM_ROWS) == 0:
            copy.attributes["multicast"] = ir.IntegerAttr.get(int_type(64), axis)
