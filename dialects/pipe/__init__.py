"""The `pipe` dialect's generated op classes, and wrappers for its types and attributes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

from mlir import ir

import mlsysc.dialects.library  # noqa: F401  (registers the dialect)
from mlsysc._generated.pipe_ops import *  # noqa: F403


class Engine(IntEnum):
    """What performs a `pipe.copy_async`."""

    SYNC = 0
    ASYNC = 1
    TMA = 2


@ir.register_attribute_builder("Pipe_Engine")
def _engine(engine: int, context: ir.Context) -> ir.Attribute:
    return ir.IntegerAttr.get(ir.IntegerType.get_signless(32, context), int(engine))


def buffer_type(shape: Sequence[int], element: ir.Type, width: int) -> ir.MemRefType:
    """A buffer in shared memory whose panels are `width` bytes wide."""
    return ir.MemRefType.get(list(shape), element, memory_space=ir.Attribute.parse(f"#pipe.shared<{width}>"))


def is_buffer(type: ir.Type) -> bool:
    """Whether `type` is a buffer in shared or tensor memory."""
    return isinstance(type, ir.MemRefType) and str(type.memory_space).startswith("#pipe.")


def tensor_buffer_type(shape: Sequence[int], element: ir.Type) -> ir.MemRefType:
    """A buffer in tensor memory."""
    return ir.MemRefType.get(list(shape), element, memory_space=ir.Attribute.parse("#pipe.tensor"))


def in_tensor_memory(type: ir.Type) -> bool:
    """Whether `type` is a buffer in tensor memory."""
    return isinstance(type, ir.MemRefType) and str(type.memory_space) == "#pipe.tensor"


def panel_width(buffer: ir.MemRefType) -> int:
    """The width in bytes of a buffer's panels; 0 for row-major order."""
    if in_tensor_memory(buffer):
        return 0
    return int(str(buffer.memory_space).removeprefix("#pipe.shared<").removesuffix(">"))


@dataclass(frozen=True)
class RingType:
    """The parts of a `!pipe.ring` type."""

    depth: int
    buffers: tuple[ir.MemRefType, ...]

    @staticmethod
    def of(ring: ir.Value) -> "RingType":
        depth, buffers = re.findall(r"!pipe\.ring<(\d+), (.*)>", str(ring.type))[0]
        listed = ir.TupleType(ir.Type.parse(f"tuple<{buffers}>"))
        return RingType(int(depth), tuple(ir.MemRefType(listed.get_type(i)) for i in range(listed.num_types)))

    def type(self) -> ir.Type:
        return ir.Type.parse(f"!pipe.ring<{self.depth}, {', '.join(map(str, self.buffers))}>")


def token_type(tile: ir.Type) -> ir.Type:
    """The token of an MMA whose accumulator has the type `tile`."""
    return ir.Type.parse(f"!pipe.token<{tile}>")


def is_token(type: ir.Type) -> bool:
    """Whether `type` is a `!pipe.token`."""
    is_builtin = type.__class__ is not ir.Type  # This spares printing them, which is slow.
    return not is_builtin and str(type).startswith("!pipe.token<")


def retyped(type: ir.Type, tile: ir.RankedTensorType) -> ir.Type:
    """`tile`, or a token for it if `type` is a token."""
    return token_type(tile) if is_token(type) else tile


def tile_type(type: ir.Type) -> ir.RankedTensorType | None:
    """The tile that a value of this type is, or is a token for."""
    if isinstance(type, ir.RankedTensorType):
        return type
    if is_token(type):
        return ir.RankedTensorType(ir.Type.parse(str(type).removeprefix("!pipe.token<")[:-1]))
    return None
