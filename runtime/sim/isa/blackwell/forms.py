"""The instruction descriptor of `tcgen05.mma`, and where its rows go (PTX ISA 9.7.16.4.2, 9.7.16.10.5)."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import ml_dtypes
import numpy as np

from ...hazards import Violation
from ...values import TYPES, Array, Type
from ..descriptors import K_BYTES

# Four-bit elements: two to a byte, or 16 in the first half of each 16 bytes.
E2M1_PACKED = Type("e2m1x2", "f", 1, np.dtype(ml_dtypes.float4_e2m1fn))
E2M1_PADDED = Type("e2m1", "f", 1, np.dtype(ml_dtypes.float4_e2m1fn))
_NARROW = {0: TYPES["e4m3"], 1: TYPES["e5m2"], 5: E2M1_PADDED}
KINDS = {
    "f16": {0: TYPES["f16"], 1: TYPES["bf16"]},
    "tf32": {2: TYPES["tf32"]},
    "i8": {0: TYPES["u8"], 1: TYPES["s8"]},
    "f8f6f4": _NARROW,
    "mxf8f6f4": _NARROW,
    "mxf4": {1: E2M1_PACKED},
    "mxf4nvf4": {1: E2M1_PACKED},
}
_RESULTS = {0: TYPES["f16"], 1: TYPES["f32"], 2: TYPES["s32"]}
_SCALES = (np.dtype(ml_dtypes.float8_e4m3fn), np.dtype(ml_dtypes.float8_e8m0fnu))


@dataclass(frozen=True)
class MmaForm:
    m: int
    n: int
    k: int
    ctas: int
    result: Type
    types: tuple[Type, Type]  # Of A and B, like the other pairs.
    transposed: tuple[bool, bool]
    negated: bool
    saturates: bool
    scale_type: np.dtype
    scale_ids: tuple[int, int]

    @property
    def rows(self) -> int:
        """Of A and D in each CTA."""
        return self.m // self.ctas

    @property
    def folded(self) -> bool:
        """A pair with 64 rows each puts the right half of the columns in the upper 64 lanes."""
        return self.ctas == 2 and self.rows == 64

    def lanes(self, first: int) -> Array:
        """The lane of each row. One CTA's 64 rows take half of each warp's lanes."""
        row = np.arange(self.rows)
        if first not in ((0, 16) if self.m == 64 else (0,)):
            raise Violation("tensor-memory", f"an MMA with M = {self.m} cannot start at lane {first}")
        return first + 32 * (row // 16) + row % 16 if self.m == 64 else row


@lru_cache(maxsize=256)
def decode(descriptor: int, kind: str, ctas: int) -> MmaForm:
    def bits(low: int, count: int) -> int:
        return descriptor >> low & (1 << count) - 1

    scaled, table = kind.startswith("mx"), KINDS[kind]
    m, n = bits(24, 5) << 4, bits(17, 6) << 3
    result = TYPES["f32"] if scaled else _RESULTS.get(bits(4, 2))
    left, right = table.get(bits(7, 3)), table.get(bits(10, 3))
    if bits(2, 1) or not (result and left and right) or (result.kind == "f") != (left.kind == "f"):
        fault = f"its types do not suit .kind::{kind}, or it is sparse or six-bit, which is not simulated"
    elif m // ctas not in ((128,) if scaled else (64, 128)) or n not in range(8 * ctas, 257, 8 * ctas):
        fault = f"M = {m}, N = {n} is no shape for .cta_group::{ctas}"
    elif any(type.dtype == E2M1_PACKED.dtype and bits(at, 1) for type, at in ((left, 15), (right, 16))):
        fault = "four-bit operands must be K-major"
    else:
        return MmaForm(
            m=m,
            n=n,
            k=K_BYTES // left.size * (1 + (left is E2M1_PACKED)),
            ctas=ctas,
            result=result,
            types=(left, right),
            transposed=(bool(bits(15, 1)), bool(bits(16, 1))),
            negated=bits(13, 1) != bits(14, 1),
            saturates=bool(bits(3, 1)),
            scale_type=_SCALES[bits(23, 1)],
            scale_ids=(bits(29, 2), bits(4, 2)),
        )
    raise Violation("descriptor", f"{descriptor:#x} is no instruction descriptor: {fault}")
