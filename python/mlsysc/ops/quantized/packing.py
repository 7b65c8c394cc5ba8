"""The order in which the kernels want a weight's codes.

A row is cut into blocks of 128 codes, and the same block of all rows lies together, so that a tile is one
run of memory. In an MMA's left operand, each of four lanes holds every fourth pair of a row. A word holds
the pairs of one lane, with the first of each in its low half and the second in its high half. So one
shift and one mask give a pair in the register where the MMA reads it.
"""

from typing import Any

from mlsysc.ops.quantized.arrays import WORD_BITS, converted
from mlsysc.runtime.arguments import library_of
from mlsysc.runtime.dtypes import DTYPES

BLOCK = 128
LANES = 4
HALF_BITS = WORD_BITS // 2
RAISE = 126
"""An MXFP4 code is unpacked as its value over 2 to this power.

Where all of a weight's exponents leave room, it is added to them once, and they are kept as u8 and not as i8.
That saves a product for each pair of codes.
"""


def pack(codes: Any, bits: int) -> Any:
    """Unsigned codes [experts, N, K] as words [experts, K / 128, N, 4 * bits]."""
    experts, n, k = codes.shape
    pairs = HALF_BITS // bits
    parts = codes.reshape(experts, n, k // BLOCK, -1, pairs, LANES, 2)
    words = 0
    for pair in range(pairs):
        for half in range(2):
            words = converted(parts[..., pair, :, half], "i32") << (pair * bits + half * HALF_BITS) | words
    return converted(words.reshape(experts, n, k // BLOCK, -1).swapaxes(1, 2), "i32")  # type: ignore[attr-defined]


def unpack(words: Any, bits: int) -> Any:
    experts, blocks, n, _ = words.shape
    pairs, by_row = HALF_BITS // bits, words.swapaxes(1, 2).reshape(experts, n, blocks, -1, LANES)
    parts = library_of(words).empty((*by_row.shape[:-1], pairs, LANES, 2), DTYPES["i16"])
    for pair in range(pairs):
        for half in range(2):
            parts[..., pair, :, half] = (by_row >> (pair * bits + half * HALF_BITS)) & (2**bits - 1)
    return parts.reshape(experts, n, blocks * BLOCK)
