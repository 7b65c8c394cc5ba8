"""Verifies the ops of plugins, and replaces each by the tile ops that its class builds.

    %y = tile.custom "demo.twice"(%x) : (tensor<64xf32>) -> tensor<64xf32>
becomes what `expand` builds, such as
    %y = arith.addf %x, %x : tensor<64xf32>

An op that has no `expand`, or whose `expand` gives None, stays. Later passes treat it as arithmetic on
each element, and `lower-to-threads` calls its `lower`.
"""

from dataclasses import dataclass

from mlir import ir

from mlsysc.dialects import tile
from mlsysc.passes.kit import Op, V, before, erase_dead_ops, register_pass, replace, shape_of, target_of, walk
from mlsysc.passes.kit.custom import Custom

MAX_DEPTH = 16
"""How deep expansions may build further custom ops."""


@register_pass("expand-custom", after="tile-linalg", before="check-tile")
@dataclass(frozen=True)
class ExpandCustom:
    """Verify and expand the ops that plugins define."""

    def run(self, module: ir.Module) -> None:
        ops = walk(module, tile.CustomOp)
        for op in ops:
            _expand(Custom(op), MAX_DEPTH)
        if ops:
            erase_dead_ops(module)


def _expand(custom: Custom, depth: int) -> None:
    op, block = custom.op, custom.op.operation.block
    custom.verify()
    earlier, built = set(block.operations), None
    if hasattr(custom.instance, "expand"):
        if not depth:
            raise custom.fault("expand", f"builds custom ops more than {MAX_DEPTH} deep")
        with before(op):
            built = custom.call("expand", target_of(op), *map(V, op.operands))
    new: list[Op] = [each for each in block.operations if each not in earlier]
    for each in new:
        try:
            each.operation.verify()
        except ir.MLIRError as failure:  # type: ignore[attr-defined]
            raise custom.fault(
                "expand", f"built invalid IR: {failure.error_diagnostics[0].message}"
            ) from None
    if built is None:
        _check_elementwise(custom)
    else:
        replace(op, custom.checked("expand", built, op.results.types))
    for inner in [x for each in new for x in (each, *walk(each)) if isinstance(x, tile.CustomOp)]:
        _expand(Custom(inner), depth - 1)


def _check_elementwise(custom: Custom) -> None:
    if not hasattr(custom.instance, "lower"):
        raise custom.fault("expand", "gave None, and there is no `lower`")
    values = [*custom.op.operands, *custom.op.results]
    if (
        len(custom.op.results) != 1
        or len(values) < 2
        or len({tuple(shape_of(value)) for value in values}) > 1
    ):
        raise custom.fault(
            "lower", "works on single elements, so the op needs operands and one result of one shape"
        )
