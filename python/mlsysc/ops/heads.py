"""The head dimensions that attention and the gated delta rule take, and the scale that follows from them."""

from numbers import Real
from typing import Any

from mlsysc.ops.checks import mistake
from mlsysc.runtime.arrays.view import View

HEAD_DIMS = range(8, 257, 8)
_TILE_WIDTHS = (32, 64, 96, 128, 192, 256, 384, 512)
_LARGEST_SCALE = 2.0**127


def padded(width: int) -> int:
    """The columns of a tile for a head dimension. Loads fill the rest with zeros, and stores drop it."""
    return next(each for each in _TILE_WIDTHS if each >= width)


def check_width(name: str, view: View) -> None:
    if view.shape[-1] not in HEAD_DIMS:
        raise mistake(
            f"{name} has a head dimension of {view.shape[-1]}",
            f"it can be any multiple of {HEAD_DIMS.step} up to {HEAD_DIMS[-1]}",
        )


def checked_scale(scale: Any, width: int, name: str = "scale") -> float:
    if scale is not None and not (isinstance(scale, Real) and abs(float(scale)) < _LARGEST_SCALE):
        raise mistake(f"{name} is {scale!r}", "it must be a number that is finite in f32, or None")
    return width**-0.5 if scale is None else float(scale)
