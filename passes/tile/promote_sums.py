"""Keeps long fp8 sums accurate. The tensor cores hold such a sum to about 14 bits, not 24.

    %d = tile.dot %a, %b, %acc
becomes
    %d = %acc + tile.dot %a, %b, %zero

Only one tile's worth of K is then summed in the tensor cores. It costs a second accumulator. Where `%acc` is
itself a product, as in a rescaled sum, one fused multiply-add does both.
"""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, math

from mlsysc.dialects import tile
from mlsysc.passes.kit import (
    V,
    before,
    constant,
    constant_value,
    producer,
    register_pass,
    replace,
    schedule_of,
    target_of,
    walk,
)


@register_pass("promote-sums", after="check-tile", before="map-work")
@dataclass(frozen=True)
class PromoteSums:
    """Add each fp8 product to its accumulator in f32."""

    def run(self, module: ir.Module) -> None:
        for dot in walk(module, tile.DotOp):
            is_fp8 = str(dot.a.type.element_type).startswith("f8")
            if (
                is_fp8
                and constant_value(dot.acc) != 0
                and schedule_of(dot).get("promote", not target_of(dot).tensor_columns)
            ):
                with before(dot):
                    product = tile.dot(dot.result.type, dot.a, dot.b, constant(0, dot.result.type))
                    scaled = producer(dot.acc, arith.MulFOp)
                    total = math.fma(scaled.lhs, scaled.rhs, product) if scaled else V(dot.acc) + product
                replace(dot, [total])
