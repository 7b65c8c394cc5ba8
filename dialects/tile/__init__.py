"""The `tile` dialect's generated op classes, and its enumerations."""

from enum import IntEnum

from mlir import ir

import mlsysc.dialects.library  # noqa: F401  (registers the dialect)
from mlsysc._generated.tile_ops import *  # noqa: F403


class AtomicKind(IntEnum):
    """What `tile.atomic` does."""

    ADD = 0
    MAX = 1
    MIN = 2
    EXCHANGE = 3


@ir.register_attribute_builder("Tile_AtomicKind")
def _atomic_kind(kind: int, context: ir.Context) -> ir.Attribute:
    return ir.IntegerAttr.get(ir.IntegerType.get_signless(32, context), int(kind))
