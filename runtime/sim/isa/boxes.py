"""Where the bytes of a bulk copy lie, in global and in shared memory (PTX ISA 5.5)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ..addressing import find
from ..grid import Warp
from ..hazards import Violation
from ..memory import Region, round_up
from ..races import Access
from ..tensormap import IM2COL_BITS, Tensor
from ..values import Array

CHUNK = 16  # Bulk copies and swizzles move bytes in units of this many.
_LINE_SHIFT, _CHUNK_SHIFT = 7, 4


def swizzle(offsets: Array, width: int, base_offset: int = 0) -> Array:
    """XOR the number of a byte's 128-byte line into the number of its chunk."""
    if not width:
        return offsets
    return offsets ^ ((offsets >> _LINE_SHIFT) - base_offset & width // CHUNK - 1) << _CHUNK_SHIFT


@lru_cache(maxsize=1024)
def shared_chunks(start: int, rows: int, row_bytes: int, width: int) -> Array:
    """The offset of each chunk of a box. A row narrower than the swizzle still takes its whole width."""
    offsets = start + max(row_bytes, width) * np.arange(rows)[:, None] + np.arange(0, row_bytes, CHUNK)
    return swizzle(offsets.ravel(), width)


@dataclass
class Span:
    """The chunks of a box that lie inside its tensor. The last of a row may be cut short."""

    region: Region
    chunks: int
    parts: list[tuple[Array, Array, int]]  # Positions in the box, offsets in the region, and bytes used.
    fill: int = 0  # The byte for whatever is outside.

    def record(self, warp: Warp, access: Access) -> None:
        for _, offsets, used in self.parts:
            warp.record(self.region, offsets, used, access)

    def read(self) -> tuple[Array, Array | None]:
        data, defined = np.full((self.chunks, CHUNK), self.fill, np.uint8), None
        for positions, offsets, used in self.parts:
            values, flags = self.region.read(offsets, CHUNK)
            if used == CHUNK and positions.size == self.chunks:
                return values, flags
            data[positions, :used] = values[:, :used]
            if flags is not None:
                defined = np.ones_like(data) if defined is None else defined
                defined[positions, :used] = flags[:, :used]
        return data, defined

    def write(self, data: Array, defined: Array | None = None) -> None:
        for positions, offsets, _ in self.parts:
            self.region.write(offsets, data[positions], None if defined is None else defined[positions])

    def first_undefined(self, defined: Array) -> tuple[int, int] | None:
        """The position in the box and the offset in the region of a byte that is used but not defined."""
        for positions, offsets, used in self.parts:
            flags = defined[positions, :used]
            if not flags.all():
                row, byte = divmod(int(flags.argmin()), used)
                return int(positions[row]), int(offsets[row]) + byte
        return None


def listed(region: Region, offsets: Array) -> Span:
    return Span(region, offsets.size, [(np.arange(offsets.size), offsets, CHUNK)])


def _rows(tensor: Tensor, corner: list[int]) -> tuple[Array, Array]:
    """The rows of a box that are inside its tensor: their numbers, and their offsets in bytes."""
    rows, offsets, step = np.zeros(1, np.int64), np.zeros(1, np.int64), 1
    for start, box, extent, stride in list(
        zip(corner, tensor.box, tensor.shape, tensor.strides, strict=True)
    )[1:]:
        inside = np.arange(max(0, -start), min(box, extent - start))[:, None]
        rows = (inside * step + rows).ravel()
        offsets = ((start + inside) * stride + offsets).ravel()  # It wraps, as an address does.
        step *= box
    return rows, offsets


def _pixels(warp: Warp, tensor: Tensor, corner: list[int], taps: Sequence[int]) -> tuple[Array, Array]:
    """Like `_rows` in im2col mode (PTX ISA 5.5.4). A walk wraps from the upper corner to the lower."""
    if max(taps) >> IM2COL_BITS[len(corner)]:
        raise Violation("out-of-bounds", f"{warp.name} gives TMA the im2col offsets {taps[::-1]}, too large")
    carries, places = np.arange(tensor.box[1]), []
    for start, size, tap, low, high, step in zip(
        corner[1:], tensor.shape[1:], taps, *tensor.im2col, strict=False
    ):
        if not low <= start < size + high:
            raise Violation(
                "out-of-bounds", f"{warp.name} starts an im2col copy at {corner[::-1]}, outside the corners"
            )
        before_wrap, each = (len(range(first, size + high, step)) for first in (start, low))
        laps, steps = np.divmod(carries - before_wrap, each)
        places.append(tap + np.where(laps < 0, start + carries * step, low + steps * step))
        carries = np.maximum(laps + 1, 0)
    at = np.stack([*places, corner[-1] + carries], axis=1)
    rows = np.flatnonzero(((at >= 0) & (at < tensor.shape[1:])).all(axis=1))
    return rows, at[rows] @ tensor.strides[1:]


def tensor_box(warp: Warp, tensor: Tensor, corner: list[int], writes: bool, taps: Sequence[int] = ()) -> Span:
    size = tensor.type.size
    if corner[0] * size % CHUNK:
        raise Violation(
            "misaligned",
            f"{warp.name} starts a TMA copy at element {corner[0]} of a row, off a {CHUNK}-byte boundary",
        )
    if writes and min(corner) < 0:
        raise Violation(
            "out-of-bounds", f"{warp.name} starts a TMA store at negative coordinates {corner[::-1]}"
        )
    region, base = find(warp, "global", tensor.address)
    span = Span(region, tensor.box_bytes // CHUNK, [], 0xFF * tensor.fill_nan)

    row_chunks = tensor.box[0] * size // CHUNK
    rows, offsets = _pixels(warp, tensor, corner, taps) if tensor.im2col else _rows(tensor, corner)
    if not rows.size:  # Measured on an H100: this faults where nothing is mapped at the tensor's base.
        start = tensor.address - base
        region.require(start, start + size, f"a TMA copy by {warp.name}, of a box outside its tensor,", False)
    positions, offsets = rows * row_chunks, offsets + (tensor.address - base + corner[0] * size)
    first = max(0, -corner[0] * size // CHUNK)
    inside_bytes = min(row_chunks * CHUNK, (tensor.shape[0] - corner[0]) * size)
    # A load fills from the row's exact end, but on an H100 a store writes all of a chunk that starts inside.
    whole, rest = divmod(round_up(inside_bytes, CHUNK) if writes else inside_bytes, CHUNK)
    for low, high, used in ((first, whole, CHUNK), (max(first, whole), whole + 1, rest)):
        if offsets.size and low < high and used:
            columns = np.arange(low, high)
            chunks = (offsets[:, None] + columns * CHUNK).ravel()
            region.require(int(chunks.min()), int(chunks.max()) + used, f"a TMA copy by {warp.name}", writes)
            span.parts.append(((positions[:, None] + columns).ravel(), chunks, used))
    return span
