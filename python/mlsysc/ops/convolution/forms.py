"""What a convolution is compiled for, and its tiles at each batch size."""

import functools
import itertools
import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from mlsysc.compiler.messages import refusal
from mlsysc.ops.variants import Argument, types_of

if TYPE_CHECKING:
    from mlsysc.dialects.schedule import Schedule
    from mlsysc.dialects.target import Target

BATCHES = (1, 2, 4, 8, 16, 32, 64, 128)
"""The batch sizes that get a tiling. Any other takes that of the next one up, or of the last."""
FEW_CHANNELS = 16
"""Fewer than this do not fill one step of an MMA."""
_WGMMA_TILES = [(128, 256), (128, 192), (128, 160), (256, 128), (128, 128), (256, 64), (128, 64), (64, 64)]
_OTHER_TILES = [(128, 128), (128, 64), (64, 64)]
_NARROW_TILES = [(128, 32), (128, 16)]
# Rough cycles of one SM, which only rank the tilings.
_PRODUCTS_PER_CYCLE, _L2_ELEMENTS_PER_CYCLE, _ITEM_CYCLES, _GATHER_SLOWDOWN = 2048, 20, 1500, 1.3


@dataclass(frozen=True)
class Axis:
    """The height or the width. Output `p` reads the inputs `p * stride - padding + tap * dilation`."""

    size: int
    taps: int
    stride: int
    padding: int
    dilation: int
    outputs: int

    @property
    def is_pointwise(self) -> bool:
        return self.taps == self.stride == 1 and self.size == self.outputs


@dataclass(frozen=True)
class ConvolutionTiling:
    schedule: "Schedule"
    """Its tile is pixels x filters x channels."""
    box: tuple[int, int, int] | None
    """The images, rows and columns of a tile's pixels. With None, they are consecutive, and are gathered."""


@dataclass(frozen=True)
class ConvolutionForm:
    arguments: tuple[Argument, ...]
    channels: int
    filters: int
    groups: int
    down: Axis
    across: Axis
    channels_last: frozenset[str]
    """The arguments, and `out`, that the kernel takes with that axis last."""
    result: str
    activation: str | None = None
    in_place: bool = False

    @property
    def is_depthwise(self) -> bool:
        return self.groups == self.channels > 1

    @property
    def folds(self) -> bool:
        """Whether each row of a filter becomes one tap, whose channels are those of all the row's taps."""
        return self.groups == 1 and self.channels < FEW_CHANNELS and self.across.taps > 1

    def folded(self) -> "ConvolutionForm":
        """The convolution that is left to do after that."""
        if not self.folds:
            return self
        channels = -(-self.channels * self.across.taps // FEW_CHANNELS) * FEW_CHANNELS
        return replace(
            self, channels=channels, across=Axis(self.across.outputs, 1, 1, 0, 1, self.across.outputs)
        )

    def variants(self, target: str, request: str) -> list[ConvolutionTiling]:
        return list(dict.fromkeys(self.choose(batch, target, request) for batch in BATCHES))

    def choose(self, batch: int, target: str, request: str) -> ConvolutionTiling:
        return _tiling(self.folded(), next((n for n in BATCHES if batch <= n), BATCHES[-1]), target, request)

    def kernel(self, tiling: ConvolutionTiling, target: str, request: str) -> Any:
        from mlsysc.ops.convolution.kernels import conv2d

        return conv2d.specialize(*types_of(self.arguments), form=self, tiling=tiling)


def _tiles(form: ConvolutionForm, card: "Target") -> list[tuple[int, int, int]]:
    channels, filters = form.channels // form.groups, form.filters // form.groups
    if form.is_depthwise:
        return [(64, 64, 1)]
    if form.arguments[0][1] == "f32":
        return [(64, 64, 16)]
    depth = min((64, 32, 16), key=lambda depth: -(-channels // depth) * (depth + 8))
    shapes = (_WGMMA_TILES if card.wgmma else _OTHER_TILES) + _NARROW_TILES * (filters <= 32)
    return [(*shape, depth) for shape in shapes]


def _boxes(form: ConvolutionForm, rows: int, depth: int) -> list[tuple[int, int, int]]:
    """A box is one load if a stride can be an axis of its own, and no step runs into the next channels."""
    is_whole = form.channels // form.groups % depth == 0 or form.groups == form.across.stride == 1
    if form.is_depthwise:
        is_whole = form.filters == form.channels
    if not is_whole or any(axis.size % axis.stride for axis in (form.down, form.across)):
        return []
    sides = [2**n for n in range(8)]
    return [
        (rows // (high * wide), high, wide)
        for wide in sides[::-1]
        for high in sides[::-1]
        if rows % (high * wide) == 0
    ]


@functools.lru_cache(maxsize=4096)
def _tiling(form: ConvolutionForm, batch: int, target: str, request: str) -> ConvolutionTiling:
    """The one that takes the fewest cycles, counting whole waves and the pixels that overhang."""
    from mlsysc.dialects.schedule import Schedule
    from mlsysc.dialects.target import find_target

    asked, card = Schedule.parse(request), find_target(target)
    if asked.tile and any(size % 16 for size in asked.tile):
        raise refusal(
            f"a convolution cannot use {Schedule(tile=asked.tile)}",
            "a tile is pixels x filters x channels, each a multiple of 16",
        )
    extents, groups = (batch, form.down.outputs, form.across.outputs), 1 if form.is_depthwise else form.groups

    def cycles(option: tuple[tuple[int, int, int], Any]) -> tuple[float, int]:
        (rows, columns, depth), box = option
        sides = zip(extents, box, strict=True) if box else [(math.prod(extents), rows)]
        patches = math.prod(-(-size // side) for size, side in sides)
        items = patches * groups * -(-form.filters // groups // columns)
        steps = form.down.taps * form.across.taps * -(-form.channels // form.groups // depth)
        step = depth * max(rows * columns / _PRODUCTS_PER_CYCLE, (rows + columns) / _L2_ELEMENTS_PER_CYCLE)
        return -(-items // card.sms) * (steps * step + _ITEM_CYCLES) * (1 if box else _GATHER_SLOWDOWN), items

    options = itertools.chain.from_iterable(
        ((tile, box) for box in [*_boxes(form, tile[0], tile[2]), None])
        for tile in ([asked.tile] if asked.tile else _tiles(form, card))
    )
    tile, box = min(options, key=cycles)
    return ConvolutionTiling(Schedule(tile=tile), box)
