"""A new op, and an instruction that the simulator lacks: the L1 distance of vectors of bytes.

`vabsdiff4` adds the absolute differences of four pairs of bytes in one instruction. The kernel below
compares each query with each point by it.

    mlsysc run examples/extensions/byte_distance.py --size=72x72x8 --check
"""

from dataclasses import dataclass

import numpy as np
from mlir import ir

import mlsysc
from mlsysc import lang
from mlsysc.passes import kit

VABSDIFF4 = "vabsdiff4.u32.u32.u32.add"
SHIFTS = (0, 8, 16, 24)


@kit.register_op("bytes.distance")
@dataclass(frozen=True)
class ByteDistance:
    """`total`, plus the absolute differences of the four unsigned bytes of `a` and of `b`."""

    native: bool = True
    """Whether to use the instruction. Plain arithmetic is what it is measured against."""

    def result_type(self, a: ir.Type, b: ir.Type, total: ir.Type) -> ir.Type:
        if not a == b == total or kit.element_type(a) != kit.int_type(32):
            raise ValueError(f"it takes three operands of i32 and of one shape, not {a}, {b} and {total}")
        return total

    def evaluate(self, a: np.ndarray, b: np.ndarray, total: np.ndarray) -> np.ndarray:
        return total + sum(abs((a >> shift & 255) - (b >> shift & 255)) for shift in SHIFTS)

    def expand(self, target: kit.Target, a: kit.V, b: kit.V, total: kit.V) -> kit.V | None:
        if self.native:
            return None
        for shift in SHIFTS:
            x, y = a >> shift & 255, b >> shift & 255
            total = total + kit.maximum(x, y) - kit.minimum(x, y)
        return total

    def lower(self, target: kit.Target, a: kit.V, b: kit.V, total: kit.V) -> kit.V:
        return kit.instruction(VABSDIFF4, total.type, a, b, total)


@mlsysc.register_instruction(VABSDIFF4, "u32", ["u32", "u32", "u32"])
def vabsdiff4(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """Written from the PTX ISA and not from `evaluate`, so that a mistake must be made twice to go unseen."""
    x, y = (lanes.view(np.uint8).reshape(-1, 4).astype(np.int32) for lanes in (a, b))
    return c + abs(x - y).sum(1)


@lang.kernel
def distances(
    queries: lang.array(lang.i32, "words", "M"),
    points: lang.array(lang.i32, "words", "N"),
    *,
    size=64,
    native=True,
):
    """A vector is a column of words, each of four bytes."""
    (words, m), n = queries.shape, points.shape[1]
    result = lang.empty((m, n), lang.i32)
    for i, j in lang.grid(lang.cdiv(m, size), lang.cdiv(n, size)):
        total = lang.zeros((size, size), lang.i32)
        for word in range(words):
            query, point = queries.load((word, i * size), size), points.load((word, j * size), size)
            total = lang.apply(ByteDistance(native), query[:, None], point[None, :], total)
        result.store((i * size, j * size), total)
    return result
