"""Tensor maps: the simulator's own 128-byte encoding, and the rules of the driver's encoders."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from .values import TYPES, Type

MAP_BYTES, MAP_ALIGNMENT = 128, 64
MAX_RANK, MAX_BOX, GLOBAL_ALIGNMENT = 5, 256, 16
SWIZZLES = (0, 32, 64, 128)
IM2COL_BITS = {3: 16, 4: 8, 5: 5}
"""Of a corner and of a copy's offset, by the rank."""
MAX_STEP = 8

# Indexed by the codes of `tensormap.replace.elemtype`.
ELEMENT_TYPES = ("u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "f32", "f64", "bf16", "tf32", "tf32")

# The fields have the names and meanings that `tensormap.replace` gives them. Axis 0 is innermost.
LAYOUT = np.dtype(
    [
        ("global_address", "<u8"),
        ("global_stride", "<u8", MAX_RANK - 1),
        ("global_dim", "<u4", MAX_RANK),
        ("box_dim", "<u4", MAX_RANK),
        ("element_stride", "<u4", MAX_RANK),
        ("rank", "<u4"),  # Less one.
        ("elemtype", "<u4"),
        ("interleave_layout", "<u4"),
        ("swizzle_mode", "<u4"),
        ("swizzle_atomicity", "<u4"),
        ("fill_mode", "<u4"),
        ("corners", "<u4"),  # In im2col mode, which a `box_dim` of 0 beyond the first two axes marks.
    ]
)


@dataclass(frozen=True)
class Tensor:
    """A decoded tensor map, innermost axis first, with strides in bytes."""

    address: int
    type: Type
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, ...]
    swizzle: int
    fill_nan: bool = False
    im2col: tuple[tuple[int, ...], ...] = ()
    """The lower corner, the upper corner and the steps. The box is then channels by pixels."""

    @property
    def box_bytes(self) -> int:
        return math.prod(self.box) * self.type.size

    def fault(self) -> str | None:
        """The first rule that this map breaks, if any."""
        row = self.box[0] * self.type.size
        if self.address % GLOBAL_ALIGNMENT:
            return (
                f"its base is {self.address % GLOBAL_ALIGNMENT} bytes past a multiple of {GLOBAL_ALIGNMENT}"
            )
        if not all(1 <= extent < 1 << 32 for extent in self.shape):
            return f"its shape {self.shape[::-1]} has an extent outside 1 to 2^32 - 1"
        if any(stride % GLOBAL_ALIGNMENT or not 0 <= stride < 1 << 40 for stride in self.strides[1:]):
            return f"its outer strides of {self.strides[:0:-1]} bytes must be multiples of 16 in 0 to 2^40"
        if not all(1 <= extent <= MAX_BOX for extent in self.box):
            return f"its box {self.box[::-1]} has an extent outside 1 to {MAX_BOX}"
        if row % GLOBAL_ALIGNMENT:
            return f"a row of its box has {row} bytes, which is no multiple of {GLOBAL_ALIGNMENT}"
        if self.swizzle not in SWIZZLES:
            return f"its swizzle is {self.swizzle}, not one of {SWIZZLES}"
        if self.swizzle and row > self.swizzle:
            return f"a row of its box has {row} bytes, more than the swizzle of {self.swizzle}"
        return self._im2col_fault() if self.im2col else None

    def _im2col_fault(self) -> str | None:
        rank = len(self.shape)
        if rank not in IM2COL_BITS or list(map(len, self.im2col)) != [rank - 2] * 3 or max(self.box[2:]) > 1:
            return "im2col needs a rank of 3 to 5, two corners and steps of two fewer, and a box of two axes"
        (lower, upper, steps), half = self.im2col, 1 << IM2COL_BITS[rank] - 1
        if not all(-half <= corner < half for corner in (*lower, *upper)):
            return f"its corners {lower[::-1]} and {upper[::-1]} must be from {-half} to {half - 1}"
        if not all(1 <= step <= MAX_STEP for step in steps):
            return f"its steps {steps[::-1]} must be from 1 to {MAX_STEP}"
        if any(size + high <= low for size, low, high in zip(self.shape[1:], lower, upper, strict=False)):
            return f"no pixel lies between its corners {lower[::-1]} and {upper[::-1]}"
        return None

    def encode(self) -> bytes:
        fields, rank = np.zeros((), LAYOUT), len(self.shape)
        fields["global_address"] = self.address
        fields["global_stride"][: rank - 1] = self.strides[1:]
        fields["global_dim"][:rank] = self.shape
        fields["box_dim"][:rank] = self.box
        fields["element_stride"] = 1
        fields["rank"] = rank - 1
        fields["elemtype"] = ELEMENT_TYPES.index(self.type.name)
        fields["swizzle_mode"] = SWIZZLES.index(self.swizzle)
        if self.im2col:
            (lower, upper, steps), bits = self.im2col, IM2COL_BITS[rank]
            fields["box_dim"][2:], fields["element_stride"][1 : rank - 1] = 0, steps
            biased = (corner + (1 << bits - 1) for corner in (*lower, *upper))
            fields["corners"] = sum(corner << n * bits for n, corner in enumerate(biased))
        return fields.tobytes()


@lru_cache(maxsize=256)
def decode(raw: bytes) -> Tensor | str:
    """The tensor that 128 bytes describe, or why they describe none."""
    fields = np.frombuffer(raw, LAYOUT)[0]
    rank, elemtype, swizzle = int(fields["rank"]) + 1, int(fields["elemtype"]), int(fields["swizzle_mode"])
    if rank > MAX_RANK or elemtype >= len(ELEMENT_TYPES) or swizzle >= len(SWIZZLES):
        return "its bytes are not a tensor map"
    box, steps = (tuple(fields[name][:rank].tolist()) for name in ("box_dim", "element_stride"))
    im2col: tuple[tuple[int, ...], ...] = ()
    if rank in IM2COL_BITS and not any(box[2:]):
        axes, bits = rank - 2, IM2COL_BITS[rank]
        corners = [
            (int(fields["corners"]) >> n * bits) % (1 << bits) - (1 << bits - 1) for n in range(2 * axes)
        ]
        im2col = tuple(corners[:axes]), tuple(corners[axes:]), steps[1:-1]
        box, steps = (*box[:2], *[1] * axes), (steps[0], steps[-1])
    if fields["interleave_layout"] or fields["swizzle_atomicity"] or set(steps) != {1}:
        return "it is no tensor map, or has interleaving or element strides, which are not simulated"
    type = TYPES[ELEMENT_TYPES[elemtype]]
    tensor = Tensor(
        int(fields["global_address"]),
        type,
        tuple(fields["global_dim"][:rank].tolist()),
        (type.size, *fields["global_stride"][: rank - 1].tolist()),
        box,
        SWIZZLES[swizzle],
        bool(fields["fill_mode"]),
        im2col,
    )
    return tensor.fault() or tensor
