"""The `tile` dialect's generated op classes, and its enumerations."""

from enum import IntEnum
from typing import Any

from mlir import ir

import mlsysc.dialects.library  # noqa: F401  (registers the dialect)
from mlsysc._generated.tile_ops import *  # noqa: F403

UNSIGNED = "mlsysc.unsigned"
"""On an argument or an allocation of integers: the caller sees them without a sign."""

REARRANGING = (BroadcastOp, TransposeOp, ReshapeOp)  # noqa: F405
"""Internal: the ops that only give a tile's elements other places."""


class AtomicKind(IntEnum):
    """What `tile.atomic` and `tile.accumulate` do."""

    ADD = 0
    MAX = 1
    MIN = 2
    EXCHANGE = 3
    AND = 4
    OR = 5
    XOR = 6
    UMAX = 7
    UMIN = 8


@ir.register_attribute_builder("Tile_AtomicKind")
def _atomic_kind(kind: int, context: ir.Context) -> ir.Attribute:
    return ir.IntegerAttr.get(ir.IntegerType.get_signless(32, context), int(kind))


def is_unsigned(value: ir.Value) -> bool:
    """Whether a function's argument or an allocation holds integers, and has the attribute `UNSIGNED`."""
    owner: Any = value.owner
    element = value.type.element_type if isinstance(value.type, ir.ShapedType) else value.type
    if not isinstance(element, ir.IntegerType) or element.width == 1:
        return False
    if not isinstance(owner, ir.Block):
        return UNSIGNED in owner.attributes
    attributes: Any = owner.owner.attributes
    return (
        "arg_attrs" in attributes and UNSIGNED in attributes["arg_attrs"][ir.BlockArgument(value).arg_number]
    )
