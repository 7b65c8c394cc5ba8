"""Block-scaled operands, as `tile.dequantize` defines them."""

from dataclasses import dataclass

from mlir import ir

from mlsysc.dialects import tile
from mlsysc.passes.analysis.tensor_memory import BLOCK_ROWS, CELL_BYTES
from mlsysc.passes.kit import Op, element_type, int_type, producer

GROUP = CELL_BYTES
"""The scales of a row that lie together, in one word."""
ATOM_BYTES = BLOCK_ROWS * GROUP
"""One group of scales for a block of rows."""


@dataclass(frozen=True)
class ScaleFormat:
    is_packed: bool
    """Whether a byte holds two E2M1 numbers, or one fp8."""
    is_power: bool
    """Whether a scale is E8M0, or E4M3."""

    @staticmethod
    def of(values: ir.Value, scales: ir.Value) -> "ScaleFormat":
        return ScaleFormat(*(element_type(value.type) == int_type(8) for value in (values, scales)))

    @property
    def run(self) -> int:
        """How many numbers one scale serves."""
        return 32 if self.is_power else 16


def scaled_operands(dot: Op) -> tuple[Op, Op] | None:
    """What dequantizes each operand of a dot, if the two have one format and their rows run along K."""
    flip = producer(dot.b, tile.TransposeOp)
    left, right = producer(dot.a, tile.DequantizeOp), flip and producer(flip.input, tile.DequantizeOp)
    if not left or not right or len({ScaleFormat.of(op.input, op.scales) for op in (left, right)}) > 1:
        return None
    return left, right
