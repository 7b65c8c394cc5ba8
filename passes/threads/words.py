"""The scalars that a thread computes with, and the 32-bit words that instructions move them in."""

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import llvm

from mlsysc.passes.kit import V, convert, element_bytes, element_type, int_type, shape_of
from mlsysc.passes.threads.team import i32

WORD_BYTES = 4


def is_fp8(type: ir.Type) -> bool:
    return isinstance(type, ir.FloatType) and type.width == 8


def scalar_type(type: ir.Type) -> ir.Type:
    """What a thread holds for an element of `type`: an index is an i32, and an fp8 is its bits."""
    element = element_type(type)
    return int_type() if isinstance(element, ir.IndexType) else int_type(8) if is_fp8(element) else element


def bitcast(value: ir.Value, type: ir.Type) -> V:
    return V(value if value.type == type else llvm.bitcast(type, value))


def intrinsic(name: str, *operands: ir.Value) -> V:
    """One of LLVM's intrinsics whose result has the type of its first operand."""
    return V(llvm.call_intrinsic(operands[0].type, f"llvm.{name}", list(operands), [], []))


def vector_of(values: Sequence[ir.Value]) -> V:
    vector = llvm.mlir_poison(ir.VectorType.get([len(values)], values[0].type))
    for position, value in enumerate(values):
        vector = llvm.insertelement(vector, value, i32(position))
    return V(vector)


def elements_of(vector: ir.Value) -> list[V]:
    return [V(llvm.extractelement(vector, i32(position))) for position in range(shape_of(vector)[0])]


def pack(values: Sequence[ir.Value]) -> list[V]:
    """Neighbouring elements as i32 words, low bits first. Up to 2 bytes are one i16, and 8 are one i64."""
    if values[0].type == int_type(1):
        values = [convert(value, int_type(8)) for value in values]
    size = element_bytes(values[0].type)
    if size > WORD_BYTES and len(values) > 1:
        return [
            word
            for value in values
            for word in elements_of(bitcast(value, ir.VectorType.get([2], int_type())))
        ]
    count = min(max(WORD_BYTES // size, 1), len(values))
    groups = [values[start : start + count] for start in range(0, len(values), count)]
    words = [
        bitcast(vector_of(group) if count > 1 else group[0], int_type(8 * size * count)) for group in groups
    ]
    return [convert(word, int_type(16)) if size * count == 1 else word for word in words]


def unpack(words: Sequence[ir.Value], type: ir.Type, count: int) -> list[V]:
    """The `count` elements of `type` that `pack` would have made these words of."""
    if type == int_type(1):
        return [value.differs(0) for value in unpack(words, int_type(8), count)]
    if count < len(words):
        return [bitcast(vector_of(words[start : start + 2]), type) for start in range(0, len(words), 2)]
    each = count // len(words)
    if each == 1:
        return [convert(word, type) if element_bytes(type) == 1 else bitcast(word, type) for word in words]
    return [value for word in words for value in elements_of(bitcast(word, ir.VectorType.get([each], type)))]
