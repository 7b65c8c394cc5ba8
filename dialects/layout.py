"""The one layout type: where each element of a tile lives, in registers or in shared memory.

An index along a dimension is split into digits, the last being the fastest. Each digit adds its value
times its stride to one axis. An 8x8 MMA fragment is rows `lane(8, 4)` and columns `lane(4, 1), reg(2, 1)`.

The arithmetic here works alike on Python integers, NumPy arrays and IR values.
"""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from mlir import ir

from mlsysc.dialects.target import WARP_SIZE

REG, LANE, WARP, MEM = "reg", "lane", "warp", "mem"
CHUNK_BYTES = 16
"""What a swizzle moves as a unit, and the widest access of one thread."""
BANK_ROW_BYTES = 128
ATOM_ROWS = 8
"""A swizzle pattern repeats after this many rows of a panel."""


@dataclass(frozen=True)
class Digit:
    """`extent` steps of `stride` along `axis`."""

    axis: str
    extent: int
    stride: int = 1

    def __str__(self) -> str:
        return f"{self.axis}({self.extent}, {self.stride})"

    def split(self, inner: int) -> tuple[Digit, Digit]:
        """The two digits that this one is made of, the second having the extent `inner`."""
        return Digit(self.axis, self.extent // inner, self.stride * inner), replace(self, extent=inner)


@dataclass(frozen=True)
class Layout:
    """The digits of each dimension, the digits that enumerate copies, and a swizzle's width in bytes."""

    dims: tuple[tuple[Digit, ...], ...]
    replica: tuple[Digit, ...] = ()
    swizzle: int = 0

    @staticmethod
    def build(dims: Iterable[Iterable[Digit]], replica: Iterable[Digit] = ()) -> Layout:
        """A layout in normal form. The strides of `reg` digits need only be in the right order."""
        lists = [[digit for digit in dim if digit.extent > 1] for dim in dims]
        places = [(i, j) for i, dim in enumerate(lists) for j, digit in enumerate(dim) if digit.axis == REG]
        stride = 1
        places.reverse()  # Of two digits with one stride, the later is the faster.
        for i, j in sorted(places, key=lambda place: lists[place[0]][place[1]].stride):
            lists[i][j] = replace(lists[i][j], stride=stride)
            stride *= lists[i][j].extent
        copies = sorted((d for d in replica if d.extent > 1), key=lambda d: (d.axis == LANE, -d.stride))
        return Layout(tuple(map(_merged, lists)), _merged(copies))

    @staticmethod
    def of(tile: ir.RankedTensorType) -> Layout | None:
        """The layout in a tensor's encoding."""
        return None if tile.encoding is None else _parse(str(tile.encoding), tuple(tile.shape))

    def attribute(self) -> ir.Attribute:
        """This layout as a tensor encoding."""
        shard = ", ".join(str(digit) for dim in self.dims for digit in dim)
        replica = f" replica [{', '.join(map(str, self.replica))}]" if self.replica else ""
        return ir.Attribute.parse(f"#tile.layout<[{shard}]{replica}>")

    def tensor(self, element: ir.Type) -> ir.RankedTensorType:
        """The type of a tile in this layout."""
        return ir.RankedTensorType.get(list(self.shape), element, self.attribute())

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(math.prod(digit.extent for digit in dim) for dim in self.dims)

    @property
    def local_shape(self) -> tuple[int, ...]:
        """The shape of the part that one thread holds."""
        return tuple(math.prod(digit.extent for digit in dim if digit.axis == REG) for dim in self.dims)

    def steps(self, dim: int) -> list[tuple[Digit, int]]:
        """Each digit of a dimension, with the number of elements that one step of it moves."""
        extents = [digit.extent for digit in self.dims[dim]]
        return [(digit, math.prod(extents[i + 1 :])) for i, digit in enumerate(self.dims[dim])]

    def register_offsets(self, dim: int) -> list[int]:
        """How far along `dim` each of a thread's elements is from its first."""
        ranges = [range(0, d.extent * step, step) for d, step in self.steps(dim) if d.axis == REG]
        return [sum(parts) for parts in itertools.product(*ranges)]

    def thread_offset(self, dim: int, lane: Any, warp: Any) -> Any:
        """Where along `dim` a thread's first element is."""
        return sum(_digit_of(d, lane, warp) * step for d, step in self.steps(dim) if d.axis != REG)

    def copy_number(self, lane: Any, warp: Any) -> Any:
        """Zero in exactly one of the threads that hold the same elements."""
        return sum(_digit_of(digit, lane, warp) for digit in self.replica)

    @property
    def run_length(self) -> int:
        """How many neighbours along the last dimension a thread holds."""
        run = itertools.takewhile(lambda digit: digit.axis == REG, reversed(self.dims[-1]))
        return math.prod(digit.extent for digit in run)

    def covers(self, warps: int) -> bool:
        """Whether this is a layout in the registers of exactly `warps` warps."""
        digits = [*self.replica, *(digit for dim in self.dims for digit in dim)]
        for axis, count in ((LANE, WARP_SIZE), (WARP, warps), (MEM, 1)):
            merged = _merged(
                sorted((d for d in digits if d.axis == axis and d.extent > 1), key=lambda d: -d.stride)
            )
            if merged != ((Digit(axis, count),) if count > 1 else ()):
                return False
        return True

    def places_like(self, other: Layout, warps: int) -> bool:
        """Whether every element is in the same threads in both layouts."""
        warp, lane = np.divmod(np.arange(warps * WARP_SIZE), WARP_SIZE)
        return self.shape == other.shape and all(
            self.register_offsets(dim) == other.register_offsets(dim)
            and np.all(self.thread_offset(dim, lane, warp) == other.thread_offset(dim, lane, warp))
            for dim in range(len(self.dims))
        )

    def transposed(self) -> Layout:
        return Layout(self.dims[::-1], self.replica)

    def without(self, dropped: Sequence[int]) -> Layout:
        """The layout of a reduction along these dimensions: the threads along them hold copies."""
        copies = [digit for dim in dropped for digit in self.dims[dim] if digit.axis != REG]
        kept = [digits for dim, digits in enumerate(self.dims) if dim not in dropped]
        return Layout.build(kept, [*self.replica, *copies])

    def reshaped(self, shape: Sequence[int]) -> Layout | None:
        """The same places under another shape; None if a new dimension would cut a digit unevenly."""
        digits = list(_merged([digit for dim in self.dims for digit in dim]))
        dims: list[list[Digit]] = []
        for size in reversed(shape):
            dims.insert(0, [])
            while size > 1:
                if not digits or max(size, digits[-1].extent) % min(size, digits[-1].extent):
                    return None
                digit = digits.pop()
                if digit.extent > size:
                    outer, digit = digit.split(size)
                    digits.append(outer)
                dims[0].insert(0, digit)
                size //= digit.extent
        return None if digits else Layout.build(dims, self.replica)

    def sliced(self, shape: Sequence[int]) -> Layout | None:
        """The layout of each part of this shape; None if the parts are not all in the same threads."""
        if any(whole % part for whole, part in zip(self.shape, shape, strict=True)):
            return None
        cut = self.reshaped(
            [n for whole, part in zip(self.shape, shape, strict=True) for n in (whole // part, part)]
        )
        if cut is None or any(digit.axis != REG for dim in cut.dims[::2] for digit in dim):
            return None
        return Layout.build(cut.dims[1::2], self.replica)

    def address(self, position: Any) -> Any:
        """The byte offset of the element at a row-major `position`, for a layout in memory."""
        offset: Any = 0
        digits = [digit for dim in self.dims for digit in dim]
        for digit in reversed(digits[1:]):
            offset, position = offset + position % digit.extent * digit.stride, position // digit.extent
        offset = offset + position * digits[0].stride
        if self.swizzle <= CHUNK_BYTES:
            return offset
        return offset ^ (offset // BANK_ROW_BYTES % (self.swizzle // CHUNK_BYTES) * CHUNK_BYTES)


_DIGIT = re.compile(r"(\w+)\((\d+), (\d+)\)")


@functools.lru_cache(maxsize=1024)
def _parse(text: str, shape: tuple[int, ...]) -> Layout | None:
    if not text.startswith("#tile.layout"):
        return None
    shard, _, replica = text.partition("replica")
    digits = [[Digit(a, int(e), int(s)) for a, e, s in _DIGIT.findall(part)] for part in (shard, replica)]
    return Layout((tuple(digits[0]),), tuple(digits[1])).reshaped(shape)


def _merged(digits: Iterable[Digit]) -> tuple[Digit, ...]:
    merged: list[Digit] = []
    for digit in digits:
        if merged and merged[-1].axis == digit.axis and merged[-1].stride == digit.extent * digit.stride:
            digit = replace(digit, extent=merged.pop().extent * digit.extent)
        merged.append(digit)
    return tuple(merged)


def _digit_of(digit: Digit, lane: Any, warp: Any) -> Any:
    return (lane if digit.axis == LANE else warp) // digit.stride % digit.extent


def panels(shape: Sequence[int], element_bytes: int, width: int) -> Layout:
    """A buffer as a matrix of `width`-byte panels, one after the other; row-major if `width` is 0."""
    rows, row_bytes = math.prod(shape[:-1]), shape[-1] * element_bytes
    panel = width or row_bytes
    columns = (
        Digit(MEM, row_bytes // panel, rows * panel),
        Digit(MEM, panel // element_bytes, element_bytes),
    )
    return Layout(((Digit(MEM, rows, panel),), columns), swizzle=width)


def widest_panel(shape: Sequence[int], element_bytes: int) -> int:
    """The widest swizzle that a buffer of this shape can have, or 0."""
    width = math.gcd(shape[-1] * element_bytes, BANK_ROW_BYTES)
    return width if width >= CHUNK_BYTES and math.prod(shape[:-1]) % ATOM_ROWS == 0 else 0


def coalesced(shape: Sequence[int], run: int, warps: int, shrink: bool = True) -> Layout:
    """Neighbouring threads hold neighbouring runs of `run` elements; with `shrink`, fewer if some idle."""
    run = math.gcd(shape[-1], run)
    while shrink and run > 1 and math.prod(shape) < run * warps * WARP_SIZE:
        run //= 2
    dims: list[list[Digit]] = []
    lanes_used = warps_used = 1
    for size in reversed(shape):
        inner = 1 if dims else run
        lanes = math.gcd(size // inner, WARP_SIZE // lanes_used)
        across = math.gcd(size // inner // lanes, warps // warps_used)
        outer = size // inner // lanes // across
        digits = [Digit(WARP, across, warps_used), Digit(LANE, lanes, lanes_used), Digit(REG, inner)]
        dims.insert(0, [Digit(REG, outer), *digits])
        lanes_used, warps_used = lanes_used * lanes, warps_used * across
    spare = [Digit(WARP, warps // warps_used, warps_used), Digit(LANE, WARP_SIZE // lanes_used, lanes_used)]
    return Layout.build(dims, spare)
