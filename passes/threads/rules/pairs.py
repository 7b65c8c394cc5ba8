"""Converts and computes narrow floats two at a time, as they lie in a register.

The instructions for one element run on the slow conversion unit. ptxas also hoists them above the wait for an
MMA, and then serialises the MMAs.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from mlir import ir
from mlir.dialects import arith

from mlsysc.passes.analysis.limits import limits_of
from mlsysc.passes.analysis.mma import ptx_type
from mlsysc.passes.kit import Op, V, constant, convert, element_bytes, element_type, int_type
from mlsysc.passes.threads import ptx
from mlsysc.passes.threads.thread import (
    ELEMENTWISE,
    RULES,
    Thread,
    axis_of_pairs,
    fragment,
    lowers,
    packed_axis,
)
from mlsysc.passes.threads.words import (
    WORD_BYTES,
    bitcast,
    elements_of,
    is_fp8,
    pack,
    scalar_type,
    unpack,
    vector_of,
)

Pair = tuple[V, V]
_WHOLE_UNITS = {"f16": (0x6400, 1 << 10), "bf16": (0x4300, 1 << 7), "f32": (0x4B000000, 1 << 23)}
"""The bits and the value of the power of two from which a float's last bit counts ones."""
_BYTE_VALUES = 256


def _by_pairs(thread: Thread, op: Op, compute: Callable[..., Sequence[V]] | None) -> Any:
    """Apply a function to a pair of each operand, along the axis on which neighbouring registers lie."""
    if compute is None or (axis := axis_of_pairs(op.result)) is None:
        return RULES[ELEMENTWISE](thread, op)
    arrays = [np.moveaxis(thread[operand], axis, -1) for operand in op.operands]
    rows = list(zip(*(map(tuple, array.reshape(-1, 2)) for array in arrays), strict=True))
    results = {pairs: compute(*pairs) for pairs in dict.fromkeys(rows)}  # Broadcasts repeat operands.
    scalars = (scalar for pairs in rows for scalar in results[pairs])
    return [np.moveaxis(fragment(scalars, arrays[0].shape), -1, axis)]


def _rounded(pair: Sequence[V], element: ir.Type) -> list[V]:
    rounding = "rn.satfinite" if is_fp8(element) else "rn"
    instruction = f"cvt.{rounding}.{ptx_type(element)}x2.f32"
    word = ptx.compute(instruction, int_type(16 * element_bytes(element)), pair[1], pair[0])
    return unpack([word], scalar_type(element), 2)


@lowers(arith.TruncFOp)
def _truncate(thread: Thread, op: Op) -> Any:
    is_plain = str(element_type(op.operands[0].type)) == "f32" and "roundingmode" not in op.attributes
    element = element_type(op.result.type)
    if is_plain and is_fp8(element) and packed_axis(op.result) is not None:
        wide = thread[op.operands[0]]
        words = [ptx.word_of_fp8(ptx_type(element), four) for four in wide.reshape(-1, WORD_BYTES).tolist()]
        return [fragment(unpack(words, scalar_type(element), wide.size), wide.shape)]
    return _by_pairs(thread, op, (lambda pair: _rounded(pair, element)) if is_plain else None)


@lowers(arith.ExtFOp)
def _extend(thread: Thread, op: Op) -> Any:
    source, element = element_type(op.operands[0].type), element_type(op.result.type)

    def widened(pair: Pair) -> list[V]:
        word = ptx.compute(f"cvt.rn.f16x2.{ptx_type(source)}x2", int_type(), *pack(pair))
        halves = unpack([word], ir.F16Type.get(), 2)
        if str(element) == "bf16":
            return _rounded([convert(half, ir.F32Type.get()) for half in halves], element)
        return [convert(half, element) for half in halves]

    def shifted(pair: Pair) -> list[V]:
        (word,) = pack(pair)
        return [bitcast(bits, element) for bits in (word << 16, word & -(1 << 16))]

    is_upper_half = (str(source), str(element)) == ("bf16", "f32")
    return _by_pairs(thread, op, widened if is_fp8(source) else shifted if is_upper_half else None)


@lowers(arith.SIToFPOp, arith.UIToFPOp)
def _from_integers(thread: Thread, op: Op) -> Any:
    """A small integer is set into the last bits of a power of two, which is then subtracted exactly."""
    source, element = element_type(op.operands[0].type), element_type(op.result.type)
    low, high = limits_of(op.operands[0])
    is_signed = isinstance(op, arith.SIToFPOp)
    if low < 0 and not is_signed:
        low, high = 0, (1 << 8 * element_bytes(source)) - 1
    if (
        source == int_type(1)
        or max(high, -low, high - low) >= _BYTE_VALUES
        or str(element) not in _WHOLE_UNITS
    ):
        return RULES[ELEMENTWISE](thread, op)
    bits, power = _WHOLE_UNITS[str(element)]

    def converted(pair: Pair) -> list[V]:
        wide = [convert(x, int_type()) if is_signed else convert(x, int_type()) & 0xFF for x in pair]
        first, second = (x - low for x in wide)
        if element_bytes(element) == 2 and high - low < power and abs(power - low) <= 2 * power:
            both = bitcast(first | second << 16 | bits * 0x10001, ir.VectorType.get([2], element))
            return elements_of(both - vector_of([constant(power - low, element)] * 2))
        f32_bits, f32_power = _WHOLE_UNITS["f32"]
        exact = [bitcast(x | f32_bits, ir.F32Type.get()) - (f32_power - low) for x in (first, second)]
        return exact if element_bytes(element) == 4 else _rounded(exact, element)

    return _by_pairs(thread, op, converted)


@lowers(arith.AddFOp, arith.SubFOp, arith.MulFOp)
def arithmetic(thread: Thread, op: Op) -> Any:
    """Sums, differences and products, of which those of 16 bits have instructions for pairs."""

    def both(left: Pair, right: Pair) -> list[V]:
        return elements_of(type(op)(vector_of(left), vector_of(right)).result)

    return _by_pairs(thread, op, both if element_bytes(op.result.type) == 2 else None)
