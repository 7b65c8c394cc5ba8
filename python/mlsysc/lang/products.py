"""Matrix products."""

from typing import Any

from mlir import ir

from mlsysc.lang.conversions import as_value
from mlsysc.lang.shapes import broadcast_shapes
from mlsysc.lang.shaping import stack
from mlsysc.lang.tracing import Mistake, emit, inside_grid
from mlsysc.lang.types import f32, i32
from mlsysc.lang.values import Value
from mlsysc.passes import kit

MOST_BATCHES = 64
"""Each matrix of a batch is a dot of its own."""


def dot(a: Value, b: Value, acc: Value | None = None) -> Value:
    """`acc + a @ b` on the tensor cores, for each pair of a batch. Floats add up in f32, integers in i32."""
    inside_grid("a dot")
    if not all(isinstance(matrix, Value) and matrix.ndim >= 2 for matrix in (a, b)):
        raise Mistake(f"a dot takes two matrices, not {a!r} and {b!r}", "x[None, :] makes a row of a vector")
    if a.shape[-1] != b.shape[-2]:
        raise Mistake(
            f"cannot multiply {a} by {b}", "the shapes must be [M, K] and [K, N]; .T transposes a tile"
        )
    if a.dtype != b.dtype and not all(x.dtype.is_float and x.dtype.bits == 8 for x in (a, b)):
        raise Mistake(f"cannot multiply {a} by {b}", "convert one with .to(...) so that they have one type")
    if a.dtype.is_unsigned:
        raise Mistake(f"cannot multiply {a} by {b}", "the tensor cores take i8: subtract 128, or use f16")
    shape = (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    if len(shape) > 2:
        return _batched(
            a, b, None if acc is None else as_value(acc).broadcast_to(shape), shape[0], len(shape)
        )
    total = as_value(0, f32 if a.dtype.is_float else i32) if acc is None else as_value(acc)
    operands = [a.spread(a.shape), b.spread(b.shape), total.spread(shape)]
    return Value(emit("tile.dot", operands, [operands[2].type]).result, dtype=total.dtype)


def _batched(a: Value, b: Value, acc: Value | None, count: int, rank: int) -> Value:
    if count > MOST_BATCHES:
        raise Mistake(f"a dot takes a batch of up to {MOST_BATCHES}, not {count}", "spread it over the grid")
    pairs = [(_member(a, n, rank), _member(b, n, rank)) for n in range(count)]
    return stack([dot(*pair, None if acc is None else acc[n]) for n, pair in enumerate(pairs)])


def _member(batch: Value, number: int, rank: int) -> Value:
    """One of a batch. A transpose stays last, where it costs nothing."""
    if batch.ndim < rank:
        return batch
    op = kit.producer(batch.ssa)
    if op is not None and op.operation.name == "tile.permute" and list(op.order) == [0, 2, 1] and rank == 3:
        return _member(batch.rearranged(op.input), number, rank).T
    return batch[number % batch.shape[0]]


def added_to_product(left: Value, right: Any) -> Value | None:
    """`left + right` as one dot, if one of them is a product that nothing else uses."""
    if not isinstance(right, Value) or (left.shape, left.dtype) != (right.shape, right.dtype):
        return None
    for product, addend in ((right, left), (left, right)):
        op = kit.producer(product.ssa)
        if op is None or op.operation.name != "tile.dot" or kit.constant_value(op.operands[2]) != 0:
            continue
        if product.ndim == 2 and not any(op.result.uses):
            return dot(Value(op.operands[0]), Value(op.operands[1]), addend)
    return None


def dequantize(values: Value, scales: Value) -> Value:
    """Block-scaled fp8, or pairs of fp4 in i8, as bf16. docs/targets.md has the formats."""
    if not all(isinstance(x, Value) for x in (values, scales)) or len(values.shape) != 2 or not scales.shape:
        raise Mistake(f"dequantize takes a matrix and a tile of scales, not {values!r} and {scales!r}")
    rows, columns = values.shape
    result = ir.RankedTensorType.get([rows, columns * (1 if values.dtype.is_float else 2)], ir.BF16Type.get())
    return Value(emit("tile.dequantize", [x.spread(x.shape) for x in (values, scales)], [result]).result)
