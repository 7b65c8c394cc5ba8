"""Which weights dropout keeps: a hash of the seed and the position, which the backward pass computes again.

Philox would cost each score ten times what its softmax does. Here each row gets a random start, and each key
one step of a Weyl sequence from there, through two rounds of multiplying and shifting.
"""

from typing import Any

from mlsysc import lang
from mlsysc.lang import Value

_GOLDEN = 0x9E3779B9
_MULTIPLIERS = (0x7FEB352D, 0x846CA68B)
"""Those of Chris Wellons's hash `lowbias32`."""


def _stirred(x: Any) -> Any:
    """Its high bits depend on all the bits of `x`."""
    x = (x ^ x >> 16) * _MULTIPLIERS[0]
    return (x ^ x >> 15) * _MULTIPLIERS[1]


def kept(seed: Value, threshold: Value, batch: Any, head: Any, query: Value, key: Value) -> Value:
    """`threshold` is the probability of dropping, in units of 2^-31."""
    state = _stirred(seed.to(lang.u32) + _GOLDEN)
    for part in (seed >> 32, batch, head, query):
        state = _stirred((state ^ state >> 16) + (part + 1).to(lang.u32) * _GOLDEN)
    return _stirred(state + key.to(lang.u32) * _GOLDEN) >= threshold.to(lang.u32) * 2  # type: ignore[no-any-return]
